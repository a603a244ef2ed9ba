"""The first leg of a request's way: a priority queue in which it stays until its host is ready."""

from typing import Any
from zlib import crc32

from scrapy import Request
from scrapy.crawler import Crawler

from .compat.engine import stats_of
from .compat.queues import QueuesByKey
from .compat.slots import Slots
from .middleware import runtime_of
from .pacing.frontier import Frontier
from .pacing.lines import Wait
from .pacing.queues import ReadyQueues
from .policy.targets import Target
from .requeue import filter_again
from .stored_queue import StoredQueue

_KEPT_FOR_TURNS = 0.25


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
        self._queues = {key: StoredQueue(self._ready, key, held) for key, held in self._resumed()}
        self._unread = list(reversed(self._queues.values()))
        self._mixed: set[StoredQueue] = set()
        where = "disk" if self.key else "memory"
        self._stats = [f"scheduler/{s}queued{e}" for s in ("en", "de") for e in ("", f"/{where}")]
        self._size = sum(queue.size for queue in self._unread)
        if run:
            run.has_queue = True

    def push(self, request: Request) -> None:
        run = self._run
        target = run.targets.of(request) if run else None
        key = self._key(request, target)
        if not (queue := self._queues.get(key)):
            queue = self._queues[key] = StoredQueue(self._ready, key, self._add(key))
        if target and not queue.target:
            self._aim(queue, target)
        try:
            if run and run.returning and run.returning[:2] == (request, self):
                self.came_back(request, has_left=not run.returning[2])
                queue.put_back(request)
            else:
                queue.requests.push(request)
            queue.size += 1
            self._size += 1
        finally:
            self._settle(queue)  # a request that cannot be serialized may leave it empty

    def _key(self, request: Request, target: Target | None) -> str:
        """It names a folder in JOBDIR, so it has to be short."""
        slot = self._slots.key(request)
        return f"{slot} {crc32(target.origin.encode()):x}{'b' * target.bypass}" if target else slot

    def came_back(self, request: Request, has_left: bool) -> None:
        assert self._run
        self._run.returning = None
        filter_again(request)
        # For the scheduler's stats a request that comes back as it was never left.
        for name in () if has_left else self._stats:
            stats_of(self.crawler).inc_value(name, -1)

    def pop(self) -> Request | None:
        while self._unread:
            self._read_head(self._unread[-1])
            self._unread.pop()
        if not self._size or not (queue := self._next_queue()):
            if self._mixed and self._frontier.waiters.deferred:
                self._unmix()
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
        if queue.is_mixed and queue.size:
            self._unread.append(queue)
        return request

    def _next_queue(self) -> StoredQueue | None:
        run, frontier = self._run, self._frontier
        queue: StoredQueue | None
        queue = self._tell(frontier.next_queue, self._ready, not run or run.may_start())
        # A host whose turn comes should not have to wait for a place as well.
        is_crowding = queue and self._others_wait() and self._slots.is_full(queue.slot)
        return None if is_crowding and run and run.engine.is_busy(1 - _KEPT_FOR_TURNS) else queue

    def _others_wait(self) -> bool:
        return bool(self._frontier.waiters.snoozed or self._frontier.waiters.aside)

    def _tell(self, event: Any, *arguments: Any) -> Any:
        return self._run.driver.tell(event, *arguments) if self._run else event(*arguments, 0.0)

    def _read_head(self, queue: StoredQueue) -> None:
        """A queue from JOBDIR waits for whatever its first request would."""
        size = queue.size
        try:
            head = queue.head() if size else None
            target = self._run.targets.of(head) if self._run and head else None
            if head and not queue.is_mixed and queue.key != self._key(head, target):
                queue.is_mixed = True
                self._mixed.add(queue)
            if target != queue.target and not queue.line:
                self._aim(queue, target)
        finally:
            self._size += queue.size - size
            self._settle(queue)

    def _unmix(self) -> None:
        """One origin that is put off must not keep another's requests for the next run."""
        for queue in [q for q in self._mixed if q.line and q.line.why is Wait.DEFERRED]:
            self._mixed.remove(queue)
            self._tell(self._frontier.wake_queue, queue)
            for _ in range(queue.size):
                self._size -= 1
                if request := queue.take():
                    self.push(request)
            self._settle(queue)

    def _aim(self, queue: StoredQueue, target: Target | None) -> None:
        self._frontier.emptied(queue)
        queue.target, queue.server = target, target.origin if target else ""
        origin = target.origin if target and not target.bypass else None
        self._frontier.opened(queue, target.host if target else "", origin)

    def _settle(self, queue: StoredQueue) -> None:
        """After a change: file the queue by its priority, or close it if it is empty."""
        self._note_change(queue.requests)
        if queue.size:
            queue.recount()
            self._frontier.enqueued(queue)
        elif self._queues.get(queue.key) is queue:
            self._frontier.emptied(queue)
            del self._queues[queue.key]
            self._mixed.discard(queue)
            self._remove(queue.key)

    def peek(self) -> Request | None:
        """The next request, were no host to turn out not ready."""
        queue = self._unread[-1] if self._unread else self._ready.next()
        return queue.head() if isinstance(queue, StoredQueue) and queue.size else None

    def next_priority(self) -> int | None:
        """From Scrapy 2.20, whichever of the disk and memory queues gives the lower goes first."""
        queue = self._unread[-1] if self._unread else self._ready.next()
        return -int(queue.priority) if queue else None

    def close(self) -> dict[str, list[int]]:
        if failures := sum(queue.store_all() for queue in self._queues.values()):
            stats_of(self.crawler).inc_value("scheduler/unserializable", failures)
        self._queues, self._unread, self._size = {}, [], 0
        return super().close()

    def __len__(self) -> int:
        return self._size

    def __contains__(self, slot: str) -> bool:
        return any(queue.slot == slot for queue in self._queues.values())
