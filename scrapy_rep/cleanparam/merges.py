"""Requests that the dupefilter took for duplicates of a URL that has not given a page yet."""

from collections import OrderedDict
from functools import partial
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider

from ..ticket import unfiltered_once
from .outcomes import OutcomeExchange, Outcomes, UrlOutcome
from .trail import extend, fresh_move, original, trail_of

if TYPE_CHECKING:
    from ..runtime import Runtime

MAX_WAITING = 10_000

_ASKED_A_BEAT = 200


class _Waiting(NamedTuple):
    since: float
    requests: list[Request]


class Merges:
    """Holds such requests until that URL gives a page, and then drops them as merged.

    Meanwhile the spider stays open. If it is closed, they go back to the scheduler. Beyond
    ``MAX_WAITING``, a request is fetched with its original URL.
    """

    def __init__(self, run: "Runtime") -> None:
        self._run, self._crawler, self._report = run, run.crawler, run.report
        self.outcomes = Outcomes(run.crawler.settings["JOBDIR"])
        self.exchange = OutcomeExchange()
        self._waiting: OrderedDict[int, _Waiting] = OrderedDict()
        self._count = 0
        self._is_closing = False
        run.crawler.signals.connect(self._idle, signals.spider_idle)
        run.events.closing.insert(0, self.close)
        run.events.closed.append(lambda reason: self.outcomes.save())

    def _is_deferred(self, request: Request) -> bool:
        target, deferral = self._run.targets.of(request), self._run.deferral
        return bool(target and deferral and deferral.keeper.holds(target.origin))

    def borrow(self, key: int, is_borrowed: bool = True) -> None:
        """A URL is *borrowed* if the dupefilter has seen it only because we moved a request there.
        The spider's own request for that URL must then not be lost as a duplicate.
        """
        if is_borrowed != (key in self.outcomes.borrowed):
            self.exchange.borrow(key, is_borrowed)
        self.outcomes.borrow(key, is_borrowed)

    def was_borrowed(self, key: int, ask_others: bool) -> bool:
        if key in self.outcomes.borrowed:
            return True
        return (
            ask_others
            and self.outcomes.get(key) is not UrlOutcome.PAGE
            and self.exchange.was_borrowed(key)
        )

    def add(self, key: int, request: Request) -> None:
        outcome = self.outcomes.get(key)
        if not outcome and (self._is_closing or self._count >= MAX_WAITING):
            self._give_back(request, for_good=not self._is_closing)
            return
        self._waiting.setdefault(key, _Waiting(monotonic(), [])).requests.append(request)
        self._count += 1
        if outcome:
            self._release(key, outcome)
        else:
            self.exchange.keep(request, partial(_as_it_was, request))

    def is_awaited(self, keys: list[int]) -> bool:
        return any(key in self._waiting for key in keys)

    def settle(self, keys: list[int], outcome: UrlOutcome, *, share: bool = True) -> None:
        for key in keys:
            self.outcomes.set(key, outcome)
            if share and not (outcome is UrlOutcome.BUSY and key in self._waiting):
                self.exchange.tell(key, outcome)
            if key in self._waiting:
                self._release(key, outcome)

    def _release(self, key: int, outcome: UrlOutcome) -> None:
        requests = self._waiting[key].requests
        released = [requests.pop()] if outcome is UrlOutcome.BUSY else requests
        if released is requests or not requests:
            del self._waiting[key]
        self._count -= len(released)
        for request in released:
            if outcome is UrlOutcome.BUSY:  # one tries again, and the others go on waiting
                self.outcomes.set(key, None)
                trail = trail_of(request)
                extend(request, trail, via=[*trail.get("via", ()), key])
                self._schedule(unfiltered_once(request))
            elif outcome is UrlOutcome.NO_PAGE:
                self._give_back(request, for_good=True)
            elif step := fresh_move(request):
                self._report.count(f"{step}/merged")
                self.settle(trail_of(request).get("before", []), outcome)
            self.exchange.drop(request)

    def _give_back(self, request: Request, for_good: bool) -> None:
        if not (step := fresh_move(request)):
            self._schedule(unfiltered_once(request))
            return
        if for_good:
            self._report.count(f"{step}/merged", 0)
            self._report.count(f"{step}/restored")
        self._schedule(original(request, for_good=for_good))

    def _schedule(self, request: Request) -> None:
        assert self._crawler.engine
        self._crawler.engine.crawl(request)

    def _idle(self) -> None:
        """With nothing left to fetch, those URLs get no outcome: an earlier run had them."""
        if keys := [k for k, it in self._waiting.items() if not self._is_deferred(it.requests[0])]:
            self._retry_unresolved(keys, is_idle=True)
            raise DontCloseSpider

    def poll_workers(self) -> None:
        """For a fleet, whose other workers may have had these URLs."""
        if keys := list(islice(self._waiting, _ASKED_A_BEAT)):
            for key in keys:
                self._waiting.move_to_end(key)
            self._retry_unresolved(keys, is_idle=False)

    def _retry_unresolved(self, keys: list[int], is_idle: bool) -> None:
        patience = self.exchange.patience(is_idle)
        self.exchange.ask(keys[:_ASKED_A_BEAT], self._heard)
        for key in keys[:_ASKED_A_BEAT] if self.exchange.is_shared else keys:
            waiting = self._waiting.get(key)
            if not waiting or patience is None or monotonic() - waiting.since < patience:
                continue
            if self.exchange.is_shared and self._is_deferred(waiting.requests[0]):
                self._requeue(key)  # a lease would keep the other workers from closing
            else:
                self._waiting[key] = waiting._replace(since=monotonic())
                self._release(key, UrlOutcome.BUSY)

    def _heard(self, key: int, outcome: UrlOutcome) -> None:
        self.settle([key], outcome, share=False)

    def _requeue(self, key: int) -> None:
        for request in self._waiting.pop(key).requests:
            self._count -= 1
            self._give_back(request, for_good=False)
            self.exchange.drop(request)

    def close(self) -> None:
        self._is_closing = True
        for key in list(self._waiting):
            self._requeue(key)


def _as_it_was(request: Request) -> Request:
    return original(request, for_good=False) if fresh_move(request) else request
