"""The Robots Exclusion Protocol for Scrapy. The names in ``__all__`` are the whole API."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import signals

if TYPE_CHECKING:
    from .crawl.addon import Addon
    from .crawl.directives import Directives, directives, robots_txt
    from .crawl.errors import ForbiddenByRobots
    from .crawl.fleet.queue import RepRedisQueue
    from .crawl.middleware import RepMiddleware, robots_txt_for
    from .crawl.parser import RepRobotParser
    from .crawl.queue import RepPriorityQueue
    from .crawl.spider_middleware import RepSpiderMiddleware
    from .protocol.lines import Diagnostic
    from .protocol.robots import RobotsTxt
    from .protocol.rules import Rules, Verdict

__all__ = [
    "Addon",
    "Diagnostic",
    "Directives",
    "ForbiddenByRobots",
    "RepMiddleware",
    "RepPriorityQueue",
    "RepRedisQueue",
    "RepRobotParser",
    "RepSpiderMiddleware",
    "RobotsTxt",
    "Rules",
    "Verdict",
    "directives",
    "robots_txt",
    "robots_txt_for",
    "signals",
]

# Names load on first use: the engine must import without Scrapy, and every `scrapy` command
# imports this package for its entry point.
_HOMES = {
    "Addon": ".crawl.addon",
    "Diagnostic": ".protocol.lines",
    "Directives": ".crawl.directives",
    "ForbiddenByRobots": ".crawl.errors",
    "RepMiddleware": ".crawl.middleware",
    "RepPriorityQueue": ".crawl.queue",
    "RepRedisQueue": ".crawl.fleet.queue",
    "RepRobotParser": ".crawl.parser",
    "RepSpiderMiddleware": ".crawl.spider_middleware",
    "RobotsTxt": ".protocol.robots",
    "Rules": ".protocol.rules",
    "Verdict": ".protocol.rules",
    "directives": ".crawl.directives",
    "robots_txt": ".crawl.directives",
    "robots_txt_for": ".crawl.middleware",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
