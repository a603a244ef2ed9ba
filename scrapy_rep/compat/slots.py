"""Download slots. They tell AutoThrottle the floor, and no promise depends on them."""

from collections.abc import Callable
from typing import Any

from scrapy import Request, version_info
from scrapy.core.downloader import Downloader
from scrapy.crawler import Crawler
from scrapy.utils.httpobj import urlparse_cached


class Slots:
    """Where Scrapy has no slots, as with its proposed throttler, this does nothing."""

    def __init__(self, crawler: Crawler) -> None:
        self._downloader: Any = crawler.engine and crawler.engine.downloader
        self._exist = "slots" in vars(self._downloader)
        self._raised: dict[str, tuple[Any, float, float, float]] = {}

    def _get(self, key: str) -> Any:
        return self._downloader.slots.get(key) if self._exist else None

    def key(self, request: Request) -> str:
        if self._exist:
            return str(self._downloader.get_slot_key(request))
        return str(request.meta.get("download_slot") or urlparse_cached(request).hostname or "")

    def downloads_in(self, key: str) -> int:
        slot = self._get(key)
        return len(slot.active) if slot else 0

    def is_full(self, key: str) -> bool:
        slot = self._get(key)
        return bool(slot and len(slot.active) >= slot.concurrency)

    def holds(self, request: Request) -> bool:
        """Whether it is past every middleware."""
        slot = self._get(self.key(request))
        return bool(slot and request in slot.active)

    def keep_to_concurrency(self, applies: Callable[[Request], bool]) -> None:
        """Under asyncio Scrapy counts a transfer only once its task has begun, so one free place
        lets a slot's whole queue go. Those beyond the limit each cost a new connection too.
        """
        if version_info >= (2, 20):  # it has mended that itself
            return
        # It is Scrapy's own code that gives the place back.
        if not (self._exist and all(map(self._is_stock, ("_download", "_wait_for_download")))):
            return
        transfer = self._downloader._wait_for_download

        def counted(slot: Any, request: Request, *arguments: Any) -> Any:
            if applies(request):
                slot.transferring.add(request)
            return transfer(slot, request, *arguments)

        self._downloader._wait_for_download = counted

    def _is_stock(self, name: str) -> bool:
        method = getattr(getattr(self._downloader, name, None), "__func__", None)
        return method is not None and method is getattr(Downloader, name, None)

    def show_floor(self, host: str, floor: float) -> None:
        """Make the floor the least delay of the host's slot, and leave a slower one alone.

        Jitter is off while the floor is the delay: it could only lengthen the gaps, by an eighth.
        """
        if host in self._raised:
            raised, shown, own_delay, own_jitter = self._raised.pop(host)
            if raised.delay == shown:  # otherwise AutoThrottle has set a new one
                raised.delay = own_delay
            _swap_jitter(raised, own_jitter)
        if (slot := self._get(host)) and slot.delay < floor:
            self._raised[host] = slot, floor, slot.delay, _swap_jitter(slot, 0)
            slot.delay = floor

    def leave_raised(self, request: Request, host: str) -> None:
        """Redirects and copied meta inherit ``download_slot``, and with it another host's floor."""
        key = request.meta.get("download_slot", host)
        if key != host and key in self._raised:
            del request.meta["download_slot"]

    def flush(self) -> None:
        """Move on whatever waits out a floor in a slot."""
        for slot, *_ in self._raised.values():
            slot.delay = 0
            slot.close()
            self._downloader._process_queue(slot)


def _swap_jitter(slot: Any, jitter: float) -> float:
    """Set a slot's jitter and return what it was. Before Scrapy 2.19 it is a flag."""
    name = "jitter" if hasattr(slot, "jitter") else "randomize_delay"
    previous: float = getattr(slot, name)
    setattr(slot, name, jitter)
    return previous
