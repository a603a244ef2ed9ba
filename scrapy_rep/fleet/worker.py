"""One crawl's share of the queue: what goes in, what the engine has, and when all is done."""

import logging
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider

from ..compat.engine import stats_of
from ..compat.scheduler import SchedulerSeam
from ..driver import RequestTicket
from ..lifetime import Lifetime
from ..middleware import runtime_of
from ..protocol.text import printable
from ..sharing.interface import BEAT, Unavailable
from ..words import counted
from . import pace
from .claims import Claims
from .entries import Entries
from .filtering import Filtering
from .heartbeat import Heartbeat
from .queue_script import SUSPECT
from .records import FleetKeeper, FleetNews
from .shared_queue import Entry, Filed, SharedQueue
from .trials import Trials

logger = logging.getLogger("scrapy_rep")

_POLL, _SOON = 0.1, 0.02


class Worker:
    def __init__(self, entries: Entries, shared: SharedQueue) -> None:
        crawler: Crawler = entries.crawler
        self._crawler, self._entries, self._shared = crawler, entries, shared
        self._seam = seam = SchedulerSeam(crawler)
        self._run = run = runtime_of(crawler)
        self._claims = Claims(crawler, entries, shared, seam.wake, lambda: self._tick_in(_SOON))
        self._trials, self._lifetime = Trials(shared), Lifetime()
        self._filtering: Filtering | None = None
        self._out: dict[Request, Entry] = {}
        """Those that the engine has."""
        self._sent_back: dict[Request, pace.Next] = {}
        self._due_at, self._tick_at = 0.0, inf
        self._cancel_tick: Callable[[], object] = bool
        self._was_lost = self._was_pending = self._is_awaiting_others = False
        shared.ask("join")
        self._heartbeat = Heartbeat(shared, crawler.spider)
        seam.watch_ends(self._ended)
        seam.idle_when(self._is_all_put_off)
        if run:
            # Without SCHEDULER_PERSIST, what is put off would be deleted when the spider closes.
            lasts = getattr(seam.scheduler, "persist", False)
            run.deferrals.join(FleetKeeper(self, shared, entries), lasts)
            run.rewriter.merges.news = FleetNews(self, shared, entries)
        crawler.signals.connect(self._idle, signals.spider_idle)
        crawler.signals.connect(self._closed, signals.spider_closed)
        self._lifetime.every(BEAT, self._beat)
        self._tick_in(_POLL)

    def push(self, request: Request) -> None:
        if self._is_returning(request) and request in self._out:
            self._take_back(request)
            return
        if self._filtering and self._filtering.stored is request:
            self._filtering.stored = None
        else:
            self._shared.push(*self._prepare(request))
        if self._shared.unsent:
            with suppress(Unavailable):
                self._shared.flush()

    def _is_returning(self, request: Request) -> bool:
        return bool(self._run and self._run.returning and self._run.returning[0] is request)

    def _prepare(self, request: Request) -> tuple[Entry, Filed]:
        """One that we have moved to its clean URL keeps its place at the head."""
        target = self._entries.targets.of(request) if self._run else None
        filed = pace.when_filled(self._claims.buffer.frontier, target)
        return self._entries.of(request, first=self._is_returning(request)), filed

    def _take_back(self, request: Request) -> None:
        """It has to wait, and comes round with its lease."""
        entry, claims = self._out.pop(request), self._claims
        if request is self._trials.request:
            self._trials.end()
        claims.watched.pop(entry.queue, None)
        if where := self._sent_back.pop(request, None):
            claims.buffer.came_back(request, has_left=False)
            claims.give_back(request, entry)
            claims.file(entry.queue, where)
        else:
            claims.hold(request, entry)

    def send_back(self, ticket: RequestTicket, where: pace.Next, avoid: bool = False) -> None:
        """Have a request come round, and go to Redis."""
        assert self._run
        self._sent_back[ticket.request] = where
        if avoid:
            self._claims.avoid(self._out[ticket.request].queue)
        self._run.driver.tell(self._run.driver.frontier.set_aside, ticket)

    def pop(self) -> Request | None:
        trials, claims = self._trials, self._claims
        if trials.holds_up:
            return trials.begin(is_alone=len(self._out) == 1)
        claims.report()
        is_due = monotonic() >= self._due_at and claims.are_few
        has_more = self._claim() if is_due else True
        found = claims.next()
        if not found and not is_due and (has_more := self._claim()):
            found = claims.next()
        if not found:
            if has_more:
                self._seam.wake()
            return None
        request, entry = found
        self._out[request] = entry
        if entry.deaths < SUSPECT:
            return request
        trials.accuse(request, entry)
        return trials.begin(is_alone=len(self._out) == 1)

    def _claim(self) -> bool:
        has_found = self._claims.claim()
        self._heard()
        return has_found

    def _ended(self, request: Request) -> None:
        if entry := self._out.pop(request, None):
            self._shared.done(entry)
            self._shared.progress_at = monotonic()
            self._sent_back.pop(request, None)
            if request is self._trials.request:
                self._trials.end()

    def _beat(self) -> None:
        shared = self._shared
        with suppress(Unavailable):
            self._claims.review()
            # A claim whose reply was lost has left leases that nothing here would ever end.
            leases = [*self._claims.entries.values(), *self._out.values()]
            if shared.look().held != len(leases):
                shared.later("keep_only", " ".join(entry.id for entry in leases))
        if self._heartbeat.returned:
            stats_of(self._crawler).set_value("rep/queue/returned", self._heartbeat.returned)
        if (error := shared.error) and not self._was_lost:
            cause = printable(f"{type(error).__name__}: {error}")
            message = f"Lost the queue's Redis ({cause}). New requests wait in memory for it."
            if "maxmemory" in cause:
                message += " It is full, and the crawl stands still until you raise maxmemory."
            self._log(logging.WARNING, message)
        elif self._was_lost and not error:
            self._log(logging.INFO, "The queue's Redis is back.")
        self._was_lost = bool(error)

    def _tick_in(self, seconds: float) -> None:
        if monotonic() + seconds < self._tick_at:
            self._cancel_tick()
            self._tick_at = monotonic() + seconds
            self._cancel_tick = self._lifetime.later(seconds, self._tick)

    def _tick(self) -> None:
        """Only Redis knows what other workers have queued or finished.

        The engine is woken only for news: some spiders count how often they are idle.
        """
        self._tick_at, self._cancel_tick, claims = inf, bool, self._claims
        self._tick_in(_POLL)
        claims.report()
        if claims.watched and not self._trials.holds_up:
            self._tick_in(_SOON)
        with suppress(Unavailable):
            status = self._shared.look(claims.skipped())
            self._heard()
            has_work = status.has_free or status.foreign
            has_work = has_work or ((status.new or not status.retry_in) and claims.room()[1])
            if self._was_pending and self._is_all_put_off():
                has_work, self._was_pending = True, False
            if self._is_awaiting_others and not (status.working or status.kept):
                has_work, self._is_awaiting_others = True, False
            if has_work or status.turn_in == 0:
                self._seam.wake()

    def _heard(self) -> None:
        status = self._shared.status
        self._claims.buffer.turns_are_coming = status.turn_in < inf
        due_in = status.turn_in
        self._due_at = monotonic() + min(due_in, _POLL)
        if 0 < due_in < _POLL:
            self._tick_in(due_in)

    def size(self) -> int:
        """Other workers' leases are left out, so that a RedisSpider is idle as it always was."""
        # The scheduler asks for this as soon as it has made its dupefilter.
        if not self._filtering and (dupefilter := getattr(self._seam.scheduler, "df", None)):
            self._filtering = Filtering(dupefilter, self._shared, self._prepare)
        with suppress(Unavailable):
            self._shared.look()
        status = self._shared.status
        self._was_pending = not self._is_all_put_off()
        size = status.queued + status.foreign + len(self._claims.entries)
        return max(size, self._was_pending)

    def _is_all_put_off(self) -> bool:
        status = self._shared.status
        is_busy = self._shared.error or self._claims.entries or self._trials.is_pending
        return not (is_busy or status.active or status.foreign) and status.retry_in > 0

    def is_fleet_quiet(self) -> bool:
        with suppress(Unavailable):
            self._shared.look()
        return self._is_all_put_off() and not (self._out or self._shared.status.working)

    def _idle(self) -> None:
        """Another worker may yet queue more, or die and leave its requests."""
        if self._shared.status.working or self._shared.status.kept:
            self._is_awaiting_others = True
            raise DontCloseSpider
        self._lifetime.later(BEAT, self._stayed_open)

    def _stayed_open(self) -> None:
        self._shared.progress_at = monotonic()

    def clear(self) -> None:
        self._claims.forget()
        with suppress(Unavailable):
            self._shared.clear()

    def _closed(self) -> None:
        self._claims.close()
        self._lifetime.close()
        self._heartbeat.stop()
        self._shared.error = None  # it is worth a last try
        try:
            self._shared.ask("leave")
        except Unavailable:
            unsent = counted(sum(step[0] == "push" for step in self._shared.unsent), "request")
            self._log(
                logging.ERROR,
                f"The queue's Redis is still lost, and {unsent} could not be stored. Those that a"
                " page gave will come again, as that page is still leased, but no start request.",
            )

    def _log(self, level: int, message: str) -> None:
        logger.log(level, "%s", message, extra={"spider": self._crawler.spider})
