"""The requests of one host queue: in Scrapy's own queue, but for a few at its head."""

from bisect import insort
from math import inf

from scrapy import Request

from .compat.queues import Requests, top_priority
from .pacing.queues import HostQueue, ReadyQueues
from .policy.targets import Target


class StoredQueue(HostQueue):
    __slots__ = ("_front", "is_mixed", "key", "requests", "target")

    def __init__(self, ready: ReadyQueues, key: str, requests: Requests) -> None:
        super().__init__(ready, key.partition(" ")[0])
        self.key, self.requests, self.size = key, requests, len(requests)
        self.target: Target | None = None
        self.is_mixed = False
        """Scrapy's own queue filled it in an earlier run, perhaps with several origins."""
        self._front: list[Request] = []
        """Requests that came back, and go ahead of the others of their priority."""

    def _stored_priority(self) -> float:
        has_any = self.size > len(self._front)
        return top_priority(self.requests) if has_any else -inf

    def recount(self) -> None:
        self.seen, self.priority = len(self._front), self._stored_priority()
        if self._front:
            self.priority = max(self.priority, self._front[0].priority)

    def put_back(self, request: Request) -> None:
        insort(self._front, request, key=lambda other: -other.priority)

    def take(self, unseen: bool = False) -> Request | None:
        """With *unseen*, one that has not been out before."""
        stored = self._stored_priority() if self._front else inf
        self.size -= 1
        if not unseen and self._front and self._front[0].priority >= stored:
            return self._front.pop(0)
        # A push that failed has left an empty queue behind, for which Scrapy gives None.
        while (request := self.requests.pop()) is None and len(self.requests):
            pass
        return request

    def head(self) -> Request | None:
        if request := self.take():
            self._front.insert(0, request)
            self.size += 1
        return request

    def store_all(self) -> int:
        """Return the number that cannot be stored, as a middleware has changed their meta."""
        failures = 0
        for request in self._front:
            try:
                self.requests.push(request)
            except ValueError:
                failures += 1
        return failures
