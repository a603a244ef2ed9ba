"""Keeps what thousands of origins hold out of most of Python's garbage collections.

A full collection walks nearly 200 objects for every waiting host, most of them Scrapy's, and beside
10,000 hosts the collections take a quarter of the CPU. So the objects that outlive a collection are
frozen. A frozen object is still freed with its last reference; only a cycle that has one in it
waits for the next thaw.
"""

import gc
from time import process_time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .runtime import Runtime

MANY_ORIGINS = 1000
SHARE = 0.02
"""Of the process's CPU, for the collections that thaw everything."""

_BUILT_IN = 1000
"""Python 3.12 starts with a few hundred objects frozen."""


class Collector:
    """There is one, as there is one heap however many crawls a process runs."""

    def __init__(self) -> None:
        self._users: set[object] = set()
        self._due = 0.0

    def tend(self, crawl: object, origins: int) -> None:
        if origins < MANY_ORIGINS and crawl not in self._users:
            return
        if (started := process_time()) < self._due:
            return
        if not _is_running():
            self.leave(crawl)
        elif self._users or gc.get_freeze_count() < _BUILT_IN:
            self._users.add(crawl)
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            gc.collect()  # or Python would space its own by the size that the heap had
        self._due = started + (process_time() - started) / SHARE

    def leave(self, crawl: object) -> None:
        if crawl in self._users:
            gc.unfreeze()
            self._users, self._due = set(), 0.0


def _is_running() -> bool:
    """PyPy's collector cannot freeze, and counts as off."""
    return hasattr(gc, "freeze") and gc.isenabled() and gc.get_threshold()[0] > 0


COLLECTOR = Collector()


def freeze_during(run: "Runtime") -> None:
    def tend() -> None:
        COLLECTOR.tend(run, len(run.pacer.origins.by_name))

    run.events.started.append(lambda: run.lifetime.every(0.5, tend))
    run.events.closed.append(lambda reason: COLLECTOR.leave(run))
