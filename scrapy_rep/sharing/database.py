"""The SQLite file in ``REP_STORE_DIR``.

This module defines its format, opens it, and sets it aside when it is damaged. It also writes and
reads the history, which is the table of the versions that each origin's robots.txt has had.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from .interface import Saw

FILE = "store.sqlite3"
VERSION = 1
EXPIRING = ("leases", "documents", "snoozes")

_OURS = int.from_bytes(b"sREP", "big")
_SCHEMA = [
    *(
        f"CREATE TABLE {name} (key TEXT PRIMARY KEY, until REAL, seconds REAL, value BLOB)"
        for name in EXPIRING
    ),
    "CREATE TABLE versions (key TEXT, first_seen REAL, last_seen REAL, until REAL, digest TEXT,"
    " status INTEGER, body BLOB)",
    "CREATE INDEX versions_by_key ON versions (key, first_seen)",
    *(f"CREATE INDEX {name}_by_end ON {name} (until)" for name in (*EXPIRING, "versions")),
    f"PRAGMA application_id = {_OURS}",
    f"PRAGMA user_version = {VERSION}",
]


class OtherVersion(Exception):
    pass


def is_damage(error: Exception) -> bool:
    """Before Python 3.11 only the class and the words tell what kind of error it is."""
    return type(error) is sqlite3.DatabaseError or "no such " in str(error)


def is_passing(error: Exception) -> bool:
    return any(words in str(error) for words in ("locked", "is full", "No space", "I/O error"))


def check_format(connection: sqlite3.Connection) -> bool:
    """Return False for a database that is still empty."""
    [[owner, version, tables]] = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    )
    if owner == _OURS and version != VERSION:
        raise OtherVersion(f"it has format version {version}, and this release reads {VERSION}")
    if owner != _OURS and tables:
        raise sqlite3.DatabaseError("it is not a store of scrapy-rep")
    return bool(tables)


class Database:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._connection: sqlite3.Connection | None = None
        self._opened: int | None = None
        """The file that the connection is to. Another process may have set it aside since."""
        self._timeout = 0.0

    def _identity(self) -> int | None:
        with suppress(FileNotFoundError):
            return self.path.stat().st_ino
        return None

    def connect(self, timeout: float) -> sqlite3.Connection:
        if not self._connection or self._identity() != self._opened:
            self.close()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._alone(timeout):
                self._open(timeout)
        assert self._connection
        if timeout != self._timeout:
            self._connection.execute(f"PRAGMA busy_timeout = {timeout * 1000:.0f}")
            self._timeout = timeout
        return self._connection

    def _open(self, timeout: float) -> None:
        self._connection = connection = sqlite3.connect(
            self.path, timeout, isolation_level=None, check_same_thread=False
        )
        self._opened, self._timeout = self._identity(), timeout
        try:
            is_made = check_format(connection)
            # In this mode readers never wait, and a kill or a power cut leaves whole transactions.
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            if not is_made:
                connection.executescript(";".join(["BEGIN IMMEDIATE", *_SCHEMA, "COMMIT"]))
        except Exception as error:
            if not is_damage(error):  # closing a damaged one could delete its log
                self.close()
            raise

    @contextmanager
    def _alone(self, timeout: float) -> Iterator[None]:
        """One process at a time opens or moves the files. An empty database is a portable lock."""
        with closing(sqlite3.connect(self.path.with_name("lock"), timeout)) as lock:
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.DatabaseError as error:
                if not is_damage(error):
                    raise
            yield

    def set_aside(self, timeout: float) -> Path | None:
        """Return its new name, or None if another process has done it already."""
        aside = self.path.with_name(f"damaged-{datetime.now(timezone.utc):%Y%m%dT%H%M%S%f}-{FILE}")
        try:
            with self._alone(timeout):
                if self._identity() != self._opened:
                    return None
                for ending in ("-wal", "-shm", "-journal", ""):
                    with suppress(FileNotFoundError):
                        Path(f"{self.path}{ending}").rename(f"{aside}{ending}")
                return aside
        finally:
            self.close()

    def close(self) -> None:
        if self._connection:
            connection, self._connection = self._connection, None
            connection.close()


KEPT_FOR = 400 * 86400.0
"""Seconds after a version was last seen."""
MAX_VERSIONS = 50


class Version(NamedTuple):
    first_seen: float
    last_seen: float
    status: int
    body: bytes


def note_version(connection: sqlite3.Connection, saw: Saw) -> None:
    latest = connection.execute(
        "SELECT rowid, digest, last_seen FROM versions WHERE key = ? ORDER BY first_seen DESC",
        [saw.key],
    ).fetchone()
    if latest and latest[2] >= saw.at:
        return
    values = saw.at, saw.at + KEPT_FOR, saw.status, zlib.compress(saw.body, 1)
    if latest and latest[1] == saw.digest:
        connection.execute(
            "UPDATE versions SET last_seen = ?, until = ?, status = ?, body = ? WHERE rowid = ?",
            [*values, latest[0]],
        )
        return
    connection.execute(
        "INSERT INTO versions (last_seen, until, status, body, key, first_seen, digest)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        [*values, saw.key, saw.at, saw.digest],
    )
    if latest:
        connection.execute(
            "DELETE FROM versions WHERE rowid IN (SELECT rowid FROM versions WHERE key = ?"
            " ORDER BY first_seen DESC LIMIT -1 OFFSET ?)",
            [saw.key, MAX_VERSIONS],
        )


def read_history(folder: Path, key: str) -> list[Version]:
    """The oldest first. It changes nothing, whatever state the database is in."""
    address = f"{(folder / FILE).resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as connection:
        if not check_format(connection):
            return []
        rows = connection.execute(
            "SELECT first_seen, last_seen, status, body FROM versions WHERE key = ?"
            " ORDER BY first_seen",
            [key],
        )
        return [Version(a, b, status, zlib.decompress(body)) for a, b, status, body in rows]
