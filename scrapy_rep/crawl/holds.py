"""Where a request waits: in the scheduler if it came from our queue, otherwise where it is."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler

from ..reporting.words import counted, duration
from .errors import Interrupted
from .lifetime import Event, Lifetime
from .pacer import Pacer
from .requeue import unfiltered_once
from .robots.sites import Sites
from .seam import Internals, stats_of
from .targets import Target

logger = logging.getLogger("scrapy_rep")

ROBOTS = "robots_txt"
DELAY = "delay"
PAUSE = "retry_after"
HOURS = "visit_time"

_WORDS = {ROBOTS: "robots.txt", DELAY: "delay", PAUSE: "Retry-After", HOURS: "Visit-time"}
_HOSTS_LISTED = 10


class Hold(NamedTuple):
    """Why requests wait, and the event after which it is worth asking again."""

    event: Event
    host: str
    why: str
    until: float = 0.0
    keeps: object = None
    """What must not be evicted meanwhile."""


class Loan(NamedTuple):
    """A request that one of our queues let out, and may get back."""

    queue: object
    lane: str


class Holds:
    def __init__(
        self, crawler: Crawler, internals: Internals, lifetime: Lifetime, sites: Sites, pacer: Pacer
    ) -> None:
        self._crawler = crawler
        self._internals = internals
        self._lifetime = lifetime
        self._sites = sites
        self._pacer = pacer
        self._loans: dict[Request, Loan] = {}
        self._returns: dict[Request, tuple[Loan, Hold | None]] = {}
        # Until one request to an origin has been judged, the others stay behind.
        self._scouts: dict[Request, str] = {}
        self._scouted: dict[str, Event] = {}
        self._in_place: dict[Request, Hold] = {}
        self._queues: list[Callable[[], Iterable[tuple[Hold, int]]]] = []
        self._timed: set[Event] = set()
        self._cost_told = False

    # For the queue.

    def add_queue(self, held: Callable[[], Iterable[tuple[Hold, int]]]) -> None:
        self._queues.append(held)

    def check(self, target: Target) -> Hold | None:
        """What a request to *target* would have to wait for."""
        if target.policy.dry_run:
            return None
        if not target.bypass:
            site = self._sites.peek(target.origin)
            if event := (site and site.pending) or self._scouted.get(target.origin):
                return self.for_robots(target, event, site)
        event = self._pacer.blocked(target.host)
        return self.for_turn(target, event) if event else None

    def lend(self, request: Request, target: Target, loan: Loan) -> None:
        if target.policy.dry_run:
            return
        self._loans[request] = loan
        self._pacer.reserve(target.host, request)
        if not target.bypass and not ((site := self._sites.peek(target.origin)) and site.judged):
            self._scouts[request], self._scouted[target.origin] = target.origin, Event()
        if request in self._scouts or target.host in self._pacer.hosts:
            self._lifetime.later(0, lambda: self._unless_downloading(request))

    def _unless_downloading(self, request: Request) -> None:
        """A project may take requests from the scheduler itself. None must keep others waiting."""
        if not self._internals.is_downloading(request):
            self.left(request)

    def take_back(self, request: Request, queue: object) -> tuple[str, Hold | None] | None:
        """If *request* is coming back to *queue*, return its lane and what it waits for."""
        if request not in self._returns or self._returns[request][0].queue is not queue:
            return None
        loan, hold = self._returns.pop(request)
        return loan.lane, hold

    # For the middleware.

    def for_robots(self, target: Target, event: Event, site: object = None) -> Hold:
        return self._timing(Hold(event, target.host, ROBOTS, keeps=site))

    def for_turn(self, target: Target, event: Event) -> Hold:
        until = self._pacer.hosts[target.host].paused_until
        return self._timing(
            Hold(event, target.host, PAUSE if until > monotonic() else DELAY, until)
        )

    def for_hours(self, target: Target, seconds: float, site: object) -> Hold:
        event = Event()
        self._lifetime.later(seconds, event.fire)
        return self._timing(Hold(event, target.host, HOURS, monotonic() + seconds, site))

    async def wait(self, request: Request, hold: Hold) -> Request | None:
        """Wait here and return None, or return the request for the scheduler."""
        if self._lifetime.closing or request in self._loans:
            return self.turn_back(request, hold)
        self._pacer.withdraw(request)
        if hold.why != ROBOTS and not self._queues and not self._cost_told:
            self._cost_told = True
            self._log(
                "Requests that wait for a slow site count against CONCURRENT_REQUESTS and can"
                " slow other sites, because the scheduler does not use scrapy_rep.RepPriorityQueue."
                " Every delay still holds."
            )
        self._in_place[request] = hold
        try:
            if hold.why in (DELAY, PAUSE):
                await self._pacer.wait_in_line(hold.host, hold.event)
            else:
                await self._lifetime.wait(hold.event)
        finally:
            self._in_place.pop(request, None)
        return None

    def turn_back(self, request: Request, hold: Hold | None = None) -> Request:
        if self._internals.bypasses_scheduler(request):
            raise Interrupted
        if request in self._loans:
            self._returns[request] = self._loans[request], hold
        return unfiltered_once(request)

    def passed(self, request: Request) -> None:
        if self._scouts and (origin := self._scouts.pop(request, None)):
            self._scouted.pop(origin).fire()

    def left(self, request: Request) -> None:
        self._loans.pop(request, None)
        self._pacer.withdraw(request)
        self.passed(request)

    # For the user.

    def _timing(self, hold: Hold) -> Hold:
        """Count a wait once, however many requests share it."""
        if hold.event not in self._timed:
            self._timed.add(hold.event)
            event, key, started = hold.event, f"rep/wait_seconds/{hold.why}", monotonic()

            def count() -> None:
                self._timed.discard(event)
                stats = stats_of(self._crawler)
                stats.set_value(key, round(stats.get_value(key, 0) + monotonic() - started, 4))

            event.subscribe(count)
        return hold

    def log_waiting(self) -> None:
        counts: Counter[str] = Counter()
        holds: dict[str, Hold] = {}
        in_place = [(hold, 1) for hold in self._in_place.values()]
        for hold, count in [*in_place, *(entry for held in self._queues for entry in held())]:
            counts[hold.host] += count
            holds[hold.host] = hold
        if not counts:
            return
        stats_of(self._crawler).max_value("rep/held_max", counts.total())
        parts = [self._describe(holds[host], n) for host, n in counts.most_common(_HOSTS_LISTED)]
        if len(counts) > _HOSTS_LISTED:
            parts.append(f"and {len(counts) - _HOSTS_LISTED} more hosts")
        lead = "Closing with" if self._lifetime.closing else "Holding"
        self._log(f"{lead} {counted(counts.total(), 'waiting request')}: {'; '.join(parts)}")

    def _describe(self, hold: Hold, count: int) -> str:
        if hold.why == ROBOTS:
            return f"{hold.host} {count} (until robots.txt is known)"
        host = self._pacer.hosts.get(hold.host)
        seconds = max(hold.until - monotonic(), 0) + count * (host.floor if host else 0)
        return f"{hold.host} {count} ({_WORDS[hold.why]}, about {duration(seconds)})"

    def _log(self, message: str) -> None:
        logger.info("%s", message, extra={"spider": self._crawler.spider})
