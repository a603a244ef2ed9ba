"""What Scrapy and the driver do around the frontier, in miniature."""

from bisect import bisect_left, bisect_right
from collections import Counter, deque
from functools import partial
from math import inf
from operator import attrgetter
from typing import Any

from scrapy_rep.pacing.frontier import Frontier
from scrapy_rep.pacing.lines import Wait
from scrapy_rep.pacing.origins import Origin
from scrapy_rep.pacing.queues import HostQueue, ReadyQueues
from scrapy_rep.pacing.servers import Overload
from scrapy_rep.pacing.ticket import ADMITTED, FINISHED, HELD, PARKED, REQUEUED, SENT, Ticket
from scrapy_rep.policy.outcome import doubled
from scrapy_rep.sharing.interface import BEAT, Get, Operation, Snoozes

from .clock import Process, Resume
from .world import Page, Server, Visit, World

_HOP = 0.002
_RANK = attrgetter("rank")


class _Queue(HostQueue):
    def __init__(self, ready: ReadyQueues, slot: str) -> None:
        super().__init__(ready, slot)
        self.pages: list[Page] = []


class Worker:
    def __init__(
        self, world: World, concurrency: int = 16, cache_size: int = 10_000, has_queue: bool = True
    ) -> None:
        self.world, self.clock, self.rng = world, world.clock, world.rng
        self.frontier = Frontier(cache_size, concurrency)
        self.runs_from = 0.0
        """The end of its last stall, or ``inf`` once it is dead."""
        self.active: dict[Page, None] = {}
        self._name = f"worker {world.counts['workers']}"
        self._concurrency, self._has_queue = concurrency, has_queue
        self._downloads: Counter[str] = Counter()
        self._ready = ReadyQueues(self._downloads.__getitem__)
        self._queues: dict[str, _Queue] = {}
        self._plain_queue: deque[Page] = deque()
        self._parked: dict[Ticket, Resume] = {}
        self._without_place: deque[Resume] = deque()
        self._sent: dict[Ticket, None] = {}
        self._timer_at, self._is_woken, self._store_is_up = inf, False, True
        self._knows: set[Server] = set()
        self._was_slow: set[Server] = set()
        self._free_at: dict[object, float] = {}
        """When an origin, or under None the downloader, last stopped being in the way."""
        world.counts["workers"] += 1
        self._spawn(self._beat())

    def _spawn(self, process: Process) -> None:
        self.clock.spawn(process, lambda: self.runs_from)

    # The driver.

    def tell(self, event: Any, *arguments: Any) -> Any:
        frontier, waiters = self.frontier, self.frontier.waiters
        result = event(*arguments, self.clock.now)
        if frontier.outbox:
            self._spawn(self._share(frontier.outbox.copy()))
        for ticket in waiters.resumed:
            if ticket.phase is PARKED and ticket.is_aside and ticket.backs_off:
                self._without_place.append(self._parked.pop(ticket, lambda: None))
            else:
                self._parked.pop(ticket, bool)()
        while self._without_place and self._places_taken() < self._concurrency:
            self._without_place.popleft()()
        if waiters.queues_woken:
            self._wake()
        waiters.queues_woken = False
        del frontier.outbox[:], frontier.floors_moved[:], waiters.resumed[:]
        if frontier.wake_at < self._timer_at:
            self._timer_at = frontier.wake_at
            self._spawn(self._timer(self._timer_at))
        return result

    def _places_taken(self) -> int:
        return len(self.active) - self.frontier.waiters.aside - len(self._without_place)

    def _timer(self, at: float) -> Process:
        yield at - self.clock.now + 1e-9
        if at == self._timer_at:
            self._timer_at = inf
            self.tell(self.frontier.tick)

    def _share(self, operations: list[Operation]) -> Process:
        turns = self.frontier.turns
        yield self.world.round_trip / 2
        is_up = self.world.store_is_up()
        replies = self.world.store.apply(self._name, operations) if is_up else []
        yield self.world.round_trip / 2
        if is_up != self._store_is_up:
            self._store_is_up = is_up
            self.tell(turns.store_changed, is_up)
        for operation, reply in zip(operations, replies, strict=False):
            if isinstance(operation, Snoozes):
                for name, seconds in reply.items():
                    self.tell(self.frontier.paused_elsewhere, name, seconds, 300)
            elif isinstance(operation, Get):
                self.tell(self.frontier.servers.rate_read, operation.key, reply)
            else:
                self.tell(turns.store_replied, operation, reply)

    def _beat(self) -> Process:
        while True:
            yield from self._share([Snoozes()])
            yield BEAT - self.world.round_trip
            self.tell(self.frontier.turns.beat)
            self.tell(self.frontier.servers.beat)
            if self._ready.due and self.world.round_trip:
                self.world.upset_until = max(self.world.upset_until, self.clock.now + BEAT)

    def stall(self, seconds: float) -> Process:
        """Its event loop is blocked. This does the work of the pulse and the stand-in."""
        world, until = self.world, self.clock.now + seconds
        self.runs_from = world.stalled_until = until
        for ticket in self._sent:
            self.frontier.held_up(ticket, seconds)
        while self.clock.now < until == self.runs_from:
            if world.store_is_up():
                world.store.apply(self._name, self.frontier.turns.renewals_in_use())
            yield BEAT

    def _ask(self, ticket: Ticket, event: Any, *arguments: Any) -> Process:
        """Give an event for a ticket, and return whether it has had to wait."""
        self.tell(event, ticket, *arguments)
        if ticket.line:
            yield partial(self._parked.__setitem__, ticket)
        return ticket.phase in (PARKED, HELD)

    # The scheduler and the engine.

    def add(self, page: Page, first: bool = False) -> None:
        if not first:
            page.queued_at = self.clock.now
        if page.is_media and not self.frontier.waiters.closing:
            self._download(page, None)
        elif not self._has_queue:
            self._plain_queue.append(page)
        else:
            if not (queue := self._queues.get(page.origin)):
                queue = self._queues[page.origin] = _Queue(self._ready, page.server.name)
                self.frontier.opened(queue, page.server.name, page.origin)
                queue.server = page.origin
            place = bisect_left if first else bisect_right
            queue.pages.insert(place(queue.pages, page.rank, key=_RANK), page)
            queue.size += 1
            self.frontier.enqueued(queue)
        self._wake()

    def _wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            self._spawn(self._fill())

    def _fill(self) -> Process:
        yield 0
        self._is_woken, frontier = False, self.frontier
        while not frontier.waiters.closing:
            if self._places_taken() >= self._concurrency:
                return
            if self._plain_queue:
                self._download(self._plain_queue.popleft(), None)
                continue
            if not (queue := self.tell(frontier.next_queue, self._ready, True)):
                return
            page, ticket = queue.pages.pop(0), Ticket(queue.host, queue.server)
            queue.size -= 1
            self.tell(frontier.leased, queue, ticket)
            if not queue.size:
                frontier.emptied(self._queues.pop(page.origin))
            self._download(page, ticket)

    def close(self) -> None:
        self.tell(self.frontier.close)

    def leftovers(self) -> list[Page]:
        queued = [page for queue in self._queues.values() for page in queue.pages]
        return [*self.active, *queued, *self._plain_queue]

    # The downloader.

    def _download(self, page: Page, ticket: Ticket | None) -> None:
        if not ticket:
            ticket = Ticket(page.server.name, page.origin)
            self.frontier.arrived(ticket, page.origin)
        ticket.priority = -page.rank
        ticket.retries, ticket.is_scheduled = page.retries, not page.is_media
        self.active[page] = None
        self._spawn(self._way(page, ticket))

    def _way(self, page: Page, ticket: Ticket) -> Process:
        yield self.rng.uniform(0, _HOP)
        while (yield from self._step(page, ticket)):
            pass
        status = (yield from self._wire(page, ticket)) if ticket.phase is ADMITTED else 0
        phase = ticket.phase
        self.tell(self.frontier.finished, ticket)
        if len(self.active) >= self._concurrency:
            self._free_at[None] = self.clock.now
        del self.active[page]
        self.tell(bool)
        self._wake()
        if phase is REQUEUED:
            self.add(page, first=True)
        elif status == 302:
            page.server, page.port = self.rng.choice(self.world.servers), 0
            self.add(page)
        elif status > 400 and page.retries < self.world.retries:
            page.retries += 1
            self.add(page)
        else:
            self.world.end(page, "refused" if phase is FINISHED else str(status))

    def _step(self, page: Page, ticket: Ticket) -> Process:
        frontier, origin, server = self.frontier, ticket.origin, page.server
        assert origin
        self.world.counts["judgements"] += 1
        if origin.site != "known":
            if not origin.site and not frontier.waiters.closing:
                origin.site = "loading"
                self.tell(frontier.loading, origin)
                self._spawn(self._load(origin, Page(server, page.port)))
            return (yield from self._ask(ticket, frontier.await_rules))
        if page.is_banned or self.tell(frontier.gives_up, ticket):
            self.tell(frontier.finished, ticket)
            return False
        self.tell(frontier.delay_known, origin, "*", server.delays[page.port], None)
        if server.opens_at > self.clock.now:
            return (
                yield from self._ask(
                    ticket, frontier.await_time, Wait.HOURS, server.opens_at - self.clock.now
                )
            )
        return (yield from self._ask(ticket, frontier.ask_turn))

    def _load(self, origin: Origin, file: Page) -> Process:
        frontier, server, failures = self.frontier, file.server, 0
        yield self.world.round_trip * 1.01  # the store has no copy
        while not frontier.waiters.closing:
            ticket = Ticket(server.name)
            ticket.backs_off = False
            while (yield from self._ask(ticket, frontier.ask_turn)):
                pass
            if ticket.phase is ADMITTED:
                yield from self._wire(file, ticket, is_page=False)
            phase = ticket.phase
            self.tell(frontier.finished, ticket)
            if phase is not REQUEUED and self.clock.now >= server.down_until:
                origin.site, self._free_at[file.origin] = "known", self.clock.now
                self.tell(
                    frontier.delay_known, origin, "*", server.delays[file.port], self.clock.now
                )
                if server.delays[file.port] == server.delay:
                    self._knows.add(server)
                break
            failures += 1
            yield doubled(0.5, failures, 10)
        self.tell(frontier.rules_known, origin, 10_000)

    def _wire(self, page: Page, ticket: Ticket, is_page: bool = True) -> Process:
        frontier, world, server, rng = self.frontier, self.world, page.server, self.rng
        self._downloads[server.name] += 1
        yield rng.uniform(0, _HOP)
        while (yield from self._ask(ticket, frontier.at_wire)):
            pass
        status = 0
        if ticket.phase is SENT:
            assert not is_page or not (page.is_banned or server.opens_at > self.clock.now)
            free_at = [self._free_at.get(key, -inf) for key in (None, page.origin)]
            is_full = len(self.active) >= self._concurrency
            could_go_at = max(page.queued_at, server.opens_at, *free_at)
            world.check_send(server, self, could_go_at if is_page and not is_full else inf)
            world.counts["pages" if is_page else "robots.txt"] += 1
            self._sent[ticket] = None
            visit = Visit(self, server in self._knows, self.clock.now)
            # A connection is not slow twice running: that would look like the server's own time.
            is_slow = is_page and rng.random() < server.slow_connects
            is_slow = is_slow and server not in self._was_slow
            if is_page:
                (self._was_slow.add if is_slow else self._was_slow.discard)(server)
            yield 0.4 if is_slow else rng.uniform(0.001, 0.005)
            world.arrive(server, visit)
            if is_page:
                status, seconds, pause = server.answer(page, self.clock.now, rng)
                server.log.append((self.clock.now, status))
                server.has_refused |= status > 400
            else:
                status, seconds, pause = 200, rng.uniform(*server.reply_time), 0.0
            yield seconds
            visit.answered_at = now = self.clock.now
            server.quiet_since = max(server.quiet_since, now, now + pause - server.delay)
            if pause:
                server.pauses[visit] = inf, now + pause
            del self._sent[ticket]
            self.tell(frontier.headers, ticket, pause, is_page)
            yield rng.uniform(0, 2 if pause else _HOP)
            overload = Overload(300, world.overload_wait)
            outcome = is_page and world.backs_off and (overload if status > 400 else True)
            self.tell(
                frontier.downloaded, ticket, max(now + pause - self.clock.now, 0), 300, outcome
            )
            if pause:
                server.pauses[visit] = self.clock.now, now + pause
        self._downloads[server.name] -= 1
        return status
