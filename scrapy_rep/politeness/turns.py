"""Each host's turn: who is next, and when."""

from collections.abc import Callable
from math import inf
from typing import Any

from ..store.interface import Get, Operation, Put, Snooze, Take
from .backoff import ECHO, Backoff, PushBack, Sent
from .host import Host, RetiredHosts
from .leases import PACE, Leases
from .lines import Wait
from .queues import HostQueue
from .ticket import ADMITTED, HELD, LEASED, Ticket
from .waiters import Waiters

RETIRE_AFTER, _RETIRE_SOONER, MANY_HOSTS = 30.0, 2.0, 1000
"""Seconds for which a quiet host keeps its record, which knows how fast it replies."""
_IN_MIDDLEWARES = 0.25
"""Seconds for which a ticket keeps its turn from those in the downloader. A middleware that logs
in holds the page until its own request to the host is done."""
_SHARED_PAUSE, _PACE_KEPT = 0.5, 600.0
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
        return host.ready_at(self.open.get(host.name, 0)) <= now and self._leases.holds(host, now)

    def gives_up(self, host: Host, ticket: Ticket, now: float) -> bool:
        if host.is_given_up(now):
            host.refusals, host.refused_at = host.refusals - 1, now
            return True
        # One that bypasses the scheduler holds up an item, so it does not wait for the next probe.
        streak = host.backoff and host.backoff.streak
        if ticket.is_scheduled or not streak or not streak.was_given_up:
            return False
        return host.ready_at(self.open.get(host.name, 0)) > now

    def give(self, host: Host, ticket: Ticket, now: float) -> None:
        host.turn, host.turn_at = ticket, now

    def send(self, host: Host | None, ticket: Ticket, now: float) -> None:
        self.open[ticket.host] = self.open.get(ticket.host, 0) + 1
        ticket.sent = Sent(now, ticket.retries)
        if host:
            if host.backoff:
                host.backoff.send(now)
            host.gaps.send(now)
            self._leases.use(host)
            self.leave(host, ticket, now)

    def ended(self, ticket: Ticket, outcome: PushBack | bool, now: float) -> Host | None:
        """*outcome* is False where the reply says nothing of the server's load."""
        assert ticket.sent
        if open_now := self.open.pop(ticket.host) - 1:
            self.open[ticket.host] = open_now
        host = self.hosts.get(ticket.host)
        if isinstance(outcome, PushBack):
            host = self.add(ticket.host, now)
            host.backoff = host.backoff or Backoff()
            host.backoff.failed(ticket.sent, outcome, now)
            if (pause := host.backoff.paused_until() - now) >= _SHARED_PAUSE:
                self._outbox.append(Snooze(host.name, pause))
        elif outcome and host and host.backoff:
            host.backoff.succeeded(ticket.sent, now)
        if outcome and host and host.backoff and host.backoff.learned_at == now:
            self._outbox.append(Put(PACE + host.name, _PACE_KEPT, host.backoff.lesson()))
        return host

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
            own = host.backoff.paused_until() if host.backoff else -inf
            if now + seconds > max(host.snoozed_until, own + ECHO):
                host.snoozed_until = now + seconds
                self.advance(host, now)

    def store_replied(self, operation: Operation, reply: Any, now: float) -> None:
        if isinstance(operation, Take) and (host := self.hosts.get(operation.host)):
            self._leases.answer(host, reply, now)
            self.advance(host, now)
        elif isinstance(operation, Get) and reply:
            host = self.hosts.get(operation.key.removeprefix(PACE))
            if host and host.backoff:
                host.backoff.adopt(reply[0], now - (_PACE_KEPT - reply[1]))

    def inherit(self, name: str, lesson: tuple[bytes, float], max_delay: float, now: float) -> None:
        """Begin at the pace that the store has for a host, without being refused first."""
        backoff = Backoff(max_delay)
        backoff.adopt(lesson[0], now - (_PACE_KEPT - lesson[1]))
        if backoff.is_slowing and not (host := self.add(name, now)).backoff:
            host.backoff = backoff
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
        waiters, ready_at = self._waiters, host.ready_at(self.open.get(host.name, 0))
        while host.tickets and host.is_long_paused(now) and _blocks_a_slot(host.tickets.first()):
            waiters.wake_ticket(host)
        is_wanted = not waiters.closing and bool(
            host.tickets or host.queues or host.turn or host.offered
        )
        waiters.timers.set(host, self._leases.release_if_done(host, now, is_wanted))
        if is_wanted:
            self._consider_giving_up(host, ready_at, now)
        if not host.is_paced and ready_at <= now:
            host.turn, host.offered = None, ()
            waiters.wake_all(host, now)
            if not host.backoff or host.turn_at + RETIRE_AFTER <= now:
                self._retire(host)
            else:
                waiters.timers.set(host, host.turn_at + RETIRE_AFTER)
        elif not is_wanted:
            is_crowded = len(self.hosts) > MANY_HOSTS and not host.backoff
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
        is_slowed = host.backoff and ready_at > host.gaps.next_at(host.floor)
        why = Wait.BACKOFF if is_slowed else Wait.DELAY
        waiters.account(host, Wait.PAUSE if host.paused_until() > now else why, now)

    def _consider_giving_up(self, host: Host, ready_at: float, now: float) -> None:
        """Those who wait are refused. A later request probes once, and if that fails, so is it."""
        streak = host.backoff and host.backoff.streak
        if not streak or streak.give_up_at >= ready_at or ready_at <= now:
            return
        if streak.give_up_at > now:
            self._waiters.timers.set(host, streak.give_up_at)
            return
        # Under another scheduler there is no telling how many wait.
        is_counted = all(queue.ready.is_whole for queue in host.queues) and (
            host.queues or not any(ticket.is_scheduled for ticket in host.tickets)
        )
        host.refusals, host.refused_at = host.size() if is_counted else inf, now
        streak.give_up_at, streak.was_given_up, host.turn, host.offered = inf, True, None, ()
        self._waiters.wake_all(host, now)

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
        if host.floor or host.backoff:
            self._on_floor(host.name)


def _blocks_a_slot(ticket: Ticket) -> bool:
    return ticket.phase is HELD and ticket.is_scheduled
