"""Every use of what Scrapy does not document, apart from its queue class in ``_queue.py``.

``tests/test_internals.py`` checks each of them by name.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.core.downloader import Slot
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.pqueues import ScrapyPriorityQueue
from scrapy.settings import BaseSettings
from scrapy.statscollectors import StatsCollector
from twisted.python.failure import Failure

ROBOTS_PARSED: object | None = getattr(signals, "robots_parsed", None)  # from Scrapy 2.18

Download = Callable[[Request], Awaitable[Response]]
Result = Response | Request | Failure


class Watcher(Protocol):
    def on_wire(self, request: Request, download: Download) -> Awaitable[Response]:
        """Stand in for the download handler: past the cache and the slot, as the server sees it."""

    def on_exit(self, result: Result, request: Request) -> Result:
        """See a request leave the downloader, whichever middleware ended its way."""

    def on_closing(self) -> None:
        """The spider starts to close. ``spider_closed`` comes only after all waits have ended."""


class Internals:
    """One crawler's engine and downloader. They exist from the time the spider opens."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._unscheduled: WeakSet[Request] = WeakSet()

    @property
    def _engine(self) -> Any:
        return self._crawler.engine

    def watch(self, watcher: Watcher) -> None:
        """Wrap four methods of this crawler's own objects, for moments that have no signal."""
        engine, downloader = self._engine, self._engine.downloader
        fetch, send = downloader.fetch, downloader.handlers.download_request_async
        download, close = engine.download_async, engine.close_spider_async
        unscheduled = self._unscheduled

        def on_exit(result: Result, request: Request) -> Result:
            if unscheduled and isinstance(result, Request) and request in unscheduled:
                unscheduled.add(result)
            return watcher.on_exit(result, request)

        def download_async(request: Request) -> Any:
            unscheduled.add(request)
            return download(request)

        def close_spider_async(**kwargs: Any) -> Any:
            watcher.on_closing()
            return close(**kwargs)

        downloader.fetch = lambda request, *rest: fetch(request, *rest).addBoth(on_exit, request)
        downloader.handlers.download_request_async = lambda request: watcher.on_wire(request, send)
        engine.download_async = download_async
        engine.close_spider_async = close_spider_async

    def bypasses_scheduler(self, request: Request) -> bool:
        return request.callback is NO_CALLBACK or request in self._unscheduled

    def is_downloading(self, request: Request) -> bool:
        return request in self._engine.downloader.active

    def wake_engine(self) -> None:
        """Have the engine ask the scheduler again; by itself it does so every five seconds."""
        if self._engine._slot and not self._engine._slot.closing:
            self._engine._slot.nextcall.schedule()

    def slot(self, key: str) -> Slot | None:
        slot: Slot | None = self._engine.downloader.slots.get(key)
        return slot

    def downloads_in(self, key: str) -> int:
        slot = self.slot(key)
        return len(slot.active) if slot else 0

    def would_only_take_room(self, key: str) -> bool:
        """Whether a request for this slot would wait there, in the last quarter of the places."""
        slot, downloader = self.slot(key), self._engine.downloader
        is_full = slot is not None and len(slot.active) >= slot.concurrency
        return is_full and 0 < downloader.total_concurrency * 0.75 <= len(downloader.active)

    def is_in_slot(self, request: Request) -> bool:
        """Whether it is past every middleware."""
        slot = self.slot(self.slot_key(request))
        return bool(slot and request in slot.active)

    def slot_key(self, request: Request) -> str:
        key: str = self._engine.downloader.get_slot_key(request)
        return key

    def flush_slot(self, slot: Slot) -> None:
        """Let a slot's waiting requests move on now."""
        slot.delay = 0
        slot.close()
        self._engine.downloader._process_queue(slot)

    def is_in_http_cache(self, request: Request) -> bool:
        """Whether the HTTP cache will answer *request* without asking the server."""
        cache = self._crawler.get_downloader_middleware(HttpCacheMiddleware)
        if not cache or request.meta.get("dont_cache"):
            return False
        try:
            stored = cache.storage.retrieve_response(self._crawler.spider, request)
        except Exception:  # the cache itself reports a broken entry
            return False
        return bool(
            stored is not None
            and cache.policy.should_cache_request(request)
            and cache.policy.is_cached_response_fresh(stored, request.copy())
        )


def swap_jitter(slot: Slot, jitter: float) -> float:
    """Set a slot's jitter and return what it was. Before Scrapy 2.19 it is a flag."""
    name = "jitter" if hasattr(slot, "jitter") else "randomize_delay"
    previous: float = getattr(slot, name)
    setattr(slot, name, jitter)
    return previous


def top_priority(queue: ScrapyPriorityQueue) -> int:
    """The highest priority in a queue that is not empty."""
    if queue.curprio not in queue.queues and queue.curprio not in queue._start_queues:
        queue._update_curprio()  # it can be out of date until the next pop
    return -(queue.curprio or 0)


def enabled_downloader_middlewares(settings: BaseSettings) -> list[object]:
    return DownloaderMiddlewareManager._get_mwlist_from_settings(settings)


def stats_of(crawler: Crawler) -> StatsCollector:
    assert crawler.stats
    return crawler.stats
