"""The URLs, kept on disk until their site's robots.txt is at hand."""

from collections.abc import Iterator
from hashlib import blake2b

from ...audit.scratch import scratch

GIVEN, FETCHED = 1, 2

_CACHE_KIB = 32_000
_SCHEMA = """
CREATE TABLE urls (site INTEGER, url TEXT);
CREATE INDEX by_site ON urls (site);
CREATE TABLE pages (fingerprint INTEGER PRIMARY KEY, marks INTEGER);
"""


class Spool:
    def __init__(self) -> None:
        self._database = scratch(_SCHEMA, _CACHE_KIB)
        self.size = 0

    def add(self, site: int, url: str) -> None:
        self._database.execute("INSERT INTO urls VALUES (?, ?)", (site, url))
        self.size += 1

    def urls(self, site: int) -> Iterator[str]:
        query = "SELECT url FROM urls WHERE site = ? ORDER BY rowid"
        return (url for (url,) in self._database.execute(query, (site,)))

    def mark(self, fingerprint: bytes, marks: int) -> int:
        """Add to a page's marks, and return those that it had."""
        key = int.from_bytes(blake2b(fingerprint, digest_size=8).digest(), "big", signed=True)
        execute = self._database.execute
        if execute("INSERT OR IGNORE INTO pages VALUES (?, ?)", (key, marks)).rowcount:
            return 0
        had: int = execute("SELECT marks FROM pages WHERE fingerprint = ?", (key,)).fetchone()[0]
        if marks & ~had:
            execute("UPDATE pages SET marks = ? WHERE fingerprint = ?", (had | marks, key))
        return had

    def close(self) -> None:
        self._database.close()
