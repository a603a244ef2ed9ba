"""The operations that a store carries out, and what each of them does.

A store holds three kinds of value, all of which expire: leases, documents and snoozes. A lease
gives one worker the sole right to something, such as a host's turn. A document is any bytes, such
as a copy of robots.txt. A snooze keeps every worker off a host, as after a Retry-After header.

Operations are values, so that many can share one round trip. :class:`Tables` implements them for
the memory and SQLite stores, and the Redis store does the same in Lua.
"""

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple, Protocol

LEASE = 3.0
"""Seconds for which a dead worker keeps a lease."""
BEAT = 0.5
"""Seconds between renewals."""
IN_USE = inf
TIMEOUT = 2.0
"""Seconds without an answer after which a store counts as lost."""


class Take(NamedTuple):
    """Ask for a lease. The reply is 0 for "yours", the seconds until it is free, or ``IN_USE``."""

    key: str
    seconds: float
    host: str = ""
    """While this host is snoozed, the lease is not given."""


class Renew(NamedTuple):
    """Extend one's own lease, or set it again where a restart of the store has lost it."""

    key: str
    seconds: float


class Release(NamedTuple):
    """End one's own lease. Nobody gets it for another *seconds*."""

    key: str
    seconds: float = 0.0


class Get(NamedTuple):
    """The reply is a document and the seconds that it has left, or None."""

    key: str


class Put(NamedTuple):
    key: str
    seconds: float
    document: bytes


class Snooze(NamedTuple):
    """Keep every worker off a host. A snooze is never shortened."""

    key: str
    seconds: float


class Snoozes(NamedTuple):
    """The reply maps snoozed hosts to the seconds that they have left."""

    most: int = 10_000


class Saw(NamedTuple):
    """Note a version of a document, where the store keeps a history."""

    key: str
    at: float
    """Seconds since the epoch."""
    digest: str
    """Versions in a row that have the same are one."""
    status: int
    body: bytes


Operation = Take | Renew | Release | Get | Put | Snooze | Snoozes | Saw

PROBE = Put("probe", 1.0, b"1")
"""A write, so that a store that answers but is read-only or full does not count as there."""


class Unavailable(Exception):
    """The store cannot be used just now. The message is safe to log."""


class Store(Protocol):
    name: str
    stat: str
    """Its word in the names of stats."""
    warning: str | None
    """What the user should know of it. Whoever tells them takes it away."""
    blocks: bool
    """Its calls do I/O, and so belong in a thread."""

    def apply(self, worker: str, operations: Sequence[Operation]) -> list[Any]:
        """Do them in order and as one step, and return a reply for each."""

    def snoozes_at_start(self) -> dict[str, float]:
        """Before a crawl's first request, and so not in a thread. A failure gives none."""

    def close(self) -> None: ...


_NOBODY = ""


class Table(Protocol):
    def get(self, key: str, now: float) -> tuple[Any, float] | None:
        """The value, and the seconds that it has left."""

    def set(self, key: str, value: Any, seconds: float, now: float) -> None: ...

    def left(self, most: int, now: float) -> dict[str, float]:
        """The seconds that each key has left."""


class Tables(NamedTuple):
    leases: Table
    documents: Table
    snoozes: Table

    def apply(self, worker: str, operation: Operation, now: float) -> Any:
        match operation:
            case Take(key, seconds, host):
                if snooze := self.snoozes.get(host, now):
                    return snooze[1]
                holder, left = self.leases.get(key, now) or (worker, 0.0)
                if holder != worker:
                    return left if holder == _NOBODY else IN_USE
                self.leases.set(key, worker, seconds, now)
                return 0.0
            case Renew(key, seconds) | Release(key, seconds):
                if (self.leases.get(key, now) or (worker,))[0] == worker:
                    holder = worker if isinstance(operation, Renew) else _NOBODY
                    self.leases.set(key, holder, seconds, now)
            case Get(key):
                return self.documents.get(key, now)
            case Put(key, seconds, document):
                self.documents.set(key, document, seconds, now)
            case Snooze(key, seconds):
                _, left = self.snoozes.get(key, now) or (None, 0.0)
                self.snoozes.set(key, _NOBODY, max(seconds, left), now)
            case Snoozes(most):
                return self.snoozes.left(most, now)
        return None
