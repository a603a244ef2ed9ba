"""Putting off: in a queue that lasts, a refusal for a passing cause leaves the request queued."""

import logging
import pickle
from collections import Counter
from contextlib import suppress
from functools import partial
from time import monotonic, time
from typing import TYPE_CHECKING, NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest

from ...policy import judgement as reasons
from ...policy.judgement import Judged, grounds
from ...politeness.lines import Wait
from ...reporting.log import NO_FILE, Report, SiteReport
from ...reporting.words import clock_time, counted
from ..driver import Driver, RequestTicket
from ..lifetime import Lifetime
from ..robots.site import Site
from ..seam.engine import has_default_scheduler, stats_of
from .job_ledger import JobLedger

if TYPE_CHECKING:
    from ..fleet.records import FleetLedger

REASON = "rep_deferred"
MAX_SET_ASIDE = 50_000

_AFTER_THE_PAUSE = 10.0
_SET_ASIDE = "_rep_set_aside"
_SITES_LISTED = 10


class PutOff(NamedTuple):
    why: str
    opens_at: float | None


class Deferrals:
    def __init__(
        self, crawler: Crawler, driver: Driver, lifetime: Lifetime, report: Report
    ) -> None:
        self._crawler, self._driver = crawler, driver
        self._lifetime, self._report = lifetime, report
        jobdir = crawler.settings["JOBDIR"] if has_default_scheduler(crawler.settings) else None
        self.is_on = bool(jobdir)
        self._job = JobLedger(jobdir, report)
        self._fleet: FleetLedger | None = None
        self._ledger: JobLedger | FleetLedger = self._job
        self._put_off: dict[str, PutOff] = {}
        self._set_aside: dict[str, list[Request]] = {}
        """Under Scrapy's own queue they wait here, and go back to it when the spider closes."""
        self._set_aside_count = 0
        crawler.signals.connect(self._idle, signals.spider_idle)

    def join(self, fleet: "FleetLedger", lasts: bool) -> None:
        self._ledger = self._fleet = fleet
        self.is_on = lasts

    def gave_rules(self, origin: str) -> None:
        if self.is_on:
            self._ledger.gave_rules(origin)

    def gave_page(self, ticket: RequestTicket) -> None:
        request, origin = ticket.request, ticket.target.origin
        # One from start_urls is fetched again in every run, and so is no progress.
        if not (
            request.dont_filter and request.meta.get("is_start_request") and not ticket.retries
        ):
            self._ledger.gave_page(origin)

    def holds(self, origin: str) -> bool:
        if self._fleet:
            return self._fleet.holds(origin)
        record = self._driver.frontier.origins.by_name.get(origin)
        return record in self._driver.frontier.waiters.deferred or bool(self._set_aside.get(origin))

    def may_keep(self, ticket: RequestTicket) -> bool:
        """Whether the request can outlast this run."""
        policy = ticket.target.policy
        if not (self.is_on and ticket.is_scheduled) or policy.dry_run:
            return False
        if self._ledger.runs(ticket.target.origin) >= policy.max_deferrals:
            return False
        if self._fleet:
            return True
        if ticket.requeues:
            return bool(getattr(ticket.queue, "key", None))
        with suppress(ValueError, pickle.PicklingError, AttributeError, TypeError):
            return bool(pickle.dumps(ticket.request.to_dict(spider=self._crawler.spider)))
        return False

    def put_off(self, ticket: RequestTicket, report: SiteReport, judged: Judged) -> bool:
        """Keep a request that would be refused, if the cause may pass."""
        assert judged.decision
        decision, origin, frontier = judged.decision, ticket.target.origin, self._driver.frontier
        if self._leaves_to_others(ticket, judged):
            return True
        seconds = self._retry_in(ticket, judged) if self.is_on else None
        if seconds is None or not self.may_keep(ticket):
            return False
        why = f"{decision.reason}: {grounds(decision, judged.snapshot or NO_FILE)}"
        put_off = PutOff(why, time() + decision.opens_in if decision.opens_in else None)
        report.put_off(why)
        if self._fleet:
            self._fleet.put_off(ticket, seconds, put_off)
            self._driver.tell(frontier.set_aside, ticket)
            return True
        self._put_off[origin] = put_off
        if ticket.requeues and ticket.origin:
            self._driver.tell(frontier.await_time, ticket, Wait.DEFERRED, seconds)
            return True
        self._driver.tell(frontier.set_aside, ticket)
        if not self._lifetime.closing:
            if not (set_aside := self._set_aside.setdefault(origin, [])):
                self._lifetime.later(seconds, partial(self._give_back, set_aside))
            self._crawler.signals.connect(self._scheduled, signals.request_scheduled)
            ticket.request.meta[_SET_ASIDE] = origin
        return True

    def _leaves_to_others(self, ticket: RequestTicket, judged: Judged) -> bool:
        """One worker's proxy or name must not empty the queue of them all, or put it off."""
        assert judged.decision
        is_own = judged.decision.reason in (reasons.UNAUTHORIZED, reasons.UNREACHABLE)
        if not (self._fleet and is_own and ticket.is_scheduled) or judged.policy.dry_run:
            return False
        if is_passed_on := self._fleet.pass_on(ticket):
            self._driver.tell(self._driver.frontier.set_aside, ticket)
        return is_passed_on

    def _retry_in(self, ticket: RequestTicket, judged: Judged) -> float | None:
        assert judged.decision
        reason, policy = judged.decision.reason, judged.policy
        if reason == reasons.VISIT_TIME and policy.visit_time == "wait":
            return judged.decision.opens_in - policy.max_visit_wait + 0.01
        if reason == reasons.OVERLOADED:
            host = self._driver.frontier.turns.hosts[ticket.host]
            return max(host.ready_at(0) - monotonic(), 0) + _AFTER_THE_PAUSE
        assert ticket.origin
        site: Site = ticket.origin.site
        is_barred = reason == reasons.UNAUTHORIZED and self._ledger.had_rules(site.origin)
        if is_barred or (reason == reasons.UNREACHABLE and site.may_recover):
            return max(site.expires_at - monotonic(), 1.0)
        return None

    def _scheduled(self, request: Request) -> None:
        if not (origin := request.meta.pop(_SET_ASIDE, None)) or self._lifetime.closing:
            return
        self._set_aside[origin].append(request)
        self._set_aside_count += 1
        if self._set_aside_count == MAX_SET_ASIDE:
            assert self._crawler.engine
            self._lifetime.spawn(self._crawler.engine.close_spider_async(reason=REASON))
        raise IgnoreRequest

    def _give_back(self, set_aside: list[Request]) -> None:
        assert self._crawler.engine
        self._set_aside_count -= len(set_aside)
        while set_aside:
            self._crawler.engine.crawl(set_aside.pop())

    def _waiting(self) -> tuple[Counter[str], dict[str, PutOff]]:
        if self._fleet and self.is_on:
            return self._fleet.waiting()
        lines = self._driver.frontier.waiters.deferred
        counts = Counter({line.name: line.size() for line in lines})
        counts += {origin: len(requests) for origin, requests in self._set_aside.items()}
        return counts, self._put_off

    def are_all(self, queued: int) -> bool:
        """Whether the scheduler holds nothing else, so that the spider is idle."""
        waiters = self._driver.frontier.waiters
        if not waiters.deferred or len(waiters.deferred) < len(waiters.lines):
            return False
        return queued == sum(line.size() for line in waiters.deferred)

    def _idle(self) -> None:
        if self._waiting()[0]:
            raise CloseSpider(REASON)

    def close(self) -> None:
        waiting, why = self._waiting()
        if waiting:
            stats_of(self._crawler).set_value("rep/deferred", waiting.total())
            self._report.log(logging.WARNING, self._farewell(waiting, why))
        for set_aside in self._set_aside.values():
            self._give_back(set_aside)
        self._job.end_run(waiting)

    def _farewell(self, waiting: Counter[str], reasons: dict[str, PutOff]) -> str:
        total, place = counted(waiting.total(), "request"), self._ledger.place
        lines = [f"Put off {total}, kept in {place} for the next run:"]
        for origin, count in waiting.most_common(_SITES_LISTED):
            why, opens_at = reasons[origin]
            when = f"at {clock_time(opens_at)}" if opens_at else "once the site answers again"
            lines.append(f"{origin} {count} ({why}); resume {when}")
        if len(waiting) > _SITES_LISTED:
            lines.append(f"and {counted(len(waiting) - _SITES_LISTED, 'more site')}")
        return "\n  ".join([*lines, "REP_MAX_DEFERRALS bounds the runs in a row that do so."])

    def save(self) -> None:
        self._job.save()
