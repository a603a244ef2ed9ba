"""Virtual time, and processes that are generators."""

from collections.abc import Callable, Generator
from heapq import heappop, heappush
from itertools import count
from typing import Any

Resume = Callable[..., None]
Process = Generator[float | Callable[[Resume], object], Any, Any]
"""It yields seconds to sleep, or a function that is given what resumes it."""


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        heappush(self._events, (self.now + max(seconds, 0), next(self._order), action))

    def spawn(self, process: Process, runs_from: Callable[[], float] = lambda: 0.0) -> None:
        """*runs_from* gives the time until which its owner is stalled, and ``inf`` once dead."""

        def step(value: object = None) -> None:
            if (at := runs_from()) > self.now:
                heappush(self._events, (at, next(self._order), lambda: step(value)))
                return
            try:
                wanted = process.send(value)
            except StopIteration:
                return
            if callable(wanted):
                wanted(lambda value=None: self.later(0, lambda: step(value)))
            elif wanted is not None:
                self.later(wanted, step)

        self.later(0, step)

    def run(self, is_done: Callable[[], bool], limit: float) -> None:
        while self._events and self.now < limit and not is_done():
            self.now, _, action = heappop(self._events)
            action()
