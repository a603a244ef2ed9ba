"""What workers keep beside the queue: of sites that are put off, and of clean URLs."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from scrapy import Request

from ..cleanparam.fates import Fate
from ..cleanparam.news import News
from ..deferring.keeper import PutOff, Waiting
from ..driver import RequestTicket
from ..sharing.interface import Unavailable
from .entries import Entries, queue_of
from .pace import Next
from .shared_queue import Entry, Filed, SharedQueue, text

if TYPE_CHECKING:
    from .worker import Worker

_REMEMBERED = 10_000
_TELL_AGAIN = 5.0
_OPINIONS = 3


class _Records:
    def __init__(self, worker: "Worker", shared: SharedQueue, entries: Entries) -> None:
        self._worker, self._shared, self._entries = worker, shared, entries

    def _read(self, *command: Any) -> Any:
        with suppress(Unavailable):
            return self._shared.ask("command", *command)


class FleetKeeper(_Records):
    """A run of the fleet lasts from its first worker's start to its last one's end."""

    place = "Redis"

    def __init__(self, worker: "Worker", shared: SharedQueue, entries: Entries) -> None:
        super().__init__(worker, shared, entries)
        self._told: dict[str, float] = {}

    def runs(self, origin: str) -> int:
        return int(self._read("HGET", "runs", origin) or 0)

    def had_rules(self, origin: str) -> bool:
        return bool(self._shared.error or self._read("SISMEMBER", "had-rules", origin))

    def gave_rules(self, origin: str) -> None:
        self._shared.later("command", "SADD", "had-rules", origin)

    def gave_page(self, origin: str) -> None:
        if monotonic() > self._told.get(origin, -_TELL_AGAIN) + _TELL_AGAIN:
            self._told = self._told if len(self._told) < _REMEMBERED else {}
            self._told[origin] = monotonic()
            self._shared.later("command", "SADD", "gave-pages", origin)
            self._shared.later("command", "HDEL", "runs", origin)
            self._shared.later("command", "HDEL", "tries", origin)

    def can_store(self, ticket: RequestTicket) -> bool:
        return True

    def put_off(self, ticket: RequestTicket, seconds: float, why: PutOff) -> None:
        self._shared.later("command", "HSET", "why", queue_of(ticket.target), json.dumps(why))
        self._worker.send_back(ticket, Next(Filed.PUT_OFF, seconds))

    def pass_on(self, ticket: RequestTicket) -> bool:
        with suppress(Unavailable):
            if not self._shared.ask("failed", ticket.target.origin, _OPINIONS):
                self._worker.send_back(ticket, Next(Filed.NEW), avoid=True)
                return True
        return False

    def holds(self, origin: str) -> bool:
        return bool(self._read("ZSCORE", "put-off", origin))

    def waiting(self) -> Waiting:
        counts, reasons = Counter[str](), {}
        with suppress(Unavailable):
            for queue, count, why in self._shared.ask("put_off"):
                origin = text(queue).partition(" ")[0]
                counts[origin] += count
                reasons[origin] = PutOff(*json.loads(why)) if why else PutOff("unknown", None)
        return counts, reasons


class FleetNews(_Records, News):
    """The fates of clean URLs, and leases on the requests that wait for them."""

    is_shared = True

    def __init__(self, worker: "Worker", shared: SharedQueue, entries: Entries) -> None:
        super().__init__(worker, shared, entries)
        self._kept: dict[Request, Entry] = {}

    def tell(self, key: int, fate: Fate) -> None:
        self._shared.later("fate", key, fate.value)

    def ask(self, keys: list[int], on_news: Callable[[int, Fate], None]) -> None:
        with suppress(Unavailable):
            for key, fate in zip(keys, self._shared.ask("fates", *keys), strict=True):
                if fate:
                    on_news(key, Fate(text(fate).encode()))

    def patience(self, is_idle: bool) -> float | None:
        return 0 if self._worker.is_fleet_quiet() else None

    def keep(self, request: Request, stand_in: Callable[[], Request]) -> None:
        self._kept[request] = self._entries.of(stand_in())
        self._shared.keep(self._kept[request])

    def drop(self, request: Request) -> None:
        if entry := self._kept.pop(request, None):
            self._shared.done(entry)

    def borrow(self, key: int, is_borrowed: bool) -> None:
        self._shared.later("command", "SADD" if is_borrowed else "SREM", "borrowed", key)

    def was_borrowed(self, key: int) -> bool:
        return bool(self._read("SREM", "borrowed", key))
