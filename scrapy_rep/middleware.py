"""The second leg of a request's way: from the downloader middleware to the wire, and out."""

import logging
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from time import time

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from twisted.python.failure import Failure

from .addon import check_company
from .cleanparam.trail import drop_copied_trail, fresh_move
from .compat.engine import ATTEMPT, Download, Result
from .driver import RequestTicket
from .errors import Interrupted
from .fetch.site import Site
from .log import SiteReport
from .marks import JUDGED, add_marks
from .neighbours import VIA_SPLASH, is_for_splash
from .pacing.lines import Wait
from .pacing.ticket import ADMITTED, PARKED, REQUEUED
from .policy.judgement import OVERLOAD, Judged, judge
from .policy.settings import Policies
from .policy.snapshot import Snapshot
from .protocol.robots import RobotsTxt
from .requeue import filter_again, unfiltered_once
from .responses import judge_content, judge_landing
from .runtime import Runtime
from .targets import page_url, url_on_the_wire

logger = logging.getLogger("scrapy_rep")


class RepMiddleware:
    """Judges each request by its site's robots.txt, and keeps to the site's pace."""

    def __init__(self, crawler: Crawler) -> None:
        policies = Policies(crawler.settings)
        policies.log_warnings()
        if not policies.base.obey:
            logger.info("ROBOTSTXT_OBEY is False, so scrapy-rep is off: robots.txt is not obeyed.")
            raise NotConfigured
        check_company(crawler.settings)
        self._runtime = Runtime(crawler, policies)
        self._way = _Way(self._runtime)
        crawler.signals.connect(self._way.start, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "RepMiddleware":
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | None:
        run = self._runtime
        try:
            if not (ticket := self._way.arrive(request)):
                return None
            moved = self._way.step(ticket)
            while ticket.phase is PARKED:
                run.note_parked(ticket)
                await run.driver.resumed(ticket)
                moved = self._way.step(ticket)
        except Exception as error:
            run.note_error(request, error)
            raise
        return self._way.turn_back(ticket) if ticket.phase is REQUEUED else moved

    def process_response(
        self, request: Request, response: Response
    ) -> Response | Awaitable[Response]:
        is_elsewhere = response.url != request.url
        return judge_landing(self._runtime, request, response) if is_elsewhere else response


class _Way:
    def __init__(self, run: Runtime) -> None:
        self._run = run
        self._frontier, self._tell = run.driver.frontier, run.driver.tell

    def start(self) -> None:
        self._run.start(self)

    def on_scheduled(self, request: Request) -> None:
        ticket = self._run.driver.tickets.get(request)
        if not ticket and (target := self._run.targets.of(request)):
            ticket = self._run.driver.arrive(request, target)
        if ticket:
            ticket.is_scheduled = True

    def arrive(self, request: Request) -> RequestTicket | None:
        run = self._run
        run.start(self)
        filter_again(request)
        drop_copied_trail(request)
        if not (target := run.targets.of(request)):
            run.report.passed += 1
            return None
        run.driver.slots.leave_raised(request, target.host)
        return run.driver.arrive(request, target)

    def step(self, ticket: RequestTicket) -> Request | None:
        """Find the site, judge, clean, pace. Return what to fetch instead, if anything."""
        run, request = self._run, ticket.request
        if ticket.target.bypass:
            self._bypass(ticket)
            return None
        if ticket.origin and not ticket.origin.weight and self._gives_up_unjudged(ticket):
            return None  # a host that has asked to be left alone is not asked for robots.txt
        url, now = page_url(request), time()
        site, snapshot, tdmrep = run.sites.find(ticket, now)
        if not snapshot:
            return None
        robot = run.targets.robot(request, ticket.target.policy)
        judged = self._judge(ticket, site, snapshot, tdmrep, url, robot, now)
        decision = judged.decision
        assert decision
        if decision.reason and run.deferrals.put_off(ticket, site.report, judged):
            return None
        moved = None if decision.reason else run.rewriter.rewritten(ticket, decision)
        is_enforced = not judged.policy.dry_run
        if not is_enforced or not (decision.reason or moved):
            if decision.opens_in and is_enforced:
                self._tell(self._frontier.await_time, ticket, Wait.HOURS, decision.opens_in)
            else:
                self._tell(self._frontier.ask_turn, ticket)
            if ticket.phase is not ADMITTED:
                return None
        self._conclude(ticket, site.report, judged, url, now, moved.url if moved else None)
        if not is_enforced:
            run.project_robots.check(site, request)
        elif moved:
            return moved
        if "splash" in request.meta:
            request.meta[VIA_SPLASH] = True
        ticket.judged = JUDGED[request] = judged
        return None

    def _judge(
        self,
        ticket: RequestTicket,
        site: Site,
        rules: Snapshot,
        tdmrep: Snapshot | None,
        url: str,
        robot: str,
        now: float,
    ) -> Judged:
        policy = site.policy
        decision = judge(rules, policy, url, robot, now, tdmrep)
        if decision.opens_in and self._run.sites.replays(ticket.request, rules, policy):
            policy = replace(policy, visit_time="ignore")  # a replay is no visit
            decision = judge(rules, policy, url, robot, now, tdmrep)
        if not decision.reason and ticket.phase is not ADMITTED and self._is_given_up(ticket):
            decision = OVERLOAD
        judged = Judged(policy, robot, rules, decision, tdmrep)
        if not decision.reason:
            site.report.paced(decision, now)
            self._run.sites.set_floor(ticket.origin, judged)
        return judged

    def _is_given_up(self, ticket: RequestTicket) -> bool:
        frontier = self._frontier
        is_known = ticket.host in frontier.turns.hosts or ticket.server in frontier.servers.by_name
        return is_known and self._tell(frontier.gives_up, ticket)

    def _conclude(
        self,
        ticket: RequestTicket,
        report: SiteReport,
        judged: Judged,
        url: str,
        now: float,
        moved_to: str | None = None,
    ) -> None:
        """Write the decision down, and end the way of a request that is refused or moved."""
        if recorder := self._run.recorder:
            recorder.decided(ticket.request, now, url, judged, moved_to)
        message = report.decided(judged, url, moved_to)
        if (message or moved_to) and not judged.policy.dry_run:
            self._tell(self._frontier.finished, ticket)
            if message:
                raise self._run.refusal(ticket.request, judged, message)

    def _gives_up_unjudged(self, ticket: RequestTicket) -> bool:
        run, request, policy = self._run, ticket.request, ticket.target.policy
        if ATTEMPT in request.meta or not self._is_given_up(ticket):
            return False
        judged = Judged(policy, run.targets.robot(request, policy), None, OVERLOAD)
        report = run.report.site(ticket.target)
        if not run.deferrals.put_off(ticket, report, judged):
            self._conclude(ticket, report, judged, request.url, time())
        return True

    def _bypass(self, ticket: RequestTicket) -> None:
        """robots.txt is not asked, but a delay that is known for the host still holds."""
        run, request, policy = self._run, ticket.request, ticket.target.policy
        if self._gives_up_unjudged(ticket):
            return
        self._tell(self._frontier.ask_turn, ticket)
        if ATTEMPT in request.meta:
            request.meta[ATTEMPT].is_safe = ticket.phase is PARKED
        elif ticket.phase is ADMITTED:
            JUDGED[request] = judged = Judged(policy, run.targets.robot(request, policy))
            if run.recorder:
                run.recorder.decided(request, time(), page_url(request), judged, None)
            run.report.passed += 1
            run.report.count("bypassed")

    async def on_wire(self, request: Request, download: Download) -> Response:
        run = self._run
        ticket = run.driver.tickets.get(request)
        if not ticket or ticket.phase is not ADMITTED:
            return await run.wire.send_stray(request, download)
        if ATTEMPT in request.meta:
            download = run.engine.streaming(request, download)
            return await run.transfers.run(request, download, partial(run.wire.send, ticket))
        if not (judged := ticket.judged):
            return await run.wire.send(ticket, download)
        self._judge_as_sent(ticket, judged)
        has_hours = judged.decision and judged.decision.hours and not judged.policy.dry_run
        is_closed = partial(_is_closed, judged, page_url(request)) if has_hours else None
        return await run.wire.send(ticket, download, is_closed)

    def _judge_as_sent(self, ticket: RequestTicket, first: Judged) -> None:
        """A later middleware may have set another User-Agent. A refusal for either stands."""
        assert ticket.origin and first.snapshot and first.decision
        request, site, robots = ticket.request, ticket.origin.site, first.snapshot.robots
        if site and site.rules.replay and site.rules.disown(first.snapshot):
            raise Interrupted
        if site and site.tdmrep and site.tdmrep.disown(first.tdmrep):
            raise Interrupted
        if (
            "splash" in request.meta
            and not is_for_splash(request)
            and page_url(request) != request.url
        ):
            del request.meta["splash"]  # no middleware has acted on it, so its own URL is fetched
            raise Interrupted
        url, sent = url_on_the_wire(request), (request.headers.get("User-Agent") or b"")
        robot = first.policy.robot_name or sent.decode("latin-1")
        is_same = robot == first.robot or robots.name_for(robot) == robots.name_for(first.robot)
        if (is_same and not url) or first.decision.reason:
            return
        if not site:  # it has been evicted meanwhile
            raise Interrupted
        url, now = url or page_url(request), time()
        again = self._judge(ticket, site, first.snapshot, first.tdmrep, url, robot, now)
        decision = again.decision
        assert decision
        if decision.opens_in and not again.policy.dry_run:
            raise Interrupted  # it comes round with its new name, to wait in its queue
        if decision.reason:
            self._conclude(ticket, site.report, again, url, now)
        else:
            if recorder := self._run.recorder:
                recorder.decided(request, now, url, again, None)
            add_marks(request, decision)

    def turn_back(self, ticket: RequestTicket) -> Request:
        """What to return for a request to come round again."""
        if ticket.is_scheduled:
            return unfiltered_once(ticket.request)
        if self._run.lifetime.closing:
            raise Interrupted
        return ticket.request

    def on_exit(self, result: Result, request: Request) -> Result:
        run = self._run
        ticket = run.driver.tickets.get(request)
        was_requeued = bool(ticket and ticket.phase is REQUEUED)
        run.driver.finish(request)
        if run.recorder:
            run.recorder.left(request, result, ticket.judged if ticket else None)
        if not ticket or ATTEMPT in request.meta:
            return result
        if isinstance(result, Failure) and isinstance(result.value, Interrupted):
            if run.lifetime.closing and not ticket.is_scheduled:
                run.unfinished.interrupted()
                return result
            result, was_requeued = self.turn_back(ticket), True
        if not was_requeued:
            run.unfinished.has_new_pages |= ticket.is_scheduled
            result = run.rewriter.ended(ticket, result)
        if was_requeued or (
            isinstance(result, Request) and not ticket.judged and fresh_move(result)
        ):
            run.returning = result, ticket.queue, was_requeued
        # Only here is the body plain and the last redirect followed, wherever our middleware is.
        if ticket.judged and ticket.judged.policy.purpose and isinstance(result, Response):
            try:
                judge_content(run, request, result, ticket.judged)
            except Exception as error:
                run.note_error(request, error)
                raise
        return result

    def is_all_put_off(self, queued: int) -> bool:
        return self._run.deferrals.job.are_all(queued)

    def on_closing(self) -> None:
        self._run.start_closing()


def _is_closed(judged: Judged, url: str) -> bool:
    assert judged.snapshot
    return judge(judged.snapshot, judged.policy, url, judged.robot, time()).opens_in > 0


def runtime_of(crawler: Crawler) -> Runtime | None:
    middleware = crawler.get_downloader_middleware(RepMiddleware)
    return middleware._runtime if middleware else None


async def robots_txt_for(crawler: Crawler, url: str) -> RobotsTxt:
    """Return the robots.txt of *url*'s origin: the crawl's own copy, fetched if there is none yet.

    Where there is no file to read, the result has no rules and no sitemaps.
    """
    middleware = crawler.get_downloader_middleware(RepMiddleware)
    if not middleware:
        raise RuntimeError("robots_txt_for() needs RepMiddleware and ROBOTSTXT_OBEY = True")
    run, request = middleware._runtime, Request(url)
    if not (target := run.targets.of(request)):
        raise ValueError(f"Only http and https URLs have a robots.txt, not {url!r}")
    middleware._way.start()
    return (await run.sites.look_up(request, target, any_copy=True, is_page=False))[1].robots
