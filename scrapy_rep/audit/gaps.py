"""The gaps between requests to each host, over all the crawls that read one clock."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from .findings import Gap
from .scratch import scratch

TOLERANCE = 0.002
"""Stores keep time in milliseconds."""


class Visit(NamedTuple):
    host: str
    clock: str
    at: float
    delay: float
    """The one in force for it, as far as its crawl knew."""
    is_dry_run: bool
    crawl: int
    line: int
    answered_at: float | None = None


class Gaps:
    """Crawls are read one after another, so their visits are put in order on disk."""

    def __init__(self) -> None:
        self._database = scratch(f"CREATE TABLE visits ({', '.join(Visit._fields)})")

    def add(self, visit: Visit) -> None:
        self._database.execute("INSERT INTO visits VALUES (?, ?, ?, ?, ?, ?, ?, ?)", visit)

    def all(self) -> Iterator[Gap]:
        self._database.execute("CREATE INDEX in_order ON visits (host, clock, at)")
        return _gaps(self._database.execute("SELECT * FROM visits ORDER BY host, clock, at"))

    def of(self, host: str) -> Iterator[Gap]:
        query = "SELECT * FROM visits WHERE host = ? ORDER BY clock, at"
        return _gaps(self._database.execute(query, (host,)))

    def close(self) -> None:
        self._database.close()


def _gaps(rows: Iterable[tuple[object, ...]]) -> Iterator[Gap]:
    for _, visits in groupby(map(Visit._make, rows), lambda visit: visit[:2]):
        last = paced = None
        own: dict[int, Visit] = {}
        for visit in visits:
            if last:
                yield _gap(visit, last, paced, own.get(visit.crawl))
            last = own[visit.crawl] = visit
            if visit.delay and not visit.is_dry_run:
                paced = visit


def _gap(visit: Visit, last: Visit, paced: Visit | None, own: Visit | None) -> Gap:
    """*paced* is the last visit under a delay, and *own* the last by the same crawl."""
    bounds: list[tuple[Visit, float]] = []
    if visit.delay and visit.is_dry_run:
        bounds.append((last, visit.delay))
    elif visit.delay:
        if paced:
            bounds.append((paced, min(paced.delay, visit.delay)))
        # One from before the delay was known, as for robots.txt, counts once it is answered.
        if own and not own.delay and own.answered_at is not None and own.answered_at <= visit.at:
            bounds.append((own, visit.delay))
    before, delay = max(bounds, key=lambda bound: bound[0].at + bound[1], default=(last, 0.0))
    seconds = visit.at - before.at
    if delay:
        is_short = seconds < delay - TOLERANCE
    else:
        is_short = bool(paced and visit.at - paced.at < paced.delay - TOLERANCE)
    return Gap(
        visit.host,
        seconds,
        delay,
        is_short,
        bool(visit.is_dry_run),
        visit.crawl,
        visit.line,
        before.crawl,
    )
