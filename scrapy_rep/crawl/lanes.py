"""The lanes of the priority queue, and the order in which those that are awake are served."""

from collections import OrderedDict
from collections.abc import Callable

from scrapy import Request
from scrapy.pqueues import ScrapyPriorityQueue

from .holds import Hold
from .seam import top_priority
from .targets import Target


class Lane:
    """The requests that share a download slot and an origin, and so wait for the same things."""

    __slots__ = ("filed_under", "front", "hold", "key", "queue", "size", "slot", "target")

    def __init__(self, key: str, queue: ScrapyPriorityQueue) -> None:
        self.key = key
        self.slot = key.partition(" ")[0]
        self.queue = queue
        self.size = len(queue)
        self.front: list[Request] = []
        """Requests that came back, and go ahead of the others of their priority."""
        self.target: Target | None = None
        self.hold: Hold | None = None
        self.filed_under: float | None = None

    def _queued_priority(self) -> float:
        if self.size == len(self.front):
            return float("-inf")
        return top_priority(self.queue)

    def priority(self) -> float:
        queued = self._queued_priority()
        return max(queued, self.front[0].priority) if self.front else queued

    def put_back(self, request: Request) -> None:
        self.front.append(request)
        self.front.sort(key=lambda request: -request.priority)
        self.size += 1

    def take(self) -> Request | None:
        from_front = self.front and self.front[0].priority >= self._queued_priority()
        self.size -= 1
        return self.front.pop(0) if from_front else self.queue.pop()

    def head(self) -> Request | None:
        if request := self.take():
            self.front.insert(0, request)
        self.size += 1
        return request


class Rota:
    """The lanes that are awake: by slot in turn, and within a slot by priority, then in turn."""

    def __init__(self) -> None:
        self._slots: OrderedDict[str, dict[float, OrderedDict[Lane, None]]] = OrderedDict()

    def file(self, lane: Lane) -> None:
        """Add a lane, or move it to its present priority."""
        priority = lane.priority()
        if priority != lane.filed_under:
            by_priority = self._slots.setdefault(lane.slot, {})
            by_priority.setdefault(priority, OrderedDict())[lane] = None
            self.remove(lane)
            lane.filed_under = priority

    def remove(self, lane: Lane) -> None:
        if lane.filed_under is None:
            return
        by_priority = self._slots[lane.slot]
        del by_priority[lane.filed_under][lane]
        if not by_priority[lane.filed_under]:
            del by_priority[lane.filed_under]
        if not by_priority:
            del self._slots[lane.slot]
        lane.filed_under = None

    def send_to(self, lane: Lane, *, back: bool) -> None:
        assert lane.filed_under is not None
        self._slots.move_to_end(lane.slot, back)
        self._slots[lane.slot][lane.filed_under].move_to_end(lane, back)

    def next(self, downloads_of: Callable[[str], int]) -> Lane | None:
        """From the least busy slot. No more are busy than there are downloads, so this is short."""
        best, fewest = None, 0
        for slot, by_priority in self._slots.items():
            downloads = downloads_of(slot)
            if best is None or downloads < fewest:
                best, fewest = by_priority, downloads
            if not downloads:
                break
        return next(iter(best[max(best)])) if best else None
