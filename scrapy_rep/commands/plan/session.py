"""A crawl of the project that fetches no page, and lends its parts to the plan."""

from argparse import Namespace
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from time import monotonic
from typing import Any, Generic, TypeVar

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter
from scrapy.settings import SETTINGS_PRIORITIES, Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.misc import load_object

from ... import neighbours
from ...errors import Interrupted
from ...lifetime import Event, Lifetime, Task
from ...middleware import runtime_of
from ...policy.snapshot import Snapshot
from ...policy.targets import Target
from ...runtime import Runtime
from ..output import BadInput
from ..project import Project, run_crawl

_T = TypeVar("_T")

NOT_ALLOWED = "not in the spider's allowed_domains"

_SLICE = 0.02
_BELOW_THE_COMMAND_LINE = SETTINGS_PRIORITIES["cmdline"] - 1
_DEFAULTS = {
    "REP_UNREACHABLE_WAIT": 0,  # one attempt, as in `check`
    "REP_OVERLOAD_WAIT": 3,  # sitemaps go one at a time, so a few broken ones look like an outage
    "REP_CACHE_SIZE": 1000,  # an origin's rules are needed once
}


class Session(Project):
    def __init__(self, settings: Settings, opts: Namespace) -> None:
        settings = settings.copy()
        settings.setdict(_DEFAULTS, _BELOW_THE_COMMAND_LINE)
        super().__init__(settings, opts)
        self.drops_duplicates = (
            load_object(self._settings["DUPEFILTER_CLASS"]) is not BaseDupeFilter
        )
        if opts.spider:
            spider = get_spider_loader(self._settings).load(opts.spider)
            for attribute in ("allowed_domains", "download_delay"):
                value = getattr(spider, attribute, None)
                if value is not None and not isinstance(value, property):
                    setattr(self._spider_class, attribute, value)

    def run(self, work: Callable[[Crawler, Runtime], Awaitable[None]]) -> None:
        """A reactor runs only once, so this does too."""
        endings: list[Exception | None] = []

        async def start(spider: Spider) -> AsyncIterator[Any]:
            try:
                if not (run := runtime_of(spider.crawler)):
                    raise BadInput("scrapy_rep.RepMiddleware is off in DOWNLOADER_MIDDLEWARES")
                await work(spider.crawler, run)
                endings.append(None)
            except Interrupted:
                pass
            except Exception as error:
                endings.append(error)
            return
            yield

        self._spider_class.start = start
        settings = self._crawl_settings()
        # The plan itself says what was refused, and what failed.
        settings.set("LOG_LEVEL", "CRITICAL", _BELOW_THE_COMMAND_LINE)
        if failures := run_crawl(self._spider_class, settings):
            raise BadInput(f"could not fetch robots.txt: {failures[0].getErrorMessage()}")
        if not endings:
            raise KeyboardInterrupt
        if endings[0]:
            raise endings[0]


def is_offsite(crawler: Crawler, target: Target) -> bool:
    return neighbours.is_offsite(crawler, Request(target.origin))


async def rules_of(run: Runtime, target: Target) -> Snapshot:
    """The crawl's own copy, fetched if there is none yet."""
    request = Request(target.origin)
    return (await run.sites.look_up(request, target, any_copy=True, is_page=False))[1]


class Fetches(Generic[_T]):
    """Fetches that run side by side, while their results are worked on one at a time."""

    def __init__(self, lifetime: Lifetime, at_once: int) -> None:
        self._lifetime, self._at_once = lifetime, at_once
        self._done: deque[Task[_T]] = deque()
        self._changed = Event()
        self._breathed_at = monotonic()
        self.pending = 0

    @property
    def has_room(self) -> bool:
        return self.pending < self._at_once

    @property
    def has_result(self) -> bool:
        return bool(self._done)

    def start(self, fetch: Coroutine[Any, Any, _T]) -> None:
        self.pending += 1
        task = Task(fetch)

        def finish() -> None:
            self._done.append(task)
            self._changed.fire()

        task.done.subscribe(finish)

    async def next(self) -> _T:
        if not self._done:
            self._changed = Event()
            await self._lifetime.wait(self._changed)
        if self._lifetime.closing:
            raise Interrupted
        self.pending -= 1
        return self._done.popleft().result()

    @property
    def is_starved(self) -> bool:
        """Whether the work has held the event loop for long enough. The others could time out."""
        return monotonic() > self._breathed_at + _SLICE

    async def breathe(self) -> None:
        await self._lifetime.wait(timeout=0)
        if self._lifetime.closing:
            raise Interrupted
        self._breathed_at = monotonic()
