"""The first leg of a request's way: a priority queue in which it stays until its host is ready."""

from bisect import insort
from math import inf
from typing import Any
from zlib import crc32

from scrapy import Request
from scrapy.crawler import Crawler

from ..policy.targets import Target
from ..politeness.frontier import Frontier
from ..politeness.queues import HostQueue, ReadyQueues
from .middleware import runtime_of
from .requeue import filter_again
from .seam.engine import stats_of
from .seam.queues import QueuesByKey, Requests, top_priority
from .seam.slots import Slots

_KEPT_FOR_TURNS = 0.25


class _HostQueue(HostQueue):
    __slots__ = ("front", "is_resumed", "key", "requests", "target")

    def __init__(self, ready: ReadyQueues, key: str, requests: Requests) -> None:
        super().__init__(ready, key.partition(" ")[0])
        self.key, self.requests, self.size = key, requests, len(requests)
        self.is_resumed = self.size > 0
        self.front: list[Request] = []
        """Requests that came back, and go ahead of the others of their priority."""
        self.target: Target | None = None

    def _stored_priority(self) -> float:
        return top_priority(self.requests) if self.size > len(self.front) else -inf

    def recount(self) -> None:
        self.seen, self.priority = len(self.front), self._stored_priority()
        if self.front:
            self.priority = max(self.priority, self.front[0].priority)

    def take(self, unseen: bool = False) -> Request | None:
        from_front = self.front and not unseen and self.front[0].priority >= self._stored_priority()
        self.size -= 1
        return self.front.pop(0) if from_front else self.requests.pop()

    def head(self) -> Request | None:
        if request := self.take():
            self.front.insert(0, request)
            self.size += 1
        return request


class RepPriorityQueue(QueuesByKey):
    """Scrapy's default queue, with a queue for each origin that is snoozed while it is not ready.

    As there, the slot with the fewest downloads goes next. Only slots that are ready are looked at.
    """

    def __init__(self, crawler: Crawler, *args: Any, **kwargs: Any) -> None:
        super().__init__(crawler, *args, **kwargs)
        self._run = run = runtime_of(crawler)
        # With the middleware switched off no request has a target, and nothing is ever snoozed.
        self._frontier = run.driver.frontier if run else Frontier(1, 1)
        self._slots = Slots(crawler)
        self._ready = ReadyQueues(self._slots.downloads_in, is_durable=bool(self.key))
        self._queues = {key: _HostQueue(self._ready, key, held) for key, held in self._resumed()}
        self._unread = list(reversed(self._queues.values()))
        self._size = sum(queue.size for queue in self._unread)
        if run:
            run.has_queue = True

    def push(self, request: Request) -> None:
        run = self._run
        target = run.targets.of(request) if run else None
        key = self._slots.key(request)
        if target:
            # The key names a folder in JOBDIR, so it has to be short.
            key = f"{key} {crc32(target.origin.encode()):x}{'b' if target.bypass else ''}"
        if not (queue := self._queues.get(key)):
            queue = self._queues[key] = _HostQueue(self._ready, key, self._add(key))
        if target and not queue.target:
            self._aim(queue, target)
        try:
            if run and run.returning and run.returning[:2] == (request, self):
                self._put_back(queue, request, has_left=not run.returning[2])
            else:
                queue.requests.push(request)
            queue.size += 1
            self._size += 1
        finally:
            self._settle(queue)  # a request that cannot be serialized may leave it empty

    def _put_back(self, queue: _HostQueue, request: Request, has_left: bool) -> None:
        assert self._run
        self._run.returning = None
        filter_again(request)
        insort(queue.front, request, key=lambda other: -other.priority)
        # For the scheduler's stats a request that comes back as it was never left.
        for event in () if has_left else ("scheduler/enqueued", "scheduler/dequeued"):
            for name in (event, f"{event}/{'disk' if self.key else 'memory'}"):
                stats_of(self.crawler).inc_value(name, -1)

    def pop(self) -> Request | None:
        while self._unread:
            self._read_head(self._unread[-1])
            self._unread.pop()
        if not self._size or not (queue := self._next_queue()):
            return None
        request = ticket = None
        self._size -= 1
        try:
            request = queue.take(unseen=bool(queue.origin and queue.origin.samples))
            if self._run and request and queue.target:
                ticket = self._run.driver.new_ticket(request, queue.target)
                ticket.queue = self
        finally:
            self._tell(self._frontier.leased, queue, ticket)
            self._settle(queue)
        if queue.is_resumed and queue.size:
            self._unread.append(queue)
        return request

    def _next_queue(self) -> _HostQueue | None:
        run, frontier = self._run, self._frontier
        queue: _HostQueue | None
        queue = self._tell(frontier.next_queue, self._ready, not run or run.may_start())
        # A host whose turn comes should not have to wait for a place as well.
        is_crowding = queue and frontier.waiters.snoozed and self._slots.is_full(queue.slot)
        return None if is_crowding and run and run.engine.is_busy(1 - _KEPT_FOR_TURNS) else queue

    def _tell(self, event: Any, *arguments: Any) -> Any:
        return self._run.driver.tell(event, *arguments) if self._run else event(*arguments, 0.0)

    def _read_head(self, queue: _HostQueue) -> None:
        """Scrapy's own queue may have filled one in JOBDIR with several origins."""
        size = queue.size
        try:
            head = queue.head() if size else None
            target = self._run.targets.of(head) if self._run and head else None
            if target != queue.target and not queue.line:
                self._aim(queue, target)
        finally:
            self._size += queue.size - size
            self._settle(queue)

    def _aim(self, queue: _HostQueue, target: Target | None) -> None:
        self._frontier.emptied(queue)
        queue.target = target
        origin = target.origin if target and not target.bypass else None
        self._frontier.opened(queue, target.host if target else "", origin)

    def _settle(self, queue: _HostQueue) -> None:
        """After a change: file the queue by its priority, or close it if it is empty."""
        if queue.size:
            queue.recount()
            self._frontier.enqueued(queue)
        elif self._queues.get(queue.key) is queue:
            self._frontier.emptied(queue)
            del self._queues[queue.key]
            self._remove(queue.key)

    def peek(self) -> Request | None:
        """The next request, were no host to turn out not ready."""
        queue = self._unread[-1] if self._unread else self._ready.next()
        return queue.head() if isinstance(queue, _HostQueue) and queue.size else None

    def close(self) -> dict[str, list[int]]:
        for queue in self._queues.values():
            for request in queue.front:
                try:
                    queue.requests.push(request)
                except ValueError:  # a middleware has since put something in its meta
                    stats_of(self.crawler).inc_value("scheduler/unserializable")
        self._queues, self._unread, self._size = {}, [], 0
        return super().close()

    def __len__(self) -> int:
        return self._size

    def __contains__(self, slot: str) -> bool:
        return any(queue.slot == slot for queue in self._queues.values())
