"""What the end of a request for a page says about its server's load. Pure functions."""

import re
from collections.abc import Callable, Collection

from .outcome import Outcome, has_no_address, http_date, is_challenge, is_from_zyte, outcome

Header = Callable[[str], str]
"""Gives a response header by its name, or "" where there is none."""

MAX_PAUSE = 30 * 86400.0
"""A longer wait is taken for a mistake. With a store, it would shut a site for good."""

_FROM_A_GATEWAY = frozenset({502, 504, *range(520, 525)})
_OVERLOAD = _FROM_A_GATEWAY | {429, 503}
_RETRIED_BY_SCRAPY = frozenset({408, 429, 500, 502, 503, 504, 522, 524})
_REDIRECTS = (301, 302, 303, 307, 308)
_A_DAY = 86400
_is_number = re.compile(r"[0-9]{1,20}(\.[0-9]+)?").fullmatch


def added_statuses(retry_http_codes: Collection[int]) -> frozenset[int]:
    """A project retries a status such as 430 or 403 because that is how its sites limit it."""
    return frozenset(retry_http_codes) - _RETRIED_BY_SCRAPY - _OVERLOAD


def is_overload(status: int, header: Header, added: Collection[int]) -> bool:
    """A 500 is a page's own bug, and a firewall's challenge does not pass with time."""
    return (status in _OVERLOAD or status in added) and not is_challenge(header)


def is_overload_error(error: BaseException, via_proxy: bool) -> bool:
    # A failure through a proxy may be the proxy's, and a download is cancelled for its size.
    name = type(error).__name__
    if (
        via_proxy
        or is_from_zyte(error)
        or has_no_address(error)
        or name == "DownloadCancelledError"
    ):
        return False
    # Playwright has errors of its own, and gives the browser's cause only as text.
    if type(error).__module__.startswith("playwright."):
        causes = r"net::ERR_(CONNECTION_|EMPTY_RESPONSE|TIMED_OUT)|NS_ERROR_(CONNECTION|NET)_"
        return name == "TimeoutError" or bool(re.search(causes, str(error)))
    return outcome(None, error) is not Outcome.FAILED


def pause(
    status: int, header: Header, added: Collection[int], is_outage: bool, now: float
) -> float:
    """The seconds for which a response asks us to leave its host alone, or 0."""
    if status in _FROM_A_GATEWAY:  # a CDN puts Retry-After on every stray error
        is_meant = is_outage
    else:
        is_meant = status in _OVERLOAD or status in added or status in _REDIRECTS
    if not is_meant:
        return 0.0
    return retry_after(header, now) or (_until_reset(header, now) if status == 429 else 0.0)


def retry_after(header: Header, now: float) -> float:
    """The seconds that Retry-After asks for (RFC 9110, 10.2.3), or 0 for none or nonsense."""
    text = header("Retry-After").strip()
    if _is_number(text):
        return _seconds(float(text), header, now)
    date = http_date(text)
    return _seconds_until(date, header, now) if date else 0.0


def _until_reset(header: Header, now: float) -> float:
    """By the IETF's RateLimit draft, its earlier versions, or the custom that came before it."""
    waits = [0.0]
    for policy in re.sub(r'"[^"]*"', "", header("RateLimit")).split(","):
        parameters = dict(re.findall(r";\s*([rt])=([0-9]{1,12})\b", policy))
        if int(parameters.get("r", 1)) == 0:
            waits.append(min(float(parameters.get("t", 0)), MAX_PAUSE))
    for name in ("RateLimit-Reset", "X-RateLimit-Reset"):
        if not max(waits) and _is_number(text := header(name).strip()):
            waits.append(_seconds(float(text), header, now))
    return max(waits)


def _seconds(number: float, header: Header, now: float) -> float:
    """A number of seconds, or a Unix time in seconds or milliseconds."""
    for unix_time in (number, number / 1000):
        if abs(unix_time - now) <= _A_DAY:
            return _seconds_until(unix_time, header, now)
    return min(number, MAX_PAUSE)


def _seconds_until(at: float, header: Header, now: float) -> float:
    """The server's clock may be wrong, so the wait is counted from its own Date."""
    return min(max(at - (http_date(header("Date")) or now), 0.0), MAX_PAUSE)
