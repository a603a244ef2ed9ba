"""Keeps the leases of requests on the wire while the event loop is blocked.

Such a request may not have left yet. If its lease lapsed, another worker would go, and this one
would arrive within that worker's gap.
"""

from collections.abc import Callable, Sequence
from math import inf
from threading import Event, Thread
from time import monotonic

from .pacing.gaps import PATIENCE
from .sharing.interface import BEAT, Operation
from .sharing.link import Sharing

LONGEST_STALL = 300.0
"""After this the process counts as hung, and the other workers get its hosts."""


class StandIn:
    def __init__(self, sharing: Sharing, renewals: Callable[[], Sequence[Operation]]) -> None:
        self._sharing, self._renewals = sharing, renewals
        self._on_duty = inf, inf
        self._has_stopped = Event()
        self._thread: Thread | None = None

    def start(self) -> None:
        if not self._thread:
            self._thread = Thread(target=self._watch, name="scrapy-rep", daemon=True)
            self._thread.start()

    def beat(self) -> None:
        """The event loop is running, and renews the leases itself."""
        now = monotonic()
        self._on_duty = now + 1.5 * BEAT, now + LONGEST_STALL

    def closing(self) -> None:
        """The beats have ended, but a request may still be connecting."""
        now = monotonic()
        self._on_duty = now, now + PATIENCE

    def _watch(self) -> None:
        while not self._has_stopped.wait(BEAT):
            start, end = self._on_duty
            if start < monotonic() < end and (renewals := self._renewals()):
                self._sharing.send_from_thread(renewals)

    def stop(self) -> None:
        self._has_stopped.set()
