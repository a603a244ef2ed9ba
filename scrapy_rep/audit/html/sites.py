"""What the report says of one site."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from ...policy.outcome import Document
from ..checker import TrailChecker
from ..findings import Disagreement
from ..sites import site_of
from .chart import Chart, chart
from .listing import Listing, Mark, listing
from .tally import Row, Tally, values_by_name

MAX_ROWS = 12
MAX_VERSIONS = 3

_MAX_MARKS = 100_000


class File(NamedTuple):
    """One version of robots.txt or tdmrep.json, or one way of not getting it."""

    name: str
    access: str
    digest: str | None
    status: int | None
    decisions: int
    copies: list[Row]
    """Where it came from, and the first and last time that it was fetched."""
    listing: Listing | None
    is_lost: bool


class Site:
    """Everything is looked up when it is asked for, so a row of a table costs little."""

    def __init__(self, origin: str, tally: Tally, checker: TrailChecker) -> None:
        self.origin, self.host = origin, site_of(origin)[1]
        self._tally, self._checker = tally, checker

    def rows(self, topic: str) -> list[Row]:
        return self._tally.rows(self.origin, topic, MAX_ROWS)

    def more(self, topic: str) -> int:
        """How many kinds :meth:`rows` leaves out."""
        return max(self._tally.kinds(self.origin, topic) - MAX_ROWS, 0)

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter({row.what[0]: row.times for row in self.rows("count")})

    @cached_property
    def gaps(self) -> dict[str, Row]:
        return {row.what[0]: row for row in self._tally.rows(self.host, "gap")}

    @cached_property
    def delay(self) -> Row | None:
        return next(iter(self.rows("delay")), None)

    @property
    def settings(self) -> dict[str, list[str]]:
        """Those of the nearest name in ``REP_SITES``, which include its parents'."""
        host = self.host
        while host and not self._tally.kinds(host, "own setting"):
            host = host.partition(".")[2]
        return values_by_name(self._tally.rows(host, "own setting", 100))

    @property
    def shortest_gap(self) -> float | None:
        """Of those under a delay."""
        kinds = self.gaps.keys() & {"kept", "short", "not enforced"}
        return min((self.gaps[kind].low for kind in kinds), default=None)

    @property
    def chart(self) -> Chart | None:
        count, gaps = sum(row.times for row in self.gaps.values()), self._checker.gaps
        return chart(gaps.of(self.host), count) if gaps and count else None

    @cached_property
    def _versions(self) -> list[Row]:
        return self._tally.rows(self.origin, "file", 1000)

    @property
    def versions_left_out(self) -> int:
        return self._tally.kinds(self.origin, "file") - len(self.files)

    @cached_property
    def files(self) -> list[File]:
        return [
            self._file(document, row)
            for document in Document
            for row in [it for it in self._versions if it.what[0] == document.value][:MAX_VERSIONS]
        ]

    def _file(self, document: Document, row: Row) -> File:
        _, access, digest, status = row.what
        copies = [
            it for it in self._tally.rows(self.origin, "copy", 1000) if it.what[:4] == row.what
        ]
        shown, is_lost = None, False
        if digest:
            try:
                body = self._checker.files.body(digest, document)
                is_legacy = any(it.what == [digest] for it in self.rows("first reading"))
                shown = listing(body, self._marks(digest), is_legacy)
            except (Disagreement, ValueError):  # it is among the problems
                is_lost = True
        return File(document.file_name, access, digest, status, row.times, copies, shown, is_lost)

    def _marks(self, digest: str) -> dict[int, list[Mark]]:
        marks = defaultdict(list)
        for (of, number, role), times, example, _ in self._tally.rows(
            self.origin, "line", _MAX_MARKS
        ):
            if of == digest:
                marks[number].append(Mark(role, times, example or None))
        return marks
