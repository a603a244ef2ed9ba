"""One crawl that looks at itself: ``python -m benchmarks.footprint_crawl JSON``. It prints JSON.

It imports neither the plugin nor another benchmark, so the crawl alone decides what is imported.
"""

import json
import sys
import threading
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from types import FrameType
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import Response

QUEUED = 64
"""Requests that are queued or under way at any time, as in the benchmark of CPU time."""
POOL_THREADS = ("MainThread", "PoolThread-", "asyncio_")
"""Threads that plain Scrapy has too."""


class Tracer:
    """Counts bytecode instructions, and calls by file. Resuming a coroutine is not a call."""

    def __init__(self) -> None:
        self.instructions = 0
        self.calls: Counter[str] = Counter()

    def start(self) -> None:
        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before settrace
        sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        self.calls[frame.f_code.co_filename] += frame.f_trace is None
        frame.f_trace = self._on_event  # Python 3.13 needs this before f_trace_opcodes
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Any:
        self.instructions += event == "opcode"
        return self._on_event


def replaced_methods(engine: Any) -> list[str]:
    """The attributes of Scrapy's objects that shadow a method of their class."""
    downloader = engine.downloader
    parts = {
        "engine": engine,
        "engine._slot": engine._slot,
        "scheduler": engine._slot.scheduler,
        "downloader": downloader,
        "downloader.middleware": downloader.middleware,
        "downloader.handlers": downloader.handlers,
        **{f"{scheme} handler": it for scheme, it in downloader.handlers._handlers.items()},
        "scraper": engine.scraper,
        "scraper.slot": engine.scraper.slot,
    }
    return [
        f"{label}.{name}"
        for label, part in parts.items()
        for name in getattr(part, "__dict__", ())
        if callable(getattr(type(part), name, None))
    ]


class Footprint(Spider):
    """Fetches *pages* pages of *origin*, and traces those between the two numbers in *traced*."""

    name = "footprint"
    origin: str
    pages: int
    traced: tuple[int, int] = (0, 0)
    result: dict[str, Any] = {}

    async def start(self) -> AsyncIterator[Request]:
        self.seen, self.tracer = 0, Tracer()
        for number in range(min(self.pages, QUEUED)):
            yield self.request(number)

    def request(self, number: int) -> Request:
        url = f"{self.origin}/stories/2020/story-{number}.html"
        return Request(url, cb_kwargs={"number": number})

    def parse(self, response: Response, number: int) -> Iterator[Request]:
        self.seen += 1
        if self.seen == self.traced[0]:
            self.tracer.start()
        elif self.seen == self.traced[1]:
            sys.settrace(None)
        if self.seen == self.pages:
            names = [thread.name for thread in threading.enumerate()]
            self.result.update(
                threads=[name for name in names if not name.startswith(POOL_THREADS)],
                replaced=replaced_methods(self.crawler.engine),
                instructions=self.tracer.instructions,
                calls=self.tracer.calls,
            )
        if number + QUEUED < self.pages:
            yield self.request(number + QUEUED)


if __name__ == "__main__":
    settings, arguments = json.loads(sys.argv[1])
    quiet = {"LOG_LEVEL": "ERROR", "TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}
    process = AsyncCrawlerProcess({**quiet, "HTTPPROXY_ENABLED": False, **settings})
    process.crawl(Footprint, **arguments)
    process.start()
    ours = [it for name, it in sys.modules.items() if name.partition(".")[0] == "scrapy_rep"]
    print(json.dumps({**Footprint.result, "imported": [module.__file__ for module in ours]}))
