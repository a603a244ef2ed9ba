"""The frontier: a pure machine that says when each request may go.

Each public method is an event, and takes the time. After any of them the caller wakes the tickets
in ``waiters.resumed``, sends ``outbox`` to the store, and calls :meth:`Frontier.tick` at
``wake_at``. A request's own events, in order, are ``enqueued``, ``next_queue`` and ``leased`` (or
only ``arrived``), ``await_rules``, ``await_time``, ``ask_turn``, ``at_wire``, ``headers``,
``downloaded`` and ``finished``.
"""

from collections import OrderedDict
from math import inf

from ..sharing.interface import Operation
from .host import Host
from .lines import Line, Wait
from .origins import Origin, Origins
from .queues import HostQueue, ReadyQueues
from .servers import Overload, Server, Servers
from .ticket import ADMITTED, ANSWERED, FINISHED, LEASED, PARKED, REQUEUED, SENT, Ticket
from .turns import Turns
from .waiters import Waiters

STARTING = 1.0
"""Seconds for which a load of robots.txt keeps another origin from starting. It may hang."""

_FEWEST_STARTING = 8
_SAMPLES = 16
_TIMED = (Wait.HOURS, Wait.DEFERRED)


class Frontier:
    def __init__(self, cache_size: int, concurrency: int) -> None:
        self.outbox: list[Operation] = []
        self.floors_moved: list[str] = []
        self.waiters = Waiters()
        self.origins = Origins(cache_size)
        self.turns = Turns(self.waiters, self.outbox, self.floors_moved.append)
        self.servers = Servers(self.waiters, self.outbox, self.floors_moved.append)
        self.max_starting = max(concurrency, _FEWEST_STARTING)
        """The origins whose robots.txt may be on its way at once."""
        self._unpaced_at = -inf
        """The last reply from any host with no delay: it may turn out to have been one with."""
        self._starting: dict[Origin, float] = {}
        self._backlog: OrderedDict[Origin, None] = OrderedDict()

    @property
    def wake_at(self) -> float:
        return self.waiters.timers.next_at

    # Queues.

    def opened(self, queue: HostQueue, host: str, origin: str | None) -> None:
        """Say whom a queue's requests are for. *origin* is None where robots.txt is not asked."""
        queue.host, queue.origin = host, self.origins.use(origin, host) if origin else None

    def enqueued(self, queue: HostQueue) -> None:
        if not queue.line:
            queue.ready.file(queue)

    def emptied(self, queue: HostQueue) -> None:
        queue.ready.remove(queue)
        if queue.origin:
            self._release(queue.origin)

    def wake_queue(self, queue: HostQueue, now: float) -> None:
        line = queue.line
        assert line
        line.queues.move_to_end(queue, last=False)
        self.waiters.wake_queues(line, 1)
        self.waiters.account(line, line.why, now)

    def withdrawn(self, queue: HostQueue, now: float) -> None:
        """Its owner is about to take all its requests elsewhere."""
        if queue.line:
            self.wake_queue(queue, now)
        if host := self.turns.hosts.get(queue.host):
            self.turns.withdraw_offer(host, queue)
            self.turns.advance(host, now)

    def room_to_start(self) -> int:
        """How many more origins would be begun at once."""
        return 0 if self._backlog else max(self.max_starting - len(self._starting), 0)

    def next_queue(self, ready: ReadyQueues, may_start: bool, now: float) -> HostQueue | None:
        """The queue to take a request from. Those that turn out not ready are snoozed."""
        while True:
            queue = ready.next()
            if self._backlog and may_start and not ready.due and self._start_another(queue, now):
                queue = ready.next()
            if not queue or not (line := self._blocker(queue, now, may_start)):
                return queue
            self.waiters.snooze(queue, line)
            if isinstance(line, Origin):
                self.waiters.account(line, line.closed, now)
            if host := self.turns.hosts.get(queue.host):
                self.turns.withdraw_offer(host, queue)
                self.turns.advance(host, now)

    def _blocker(self, queue: HostQueue, now: float, may_start: bool) -> Line | None:
        origin = queue.origin
        if (
            origin
            and origin.closed
            and (queue.ready.is_durable or origin.closed is not Wait.DEFERRED)
        ):
            return None if origin.samples and queue.size > queue.seen else origin
        if origin and not origin.weight:
            if origin in self._starting or (may_start and not self._backlog and self._has_room()):
                return None
            origin.closed, self._backlog[origin] = Wait.ROOM, None
            return origin
        host, server = self.turns.find(queue.host, now), self.servers.by_name.get(queue.server)
        if server and not (host and host.is_given_up(now)):
            if self.servers.blocks_queues(server, now):
                return server
            if server.backoff.is_outage:
                return None
        if not host or (origin and not origin.is_paced) or host.is_given_up(now):
            return None
        return host if host.turn or host.tickets or not self.turns.is_open(host, now) else None

    def _has_room(self, stretch: bool = False) -> bool:
        origins = self.origins
        if len(self._starting) >= self.max_starting:
            return False
        if origins.working + len(self._starting) < origins.size:
            return True
        origins.has_overflowed = True
        return stretch and origins.can_stretch

    def _start_another(self, best: HostQueue | None, now: float) -> bool:
        """Past the cache's size, only where those begun leave the downloader nothing to do."""
        if not self._has_room(stretch=not best or best.ready.downloads_in(best.slot) > 0):
            return False
        origin = next(iter(self._backlog))
        self._start(origin, now)
        self._open(origin, now)
        return True

    def _start(self, origin: Origin, now: float) -> None:
        self._starting[origin] = now + STARTING
        self.waiters.timers.set(origin, now + STARTING)

    def leased(self, queue: HostQueue, ticket: Ticket | None, now: float) -> None:
        """A request has left the queue. One that is not for http has no ticket."""
        queue.ready.served(queue)
        origin, host = queue.origin, self.turns.hosts.get(queue.host)
        if ticket:
            ticket.requeues = True
            self.arrived(ticket, origin.name if origin else None)
            if origin and origin.samples:
                origin.samples -= 1
            elif (
                origin
                and not origin.closed
                and (not origin.weight or (host and not origin.is_paced))
            ):
                origin.closed, origin.opener = Wait.RULES, ticket
            elif host and not (host.turn or host.is_given_up(now)):
                self.turns.give(host, ticket, now)
        if host:
            self.turns.withdraw_offer(host, queue)
            self.turns.advance(host, now)

    def arrived(self, ticket: Ticket, origin: str | None) -> None:
        ticket.origin = self.origins.use(origin, ticket.host) if origin else None

    # robots.txt.

    def loading(self, origin: Origin, now: float) -> None:
        self.origins.use(origin.name, origin.host)
        self._start(origin, now)

    def sample(self, origin: Origin, now: float) -> None:
        """Let some more of a loading origin's requests come as far as the middleware."""
        if origin.closed is Wait.RULES:
            origin.samples = _SAMPLES
            self.waiters.wake_queues(origin, _SAMPLES)
            self.waiters.account(origin, Wait.RULES, now)

    def rules_known(self, origin: Origin, weight: int, now: float) -> None:
        """A load has ended, however. Any delay that it brought has been set."""
        self.origins.store(origin, max(weight, 1))
        self._stop_starting(origin)
        self._open(origin, now)
        self._release(origin)

    def delay_known(
        self, origin: Origin, group: str | None, delay: float, visited_at: float | None, now: float
    ) -> None:
        """With new rules comes *visited_at*, when the server last answered for robots.txt."""
        host = self.turns.add(origin.host, now) if delay else self.turns.find(origin.host, now)
        if host:
            if not host.floor:
                host.gaps.visit(self._unpaced_at)
            if visited_at is not None:
                host.gaps.visit(visited_at)
            self.turns.set_floor(host, origin.name, group, delay, now, alone=visited_at is not None)

    def replayed(self, origin: Origin, since: float, now: float) -> None:
        """Its rules are a replay, so its last visit may be as little as *since* seconds ago."""
        if host := self.turns.find(origin.host, now):
            host.may_have_seen = now - since

    def _open(self, origin: Origin, now: float) -> None:
        origin.closed, origin.opener, origin.opens_at, origin.samples = None, None, inf, 0
        self._backlog.pop(origin, None)
        self.waiters.wake_all(origin, now)

    def _stop_starting(self, origin: Origin) -> None:
        if self._starting.pop(origin, None) and self._backlog:
            self.waiters.queues_woken = True

    def _release(self, origin: Origin) -> None:
        self.origins.release(origin)
        if self._backlog and not origin.users:
            self.waiters.queues_woken = True

    # A ticket's way. Its phase then says what to do.

    def await_rules(self, ticket: Ticket, now: float) -> None:
        assert ticket.origin
        self._backlog.pop(ticket.origin, None)
        self._wait_at(ticket.origin, Wait.RULES, ticket, now)

    def await_time(self, ticket: Ticket, why: Wait, seconds: float, now: float) -> None:
        origin = ticket.origin
        assert origin
        origin.opens_at = min(origin.opens_at, now + seconds)
        origin.is_used = origin.is_used or why is Wait.DEFERRED
        self.waiters.timers.set(origin, origin.opens_at)
        is_loading = origin.closed is Wait.RULES and not origin.opener
        self._wait_at(origin, Wait.RULES if is_loading else why, ticket, now)

    def set_aside(self, ticket: Ticket, now: float) -> None:
        """It is put off, and has no host queue to wait in."""
        ticket.move(REQUEUED)
        if ticket.origin:
            ticket.origin.is_used = True

    def _wait_at(self, origin: Origin, why: Wait, ticket: Ticket, now: float) -> None:
        origin.closed, origin.opener = why, None
        self.waiters.park(ticket, origin, brief=origin in self._starting)
        self.waiters.account(origin, why, now)
        self.servers.passed(ticket, False, now)
        if host := self.turns.hosts.get(ticket.host):
            self.turns.leave(host, ticket, now)

    def ask_turn(self, ticket: Ticket, now: float) -> None:
        """One ticket at a time is admitted, once its turn has come, so none waits in a slot."""
        origin, host = ticket.origin, self.turns.find(ticket.host, now)
        if origin:
            origin.is_paced = True
            if origin.opener is ticket:
                self._open(origin, now)
        if ticket.backs_off and self.servers.by_name:
            if not self.servers.may_pass(ticket, now):
                if host:
                    self.turns.leave(host, ticket, now)
                return
            if self.servers.is_released(ticket):
                ticket.requeues = False  # it must not wait for its back-off a second time
        if host and not self._may_pass(host, ticket, bool(host.turn or host.tickets), now):
            return
        ticket.move(ADMITTED)
        if ticket.backs_off and self.servers.by_name:
            self.servers.passed(ticket, True, now)
        if origin:
            origin.is_used = True
        if host:
            self.turns.give(host, ticket, now)
            self.turns.advance(host, now)

    def at_wire(self, ticket: Ticket, now: float) -> None:
        """The guarantee: neither a slot, a retry nor another middleware gets round the wire."""
        host = self.turns.find(ticket.host, now)
        if host and ticket.origin:
            host.gaps.visit(host.may_have_seen)
        if host and ticket.origin and host.is_given_up(now):
            ticket.move(REQUEUED)  # to be refused as it comes round
            return
        if host and ticket.is_scheduled and host.is_long_paused(now):
            ticket.move(REQUEUED)  # those behind it in the download slot must not keep their places
            self.turns.leave(host, ticket, now)
            return
        if host and not self._may_pass(host, ticket, False, now):
            return
        ticket.move(SENT)
        self.turns.send(host, ticket, now)

    def gives_up(self, ticket: Ticket, now: float) -> bool:
        """Whether the request would have to wait for longer than it may, and is to be refused."""
        host = self.turns.hosts.get(ticket.host)
        return bool(host and host.is_given_up(now)) or self.servers.refuses(ticket, now)

    def _may_pass(self, host: Host, ticket: Ticket, others_first: bool, now: float) -> bool:
        has_turn = host.turn is ticket
        if (has_turn or not others_first) and self.turns.is_open(host, now):
            return True
        self.waiters.park(ticket, host, first=has_turn)
        self.turns.leave(host, ticket, now)
        return False

    def held_up(self, ticket: Ticket, seconds: float) -> None:
        """The event loop was kept from a ticket on the wire, which may not even have left."""
        assert ticket.sent
        ticket.lag += seconds
        if host := self.turns.hosts.get(ticket.host):
            host.gaps.hold_up(ticket.sent.at, seconds)

    def headers(self, ticket: Ticket, retry_after: float, is_sample: bool, now: float) -> None:
        """The reply has begun. Its status comes only later, so any Retry-After holds meanwhile."""
        ticket.move(ANSWERED)
        host = (
            self.turns.add(ticket.host, now) if retry_after else self.turns.hosts.get(ticket.host)
        )
        if not host or not host.floor:
            self._unpaced_at = now
        if not host:
            return
        assert ticket.sent
        host.gaps.answer(ticket.sent.at, now, is_sample=is_sample, lag=ticket.lag)
        if ticket.sent.at < host.known_at:  # it left before the host was known to be paced
            host.gaps.visit(now)
        if retry_after:
            ticket.pause_until = now + retry_after
            host.doubts += (ticket,)
        self.turns.advance(host, now)

    def downloaded(
        self, ticket: Ticket, pause: float, max_wait: float, outcome: Overload | bool, now: float
    ) -> None:
        """The reply has ended. *outcome* is False where it says nothing of the server's load."""
        self.turns.ended(ticket)
        if outcome:
            self.servers.answered(ticket, outcome if isinstance(outcome, Overload) else None, now)
        if host := self.turns.add(ticket.host, now) if pause else self.turns.hosts.get(ticket.host):
            host.doubts = tuple(other for other in host.doubts if other is not ticket)
            self.turns.snooze(host, pause, max_wait, now)

    def paused_elsewhere(self, name: str, seconds: float, max_wait: float, now: float) -> None:
        """The store has a pause for a host, or for the probes of an origin's server."""
        if "://" in name:
            self.servers.paused(name, seconds, now)
        elif now + seconds > (host := self.turns.add(name, now)).snoozed_until:
            self.turns.pause(host, seconds, max_wait, now)

    def finished(self, ticket: Ticket, now: float) -> None:
        phase, origin, line = ticket.phase, ticket.origin, ticket.line
        if phase is FINISHED:
            return
        ticket.phase = FINISHED
        if line:
            self.waiters.leave(ticket, line)
            self.waiters.account(line, line.why, now)
        if phase is not ANSWERED and (host := self.turns.hosts.get(ticket.host)):
            self.turns.leave(host, ticket, now)
        if phase is not ANSWERED:
            self.servers.passed(ticket, False, now)
        if origin:
            if origin.opener is ticket:
                self._open(origin, now)
            if phase in (LEASED, PARKED) and not origin.closed:
                origin.is_used = True
            self._release(origin)

    # Time, and the end.

    def tick(self, now: float) -> None:
        for line in self.waiters.timers.due(now):
            if isinstance(line, Host):
                self.turns.advance(line, now)
            elif isinstance(line, Server):
                self.servers.advance(line, now)
            elif isinstance(line, Origin):
                self._tick_origin(line, now)

    def _tick_origin(self, origin: Origin, now: float) -> None:
        if self._starting.get(origin, inf) <= now:
            self._stop_starting(origin)
            for ticket in origin.tickets:
                self.waiters.step_aside(ticket)
        if origin.closed in _TIMED and origin.opens_at <= now:
            self._open(origin, now)
        opens_at = origin.opens_at if origin.closed in _TIMED else inf
        self.waiters.timers.set(origin, min(opens_at, self._starting.get(origin, inf)))

    def close(self, now: float) -> None:
        """Every wait ends: from now on a ticket that would have to wait is requeued."""
        self.waiters.closing = True
        for line in list(self.waiters.lines):
            while line.tickets:
                self.waiters.wake_ticket(line)
            self.waiters.account(line, None, now)
        self.turns.beat(now)
