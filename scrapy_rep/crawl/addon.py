"""The one line that turns it all on."""

from typing import Any

from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from ..policy.settings import is_dry_run
from .seam.engine import has_default_scheduler

BUILT_IN = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"

_DOWNLOADER_ORDER = 100
_SPIDER_ORDER = 950  # next to the spider: other middlewares never see what it drops


class Addon:
    """Puts :class:`RepMiddleware` in the place of Scrapy's own, and adds the other components."""

    def __init__(self) -> None:
        self._built_in_disabled = False

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("ROBOTSTXT_OBEY", True, "addon")
        self._replace_built_in(settings)
        middlewares = settings.getdict("SPIDER_MIDDLEWARES")
        if not any(_is_ours(key, "RepSpiderMiddleware") for key in middlewares):
            middlewares["scrapy_rep.RepSpiderMiddleware"] = _SPIDER_ORDER
            _replace(settings, "SPIDER_MIDDLEWARES", middlewares)
        if (
            settings.getbool("ROBOTSTXT_OBEY")
            and not is_dry_run(settings)
            and settings.getpriority("SCHEDULER_PRIORITY_QUEUE") == SETTINGS_PRIORITIES["default"]
            and has_default_scheduler(settings)
        ):
            settings.set("SCHEDULER_PRIORITY_QUEUE", "scrapy_rep.RepPriorityQueue", "addon")

    def _replace_built_in(self, settings: BaseSettings) -> None:
        middlewares = settings.getdict("DOWNLOADER_MIDDLEWARES")
        ours = [order for key, order in middlewares.items() if _is_ours(key, "RepMiddleware")]
        if None in ours:  # the user has taken ours out, so Scrapy's own stays
            return
        order = settings.getdict("DOWNLOADER_MIDDLEWARES_BASE").get(BUILT_IN)
        for key in (BUILT_IN, RobotsTxtMiddleware):
            order = middlewares.pop(key, order)
        self._built_in_disabled = order is None
        middlewares[BUILT_IN] = None  # by its dotted name: a class fails on Scrapy 2.14
        if not ours:
            middlewares["scrapy_rep.RepMiddleware"] = _DOWNLOADER_ORDER if order is None else order
        _replace(settings, "DOWNLOADER_MIDDLEWARES", middlewares)


def is_chosen(settings: BaseSettings, name: str) -> bool:
    """Whether the project set *name*, rather than Scrapy or an add-on."""
    return (settings.getpriority(name) or 0) > SETTINGS_PRIORITIES["addon"]


def _is_ours(key: object, name: str) -> bool:
    path = f"{key.__module__}.{key.__name__}" if isinstance(key, type) else str(key)
    return path.startswith("scrapy_rep.") and path.endswith("." + name)


def _replace(settings: BaseSettings, name: str, value: dict[Any, Any]) -> None:
    settings.set(name, value, settings.getpriority(name) or 0)
