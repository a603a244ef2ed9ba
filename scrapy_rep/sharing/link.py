"""This crawl's link to its store. It batches operations, and knows whether the store is there."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any
from uuid import uuid4

from ..lifetime import Event, Lifetime, Threads
from ..log import Report
from .interface import PROBE, Operation, Release, Store, Take, Unavailable

MAX_BATCH = 1000

_IF_LOST = (
    "This process keeps each delay by itself until it is back, so several together may go faster"
    " than a site asks."
)

_OnReply = Callable[[Any], object] | None
_Batch = list[tuple[Operation, _OnReply, float]]
"""Each with the time at which it was asked for."""


class Sharing:
    """One batch is under way at a time, so operations keep their order whatever the round trip."""

    def __init__(
        self, store: Store, lifetime: Lifetime, report: Report, if_lost: str = _IF_LOST
    ) -> None:
        self.is_remote = store.blocks
        self.is_up = True
        self.on_change: Callable[[bool], object] = bool
        self.snoozes_at_start = store.snoozes_at_start
        self._store, self._if_lost = store, if_lost
        self.worker = uuid4().hex
        self._lifetime = lifetime
        self._report = report
        self._thread = Threads(lifetime)
        self._queued: _Batch = []
        self._is_busy = self._is_closed = False
        self._warn()

    def _warn(self) -> None:
        if warning := self._store.warning:
            self._store.warning = None
            self._report.log(logging.WARNING, warning)

    def send(self, operation: Operation, on_reply: _OnReply = None) -> None:
        """Where the store is lost, the reply is the class :class:`Unavailable`."""
        if not self._store.blocks:
            [reply] = self._store.apply(self.worker, [operation])
            if on_reply:
                on_reply(reply)
        elif not self.is_up or self._is_closed:
            _deliver([(operation, on_reply, 0)], [Unavailable], 0)
        else:
            self._queued.append((operation, on_reply, monotonic()))
            if len(self._queued) == 1 and not self._is_busy:
                self._lifetime.later(0, self._flush)

    def send_from_thread(self, operations: Sequence[Operation]) -> None:
        """Return when they are done. A failure is left for the event loop to find."""
        if self.is_up:
            with suppress(Unavailable, RuntimeError):  # the latter, once the link is closed
                self._thread.pool.submit(self._store.apply, self.worker, operations).result()

    async def ask(self, *operations: Operation) -> list[Any]:
        if not self._store.blocks:
            return self._store.apply(self.worker, operations)
        replies: list[Any] = []
        done = Event()

        def collect(reply: object) -> None:
            replies.append(reply)
            if len(replies) == len(operations):
                done.fire()

        for operation in operations:
            self.send(operation, collect)
        await self._lifetime.wait(done)
        if not done.fired or Unavailable in replies:
            raise Unavailable
        return replies

    def beat(self) -> None:
        if not self.is_up and not self._is_busy:
            self._queued.append((PROBE, None, 0))
            self._flush()

    def _flush(self) -> None:
        if self._queued and not self._is_busy:
            batch, self._queued = self._queued[:MAX_BATCH], self._queued[MAX_BATCH:]
            self._is_busy = True
            self._thread.start(lambda: self._apply(batch), lambda done: self._answered(batch, done))

    def _apply(self, batch: _Batch) -> tuple[list[Any], float]:
        """The way to this thread and back is taken off each wait, or it would lengthen the gaps."""
        operations = [
            Release(it.key, max(it.seconds - (monotonic() - at), 0)) if type(it) is Release else it
            for it, _, at in batch
        ]
        return self._store.apply(self.worker, operations), monotonic()

    def _answered(self, batch: _Batch, done: Future[tuple[list[Any], float]]) -> None:
        self._is_busy, error, name = False, done.exception(), self._store.name
        self._warn()
        if error and self.is_up:
            self._report.count(f"{self._store.stat}/outages")
            self._report.log(logging.WARNING, f"Lost {name} ({error}). {self._if_lost}")
        elif not error and not self.is_up:
            self._report.log(logging.INFO, f"{name[0].upper()}{name[1:]} is back; sharing again.")
        if self.is_up != (not error):
            self.is_up = not error
            self.on_change(self.is_up)
        if error:
            batch, self._queued = batch + self._queued, []
        _deliver(batch, *(([Unavailable] * len(batch), 0) if error else done.result()))
        self._flush()

    async def close(self) -> None:
        """Return once the last gaps and pauses are stored: the next crawl may begin at once."""
        self._is_closed = True
        if self._queued and self.is_up:
            self._thread.pool.submit(self._apply, self._queued)
        if self._store.blocks:
            await self._thread.run_at_close(self._store.close)
        self._thread.pool.shutdown(wait=False)


def _deliver(batch: _Batch, replies: list[Any], answered_at: float) -> None:
    for (operation, on_reply, _), reply in zip(batch, replies, strict=True):
        if type(operation) is Take and reply and reply is not Unavailable:
            reply = max(reply - (monotonic() - answered_at), 1e-6)
        if on_reply:
            on_reply(reply)
