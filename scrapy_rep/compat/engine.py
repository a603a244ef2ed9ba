"""The engine and the downloader: the moments for which Scrapy has no signal."""

from collections.abc import Awaitable, Callable, Coroutine
from inspect import signature
from itertools import count
from typing import Any, Protocol

from scrapy import Request, signals, version_info
from scrapy.core.downloader.handlers import DownloadHandlers
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.core.engine import ExecutionEngine
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.http import Response
from scrapy.settings import BaseSettings, default_settings
from scrapy.statscollectors import StatsCollector
from scrapy.utils.misc import build_from_crawler, load_object
from twisted.python.failure import Failure

from . import connections, require

ROBOTS_PARSED: object | None = getattr(signals, "robots_parsed", None)  # from Scrapy 2.18
LIMITS_RESPONSE_SIZE = hasattr(default_settings, "RESPONSE_MAX_ACTIVE_SIZE")  # from Scrapy 2.20
LIMITS_CONNECTIONS = hasattr(default_settings, "CONCURRENT_CONNECTIONS_PER_HANDLER")  # the same
CLOSES_WHEN_DENIED = version_info >= (2, 20) or hasattr(RobotsTxtMiddleware, "_spider_idle")
_CLOSES_WITH_ERROR = "error" in signature(ExecutionEngine.close_spider_async).parameters
HTTP2_SENDS_BYTES = version_info >= (2, 18)
ATTEMPT = "_rep_attempt"
"""In the meta of our own requests, which do not count against ``CONCURRENT_REQUESTS``."""
MAX_WAITING = 10_000
MAX_WAITING_BYTES = 50_000_000
"""Of responses whose items wait for a media download, beyond ``SCRAPER_SLOT_MAX_ACTIVE_SIZE``."""

Download = Callable[[Request], Awaitable[Response]]
Result = Response | Request | Failure

_HTTP11 = "scrapy.core.downloader.handlers.http11.HTTP11DownloadHandler"
_ON_THE_ENGINE = (
    "_slot.closing",
    "_slot.inprogress",
    "_slot.nextcall.schedule",
    "_slot.scheduler.next_request",
    "downloader.active",
    "downloader.handlers.download_request_async",
    "downloader.total_concurrency",
    "scraper.slot.active",
)


class Hooks(Protocol):
    def on_scheduled(self, request: Request) -> None:
        """A request leaves the scheduler, so it can be sent back there."""

    def on_wire(self, request: Request, download: Download) -> Awaitable[Response]:
        """Stand in for the download handler: past the cache and the slot, as the server sees it."""

    def on_exit(self, result: Result, request: Request) -> Result:
        """See a request leave the downloader, whichever middleware ended its way."""

    def is_all_put_off(self, queued: int) -> bool:
        """Whether the spider is idle although the scheduler holds *queued* requests."""

    def on_closing(self) -> None:
        """The spider starts to close. ``spider_closed`` comes only after all waits have ended."""


class Engine:
    """One crawler's engine and downloader. They exist from the time the spider opens."""

    def __init__(self, crawler: Crawler) -> None:
        require(ExecutionEngine, ["close_spider_async", "download_async"])
        require(load_object(crawler.settings["DOWNLOADER"]), ["fetch", "needs_backout"])
        require(DownloadHandlers, ["download_request_async"])
        self._crawler = crawler
        self._engine: Any = None
        self.own = 0
        """Our own requests in the downloader."""
        self.waiting: Callable[[], int] = int
        """The downloads that wait and bypass the scheduler. Each may hold up a response."""
        self.aside: Callable[[], int] = int
        """All that wait in the downloader and leave CONCURRENT_REQUESTS to the others."""

    def hook(self, hooks: Hooks) -> None:
        """Wrap methods of this crawler's own objects."""
        engine: Any = self._crawler.engine
        require(engine, _ON_THE_ENGINE)
        self._engine, downloader, scheduler = engine, engine.downloader, engine._slot.scheduler
        next_request, close = scheduler.next_request, engine.close_spider_async
        fetch, send = downloader.fetch, downloader.handlers.download_request_async
        needs_backout, downloads = downloader.needs_backout, count()

        def scheduled() -> Request | None:
            request: Request | None = next_request()
            if request is not None:
                hooks.on_scheduled(request)
            return request

        def is_full() -> bool:
            """Scrapy's own answer, with its limits raised by what only waits."""
            if not (extra := self.own + min(self.aside(), MAX_WAITING)):
                return bool(needs_backout())
            middleware, concurrency = downloader.middleware, downloader.total_concurrency
            downloader.total_concurrency += extra if concurrency else 0
            # From Scrapy 2.20, each request in the downloader counts as part of a response.
            if size := getattr(middleware, "_max_active_size", 0):
                middleware._max_active_size += extra * middleware._response_rough_size
            try:
                return bool(needs_backout())
            finally:
                downloader.total_concurrency = concurrency
                if size:
                    middleware._max_active_size = size

        def watched(request: Request, *arguments: Any) -> Any:
            if ATTEMPT not in request.meta:
                return fetch(request, *arguments).addBoth(hooks.on_exit, request)
            self.own += 1
            return fetch(request, *arguments).addBoth(own_ended).addBoth(hooks.on_exit, request)

        def own_ended(result: Result) -> Result:
            self.own -= 1
            return result

        def on_wire(request: Request) -> Awaitable[Response]:
            # By downloads and not by the clock, so that the bound holds at any speed.
            if not LIMITS_CONNECTIONS and not next(downloads) % (connections.MAX_IDLE // 4):
                for handler in self._handlers():
                    connections.close_idle(handler)
            return hooks.on_wire(request, send)

        def closing(**kwargs: Any) -> Any:
            hooks.on_closing()
            return close(**kwargs)

        scheduler.next_request = scheduled
        downloader.needs_backout = is_full
        downloader.fetch = watched
        downloader.handlers.download_request_async = on_wire
        engine.close_spider_async = closing
        self._make_room_for_media(engine.scraper.slot)
        if isinstance(scheduler, Scheduler) and self._crawler.settings["JOBDIR"]:
            queue: Any = scheduler
            is_pending = queue.has_pending_requests
            queue.has_pending_requests = lambda: (
                is_pending() and not hooks.is_all_put_off(len(queue))
            )

    def _make_room_for_media(self, scraper: Any) -> None:
        """A response stays in the scraper until its items have their files."""
        if LIMITS_RESPONSE_SIZE or self._crawler.settings.getpriority(
            "SCRAPER_SLOT_MAX_ACTIVE_SIZE"
        ):
            return
        needs_backout = scraper.needs_backout

        def is_full() -> bool:
            if not needs_backout():
                return False
            held_up = min(self.waiting() / max(len(scraper.active), 1), 1) * scraper.active_size
            size = scraper.active_size - min(held_up, MAX_WAITING_BYTES)
            return bool(size > scraper.max_active_size)

        scraper.needs_backout = is_full

    def close_as_failed(self, reason: str) -> Coroutine[Any, Any, None]:
        engine: Any = self._crawler.engine
        error = {"error": True} if _CLOSES_WITH_ERROR else {}
        closing: Coroutine[Any, Any, None] = engine.close_spider_async(reason=reason, **error)
        return closing

    def is_busy(self, share: float, *, for_a_waiter: bool = False) -> bool:
        """Whether this share of CONCURRENT_REQUESTS is taken."""
        downloader = self._engine.downloader
        aside = self.aside() if for_a_waiter else min(self.aside(), MAX_WAITING)
        taken = len(downloader.active) - self.own - aside
        return bool(0 < downloader.total_concurrency * share <= taken)

    def is_downloading(self, request: Request) -> bool:
        return request in self._engine._slot.inprogress

    def being_scraped(self) -> set[Request]:
        return set(self._engine.scraper.slot.active)

    def is_reading_start(self) -> bool:
        return getattr(self._engine, "_start", None) is not None

    def wake(self) -> None:
        """Have the engine ask the scheduler again; by itself it does so every five seconds."""
        if self._engine and self._engine._slot and not self._engine._slot.closing:
            self._engine._slot.nextcall.schedule()

    def _handlers(self) -> list[Any]:
        return list(getattr(self._engine.downloader.handlers, "_handlers", {}).values())

    def connection_limit(self) -> int | None:
        """The aiohttp and httpx handlers have one pool for all hosts."""
        limits = (getattr(handler, "_pool_size_total", 0) for handler in self._handlers())
        return min(filter(None, limits), default=None)

    def streaming(self, request: Request, download: Download) -> Download:
        """A way to download that sends ``bytes_received``, by which robots.txt is cut short."""
        if HTTP2_SENDS_BYTES or not request.url.startswith("https:"):
            return download
        handlers = self._engine.downloader.handlers
        if "H2DownloadHandler" not in [
            c.__name__ for c in type(handlers._get_handler("https")).__mro__
        ]:
            return download
        # Among the others, it is closed with them.
        if _HTTP11 not in handlers._handlers:
            handlers._handlers[_HTTP11] = build_from_crawler(load_object(_HTTP11), self._crawler)
        send: Download = handlers._handlers[_HTTP11].download_request
        return send

    def is_in_http_cache(self, request: Request) -> bool:
        """Whether the HTTP cache will deal with *request* without asking the server."""
        cache = self._crawler.get_downloader_middleware(HttpCacheMiddleware)
        if not cache or request.meta.get("dont_cache"):
            return False
        try:
            stored = cache.storage.retrieve_response(self._crawler.spider, request)
        except Exception:  # the cache itself reports a broken entry
            return False
        if not cache.policy.should_cache_request(request):
            return False
        if stored is None:
            return cache.ignore_missing
        return bool(cache.policy.is_cached_response_fresh(stored, request.copy()))


def enabled_downloader_middlewares(settings: BaseSettings) -> list[object]:
    require(DownloaderMiddlewareManager, ["_get_mwlist_from_settings"])
    return DownloaderMiddlewareManager._get_mwlist_from_settings(settings)


def has_default_scheduler(settings: BaseSettings) -> bool:
    return load_object(settings["SCHEDULER"]) is Scheduler


def stats_of(crawler: Crawler) -> StatsCollector:
    assert crawler.stats is not None
    return crawler.stats
