"""Each host's turn: who is next, and when."""

from collections.abc import Callable
from math import inf
from typing import Any

from ..sharing.interface import Operation, Snooze, Take
from .host import Host, RetiredHosts
from .leases import Leases
from .lines import Wait
from .queues import HostQueue
from .ticket import ADMITTED, HELD, LEASED, Sent, Ticket
from .waiters import Waiters

RETIRE_AFTER, _RETIRE_SOONER, MANY_HOSTS = 30.0, 2.0, 1000
"""Seconds for which a quiet host keeps its record, which knows how fast it replies."""
_IN_MIDDLEWARES = 0.25
"""Seconds for which a ticket keeps its turn from those in the downloader. A middleware that logs
in holds the page until its own request to the host is done."""
_QUEUES_WOKEN = 4
"""Enough for priorities to decide between a host's origins, however many slots it has."""


class Turns:
    """A host with no delay and no pause has no record here, and costs one look-up."""

    def __init__(
        self, waiters: Waiters, outbox: list[Operation], on_floor: Callable[[str], object]
    ) -> None:
        self.hosts: dict[str, Host] = {}
        self.open: dict[str, int] = {}
        """The requests on the wire, for every host that has any."""
        self._waiters = waiters
        self._outbox = outbox
        self._on_floor = on_floor
        self._leases = Leases(outbox)
        self.renewals_in_use = self._leases.renewals_in_use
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

    def send(self, host: Host | None, ticket: Ticket, now: float) -> None:
        self.open[ticket.host] = self.open.get(ticket.host, 0) + 1
        ticket.sent = Sent(now)
        if host:
            host.gaps.send(now)
            self._leases.use(host)
            self.leave(host, ticket, now)

    def ended(self, ticket: Ticket) -> None:
        if open_now := self.open.pop(ticket.host) - 1:
            self.open[ticket.host] = open_now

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

    def snooze(self, host: Host, seconds: float, max_wait: float, now: float) -> None:
        if seconds > 0:
            self._outbox.append(Snooze(host.name, seconds))
        self.pause(host, seconds, max_wait, now)

    def pause(self, host: Host, seconds: float, max_wait: float, now: float) -> None:
        if seconds > 0:
            host.snoozed_until = max(host.snoozed_until, now + seconds)
        if seconds > max_wait:
            host.refuses_until = host.snoozed_until - max_wait
            host.turn, host.offered = None, ()
            self._waiters.wake_all(host, now)
        self.advance(host, now)

    def store_replied(self, operation: Operation, reply: Any, now: float) -> None:
        if isinstance(operation, Take) and (host := self.hosts.get(operation.host)):
            self._leases.answer(host, reply, now)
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
        while host.tickets and host.is_long_paused(now) and _blocks_a_slot(host.tickets.first()):
            waiters.wake_ticket(host)
        is_wanted = not waiters.closing and bool(
            host.tickets or host.queues or host.turn or host.offered
        )
        waiters.timers.set(host, self._leases.release_if_done(host, now, is_wanted))
        if not host.floor and ready_at <= now:
            host.turn, host.offered = None, ()
            waiters.wake_all(host, now)
            self._retire(host)
        elif not is_wanted:
            is_crowded = len(self.hosts) > MANY_HOSTS
            kept_for = _RETIRE_SOONER if is_crowded else RETIRE_AFTER
            if (retire_at := max(ready_at, host.turn_at) + kept_for) > now:
                waiters.timers.set(host, retire_at)
            elif host.name not in self.open:  # or the end of that download brings us here again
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
            return inf if host.turn or host.offered or not host.queues else -inf
        if not host.turn:
            return -inf
        if host.turn.phase not in (LEASED, ADMITTED):  # it has been woken, and is about to go
            return inf
        return host.turn_at + _IN_MIDDLEWARES * (host.tickets.first().phase is not HELD)

    def _retire(self, host: Host) -> None:
        if host in self._leases or host.doubts or self.hosts.get(host.name) is not host:
            return
        del self.hosts[host.name]
        if host.floor:
            self._retired.add(host)
            self._on_floor(host.name)


def _blocks_a_slot(ticket: Ticket) -> bool:
    return ticket.phase is HELD and ticket.is_scheduled
