"""One attempt at an origin's robots.txt, through Scrapy's downloader."""

from dataclasses import dataclass, field
from time import monotonic, time
from typing import Any
from urllib.parse import urljoin

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from w3lib.url import safe_url_string

from ...policy.outcome import Answer, Outcome, outcome, retry_after
from ..errors import Interrupted
from ..lifetime import Lifetime, Task
from ..seam import Download, Internals, stats_of
from ..targets import Target, Targets, without_credentials
from .decompress import read_body

MAX_REDIRECTS = 10
ATTEMPT = "_rep_attempt"

_CUT_AT = "X-Scrapy-Rep-Cut-At"  # a header, so that the HTTP cache keeps it
_PRIORITY = 1000
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(frozen=True, slots=True)
class Route:
    """All that the fetch takes over from the page request that needs it."""

    headers: dict[str, bytes | None] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    via_splash: bool = False

    @classmethod
    def of(cls, page: Request, user_agent: str) -> "Route":
        headers: dict[str, bytes | None] = {}
        if user_agent:
            headers["User-Agent"] = user_agent.encode("latin-1", "replace")
        meta: dict[str, Any] = {}
        # A proxy from the environment is chosen again for each URL.
        if "proxy" in page.meta and "_scheme_proxy" not in page.meta:
            meta = {key: page.meta[key] for key in ("proxy", "_auth_proxy") if key in page.meta}
            if "Proxy-Authorization" in page.headers:
                headers["Proxy-Authorization"] = page.headers["Proxy-Authorization"]
        return cls(headers, meta, "splash" in page.meta)


@dataclass(slots=True)
class Attempt:
    """Travels in the meta of each hop, for the moment when that reaches the wire."""

    target: Target
    route: Route
    fresh: bool
    seconds_left: float
    received: int = 0
    is_safe: bool = False
    """It waits for its turn or is on the wire, where other limits apply."""


class Fetcher:
    def __init__(self, crawler: Crawler, targets: Targets, lifetime: Lifetime) -> None:
        self._crawler = crawler
        self._targets = targets
        self._lifetime = lifetime
        self._internals = Internals(crawler)
        self._stats = stats_of(crawler)
        self._transfers = 0

    async def fetch(self, target: Target, route: Route, *, fresh: bool = False) -> Answer:
        """Never raises. With *fresh*, the HTTP cache is written but not read."""
        answer = await self._follow(target, route, fresh)
        short = answer.outcome is Outcome.RULES and 0 < answer.cut_at < target.policy.max_size
        if answer.replayed and (short or answer.outcome not in (Outcome.RULES, Outcome.ABSENT)):
            again = await self._follow(target, route, True)
            # With the site down, a replay goes on as the recorded crawl did.
            if answer.outcome is not Outcome.UNAUTHORIZED or again.outcome is not Outcome.FAILED:
                answer = again
        if isinstance(answer.error, Interrupted):
            return answer
        self._stats.inc_value("robotstxt/request_count")
        if answer.error:
            self._stats.inc_value(f"robotstxt/exception_count/{type(answer.error)}")
        else:
            self._stats.inc_value("robotstxt/response_count")
            self._stats.inc_value(f"robotstxt/response_status_count/{answer.status}")
        return answer

    async def _follow(self, target: Target, route: Route, fresh: bool) -> Answer:
        """Redirects are followed here, out of reach of the project's redirect settings."""
        attempt = Attempt(target, route, fresh, target.policy.fetch_timeout)
        visited = [target.origin + "/robots.txt"]
        try:
            while True:
                request = self._request(visited[-1], attempt)
                response = await self._download(request, attempt)
                onward = self._redirect(visited[-1], response)
                if not onward or onward in visited or len(visited) > MAX_REDIRECTS:
                    return _answer(visited[-1], response, attempt)
                visited.append(onward)
        except Exception as error:
            return Answer(visited[-1], time(), error=error)

    async def _download(self, request: Request, attempt: Attempt) -> Response:
        """A middleware that fetches a page before it lets robots.txt pass would wait for ever."""
        assert self._crawler.engine
        attempt.is_safe = False
        task = Task(self._crawler.engine.download_async(request))
        while not task.done.fired:
            await self._lifetime.wait(task.done, attempt.target.policy.fetch_timeout)
            if self._lifetime.closing:
                raise Interrupted
            if not (task.done.fired or attempt.is_safe or self._internals.is_in_slot(request)):
                raise RuntimeError(
                    "a downloader middleware held the request for longer than REP_FETCH_TIMEOUT;"
                    " any request that it makes for robots.txt's sake needs dont_obey_robotstxt"
                )
        return task.result()

    def _redirect(self, url: str, response: Response) -> str | None:
        location = response.headers.get("Location")
        if response.status not in _REDIRECTS or not location:
            return None
        try:
            onward = urljoin(url, safe_url_string(location)).partition("#")[0]
        except ValueError:
            return None
        return without_credentials(onward) if self._targets.of_url(onward) else None

    @staticmethod
    def _request(url: str, attempt: Attempt) -> Request:
        meta = {
            **attempt.route.meta,
            ATTEMPT: attempt,
            "allow_offsite": True,
            "dont_cache": attempt.fresh,
            "dont_merge_cookies": True,
            "dont_obey_robotstxt": True,
            "dont_redirect": True,
            "dont_retry": True,
            "download_fail_on_dataloss": True,
            "download_warnsize": 0,
            # This bounds what Scrapy unpacks from an entry that others left in the HTTP cache.
            "download_maxsize": attempt.target.policy.max_size * 8,
            "handle_httpstatus_all": True,
        }
        headers = {**attempt.route.headers, "Accept-Encoding": b"gzip, deflate"}
        return Request(
            url, NO_CALLBACK, headers=headers, meta=meta, priority=_PRIORITY, dont_filter=True
        )

    async def transfer(self, request: Request, download: Download) -> Response:
        """Put a hop on the wire within the limits, and give the middlewares a plain body."""
        attempt: Attempt = request.meta[ATTEMPT]
        hop = self._targets.of_url(request.url)
        # With scrapy-splash the project's HTTP credentials are those of the Splash server.
        if attempt.route.via_splash or not hop or hop.origin != attempt.target.origin:
            request.headers.pop("Authorization", None)
            request.headers.pop("Cookie", None)
        # Past download_maxsize the body would be thrown away; _count_bytes keeps it.
        request.meta.update(download_maxsize=0, download_timeout=attempt.seconds_left + 1)
        attempt.received, attempt.is_safe = 0, True
        response = await self._within_time(request, download, attempt)

        meaning = outcome(response.status)
        request.meta["dont_cache"] = meaning is Outcome.RETRY  # must not replace a good copy
        encoding = _header(response, "Content-Encoding")
        response.headers.pop("Content-Encoding", None)
        response.headers.pop(_CUT_AT, None)
        limit = attempt.target.policy.max_size
        try:
            body, cut = read_body(response.body, encoding, limit)
            if cut:
                response.headers[_CUT_AT] = str(limit)
        except Exception as error:  # each compression library has errors of its own
            if meaning is Outcome.RULES:
                raise OSError(f"its compressed body is unreadable: {error}") from error
            body = b""
        return response.replace(body=body)

    async def _within_time(
        self, request: Request, download: Download, attempt: Attempt
    ) -> Response:
        """Some handlers time each read, not the whole, and none stops when the spider closes."""
        if self._lifetime.closing:
            raise Interrupted
        # Listening costs every page of the crawl, so it lasts only as long as it must.
        if not self._transfers:
            self._crawler.signals.connect(self._count_bytes, signals.bytes_received)
        self._transfers += 1
        started, task = monotonic(), Task(download(request))
        try:
            await self._lifetime.wait(task.done, attempt.seconds_left)
        finally:
            self._transfers -= 1
            if not self._transfers:
                self._crawler.signals.disconnect(self._count_bytes, signals.bytes_received)
        attempt.seconds_left -= monotonic() - started
        if not task.done.fired:
            task.cancel()
            if self._lifetime.closing:
                raise Interrupted
            timeout = attempt.target.policy.fetch_timeout
            raise TimeoutError(f"no whole answer within REP_FETCH_TIMEOUT ({timeout:g} s)")
        return task.result()

    @staticmethod
    def _count_bytes(data: bytes, request: Request) -> None:
        attempt: Attempt | None = request.meta.get(ATTEMPT)
        if attempt:
            attempt.received += len(data)
            if attempt.received > attempt.target.policy.max_size:
                raise StopDownload(fail=False)


def _header(response: Response, name: str) -> str:
    return b",".join(response.headers.getlist(name)).decode("latin-1")


def _answer(url: str, response: Response, attempt: Attempt) -> Answer:
    # A body from the HTTP cache or another middleware has not been through transfer().
    limit, earlier = attempt.target.policy.max_size, _header(response, _CUT_AT)
    body, cut = read_body(response.body, "", limit)
    return Answer(
        url=url,
        time=time(),
        status=response.status,
        body=body,
        cut_at=limit if cut else int(earlier) if earlier.isdecimal() else 0,
        server=_header(response, "Server"),
        cache_control=_header(response, "Cache-Control"),
        retry_after=retry_after(response.headers.get("Retry-After"), time()),
        replayed="cached" in response.flags,
    )
