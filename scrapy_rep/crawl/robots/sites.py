"""What the crawl knows of each origin, and the loading of its robots.txt."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic, time
from typing import Protocol

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.robotstxt import RobotParser

from ...policy.judgement import Decision, Judged, judge
from ...policy.outcome import MAX_BLIP_WAIT, Answer, Outcome, lifetime
from ...policy.settings import Policy
from ...policy.snapshot import NO_RULES, Access, Snapshot
from ...policy.targets import Target
from ...politeness.backoff import doubled
from ...politeness.origins import Origin
from ...politeness.ticket import REQUEUED
from ...protocol.lines import Line
from ...protocol.robots import RobotsTxt
from ...reporting.log import Report
from ..driver import Driver, RequestTicket
from ..errors import Interrupted
from ..lifetime import Lifetime, Threads
from ..seam.engine import Engine
from ..targets import Targets, page_url
from .route import Route, Routes

FIRST_RETRY, MAX_RETRY = 0.5, 10.0
FIRST_RECHECK, MAX_RECHECK = 5.0, 600.0

_READ_IN_A_THREAD = 50_000


class Source(Protocol):
    async def fetch(self, target: Target, route: Route, *, fresh: bool = False) -> Answer: ...


class Site:
    __slots__ = (
        "expires_at",
        "failures",
        "may_recover",
        "origin",
        "policy",
        "project_parser",
        "replay",
        "report",
        "routes",
        "snapshot",
    )

    def __init__(self, target: Target, report: Report) -> None:
        self.origin, self.policy = target.origin, target.policy
        self.report = report.site(target)
        self.snapshot: Snapshot | None = None
        self.replay: Snapshot | None = None
        """The copy from the HTTP cache. Past its lifetime it serves only pages that are there."""
        self.expires_at = -inf
        self.failures = 0
        self.may_recover = False
        """Its last failure was of a kind that passes."""
        self.routes: Routes | None = None
        """Set while robots.txt loads."""
        self.project_parser: RobotParser | None = None

    @property
    def robots(self) -> RobotsTxt:
        return self.snapshot.robots if self.snapshot else NO_RULES

    @property
    def weight(self) -> int:
        return max((copy.weight for copy in (self.snapshot, self.replay) if copy), default=0)

    @property
    def has_good_copy(self) -> bool:
        return self.snapshot is not None and self.snapshot.access is not Access.UNREACHABLE

    def disown(self, snapshot: Snapshot) -> bool:
        """Whether a page that was taken to be in the HTTP cache is about to go out after all."""
        if snapshot is not self.replay or snapshot is self.snapshot:
            return False
        self.replay = None
        return True

    def store(self, snapshot: Snapshot, answer: Answer, now: float) -> bool:
        """Return False where the last good copy stands instead."""
        ttl = self.policy.cache_ttl
        self.may_recover = answer.outcome in (Outcome.RETRY, Outcome.BLIP)
        if snapshot.access is Access.UNREACHABLE:
            self.failures += 1
            first = min(max(self.policy.unreachable_wait, 1.0), FIRST_RECHECK)
            pause = max(doubled(first, self.failures, MAX_RECHECK), answer.retry_after or 0)
            self.expires_at = now + max(min(pause, ttl), 1.0)
            if self.has_good_copy:
                return False
        else:
            self.expires_at, self.failures = now + lifetime(answer, ttl) - answer.age, 0
            self.replay = snapshot if answer.replayed else None
        self.snapshot = snapshot
        return True


OnLoad = Callable[[Site, Answer, str | None, Request], Awaitable[None]]


class Sites:
    def __init__(
        self,
        crawler: Crawler,
        source: Source,
        driver: Driver,
        engine: Engine,
        targets: Targets,
        lifetime: Lifetime,
        report: Report,
        on_load: OnLoad,
    ) -> None:
        self._source, self._driver, self._engine = source, driver, engine
        self._targets, self._lifetime, self._report = targets, lifetime, report
        self._on_load = on_load
        self._frontier = driver.frontier
        self._reader = Threads(lifetime)
        retries = crawler.settings.getbool("RETRY_ENABLED")
        self._scrapys_retries = crawler.settings.getint("RETRY_TIMES") if retries else 0

    def peek(self, url: str) -> Site | None:
        target = self._targets.of_url(url)
        origin = self._frontier.origins.by_name.get(target.origin) if target else None
        return origin.site if origin else None

    def find(self, ticket: RequestTicket, any_copy: bool = False) -> tuple[Site, Snapshot | None]:
        """Return the site and the rules to judge by. With none, the ticket is made to wait."""
        origin, request, target = ticket.origin, ticket.request, ticket.target
        assert origin
        site: Site = origin.site or Site(target, self._report)
        origin.site = site
        has_expired = site.expires_at <= monotonic()
        if has_expired and site.snapshot is site.replay:
            site.snapshot = None
        # A copy decides one request however short its life, or a short TTL would starve all.
        is_due = has_expired and (origin.is_used or not site.snapshot)
        is_banned = False
        if (replay := site.replay) and replay is not site.snapshot:
            if any_copy or self.replays(request, replay, site.policy):
                return site, replay
            # A replay with the site down refuses what the recorded crawl did.
            is_banned = bool(self._decide(request, replay, site.policy).reason)
            if is_banned and site.snapshot:
                return site, replay
        is_starting = is_due and not site.routes and not self._lifetime.closing
        if is_starting:
            site.routes = Routes()
            self._driver.tell(self._frontier.loading, origin)
        if site.routes:
            site.routes.offer(self._targets.route(request, target.policy))
        if is_starting:
            self._lifetime.spawn(self._load(site, origin, target, request, not is_banned))
        # Once a refresh has failed, the good copy serves while it is tried again.
        if site.snapshot and (not site.routes or (site.failures and site.has_good_copy)):
            return site, site.snapshot
        self._driver.tell(self._frontier.await_rules, ticket)
        return site, None

    def _decide(self, request: Request, rules: Snapshot, policy: Policy) -> Decision:
        robot, always_open = (
            self._targets.robot(request, policy),
            replace(policy, visit_time="ignore"),
        )
        return judge(rules, always_open, page_url(request), robot, time())

    def replays(self, request: Request, rules: Snapshot, policy: Policy) -> bool:
        """Whether the HTTP cache has the page, under its own URL or one that it is moved to."""
        if self._engine.is_in_http_cache(request):
            return True
        decision = self._decide(request, rules, policy)
        places = filter(None, (decision.mirror_url, decision.clean_url))
        return any(self._engine.is_in_http_cache(request.replace(url=url)) for url in places)

    async def look_up(
        self, request: Request, target: Target, any_copy: bool
    ) -> tuple[Site, Snapshot]:
        """The rules for a request that is not going to be sent."""
        ticket = self._driver.arrive(request, target._replace(bypass=False))
        try:
            while True:
                site, snapshot = self.find(ticket, any_copy)
                if snapshot:
                    return site, snapshot
                if ticket.phase is REQUEUED:
                    raise Interrupted
                await self._driver.resumed(ticket)
        finally:
            self._driver.finish(request)

    def set_floor(
        self, origin: Origin | None, judged: Judged, visited_at: float | None = None
    ) -> None:
        assert origin and judged.decision and judged.snapshot
        delay = None if judged.policy.dry_run else judged.decision.delay
        if delay or visited_at is not None or origin.host in self._frontier.turns.hosts:
            group, seconds = (
                judged.snapshot.robots.name_for(judged.robot),
                delay.seconds if delay else 0.0,
            )
            self._driver.tell(self._frontier.delay_known, origin, group, seconds, visited_at)

    async def _load(
        self, site: Site, origin: Origin, target: Target, request: Request, is_patient: bool
    ) -> None:
        try:
            await self._lifetime.wait(timeout=0)  # the request that asked is in its line first
            site.policy = target.policy
            answer = await self._fetch(site, origin, target, is_patient)
            visited_at = -inf if answer.replayed else monotonic() - answer.age
            read = partial(_read, answer, target, self._targets.robot(request, target.policy))
            is_long = len(answer.body) > _READ_IN_A_THREAD
            snapshot, judged, voided = await self._reader.run(read) if is_long else read()
            if self._lifetime.closing:
                return
            if not site.store(snapshot, answer, monotonic()):
                site.report.kept_copy(answer, site.failures)
                return
            if site.has_good_copy:
                self.set_floor(origin, judged, visited_at)
            site.report.loaded(answer, snapshot, voided)
            await self._on_load(site, answer, snapshot.sha256, request)
        except Interrupted:
            pass
        except Exception as error:  # it says nothing of the site, so no setting lets pages through
            self._report.crashed(error)
            site.policy = replace(target.policy, on_unreachable="refuse")
            answer = Answer(target.origin, time(), error=error)
            failed = Snapshot(Access.UNREACHABLE, story=answer.story, error=error)
            site.store(failed, answer, monotonic())
        finally:
            site.routes = None
            self._driver.tell(self._frontier.rules_known, origin, site.weight)

    async def _fetch(self, site: Site, origin: Origin, target: Target, is_patient: bool) -> Answer:
        assert site.routes
        # Only the first load is worth a long wait: after it there is an answer to give.
        patience = target.policy.unreachable_wait if is_patient and not site.snapshot else 0
        limits = {Outcome.RETRY: patience, Outcome.BLIP: min(patience, MAX_BLIP_WAIT)}
        fresh, failures, failed_at = bool(site.snapshot or site.replay), 0, inf
        while True:
            route = site.routes.next()
            answer = await self._source.fetch(target, route, fresh=fresh)
            failures, failed_at = failures + 1, min(failed_at, monotonic())
            if answer.outcome not in limits or self._lifetime.closing:
                return answer
            if target.policy.dry_run:  # as Scrapy would: a few quick retries and no waiting
                if failures > self._scrapys_retries:
                    return answer
                continue
            left = failed_at + limits[answer.outcome] - monotonic()
            if left <= (asked := answer.retry_after or 0):
                return answer
            if route.meta.get("proxy"):
                self._driver.tell(self._frontier.sample, origin)
            pause = max(doubled(FIRST_RETRY, failures, MAX_RETRY), asked)
            await self._lifetime.wait(timeout=min(pause, left))
            if self._lifetime.closing:
                return answer


def _read(
    answer: Answer, target: Target, robot: str
) -> tuple[Snapshot, Judged, tuple[Line, int] | None]:
    """The decision on robots.txt itself has the site's delay, and leaves the rules indexed."""
    snapshot, policy = Snapshot.of(answer), target.policy
    decision = judge(snapshot, policy, target.origin + "/robots.txt", robot, time())
    infer_case = snapshot.server_ignores_case and policy.infer_case
    rules = snapshot.robots.for_agent(robot, policy.mode, infer_case=infer_case)
    return snapshot, Judged(policy, robot, snapshot, decision), rules.voided
