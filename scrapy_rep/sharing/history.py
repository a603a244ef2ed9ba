"""The versions that an origin's robots.txt has had."""

import sqlite3
import zlib
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from .database import FILE, check_format
from .interface import Saw

KEPT_FOR = 400 * 86400.0
"""Seconds after a version was last seen."""
MAX_VERSIONS = 50


class Version(NamedTuple):
    first_seen: float
    last_seen: float
    status: int
    body: bytes


def note(connection: sqlite3.Connection, saw: Saw) -> None:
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


def read(folder: Path, key: str) -> list[Version]:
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
