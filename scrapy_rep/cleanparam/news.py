"""How a crawl hears what became of a clean URL that another worker may have had."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from ..sharing.interface import Get, Put
from ..sharing.link import Sharing
from .fates import Fate

_SHARED_FOR = 86400.0
_PATIENCE_WHEN_IDLE, _PATIENCE = 30.0, 600.0

OnNews = Callable[[int, Fate], None]


class News:
    """For a crawl with no other workers, there is none."""

    is_shared = False
    """All fates are known to all workers, and the requests that wait for one are leased."""

    def tell(self, key: int, fate: Fate) -> None:
        pass

    def ask(self, keys: list[int], on_news: OnNews) -> None:
        pass

    def patience(self, is_idle: bool) -> float | None:
        """Seconds without news after which a URL is tried again, or None to go on waiting."""
        return 0 if is_idle else None

    def keep(self, request: Request, stand_in: Callable[[], Request]) -> None:
        """A request starts to wait. Should this process die, its *stand_in* is to be queued."""

    def drop(self, request: Request) -> None:
        pass

    def borrow(self, key: int, is_borrowed: bool) -> None:
        pass

    def was_borrowed(self, key: int) -> bool:
        return False


class StoreNews(News):
    """Under a queue that is not ours. The URL may be with a worker that has died."""

    def __init__(self, crawler: Crawler, sharing: Sharing) -> None:
        self._crawler, self._sharing = crawler, sharing
        self._asked, self._started = 0, monotonic()

    def _name(self, key: int) -> str:
        return f"fate:{getattr(self._crawler.spider, 'name', '')}:{key:x}"

    def tell(self, key: int, fate: Fate) -> None:
        self._sharing.send(Put(self._name(key), _SHARED_FOR, fate.value))

    def ask(self, keys: list[int], on_news: OnNews) -> None:
        if not self._asked:
            self._asked = len(keys)
            for key in keys:
                self._sharing.send(Get(self._name(key)), partial(self._heard, on_news, key))

    def _heard(self, on_news: OnNews, key: int, found: Any) -> None:
        self._asked -= 1
        # News from before this worker started may be of another crawl, whose dupefilter is gone.
        if isinstance(found, tuple) and _SHARED_FOR - found[1] < monotonic() - self._started:
            with suppress(ValueError):
                on_news(key, Fate(found[0]))

    def patience(self, is_idle: bool) -> float | None:
        return _PATIENCE_WHEN_IDLE if is_idle else _PATIENCE
