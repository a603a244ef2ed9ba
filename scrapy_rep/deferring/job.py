"""The keeper of a crawl that has its own scheduler, and so a ``JOBDIR`` or nothing."""

import pickle
from collections import Counter
from contextlib import suppress
from functools import partial

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest

from ..driver import Driver, RequestTicket
from ..lifetime import Lifetime
from ..log import Report
from ..pacing.lines import Wait
from .job_ledger import JobLedger
from .keeper import REASON, PutOff, Waiting

MAX_SET_ASIDE = 50_000

_SET_ASIDE = "_rep_set_aside"


class JobKeeper(JobLedger):
    place = "JOBDIR"

    def __init__(
        self, jobdir: str | None, crawler: Crawler, driver: Driver, life: Lifetime, report: Report
    ) -> None:
        super().__init__(jobdir, report)
        self._crawler, self._driver, self._lifetime = crawler, driver, life
        self._frontier = driver.frontier
        self._why: dict[str, PutOff] = {}
        self._set_aside: dict[str, list[Request]] = {}
        """Under Scrapy's own queue they wait here, and go back to it when the spider closes."""
        self._set_aside_count = 0

    def can_store(self, ticket: RequestTicket) -> bool:
        if ticket.requeues:
            return bool(getattr(ticket.queue, "key", None))
        with suppress(ValueError, pickle.PicklingError, AttributeError, TypeError):
            return bool(pickle.dumps(ticket.request.to_dict(spider=self._crawler.spider)))
        return False

    def put_off(self, ticket: RequestTicket, seconds: float, why: PutOff) -> None:
        origin = ticket.target.origin
        self._why[origin] = why
        if ticket.requeues and ticket.origin:
            self._driver.tell(self._frontier.await_time, ticket, Wait.DEFERRED, seconds)
            return
        self._driver.tell(self._frontier.set_aside, ticket)
        if not self._lifetime.closing:
            if not (set_aside := self._set_aside.setdefault(origin, [])):
                self._lifetime.later(seconds, partial(self._give_back, set_aside))
            self._crawler.signals.connect(self._scheduled, signals.request_scheduled)
            ticket.request.meta[_SET_ASIDE] = origin

    def pass_on(self, ticket: RequestTicket) -> bool:
        return False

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

    def holds(self, origin: str) -> bool:
        record = self._frontier.origins.by_name.get(origin)
        return record in self._frontier.waiters.deferred or bool(self._set_aside.get(origin))

    def waiting(self) -> Waiting:
        counts = Counter({line.name: line.size() for line in self._frontier.waiters.deferred})
        counts += {origin: len(requests) for origin, requests in self._set_aside.items()}
        return counts, self._why

    def are_all(self, queued: int) -> bool:
        """Whether the scheduler holds nothing else, so that the spider is idle."""
        waiters = self._frontier.waiters
        if not waiters.deferred or len(waiters.deferred) < len(waiters.lines):
            return False
        return queued == sum(line.size() for line in waiters.deferred)

    def close(self) -> None:
        self.end_run(self.waiting()[0])
        for set_aside in self._set_aside.values():
            self._give_back(set_aside)
