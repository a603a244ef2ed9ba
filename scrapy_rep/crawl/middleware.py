"""The downloader middleware: a request's way from the scheduler towards the wire."""

import logging
from dataclasses import replace
from time import time

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.exceptions import NotConfigured

from ..policy.judgement import JUDGED, Decision, Judged, judge
from ..policy.settings import Policies
from ..protocol.robots import RobotsTxt
from .addon import BUILT_IN
from .errors import Interrupted
from .holds import Hold
from .requeue import filter_again
from .robots.sites import Site
from .robots.transfer import ATTEMPT
from .runtime import Runtime
from .seam import enabled_downloader_middlewares
from .targets import VIA_SPLASH, Target, page_url

logger = logging.getLogger("scrapy_rep")


class RepMiddleware:
    """Judges each request by its site's robots.txt, and keeps to the site's pace."""

    def __init__(self, crawler: Crawler) -> None:
        policies = Policies(crawler.settings)
        policies.log_warnings()
        if not policies.base.obey:
            logger.info("ROBOTSTXT_OBEY is False, so scrapy-rep is off: robots.txt is not obeyed.")
            raise NotConfigured
        enabled = enabled_downloader_middlewares(crawler.settings)
        if BUILT_IN in enabled or RobotsTxtMiddleware in enabled:
            raise ValueError(
                "scrapy_rep.RepMiddleware replaces Scrapy's own robots.txt middleware. Add this"
                f' line to DOWNLOADER_MIDDLEWARES: "{BUILT_IN}": None'
            )
        self._runtime = Runtime(crawler, policies)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "RepMiddleware":
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | None:
        run = self._runtime
        run.start()
        filter_again(request)
        run.rewriter.drop_copied_trail(request)
        target = run.targets.of(request)
        if not target:
            run.report.unjudged()
            return None
        run.pacer.leave_raised_slot(request, target.host)
        step = self._bypass if target.bypass else self._judge
        while isinstance(outcome := step(request, target), Hold):
            if returned := await run.holds.wait(request, outcome):
                return returned
        run.holds.passed(request)
        return outcome

    def _judge(self, request: Request, target: Target) -> Hold | Request | None:
        """Find the site, judge, clean, pace. Return what to wait for, or what to fetch instead."""
        run, policy = self._runtime, target.policy
        site = run.sites.find(target, request)
        if site.pending:
            return run.holds.for_robots(target, site.pending)
        if not (snapshot := site.snapshot):
            raise Interrupted

        url, robot, now = page_url(request), run.targets.robot(request, policy), time()
        decision = judge(snapshot, policy, url, robot, now)
        if decision.opens_in and run.internals.is_in_http_cache(request):  # a replay is no visit
            policy = replace(policy, visit_time="ignore")
            decision = judge(snapshot, policy, url, robot, now)
        judged, site.judged = Judged(policy, robot, snapshot, decision), True

        if decision.reason:
            run.record(now, url, judged)
            error = run.report.refused(site, snapshot, policy, request, decision)
            if not policy.dry_run:
                run.holds.left(request)  # Scrapy 2.14 takes a tenth of a second over an error
                raise error
        else:
            if moved := run.rewriter.rewritten(request, decision):
                run.report.rewritten(site, policy, decision, moved.url)
            elif hold := self._pace(request, target, site, decision, now):
                return hold
            run.record(now, url, judged, moved.url if moved else None)
            if moved and not policy.dry_run:
                return moved
            run.report.allowed(site, target, url, decision)

        if policy.dry_run:
            run.report.unjudged()
            run.project_robots.check(site, request)
        if "splash" in request.meta:
            request.meta[VIA_SPLASH] = True
        JUDGED[request] = judged
        return None

    def _pace(
        self, request: Request, target: Target, site: Site, decision: Decision, now: float
    ) -> Hold | None:
        run, group = self._runtime, decision.verdict.group
        is_paced = decision.delay or decision.hours
        if is_paced:
            run.report.paced(site, target.policy, decision, now)
        if target.policy.dry_run:
            return None
        if not site.floors_renewed:
            site.floors_renewed = True
            run.pacer.forget_floors(target, but=group)
        if is_paced:
            delay = decision.delay.seconds if decision.delay else 0.0
            run.pacer.set_floor(target, group, delay, site.answered_at)
        else:
            run.pacer.drop_floor(target, group)
        if decision.opens_in:
            return run.holds.for_hours(target, decision.opens_in, site)
        return self._take_turn(request, target)

    def _take_turn(self, request: Request, target: Target) -> Hold | None:
        event = self._runtime.pacer.admit(target.host, request)
        return self._runtime.holds.for_turn(target, event) if event else None

    def _bypass(self, request: Request, target: Target) -> Hold | None:
        """robots.txt is not asked, but a delay that is known for the host still holds."""
        run = self._runtime
        hold = None if target.policy.dry_run else self._take_turn(request, target)
        if ATTEMPT in request.meta:
            request.meta[ATTEMPT].is_safe = hold is not None
        elif not hold:
            judged = Judged(target.policy, run.targets.robot(request, target.policy))
            run.record(time(), request.url, judged)
            run.report.unjudged()
            run.report.count("bypassed")
            JUDGED[request] = judged
        return hold


def runtime_of(crawler: Crawler) -> Runtime | None:
    middleware = crawler.get_downloader_middleware(RepMiddleware)
    return middleware._runtime if middleware else None


async def robots_txt_for(crawler: Crawler, url: str) -> RobotsTxt:
    """Return the robots.txt of *url*'s origin: the crawl's own copy, fetched if there is none yet.

    Where there is no file to read, the result has no rules and no sitemaps.
    """
    run = runtime_of(crawler)
    if not run:
        raise RuntimeError("robots_txt_for() needs RepMiddleware and ROBOTSTXT_OBEY = True")
    request = Request(url)
    target = run.targets.of(request)
    if not target:
        raise ValueError(f"Only http and https URLs have a robots.txt, not {url!r}")
    run.start()
    while (site := run.sites.find(target, request)).pending and not run.lifetime.closing:
        await run.lifetime.wait(site.pending)
    if not site.snapshot:
        raise Interrupted
    return site.snapshot.robots
