"""Loads a document of an origin: fetches it until there is an answer, reads it and keeps it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic, time
from typing import NamedTuple, Protocol

from scrapy import Request
from scrapy.crawler import Crawler

from ...policy.ai_crawlers import ban_that_misses_us
from ...policy.judgement import Judged, judge
from ...policy.outcome import MAX_BLIP_WAIT, Answer, Outcome
from ...policy.snapshot import Access, Snapshot
from ...policy.targets import Target
from ...politeness.backoff import doubled
from ...politeness.origins import Origin
from ...protocol.lines import Line
from ...protocol.rules import Verdict
from ...reporting.log import Report
from ..driver import Driver
from ..errors import Interrupted
from ..lifetime import Lifetime, Threads
from ..targets import Targets
from .fetch import FOR_ROBOTS, Errand
from .route import Route
from .site import Copy, Site

FIRST_RETRY, MAX_RETRY = 0.5, 10.0

_READ_IN_A_THREAD = 50_000


class Source(Protocol):
    async def fetch(
        self, target: Target, route: Route, errand: Errand = FOR_ROBOTS, *, fresh: bool = False
    ) -> Answer: ...


OnLoad = Callable[[Site, Answer, str | None, Request], Awaitable[None]]


class Load(NamedTuple):
    origin: Origin
    site: Site
    copy: Copy
    target: Target
    errand: Errand
    request: Request
    """The first that waits for it."""
    is_patient: bool


class _Reading(NamedTuple):
    snapshot: Snapshot
    judged: Judged | None = None
    voided: tuple[Line, int] | None = None
    ai_ban: Verdict | None = None


class Loader:
    def __init__(
        self,
        crawler: Crawler,
        source: Source,
        driver: Driver,
        targets: Targets,
        lifetime: Lifetime,
        report: Report,
        on_load: OnLoad,
    ) -> None:
        self._source, self._driver, self._frontier = source, driver, driver.frontier
        self._targets, self._lifetime, self._report = targets, lifetime, report
        self._on_load = on_load
        self._reader = Threads(lifetime)
        retries = crawler.settings.getbool("RETRY_ENABLED")
        self._scrapys_retries = crawler.settings.getint("RETRY_TIMES") if retries else 0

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

    async def run(self, load: Load) -> None:
        origin, site, copy, target = load[:4]
        try:
            await self._lifetime.wait(timeout=0)  # the request that asked is in its line first
            await self._load(load)
            copy.has_crashed = False
        except Interrupted:
            pass
        except Exception as error:  # it says nothing of the site, so no setting lets pages through
            self._report.crashed(error)
            copy.has_crashed = True
            answer = Answer(target.origin, time(), error=error, document=copy.document)
            failed = Snapshot(Access.UNREACHABLE, story=answer.story, error=error)
            copy.store(failed, answer, target.policy, monotonic())
        finally:
            copy.routes, site.policy = None, target.policy
            for other in site.copies:
                other.is_used = other is not copy and (other.is_used or origin.is_used)
                if other.has_crashed:
                    site.policy = replace(target.policy, on_unreachable="refuse")
            self._driver.tell(self._frontier.rules_known, origin, site.weight)

    async def _load(self, load: Load) -> None:
        origin, site, copy, target, _, request, _ = load
        answer = await self._fetch(load)
        visited_at = -inf if answer.replayed else monotonic() - answer.age
        robot = self._targets.robot(request, target.policy) if copy is site.rules else None
        read = partial(_read, answer, target, robot)
        is_long = len(answer.body) > _READ_IN_A_THREAD
        snapshot, judged, voided, ai_ban = await self._reader.run(read) if is_long else read()
        if self._lifetime.closing:
            return
        if not copy.store(snapshot, answer, target.policy, monotonic()):
            site.report.kept_copy(answer, copy.failures)
            return
        if judged:
            site.tdmrep_ban = None
            if copy.is_good:
                self.set_floor(origin, judged, visited_at)
        site.report.loaded(answer, snapshot, voided)
        if ai_ban:
            site.report.bans_ai_crawler(ai_ban)
        await self._on_load(site, answer, snapshot.sha256, request)

    async def _fetch(self, load: Load) -> Answer:
        origin, _, copy, target, errand, _, is_patient = load
        assert copy.routes
        # Only the first load is worth a long wait: after it there is an answer to give.
        patience = target.policy.unreachable_wait if is_patient and not copy.snapshot else 0
        limits = {Outcome.RETRY: patience, Outcome.BLIP: min(patience, MAX_BLIP_WAIT)}
        fresh, failures, failed_at = bool(copy.snapshot or copy.replay), 0, inf
        while True:
            route = copy.routes.next()
            answer = await self._source.fetch(target, route, errand, fresh=fresh)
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


def _read(answer: Answer, target: Target, robot: str | None) -> _Reading:
    """The decision on robots.txt itself has the site's delay, and leaves the rules indexed."""
    snapshot, policy = Snapshot.of(answer), target.policy
    if robot is None:
        return _Reading(snapshot)
    decision = judge(snapshot, policy, target.origin + "/robots.txt", robot, time())
    infer_case = snapshot.server_ignores_case and policy.infer_case
    rules = snapshot.robots.for_agent(robot, policy.mode, infer_case=infer_case)
    ai_ban = ban_that_misses_us(snapshot.robots, rules, policy)
    return _Reading(snapshot, Judged(policy, robot, snapshot, decision), rules.voided, ai_ban)
