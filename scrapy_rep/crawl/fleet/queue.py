"""The queue as scrapy-redis's scheduler sees it."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from scrapy import Request, Spider

from ...store.interface import Unavailable
from ...store.queue import Filed, SharedQueue
from ..seam.scheduler import is_opening
from .entries import Entries
from .worker import Worker


class RepRedisQueue:
    """A ``SCHEDULER_QUEUE_CLASS`` in which a request stays in Redis until its host is ready, and is
    only leased until what its callback gives is queued.

    Outside a crawl, as in a script that feeds one, it is a plain queue with no leases.
    """

    def __init__(self, server: Any, spider: Spider, key: str, serializer: Any = None) -> None:
        if serializer is None:
            serializer = import_module("scrapy_redis.picklecompat")
        for name in ("loads", "dumps"):
            if not hasattr(serializer, name):
                raise TypeError(f"SCHEDULER_SERIALIZER has no function {name}: {serializer}")
        self.server, self.spider, self.serializer = server, spider, serializer
        self.key = key % {"spider": spider.name}
        self._shared = SharedQueue(server, self.key)
        self._entries = Entries(self._shared, spider, serializer)
        crawler = self._entries.crawler
        self._worker = Worker(crawler, self._entries, self._shared) if is_opening(crawler) else None

    def push(self, request: Request) -> None:
        if self._worker:
            self._worker.push(request)
        else:
            self._shared.push(self._entries.of(request), Filed.NEW)
            self._shared.look()

    def pop(self, timeout: float = 0) -> Request | None:
        """It never blocks, whatever the *timeout*, like scrapy-redis's default queue."""
        if self._worker:
            return self._worker.pop()
        shared, request = self._shared, None
        while not request and (found := shared.claim(1, 0, 1, "") or shared.take_in(1)):
            for other in found[1:]:
                shared.push(other, Filed.FREE)
            request = self._entries.request(found[0])
            for entry in found:
                shared.done(entry)
                shared.file(entry.queue, Filed.FREE)
            shared.look()
        return request

    def clear(self) -> None:
        if not self._worker:
            self._shared.clear()
            return
        self._worker.forget()
        with suppress(Unavailable):
            self._shared.clear()

    def __len__(self) -> int:
        if self._worker:
            return self._worker.size()
        status = self._shared.look()
        return status.queued + status.foreign
