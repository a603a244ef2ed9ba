"""The requests of one host queue: in Scrapy's own queue, but for a few at either end."""

from bisect import insort
from math import inf

from scrapy import Request

from ..policy.targets import Target
from ..politeness.queues import HostQueue, ReadyQueues
from .seam.queues import Requests, top_priority

MAX_SKIPPED = 1000


class StoredQueue(HostQueue):
    __slots__ = ("_back", "_front", "is_mixed", "key", "requests", "target")

    def __init__(self, ready: ReadyQueues, key: str, requests: Requests) -> None:
        super().__init__(ready, key.partition(" ")[0])
        self.key, self.requests, self.size = key, requests, len(requests)
        self.target: Target | None = None
        self.is_mixed = False
        """Scrapy's own queue filled it in an earlier run, perhaps with several origins."""
        self._front: list[Request] = []
        """Requests that came back, and go ahead of the others of their priority."""
        self._back: list[Request] = []
        """Requests that were skipped, and go after them, the last one first."""

    def _stored_priority(self) -> float:
        has_any = self.size > len(self._front) + len(self._back)
        return top_priority(self.requests) if has_any else -inf

    def recount(self) -> None:
        self.seen, self.priority = len(self._front) + len(self._back), self._stored_priority()
        if self.seen:
            ends = (*self._front[:1], *self._back[-1:])
            self.priority = max(self.priority, *(request.priority for request in ends))

    def put_back(self, request: Request) -> None:
        insort(self._front, request, key=lambda other: -other.priority)

    def take(self, unseen: bool = False) -> Request | None:
        """With *unseen*, one that has not been out before."""
        stored = self._stored_priority() if self._front or self._back else inf
        skipped = self._back[-1].priority if self._back else -inf
        self.size -= 1
        if not unseen and self._front and self._front[0].priority >= max(stored, skipped):
            return self._front.pop(0)
        if not unseen and skipped > stored:
            return self._back.pop()
        # A push that failed has left an empty queue behind, for which Scrapy gives None.
        while (request := self.requests.pop()) is None and len(self.requests):
            pass
        return request

    def skip(self, count: int) -> None:
        """Bring up a request from further on, which is likely for another part of the site."""
        priority = self._stored_priority()
        for _ in range(min(count, MAX_SKIPPED - len(self._back)) * (not self._front)):
            if self._stored_priority() < priority or self.size == len(self._back):
                return
            if request := self.take(unseen=True):
                insort(self._back, request, key=lambda other: other.priority)
                self.size += 1

    def head(self) -> Request | None:
        if request := self.take():
            self._front.insert(0, request)
            self.size += 1
        return request

    def store_all(self) -> int:
        """Return the number that cannot be stored, as a middleware has changed their meta."""
        failures = 0
        for request in (*self._back, *self._front):
            try:
                self.requests.push(request)
            except ValueError:
                failures += 1
        return failures
