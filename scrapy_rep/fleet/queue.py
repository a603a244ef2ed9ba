"""The queue as scrapy-redis's scheduler sees it."""

from importlib import import_module
from typing import Any

from scrapy import Request, Spider

from ..compat.scheduler import is_opening
from .entries import Entries
from .feeder import Feeder
from .shared_queue import SharedQueue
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
        shared = SharedQueue(server, self.key)
        entries = Entries(shared, spider, serializer)
        self._user = (Worker if is_opening(entries.crawler) else Feeder)(entries, shared)

    def push(self, request: Request) -> None:
        self._user.push(request)

    def pop(self, timeout: float = 0) -> Request | None:
        """It never blocks, whatever the *timeout*, like scrapy-redis's default queue."""
        return self._user.pop()

    def clear(self) -> None:
        self._user.clear()

    def __len__(self) -> int:
        return self._user.size()
