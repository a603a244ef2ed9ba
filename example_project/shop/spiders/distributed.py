import os

from . import defaults

REDIS_URL = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379/0")


class DistributedSpider(defaults.DefaultsSpider):
    """Start it several times: the workers share one queue, and the site's pace."""

    name = "distributed"
    custom_settings = {
        "REDIS_URL": REDIS_URL,
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "SCHEDULER_QUEUE_CLASS": "scrapy_rep.RepRedisQueue",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,  # or the first worker to close empties the shared queue
    }
