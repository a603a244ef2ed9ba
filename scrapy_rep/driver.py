"""Drives the frontier: gives it the time, keeps its timer, and does what it asks."""

from collections.abc import Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Any, TypeVar

from scrapy import Request
from scrapy.crawler import Crawler

from .compat.engine import ATTEMPT, Engine
from .compat.slots import Slots
from .lifetime import Event, Lifetime
from .pacing.frontier import Frontier
from .pacing.servers import RATE_KEY, Overload
from .pacing.ticket import LEASED, PARKED, Ticket
from .places import Places
from .policy.judgement import Judged
from .policy.settings import Policies
from .policy.targets import Target
from .pulse import Pulse
from .sharing.interface import Get, Operation, Snoozes, Take, Unavailable
from .sharing.link import Sharing
from .stand_in import StandIn

_T = TypeVar("_T")


class RequestTicket(Ticket):
    """All of a request's state, from the scheduler until it leaves the downloader."""

    __slots__ = ("judged", "queue", "request", "target", "woken")

    def __init__(self, request: Request, target: Target) -> None:
        super().__init__(target.host, target.origin)
        self.backs_off = ATTEMPT not in request.meta
        self.request = request
        self.target = target
        self.priority, self.retries = request.priority, request.meta.get("retry_times", 0)
        self.queue: object = None
        """The priority queue of ours that it came from."""
        self.judged: Judged | None = None
        self.woken: Event | None = None


class Driver:
    def __init__(
        self,
        policies: Policies,
        concurrency: int,
        engine: Engine,
        sharing: Sharing,
        lifetime: Lifetime,
    ) -> None:
        self.frontier = Frontier(policies.base.cache_size, concurrency)
        self.tickets: dict[Request, RequestTicket] = {}
        self.pulse = Pulse(lifetime, self.frontier.held_up)
        self.stand_in = StandIn(sharing, self.frontier.turns.renewals_in_use)
        self.slots: Slots
        """Set once there is a downloader."""
        self._policies = policies
        self._engine = engine
        self._sharing = sharing
        self._lifetime = lifetime
        self._timer_at = inf
        self._cancel_timer: Callable[[], object] = bool
        self._is_reading_snoozes = False
        self._first_heard: dict[str, float] = {}
        """Of each pause in the store that is clamped to REP_MAX_DELAY."""
        self._places = places = Places(
            lambda: not engine.is_busy(1, for_a_waiter=True), lambda key: self.slots.is_full(key)
        )
        engine.waiting = lambda: self.frontier.waiters.unscheduled + places.waiting
        engine.aside = lambda: self.frontier.waiters.aside + places.waiting
        sharing.on_change = partial(self.tell, self.frontier.turns.store_changed)

    def tell(self, event: Callable[..., _T], *arguments: Any) -> _T:
        """Give the frontier an event, with the time as its last argument."""
        frontier, waiters = self.frontier, self.frontier.waiters
        if (now := monotonic()) > self.pulse.late_at:
            self.pulse.catch_up(now)
        result = event(*arguments, now)
        if frontier.outbox or frontier.floors_moved or waiters.resumed or waiters.queues_woken:
            self._act()
        if waiters.timers.next_at < self._timer_at:
            self._cancel_timer()
            self._timer_at = frontier.wake_at
            self._cancel_timer = self._lifetime.later(self._timer_at - monotonic(), self._tick)
        return result

    def _tick(self) -> None:
        self._timer_at = inf
        self.tell(self.frontier.tick)

    def _act(self) -> None:
        frontier, waiters = self.frontier, self.frontier.waiters
        while frontier.outbox:
            operation = frontier.outbox.pop(0)
            on_reply = (
                partial(self._replied, operation) if isinstance(operation, Take | Get) else None
            )
            self._sharing.send(operation, on_reply)
        while frontier.floors_moved:
            self.show_floor(frontier.floors_moved.pop())
        resumed, waiters.resumed = waiters.resumed, []
        for ticket in resumed:
            assert isinstance(ticket, RequestTicket)
            if not ticket.woken or ticket.woken.fired:  # it has not begun to wait
                continue
            if ticket.is_aside and ticket.phase is PARKED and self._needs_a_place(ticket.request):
                self._places.add(self.slots.key(ticket.request), ticket.woken.fire)
            else:
                ticket.woken.fire()
        self._places.fill()
        if waiters.queues_woken:
            waiters.queues_woken = False
            self._engine.wake()

    def _needs_a_place(self, request: Request) -> bool:
        return ATTEMPT not in request.meta and self._engine.is_downloading(request)

    def _replied(self, operation: Operation, reply: Any) -> None:
        if reply is Unavailable:
            return
        if isinstance(operation, Get):
            self.frontier.servers.rate_read(operation.key, reply, monotonic())
        elif self._sharing.is_remote:
            self.tell(self.frontier.turns.store_replied, operation, reply)
        else:  # we are inside _act, which goes on to do what follows from it
            self.frontier.turns.store_replied(operation, reply, monotonic())

    def show_floor(self, name: str) -> None:
        if not self._lifetime.closing:
            host = self.frontier.turns.hosts.get(name)
            interval = self.frontier.servers.interval_of(name)
            self.slots.show_floor(name, max(host.floor if host else 0.0, interval))

    def new_ticket(self, request: Request, target: Target) -> RequestTicket:
        self.finish(request)
        ticket = self.tickets[request] = RequestTicket(request, target)
        return ticket

    def arrive(self, request: Request, target: Target) -> RequestTicket:
        """The request's ticket. It gets a new one unless it has one for this very target."""
        old = self.tickets.get(request)
        if old and old.phase is LEASED and old.target[:2] == target[:2]:
            return old
        ticket = self.new_ticket(request, target)
        ticket.is_scheduled = bool(old and old.is_scheduled)
        self.frontier.arrived(ticket, None if target.bypass else target.origin)
        return ticket

    def finish(self, request: Request) -> RequestTicket | None:
        if ticket := self.tickets.pop(request, None):
            self.tell(self.frontier.finished, ticket)
        if self._places.waiting:
            self._places.fill()
        return ticket

    async def resumed(self, ticket: RequestTicket) -> None:
        """Wait until a parked or held ticket is worth asking about again."""
        if ticket.line:
            ticket.woken = Event()
            await self._lifetime.wait(ticket.woken)

    def start(self, crawler: Crawler) -> None:
        """A pause from an earlier run must be known before the first request."""
        self.slots = Slots(crawler)
        self.slots.keep_to_concurrency(self._is_enforced)
        self._snoozed(self._sharing.snoozes_at_start())

    def _is_enforced(self, request: Request) -> bool:
        ticket = self.tickets.get(request)
        return bool(ticket and ticket.target.policy.obey and not ticket.target.policy.dry_run)

    def inherit_pace(self, target: Target) -> None:
        """Another process or an earlier run may have found what the host can bear."""
        if target.policy.backoff and not target.policy.dry_run:
            self._sharing.send(Get(RATE_KEY + target.origin), partial(self._inherited, target))

    def _inherited(self, target: Target, found: Any) -> None:
        if found and found is not Unavailable:
            limits = Overload(target.policy.max_delay, target.policy.overload_wait)
            self.tell(self.frontier.servers.inherit, target.origin, target.host, found[0], limits)

    def beat(self) -> None:
        self.stand_in.beat()
        self.tell(self.frontier.turns.beat)
        self.tell(self.frontier.servers.beat)
        self._places.fill()
        if self._places.waiting and sum(self.frontier.turns.open.values()) <= self._engine.own:
            self._places.release()  # those that have the places may be waiting for this very one
        if not self._is_reading_snoozes:
            self._is_reading_snoozes = True
            self._sharing.send(Snoozes(), self._snoozed)
        # A project may take requests from the scheduler itself. None must keep others waiting.
        for request, ticket in list(self.tickets.items()):
            is_on_its_way = ticket.is_scheduled and ticket.phase is LEASED
            if is_on_its_way and not self._engine.is_downloading(request):
                self.finish(request)

    def _snoozed(self, snoozes: Any) -> None:
        self._is_reading_snoozes = False
        if snoozes and snoozes is not Unavailable:
            for name, seconds in snoozes.items():
                policy = self._policies.of(name)
                if policy.on_excess_delay == "clamp":
                    self._first_heard.setdefault(name, monotonic())
                    seconds = min(seconds, self._first_heard[name] + policy.max_delay - monotonic())
                if not policy.dry_run:
                    self.tell(self.frontier.paused_elsewhere, name, seconds, policy.max_delay)
        if snoozes is not Unavailable:
            self._first_heard = {
                name: at for name, at in self._first_heard.items() if name in snoozes
            }
