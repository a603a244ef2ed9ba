"""Measures for how long the event loop is kept from the requests that await a paced host's reply.

A heavy callback keeps it, and so does Scrapy, to read a long ``start()``. Meanwhile a request can
neither leave nor be answered, and that time must not pass for the server's.
"""

from collections.abc import Callable
from math import inf
from time import monotonic

from ..politeness.ticket import SENT, Ticket
from .lifetime import Lifetime

_INTERVAL = 0.02
_GRACE = 0.005
"""A timer is this late even in an idle loop."""


class Pulse:
    def __init__(self, lifetime: Lifetime, on_lag: Callable[[Ticket, float], None]) -> None:
        self.late_at = inf
        """After this, :meth:`catch_up` has to come before any decision."""
        self._lifetime = lifetime
        self._on_lag = on_lag
        self._tickets: list[Ticket] = []

    def watch(self, ticket: Ticket) -> None:
        self._tickets.append(ticket)
        if self.late_at == inf:
            self._beat()

    def catch_up(self, now: float) -> None:
        lag, self.late_at = now - self.late_at + _GRACE, now + _GRACE
        for ticket in self._tickets:
            if ticket.phase is SENT:
                self._on_lag(ticket, lag)

    def _beat(self) -> None:
        if (now := monotonic()) > self.late_at:
            self.catch_up(now)
        self._tickets = [ticket for ticket in self._tickets if ticket.phase is SENT]
        self.late_at = now + _INTERVAL + _GRACE if self._tickets else inf
        if self._tickets:
            self._lifetime.later(_INTERVAL, self._beat)
