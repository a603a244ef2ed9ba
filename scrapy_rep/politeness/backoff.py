"""Finds the pace that a server can bear, from which requests it refuses. Times are arguments.

During a *streak* of push-back, one request at a time probes, after a pause that doubles, as TCP's
retransmission timer does. After it comes the *rate*. From one streak to the next a token bucket
goes from empty to empty, so what got through in that time is its limit. As in TCP's CUBIC and the
adaptive mode of the AWS SDKs, the rate stays just under that for a while, and then probes above it
ever faster. No more requests are open than that rate needs, for servers that limit those.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, inf
from typing import NamedTuple

_FIRST_RATES = 2.0, 20.0
_FULL_SPEED = 2000.0
_SLOW_START, _WARY_START = 0.25, 0.05
_UNDER, _MILD_CUT, _DEEP_CUT = 0.93, 0.85, 0.5
_PROBE = 0.2
_CYCLE = 20
"""For each refusal, the successes after which the rate is back at the limit."""
_RETRY_WAIT = 2.0
_AFTER_A_PROBE = 0.25
_STALL = 3.0
_FIRST_SKIP = 16
_LONGEST_PAUSE = 10.0
_RECENT, _TOO_MANY = 12, 4

ECHO = 0.05
"""By this much the time of a lesson or a pause seems later when it comes back from the store."""


def doubled(first: float, failures: int, most: float) -> float:
    """*first* seconds after the first failure, and twice as long after each further one."""
    return min(first * 2.0 ** min(failures - 1, 30), most)


class Sent(NamedTuple):
    at: float
    retries: int


class PushBack(NamedTuple):
    is_about_pace: bool
    """A 429. Any other may be one page's fault."""
    has_retry_after: bool
    max_delay: float
    patience: float
    """Seconds of nothing else after which to give up."""


@dataclass(slots=True)
class _Streak:
    since: float
    last_at: float = -inf
    pause: float = 0.0
    fresh: int = 0
    retried: int = 0
    rounds: int = 0
    """One, and one more for each probe that failed."""
    is_stalled: bool = False
    """The last reply was push-back."""
    rate: float | None = None
    """The rate that brought it on, once it is known to be more than a page's own fault."""
    is_told: bool = False
    is_about_pace: bool = False
    was_given_up: bool = False
    held_until: float = -inf
    give_up_at: float = inf


class Backoff:
    def __init__(self, max_delay: float = inf) -> None:
        self.streak: _Streak | None = None
        self._rate, self._max_delay = inf, max_delay
        self._limit = self._start = self._reply_time = self._gap = 0.0
        self._next_at = self._sent_at = self.learned_at = -inf
        self._answers = self._timed = 0
        self._recent: list[int] = []
        self._growth, self._cycle = _SLOW_START, float(_CYCLE)
        self._is_shared = False
        # Since the last streak that slowed the host ended:
        self._cycle_at: float | None = None
        self._through = 0.0
        self._successes = 0.0

    @property
    def interval(self) -> float:
        return min(1 / self._rate, self._max_delay)

    @property
    def is_slowing(self) -> bool:
        return self._rate < inf

    @property
    def is_active(self) -> bool:
        return self.is_slowing or self.streak is not None

    @property
    def has_started(self) -> bool:
        """Whether there has been more push-back than one page's fault would explain."""
        return self.is_slowing or bool(self.streak and self.streak.rounds > 1)

    @property
    def is_in_outage(self) -> bool:
        """Whether the server refuses everything, so that a failure says nothing of its page."""
        streak = self.streak
        return bool(streak and streak.rate and streak.fresh + streak.retried >= _TOO_MANY)

    @property
    def probe_depth(self) -> int:
        """How many requests to skip for the next probe: it may be one section that is broken."""
        streak = self.streak
        if not streak or streak.is_about_pace or not self.is_in_outage:
            return 0
        return int(doubled(_FIRST_SKIP, streak.rounds, inf))

    def paused_until(self) -> float:
        streak = self.streak
        return max(streak.last_at + streak.pause, streak.held_until) if streak else -inf

    def next_at(self) -> float:
        return self._next_at if self.is_slowing else -inf

    def ready_at(self, open_now: int) -> float:
        at = max(self.next_at(), self.paused_until())
        if self.is_slowing and self._timed and open_now >= ceil(self._rate * self._reply_time):
            return inf
        if self.streak and self.streak.is_stalled and open_now:
            return max(at, max(self._sent_at, self.streak.last_at) + _STALL)
        return at

    def hold_retry(self, retries: int) -> None:
        """A request has few attempts, so they must not all fall into one short outage."""
        streak = self.streak
        if retries > 1 and self.is_slowing:
            self._next_at = max(
                self._next_at, self._sent_at + 2 * max(self.interval, self._reply_time)
            )
        if streak and not streak.is_told and (streak.rounds > 1 or not self._limit):
            wait = doubled(_RETRY_WAIT, retries + 1, inf) - _RETRY_WAIT
            longest = min(max(_LONGEST_PAUSE, streak.pause), self._max_delay)
            streak.held_until = min(streak.since + wait, streak.last_at + longest)

    def send(self, now: float) -> None:
        # Counting from when it was due, within reason, keeps our own overhead out of the rate.
        late = min(now - self._next_at, self.interval / 2, 0.005)
        self._gap += (min(now - self._sent_at, 2 * self._gap + self.interval) - self._gap) / 2
        self._sent_at, self._next_at = now, now - late + self.interval

    def yielded(self, seconds: float) -> None:
        """Another worker has the host for this long, and its requests count like our own."""
        if self.is_slowing:
            share = min(seconds * self._rate, 1)
            self._through += share
            self._gap = min(self._gap, self.interval)
            self._sent_at += seconds
            self._is_shared = True
            if not self.streak:
                self._speed_up(share)

    def lesson(self) -> bytes:
        """What the last push-back has taught so far, for other workers."""
        limit = min(self._limit, self._rate / _UNDER) if self.streak else self._limit
        return json.dumps([self._rate, limit, self._cycle, self._growth, not self.streak]).encode()

    def adopt(self, lesson: bytes, at: float) -> None:
        """Take over what another worker learned *at* that time, if it is the latest."""
        with suppress(ValueError, TypeError):
            start, limit, cycle, growth, is_over = map(float, json.loads(lesson))
            if self.streak and not (is_over and at > self.streak.since):
                return
            is_sound = all(0 < number < inf for number in (start, limit + 1, cycle, growth))
            echo = ECHO if start >= self._start else 0
            if is_sound and at > self.learned_at + echo:
                self._start, self._limit, self._cycle, self._growth = start, limit, cycle, growth
                self._begin_cycle(at, at)

    def failed(self, sent: Sent, push: PushBack, now: float) -> None:
        self._max_delay = push.max_delay
        self._answers += 1
        streak = self.streak = self.streak or _Streak(now)
        streak.fresh += not sent.retries
        streak.retried += bool(sent.retries)
        streak.is_told, streak.is_about_pace = push.has_retry_after, push.is_about_pace
        # More retries than this streak can have caused are of pages that fail by themselves.
        caused = 2 * (streak.fresh + self.is_slowing)
        if sent.retries and streak.retried > caused and self._timed and not push.is_about_pace:
            streak.last_at, streak.pause, streak.is_stalled = now, 0.0, False
            return
        self._recent = [*self._recent[1 - _TOO_MANY :], self._answers]
        is_often = len(self._recent) == _TOO_MANY and self._answers - self._recent[0] < _RECENT
        is_news = sent.at >= self.learned_at
        if streak.rate is None and is_news and (push.is_about_pace or is_often or self.is_slowing):
            # The rate may have grown past what the crawl was really doing.
            self.learned_at = now
            streak.rate = min(self._rate, 1.2 / max(self._gap, 1e-4)) if self.is_slowing else inf
            self._rate = _MILD_CUT * streak.rate if self.is_slowing else _FIRST_RATES[1]
            self._growth = _WARY_START if push.is_about_pace else _SLOW_START
        self._pause(streak, sent, push, now)

    def _pause(self, streak: _Streak, sent: Sent, push: PushBack, now: float) -> None:
        is_probe = sent.at >= streak.last_at
        streak.rounds += is_probe
        wave = 0.1 * streak.fresh if streak.fresh > 1 and not push.is_about_pace else 0.01
        longest = min(max(_LONGEST_PAUSE, (now - streak.since) / 5, self.interval), push.max_delay)
        least = max(wave, self.interval, _AFTER_A_PROBE * (streak.rounds > 1))
        pause = max(doubled(streak.pause, 1 + is_probe, inf), least)
        streak.last_at, streak.pause, streak.is_stalled = now, min(pause, longest), True
        if streak.rounds > 1:
            streak.give_up_at = streak.since + push.patience

    def succeeded(self, sent: Sent, now: float) -> None:
        self._answers += 1
        self._through += 1
        self._timed = min(self._timed + 1, _CYCLE)
        self._reply_time += (max(now - sent.at, 1e-4) - self._reply_time) / self._timed
        if not (streak := self.streak):
            if not sent.retries:  # no probing with a request's last attempts
                self._speed_up()
        elif streak.rate is None:
            self.streak = None
        elif sent.at < streak.since:  # it says nothing of how the server is now
            streak.is_stalled, streak.give_up_at = False, inf
            if streak.rate == inf:
                self._rate = min(_FIRST_RATES[1], self._through / self._reply_time)
        else:
            self._learn(streak, streak.rate, sent.at)
            self._begin_cycle(sent.at, now)

    def _learn(self, streak: _Streak, rate: float, at: float) -> None:
        if self._cycle_at is None:
            by_pause = (
                max(1 / max(streak.pause, 1e-3), _FIRST_RATES[0]) if streak.rounds > 1 else inf
            )
            self._start = min(self._rate, by_pause, self._through / self._reply_time)
        else:
            through = self._through / max(at - self._cycle_at, 1e-3)
            is_close = self._successes >= _CYCLE / 2 and (
                self._limit or self._growth == _WARY_START
            )
            # A server that refuses once after many successes was only a little over its limit.
            cut = _MILD_CUT if is_close else _DEEP_CUT
            least = rate * cut**streak.rounds**2 if rate < inf else 0.0
            estimate = min(max(through, least), rate)
            self._start = _UNDER * estimate
            is_rough = self._successes <= 2 and (not self._limit or estimate < _DEEP_CUT * rate)
            # The limit lies between what got through and what was refused.
            between = (estimate * min(rate, 3 * estimate)) ** 0.5 if rate < inf else estimate
            self._limit = 0.0 if is_rough else between
            self._cycle = _CYCLE * min(streak.fresh + streak.retried, 4)
        # Other workers' refused requests are in what got through, so a shared estimate is high.
        if streak.rounds <= 2 and not self._is_shared:
            self._growth = _SLOW_START

    def _begin_cycle(self, at: float, now: float) -> None:
        self.streak, self._rate, self._cycle_at, self.learned_at = None, self._start, at, now
        self._through = self._successes = 0.0

    def _speed_up(self, successes: float = 1) -> None:
        self._successes += successes
        if not self.is_slowing:
            return
        if self._limit:
            way = self._successes / self._cycle
            if way <= 1:
                self._rate = self._limit - (self._limit - self._start) * (1 - way) ** 2
            else:
                self._rate = self._limit * (1 + _PROBE * (way - 1) ** 2)
        else:  # by so much for each round of replies, however many are open
            self._rate *= 1 + successes * self._growth / max(self._rate * self._reply_time / 2, 1)
        if self._rate > min(_FULL_SPEED, 20 * self._limit or inf):
            self._rate = inf
