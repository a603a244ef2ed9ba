"""The judgement: one pure function that the middleware, the audit trail and the command share."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from ..protocol.host import on_mirror
from ..protocol.lines import NOINDEX, Line
from ..protocol.pace import Delay
from ..protocol.rules import Rules, Verdict, cite
from ..protocol.urls import ROBOTS_PATH, match_path
from .outcome import Outcome, outcome
from .settings import Policy
from .snapshot import Access, Snapshot

DISALLOWED = "disallow"
NOINDEXED = "noindex"
PURPOSE = "purpose"
EXCESS_DELAY = "excess_delay"
VISIT_TIME = "visit_time"
UNAUTHORIZED = "unauthorized"
UNREACHABLE = "unreachable"
OVERLOADED = "overloaded"

_NOTHING: Mapping[str, bool] = MappingProxyType({})


class Decision(NamedTuple):
    """What to do with one URL."""

    verdict: Verdict
    reason: str | None = None
    """Why it is refused; None if it is not."""
    delay: Delay | None = None
    """The least gap between requests to the host, after any clamp."""
    clamped: bool = False
    hours: Line | None = None
    """The Visit-time line, where hours are kept."""
    opens_in: float = 0.0
    mirror_url: str | None = None
    clean_url: str | None = None
    removed: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    signals: Mapping[str, bool] = _NOTHING
    conflict: Verdict | None = None
    """The longest match's refusal of a URL that the first match allows."""


OVERLOAD = Decision(Verdict(False), OVERLOADED)
"""The one refusal that rests on how the server answers, and on no file."""


class Judged(NamedTuple):
    """A decision with all that it was made from. A bypass has no snapshot and no decision."""

    policy: Policy
    robot: str
    snapshot: Snapshot | None = None
    decision: Decision | None = None


def judge(snapshot: Snapshot, policy: Policy, url: str, agent: str, now: float) -> Decision:
    """Decide on *url* for the robot *agent*, at *now* seconds since the epoch."""
    path = match_path(url)
    if path != ROBOTS_PATH:
        if snapshot.access is Access.UNAUTHORIZED and policy.on_unauthorized == "refuse":
            return Decision(Verdict(False), UNAUTHORIZED)
        if snapshot.access is Access.UNREACHABLE and (
            # A file that came, but was too much to read, is never taken to allow all.
            policy.on_unreachable == "refuse" or outcome(snapshot.status) is Outcome.RULES
        ):
            return Decision(Verdict(False), UNREACHABLE)

    robots = snapshot.robots
    infer_case = snapshot.server_ignores_case and policy.infer_case
    rules = robots.for_agent(agent, policy.mode, infer_case=infer_case)
    path = rules.prepared(path)
    verdict, reason, marks, signals = _judge_path(rules, policy, path)
    if reason:
        return Decision(verdict, reason, marks=marks, signals=signals)

    delay = rules.pace.delay(now) if policy.crawl_delay else None
    clamped = False
    if delay and delay.seconds > policy.max_delay:
        if policy.on_excess_delay == "clamp":
            delay, clamped = Delay(policy.max_delay, delay.line), True
        elif path == ROBOTS_PATH:
            delay = None
        else:
            return Decision(rules.verdict(False, delay.line), EXCESS_DELAY, delay)
    if path == ROBOTS_PATH:  # always allowed, as SitemapSpider needs, but at the site's pace
        return Decision(verdict, delay=delay if delay and delay.seconds else None, clamped=clamped)
    hours = None if policy.visit_time == "ignore" else rules.pace.visit_line(now)
    opens_in = rules.pace.opens_in(now) if hours else 0.0
    if opens_in and (policy.visit_time == "refuse" or opens_in > policy.max_visit_wait):
        return Decision(rules.verdict(False, hours), VISIT_TIME, delay, clamped, hours, opens_in)

    clean_url = None
    removed: tuple[str, ...] = ()
    if robots.clean_params and policy.clean_param and "?" in url:
        cleaned, names = robots.clean_params.split(url, policy.clean_param_keep)
        if names and not _judge_path(rules, policy, rules.prepared(match_path(cleaned)))[1]:
            clean_url, removed = cleaned, tuple(names)
    return Decision(
        verdict=verdict,
        delay=delay if delay and delay.seconds else None,
        clamped=clamped,
        hours=hours,
        opens_in=opens_in,
        mirror_url=on_mirror(url, robots.host) if policy.prefer_host and robots.host else None,
        clean_url=clean_url,
        removed=removed,
        marks=marks,
        signals=signals,
        conflict=rules.conflict_at(path) if verdict.line else None,  # only an Allow can hide one
    )


def _judge_path(
    rules: Rules, policy: Policy, path: str
) -> tuple[Verdict, str | None, tuple[str, ...], Mapping[str, bool]]:
    """The part of the judgement that depends on the path: verdict, reason, marks and signals."""
    verdict, reason = rules.verdict_at(path), None
    marks, said = rules.marks_at(path), rules.signals_at(path)
    if policy.noindex == "ignore":
        marks.pop(NOINDEX, None)
    if not verdict.allowed:
        reason = DISALLOWED
    elif NOINDEX in marks and policy.noindex == "refuse":
        verdict, reason = rules.verdict(False, marks[NOINDEX]), NOINDEXED
    elif policy.purpose in said and not said[policy.purpose][0] and path != ROBOTS_PATH:
        verdict, reason = rules.verdict(False, said[policy.purpose][1]), PURPOSE
    signals = {purpose: answer for purpose, (answer, _) in said.items()} if said else _NOTHING
    return verdict, reason, tuple(map(str.lower, marks)), signals


def grounds(decision: Decision, snapshot: Snapshot) -> str:
    """What a refusal rests on: a line, or what happened to the file."""
    if decision.reason == OVERLOADED:
        return "the server has answered with nothing but push-back for REP_OVERLOAD_WAIT"
    return cite(decision.verdict) if decision.verdict.line else snapshot.story
