"""One hop of a request for robots.txt on the wire, within the limits of time and size."""

from dataclasses import dataclass, field
from time import monotonic, time

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Response
from scrapy.http.cookies import CookieJar

from ...policy.outcome import Outcome, is_challenge, outcome
from ..errors import Interrupted
from ..lifetime import Lifetime, Task
from ..seam import Download
from ..targets import Target
from .decompress import read_body
from .route import Route

ATTEMPT = "_rep_attempt"
# These are headers so that the HTTP cache keeps them.
CUT_AT = "X-Scrapy-Rep-Cut-At"
FETCHED_AT = "X-Scrapy-Rep-Fetched-At"


@dataclass(slots=True)
class Attempt:
    """Travels in the meta of each hop, for the moment when that reaches the wire."""

    target: Target
    route: Route
    seconds_left: float
    jar: CookieJar = field(default_factory=CookieJar)
    """What the redirects set. It never reaches the spider's jar."""
    at_home: bool = True
    """This hop goes to the origin itself."""
    received: int = 0
    status: int | None = None
    """What the server answered to this hop, if it was asked."""
    is_safe: bool = False
    """It is past the middlewares, where other limits apply."""
    failure: BaseException | None = None
    """The last error that was the site's or the network's."""
    bug: BaseException | None = None
    """An error that was ours."""

    def cookies(self, url: str) -> bytes:
        probe = Request(url)
        self.jar.add_cookie_header(probe)
        return probe.headers.get("Cookie") or b""


def header(response: Response, name: str) -> str:
    return b",".join(response.headers.getlist(name)).decode("latin-1")


def challenges(response: Response) -> bool:
    return is_challenge(lambda name: header(response, name))


class Transfers:
    def __init__(self, crawler: Crawler, lifetime: Lifetime) -> None:
        self._signals = crawler.signals
        self._lifetime = lifetime
        self._running = 0

    async def send(self, request: Request, download: Download) -> Response:
        """Put a hop on the wire, and give the middlewares a plain body."""
        attempt: Attempt = request.meta[ATTEMPT]
        # With scrapy-splash the project's HTTP credentials are those of the Splash server.
        if attempt.route.via_splash or not attempt.at_home:
            request.headers.pop("Authorization", None)
            request.headers.pop("Cookie", None)
        if cookies := attempt.cookies(request.url):
            request.headers["Cookie"] = b"; ".join([*request.headers.getlist("Cookie"), cookies])
        # Past download_maxsize the body would be thrown away; _count_bytes keeps it.
        request.meta.update(download_maxsize=0, download_timeout=attempt.seconds_left + 1)
        attempt.received, attempt.is_safe = 0, True
        response = await self._within_time(request, download, attempt)

        attempt.status = response.status
        meaning = Outcome.RETRY if challenges(response) else outcome(response.status)
        request.meta["dont_cache"] = meaning is Outcome.RETRY  # must not replace a good copy
        encoding = header(response, "Content-Encoding")
        response.headers.pop("Content-Encoding", None)
        response.headers.pop(CUT_AT, None)
        response.headers[FETCHED_AT] = repr(time())
        limit = attempt.target.policy.max_size
        try:
            body, cut = read_body(response.body, encoding, limit)
            if cut:
                response.headers[CUT_AT] = str(limit)
        except Exception as error:  # each compression library has errors of its own
            if meaning is Outcome.RULES:
                attempt.failure = OSError(f"its compressed body is unreadable: {error}")
                raise attempt.failure from error
            body = b""
        return response.replace(body=body)

    async def _within_time(
        self, request: Request, download: Download, attempt: Attempt
    ) -> Response:
        """Some handlers time each read, not the whole, and none stops when the spider closes."""
        if self._lifetime.closing:
            raise Interrupted
        # Listening costs every page of the crawl, so it lasts only as long as it must.
        if not self._running:
            self._signals.connect(_count_bytes, signals.bytes_received)
        self._running += 1
        started, task = monotonic(), Task(download(request))
        try:
            await self._lifetime.wait(task.done, attempt.seconds_left)
        finally:
            self._running -= 1
            if not self._running:
                self._signals.disconnect(_count_bytes, signals.bytes_received)
        attempt.seconds_left -= monotonic() - started
        try:
            if task.done.fired:
                return task.result()
            task.cancel()
            if self._lifetime.closing:
                raise Interrupted
            timeout = attempt.target.policy.fetch_timeout
            raise TimeoutError(f"no whole answer within REP_FETCH_TIMEOUT ({timeout:g} s)")
        except Exception as error:
            attempt.failure = error
            raise


def _count_bytes(data: bytes, request: Request) -> None:
    attempt: Attempt | None = request.meta.get(ATTEMPT)
    if attempt:
        attempt.received += len(data)
        if attempt.received > attempt.target.policy.max_size:
            raise StopDownload(fail=False)
