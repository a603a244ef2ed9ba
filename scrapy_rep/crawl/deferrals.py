"""Putting off: with JOBDIR, a refusal for a passing cause leaves the request queued."""

import json
import logging
import pickle
from collections import Counter
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path
from time import monotonic, time
from typing import NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest

from ..policy import judgement as reasons
from ..policy.judgement import Judged, grounds
from ..politeness.lines import Wait
from ..reporting.log import NO_FILE, Report, SiteReport
from ..reporting.words import clock_time, counted
from .driver import Driver, RequestTicket
from .lifetime import Lifetime
from .robots.sites import Site
from .seam.engine import has_default_scheduler, stats_of

REASON = "rep_deferred"
MAX_SET_ASIDE = 50_000

_AFTER_THE_PAUSE = 10.0
_SET_ASIDE = "_rep_set_aside"
_SITES_LISTED = 10


class _PutOff(NamedTuple):
    why: str
    opens_at: float | None
    set_aside: list[Request]
    """Under Scrapy's own queue they wait here, and go back to it when the spider closes."""


def _digest(origin: str) -> int:
    return int.from_bytes(blake2b(origin.encode(), digest_size=6).digest(), "big")


class Deferrals:
    def __init__(
        self, crawler: Crawler, driver: Driver, lifetime: Lifetime, report: Report
    ) -> None:
        self._crawler, self._driver = crawler, driver
        self._lifetime, self._report = lifetime, report
        jobdir = crawler.settings["JOBDIR"]
        self.is_on = bool(jobdir) and has_default_scheduler(crawler.settings)
        self._path = Path(jobdir or "", "scrapy-rep-sites.v1.json")
        self._runs: dict[str, int] = {}
        """For each origin, the runs in a row that put it off with no page fetched."""
        self._had_rules: set[int] = set()
        self._gave_pages: set[int] = set()
        self._put_off: dict[str, _PutOff] = {}
        self._set_aside = 0
        if self.is_on:
            self._read()
            crawler.signals.connect(self._idle, signals.spider_idle)

    def _read(self) -> None:
        try:
            stored = json.loads(self._path.read_text())
            self._runs = {str(origin): int(runs) for origin, runs in stored["runs"].items()}
            self._had_rules = set(stored["had_rules"])
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"Cannot read {self._path} ({error}), so the count of deferrals starts anew."
            self._report.log(logging.WARNING, message)

    def gave_rules(self, origin: str) -> None:
        if self.is_on:
            self._had_rules.add(_digest(origin))

    def gave_page(self, ticket: RequestTicket) -> None:
        request, origin = ticket.request, ticket.target.origin
        # One from start_urls is fetched again in every run, and so is no progress.
        if not (
            request.dont_filter and request.meta.get("is_start_request") and not ticket.retries
        ):
            self._gave_pages.add(_digest(origin))
            self._runs.pop(origin, None)

    def holds(self, origin: str) -> bool:
        record = self._driver.frontier.origins.by_name.get(origin)
        is_queued = record in self._driver.frontier.waiters.deferred
        return origin in self._put_off and (is_queued or bool(self._put_off[origin].set_aside))

    def may_keep(self, ticket: RequestTicket) -> bool:
        """Whether the request can outlast this run."""
        origin, policy = ticket.target.origin, ticket.target.policy
        if not (self.is_on and ticket.is_scheduled) or policy.dry_run:
            return False
        if self._runs.get(origin, 0) >= policy.max_deferrals:
            return False
        if ticket.requeues:
            return bool(getattr(ticket.queue, "key", None))
        with suppress(ValueError, pickle.PicklingError, AttributeError, TypeError):
            return bool(pickle.dumps(ticket.request.to_dict(spider=self._crawler.spider)))
        return False

    def put_off(self, ticket: RequestTicket, report: SiteReport, judged: Judged) -> bool:
        """Keep a request that would be refused, if the cause may pass."""
        seconds = self._retry_in(ticket, judged) if self.is_on else None
        if seconds is None or not self.may_keep(ticket):
            return False
        assert judged.decision
        decision, origin = judged.decision, ticket.target.origin
        why = f"{decision.reason}: {grounds(decision, judged.snapshot or NO_FILE)}"
        opens_at = time() + decision.opens_in if decision.opens_in else None
        set_aside = self._put_off[origin].set_aside if origin in self._put_off else []
        self._put_off[origin] = _PutOff(why, opens_at, set_aside)
        report.put_off(why)
        if ticket.requeues and ticket.origin:
            self._driver.tell(self._driver.frontier.await_time, ticket, Wait.DEFERRED, seconds)
            return True
        self._driver.tell(self._driver.frontier.set_aside, ticket)
        if not self._lifetime.closing:
            if not set_aside:
                self._lifetime.later(seconds, partial(self._give_back, set_aside))
            self._crawler.signals.connect(self._scheduled, signals.request_scheduled)
            ticket.request.meta[_SET_ASIDE] = origin
        return True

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
        is_barred = (
            reason == reasons.UNAUTHORIZED and _digest(ticket.target.origin) in self._had_rules
        )
        if is_barred or (reason == reasons.UNREACHABLE and site.may_recover):
            return max(site.expires_at - monotonic(), 1.0)
        return None

    def _scheduled(self, request: Request) -> None:
        if not (origin := request.meta.pop(_SET_ASIDE, None)) or self._lifetime.closing:
            return
        self._put_off[origin].set_aside.append(request)
        self._set_aside += 1
        if self._set_aside == MAX_SET_ASIDE:
            assert self._crawler.engine
            self._lifetime.spawn(self._crawler.engine.close_spider_async(reason=REASON))
        raise IgnoreRequest

    def _give_back(self, set_aside: list[Request]) -> None:
        assert self._crawler.engine
        self._set_aside -= len(set_aside)
        while set_aside:
            self._crawler.engine.crawl(set_aside.pop())

    def _waiting(self) -> Counter[str]:
        lines = self._driver.frontier.waiters.deferred
        counts = Counter({line.name: line.size() for line in lines})
        return counts + Counter({name: len(it.set_aside) for name, it in self._put_off.items()})

    def are_all(self, queued: int) -> bool:
        """Whether the scheduler holds nothing else, so that the spider is idle."""
        waiters = self._driver.frontier.waiters
        if not waiters.deferred or len(waiters.deferred) < len(waiters.lines):
            return False
        return queued == sum(line.size() for line in waiters.deferred)

    def _idle(self) -> None:
        if self._waiting():
            raise CloseSpider(REASON)

    def close(self) -> None:
        if waiting := self._waiting():
            stats_of(self._crawler).set_value("rep/deferred", waiting.total())
            self._report.log(logging.WARNING, self._farewell(waiting))
        for origin, put_off in self._put_off.items():
            self._give_back(put_off.set_aside)
            if waiting[origin] and _digest(origin) not in self._gave_pages:
                self._runs[origin] = self._runs.get(origin, 0) + 1

    def _farewell(self, waiting: Counter[str]) -> str:
        lines = [f"Put off {counted(waiting.total(), 'request')}, kept in JOBDIR for the next run:"]
        for origin, count in waiting.most_common(_SITES_LISTED):
            why, opens_at, _ = self._put_off[origin]
            when = f"at {clock_time(opens_at)}" if opens_at else "once the site answers again"
            lines.append(f"{origin} {count} ({why}); resume {when}")
        if len(waiting) > _SITES_LISTED:
            lines.append(f"and {counted(len(waiting) - _SITES_LISTED, 'more site')}")
        return "\n  ".join([*lines, "REP_MAX_DEFERRALS bounds the runs in a row that do so."])

    def save(self) -> None:
        if not self.is_on:
            return
        unfinished = self._path.with_suffix(".partial")
        try:
            unfinished.write_text(json.dumps({"runs": self._runs, "had_rules": [*self._had_rules]}))
            unfinished.replace(self._path)
        except OSError as error:
            self._report.log(logging.WARNING, f"Cannot write {self._path}: {error}")
