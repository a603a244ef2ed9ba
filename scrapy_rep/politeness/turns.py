"""Each host's turn: who is next, and when."""

from collections.abc import Callable
from math import inf

from ..store.interface import Operation, Snooze
from .host import Host, RetiredHosts
from .leases import Leases
from .lines import Wait
from .queues import HostQueue
from .ticket import ADMITTED, HELD, LEASED, Ticket
from .waiters import Waiters

RETIRE_AFTER = 30.0
_IN_MIDDLEWARES = 0.25
"""Seconds for which a ticket keeps its turn from those in the downloader. A middleware that logs
in holds the page until its own request to the host is done."""
_ECHO = 0.05
"""By this much a snooze of our own seems longer when it comes back from the store."""
_QUEUES_WOKEN = 4
"""Enough for priorities to decide between a host's origins, however many slots it has."""


class Turns:
    """A host with no delay and no pause has no record here, and costs one look-up."""

    def __init__(
        self, waiters: Waiters, outbox: list[Operation], on_floor: Callable[[str], object]
    ) -> None:
        self.hosts: dict[str, Host] = {}
        self._waiters = waiters
        self._outbox = outbox
        self._on_floor = on_floor
        self._leases = Leases(outbox)
        self._retired = RetiredHosts()

    def find(self, name: str, now: float) -> Host | None:
        host = self.hosts.get(name)
        if not host and self._retired.names and (host := self._retired.take(name, now)):
            self.hosts[name] = host
            self._waiters.timers.set(host, now + RETIRE_AFTER)
        return host

    def add(self, name: str, now: float) -> Host:
        return self.find(name, now) or self.hosts.setdefault(name, Host(name, now))

    def is_open(self, host: Host, now: float) -> bool:
        """Whether a request could go on the wire now."""
        return host.ready_at() <= now and self._leases.holds(host, now)

    def give(self, host: Host, ticket: Ticket, now: float) -> None:
        host.turn, host.turn_at = ticket, now

    def send(self, host: Host, ticket: Ticket, now: float) -> None:
        host.gaps.send(now)
        self._leases.use(host)
        self.leave(host, ticket, now)

    def leave(self, host: Host, ticket: Ticket, now: float) -> None:
        if host.turn is ticket:
            host.turn = None
        self.advance(host, now)

    def withdraw_offer(self, host: Host, queue: HostQueue) -> None:
        host.offered = tuple(other for other in host.offered if other is not queue)

    def set_floor(
        self, host: Host, origin: str, group: str | None, delay: float, now: float, *, alone: bool
    ) -> None:
        if host.set_floor(origin, group, delay, alone=alone):
            self._on_floor(host.name)
            self.advance(host, now)

    def snooze(self, host: Host, until: float, now: float) -> None:
        if until > now:
            host.snoozed_until = max(host.snoozed_until, until)
            self._outbox.append(Snooze(host.name, until - now))
        self.advance(host, now)

    def snoozes_read(self, snoozes: dict[str, float], now: float) -> None:
        for name, seconds in snoozes.items():
            host = self.add(name, now)
            if now + seconds > host.snoozed_until + _ECHO:
                host.snoozed_until = now + seconds
                self.advance(host, now)

    def lease_answered(self, name: str, wait: float, now: float) -> None:
        if host := self.hosts.get(name):
            self._leases.answer(host, wait, now)
            self.advance(host, now)

    def store_changed(self, is_up: bool, now: float) -> None:
        self._leases.store_is_up = is_up
        for host in self._leases.drop_all():
            self.advance(host, now)

    def beat(self, now: float) -> None:
        for host in self._leases.renew(now):
            self.advance(host, now)

    def advance(self, host: Host, now: float) -> None:
        """Call after any change to a host. It wakes the next waiter, or sets the timer to."""
        if self.hosts.get(host.name) is host:
            self._advance(host, now)
        while wanting := self._leases.next_wanting():
            self._advance(wanting, now)

    def _advance(self, host: Host, now: float) -> None:
        waiters, ready_at = self._waiters, host.ready_at()
        is_wanted = not waiters.closing and bool(
            host.tickets or host.queues or host.turn or host.offered
        )
        self._leases.release_if_done(host, now, is_wanted)
        if not host.floor and ready_at <= now:
            host.turn, host.offered = None, ()
            waiters.wake_all(host, now)
            self._retire(host)
        elif not is_wanted:
            if (retire_at := max(ready_at, host.turn_at) + RETIRE_AFTER) > now:
                waiters.timers.set(host, retire_at)
            else:
                self._retire(host)
        elif (next_at := max(ready_at, host.ask_at, self._free_at(host))) > now:
            waiters.timers.set(host, next_at)
        elif not self._leases.holds(host, now):
            self._leases.ask(host, now)
        elif host.tickets:
            self.give(host, waiters.wake_ticket(host), now)
        else:
            host.offered = waiters.wake_queues(host, _QUEUES_WOKEN)
        waiters.account(host, Wait.PAUSE if host.paused_until() > now else Wait.DELAY, now)

    @staticmethod
    def _free_at(host: Host) -> float:
        """When the turn can be given again. Tickets go first: they fill the downloader."""
        if not host.tickets:
            return inf if host.turn or host.offered else -inf
        if not host.turn:
            return -inf
        if host.turn.phase not in (LEASED, ADMITTED):  # it has been woken, and is about to go
            return inf
        return host.turn_at + _IN_MIDDLEWARES * (next(iter(host.tickets)).phase is not HELD)

    def _retire(self, host: Host) -> None:
        if host in self._leases or host.doubts or self.hosts.get(host.name) is not host:
            return
        del self.hosts[host.name]
        if host.floor:
            self._retired.add(host)
            self._on_floor(host.name)
