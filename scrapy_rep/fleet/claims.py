"""The requests that a worker has claimed and not yet begun, and the queues that wait for it."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from time import monotonic

from scrapy import Request
from scrapy.crawler import Crawler

from ..driver import RequestTicket
from ..pacing.host import Host
from ..pacing.ticket import ADMITTED, HELD, LEASED, PARKED, REQUEUED
from ..requeue import filter_again
from ..sharing.interface import Unavailable
from ..stored_queue import StoredQueue
from . import pace
from .buffer import Buffer
from .entries import Entries, queue_of
from .queue_script import WITHHELD
from .shared_queue import Entry, Filed, SharedQueue
from .trials import GUILTY

MAX_CLAIMED = 2000
"""Only hosts whose robots.txt hangs bring a worker anywhere near."""
LONGEST_HOLD = 1.0
"""A request that has to wait for longer than this goes back to Redis."""

_TAKEN_IN = 200
_MAX_SKIPPED = 64
_AVOIDED_FOR = 10.0


class Claims:
    def __init__(
        self,
        crawler: Crawler,
        codec: Entries,
        shared: SharedQueue,
        wake: Callable[[], object],
        has_news: Callable[[], object],
    ) -> None:
        self._codec, self._shared, self._wake, self._has_news = codec, shared, wake, has_news
        self.buffer = Buffer(crawler)
        self._frontier = self.buffer.frontier
        self._batch = max((crawler.settings.getint("CONCURRENT_REQUESTS") or 32) // 2, 1)
        self.entries: dict[Request, Entry] = {}
        self.watched: dict[str, RequestTicket] = {}
        """For a queue, the request whose way will tell when its next turn is."""
        self._in_buffer: Counter[str] = Counter()
        self._withheld: dict[str, float] = {}
        """The queues that wait for this worker to file them, and since when."""
        self._batches: set[str] = set()
        """The free queues of which the buffer has enough."""
        self._avoided: dict[str, float] = {}

    @property
    def are_few(self) -> bool:
        return self.buffer.ready_queues < 2 * self._batch

    def next(self) -> tuple[Request, Entry] | None:
        if not (request := self.buffer.pop()):
            return None
        entry, ticket = self.entries.pop(request), self.buffer.ticket_of(request)
        self._unhold(entry)
        if ticket and (entry.queue in self._withheld or ticket.host in self._frontier.turns.hosts):
            self.watched[entry.queue] = ticket
            self._has_news()
        elif entry.queue in self._withheld:
            self.file(entry.queue, pace.Next(Filed.FREE))
        return request, entry

    def avoid(self, queue: str) -> None:
        self._avoided[queue] = monotonic() + _AVOIDED_FOR
        if len(self._avoided) > _MAX_SKIPPED:
            del self._avoided[next(iter(self._avoided))]

    def review(self) -> None:
        self._avoided = {name: at for name, at in self._avoided.items() if at > monotonic()}
        for queue in self.buffer.snoozed():
            self._review(queue)

    def forget(self) -> None:
        for request in self.buffer.drain():
            self._unhold(self.entries.pop(request))
        self._withheld.clear()

    def close(self) -> None:
        self.report()
        self.drain()
        for queue in list(self._withheld):
            self.file(queue, pace.Next(Filed.TURN))

    def skipped(self) -> str:
        return "\n".join([*self._batches, *self._avoided])

    def room(self) -> tuple[int, int]:
        """For new origins: beside other work, and instead of none."""
        room = self._frontier.room_to_start() if len(self.entries) < MAX_CLAIMED / 2 else 0
        room = min(room, self._batch)
        return 0 if self._frontier.origins.is_full else room, room

    def claim(self) -> bool:
        """Return whether anything came."""
        shared = self._shared
        if len(self.entries) >= MAX_CLAIMED or len(self._batches) >= _MAX_SKIPPED:
            return False
        try:
            if has_foreign := shared.status.foreign > 0:
                self._sort(shared.take_in(_TAKEN_IN))
            found = shared.claim(self._batch, *self.room(), self.skipped())
        except Unavailable:
            return False
        self._accept(found)
        return bool(found) or has_foreign

    def _sort(self, found: Iterable[Entry]) -> None:
        for entry in found:
            if request := self._codec.request(entry):
                target = self._codec.targets.of(request)
                entry = entry._replace(queue=queue_of(target), priority=request.priority)
                self._shared.push(entry, pace.when_filled(self._frontier, target))
                self._shared.done(entry)

    def _accept(self, found: list[Entry]) -> None:
        for entry in found:
            request = self._codec.request(entry)
            if request and entry.deaths >= GUILTY:
                why = f"was under way at the death of {entry.deaths} workers, at the last two alone"
                self._codec.set_aside(entry, why, request)
            elif request and entry.queue == queue_of(self._codec.targets.of(request)):
                if entry.is_turn:
                    self._withheld[entry.queue] = monotonic()
                self.hold(request, entry)
                continue
            elif request:
                self._sort([entry])
            if entry.is_turn:
                self.file(entry.queue, pace.Next(Filed.TURN))

    def hold(self, request: Request, entry: Entry) -> None:
        self.entries[request] = entry
        self._in_buffer[entry.queue] += 1
        if entry.queue not in self._withheld:
            self._batches.add(entry.queue)
        self.buffer.push(request)

    def _unhold(self, entry: Entry) -> None:
        self._in_buffer[entry.queue] -= 1
        if not self._in_buffer[entry.queue]:
            del self._in_buffer[entry.queue]
            self._batches.discard(entry.queue)

    def report(self) -> None:
        for queue, ticket in list(self.watched.items()):
            if ticket.phase in (LEASED, PARKED, REQUEUED):
                continue
            del self.watched[queue]
            has_gone = bool(ticket.sent) or ticket.phase in (ADMITTED, HELD)
            where = pace.after(self._frontier, ticket, has_gone)
            if where.filed is Filed.TURN and queue in self._in_buffer:
                self._withhold(queue)
            elif where.filed is Filed.TURN or queue in self._withheld:
                self.file(queue, where)

    def _withhold(self, queue: str) -> None:
        self._batches.discard(queue)
        if monotonic() > self._withheld.get(queue, -inf) + WITHHELD / 2:
            self._shared.file(queue, Filed.TURN, WITHHELD)
            self._withheld[queue] = monotonic()

    def _review(self, snoozed: StoredQueue) -> None:
        queue, line = queue_of(snoozed.target), snoozed.line
        if (wait := pace.least_wait(snoozed)) > LONGEST_HOLD:
            self.drain(snoozed)
            self.file(queue, pace.Next(Filed.TURN, wait))
            return
        if not isinstance(line, Host) or pace.slow_host(self._frontier, snoozed.host):
            self._withhold(queue)
        origin, more = snoozed.origin, []
        if origin and origin.samples and self._in_buffer[queue] < 2 * origin.samples:
            more = self._shared.take(queue, 0, origin.samples)  # to show their proxies
        self._accept(more)
        if more:
            self._wake()

    def drain(self, queue: StoredQueue | None = None) -> None:
        for request in self.buffer.drain(queue):
            entry = self.entries.pop(request)
            self._unhold(entry)
            self.give_back(request, entry)

    def give_back(self, request: Request, entry: Entry) -> None:
        filter_again(request)
        with suppress(Exception):  # a middleware may have put anything in its meta
            entry = entry._replace(value=self._codec.value(request))
        self._shared.push(entry, Filed.TURN)
        self._shared.done(entry)

    def file(self, queue: str, where: pace.Next) -> None:
        self._withheld.pop(queue, None)
        self._shared.file(queue, *where)
        self._has_news()
