"""An origin's terms around the clock, found by asking the judgement."""

from itertools import groupby, pairwise

from ...pacing.forecast import DAY, Terms, Timetable
from ...policy.judgement import Decision, judge
from ...policy.settings import Policy
from ...policy.snapshot import Snapshot
from ...protocol.pace import NO_PACE

_MINUTES = range(0, int(DAY), 60)


def timetable(
    snapshot: Snapshot, policy: Policy, url: str, robot: str
) -> tuple[Timetable, list[Decision]]:
    """*url* is one that the rules allow. Also return the decisions that refuse it at some hours."""
    starts, terms, refusals = list[float](), list[Terms](), []
    for start, end in pairwise([*_turning_points(snapshot, policy, robot), DAY]):
        decision = judge(snapshot, policy, url, robot, (start + end) / 2)
        if decision.reason:
            refusals.append(decision)
        delay = decision.delay.seconds if decision.delay and not decision.reason else 0.0
        found = Terms(delay, decision.opens_in > 0, decision.reason)
        if found not in terms[-1:]:
            starts.append(start)
            terms.append(found)
    return Timetable(starts, terms), refusals


def _turning_points(snapshot: Snapshot, policy: Policy, robot: str) -> list[float]:
    """The seconds of the day at which the judgement of one URL can change."""
    pace, points = snapshot.rules_for(robot, policy).pace, {0.0}
    if pace is not NO_PACE:
        points.update(next(run) for _, run in groupby(_MINUTES, pace.delay))
    if pace.visit_line(0):
        for is_closed, run in groupby(_MINUTES, lambda second: pace.opens_in(second) > 0):
            points.add(start := next(run))
            if is_closed:
                points.add((start + pace.opens_in(start) - policy.max_visit_wait) % DAY)
    return sorted(points)
