"""Keeps a worker's leases alive."""

import logging
from contextlib import suppress
from threading import Event, Thread

from ..sharing.interface import Unavailable
from ..words import counted
from . import shared_queue as queue

logger = logging.getLogger("scrapy_rep")


class Heartbeat:
    """It has a thread, so that a callback that blocks the event loop is not taken for a death."""

    def __init__(self, shared: queue.SharedQueue, spider: object) -> None:
        self._shared, self._extra = shared, {"spider": spider}
        self.returned = 0
        self._has_stopped = Event()
        self._thread = Thread(target=self._beat, name="scrapy-rep", daemon=True)
        self._thread.start()

    def _beat(self) -> None:
        while not self._has_stopped.wait(queue.LEASE / 10):
            with suppress(Unavailable):
                if returned := self._shared.renew():
                    self.returned += returned
                    message = "%s of a worker that has died or lost Redis went back to the queue."
                    logger.warning(message, counted(returned, "request"), extra=self._extra)

    def stop(self) -> None:
        """A renewal that came after the worker has left would make it look dead later."""
        self._has_stopped.set()
        self._thread.join(1)
