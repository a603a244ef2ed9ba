"""The Robots Exclusion Protocol for Scrapy. The names in ``__all__`` are the whole API."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import signals

if TYPE_CHECKING:
    from ._addon import Addon
    from ._directives import Directives, directives, robots_txt
    from ._errors import ForbiddenByRobots
    from ._middleware import RepMiddleware, robots_txt_for
    from ._parser import RepRobotParser
    from ._queue import RepPriorityQueue
    from ._spider_middleware import RepSpiderMiddleware
    from .engine.lines import Diagnostic
    from .engine.robots import RobotsTxt
    from .engine.rules import Rules, Verdict

__all__ = [
    "Addon",
    "Diagnostic",
    "Directives",
    "ForbiddenByRobots",
    "RepMiddleware",
    "RepPriorityQueue",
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
    "Addon": "._addon",
    "Diagnostic": ".engine.lines",
    "Directives": "._directives",
    "ForbiddenByRobots": "._errors",
    "RepMiddleware": "._middleware",
    "RepPriorityQueue": "._queue",
    "RepRobotParser": "._parser",
    "RepSpiderMiddleware": "._spider_middleware",
    "RobotsTxt": ".engine.robots",
    "Rules": ".engine.rules",
    "Verdict": ".engine.rules",
    "directives": "._directives",
    "robots_txt": "._directives",
    "robots_txt_for": "._middleware",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
