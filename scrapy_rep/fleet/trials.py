"""Tells a request that kills its worker from those that were merely beside it."""

from contextlib import suppress
from time import monotonic

from scrapy import Request

from ..sharing.interface import Unavailable
from .shared_queue import Entry, SharedQueue

GUILTY = 4
"""The deaths of workers after which a request is set aside."""

_PATIENCE = 10.0
"""Seconds for which a trial may hold up the worker, before it and during it."""


class Trials:
    def __init__(self, shared: SharedQueue) -> None:
        self._shared = shared
        self.request: Request | None = None
        self._id: str | None = None
        """Set until the request is let go."""
        self._since = 0.0

    def accuse(self, request: Request, entry: Entry) -> None:
        self.request, self._id, self._since = request, entry.id, monotonic()

    @property
    def is_pending(self) -> bool:
        return bool(self._id)

    @property
    def holds_up(self) -> bool:
        return bool(self.request and (self._id or monotonic() < self._since + _PATIENCE))

    def begin(self, is_alone: bool) -> Request | None:
        """The suspect, if its time has come."""
        if not self._id or not (is_alone or monotonic() > self._since + _PATIENCE):
            return None
        self._tell("HSET", self._id)
        self._id, self._since = None, monotonic()
        return self.request

    def end(self) -> None:
        self.request = self._id = None
        self._tell("HDEL")

    def _tell(self, command: str, *value: str) -> None:
        self._shared.later("command", command, "trying", self._shared.worker, *value)
        with suppress(Unavailable):
            self._shared.flush()
