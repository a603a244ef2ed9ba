"""``scrapy robots recheck``: which of a trail's fetched URLs their sites refuse today."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from time import time

from scrapy.settings import SETTINGS_PRIORITIES, Settings

from ...policy.judgement import PURPOSE, UNREACHABLE, Decision, grounds, judge, needs_tdmrep
from ...policy.settings import FIELDS, Policy
from ...policy.snapshot import Snapshot
from ...protocol.optouts.statements import TDMREP_JSON
from ...protocol.rules import Verdict
from ...protocol.text import printable
from ...words import counted
from ..output import CLEAN, FOUND, Progress, note, paint, print_json
from ..project import Fetched, Project
from ..trail import checked
from .holdings import Held, Holdings

# The question is whether a page may be had, not when. A site that is down has not said yes.
_FOR_TODAY = {
    "REP_CRAWL_DELAY": False,
    "REP_VISIT_TIME": "ignore",
    "REP_ON_UNREACHABLE": "refuse",
    "REP_DRY_RUN": False,
}
_NOT_ASKED = Decision(
    Verdict(False, source=TDMREP_JSON),
    UNREACHABLE,
    story="tdmrep.json cannot be asked for, by the site's Visit-time or its delay",
)


def run(args: list[str], opts: Namespace, settings: Settings) -> int:
    project = Project(settings, opts)
    changes = {**_overrides(settings, opts), **_FOR_TODAY}
    with closing(Holdings(lambda policy: (policy or project.policy).updated(changes))) as holdings:
        with checked("recheck", args, opts, holdings) as (_, _, problems):
            if problems:
                note("the trail does not verify, so URLs may be missing; see scrapy robots audit")
        origins = holdings.origins()
        _fetch(project, origins, holdings)
        totals: Counter[str] = Counter()
        for origin in origins:
            totals += _recheck(origin, holdings, opts.json)
    if holdings.exempt:
        note(f"{counted(holdings.exempt, 'exempt request')} left out")
    if not opts.json:
        _print_totals(totals, len(origins))
    return FOUND if totals["refused"] or totals["unknown"] else CLEAN


def _overrides(settings: Settings, opts: Namespace) -> dict[str, object]:
    """The trail's own settings stand, but for those on the command line."""
    typed = SETTINGS_PRIORITIES["cmdline"]
    given = {name: settings[name] for name in FIELDS if settings.getpriority(name) == typed}
    options = {"REP_MODE": opts.mode, "ROBOTSTXT_USER_AGENT": opts.agent}
    return given | {name: value for name, value in options.items() if value is not None}


def _fetch(project: Project, origins: Mapping[str, Policy], holdings: Holdings) -> None:
    targets = []
    for origin, policy in origins.items():
        target = project.resolve(origin)[1]
        names = ("purpose", "robot_name", "mode", "also_obey")
        policy = replace(target.policy, **{name: getattr(policy, name) for name in names})
        targets.append(target._replace(origin=origin, policy=policy))
    with closing(Progress()) as progress:
        done = 0

        def keep(origin: str, fetched: Fetched) -> None:
            nonlocal done
            done += 1
            holdings.keep(origin, fetched)
            progress.show(f"Fetched robots.txt of {done:,} of {len(targets):,} sites")

        if targets:
            project.fetch_each(targets, keep)


def _recheck(origin: str, holdings: Holdings, as_json: bool) -> Counter[str]:
    robots, tdmrep = holdings.files(origin)
    totals, failure = Counter[str](), ""
    for held, decision in _judged(holdings, origin, robots, tdmrep):
        totals["urls"] += 1
        if not decision.reason:
            continue
        why, is_unknown = grounds(decision, robots), decision.reason == UNREACHABLE
        totals["unknown" if is_unknown else "refused"] += 1
        if as_json:
            verdict = decision.verdict
            print_json(
                {
                    "url": held.url,
                    "reason": decision.reason,
                    "line": verdict.line,
                    "rule": verdict.rule,
                    "source": verdict.source,
                    "why": why,
                    "agent": held.policy.robot_name or held.robot,
                    "was_refused": held.was_refused,
                }
            )
        elif is_unknown:
            failure = why
        else:
            then = "; it was refused then too" if held.was_refused else ""
            url = printable(held.url, 2000)
            print(f"{paint('REFUSED', 'red')}  {url}  {decision.reason}: {why}{then}")
    if failure:
        urls = counted(totals["unknown"], "URL")
        print(f"{paint('UNKNOWN', 'yellow')}  {origin}  {urls}: {failure}")
    return totals


def _judged(
    holdings: Holdings, origin: str, robots: Snapshot, tdmrep: Snapshot | None
) -> Iterator[tuple[Held, Decision]]:
    """One answer for each URL. A refusal for any robot that fetched it stands."""
    for _, fetches in groupby(holdings.pages(origin), lambda held: held.url):
        for held in dict.fromkeys(fetches):
            if (decision := _decide(held, holdings, robots, tdmrep)).reason:
                break
        yield held, decision


def _decide(held: Held, holdings: Holdings, robots: Snapshot, tdmrep: Snapshot | None) -> Decision:
    policy, url = held.policy, held.url
    reserved = tdmrep if needs_tdmrep(policy) else None
    decision = judge(robots, policy, url, policy.robot_name or held.robot, time(), reserved)
    if decision.reason or not policy.purpose:
        return decision
    if policy.page_directives != "ignore" and (no := holdings.no_on_page(url, policy.purpose)):
        return Decision(no, PURPOSE)
    return _NOT_ASKED if needs_tdmrep(policy) and not tdmrep else decision


def _print_totals(totals: Counter[str], sites: int) -> None:
    line = f"{counted(totals['urls'], 'fetched URL')} on {counted(sites, 'site')}: "
    line += f"{totals['refused'] or 'none'} now refused"
    if totals["unknown"]:
        line += f", {totals['unknown']} unknown"
    print(paint(line, "red" if totals["refused"] else "yellow" if totals["unknown"] else "green"))
