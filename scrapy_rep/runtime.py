"""The parts that serve one crawl, joined to each other, and their start and end."""

import logging
from functools import partial
from time import monotonic

import scrapy
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import TextResponse

from .audit.recorder import Recorder
from .cleanparam.merges import Merges
from .cleanparam.rewriter import Rewriter
from .compat import IS_NEWER_THAN_KNOWN, SUPPORTED
from .compat.engine import (
    ATTEMPT,
    CLOSES_WHEN_DENIED,
    ROBOTS_PARSED,
    Engine,
    Hooks,
    has_default_scheduler,
    stats_of,
)
from .deferring.deferrals import Deferrals
from .driver import Driver, RequestTicket
from .dry_run import ProjectRobots
from .errors import ForbiddenByRobots, Interrupted
from .fetch.changes import Changes
from .fetch.fetcher import Fetcher
from .fetch.loading import Loader
from .fetch.site import Site
from .fetch.sites import Sites
from .fetch.transfer import Transfers
from .gc_freeze import COLLECTOR
from .lifetime import Lifetime
from .log import Report
from .pacing.lines import Wait
from .parser import RepRobotParser
from .policy.judgement import OVERLOADED, UNREACHABLE, Judged
from .policy.outcome import Answer, Document, Outcome
from .policy.settings import Policies
from .protocol.optouts.statements import TDMREP_JSON
from .replies import Replies
from .sharing.documents import SharedFetcher
from .sharing.interface import BEAT
from .sharing.link import Sharing
from .sharing.stores import open_stores
from .signals import request_refused
from .targets import Targets
from .unfinished import Unfinished
from .waits import WaitLog
from .wire import Wire

_FOR_START_REQUESTS = 2.0


class Runtime:
    def __init__(self, crawler: Crawler, policies: Policies) -> None:
        base, concurrency = policies.base, crawler.settings.getint("CONCURRENT_REQUESTS")
        self._crawler = crawler
        self._policies = policies
        self.has_queue = self._has_started = False
        self.returning: tuple[object, object, bool] | None = None
        """A request that the engine is about to schedule, the queue at whose head it belongs, and
        whether it is the very one that left it."""
        self._filled_at: float | None = None
        self.lifetime = lifetime = Lifetime()
        self.engine = engine = Engine(crawler)
        self.targets = targets = Targets(crawler, policies)
        self.report = report = Report(stats_of(crawler), lambda: crawler.spider)
        self.project_robots = ProjectRobots(crawler)
        store, folder = open_stores(crawler.settings, base)
        on_failure = partial(self._stop, reason="rep_audit_failed")
        recorder = Recorder(crawler, policies, targets, on_failure) if base.audit_dir else None
        self.recorder = recorder
        sharing = Sharing(store, lifetime, report)
        history = sharing if folder is store else None
        if folder and not history:
            history = Sharing(folder, lifetime, report, "The history has a gap until it is back.")
        self._links = [link for link in {sharing, history} if link]
        self.driver = driver = Driver(policies, concurrency, engine, sharing, lifetime)
        self.deferrals = Deferrals(crawler, driver, lifetime, report)
        self.wire = Wire(
            crawler,
            driver,
            targets,
            Replies(crawler.settings, driver, self.deferrals, report),
            recorder,
        )
        self.transfers = Transfers(crawler, engine, lifetime)
        self.fetcher = Fetcher(crawler, targets, lifetime, recorder)
        has_http_cache = crawler.settings.getbool("HTTPCACHE_ENABLED")
        source = SharedFetcher(self.fetcher, sharing, history, lifetime, has_http_cache)
        changes = Changes(crawler, sharing, targets)
        loader = Loader(
            crawler, source, changes, driver, targets, lifetime, report, recorder, self._loaded
        )
        self.sites = Sites(loader, driver, engine, targets, lifetime, report)
        shares_queue = sharing.is_remote and not has_default_scheduler(crawler.settings)
        self._merges = Merges(crawler, sharing if shares_queue else None, report, self._is_put_off)
        self.rewriter = Rewriter(crawler, self.sites, self._merges, report)
        self.unfinished = Unfinished(crawler, engine, report)
        self._waits = WaitLog(driver.frontier, stats_of(crawler), report)
        self._was_start_denied = self._was_start_answered = False
        if CLOSES_WHEN_DENIED and not base.dry_run:
            crawler.signals.connect(self._note_response, signals.response_received)
            crawler.signals.connect(self._close_if_denied, signals.spider_idle)
        if IS_NEWER_THAN_KNOWN:
            report.log(
                logging.WARNING,
                f"Scrapy {scrapy.__version__} is newer than any that this scrapy-rep knows"
                f" ({SUPPORTED}). The crawl goes on, but look for an update of scrapy-rep.",
            )
        crawler.signals.connect(self._closed, signals.spider_closed)
        crawler.signals.connect(self._close_links, signals.spider_closed)

    def start(self, hooks: Hooks) -> None:
        if self._has_started:
            return
        try:
            self.engine.hook(hooks)
        except RuntimeError as error:
            self._stop(error, "rep_unsupported_scrapy")
            raise Interrupted from error
        self._has_started = True
        self.driver.start(self._crawler)
        self._beat()
        self.lifetime.every(BEAT, self._beat)
        if interval := self._crawler.settings.getfloat("LOGSTATS_INTERVAL"):
            self.lifetime.every(interval, lambda: self._waits.log("Holding", monotonic()))

    def _note_response(self, request: Request) -> None:
        if request.meta.get("is_start_request"):
            self._was_start_answered = True
            self._crawler.signals.disconnect(self._note_response, signals.response_received)

    def _close_if_denied(self) -> None:
        """As Scrapy's own middleware does from 2.20 on."""
        if self._was_start_denied and not self._was_start_answered:
            raise CloseSpider("robotstxt_denied")

    def _beat(self) -> None:
        for link in self._links:
            link.beat()
        self.driver.beat()
        self._merges.beat()
        self._waits.update()
        if self._policies.base.gc_freeze:
            COLLECTOR.tend(self, len(self.driver.frontier.origins.by_name))

    def _is_put_off(self, request: Request) -> bool:
        target = self.targets.of(request)
        return bool(target and self.deferrals.keeper.holds(target.origin))

    def may_start(self) -> bool:
        """As the cache fills, start requests get a moment to come: some are for its origins."""
        if not self.driver.frontier.origins.is_full or not self.engine.is_reading_start():
            return True
        if self._filled_at is None:
            self._filled_at = monotonic()
            self.lifetime.later(_FOR_START_REQUESTS + BEAT / 10, self.engine.wake)
        return monotonic() > self._filled_at + _FOR_START_REQUESTS

    async def _loaded(self, site: Site, answer: Answer, page: Request) -> None:
        if answer.document is not Document.ROBOTS:
            return
        if site.rules.is_good and answer.outcome is not Outcome.UNAUTHORIZED:
            self.deferrals.gave_rules(site.origin)
        site.project_parser = self.project_robots.parse(site.policy, answer)
        if ROBOTS_PARSED and not answer.error:
            parser = site.project_parser or RepRobotParser(site.robots, self._policies)
            # The answer may come from a store, so this is not the response that was downloaded.
            request = Request(answer.url, meta={"is_robotstxt_request": True})
            response = TextResponse(
                answer.url,
                status=answer.status,
                body=answer.body,
                encoding="utf-8",
                request=request,
            )
            await self._crawler.signals.send_catch_log_async(
                ROBOTS_PARSED, robotparser=parser, request=page, response=response
            )

    def refusal(self, request: Request, judged: Judged, message: str) -> ForbiddenByRobots:
        """Signal a refusal, and return the error for the errback."""
        assert judged.decision and judged.decision.reason
        reason, verdict = judged.decision.reason, judged.decision.verdict
        stats_of(self._crawler).inc_value("robotstxt/forbidden")
        if request.meta.get("is_start_request") and reason not in (UNREACHABLE, OVERLOADED):
            self._was_start_denied = True
        self._crawler.signals.send_catch_log(
            request_refused,
            request=request,
            spider=self._crawler.spider,
            reason=reason,
            verdict=verdict,
        )
        error = ForbiddenByRobots(message, reason, verdict)
        file = judged.tdmrep if verdict.source == TDMREP_JSON else judged.snapshot
        error.__cause__ = file.error if file and not judged.page else None
        return error

    def note_parked(self, ticket: RequestTicket) -> None:
        if not self.has_queue and ticket.line and ticket.line.why is not Wait.RULES:
            self._waits.log_cost()

    def note_error(self, request: Request, error: Exception) -> None:
        """An exception in our own code must not be taken for the site's failure."""
        if ATTEMPT in request.meta and not isinstance(error, IgnoreRequest):
            request.meta[ATTEMPT].bug = error
        elif not isinstance(error, IgnoreRequest):
            self.report.crashed(error)

    def _stop(self, error: Exception, reason: str) -> None:
        if not self.lifetime.closing and self._crawler.engine:
            self.report.log(logging.ERROR, f"Stopping the crawl: {error}")
            self.lifetime.spawn(self.engine.close_as_failed(reason))
            self.start_closing()

    def start_closing(self) -> None:
        if not self.lifetime.closing:
            self._waits.log("Closing with", monotonic())
            self._merges.close()
            self.lifetime.close()
            self.driver.stand_in.closing()
            self.deferrals.close()
            self.driver.tell(self.driver.frontier.close)
            if self._has_started:
                self.driver.slots.flush()

    def _closed(self, reason: str) -> None:
        self.start_closing()
        COLLECTOR.leave(self)
        self._waits.update()
        self.unfinished.close()
        self.report.close()
        self._merges.fates.save()
        self.deferrals.job.save()
        self.driver.stand_in.stop()
        if self.recorder:
            self.recorder.close(reason, self.report)

    async def _close_links(self) -> None:
        for link in self._links:
            await link.close()
