"""The operations, on any three tables of values that expire."""

from typing import Any, NamedTuple, Protocol

from .interface import IN_USE, LEASE, Get, Operation, Put, Release, Renew, Snooze, Snoozes, Take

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

    def inherit(self, take: Take, holder: str, now: float) -> float:
        """End the lease of a worker that has died. It may have sent a request just now."""
        rest = max(take.seconds - LEASE, 0.0)
        self.apply(holder, Release(take.key, rest), now)
        return rest
