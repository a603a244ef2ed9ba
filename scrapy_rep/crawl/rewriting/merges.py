"""Requests that the dupefilter took for duplicates of a URL that has not given a page yet."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider

from ...reporting.log import Report
from ...store.interface import Get, Put
from ..requeue import unfiltered_once
from ..sharing import Sharing
from .fates import Fate, Fates
from .trail import extend, fresh_move, original, trail_of

MAX_WAITING = 10_000

# In a fleet the URL may be with another worker, or with one that has died.
_SHARED_FOR = 86400.0
_PATIENCE_WHEN_IDLE, _PATIENCE = 30.0, 600.0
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
        self._fleet = fleet
        self._report = report
        self._is_put_off = is_put_off
        self._waiting: OrderedDict[int, _Waiting] = OrderedDict()
        self._count = self._asked = 0
        self._is_closing, self._started = False, monotonic()
        crawler.signals.connect(self._idle, signals.spider_idle)

    def add(self, key: int, request: Request) -> None:
        fate = self.fates.get(key)
        if not fate and (self._is_closing or self._count >= MAX_WAITING):
            self._give_back(request, for_good=not self._is_closing)
            return
        self._waiting.setdefault(key, _Waiting(monotonic(), [])).requests.append(request)
        self._count += 1
        if fate:
            self._release(key, fate)

    def is_awaited(self, keys: list[int]) -> bool:
        return any(key in self._waiting for key in keys)

    def settle(self, keys: list[int], fate: Fate, *, share: bool = True) -> None:
        for key in keys:
            self.fates.set(key, fate)
            if self._fleet and share:
                self._fleet.send(Put(self._name(key), _SHARED_FOR, fate.value))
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
            self._doubt(keys, _PATIENCE_WHEN_IDLE if self._fleet else 0)
            raise DontCloseSpider

    def _doubt(self, keys: list[int], patience: float) -> None:
        for key in keys:
            if key in self._waiting and monotonic() - self._waiting[key].since >= patience:
                self._waiting[key] = self._waiting[key]._replace(since=monotonic())
                self._release(key, Fate.BUSY)

    def _name(self, key: int) -> str:
        return f"fate:{getattr(self._crawler.spider, 'name', '')}:{key:x}"

    def beat(self) -> None:
        if self._fleet and not self._asked:
            keys = list(islice(self._waiting, _ASKED_A_BEAT))
            self._asked = len(keys)
            for key in keys:
                self._waiting.move_to_end(key)
                self._fleet.send(Get(self._name(key)), partial(self._heard, key))
            self._doubt(keys, _PATIENCE)

    def _heard(self, key: int, found: Any) -> None:
        self._asked -= 1
        # News from before this worker started may be of another crawl, whose dupefilter is gone.
        if isinstance(found, tuple) and _SHARED_FOR - found[1] < monotonic() - self._started:
            with suppress(ValueError):
                self.settle([key], Fate(found[0]), share=False)

    def close(self) -> None:
        self._is_closing = True
        waiting, self._waiting = self._waiting, OrderedDict()
        for _, requests in waiting.values():
            for request in requests:
                self._give_back(request, for_good=False)
