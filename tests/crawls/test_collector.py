"""What a crawl of many origins does to Python's garbage collector."""

import gc
import weakref

import pytest
from scrapy import signals

from scrapy_rep.crawl import collector

from ..crawling import Probe, crawl


class Cycle:
    def __init__(self):
        self.me = self


def is_frozen(value):
    return not any(found is value for found in gc.get_objects())


class Watching(Probe):
    """Notes for each page whether an object from the start is frozen, and at last whether it is."""

    share = collector.SHARE

    def __init__(self, before=gc.unfreeze, **kwargs):
        super().__init__(**kwargs)
        before()
        collector.MANY_ORIGINS, collector.SHARE = 3, self.share
        self.old = Cycle()

    def parse(self, response):
        self.notes.append(is_frozen(self.old))
        return super().parse(response)

    def closed(self, reason):
        self.crawler.signals.connect(self.stopped, signals.engine_stopped)

    def stopped(self):
        self.notes.append(is_frozen(self.old))


def visits(serve, origins):
    """The last page comes more than a beat after all the origins are known."""
    sites = [serve(host=f"h{n}.test") for n in range(origins - 1)]
    return [site.url() for site in (*sites, serve("Crawl-delay: 0.7"))]


def switched_off():
    gc.unfreeze()
    gc.disable()


@pytest.mark.parametrize(
    ("origins", "settings", "before", "frozen"),
    [
        (3, {}, gc.unfreeze, True),
        (2, {}, gc.unfreeze, False),
        (3, {"REP_GC_FREEZE": False}, gc.unfreeze, False),
        (3, {}, switched_off, False),
        (3, {}, gc.freeze, False),
    ],
    ids=["many", "few", "setting", "collector off", "the program's own freeze"],
)
def test_old_objects_are_frozen_only_while_many_origins_are_held(
    serve, origins, settings, before, frozen
):
    result = crawl(visits(serve, origins), settings, Watching, before=before)
    assert len(result.pages) == origins
    assert result.notes[-2:] == [frozen, False]


class Dropping(Watching):
    share = 1e6

    def parse(self, response):
        if response.url.endswith("/drop"):
            self.notes.append(is_frozen(self.old))
            self.dropped, self.old = weakref.ref(self.old), Cycle()
        elif response.url.endswith("/look"):
            gc.collect()
            self.notes.append(self.dropped() is None)


def test_a_frozen_cycle_is_freed_while_the_crawl_goes_on(serve):
    *others, slow = visits(serve, 3)
    last = {"url": slow + "look", "priority": -1}
    assert crawl([*others, slow + "drop", last], {}, Dropping).notes == [True, True, False]
