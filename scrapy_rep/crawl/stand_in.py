"""Keeps the leases of requests on the wire while the event loop is blocked.

Such a request may not have left yet. If its lease lapsed, another worker would go, and this one
would arrive within that worker's gap.
"""

from collections.abc import Callable, Sequence
from threading import Event, Thread
from time import monotonic

from ..store.interface import BEAT, Operation
from .sharing import Sharing

LONGEST_STALL = 300.0
"""After this the process counts as hung, and the other workers get its hosts."""


class StandIn:
    def __init__(self, sharing: Sharing, renewals: Callable[[], Sequence[Operation]]) -> None:
        self._sharing, self._renewals = sharing, renewals
        self._beat_at = monotonic()
        self._has_stopped = Event()
        self._thread: Thread | None = None

    def start(self) -> None:
        if not self._thread:
            self._thread = Thread(target=self._watch, name="scrapy-rep", daemon=True)
            self._thread.start()

    def beat(self) -> None:
        """The event loop is running, and renews the leases itself."""
        self._beat_at = monotonic()

    def _watch(self) -> None:
        while not self._has_stopped.wait(BEAT):
            is_stalled = 2 * BEAT < monotonic() - self._beat_at < LONGEST_STALL
            if is_stalled and (renewals := self._renewals()):
                self._sharing.send_from_thread(renewals)

    def stop(self) -> None:
        self._has_stopped.set()
