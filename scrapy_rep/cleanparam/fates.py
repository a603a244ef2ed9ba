"""What became of the URLs that requests may be merged into, by fingerprint.

Nothing depends on this record but speed: a fate that is unknown is found out again.
"""

import struct
from contextlib import suppress
from enum import Enum
from pathlib import Path

_RECORD = struct.Struct(">cQ")
_BORROWED, _RETURNED, _FORGOTTEN = b"+", b"-", b"?"


class Fate(Enum):
    PAGE = b"P"
    NO_PAGE = b"N"
    BUSY = b"B"
    """It answered 408 or 429, and nobody is trying it now."""


class Fates:
    """It grows with the dupefilter, and like that one is kept in ``JOBDIR``."""

    def __init__(self, jobdir: str | None) -> None:
        self._fates: dict[int, Fate] = {}
        self.borrowed: set[int] = set()
        """The dupefilter has seen these only because we moved a request there."""
        self._path = Path(jobdir, "scrapy-rep-fates.v1") if jobdir else None
        self._unsaved = bytearray()
        if self._path and self._path.exists():
            data = self._path.read_bytes()
            with suppress(ValueError):  # what follows damage is unknown
                for mark, key in _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size]):
                    self._apply(mark, key)

    def get(self, key: int) -> Fate | None:
        return self._fates.get(key)

    def set(self, key: int, fate: Fate | None) -> None:
        if self._fates.get(key) not in (fate, Fate.PAGE):
            self._note(fate.value if fate else _FORGOTTEN, key)

    def borrow(self, key: int, is_borrowed: bool = True) -> None:
        if is_borrowed != (key in self.borrowed):
            self._note(_BORROWED if is_borrowed else _RETURNED, key)

    def _note(self, mark: bytes, key: int) -> None:
        self._apply(mark, key)
        if self._path:
            self._unsaved += _RECORD.pack(mark, key)

    def _apply(self, mark: bytes, key: int) -> None:
        if mark == _BORROWED:
            self.borrowed.add(key)
        elif mark == _FORGOTTEN:
            self._fates.pop(key, None)
        elif mark != _RETURNED:
            self._fates[key] = Fate(mark)
        if mark in (_RETURNED, Fate.PAGE.value):
            self.borrowed.discard(key)

    def save(self) -> None:
        """Call at the end, when Scrapy saves its queues. A failure costs only duplicates."""
        if self._path and self._unsaved:
            with suppress(OSError), self._path.open("ab") as file:
                file.truncate(file.tell() - file.tell() % _RECORD.size)
                file.write(self._unsaved)
