"""Slows down for an overloaded server, but only as far as slowing helps. Times are arguments.

A failure such as a 503 can have four causes, and each needs a different answer.

A **limit**. When failures add up, the rate is cut to just under what the server has delivered
since the last cut, as in TCP's BBR. It then grows again, slowly at first, until the next cut.

**Chance**, such as one flaky back end. Slowing cures nothing there, so each cut begins with a
trial: a few requests at a rate that the server is known to bear. The share of them that still fail
is the *baseline*. Failures up to the baseline cause no cut, and a cut is undone if its trial still
fails more than is tolerated.

An **outage**, which is a run of failures too long for chance. Single requests then probe the
server, further and further apart, until one succeeds or the time allowed has passed.

**Broken pages**, which look like an outage until a probe for another page succeeds. If the failures
then go on at a rate that the server has just borne, they are the pages' own, and are ignored. The
same holds when most of a trial fails, with successes scattered through it.

A request has few attempts. So probes are first attempts where there are any, and a third attempt,
which is Scrapy's last, gets extra room.
"""

from math import inf

TOLERATED = 0.1
"""The share of failures, above the baseline, that causes no cut. A cut also stays this far under
the delivered rate. More would waste requests, and less would take noise for a limit."""
TRIAL = 12
"""The replies in a trial. More would measure the baseline better, and keep a crawl slow longer."""
OUTAGE_RUN = 4
"""The failures in a row that make an outage. More would spare a flaky server a needless pause, and
send more requests to one that is down."""
SUCCESSES_TO_JOIN_CUT = 4
"""The successes that a worker needs since its last cut, to cut again when another worker does. More
would measure its rate better, and leave the slowest worker out of most cuts."""
GROWTH = 0.0006
"""Each success raises the rate by this share more than the last did. More would find free capacity
sooner, and run into a limit more often."""
RECOVERY = 0.25
"""The most that one success raises the rate by, and what it does after a first outage. More would
bring full speed back sooner, and overshoot a limit further."""
FIRST_PROBE = 0.5
"""Seconds until the first probe. More would spare a server that is down, and idle after a blip."""
LAST_ATTEMPT_HOLD = 6.0
"""Seconds that last attempts wait for each page that has just failed. More would outlast longer
outages, and delay the end of a crawl that has only broken pages left."""
LONGEST_GAP, FULL_SPEED = 30.0, 2000.0
"""The most seconds between requests, and the rate at which back-off ends. A wider range would suit
more servers, and take longer to climb out of."""


class Backoff:
    """One server's. It is made when the first request fails, or from another worker's rate."""

    def __init__(self, max_delay: float, patience: float, now: float) -> None:
        self._max_delay, self._patience = max_delay, patience
        self._first_failed_at, self._sent_at = now, -inf
        # The rate, in requests a second, and what has happened since it was last cut.
        self.rate = self._cut_to = self._rate_before_cut = inf
        self._cut_at, self._successes, self._growth = now, 0, 0.0
        self._excess = 0.0
        """The recent failures beyond those that are tolerated."""
        self._trial_left = self._trial_failures = 0
        self._baseline, self._baseline_replies = 0.0, TRIAL // 2
        self._succeeded_at, self._gap_between_successes = now, 0.0
        # The present run of failures.
        self._failures_in_a_row = self._pages_in_run = 0
        self._run_began_at = self._failed_at = now
        self._successes_in_a_row, self._is_run_unusual = inf, True
        self.is_outage = self.has_given_up = self._has_retry_succeeded = False
        self._outage_lengths: list[float] = []
        self._successes_to_confirm_recovery = 0
        """After an outage, a new run before this many successes is put down to broken pages."""
        self._ignored_run = 0
        """While pages are taken to be broken, a run of failures up to this long is ignored."""

    @property
    def interval(self) -> float:
        return min(1 / self.rate, self._max_delay)

    @property
    def gives_up_at(self) -> float:
        """An outage is given up when a request that was sent after this time has failed."""
        return self._run_began_at + self._patience

    def ready_at(self, retries: int, untried: int) -> float:
        """When a request that has failed *retries* times may go, while *untried* others wait."""
        # A limit by the minute is an outage that comes back, and a last attempt must outlast it.
        recurring = 1.5 * max(self._outage_lengths) if len(self._outage_lengths) > 1 else 0
        hold = max(LAST_ATTEMPT_HOLD * min(max(self._pages_in_run, 1), OUTAGE_RUN), recurring)
        held_until = self._run_began_at + min(hold, self._max_delay)
        if self.is_outage:
            probe_at = self._next_probe_at(untried)
            if not retries or self.has_given_up:
                return probe_at
            return min(held_until, probe_at if retries == 1 else max(probe_at, self.gives_up_at))
        if retries < 2:
            return self._sent_at + self.interval
        gap = 2 * max(min(self._gap_between_successes, 1 / self._cut_to), self.interval)
        may_be_outage = self._failures_in_a_row > 1 and self._is_run_unusual
        if not may_be_outage:  # quick refusals can use up a page's attempts before any cut is made
            held_until = self._first_failed_at + min(FIRST_PROBE, self._max_delay)
        return max(self._sent_at + min(gap, self._max_delay), held_until)

    def _next_probe_at(self, untried: int) -> float:
        last = max(self._sent_at, self._failed_at)
        if self.has_given_up and self._sent_at <= self._failed_at:
            return last + 2 * FIRST_PROBE  # nobody has time to wait for this server any longer
        # A long queue can spare more probes, and has more places in which to try.
        longest = max(LAST_ATTEMPT_HOLD / 2, self._patience / (TOLERATED * max(untried, 1)))
        pause = max(FIRST_PROBE, (last - self._run_began_at) / 2)
        probe_at = last + min(pause, longest, self._max_delay)
        return min(probe_at, self.gives_up_at) if self._sent_at < self.gives_up_at else probe_at

    def sent(self, retries: int, now: float) -> None:
        if retries > 1 and self.rate == inf and now > self._failed_at + FIRST_PROBE:
            self._cut_at, self._excess = now, 0.0  # time that we held it for measures no limit
        self._sent_at = now

    def failed(self, sent_at: float, retries: int, now: float) -> None:
        self._count_in_trial(sent_at, has_failed=True)
        if not self._failures_in_a_row:
            self._run_began_at, self._pages_in_run = now, 0
            is_flaky = self._baseline > TOLERATED / 2 or self._successes_in_a_row < 2 * TRIAL
            self._is_run_unusual = not is_flaky
            if self.rate == inf and not self._excess:  # measure from here, with any burst spent
                self._cut_at, self._successes = now, 0
        self._failures_in_a_row += 1
        self._pages_in_run += retries < 1 + self._has_retry_succeeded
        self._failed_at, self._successes_in_a_row = now, 0
        if self._failures_in_a_row <= self._ignored_run and not retries:
            self._cut_at, self._run_began_at, self._successes = now, now, 0
            return
        # The last cut has dealt with earlier requests. A retry may be of a page that always fails.
        is_news = sent_at >= self._cut_at or self.rate == inf
        if is_news and (not retries or self._has_retry_succeeded):
            self._excess += 1 - self._baseline - TOLERATED
        if not self.is_outage and self._failures_in_a_row >= OUTAGE_RUN:
            if self._successes < self._successes_to_confirm_recovery:
                self._ignore_broken_pages(now)
            elif self._failures_in_a_row >= OUTAGE_RUN + TRIAL * self._baseline:
                self.is_outage = True
        self.has_given_up |= self.is_outage and sent_at >= self.gives_up_at

    def succeeded(self, sent_at: float, retries: int, now: float) -> None:
        self._count_in_trial(sent_at, has_failed=False)
        self._successes += 1
        if self.rate == inf:
            # Measure from when this request was sent. Otherwise replies that arrive together would
            # give a rate far above what the server delivers.
            self._cut_at = min(self._cut_at, sent_at)
        self._successes_in_a_row += 1
        self._has_retry_succeeded |= retries > 0
        if retries < 2:
            gap = now - self._succeeded_at
            self._gap_between_successes += (gap - self._gap_between_successes) / TRIAL
        self._succeeded_at = now
        if retries or self._successes_in_a_row > TRIAL:  # a broken page never succeeds
            self._ignored_run = 0
        if self.is_outage:
            if sent_at >= self._run_began_at:  # an earlier request says nothing of the server now
                self._end_outage(now)
            return
        self._failures_in_a_row = 0
        if self._excess > OUTAGE_RUN - 1 + 2 * TRIAL * self._baseline:
            self._cut(now, is_gentle=True)
            return
        self._excess = max(self._excess - self._baseline - TOLERATED, 0)
        if self.rate < inf and not self._trial_left and retries < 2:
            # Where failures come by chance, so do cuts, and the rate must recover from them faster.
            self._growth += GROWTH * (1 + 2 * self._baseline / TOLERATED)
            self.rate *= 1 + min(self._growth, RECOVERY)
            self.rate = inf if self.rate > FULL_SPEED else self.rate

    def set_rate(self, rate: float, now: float) -> None:
        self.rate = self._cut_to = max(rate, 1 / LONGEST_GAP)
        self._cut_at, self._excess, self._growth = now, 0.0, 0.0
        self._successes = self._trial_left = self._successes_to_confirm_recovery = 0

    def join_cut(self, rate: float, now: float) -> None:
        """Another worker has cut to *rate*. Meeting it halfway evens out their shares."""
        if self.is_outage or not 0 < rate < inf:
            return
        if self._successes >= SUCCESSES_TO_JOIN_CUT:
            self._cut(now, is_gentle=True)
        if self.rate < inf:
            change = (rate / self.rate) ** 0.5
            self.rate, self._cut_to = self.rate * change, self._cut_to * change

    def _cut(self, now: float, is_gentle: bool) -> None:
        """A gentle cut leaves over half the rate, since a short measurement can be far too low."""
        delivered = self._successes / max(now - self._cut_at, 1e-3)
        borne = (1 - TOLERATED) * min(delivered, self.rate)
        before = self._rate_before_cut = min(self.rate, 3 * delivered)
        self.set_rate(max(borne, 0.6 * before if is_gentle and self.rate < inf else 0), now)
        # A high baseline may be a limit that was misjudged. A slower trial finds that out.
        self.rate = max(borne * (1 - self._baseline), 0.4 * self.rate, 1 / LONGEST_GAP)
        self._trial_left, self._trial_failures = TRIAL, 0

    def _count_in_trial(self, sent_at: float, has_failed: bool) -> None:
        if not self._trial_left or sent_at < self._cut_at or self.is_outage:
            return
        if not self._failures_in_a_row:  # the rest of a run may be the beginning of an outage
            self._baseline_replies = min(self._baseline_replies + 1, TRIAL**2)
            self._baseline += (has_failed - self._baseline) / self._baseline_replies
            self._baseline = min(self._baseline, 4 * TOLERATED)
        self._trial_left -= 1
        self._trial_failures += has_failed
        if not self._trial_left:
            self.rate = self._cut_to / (1 - self._baseline) ** 2
            self._successes_to_confirm_recovery = 0
            if self._trial_failures > TOLERATED * TRIAL:  # the cut has cured nothing
                self.rate, self._growth = max(self.rate, self._rate_before_cut), TOLERATED
            # Most of the trial failed, and a high baseline shows that successes came in between.
            # That means broken pages: a limit's failures come in runs, which barely raise it.
            if self._trial_failures > TRIAL / 2 and self._baseline > 3 * TOLERATED:
                self._ignore_broken_pages(sent_at)

    def _end_outage(self, now: float) -> None:
        length = max(now - self._run_began_at, 1e-3)
        self._failures_in_a_row, self.is_outage, self.has_given_up = 0, False, False
        self._outage_lengths = [*self._outage_lengths[-OUTAGE_RUN:], length]
        # An outage counts as a rate limit only if it is short or has come before. Having a rate is
        # not enough, since the first failures of a real outage can cause a cut too.
        is_short = length < 2 * FIRST_PROBE + OUTAGE_RUN / self.rate
        if self._ignored_run:
            self._ignore_broken_pages(now)
        elif self.rate < inf and (is_short or len(self._outage_lengths) > 1):
            self._cut(now, is_gentle=is_short)
            self._successes_to_confirm_recovery = TRIAL
        else:  # no limit has been measured, and the server may be quite well again
            self.set_rate(1 / min(length, OUTAGE_RUN * FIRST_PROBE), now)
            self._growth, self._cut_to = RECOVERY, inf
            self._successes_to_confirm_recovery = int(self.rate <= 1 / length)
        # Where no probe has ended it, more failures of the same burst may be on their way.
        if length < FIRST_PROBE:
            self._successes_to_confirm_recovery = 0

    def _ignore_broken_pages(self, now: float) -> None:
        """Only for so long, as a real outage may follow. Each time that it does not, for longer."""
        self.set_rate(inf, now)
        self._ignored_run = max(OUTAGE_RUN * self._ignored_run, TRIAL**2)
        self._baseline, self._outage_lengths = 0.0, []
