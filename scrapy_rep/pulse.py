"""Measures for how long the event loop is kept from the requests that await a paced host's reply.

A heavy callback keeps it, and so does Scrapy, to read a long ``start()``. Meanwhile a request can
neither leave nor be answered, and that time must not pass for the server's.
"""

from collections.abc import Callable
from math import inf
from time import monotonic
from typing import NamedTuple

from .lifetime import Lifetime
from .pacing.gaps import PATIENCE
from .pacing.ticket import SENT, Ticket

_INTERVAL = 0.02
_GRACE = 0.003
"""A timer is this late even in an idle loop."""
_ENOUGH_BEATS = 50
"""A request that has had these turns of the loop and ``PATIENCE`` is waiting for its server."""


class _Watched(NamedTuple):
    ticket: Ticket
    since: float
    beats: int


class Pulse:
    def __init__(self, lifetime: Lifetime, on_lag: Callable[[Ticket, float], None]) -> None:
        self.late_at = inf
        """After this, :meth:`catch_up` has to come before any decision."""
        self._lifetime = lifetime
        self._on_lag = on_lag
        self._watched: list[_Watched] = []
        self._beats, self._checked_at = 0, inf

    def watch(self, ticket: Ticket) -> None:
        self._watched.append(_Watched(ticket, monotonic(), self._beats))
        if self.late_at == inf:
            self._beat(inf, has_rested=True)

    def catch_up(self, now: float) -> None:
        """On average a beat falls due halfway through the callback that makes it late."""
        lateness = now - (self.late_at - _GRACE)
        busy_from = max(now - 2 * lateness, self._checked_at)
        for ticket, since, _ in self._watched:
            if ticket.phase is SENT:
                self._on_lag(ticket, now - max(since, busy_from))
        self._checked_at, self.late_at = now, now + _GRACE

    def _beat(self, due_at: float, has_rested: bool) -> None:
        """It rests only after one quick turn of the loop: a callback could fill a rest unseen."""
        if (now := monotonic()) > self.late_at:
            self.catch_up(now)
        self._beats, self._checked_at = self._beats + 1, now
        self._watched = [it for it in self._watched if self._may_not_have_left(it, now)]
        rest = 0 if has_rested or now > due_at + _GRACE else _INTERVAL
        self.late_at = now + rest + _GRACE if self._watched else inf
        if self._watched:
            self._lifetime.later(rest, lambda: self._beat(now + rest, bool(rest)))

    def _may_not_have_left(self, watched: _Watched, now: float) -> bool:
        return watched.ticket.phase is SENT and (
            now < watched.since + PATIENCE or self._beats < watched.beats + _ENOUGH_BEATS
        )
