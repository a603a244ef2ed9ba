"""The requests that wait for a server's back-off. A server is one port of a host.

Back-off lets one request go at a time, which then asks for its host's turn like any other. Usually
that is the first in line. In an outage it is a probe, and a run of failures may only be a broken
section of the site. So more requests are let out of the server's queues, and probes are picked from
all over them.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import NamedTuple

from ..sharing.interface import Get, Operation, Put, Snooze
from .backoff import FIRST_PROBE, HOLD, Backoff
from .lines import Line, Wait
from .ticket import Ticket
from .waiters import Waiters

RATE_KEY, RATE_KEPT = "backoff:", 600.0
"""With an origin, the key in the store of the rate that it bears, and the seconds that it lasts."""
RETIRE_AFTER = 30.0
"""Seconds for which a server that nobody asks for keeps its back-off."""
MAX_LOOKAHEAD = 5000
"""The requests that all servers in an outage may hold in memory, to pick their probes from."""

_LEAST_LOOKAHEAD, _FIRST_LOOKAHEAD = 16, 128
_GOLDEN_RATIO = 0.618
"""Steps of this share of a list visit all its parts about evenly."""
_REFUSING = 1.0
"""Seconds without a refusal after which the requests that waited for a server are all gone."""


class Overload(NamedTuple):
    """A reply that signals overload, with the site's settings."""

    max_delay: float
    patience: float


class Server(Line):
    def __init__(self, name: str, host: str, backoff: Backoff, now: float) -> None:
        super().__init__(name)
        self.host, self.backoff = host, backoff
        self.used_at = now
        self.probed_until = -inf
        """When the next probe of any worker is due. That worker has first attempts to spare."""
        self.released: Ticket | None = None
        """The request that has been let go, until it has its host's turn."""
        self.probes = 0
        self.refusals_left, self.refused_at = 0.0, -inf
        self.shared_rate = backoff.rate
        self.in_store = b""
        """What this worker last read from the store, or wrote there."""
        self.attempts: Counter[int] = Counter()
        """How many of its waiting requests have failed never, once, and more often."""

    def join(self, ticket: Ticket, first: bool) -> None:
        super().join(ticket, first)
        self.attempts[min(ticket.retries, 2)] += 1

    def leave(self, ticket: Ticket) -> None:
        super().leave(ticket)
        self.attempts[min(ticket.retries, 2)] -= 1

    def ready_at(self) -> float:
        """For the request that :meth:`next` gives."""
        if self.backoff.is_outage or not self.tickets:
            retries = min(+self.attempts, default=0)
        else:
            retries = self.tickets.first().retries
        ready_at = self.backoff.ready_at(retries, self.attempts[0])
        # A pause from the store may be our own, which comes back a little late.
        probed_until = self.probed_until + (HOLD if retries else -FIRST_PROBE / 2)
        if self.backoff.is_outage:
            return max(ready_at, min(probed_until, self.backoff.gives_up_at))
        return ready_at

    def next(self) -> Ticket:
        if not self.backoff.is_outage:
            return self.tickets.first()
        retries = min(+self.attempts)
        waiting = [ticket for ticket in self.tickets if min(ticket.retries, 2) == retries]
        # Every second probe is the last in line, which is the least like those that have failed.
        place = (self.probes + 1) / 2 * _GOLDEN_RATIO % 1 if self.probes % 2 else 0
        self.probes += 1
        return waiting[int(place * len(waiting)) - 1] if not retries else waiting[0]

    def is_refusing(self, now: float) -> bool:
        return self.backoff.has_given_up and now < self.refused_at + _REFUSING


class Servers:
    """A server that has not failed lately has no record here, and costs one look-up."""

    def __init__(
        self, waiters: Waiters, outbox: list[Operation], on_interval: Callable[[str], object]
    ) -> None:
        self.by_name: dict[str, Server] = {}
        self._waiters, self._outbox, self._on_interval = waiters, outbox, on_interval
        self._alone: dict[str, Server | None] = {}
        """For a host with a back-off, its server, or None once another port has been used."""
        self._waiting_in_outages: dict[Server, int] = {}

    def interval_of(self, host: str) -> float:
        """What the host's download slot can show. It would slow every port, so only one can."""
        server = self._alone.get(host)
        return server.backoff.interval if server else 0.0

    def blocks_queues(self, server: Server, now: float) -> bool:
        if server.is_refusing(now) and server.refusals_left > 0:
            return False
        if not server.backoff.is_outage:
            return bool(server.tickets or server.released)
        in_others = sum(self._waiting_in_outages.values()) - len(server.tickets)
        lookahead = min(_FIRST_LOOKAHEAD * 4 ** min(server.probes, 9), MAX_LOOKAHEAD - in_others)
        return len(server.tickets) >= max(lookahead, _LEAST_LOOKAHEAD)

    def refuses(self, ticket: Ticket, now: float) -> bool:
        """After giving up, refuse the requests that were waiting. A later one gets one attempt."""
        server = self.by_name.get(ticket.server)
        if not server or not server.is_refusing(now) or server.released is ticket:
            return False
        if not ticket.retries and server.refusals_left <= 0:
            return False
        server.refusals_left -= not ticket.retries
        server.refused_at = server.used_at = now
        return True

    def may_pass(self, ticket: Ticket, now: float) -> bool:
        """If not, the ticket has been made to wait."""
        server = self.by_name.get(ticket.server)
        if self._alone.get(ticket.host) not in (None, server):
            self._alone[ticket.host] = None
            self._on_interval(ticket.host)
        if not server or server.released is ticket:
            return True
        backoff, server.used_at = server.backoff, now
        is_free = backoff.rate == inf and not (backoff.is_outage or server.tickets)
        if is_free and backoff.ready_at(ticket.retries, 0) <= now:
            return True
        ticket.requeues, requeues = False, ticket.requeues
        self._waiters.park(ticket, server)
        ticket.requeues = requeues
        self.advance(server, now)
        return False

    def is_released(self, ticket: Ticket) -> bool:
        server = self.by_name.get(ticket.server)
        return bool(server and server.released is ticket)

    def passed(self, ticket: Ticket, is_admitted: bool, now: float) -> None:
        """The ticket has its host's turn, or has ended without it."""
        if server := self.by_name.get(ticket.server):
            if is_admitted:
                server.backoff.sent(ticket.retries, now)
            if server.released is ticket:
                server.released = None
            self.advance(server, now)

    def answered(self, ticket: Ticket, overload: Overload | None, now: float) -> None:
        assert ticket.sent
        server = self.by_name.get(ticket.server)
        if overload and not server:
            server = self._add(ticket.server, ticket.host, Backoff(*overload, now), now)
        if not server:
            return
        backoff, server.used_at = server.backoff, now
        rate = backoff.rate
        (backoff.failed if overload else backoff.succeeded)(ticket.sent.at, ticket.retries, now)
        if not backoff.is_outage:
            server.probes = 0
        elif overload and backoff.has_given_up:
            self._give_up(server, now)
        elif server.attempts[0] and (pause := backoff.ready_at(0, server.attempts[0]) - now) > 0:
            self._outbox.append(Snooze(server.name, pause))
        # Other workers hear of every cut, but of growth only now and then.
        if (is_cut := backoff.rate < rate) or backoff.rate > 2 * server.shared_rate:
            server.shared_rate = backoff.rate
            server.in_store = b"%r %s" % (backoff.rate, b"cut" if is_cut else b"grown")
            self._outbox.append(Put(RATE_KEY + server.name, RATE_KEPT, server.in_store))
        self._on_interval(server.host)
        self.advance(server, now)

    def _give_up(self, server: Server, now: float) -> None:
        # With a fleet's queue there is no telling how many wait.
        is_counted = all(queue.ready.is_whole for queue in server.queues)
        server.refusals_left = server.size() - server.attempts[1] - server.attempts[2]
        server.refusals_left = server.refusals_left if is_counted else inf
        server.refused_at = now
        self._waiters.wake_all(server, now)

    def _add(self, name: str, host: str, backoff: Backoff, now: float) -> Server:
        server = self.by_name[name] = Server(name, host, backoff, now)
        self._alone[host] = None if host in self._alone else server
        return server

    def inherit(self, name: str, host: str, stored: bytes, limits: Overload, now: float) -> None:
        """Begin at the rate that another worker or an earlier run has found."""
        if 0 < (rate := _rate_in(stored)) < inf and name not in self.by_name:
            backoff = Backoff(*limits, now)
            backoff.set_rate(rate, now)
            server = self._add(name, host, backoff, now)
            server.in_store = stored
            self.advance(server, now)

    def beat(self, now: float) -> None:
        busy = (server for server in self.by_name.values() if server.tickets)
        self._outbox += (Get(RATE_KEY + server.name) for server in busy)

    def rate_read(self, key: str, found: tuple[bytes, float] | None, now: float) -> None:
        """Workers share the server's limit, so a trial tells something only if they all cut."""
        server = self.by_name.get(key.removeprefix(RATE_KEY))
        if server and found and found[0] != server.in_store:
            server.in_store = found[0]
            if found[0].endswith(b"cut"):
                server.backoff.join_cut(_rate_in(found[0]), now)
                server.shared_rate = server.backoff.rate

    def paused(self, name: str, seconds: float, now: float) -> None:
        if server := self.by_name.get(name):
            server.probed_until = now + seconds

    def advance(self, server: Server, now: float) -> None:
        """Call after any change to a server. It lets the next request go, or sets the timer to."""
        waiters = self._waiters
        if server.tickets and not server.released:
            if (ready_at := server.ready_at()) > now:
                waiters.timers.set(server, ready_at)
            else:
                server.released = waiters.wake_ticket(server, server.next())
        self._waiting_in_outages.pop(server, None)
        if server.backoff.is_outage and server.tickets:
            self._waiting_in_outages[server] = len(server.tickets)
        if server.queues and not self.blocks_queues(server, now):
            waiters.wake_queues(server, len(server.queues))
        waiters.account(server, Wait.BACKOFF, now)
        if not (server.tickets or server.released):
            self._retire_if_quiet(server, now)

    def _retire_if_quiet(self, server: Server, now: float) -> None:
        if (retire_at := max(server.used_at, server.ready_at()) + RETIRE_AFTER) > now:
            self._waiters.timers.set(server, retire_at)
        elif self.by_name.get(server.name) is server:
            del self.by_name[server.name]
            self._alone.pop(server.host, None)
            self._on_interval(server.host)


def _rate_in(stored: bytes) -> float:
    with suppress(ValueError):
        return float(stored.partition(b" ")[0])
    return inf
