"""The few requests that a worker has claimed and not yet given to the engine."""

from collections.abc import Iterator

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.squeues import FifoMemoryQueue

from ..driver import RequestTicket
from ..queue import RepPriorityQueue
from ..stored_queue import StoredQueue


class Buffer(RepPriorityQueue):
    """They pass through the frontier just as in a crawl of one process."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler, FifoMemoryQueue, "")
        self.frontier = self._frontier
        self._ready.is_whole = False
        self._stats = ["scheduler/dequeued/redis", "scheduler/enqueued/redis"]
        self.turns_are_coming = False
        """In Redis, hosts wait for their turn."""

    def _others_wait(self) -> bool:
        return self.turns_are_coming or super()._others_wait()

    @property
    def ready_queues(self) -> int:
        return len(self._queues) - self._frontier.waiters.snoozed

    def ticket_of(self, request: Request) -> RequestTicket | None:
        return self._run.driver.tickets.get(request) if self._run else None

    def snoozed(self) -> list[StoredQueue]:
        return [queue for queue in self._queues.values() if queue.line]

    def drain(self, queue: StoredQueue | None = None) -> Iterator[Request]:
        """Take out one queue's requests, or all."""
        for each in [queue] if queue else list(self._queues.values()):
            self._tell(self._frontier.withdrawn, each)
            while each.size:
                self._size -= 1
                if request := each.take():
                    yield request
            self._settle(each)
