"""A priority queue in which requests stay until their host is ready."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.pqueues import DownloaderAwarePriorityQueue, ScrapyPriorityQueue

from ._internals import Internals, stats_of
from ._middleware import runtime_of
from ._requeue import filter_again
from ._targets import Target
from .pacing.holds import Hold, Loan


class _Lane:
    """The requests that share a download slot and an origin, and so wait for the same things."""

    __slots__ = ("front", "hold", "key", "queue", "size", "slot", "target")

    def __init__(self, key: str, queue: ScrapyPriorityQueue) -> None:
        self.key = key
        self.slot = key.partition(" ")[0]
        self.queue = queue
        self.size = len(queue)
        self.front: list[Request] = []
        """Requests that came back, and go ahead of the others of their priority."""
        self.target: Target | None = None
        self.hold: Hold | None = None

    def _queued_priority(self) -> float:
        if self.size == len(self.front):
            return float("-inf")
        queue = self.queue
        if queue.curprio not in queue.queues and queue.curprio not in queue._start_queues:
            queue._update_curprio()  # it can be out of date until the next pop
        return -(queue.curprio or 0)

    def priority(self) -> float:
        return max([self._queued_priority(), *(request.priority for request in self.front)])

    def put_back(self, request: Request) -> None:
        self.front.append(request)
        self.front.sort(key=lambda request: -request.priority)
        self.size += 1

    def take(self) -> Request | None:
        from_front = self.front and self.front[0].priority >= self._queued_priority()
        self.size -= 1
        return self.front.pop(0) if from_front else self.queue.pop()


class RepPriorityQueue(DownloaderAwarePriorityQueue):
    """Scrapy's default queue, with a lane for each origin that sleeps while its host is not ready.

    As there, the slot with the fewest downloads goes next, and ``JOBDIR`` holds the same files, so
    a crawl can resume with either. Only slots that are awake are looked at.
    """

    def __init__(self, crawler: Crawler, *args: Any, **kwargs: Any) -> None:
        super().__init__(crawler, *args, **kwargs)
        self._internals = Internals(crawler)
        self._runtime = runtime_of(crawler)
        self._lanes: dict[str, _Lane] = {}
        self._awake: OrderedDict[str, list[_Lane]] = OrderedDict()
        self._size = 0
        for key, queue in list(self.pqueues.items()):
            lane = self._open(key, queue)
            self._size += lane.size
            if not lane.size:
                self._drop(lane)
        if self._runtime:
            self._runtime.holds.add_queue(self._held)

    def push(self, request: Request) -> None:
        if self._runtime and (returned := self._runtime.holds.take_back(request, self)):
            self._put_back(request, *returned)
            return
        target = self._runtime.targets.of(request) if self._runtime else None
        key = self._internals.slot_key(request)
        if target:
            # The key names a folder in JOBDIR, so it has to be short.
            key = f"{key} {crc32(target.origin.encode()):x}{'b' if target.bypass else ''}"
        lane = self._lane(str(key))
        try:
            lane.queue.push(request)
            lane.size += 1
            self._size += 1
        finally:
            if not lane.size:  # it could not be serialized, and goes to the memory queue
                self._drop(lane)
        lane.target = target

    def _put_back(self, request: Request, key: str, hold: Hold | None) -> None:
        filter_again(request)
        lane = self._lane(key)
        lane.put_back(request)
        self._size += 1
        if hold:
            self._sleep(lane, hold)
        # For the scheduler's stats the request never left.
        for event in ("scheduler/enqueued", "scheduler/dequeued"):
            for name in (event, f"{event}/{'disk' if self.key else 'memory'}"):
                stats_of(self.crawler).inc_value(name, -1)

    def pop(self) -> Request | None:
        while lane := self._next_lane():
            target = self._target(lane)
            if self._runtime and target and (hold := self._runtime.holds.check(target)):
                self._sleep(lane, hold)
                continue
            self._awake.move_to_end(lane.slot)
            self._size -= 1
            try:
                request = lane.take()
            finally:
                if not lane.size:
                    self._drop(lane)
            if self._runtime and target and request:
                self._runtime.holds.lend(request, target, Loan(self, lane.key))
            return request
        return None

    def peek(self) -> Request | None:
        """The next request, were no host to turn out not ready."""
        lane = self._next_lane()
        return self._head(lane) if lane else None

    def _head(self, lane: _Lane) -> Request | None:
        if request := lane.take():
            lane.front.insert(0, request)
        lane.size += 1
        return request

    def _target(self, lane: _Lane) -> Target | None:
        if lane.target or not self._runtime:
            return lane.target
        # A lane from JOBDIR, which Scrapy's own queue may have filled with several origins.
        head = self._head(lane)
        return self._runtime.targets.of(head) if head else None

    def _next_lane(self) -> _Lane | None:
        """No more slots are busy than there are downloads, so this loop is short."""
        best, fewest = None, 0
        for key, lanes in self._awake.items():
            slot = self._internals.slot(key)
            active = len(slot.active) if slot else 0
            if best is None or active < fewest:
                best, fewest = lanes, active
            if not active:
                break
        if not best:
            return None
        return best[0] if len(best) == 1 else max(best, key=_Lane.priority)

    def _lane(self, key: str) -> _Lane:
        return self._lanes.get(key) or self._open(key, self.pqfactory(key))

    def _open(self, key: str, queue: ScrapyPriorityQueue) -> _Lane:
        lane = self._lanes[key] = _Lane(key, queue)
        self.pqueues[key] = queue
        self._awake.setdefault(lane.slot, []).append(lane)
        return lane

    def _drop(self, lane: _Lane) -> None:
        self._leave_awake(lane)
        del self._lanes[lane.key], self.pqueues[lane.key]
        lane.queue.close()
        if self.key:
            with suppress(OSError):
                Path(lane.queue.key).rmdir()

    def _leave_awake(self, lane: _Lane) -> None:
        if not lane.hold:
            self._awake[lane.slot].remove(lane)
            if not self._awake[lane.slot]:
                del self._awake[lane.slot]

    def _sleep(self, lane: _Lane, hold: Hold) -> None:
        def wake() -> None:
            if lane.hold is hold:
                lane.hold = None
                self._awake.setdefault(lane.slot, []).append(lane)
                # Its turn has come: it must not wait behind thousands of hosts not yet begun.
                self._awake.move_to_end(lane.slot, last=False)
                self._internals.wake_engine()

        self._leave_awake(lane)
        lane.hold = hold
        hold.event.subscribe(wake)

    def _held(self) -> Iterator[tuple[Hold, int]]:
        return ((lane.hold, lane.size) for lane in self._lanes.values() if lane.hold)

    def close(self) -> dict[str, list[int]]:
        for lane in self._lanes.values():
            self._save(lane, lane.front)
        self._lanes.clear()
        self._awake.clear()
        self._size = 0
        return super().close()

    def _save(self, lane: _Lane, requests: Iterable[Request]) -> None:
        for request in requests:
            try:
                lane.queue.push(request)
            except ValueError:  # a middleware has since put something in its meta
                stats_of(self.crawler).inc_value("scheduler/unserializable")

    def __len__(self) -> int:
        return self._size

    def __contains__(self, slot: str) -> bool:
        return any(lane.slot == slot for lane in self._lanes.values())
