"""The parts that serve one crawl, joined to each other and to Scrapy's engine."""

import logging
from functools import partial
from time import time

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..policy.judgement import JUDGED, Judged
from ..policy.outcome import Answer, retry_after
from ..policy.settings import Policies
from ..reporting.audit.writer import AuditTrail
from ..reporting.log import Report
from .dry_run import ProjectRobots
from .errors import Interrupted
from .fleet import Fleet
from .holds import Holds
from .lifetime import Lifetime
from .pacer import Pacer
from .parser import RepRobotParser
from .rewriting import Rewriter
from .robots.fetch import Fetcher
from .robots.shared import SharedFetcher
from .robots.sites import Site, Sites
from .robots.transfer import ATTEMPT, Transfers
from .seam import ROBOTS_PARSED, Download, Internals, Result
from .targets import Target, Targets


class Runtime:
    def __init__(self, crawler: Crawler, policies: Policies) -> None:
        base, settings = policies.base, crawler.settings
        self._crawler = crawler
        self._policies = policies
        self.started = False
        self.lifetime = lifetime = Lifetime()
        self.internals = internals = Internals(crawler)
        self.targets = targets = Targets(crawler, policies)
        self.report = Report(crawler)
        self.project_robots = ProjectRobots(crawler)
        self._audit = AuditTrail(base.audit_dir) if base.audit_dir else None
        self._fleet = fleet = Fleet(base.redis_url, crawler, lifetime) if base.redis_url else None
        self.fetcher = Fetcher(crawler, targets, lifetime)
        self._transfers = Transfers(crawler, lifetime)
        self.sites = Sites(
            SharedFetcher(self.fetcher, fleet, lifetime) if fleet else self.fetcher,
            targets,
            lifetime,
            self._loaded,
            base.cache_size,
            settings.getint("RETRY_TIMES") if settings.getbool("RETRY_ENABLED") else 0,
        )
        self.pacer = Pacer(crawler, internals, lifetime, fleet, base.cache_size)
        self.holds = Holds(crawler, internals, lifetime, self.sites, self.pacer)
        self.rewriter = Rewriter(crawler, internals, targets, self.sites, self.report)
        crawler.signals.connect(self.start, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    def start(self) -> None:
        if self.started:
            return
        self.internals.watch(self)
        self.started = True
        if self._fleet:
            self._fleet.start()
        if interval := self._crawler.settings.getfloat("LOGSTATS_INTERVAL"):
            self.lifetime.every(interval, self.holds.log_waiting)

    async def _loaded(self, site: Site, target: Target, answer: Answer, request: Request) -> None:
        assert site.snapshot
        self.report.loaded(site, target.policy, answer)
        if site.failures and site.has_good_copy:
            return
        if self._audit and site.snapshot.sha256:
            try:
                self._audit.store_file(site.snapshot.sha256, answer)
            except OSError as error:
                self._audit_failed(error)
        if target.policy.dry_run:
            site.project_parser = self.project_robots.parse(answer)
        if ROBOTS_PARSED and not answer.error:
            parser = site.project_parser or RepRobotParser(site.snapshot.robots, self._policies)
            await self._crawler.signals.send_catch_log_async(
                ROBOTS_PARSED, robotparser=parser, request=request
            )

    def record(self, now: float, url: str, judged: Judged, moved_to: str | None = None) -> None:
        """Write a decision down before it is acted on. Without a record, nothing is fetched."""
        if self._audit:
            try:
                self._audit.write(now, url, judged, moved_to)
            except OSError as error:
                self._audit_failed(error)
                raise Interrupted from error

    def _audit_failed(self, error: OSError) -> None:
        if not self.lifetime.closing and self._crawler.engine:
            self.report.log(logging.ERROR, f"Stopping the crawl: {error}")
            self.lifetime.spawn(self._crawler.engine.close_spider_async(reason="rep_audit_failed"))

    async def on_wire(self, request: Request, download: Download) -> Response:
        target = self.targets.of(request)
        if not target:
            return await download(request)
        is_page = ATTEMPT not in request.meta
        if not is_page:
            download = partial(self._transfers.send, download=download)
        elif judged := JUDGED.get(request):
            self.report.check_sent_agent(request, judged)
        if target.host in self.pacer.hosts and not target.policy.dry_run:
            response = await self.pacer.send(target.host, request, download, is_page)
        else:
            response = await download(request)
        if response.status in (429, 503) and is_page and target.policy.obey:
            self._pause(target, response)
        return response

    def _pause(self, target: Target, response: Response) -> None:
        asked = retry_after(response.headers.get("Retry-After"), time())
        if seconds := min(asked or 0, target.policy.max_delay):
            self.report.paused(self.sites.peek(target.origin), target, response.status, seconds)
            if not target.policy.dry_run:
                self.pacer.pause(target.host, seconds)

    def on_exit(self, result: Result, request: Request) -> Result:
        if isinstance(result, Response):
            result = self.rewriter.answered(request, result) or result
        elif isinstance(result, Request):
            self.rewriter.redirected(request, result)
        elif isinstance(result.value, Interrupted) and ATTEMPT not in request.meta:
            if self.internals.bypasses_scheduler(request):
                self.report.count("interrupted")
            else:
                result = self.holds.turn_back(request)
        if result is not request:
            self.sites.forget(request)
        self.holds.left(request)
        return result

    def on_closing(self) -> None:
        if not self.lifetime.closing:
            self.lifetime.close()
            self.holds.log_waiting()
            self.pacer.close()

    def _closed(self) -> None:
        self.on_closing()
        self.report.close()
        if self._audit:
            self._audit.close()
        if self._fleet:
            self._fleet.close()
