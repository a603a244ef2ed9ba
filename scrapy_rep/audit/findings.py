"""What reading a trail can turn up."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from ..policy.judgement import Judged
from .format import CrawlFiles

Record = dict[str, Any]


class Problem(NamedTuple):
    where: str
    message: str


class UnreadableTrail(Exception):
    pass


class Disagreement(Exception):
    """A record says what the rest of the trail does not bear out."""


@dataclass(slots=True)
class Crawl:
    """One crawl's part of a folder. It is complete once its records have been read."""

    name: str
    files: CrawlFiles
    is_chained: bool
    """It is of version 2: it has traffic, and hashes."""
    spider: str | None = None
    clock: str = ""
    began: str | None = None
    ended: str | None = None
    """The time of its last record."""
    reason: str | None = None
    """Why it closed; None if the trail does not get that far."""
    last_hash: str | None = None
    torn: tuple[str, ...] = ()
    """Where a file ends in part of a record, as after ``kill -9`` or a full disk."""

    @property
    def is_unfinished(self) -> bool:
        return self.is_chained and self.reason is None


class Gap(NamedTuple):
    """The time between a request to a host and an earlier one."""

    host: str
    seconds: float
    delay: float
    """What it had to be; 0 where no delay was known for both."""
    is_short: bool
    """With no *delay*: it is under the one that was kept before."""
    is_dry_run: bool
    crawl: int
    line: int
    other_crawl: int


class How(Enum):
    """How a crawl came by a page."""

    SENT = auto()
    STRAY = auto()
    """It was sent with no decision, and with no robots.txt at hand to judge it by."""
    CACHED = auto()
    LANDED = auto()
    """A browser or an API followed a redirect to it."""
    ALLOWED = auto()
    """That is all that version 1 knows."""


class Witness:
    """Is told what a trail holds, as that is checked."""

    def decided(self, record: Record, judged: Judged) -> None:
        """*judged* has no decision for an exempt request."""

    def obtained(self, url: str, robot: str, judged: Judged | None, how: How) -> None:
        pass

    def happened(self, record: Record) -> None:
        """Any other record. An answer has the ``url`` and ``document`` of its request."""

    def measured(self, gap: Gap) -> None:
        pass
