"""The origins that the crawl knows, and the loading of their robots.txt."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic
from typing import Protocol
from weakref import WeakKeyDictionary, WeakValueDictionary

from scrapy import Request
from scrapy.robotstxt import RobotParser

from ...policy.outcome import MAX_BLIP_WAIT, Answer, Outcome, lifetime
from ...policy.snapshot import Access, Snapshot
from ..lifetime import Event, Lifetime
from ..targets import Target, Targets
from .route import Route

FIRST_BACKOFF = 0.5
MAX_BACKOFF = 10.0
FIRST_RECHECK = 5.0
MAX_RECHECK = 600.0


class Source(Protocol):
    async def fetch(self, target: Target, route: Route, *, fresh: bool = False) -> Answer: ...


class Site:
    """One origin."""

    __slots__ = (
        "__weakref__",
        "answered_at",
        "expires_at",
        "failures",
        "floors_renewed",
        "judged",
        "loading",
        "origin",
        "project_parser",
        "said",
        "snapshot",
    )

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.snapshot: Snapshot | None = None
        self.loading: Event | None = None
        self.expires_at = -inf
        self.answered_at = -inf
        """When the server last answered for robots.txt, which counts as a visit."""
        self.failures = 0
        self.judged = False
        """A request has been judged on this snapshot, so the others need not stay behind it."""
        self.floors_renewed = False
        self.said: set[str] = set()
        """The log lines that are written once a site."""
        self.project_parser: RobotParser | None = None

    @property
    def has_good_copy(self) -> bool:
        return self.snapshot is not None and self.snapshot.access is not Access.UNREACHABLE

    @property
    def pending(self) -> Event | None:
        """What requests wait for. Once a refresh has failed, the good copy serves meanwhile."""
        return None if self.failures and self.has_good_copy else self.loading


OnLoad = Callable[[Site, Target, Answer, Request], Awaitable[None]]


class Sites:
    def __init__(
        self,
        source: Source,
        targets: Targets,
        lifetime: Lifetime,
        on_load: OnLoad,
        size: int,
        dry_run_retries: int,
    ) -> None:
        self._source = source
        self._targets = targets
        self._lifetime = lifetime
        self._on_load = on_load
        self._size = size
        self._dry_run_retries = dry_run_retries
        self._recent: OrderedDict[str, Site] = OrderedDict()
        # An evicted site lives on while a load or a waiting request refers to it.
        self._live: WeakValueDictionary[str, Site] = WeakValueDictionary()
        self._waited: WeakKeyDictionary[Request, Site] = WeakKeyDictionary()

    def peek(self, origin: str) -> Site | None:
        return self._recent.get(origin) or self._live.get(origin)

    def find(self, target: Target, request: Request) -> Site:
        """Return the site, whose ``pending`` says whether to wait, and start any load due."""
        site = self._recent.get(target.origin)
        if site:
            self._recent.move_to_end(target.origin)
        else:
            site = self._recent[target.origin] = self._live.setdefault(
                target.origin, Site(target.origin)
            )
            if len(self._recent) > self._size:
                self._recent.popitem(last=False)
        # A request takes the copy that it waited for, or a short TTL would starve it.
        due = site.expires_at <= monotonic() and not (site.snapshot and request in self._waited)
        if due and not site.loading and not self._lifetime.closing:
            site.loading = Event()
            self._lifetime.spawn(self._load(site, target, request))
        if site.pending:
            self._waited[request] = site
        return site

    def forget(self, request: Request) -> None:
        if self._waited:
            self._waited.pop(request, None)

    async def _load(self, site: Site, target: Target, request: Request) -> None:
        try:
            route = Route.of(request, self._targets.user_agent(request), target.policy.fetch_meta)
            answer = await self._fetch_patiently(site, target, route)
            if not self._lifetime.closing:
                _store(site, target, answer)
                await self._on_load(site, target, answer, request)
        except Exception as error:  # whatever it was, the waiting requests must hear of it
            _store(site, target, Answer(target.origin, 0.0, error=error))
            raise
        finally:
            loading, site.loading = site.loading, None
            assert loading
            loading.fire()

    async def _fetch_patiently(self, site: Site, target: Target, route: Route) -> Answer:
        answer = await self._source.fetch(target, route, fresh=site.snapshot is not None)
        if target.policy.dry_run:  # as Scrapy would: a few quick retries and no waiting
            for _ in range(self._dry_run_retries):
                if answer.outcome is Outcome.RETRY:
                    answer = await self._source.fetch(target, route)
            return answer
        # Only the first load is worth a long wait: after it there is an answer to give.
        started, backoff = monotonic(), FIRST_BACKOFF
        patience = 0 if site.snapshot else target.policy.unreachable_wait
        limits = {Outcome.RETRY: patience, Outcome.BLIP: min(patience, MAX_BLIP_WAIT)}
        while answer.outcome in limits and not self._lifetime.closing:
            left, asked = started + limits[answer.outcome] - monotonic(), answer.retry_after or 0
            if left <= asked:
                break
            await self._lifetime.wait(timeout=min(max(backoff, asked), left))
            backoff = min(backoff * 2, MAX_BACKOFF)
            if not self._lifetime.closing:
                answer = await self._source.fetch(target, route)
        return answer


def _store(site: Site, target: Target, answer: Answer) -> None:
    snapshot, now, policy = Snapshot.of(answer), monotonic(), target.policy
    if not answer.replayed:
        site.answered_at = now - answer.age
    if snapshot.access is Access.UNREACHABLE:
        first = min(max(policy.unreachable_wait, 1.0), FIRST_RECHECK)
        backoff = min(first * 2 ** min(site.failures, 10), MAX_RECHECK, policy.cache_ttl)
        site.expires_at = now + max(backoff, min(answer.retry_after or 0, policy.cache_ttl), 1.0)
        site.failures += 1
        if site.has_good_copy:
            return
    else:
        site.expires_at = now + lifetime(answer, policy.cache_ttl) - answer.age
        site.failures = 0
    site.snapshot = snapshot
    site.judged = site.floors_renewed = False
