"""The queue outside a crawl, as in a script that fills it."""

from collections.abc import Iterator
from contextlib import contextmanager

from scrapy import Request

from ..sharing.interface import Unavailable
from .entries import Entries
from .shared_queue import Filed, SharedQueue


class Feeder:
    def __init__(self, entries: Entries, shared: SharedQueue) -> None:
        self._entries, self._shared = entries, shared

    @contextmanager
    def _at_once(self) -> Iterator[SharedQueue]:
        """Nothing is kept for later: a failure is the caller's to see, as the client raised it."""
        try:
            yield self._shared
        except Unavailable as lost:
            raise lost.__cause__ or lost from None
        finally:
            self._shared.error = None
            self._shared.unsent.clear()

    def push(self, request: Request) -> None:
        with self._at_once() as shared:
            shared.push(self._entries.of(request), Filed.NEW)
            shared.flush()

    def pop(self) -> Request | None:
        request = None
        with self._at_once() as shared:
            while not request and (found := shared.claim(1, 0, 1, "") or shared.take_in(1)):
                for other in found[1:]:
                    shared.push(other, Filed.FREE)
                request = self._entries.request(found[0])
                for entry in found:
                    shared.file(entry.queue, Filed.FREE)
                    shared.done(entry)
                shared.ask("leave")
        return request

    def clear(self) -> None:
        with self._at_once() as shared:
            shared.clear()

    def size(self) -> int:
        with self._at_once() as shared:
            status = shared.look()
        return status.queued + status.foreign
