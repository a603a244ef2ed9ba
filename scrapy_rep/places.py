"""Requests that gave up their place in the downloader to wait, and now need one again."""

from collections import OrderedDict, deque
from collections.abc import Callable


class Places:
    """They go on as places come free, by download slot in turn.

    All at once, thousands could be far more than ``CONCURRENT_REQUESTS`` allows.
    """

    def __init__(self, has_room: Callable[[], bool], is_full: Callable[[str], bool]) -> None:
        self.waiting = 0
        self._has_room, self._is_full = has_room, is_full
        self._by_slot: OrderedDict[str, deque[Callable[[], object]]] = OrderedDict()

    def add(self, slot: str, go_on: Callable[[], object]) -> None:
        self._by_slot.setdefault(slot, deque()).append(go_on)
        self.waiting += 1

    def fill(self) -> None:
        while self.waiting and self._has_room():
            # No more slots are full than there are downloads, so this is short.
            slot = next((slot for slot in self._by_slot if not self._is_full(slot)), None)
            if slot is None:
                return
            self.release(slot)

    def release(self, slot: str | None = None) -> None:
        slot = next(iter(self._by_slot)) if slot is None else slot
        go_on = self._by_slot[slot].popleft()
        self._by_slot.move_to_end(slot)
        if not self._by_slot[slot]:
            del self._by_slot[slot]
        self.waiting -= 1
        go_on()
