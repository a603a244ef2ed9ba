"""The gap between requests as the server measures it. Times come in as arguments."""

from math import inf

PATIENCE = 10.0
"""Seconds after which a request with no reply is taken to have arrived."""

_TRUSTED_AFTER = 3
_MARGIN = 0.03
_MIN_MARGIN = 0.03


class Gaps:
    """When the next request may leave, so that it arrives a full delay after the last one.

    A client cannot see a request arrive. A connection to open or a busy event loop makes one late
    and the next look early, so counting from the send gives short gaps. The first byte of the
    reply is proof of arrival, and the delay counts from there. So that a slow server is not
    visited less often than it allows, the time of its fastest reply, less a margin, is taken off.
    That is never more than three replies have taken while the event loop was free.
    """

    __slots__ = ("_fastest", "_left_at", "_slowest", "answered_at", "sent_at")

    def __init__(self) -> None:
        self.sent_at = self._left_at = -inf
        self.answered_at: float | None = -inf
        self._fastest = inf
        self._slowest: tuple[float, ...] = ()
        """The longest reply times, in order and without the event loop's lag."""

    def send(self, now: float) -> None:
        self.sent_at, self._left_at, self.answered_at = now, now, None

    def hold_up(self, sent_at: float, seconds: float) -> None:
        """The request of *sent_at* may have left this much later."""
        if sent_at == self.sent_at:
            self._left_at += seconds

    def answer(self, sent_at: float, now: float, *, is_sample: bool, lag: float = 0.0) -> None:
        """Note the reply to, or the failure of, the request of *sent_at*, held up for *lag*."""
        if is_sample:
            self._fastest = min(self._fastest, now - sent_at)
            self._slowest = tuple(sorted((*self._slowest, now - sent_at - lag))[-_TRUSTED_AFTER:])
        if sent_at == self.sent_at:
            self.answered_at = now
            if not is_sample:  # nothing says how much of its time was the server's
                self._left_at = now

    def visit(self, at: float) -> None:
        """Note a request that was answered at *at*, before the host was known to be paced."""
        if self.answered_at is not None and at > self.answered_at:
            self.sent_at = self._left_at = self.answered_at = at

    @property
    def last_visit(self) -> float:
        """The latest that the last request can be taken to have arrived."""
        return self._left_at + PATIENCE if self.answered_at is None else self.answered_at

    def settled_at(self, delay: float) -> float:
        """When :meth:`next_at` can be told to other workers.

        Where it does not depend on the reply, the request still gets some time to leave.
        """
        if self.answered_at is not None:
            return -inf
        return self._left_at + (delay / 2 if self._credit(delay) >= delay else PATIENCE)

    def next_at(self, delay: float) -> float:
        if not delay:
            return -inf
        credit = self._credit(delay)
        if self.answered_at is not None:
            earliest = min(self._left_at + _margin(delay), self.answered_at)
            return max(self.answered_at - credit, earliest) + delay
        if credit >= delay:  # even its fastest reply takes longer
            return self._left_at + _margin(delay) + delay
        return self._left_at + PATIENCE + delay

    def _credit(self, delay: float) -> float:
        if len(self._slowest) < _TRUSTED_AFTER:
            return 0
        return max(min(self._fastest, self._slowest[0]) - _margin(delay), 0)


def _margin(delay: float) -> float:
    return max(delay * _MARGIN, _MIN_MARGIN)
