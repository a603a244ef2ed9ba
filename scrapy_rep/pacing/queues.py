"""Host queues, and the order in which those that are ready are served."""

from collections import OrderedDict
from collections.abc import Callable

from .lines import Line
from .origins import Origin


class HostQueue:
    """The requests that share a download slot and an origin, and so wait for the same things.

    Its owner keeps the requests, and these counts with them.
    """

    __slots__ = (
        "filed_under",
        "host",
        "line",
        "origin",
        "priority",
        "ready",
        "seen",
        "server",
        "size",
        "slot",
    )

    def __init__(self, ready: "ReadyQueues", slot: str) -> None:
        self.ready = ready
        self.slot = slot
        self.size = 0
        self.seen = 0
        """How many have been to the middleware and come back."""
        self.priority = 0.0
        # The frontier writes the rest.
        self.host = self.server = ""
        self.origin: Origin | None = None
        self.line: Line | None = None
        """Where it is snoozed."""
        self.filed_under: float | None = None


class ReadyQueues:
    """By slot in turn, the least busy first; within a slot by priority, then in turn."""

    def __init__(self, downloads_in: Callable[[str], int], is_durable: bool = True) -> None:
        self.is_durable = is_durable
        """Its requests outlast the run, and so can be put off."""
        self.is_whole = True
        """No more of its queues' requests wait elsewhere."""
        self.downloads_in = downloads_in
        self.due: OrderedDict[HostQueue, None] = OrderedDict()
        """Those just woken. They must not wait behind thousands of hosts not yet begun."""
        self._slots: OrderedDict[str, dict[float, OrderedDict[HostQueue, None]]] = OrderedDict()

    def file(self, queue: HostQueue) -> None:
        """Add a queue, or move it to its present priority."""
        if queue.priority != queue.filed_under:
            by_priority = self._slots.setdefault(queue.slot, {})
            by_priority.setdefault(queue.priority, OrderedDict())[queue] = None
            self._unfile(queue)
            queue.filed_under = queue.priority

    def remove(self, queue: HostQueue) -> None:
        self.due.pop(queue, None)
        self._unfile(queue)

    def _unfile(self, queue: HostQueue) -> None:
        if queue.filed_under is None:
            return
        by_priority = self._slots[queue.slot]
        del by_priority[queue.filed_under][queue]
        if not by_priority[queue.filed_under]:
            del by_priority[queue.filed_under]
        if not by_priority:
            del self._slots[queue.slot]
        queue.filed_under = None

    def served(self, queue: HostQueue) -> None:
        assert queue.filed_under is not None
        self.due.pop(queue, None)
        self._slots.move_to_end(queue.slot)
        self._slots[queue.slot][queue.filed_under].move_to_end(queue)

    def next(self) -> HostQueue | None:
        if self.due:
            woken = next(iter(self.due))
            best = self._slots[woken.slot]
            return woken if woken.filed_under == max(best) else next(iter(best[max(best)]))
        best, fewest = {}, 0
        # No more slots are busy than there are downloads, so this is short.
        for slot, by_priority in self._slots.items():
            downloads = self.downloads_in(slot) if len(self._slots) > 1 else 0
            if not best or downloads < fewest:
                best, fewest = by_priority, downloads
            if not downloads:
                break
        return next(iter(best[max(best)])) if best else None
