"""Scrapy's queues, whose files in ``JOBDIR`` ours shares, so that a job resumes with either."""

from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.pqueues import DownloaderAwarePriorityQueue, ScrapyPriorityQueue
from scrapy.utils.misc import build_from_crawler

from . import require

MAX_OPEN = 64

TAKES_SLOTS_IN_TURN = hasattr(DownloaderAwarePriorityQueue, "_next_slot")
"""Of slots that are equally busy, an older Scrapy always takes the first by name."""

Requests = ScrapyPriorityQueue


class QueuesByKey(DownloaderAwarePriorityQueue):
    """A priority queue for each key. On disk, only those used last have their files open."""

    def __init__(
        self,
        crawler: Crawler,
        downstream_queue_cls: Any,
        key: str,
        slot_startprios: Any = None,
        *,
        start_queue_cls: Any = None,
    ) -> None:
        self._open_now: OrderedDict[str, _DiskQueue] = OrderedDict()
        self.changed = False
        """Whether :meth:`state` has. From Scrapy 2.20 the scheduler saves that, and resets this."""
        self._is_lifo = _is_lifo(downstream_queue_cls), _is_lifo(start_queue_cls)
        """For other requests, and for start requests."""
        if key:
            downstream_queue_cls = _on_demand(downstream_queue_cls, self._open_now)
            start_queue_cls = start_queue_cls and _on_demand(start_queue_cls, self._open_now)
        super().__init__(
            crawler, downstream_queue_cls, key, slot_startprios, start_queue_cls=start_queue_cls
        )
        require(self, ["pqueues", "pqfactory"])
        require(self.pqfactory(""), ["curprio", "queues", "_start_queues", "_update_curprio"])

    def _resumed(self) -> list[tuple[str, Requests]]:
        return list(self.pqueues.items())

    def _add(self, key: str) -> Requests:
        self.changed = True
        requests = self.pqueues[key] = self.pqfactory(key)
        return requests

    def _note_change(self, requests: Any) -> None:
        if getattr(requests, "changed", False):
            self.changed, requests.changed = True, False

    def state(self) -> dict[str, list[int]]:
        """What :meth:`close` would return."""
        return {key: [*{*it.queues, *it._start_queues}] for key, it in self.pqueues.items()}

    def _remove(self, key: str) -> None:
        self.changed = True
        requests = self.pqueues.pop(key)
        requests.close()
        if self.key:
            with suppress(OSError):
                Path(requests.key).rmdir()

    def close(self) -> dict[str, list[int]]:
        state = super().close()
        for queue in list(self._open_now.values()):
            queue.close()
        return state


Kind = tuple[int, bool]
"""Scrapy's key for a priority, and whether it is for start requests. The lowest kind goes first."""


def kind_of(requests: Requests, request: Request) -> Kind:
    is_start = bool(request.meta.get("is_start_request") and requests._start_queue_cls)
    return requests.priority(request), is_start


def head_kind(requests: Requests) -> tuple[Kind, int]:
    """The kind of the next request in a queue that is not empty, and how many there are of it."""
    if requests.curprio not in requests.queues and requests.curprio not in requests._start_queues:
        requests._update_curprio()  # it can be out of date until the next pop
    priority = requests.curprio or 0
    if others := len(requests.queues.get(priority, ())):
        return (priority, False), others
    return (priority, True), len(requests._start_queues.get(priority, ()))


def _is_lifo(queue_class: type | None) -> bool:
    return any("Lifo" in base.__name__ for base in getattr(queue_class, "__mro__", ()))


def _on_demand(kind: type, open_now: "OrderedDict[str, _DiskQueue]") -> type:
    return type("OnDemand", (_DiskQueue,), {"_kind": kind, "_open_now": open_now})


class _DiskQueue:
    """Closes its files while others are in use, just as between two runs."""

    _kind: type
    _open_now: "OrderedDict[str, _DiskQueue]"

    def __init__(self, crawler: Crawler, key: str) -> None:
        self._crawler, self._key, self._size = crawler, key, 0
        self._queue: Any = None
        if key in self._open_now:  # before 2.17 Scrapy drops an empty queue without closing it
            self._open_now[key].close()
        self._open()

    @classmethod
    def from_crawler(cls, crawler: Crawler, key: str) -> "_DiskQueue":
        return cls(crawler, key)

    def _open(self) -> Any:
        if self._queue is None:
            if len(self._open_now) >= MAX_OPEN:
                next(iter(self._open_now.values())).close()
            self._queue = build_from_crawler(self._kind, self._crawler, self._key)
            self._open_now[self._key] = self
        self._open_now.move_to_end(self._key)
        return self._queue

    def push(self, request: Request) -> None:
        self._open().push(request)

    def peek(self) -> Any:
        try:
            return self._open().peek()
        finally:
            # queuelib's LIFO queue does not return to the end of its file after a peek, so a push
            # would write over the last entry. Opening the file again puts the position right.
            self.close()

    def pop(self) -> Any:
        return self._open().pop()

    def close(self) -> None:
        if self._queue is not None:
            queue, self._queue, self._size = self._queue, None, len(self._queue)
            del self._open_now[self._key]
            queue.close()

    def __len__(self) -> int:
        return self._size if self._queue is None else len(self._queue)
