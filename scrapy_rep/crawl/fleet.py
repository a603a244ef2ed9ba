"""The connection to Redis. Its calls run in a thread of their own, off the event loop."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import uuid4

from scrapy.crawler import Crawler

from .lifetime import Event, Lifetime, _caller_from_thread
from .seam import stats_of

logger = logging.getLogger("scrapy_rep")

PREFIX = "scrapy-rep:v1"
BEAT = 0.5
LEASE = 3.0
TIMEOUT = 2.0

_Args = Sequence[str | bytes | int]
# A write, so that a server that answers but is read-only or full does not count as back.
_PROBE = "return redis.call('SET', KEYS[1], '1', 'PX', 1000)"


class Unavailable(Exception):
    """Redis cannot be used just now."""


class Fleet:
    """Runs scripts on Redis, and knows whether it is there."""

    def __init__(self, url: str, crawler: Crawler, lifetime: Lifetime) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            message = 'REP_REDIS_URL needs redis-py: install scrapy-rep with the extra "[redis]"'
            raise ImportError(message) from None
        self.worker = uuid4().hex
        self.up = True
        self._crawler = crawler
        self._lifetime = lifetime
        self._beats: list[Callable[[], None]] = []
        self._probing = self._closed = False
        self._secrets: list[str] = []
        try:
            parts = urlsplit(url)
            self._secrets = [parts.password or "", unquote(parts.password or "")]
            self._address = f"{parts.hostname}:{parts.port or 6379}" if parts.netloc else parts.path
            self._client = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT,
                socket_connect_timeout=TIMEOUT,
                # Once, for a connection that the server closed while it was idle.
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            )
            self._client.eval(_PROBE, 1, self.key("probe"))
        except (ValueError, TypeError):  # their messages quote parts of the URL
            raise ValueError(
                "REP_REDIS_URL is not a valid Redis URL; percent-encode any / ? # or @ in its"
                " password"
            ) from None
        except redis.RedisError as error:
            raise ConnectionError(
                f"REP_REDIS_URL: cannot use Redis at {self._address}: {self._describe(error)}"
            ) from None
        # One thread keeps this worker's commands in order.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="scrapy-rep-redis")

    @staticmethod
    def key(*parts: str) -> str:
        return ":".join((PREFIX, *parts))

    def on_beat(self, action: Callable[[], None]) -> None:
        """Call *action* every ``BEAT`` seconds while Redis is there."""
        self._beats.append(action)

    def start(self) -> None:
        self._lifetime.every(BEAT, self._beat)
        self._beat()

    def close(self) -> None:
        self._closed = True
        self._thread.submit(self._client.close)
        self._thread.shutdown(wait=False)

    async def run(self, script: str, keys: Sequence[str], args: _Args = ()) -> Any:
        """Return the script's reply, or raise :class:`Unavailable`."""
        if not self.up or self._closed:
            raise Unavailable
        return await self._run(script, keys, args)

    def send(self, script: str, keys: Sequence[str], args: _Args = ()) -> None:
        """Run a script without waiting for it. A failure shows on the next beat."""
        if self.up and not self._closed:
            self._thread.submit(self._call, script, keys, args, False)

    def _call(self, script: str, keys: Sequence[str], args: _Args, probe: bool) -> Any:
        if not self.up and not probe:  # it was queued behind the call that found the outage
            raise Unavailable
        try:
            return self._client.eval(script, len(keys), *keys, *args)
        except Exception as error:
            if self.up:
                self.up = False
                logger.warning(
                    "Lost Redis at %s (%s). This process keeps each delay by itself until Redis"
                    " is back, so the fleet together may go faster than a site asks.",
                    self._address,
                    self._describe(error),
                    extra={"spider": self._crawler.spider},
                )
            raise Unavailable from None

    async def _run(self, script: str, keys: Sequence[str], args: _Args, probe: bool = False) -> Any:
        done, to_loop = Event(), _caller_from_thread()
        future = self._thread.submit(self._call, script, keys, args, probe)
        future.add_done_callback(lambda _: self._lifetime.closing or to_loop(done.fire))
        await self._lifetime.wait(done)
        if not future.done():
            raise Unavailable
        return future.result()

    def _beat(self) -> None:
        if self.up:
            for action in self._beats:
                action()
        elif not self._probing:
            self._probing = True
            stats_of(self._crawler).inc_value("rep/redis/outages")
            self._lifetime.spawn(self._await_return())

    async def _await_return(self) -> None:
        while not self._lifetime.closing:
            try:
                await self._run(_PROBE, [self.key("probe")], (), probe=True)
            except Unavailable:
                await self._lifetime.wait(timeout=BEAT)
            else:
                self.up, self._probing = True, False
                extra = {"spider": self._crawler.spider}
                logger.info("Redis at %s is back; sharing again.", self._address, extra=extra)
                return

    def _describe(self, error: Exception) -> str:
        text = f"{type(error).__name__}: {error}"
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text
