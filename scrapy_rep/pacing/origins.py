"""The origins that the crawl works on, and which of them keep their rules in memory."""

from collections import OrderedDict
from math import inf
from typing import Any

from .lines import Line, Wait
from .ticket import Ticket

MIN_BYTES = 96 * 2**20
BYTES_AN_ORIGIN = 12 * 2**10
_ALWAYS_IDLE = 100


class Origin(Line):
    """Its line waits for robots.txt or for opening time."""

    __slots__ = (
        "closed",
        "host",
        "is_paced",
        "is_used",
        "opener",
        "opens_at",
        "samples",
        "site",
        "users",
        "weight",
    )

    def __init__(self, name: str, host: str) -> None:
        super().__init__(name)
        self.host = host
        self.site: Any = None
        """The crawl's own record, which is dropped with the rules."""
        self.weight = 0
        """The bytes that its rules take; 0 while they are unknown."""
        self.users = 0
        """Its queues, tickets and loads."""
        self.closed: Wait | None = None
        self.opens_at = inf
        self.opener: Ticket | None = None
        """The others stay behind this one until it is known what they have to wait for."""
        self.samples = 0
        """How many more may go as far, to show their proxy."""
        self.is_used = False
        """These rules have decided a request. Until then they stay, or nothing might ever move."""
        self.is_paced = False
        """They have allowed one. Until then its queues skip the delay, so bans come at once."""


class Origins:
    """Rules are kept for *size* origins, the least recently used going first.

    Those with requests waiting stay beyond that, up to a bound in bytes.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.max_bytes = max(MIN_BYTES, size * BYTES_AN_ORIGIN)
        self.bytes = 0
        self.has_overflowed = False
        self.by_name: dict[str, Origin] = {}
        self._idle: OrderedDict[Origin, None] = OrderedDict()
        self._working: dict[Origin, None] = {}

    @property
    def working(self) -> int:
        return len(self._working)

    @property
    def is_full(self) -> bool:
        return len(self._working) + len(self._idle) >= self.size

    @property
    def can_stretch(self) -> bool:
        return bool(self._idle) or self.bytes < 0.9 * self.max_bytes

    def use(self, name: str, host: str) -> Origin:
        origin = self.by_name.get(name) or self.by_name.setdefault(name, Origin(name, host))
        origin.users += 1
        if origin.users == 1 and origin.weight:
            self._working[origin] = self._idle.pop(origin)
        return origin

    def release(self, origin: Origin) -> None:
        origin.users -= 1
        if origin.users:
            return
        if origin.weight:
            self._idle[origin] = self._working.pop(origin)
            self._trim()
        else:
            del self.by_name[origin.name]

    def store(self, origin: Origin, weight: int) -> None:
        self.bytes += weight - origin.weight
        origin.weight, self._working[origin] = weight, None
        origin.is_used = origin.is_paced = False
        self._trim()

    def _trim(self) -> None:
        # Some stay whatever else is held: a site is idle between a page and its links.
        room = max(self.size - len(self._working), min(self.size, _ALWAYS_IDLE))
        while len(self._idle) > room:
            self._evict(next(iter(self._idle)))
        while self.bytes > self.max_bytes:
            spare = (origin for origin in self._working if origin.is_used and not origin.closed)
            victim = next(iter(self._idle), None) or max(spare, key=_weight, default=None)
            if not victim:
                return
            self._evict(victim)

    def _evict(self, origin: Origin) -> None:
        self.has_overflowed = True
        self.bytes -= origin.weight
        origin.weight, origin.site = 0, None
        if origin.users:
            del self._working[origin]
        else:
            del self._idle[origin], self.by_name[origin.name]


def _weight(origin: Origin) -> int:
    return origin.weight
