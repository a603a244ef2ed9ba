"""Counts by site, for any number of sites and topics, in bounded memory."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..scratch import scratch

_BYTES_IN_MEMORY = 48 * 2**20
_BYTES_AN_ENTRY = 330

_SCHEMA = """
CREATE TABLE tally (site, topic, what, count, low, high, PRIMARY KEY (site, topic, what))
WITHOUT ROWID
"""
_ADD = """
INSERT INTO tally VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (site, topic, what) DO UPDATE SET
count = count + excluded.count, low = min(low, excluded.low), high = max(high, excluded.high)
"""


class Row(NamedTuple):
    what: list[Any]
    times: int
    low: Any
    high: Any
    """The least and the greatest of the values that came with it."""


def values_by_name(rows: list[Row]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, value in (row.what for row in rows):
        found.setdefault(name, []).append(value)
    return found


class Tally:
    def __init__(self) -> None:
        self.database = scratch(_SCHEMA)
        self._recent: dict[tuple[object, ...], list[Any]] = {}
        self._size = 0

    def add(self, site: str, topic: str, *what: object, by: int = 1, value: Any = 0) -> None:
        key = (site, topic, *what)
        if entry := self._recent.get(key):
            entry[0] += by
            if value < entry[1]:
                entry[1] = value
            elif value > entry[2]:
                entry[2] = value
            return
        self._recent[key] = [by, value, value]
        self._size += _BYTES_AN_ENTRY + sum(len(p) for p in (*what, value) if isinstance(p, str))
        if self._size > _BYTES_IN_MEMORY:
            self.flush()

    def flush(self) -> None:
        rows = ((*key[:2], json.dumps(key[2:]), *entry) for key, entry in self._recent.items())
        self.database.executemany(_ADD, rows)
        self._recent, self._size = {}, 0

    def rows(self, site: str, topic: str, limit: int = -1) -> list[Row]:
        """The commonest first."""
        query = "SELECT what, count, low, high FROM tally WHERE site = ? AND topic = ?"
        return list(self._rows(f"{query} ORDER BY count DESC, what LIMIT ?", site, topic, limit))

    def kinds(self, site: str, topic: str) -> int:
        query = "SELECT count(*) FROM tally WHERE site = ? AND topic = ?"
        return int(self.database.execute(query, (site, topic)).fetchone()[0])

    def totals(self, topic: str) -> list[Row]:
        """Over all sites."""
        query = "SELECT what, sum(count), min(low), max(high) FROM tally WHERE topic = ?"
        return list(self._rows(f"{query} GROUP BY what ORDER BY 2 DESC, what LIMIT 100", topic))

    def sites_with(self, topic: str) -> int:
        query = "SELECT count(DISTINCT site) FROM tally WHERE topic = ?"
        return int(self.database.execute(query, (topic,)).fetchone()[0])

    def ranked(self, topic: str, first: str) -> Iterator[str]:
        """The sites that have *topic*: those with the topic *first*, and then by their count."""
        query = """
        SELECT site FROM tally WHERE topic IN (?1, ?2) GROUP BY site HAVING max(topic = ?1)
        ORDER BY max(topic = ?2) DESC, sum(count) DESC, site
        """
        return (site for (site,) in self.database.execute(query, (topic, first)))

    def _rows(self, query: str, *values: object) -> Iterator[Row]:
        for what, *rest in self.database.execute(query, values):
            yield Row(json.loads(what), *rest)

    def close(self) -> None:
        self.database.close()
