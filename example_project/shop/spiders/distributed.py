import os
from collections.abc import AsyncIterator
from time import monotonic

from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider

from . import defaults

REDIS_URL = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379/0")
IDLE_SECONDS = 6  # an idle worker looks at the queue every five


class DistributedSpider(defaults.DefaultsSpider):
    """Start it several times: scrapy-redis shares the queue, and scrapy-rep the site's pace."""

    name = "distributed"
    custom_settings = {
        "REP_REDIS_URL": REDIS_URL,
        "REDIS_URL": REDIS_URL,
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,  # or the first worker to close empties the shared queue
        "CONCURRENT_REQUESTS": 2,  # or one worker takes the whole queue to wait with it
    }

    async def start(self) -> AsyncIterator[Request]:
        self.busy()
        self.crawler.signals.connect(self.busy, signals.response_received)
        self.crawler.signals.connect(self.idle, signals.spider_idle)
        async for request in super().start():
            yield request

    def busy(self) -> None:
        self.last_busy = monotonic()

    def idle(self) -> None:
        """An empty queue is not the end while another worker may be about to fill it."""
        if monotonic() - self.last_busy < IDLE_SECONDS:
            raise DontCloseSpider
