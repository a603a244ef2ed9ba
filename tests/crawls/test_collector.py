"""What a crawl of many origins does to Python's garbage collector."""

import gc
import weakref

import pytest
from scrapy import signals

from scrapy_rep import gc_freeze as collector

from ..crawling import Probe, crawl

ON = {"REP_GC_FREEZE": True}


class Cycle:
    def __init__(self):
        self.me = self


def is_frozen(value):
    return not any(found is value for found in gc.get_objects())


class Watching(Probe):
    """Notes for each page whether an object from the start is frozen.

    The last note is whether one is, once the crawl is over, that is older than *before*.
    """

    share = collector.SHARE

    def __init__(self, before=gc.unfreeze, **kwargs):
        super().__init__(**kwargs)
        collector.MANY_ORIGINS, collector.SHARE = 3, self.share
        self.older = Cycle()
        before()
        self.old = Cycle()

    def parse(self, response):
        self.notes.append(is_frozen(self.old))
        return super().parse(response)

    def closed(self, reason):
        self.crawler.signals.connect(self.stopped, signals.engine_stopped)

    def stopped(self):
        self.notes.append(is_frozen(self.older))


def visits(serve, origins, last="slow.test"):
    """The last page comes more than a beat after all the origins are known."""
    sites = [serve(host=f"h{n}.test") for n in range(origins - 1)]
    return [site.url() for site in (*sites, serve("Crawl-delay: 0.7", host=last))]


def switched_off():
    gc.unfreeze()
    gc.disable()


def no_threshold():
    gc.unfreeze()
    gc.set_threshold(0)


@pytest.mark.parametrize(
    ("origins", "settings", "before", "frozen"),
    [
        (3, ON, gc.unfreeze, True),
        (2, ON, gc.unfreeze, False),
        (3, {}, gc.unfreeze, False),
        (3, ON, switched_off, False),
        (3, ON, no_threshold, False),
        (3, ON, gc.freeze, False),
    ],
    ids=["many", "few", "by default", "collector off", "no threshold", "the program's own freeze"],
)
def test_old_objects_are_frozen_only_in_a_crawl_of_many_origins(
    serve, origins, settings, before, frozen
):
    result = crawl(visits(serve, origins), settings, Watching, before=before)
    assert len(result.pages) == origins
    assert result.notes[-2:] == [frozen, before is gc.freeze]


class Dropping(Watching):
    share = 1e6

    def parse(self, response):
        if response.url.endswith("/drop"):
            self.notes.append(is_frozen(self.old))
            self.dropped, self.old = weakref.ref(self.old), Cycle()
            collector.MANY_ORIGINS = self.then_many
        elif response.url.endswith("/look"):
            gc.collect()
            self.notes.append(self.dropped() is None)


@pytest.mark.parametrize("then_many", [3, 100], ids=["as many origins", "too few by now"])
def test_a_frozen_cycle_is_freed_while_the_crawl_goes_on(serve, then_many):
    *others, slow = visits(serve, 3)
    last = {"url": slow + "look", "priority": -1}
    result = crawl([*others, slow + "drop", last], ON, Dropping, then_many=then_many)
    assert result.notes == [True, True, False]


def test_a_crawl_keeps_its_freeze_when_another_in_the_process_ends(serve):
    """The longer one's last page comes more than a beat after the other has closed."""
    short, long = visits(serve, 3), visits(serve, 3, "other.test")
    later = (ON, {"requests": long, "then": [long[-1] + str(n) for n in range(3)]})
    [other] = crawl(short, ON, Watching, beside=[later]).others
    assert other.notes[-2:] == [True, False]
