"""In a queue that lasts, a refusal for a passing cause leaves the request queued."""

import logging
from collections import Counter
from time import monotonic, time

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider

from ..compat.engine import has_default_scheduler, stats_of
from ..driver import Driver, RequestTicket
from ..fetch.site import Site
from ..lifetime import Lifetime
from ..log import NO_FILE, Report, SiteReport
from ..policy import judgement as reasons
from ..policy.judgement import Judged, grounds
from ..words import clock_time, counted
from .job import JobKeeper
from .keeper import REASON, Keeper, PutOff, Waiting

_AFTER_GIVING_UP = 20.0
"""Seconds until a server that was given up gets its next probe."""
_SITES_LISTED = 10


class Deferrals:
    def __init__(
        self, crawler: Crawler, driver: Driver, lifetime: Lifetime, report: Report
    ) -> None:
        self._crawler, self._frontier, self._report = crawler, driver.frontier, report
        jobdir = crawler.settings["JOBDIR"] if has_default_scheduler(crawler.settings) else None
        self.is_on = bool(jobdir)
        self.job = JobKeeper(jobdir, crawler, driver, lifetime, report)
        self.keeper: Keeper = self.job
        crawler.signals.connect(self._idle, signals.spider_idle)

    def join(self, fleet: Keeper, lasts: bool) -> None:
        self.keeper, self.is_on = fleet, lasts

    def gave_rules(self, origin: str) -> None:
        if self.is_on:
            self.keeper.gave_rules(origin)

    def gave_page(self, ticket: RequestTicket) -> None:
        request, origin = ticket.request, ticket.target.origin
        # One from start_urls is fetched again in every run, and so is no progress.
        if not (
            request.dont_filter and request.meta.get("is_start_request") and not ticket.retries
        ):
            self.keeper.gave_page(origin)

    def may_keep(self, ticket: RequestTicket) -> bool:
        """Whether the request can outlast this run."""
        origin, policy = ticket.target.origin, ticket.target.policy
        if not (self.is_on and ticket.is_scheduled) or policy.dry_run:
            return False
        return self.keeper.runs(origin) < policy.max_deferrals and self.keeper.can_store(ticket)

    def put_off(self, ticket: RequestTicket, report: SiteReport, judged: Judged) -> bool:
        """Keep a request that would be refused, if the cause may pass."""
        decision = judged.decision
        assert decision
        # One worker's proxy or name must not empty the queue of them all, or put it off.
        is_own = decision.reason in (reasons.UNAUTHORIZED, reasons.UNREACHABLE)
        may_pass_on = is_own and ticket.is_scheduled and not judged.policy.dry_run
        if may_pass_on and self.keeper.pass_on(ticket):
            return True
        seconds = self._retry_in(ticket, judged) if self.is_on else None
        if seconds is None or not self.may_keep(ticket):
            return False
        why = f"{decision.reason}: {grounds(decision, judged.snapshot or NO_FILE)}"
        report.put_off(why)
        opens_at = time() + decision.opens_in if decision.opens_in else None
        self.keeper.put_off(ticket, seconds, PutOff(why, opens_at))
        return True

    def _retry_in(self, ticket: RequestTicket, judged: Judged) -> float | None:
        assert judged.decision
        reason, policy = judged.decision.reason, judged.policy
        if reason == reasons.VISIT_TIME and policy.visit_time == "wait":
            return judged.decision.opens_in - policy.max_visit_wait + 0.01
        if reason == reasons.OVERLOADED:
            host = self._frontier.turns.hosts.get(ticket.host)
            return max(host.refuses_until - monotonic() if host else 0, _AFTER_GIVING_UP)
        assert ticket.origin
        site: Site = ticket.origin.site
        is_barred = reason == reasons.UNAUTHORIZED and self.keeper.had_rules(site.origin)
        if is_barred or (reason == reasons.UNREACHABLE and site.may_recover):
            return max(site.expires_at - monotonic(), 1.0)
        return None

    def _waiting(self) -> Waiting:
        return self.keeper.waiting() if self.is_on else (Counter(), {})

    def _idle(self) -> None:
        if self._waiting()[0]:
            raise CloseSpider(REASON)

    def close(self) -> None:
        waiting, why = self._waiting()
        if waiting:
            stats_of(self._crawler).set_value("rep/deferred", waiting.total())
            self._report.log(logging.WARNING, self._farewell(waiting, why))
        self.job.close()

    def _farewell(self, waiting: Counter[str], reasons: dict[str, PutOff]) -> str:
        total, place = counted(waiting.total(), "request"), self.keeper.place
        lines = [f"Put off {total}, kept in {place} for the next run:"]
        for origin, count in waiting.most_common(_SITES_LISTED):
            why, opens_at = reasons[origin]
            when = f"at {clock_time(opens_at)}" if opens_at else "once the site answers again"
            lines.append(f"{origin} {count} ({why}); resume {when}")
        if len(waiting) > _SITES_LISTED:
            lines.append(f"and {counted(len(waiting) - _SITES_LISTED, 'more site')}")
        return "\n  ".join([*lines, "REP_MAX_DEFERRALS bounds the runs in a row that do so."])
