"""What became of the URLs that requests may be merged into, by fingerprint.

Nothing depends on this record but speed: an outcome that is unknown is found out again.
"""

import struct
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from pathlib import Path

from scrapy import Request

_RECORD = struct.Struct(">cQ")
_BORROWED, _RETURNED, _FORGOTTEN = b"+", b"-", b"?"


class UrlOutcome(Enum):
    PAGE = b"P"
    NO_PAGE = b"N"
    BUSY = b"B"
    """It answered 408 or 429, and nobody is trying it now."""


class Outcomes:
    """It grows with the dupefilter, and like that one is kept in ``JOBDIR``."""

    def __init__(self, jobdir: str | None) -> None:
        self._outcomes: dict[int, UrlOutcome] = {}
        self.borrowed: set[int] = set()
        """The dupefilter has seen these only because we moved a request there."""
        self._path = Path(jobdir, "scrapy-rep-fates.v1") if jobdir else None
        self._unsaved = bytearray()
        if self._path and self._path.exists():
            data = self._path.read_bytes()
            with suppress(ValueError):  # what follows damage is unknown
                for mark, key in _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size]):
                    self._apply(mark, key)

    def get(self, key: int) -> UrlOutcome | None:
        return self._outcomes.get(key)

    def set(self, key: int, outcome: UrlOutcome | None) -> None:
        if self._outcomes.get(key) not in (outcome, UrlOutcome.PAGE):
            self._note(outcome.value if outcome else _FORGOTTEN, key)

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
            self._outcomes.pop(key, None)
        elif mark != _RETURNED:
            self._outcomes[key] = UrlOutcome(mark)
        if mark in (_RETURNED, UrlOutcome.PAGE.value):
            self.borrowed.discard(key)

    def save(self) -> None:
        """Call at the end, when Scrapy saves its queues. A failure costs only duplicates."""
        if self._path and self._unsaved:
            with suppress(OSError), self._path.open("ab") as file:
                file.truncate(file.tell() - file.tell() % _RECORD.size)
                file.write(self._unsaved)


OnOutcome = Callable[[int, UrlOutcome], None]


class OutcomeExchange:
    """Tells the other workers of a fleet what became of a URL, and hears it from them.

    This one is for a crawl with no other workers.
    """

    is_shared = False
    """All outcomes are known to all workers, and the requests that wait for one are leased."""

    def tell(self, key: int, outcome: UrlOutcome) -> None:
        pass

    def ask(self, keys: list[int], on_outcome: OnOutcome) -> None:
        pass

    def patience(self, is_idle: bool) -> float | None:
        """Seconds without an outcome after which a URL is tried again, or None to go on waiting."""
        return 0 if is_idle else None

    def keep(self, request: Request, stand_in: Callable[[], Request]) -> None:
        """A request starts to wait. Should this process die, its *stand_in* is to be queued."""

    def drop(self, request: Request) -> None:
        pass

    def borrow(self, key: int, is_borrowed: bool) -> None:
        pass

    def was_borrowed(self, key: int) -> bool:
        return False
