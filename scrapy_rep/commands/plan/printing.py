"""The plan, for people and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...policy.judgement import VISIT_TIME
from ...protocol.text import printable
from ...words import duration
from ..output import paint, print_json
from ..project import NO_SITE
from .job import Site

_COUNTS = ("merged", "duplicates")
_WIDEST = 60


def _name(site: Site) -> str:
    return "/" if site.target.origin == NO_SITE else site.target.origin


def _slowest(sites: Sequence[Site]) -> Site | None:
    """Of a host's origins, the one with the most to fetch."""
    site = max(sites, key=lambda site: (site.seconds, site.allowed + site.visits), default=None)
    return site if site and site.seconds else None


def _record(name: str | None, sites: Sequence[Site], pace: Site | None) -> dict[str, Any]:
    refused: Counter[str] = Counter()
    for site in sites:
        refused.update(site.refused)
    return {
        "site": name,
        "allowed": sum(site.allowed for site in sites),
        "refused": dict(refused.most_common()),
        "merged": sum(site.merged for site in sites),
        "duplicates": sum(site.duplicates for site in sites),
        "delay": (pace and pace.delay) or None,
        "seconds": round(pace.seconds, 3) if pace else 0.0,
    }


def print_records(sites: Sequence[Site], faults: int) -> None:
    for site in sites:
        print_json({**_record(_name(site), [site], site), "moved": site.moved})
    slowest = _slowest(sites)
    whole = _record(None, sites, slowest)
    print_json({**whole, "slowest": slowest and _name(slowest), "unread": faults})


def _span(seconds: float) -> str:
    return f"{seconds / 86400:,.1f} days" if seconds >= 2 * 86400 else duration(seconds)


def _cells(name: str, record: dict[str, Any]) -> list[str]:
    counts = record["allowed"], sum(record["refused"].values()), *map(record.get, _COUNTS)
    delay = f"{record['delay']:g} s" if record["delay"] and record["site"] else "-"
    time = _span(record["seconds"]) if record["seconds"] else "-"
    return [name, *(f"{count:,}" for count in counts), delay, time]


def _remarks(site: Site) -> list[str]:
    remarks = [
        f"{count:,} {reason}: {site.grounds[reason]}"
        for reason, count in site.refused.most_common()
    ]
    if site.moved:
        remarks.append(f"{site.moved:,} moved to its Host mirror, and counted there")
    if site.closed_for:
        remarks.append(f"{_span(site.closed_for)} of the time is spent waiting for Visit-time")
    return remarks


def print_table(sites: Sequence[Site]) -> None:
    """The slowest come last, where they stay on the screen."""
    slowest = _slowest(sites)
    whole = _record(None, sites, slowest)
    sites = sorted(sites, key=lambda site: (site.seconds, site.target.host, site.allowed))
    head = ["site", "allowed", "refused", *_COUNTS, "delay", "time"]
    rows = [_cells(printable(_name(site)), _record(_name(site), [site], site)) for site in sites]
    foot = _cells("in all", whole)
    widths = [min(max(map(len, column)), _WIDEST) for column in zip(head, foot, *rows, strict=True)]

    def line(cells: list[str]) -> str:
        return "  ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])])

    print(paint(line(head), "bold"))
    for site, cells in zip(sites, rows, strict=True):
        print(line(cells))
        for remark in _remarks(site):
            print(paint(f"  {remark}", "dim"))
    print(paint(line(foot), "bold"))
    if whole["refused"]:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in whole["refused"].items())
        print(paint(f"  {reasons}", "dim"))
    print(f"\n{_conclusion(slowest, whole['allowed'])}")
    if late := whole["refused"].get(VISIT_TIME):
        print(
            f"{late:,} would miss their site's hours. To wait for the next day's, set"
            ' REP_MAX_VISIT_WAIT = 86400, with REP_VISIT_TIME = "wait".'
        )


def _conclusion(slowest: Site | None, allowed: int) -> str:
    if not allowed:
        return "The crawl would fetch no page."
    if not slowest:
        return "No delay applies, so the time depends on the servers and on your concurrency."
    cause = "your own download delay for " if slowest.is_own_delay else ""
    span = paint(_span(slowest.seconds), "bold")
    return f"The crawl takes at least {span}, set by {cause}{printable(_name(slowest))}."
