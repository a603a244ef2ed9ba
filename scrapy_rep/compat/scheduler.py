"""What a queue under scrapy-redis's scheduler needs of the engine and of that scheduler."""

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from . import require


def is_opening(crawler: Any) -> bool:
    """Whether a crawl's scheduler is making its queue just now."""
    try:
        engine = crawler.engine
    except (AttributeError, RuntimeError):
        return False
    if not engine or not engine.spider:
        return False
    require(engine, ["_slot.scheduler"])
    return not hasattr(engine._slot.scheduler, "queue")


class SchedulerSeam:
    def __init__(self, crawler: Crawler) -> None:
        engine: Any = crawler.engine
        require(engine, ["_slot.nextcall.schedule", "_slot.remove_request"])
        self._slot = engine._slot
        self.scheduler: Any = engine._slot.scheduler

    def watch_ends(self, on_end: Callable[[Request], None]) -> None:
        """A request ends when its download has, and all that its callback gave is dealt with."""
        remove_request = self._slot.remove_request

        def remove(request: Request) -> None:
            on_end(request)
            remove_request(request)

        self._slot.remove_request = remove

    def idle_when(self, is_all_put_off: Callable[[], bool]) -> None:
        is_pending = self.scheduler.has_pending_requests
        self.scheduler.has_pending_requests = lambda: is_pending() and not is_all_put_off()

    def wake(self) -> None:
        if not self._slot.closing:
            self._slot.nextcall.schedule()
