"""Requests that were merged into another, kept until that one is known to give a page."""

from collections import OrderedDict

from scrapy import Request
from w3lib.url import canonicalize_url

MAX_REMEMBERED = 50_000
MAX_MERGED_KEPT = 10_000


def _key(method: str, url: str) -> int:
    """One number for the spellings that the dupefilter takes for one request."""
    return hash((method, canonicalize_url(url)))


class Merges:
    def __init__(self) -> None:
        self._gave_page: OrderedDict[int, bool] = OrderedDict()
        self._waiting: OrderedDict[int, list[Request]] = OrderedDict()
        self._count = 0

    def has_failed(self, method: str, url: str) -> bool:
        return self._gave_page.get(_key(method, url)) is False

    def keep(self, request: Request) -> None:
        key = _key(request.method, request.url)
        if key not in self._gave_page:
            self._waiting.setdefault(key, []).append(request)
            self._count += 1
            if self._count > MAX_MERGED_KEPT:
                self._count -= len(self._waiting.popitem(last=False)[1])

    def settle(self, method: str, urls: list[str], *, gave_page: bool) -> list[Request]:
        """Note how a chain of URLs ended, and return the requests that were merged into them."""
        merged = []
        for key in (_key(method, url) for url in urls):
            self._gave_page[key] = gave_page and self._gave_page.get(key, True)
            if len(self._gave_page) > MAX_REMEMBERED:
                self._gave_page.popitem(last=False)
            merged += self._waiting.pop(key, [])
        self._count -= len(merged)
        return merged
