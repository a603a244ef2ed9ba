"""Fails by name when Scrapy changes something that _internals.py or _queue.py relies on."""

import subprocess
import sys
from operator import attrgetter

import pytest

import scrapy_rep

from .crawling import Probe, crawl

ON_THE_ENGINE = [
    "_slot.closing",
    "_slot.nextcall.schedule",
    "close_spider_async",
    "download_async",
    "downloader._process_queue",
    "downloader.active",
    "downloader.total_concurrency",
    "downloader.fetch",
    "downloader.get_slot_key",
    "downloader.handlers.download_request_async",
    "downloader.middleware._get_mwlist_from_settings",
    "_slot.scheduler.mqs.pqueues",
    "_slot.scheduler.mqs.pqfactory",
]
ON_A_SLOT = ["active", "close", "concurrency", "delay"]
ON_A_QUEUE = ["curprio", "queues", "key", "_start_queues", "_update_curprio"]


class Inspector(Probe):
    def parse(self, response):
        engine = self.crawler.engine
        slot = engine.downloader.slots["127.0.0.1"]
        jitter = "jitter" if hasattr(slot, "jitter") else "randomize_delay"
        queue = engine._slot.scheduler.mqs.pqfactory("key")
        for owner, names in (
            (engine, ON_THE_ENGINE),
            (slot, [*ON_A_SLOT, jitter]),
            (queue, ON_A_QUEUE),
        ):
            for name in names:
                attrgetter(name)(owner)
        self.notes.append(type(engine._slot.scheduler.mqs).__name__)


def test_what_we_use_is_there(serve):
    assert crawl([serve().url()], spider=Inspector).notes == ["RepPriorityQueue"]


def imported_after(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_the_engine_imports_no_scrapy():
    modules = imported_after("from scrapy_rep import RobotsTxt; RobotsTxt.parse('')")
    assert not {"scrapy", "twisted"} & set(modules)


def test_the_command_is_cheap_to_import():
    modules = imported_after("import scrapy_rep.commands")
    ours = [name for name in modules if name.startswith("scrapy_rep")]
    assert sorted(ours) == ["scrapy_rep", "scrapy_rep.commands", "scrapy_rep.signals"]


def test_the_public_names():
    assert all(getattr(scrapy_rep, name) for name in scrapy_rep.__all__)
    with pytest.raises(AttributeError):
        scrapy_rep.Policy  # noqa: B018
