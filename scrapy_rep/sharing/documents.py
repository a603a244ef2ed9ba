"""One fetch of each document for all the crawls that share a store."""

from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic

from ..errors import Interrupted
from ..fetch.fetcher import Errand, Fetcher
from ..fetch.route import Route
from ..lifetime import Lifetime
from ..policy.changes import digest
from ..policy.outcome import Answer, Document, lifetime
from ..policy.targets import Target
from . import copies
from .interface import BEAT, LEASE, Get, Put, Release, Renew, Saw, Take, Unavailable
from .link import Sharing

_POLL = 0.1

OnStale = Callable[[Answer], Awaitable[None]]


class SharedFetcher:
    """Takes the copy in the store, or fetches under a lease and leaves a copy there."""

    def __init__(
        self,
        fetcher: Fetcher,
        sharing: Sharing,
        history: Sharing | None,
        lifetime: Lifetime,
        has_http_cache: bool,
    ) -> None:
        self._fetcher, self._sharing, self._history = fetcher, sharing, history
        self._lifetime = lifetime
        self._started, self._has_http_cache = monotonic(), has_http_cache

    async def fetch(
        self, target: Target, route: Route, errand: Errand, on_stale: OnStale, *, fresh: bool
    ) -> Answer:
        """*on_stale* gets a copy that is past its lifetime, before the site is asked."""
        key = f"{errand.document.value}:{target.origin}"
        answer = await self._obtain(key, target, route, errand, on_stale, fresh)
        is_news = answer.outcome in copies.SHARED and not answer.replayed
        if self._history and is_news and answer.status and errand.document is Document.ROBOTS:
            body = copies.body_of(answer)
            self._history.send(Saw(key, answer.time, digest(body), answer.status, body))
        return answer

    async def _obtain(
        self, key: str, target: Target, route: Route, errand: Errand, on_stale: OnStale, fresh: bool
    ) -> Answer:
        sharing, document, policy = self._sharing, errand.document, target.policy
        lease = f"fetching:{target.origin if document is Document.ROBOTS else key}"
        copy, is_current, wait = None, False, inf
        try:
            while True:
                found, wait = await sharing.ask(Get(key), Take(lease, LEASE))
                copy = found and copies.decode(found[0], found[1], document, policy.max_size)
                is_current = bool(copy and self._is_current(copy, found[0], policy.cache_ttl))
                if is_current or not wait:
                    break
                await self._lifetime.wait(timeout=_POLL)
                if self._lifetime.closing:
                    raise Interrupted
        except Unavailable:
            pass

        async def refresh() -> Answer:
            if copy:
                await on_stale(copy)
            return await self._fetcher.fetch(target, route, errand._replace(copy=copy), fresh=fresh)

        try:
            if copy and is_current:
                return copy
            answer = await (refresh() if wait else self._under_lease(refresh(), lease))
            if answer.outcome in copies.SHARED and not answer.replayed:
                life = copies.life_of(answer, policy.cache_ttl)
                sharing.send(Put(key, life, copies.encode(answer, life, sharing.worker)))
                if copy and sharing.is_remote and document is Document.ROBOTS:
                    self._keep_replaced(copy, answer)
            return answer
        finally:
            if not wait:
                sharing.send(Release(lease))

    def _keep_replaced(self, copy: Answer, answer: Answer) -> None:
        """Other robots have yet to hear what has changed."""
        if copy.body != answer.body and (old := digest(copy.body)) != digest(
            copies.body_of(answer)
        ):
            value = copies.encode(copy, copies.KEPT_FOR, self._sharing.worker)
            self._sharing.send(Put(f"was:{old}", copies.KEPT_FOR, value))

    def _is_current(self, copy: Answer, value: bytes, ttl: float) -> bool:
        """The store of a process is no second cache. It serves crawls that run side by side."""
        if self._has_http_cache:  # a crawl that is being recorded needs the file in that cache
            return False
        is_news = copy.age < monotonic() - self._started
        is_news = is_news and not copies.is_by(self._sharing.worker, value)
        return copy.age < lifetime(copy, ttl) and (is_news or self._sharing.is_remote)

    async def _under_lease(self, fetch: Awaitable[Answer], lease: str) -> Answer:
        cancel: Callable[[], None]

        def renew() -> None:
            nonlocal cancel
            self._sharing.send(Renew(lease, LEASE))
            cancel = self._lifetime.later(BEAT, renew)

        cancel = self._lifetime.later(BEAT, renew)
        try:
            return await fetch
        finally:
            cancel()
