"""One host's turn."""

from collections.abc import Callable
from math import inf
from time import monotonic

from scrapy import Request
from scrapy.core.downloader import Slot

from ..politeness.gaps import Gaps
from .lifetime import Event, Lifetime
from .seam import swap_jitter


class Host:
    """A host that has a delay, visiting hours or a pause."""

    def __init__(self, name: str, lifetime: Lifetime) -> None:
        self.name = name
        self.floors: dict[str, dict[str | None, float]] = {}
        """The delay for each origin and group. The host keeps to the slowest."""
        self.floor = 0.0
        self.gaps = Gaps()
        self.paused_until = -inf
        self.next_up: Request | None = None
        """The one request that is on its way from the queue to the wire."""
        self.next_up_since = -inf
        self.in_line = 0
        """Requests that wait in the middleware. They go before those in the scheduler."""
        self._lifetime = lifetime
        self._changed: Event | None = None
        self._cancel_timer: Callable[[], None] | None = None
        self._timer_at = inf
        self._raised: tuple[Slot, float, float, float] | None = None

    def ready_at(self) -> float:
        return max(self.gaps.next_at(self.floor), self.paused_until)

    def is_idle(self) -> bool:
        return not self.next_up and not self._changed and self.ready_at() <= monotonic()

    def changed(self, at_latest: float | None = None) -> Event:
        """An event for the next change in the host's state, or for the time *at_latest*."""
        self._changed = self._changed or Event()
        if at_latest is not None and at_latest < self._timer_at:
            self._stop_timer()
            self._timer_at = at_latest
            self._cancel_timer = self._lifetime.later(at_latest - monotonic(), self.notify)
        return self._changed

    def notify(self) -> None:
        self._stop_timer()
        changed, self._changed = self._changed, None
        if changed:
            changed.fire()

    def _stop_timer(self) -> None:
        if self._cancel_timer:
            self._cancel_timer()
            self._cancel_timer, self._timer_at = None, inf

    @property
    def raises_slot(self) -> bool:
        return self._raised is not None

    def show_floor(self, slot: Slot | None) -> None:
        """Make the floor the least delay of the host's slot, and leave a slower one alone.

        Jitter is off while the floor is the delay: it could only lengthen the gaps, by an eighth.
        """
        if self._raised:
            raised, shown, own_delay, own_jitter = self._raised
            if raised.delay == shown:  # otherwise AutoThrottle has set a new one
                raised.delay = own_delay
            swap_jitter(raised, own_jitter)
            self._raised = None
        if slot and slot.delay < self.floor:
            self._raised = slot, self.floor, slot.delay, swap_jitter(slot, 0)
            slot.delay = self.floor
