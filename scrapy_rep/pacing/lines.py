"""Lines of waiters, and the heap that says when each needs a look."""

from collections import OrderedDict
from collections.abc import Iterator
from enum import Enum
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import TYPE_CHECKING

from .ticket import Ticket

if TYPE_CHECKING:
    from .queues import HostQueue


class Wait(Enum):
    """The values name the stats."""

    ROOM = "room"
    RULES = "robots_txt"
    HOURS = "visit_time"
    DELAY = "delay"
    PAUSE = "retry_after"
    BACKOFF = "backoff"
    DEFERRED = "deferred"


class Tickets(dict[Ticket, int]):
    """By priority, and then in the order in which they came."""

    __slots__ = ("_added", "_heap")

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Ticket]] = []
        self._added = 0

    def add(self, ticket: Ticket, first: bool) -> None:
        self._added += 1
        self[ticket] = number = -self._added if first else self._added
        heappush(self._heap, (-inf if first else -ticket.priority, number, ticket))

    def first(self) -> Ticket:
        while self.get(self._heap[0][2]) != self._heap[0][1]:  # it has left
            heappop(self._heap)
        return self._heap[0][2]


# Most lines are empty most of the time, and there are two for every host.
_NO_TICKETS = Tickets()
_NO_QUEUES: "OrderedDict[HostQueue, None]" = OrderedDict()


class Line:
    """The tickets and the snoozed queues that wait for one thing, each in order."""

    __slots__ = ("name", "queues", "since", "tickets", "timer_at", "why")

    def __init__(self, name: str) -> None:
        self.name = name
        self.tickets, self.queues = _NO_TICKETS, _NO_QUEUES
        self.why: Wait | None = None
        """What its waiters have been waiting for, ``since`` when."""
        self.since = 0.0
        self.timer_at = inf

    def join(self, ticket: Ticket, first: bool) -> None:
        ticket.line, self.tickets = self, self.tickets or Tickets()
        self.tickets.add(ticket, first)

    def leave(self, ticket: Ticket) -> None:
        del self.tickets[ticket]
        ticket.line, self.tickets = None, self.tickets or _NO_TICKETS

    def snooze(self, queue: "HostQueue") -> None:
        queue.line, self.queues = self, self.queues or OrderedDict()
        self.queues[queue] = None

    def wake(self) -> "HostQueue":
        queue, _ = self.queues.popitem(last=False)
        queue.line, self.queues = None, self.queues or _NO_QUEUES
        return queue

    def size(self) -> int:
        return len(self.tickets) + sum(queue.size for queue in self.queues)


class Timers:
    """A line has one timer, the earliest that it asked for. If that is too early it asks again."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Line]] = []
        self._order = count()
        self.next_at = inf

    def set(self, line: Line, at: float) -> None:
        if at < line.timer_at:
            line.timer_at = at
            heappush(self._heap, (at, next(self._order), line))
            self.next_at = self._heap[0][0]

    def due(self, now: float) -> Iterator[Line]:
        while self.next_at <= now:
            at, _, line = heappop(self._heap)
            self.next_at = self._heap[0][0] if self._heap else inf
            if at == line.timer_at:
                line.timer_at = inf
                yield line
