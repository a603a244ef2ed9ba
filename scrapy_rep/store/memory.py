"""The store of one process."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from .interface import IN_USE, Get, Operation, Put, Release, Renew, Snooze, Snoozes, Take

_NOBODY = ""


class _Table:
    """Values that expire."""

    def __init__(self) -> None:
        self.rows: dict[str, tuple[Any, float]] = {}
        self._sweep_at = 1000

    def get(self, key: str, now: float) -> tuple[Any, float] | None:
        value, until = self.rows.get(key, (None, now))
        return (value, until - now) if until > now else None

    def set(self, key: str, value: object, seconds: float, now: float) -> None:
        self.rows[key] = value, now + seconds
        if len(self.rows) >= self._sweep_at:
            self._sweep_at = 1000 + 2 * len(self.sweep(now))

    def sweep(self, now: float) -> dict[str, tuple[Any, float]]:
        self.rows = {key: row for key, row in self.rows.items() if row[1] > now}
        return self.rows


class MemoryStore:
    name = "memory"
    warning: str | None = None
    blocks = False

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._leases, self._documents, self._snoozes = _Table(), _Table(), _Table()

    def apply(self, worker: str, operations: Sequence[Operation]) -> list[Any]:
        now = self._clock()
        return [self._apply(worker, operation, now) for operation in operations]

    def _apply(self, worker: str, operation: Operation, now: float) -> Any:
        match operation:
            case Take(key, seconds, host):
                if snooze := self._snoozes.get(host, now):
                    return snooze[1]
                holder, left = self._leases.get(key, now) or (worker, 0.0)
                if holder != worker:
                    return left if holder == _NOBODY else IN_USE
                self._leases.set(key, worker, seconds, now)
                return 0.0
            case Renew(key, seconds) | Release(key, seconds):
                if (self._leases.get(key, now) or (worker,))[0] == worker:
                    holder = worker if isinstance(operation, Renew) else _NOBODY
                    self._leases.set(key, holder, seconds, now)
            case Get(key):
                return self._documents.get(key, now)
            case Put(key, seconds, document):
                self._documents.set(key, document, seconds, now)
            case Snooze(key, seconds):
                _, left = self._snoozes.get(key, now) or (None, 0.0)
                self._snoozes.set(key, None, max(seconds, left), now)
            case Snoozes(most):
                rows = islice(self._snoozes.sweep(now).items(), most)
                return {host: until - now for host, (_, until) in rows}
        return None

    def close(self) -> None:
        pass
