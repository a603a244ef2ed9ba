"""The requests that wait for a server's back-off. A server is one port of a host.

Back-off lets one request go at a time, which then asks for its host's turn like any other. Usually
that is the first in line. In an outage it is a probe, and a run of failures may only be a broken
section of the site. So more requests are let out of the server's queues, and probes are picked from
all over them.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

from .backoff import FIRST_PROBE, LAST_ATTEMPT_HOLD, Backoff
from .hosts import Hosts
from .waiting import Cause, Environment, Line, Ticket, Waiting

RETIRE_AFTER = 30.0
"""Seconds for which a server that nobody asks for keeps its back-off."""
MAX_LOOKAHEAD = 5000
"""The requests that all servers in an outage may hold in memory, to pick their probes from."""

_LEAST_LOOKAHEAD, _FIRST_LOOKAHEAD = 16, 128
_GOLDEN_RATIO = 0.618
"""Steps of this share of a list visit all its parts about evenly."""
_SHOWN_IN_SLOT = 0.8
"""The share of the back-off that is set as the download slot's delay. With all of it, requests that
were in the slot at a cut would form a lasting queue, which evens out the gaps that we leave."""
_REFUSING = 1.0
"""Seconds without a refusal after which the requests that waited for a server are all gone."""


class Overload(NamedTuple):
    """A reply that signals overload, with the site's settings."""

    max_delay: float
    patience: float


class Server(Line):
    def __init__(self, name: str, host: str, backoff: Backoff, now: float) -> None:
        super().__init__(host)
        self.name, self.backoff, self.used_at = name, backoff, now
        self.turn: Ticket | None = None
        """The request that has been let go, until its host admits it."""
        self.last_error: BaseException | None = None
        """The network's error, if that is how its last request failed."""
        self.probes = 0
        self.probed_until = -inf
        """When another worker's next probe is due. That one has untried requests to probe with,
        so we leave the probing to it, and our requests keep their retries.
        """
        self.refusals_left, self.refused_at = 0.0, -inf
        """After giving up: how many untried requests are still to refuse, and when one last was."""
        self.attempts: Counter[int] = Counter()
        """How many of its waiting requests have failed never, once, and more often."""

    def add(self, ticket: Ticket) -> None:
        super().add(ticket)
        self.attempts[min(ticket.retries, 2)] += 1

    def remove(self, ticket: Ticket) -> None:
        super().remove(ticket)
        self.attempts[min(ticket.retries, 2)] -= 1

    def ready_at(self) -> float:
        """For the request that :meth:`pick` gives."""
        if not self.backoff.is_outage:
            return self.backoff.ready_at(self.first().retries if self.tickets else 0, 0)
        retries = min(+self.attempts, default=0)
        # A pause from the store may be our own, which comes back a little late.
        probed_until = self.probed_until + (LAST_ATTEMPT_HOLD if retries else -FIRST_PROBE / 2)
        own = self.backoff.ready_at(retries, self.attempts[0])
        return max(own, min(probed_until, self.backoff.gives_up_at))

    def pick(self) -> Ticket:
        if not self.backoff.is_outage:
            return self.first()
        retries = min(+self.attempts)
        tickets = [ticket for ticket in self.tickets if min(ticket.retries, 2) == retries]
        # Every second probe is the last in line, which is the least like those that have failed.
        place = (self.probes + 1) / 2 * _GOLDEN_RATIO % 1 if self.probes % 2 else 0
        self.probes += 1
        return tickets[0] if retries else tickets[int(place * len(tickets)) - 1]


class Servers:
    def __init__(self, environment: Environment, waiting: Waiting, hosts: Hosts) -> None:
        self.by_name: dict[str, Server] = {}
        self._environment, self._waiting, self._hosts = environment, waiting, hosts
        self._only_port: dict[str, Server | None] = {}
        """For a host with a back-off, its server, or None once another port has been used."""
        self._in_outages: Counter[Server] = Counter()
        """How many requests wait for each server that is in one."""

    def add(self, name: str, host: str, limits: Overload) -> Server:
        now = self._environment.now()
        server = self.by_name[name] = Server(name, host, Backoff(*limits, now), now)
        self._only_port[host] = None if host in self._only_port else server
        self.advance(server)
        return server

    def slot_delay(self, host: str) -> float:
        """The delay that shows the back-off in the host's download slot, for AutoThrottle to see.

        A slot serves all the ports of a host, so this is 0 once a second port has been used. It is
        also 0 in an outage, where it would hold up the probes.
        """
        server = self._only_port.get(host)
        if not server or server.backoff.is_outage:
            return 0.0
        return _SHOWN_IN_SLOT * server.backoff.interval

    def lookahead(self, server: Server) -> int:
        """How many of its requests may be out of their queues. It grows with each probe."""
        if not server.backoff.is_outage:
            return 1
        spare = MAX_LOOKAHEAD - self._in_outages.total() + self._in_outages[server]
        return max(min(_FIRST_LOOKAHEAD << 2 * min(server.probes, 9), spare), _LEAST_LOOKAHEAD)

    def refuses(self, server: Server, ticket: Ticket) -> bool:
        """After giving up, refuse the requests that were waiting. A later one gets one attempt.

        Each yes is counted against the number that were waiting, so the caller must act on it.
        """
        now = self._environment.now()
        is_refusing = server.backoff.has_given_up and now < server.refused_at + _REFUSING
        if not is_refusing or server.turn is ticket:
            return False
        if not ticket.retries and server.refusals_left <= 0:
            return False
        server.refusals_left -= not ticket.retries
        server.refused_at = server.used_at = now
        return True

    def ask_turn(self, ticket: Ticket) -> bool:
        """If the answer is no, the ticket has joined the server's line."""
        server = self.by_name.get(ticket.server_name)
        if self._only_port.get(ticket.host) not in (None, server):
            self._only_port[ticket.host] = None
            self._environment.delay_changed(ticket.host)
        if not server or server.turn is ticket:
            return True
        backoff, server.used_at = server.backoff, self._environment.now()
        is_slowed = backoff.rate < inf or backoff.is_outage or server.tickets
        if not is_slowed and backoff.ready_at(ticket.retries, 0) <= server.used_at:
            return True
        self._waiting.join(ticket, server)
        self.advance(server)
        return False

    def give_up_turn(self, server: Server, ticket: Ticket) -> None:
        if server.turn is ticket:
            server.turn = None
        self.advance(server)

    def answered(
        self, ticket: Ticket, overload: Overload | None, queued: Callable[[], float]
    ) -> None:
        """*queued* says how many of the server's requests wait in the scheduler."""
        assert ticket.sent_at is not None
        server, now = self.by_name.get(ticket.server_name), self._environment.now()
        if overload and not server:
            server = self.add(ticket.server_name, ticket.host, overload)
        if not server:
            return
        backoff, rate, server.used_at = server.backoff, server.backoff.rate, now
        was_outage = backoff.is_outage
        (backoff.failed if overload else backoff.succeeded)(ticket.sent_at, ticket.retries, now)
        if not backoff.is_outage:
            server.probes = 0
        elif overload and backoff.has_given_up:
            server.refusals_left, server.refused_at = server.attempts[0] + queued(), now
            self._waiting.wake_all(server)
        elif server.attempts[0] and (pause := backoff.ready_at(0, server.attempts[0]) - now) > 0:
            self._hosts.peers.paused(server.name, pause)
        if backoff.rate != rate:
            self._hosts.peers.rate_changed(server, is_cut=backoff.rate < rate)
        if (backoff.rate, backoff.is_outage) != (rate, was_outage):
            self._environment.delay_changed(server.host)
        self.advance(server)

    def join_cut(self, server: Server, rate: float) -> None:
        """Another worker has cut its rate to *rate*."""
        server.backoff.join_cut(rate, self._environment.now())
        self._environment.delay_changed(server.host)
        self.advance(server)

    def advance(self, server: Server) -> None:
        """Call after any change to a server. It lets the next request go, or sets the timer to."""
        now, look_at = self._environment.now(), inf
        if server.tickets and not server.turn and (look_at := server.ready_at()) <= now:
            server.turn, look_at = self._waiting.wake(server.pick()), inf
        self._in_outages.pop(server, None)
        if server.backoff.is_outage and server.tickets:
            self._in_outages[server] = len(server.tickets)
        self._waiting.set_cause(server, Cause.BACKOFF)
        if not (server.tickets or server.turn):
            look_at = max(server.used_at, server.ready_at()) + RETIRE_AFTER
        if look_at > now:
            self._waiting.set_timer(server, look_at, partial(self.advance, server))
        elif self.by_name.get(server.name) is server:
            del self.by_name[server.name]
            self._only_port.pop(server.host, None)
            self._environment.delay_changed(server.host)
