"""Requests as entries of the shared queue, and back."""

import logging
from typing import Any, cast

from scrapy import Request, Spider
from scrapy.utils.request import request_from_dict

from ..log import shown
from ..policy.settings import Policies
from ..policy.targets import Target
from ..protocol.text import printable
from ..targets import Targets
from .shared_queue import UNSORTED, Entry, SharedQueue

logger = logging.getLogger("scrapy_rep")


def queue_of(target: Target | None) -> str:
    if not target:
        return UNSORTED
    return target.origin.encode("unicode_escape").decode() + " exempt" * target.bypass


class Entries:
    """A value is just what scrapy-redis would store."""

    def __init__(self, shared: SharedQueue, spider: Spider, serializer: Any) -> None:
        self._shared, self._spider, self._serializer = shared, spider, serializer
        self.crawler: Any = getattr(spider, "crawler", None)
        settings = self.crawler.settings if self.crawler else {}
        self.targets = Targets(cast(Any, self.crawler), Policies(settings))

    def value(self, request: Request) -> Any:
        return self._serializer.dumps(request.to_dict(spider=self._spider))

    def of(self, request: Request, *, first: bool = False) -> Entry:
        queue = queue_of(self.targets.of(request))
        return self._shared.entry(queue, request.priority, self.value(request), first=first)

    def request(self, entry: Entry) -> Request | None:
        try:
            return request_from_dict(self._serializer.loads(entry.value), spider=self._spider)
        except Exception as error:  # anything may have been written there
            cause = printable(f"{type(error).__name__}: {error}")
            self.set_aside(entry, f"A value in the queue is not a request of this spider ({cause})")
            return None

    def set_aside(self, entry: Entry, why: str, request: Request | None = None) -> None:
        self._shared.later("set_aside", entry.id)
        what = f"{shown(request.url)} " if request else ""
        key, extra = self._shared.name_of("set-aside"), {"spider": self._spider}
        logger.error("%s%s. It is set aside in the Redis key %s.", what, why, key, extra=extra)
        if self.crawler and self.crawler.stats is not None:
            self.crawler.stats.inc_value("rep/queue/set_aside")
