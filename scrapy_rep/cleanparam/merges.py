"""Requests that the dupefilter took for duplicates of a URL that has not given a page yet."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from itertools import islice
from time import monotonic
from typing import NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider

from ..log import Report
from ..requeue import unfiltered_once
from ..sharing.link import Sharing
from .fates import Fate, Fates
from .news import News, StoreNews
from .trail import extend, fresh_move, original, trail_of

MAX_WAITING = 10_000

_ASKED_A_BEAT = 200


class _Waiting(NamedTuple):
    since: float
    requests: list[Request]


class Merges:
    """They are merged away once it has. Until then the spider stays open, and if it is closed they
    go back to the scheduler. Past ``MAX_WAITING`` a request is fetched as it was.
    """

    def __init__(
        self,
        crawler: Crawler,
        fleet: Sharing | None,
        report: Report,
        is_put_off: Callable[[Request], bool],
    ) -> None:
        self.fates = Fates(crawler.settings["JOBDIR"])
        self._crawler = crawler
        self.news = StoreNews(crawler, fleet) if fleet else News()
        self._report = report
        self._is_put_off = is_put_off
        self._waiting: OrderedDict[int, _Waiting] = OrderedDict()
        self._count = 0
        self._is_closing = False
        crawler.signals.connect(self._idle, signals.spider_idle)

    def borrow(self, key: int, is_borrowed: bool = True) -> None:
        if is_borrowed != (key in self.fates.borrowed):
            self.news.borrow(key, is_borrowed)
        self.fates.borrow(key, is_borrowed)

    def was_borrowed(self, key: int, ask_others: bool) -> bool:
        if key in self.fates.borrowed:
            return True
        return ask_others and self.fates.get(key) is not Fate.PAGE and self.news.was_borrowed(key)

    def add(self, key: int, request: Request) -> None:
        fate = self.fates.get(key)
        if not fate and (self._is_closing or self._count >= MAX_WAITING):
            self._give_back(request, for_good=not self._is_closing)
            return
        self._waiting.setdefault(key, _Waiting(monotonic(), [])).requests.append(request)
        self._count += 1
        if fate:
            self._release(key, fate)
        else:
            self.news.keep(request, partial(_as_it_was, request))

    def is_awaited(self, keys: list[int]) -> bool:
        return any(key in self._waiting for key in keys)

    def settle(self, keys: list[int], fate: Fate, *, share: bool = True) -> None:
        for key in keys:
            self.fates.set(key, fate)
            if share and not (fate is Fate.BUSY and key in self._waiting):
                self.news.tell(key, fate)
            if key in self._waiting:
                self._release(key, fate)

    def _release(self, key: int, fate: Fate) -> None:
        requests = self._waiting[key].requests
        released = [requests.pop()] if fate is Fate.BUSY else requests
        if released is requests or not requests:
            del self._waiting[key]
        self._count -= len(released)
        for request in released:
            if fate is Fate.BUSY:  # one tries again, and the others go on waiting
                self.fates.set(key, None)
                trail = trail_of(request)
                extend(request, trail, via=[*trail.get("via", ()), key])
                self._schedule(unfiltered_once(request))
            elif fate is Fate.NO_PAGE:
                self._give_back(request, for_good=True)
            elif step := fresh_move(request):
                self._report.count(f"{step}/merged")
                self.settle(trail_of(request).get("before", []), fate)
            self.news.drop(request)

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
        """With nothing left to fetch, no news of those URLs will come: an earlier run had them."""
        if keys := [k for k, it in self._waiting.items() if not self._is_put_off(it.requests[0])]:
            self._doubt(keys, is_idle=True)
            raise DontCloseSpider

    def beat(self) -> None:
        if keys := list(islice(self._waiting, _ASKED_A_BEAT)):
            for key in keys:
                self._waiting.move_to_end(key)
            self._doubt(keys, is_idle=False)

    def _doubt(self, keys: list[int], is_idle: bool) -> None:
        patience = self.news.patience(is_idle)
        self.news.ask(keys[:_ASKED_A_BEAT], self._heard)
        for key in keys[:_ASKED_A_BEAT] if self.news.is_shared else keys:
            waiting = self._waiting.get(key)
            if not waiting or patience is None or monotonic() - waiting.since < patience:
                continue
            if self.news.is_shared and self._is_put_off(waiting.requests[0]):
                self._requeue(key)  # a lease would keep the other workers from closing
            else:
                self._waiting[key] = waiting._replace(since=monotonic())
                self._release(key, Fate.BUSY)

    def _heard(self, key: int, fate: Fate) -> None:
        self.settle([key], fate, share=False)

    def _requeue(self, key: int) -> None:
        for request in self._waiting.pop(key).requests:
            self._count -= 1
            self._give_back(request, for_good=False)
            self.news.drop(request)

    def close(self) -> None:
        self._is_closing = True
        for key in list(self._waiting):
            self._requeue(key)


def _as_it_was(request: Request) -> Request:
    return original(request, for_good=False) if fresh_move(request) else request
