"""A priority queue in which requests stay until their host is ready."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.pqueues import DownloaderAwarePriorityQueue, ScrapyPriorityQueue

from .holds import Hold, Loan
from .lanes import Lane, Rota
from .middleware import runtime_of
from .requeue import filter_again
from .seam import Internals, stats_of
from .targets import Target


class RepPriorityQueue(DownloaderAwarePriorityQueue):
    """Scrapy's default queue, with a lane for each origin that sleeps while its host is not ready.

    As there, the slot with the fewest downloads goes next, and ``JOBDIR`` holds the same files, so
    a crawl can resume with either. Only slots that are awake are looked at.
    """

    def __init__(self, crawler: Crawler, *args: Any, **kwargs: Any) -> None:
        super().__init__(crawler, *args, **kwargs)
        self._internals = Internals(crawler)
        self._runtime = runtime_of(crawler)
        self._lanes: dict[str, Lane] = {}
        self._awake = Rota()
        self._asleep = self._size = 0
        for key, queue in list(self.pqueues.items()):
            lane = self._open(key, queue)
            self._size += lane.size
            self._settle(lane)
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
            self._settle(lane)  # a request that cannot be serialized may leave it empty
        lane.target = target

    def _put_back(self, request: Request, key: str, hold: Hold | None) -> None:
        filter_again(request)
        lane = self._lane(key)
        lane.put_back(request)
        self._size += 1
        self._settle(lane)
        if hold:
            self._sleep(lane, hold)
        # For the scheduler's stats the request never left.
        for event in ("scheduler/enqueued", "scheduler/dequeued"):
            for name in (event, f"{event}/{'disk' if self.key else 'memory'}"):
                stats_of(self.crawler).inc_value(name, -1)

    def pop(self) -> Request | None:
        while lane := self._awake.next(self._internals.downloads_in):
            target = self._target(lane)
            if self._runtime and target and (hold := self._runtime.holds.check(target)):
                self._sleep(lane, hold)
                continue
            # A host whose turn comes should not have to wait for a place as well.
            if self._asleep and self._internals.would_only_take_room(lane.slot):
                return None
            self._awake.send_to(lane, back=True)
            self._size -= 1
            try:
                request = lane.take()
            finally:
                self._settle(lane)
            if self._runtime and target and request:
                self._runtime.holds.lend(request, target, Loan(self, lane.key))
            return request
        return None

    def peek(self) -> Request | None:
        """The next request, were no host to turn out not ready."""
        lane = self._awake.next(self._internals.downloads_in)
        return lane.head() if lane else None

    def _target(self, lane: Lane) -> Target | None:
        if lane.target or not self._runtime:
            return lane.target
        # A lane from JOBDIR, which Scrapy's own queue may have filled with several origins.
        head = lane.head()
        return self._runtime.targets.of(head) if head else None

    def _lane(self, key: str) -> Lane:
        return self._lanes.get(key) or self._open(key, self.pqfactory(key))

    def _open(self, key: str, queue: ScrapyPriorityQueue) -> Lane:
        lane = self._lanes[key] = Lane(key, queue)
        self.pqueues[key] = queue
        return lane

    def _settle(self, lane: Lane) -> None:
        """After a change: file the lane by its priority, or close it if it is empty."""
        if lane.size:
            if not lane.hold:
                self._awake.file(lane)
            return
        self._awake.remove(lane)
        del self._lanes[lane.key], self.pqueues[lane.key]
        lane.queue.close()
        if self.key:
            with suppress(OSError):
                Path(lane.queue.key).rmdir()

    def _sleep(self, lane: Lane, hold: Hold) -> None:
        def wake() -> None:
            if lane.hold is hold:
                lane.hold = None
                self._asleep -= 1
                self._awake.file(lane)
                # Its turn has come: it must not wait behind thousands of hosts not yet begun.
                self._awake.send_to(lane, back=False)
                self._internals.wake_engine()

        self._awake.remove(lane)
        self._asleep += lane.hold is None
        lane.hold = hold
        hold.event.subscribe(wake)

    def _held(self) -> Iterator[tuple[Hold, int]]:
        return ((lane.hold, lane.size) for lane in self._lanes.values() if lane.hold)

    def close(self) -> dict[str, list[int]]:
        for lane in self._lanes.values():
            for request in lane.front:
                try:
                    lane.queue.push(request)
                except ValueError:  # a middleware has since put something in its meta
                    stats_of(self.crawler).inc_value("scheduler/unserializable")
        self._lanes, self._awake, self._size = {}, Rota(), 0
        return super().close()

    def __len__(self) -> int:
        return self._size

    def __contains__(self, slot: str) -> bool:
        return any(lane.slot == slot for lane in self._lanes.values())
