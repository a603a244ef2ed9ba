"""What an answer to a request for robots.txt means. Pure functions."""

import re
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timezone
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from OpenSSL import SSL
from twisted.internet import error as twisted_error

from ..protocol.text import printable

MIN_MAX_AGE = 600.0


class Outcome(Enum):
    RULES = auto()
    ABSENT = auto()
    UNAUTHORIZED = auto()
    RETRY = auto()
    """Come back later: requests wait."""
    FAILED = auto()
    """Waiting will not help."""


@dataclass(frozen=True, slots=True)
class Answer:
    """The end of one attempt, after redirects: a response or an error."""

    url: str
    time: float
    """Seconds since the epoch."""
    status: int | None = None
    body: bytes = b""
    cut_at: int = 0
    """The size limit that cut the body short, if one did."""
    server: str = ""
    cache_control: str = ""
    retry_after: float | None = None
    replayed: bool = False
    """It came from the HTTP cache, so the server saw nothing."""
    age: float = 0.0
    """Seconds since another process fetched it."""
    error: BaseException | None = None

    @property
    def outcome(self) -> Outcome:
        return outcome(self.status, self.error)

    @property
    def story(self) -> str:
        if self.error is None:
            return f"robots.txt answered {self.status}"
        detail = printable(str(self.error))
        return f"robots.txt could not be fetched: {type(self.error).__name__}: {detail}"


def outcome(status: int | None, error: BaseException | None = None) -> Outcome:
    """RFC 9309, 2.3.1, with 401 and 403 set apart as the 1996 draft has them."""
    if status is None:
        return Outcome.RETRY if error and _may_pass(error) else Outcome.FAILED
    if 200 <= status < 300:
        return Outcome.RULES
    if status in (401, 403):
        return Outcome.UNAUTHORIZED
    if 300 <= status < 500 and status not in (407, 408, 429):
        return Outcome.ABSENT  # a 3xx that gets here is a loop or leads nowhere
    return Outcome.RETRY


# Scrapy's names for these differ by version and handler, so they are matched as text.
_LASTING_NAMES = {"CannotResolveHostError", "DownloadConnectionRefusedError", "IgnoreRequest"}
_PASSING_NAMES = {
    "DownloadCancelledError",
    "DownloadFailedError",
    "DownloadTimeoutError",
    "ResponseDataLossError",
    "ResponseFailed",
    "TunnelError",
}
_LASTING = (
    ConnectionRefusedError,
    socket.gaierror,
    ssl.SSLCertVerificationError,
    twisted_error.ConnectionRefusedError,
    twisted_error.DNSLookupError,
    twisted_error.NoRouteError,
)
_PASSING = (OSError, twisted_error.ConnectError, twisted_error.ConnectionClosed)


def _may_pass(error: BaseException) -> bool:
    chain = list(_causes(error))
    names = {cls.__name__ for link in chain for cls in type(link).__mro__}
    # OpenSSL's subclasses are a connection that broke; the base class is a refused handshake.
    if any(isinstance(link, _LASTING) or type(link) is SSL.Error for link in chain):
        return False
    if any(isinstance(link, ConnectionResetError) for link in chain):
        return True
    if names & _LASTING_NAMES or "VerificationError" in names:
        return False
    return bool(names & _PASSING_NAMES) or any(isinstance(link, _PASSING) for link in chain)


def _causes(error: BaseException, depth: int = 8) -> Iterator[BaseException]:
    yield error
    inner = [getattr(failure, "value", None) for failure in getattr(error, "reasons", ())]
    for cause in (error.__cause__, *inner):
        if depth and isinstance(cause, BaseException):
            yield from _causes(cause, depth - 1)


def lifetime(answer: Answer, ttl: float) -> float:
    """Seconds for which an answer holds."""
    if answer.outcome is Outcome.UNAUTHORIZED:  # often a firewall's passing mood
        return min(ttl, MIN_MAX_AGE)
    max_age = re.search(r'(?<![\w-])max-age\s*=\s*"?([0-9]{1,12})', answer.cache_control, re.I)
    return min(ttl, max(float(max_age[1]), MIN_MAX_AGE)) if max_age else ttl


def retry_after(header: bytes | None, now: float) -> float | None:
    """The seconds that a Retry-After header asks for (RFC 9110, 10.2.3)."""
    text = (header or b"").decode("latin-1").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return min(float(text), 1e12)
    try:
        date = parsedate_to_datetime(text)
        return max(0.0, date.replace(tzinfo=date.tzinfo or timezone.utc).timestamp() - now)
    except (ValueError, OverflowError, IndexError):
        return None
