"""Tells the user which requests wait, and for how long."""

import logging
from collections import Counter
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from .compat.engine import stats_of
from .pacing.waiting import Cause, Line
from .words import counted, duration

if TYPE_CHECKING:
    from .runtime import Runtime

_HOSTS_LISTED = 10
_WORDS = {
    Cause.BACKOFF: "back-off",
    Cause.DELAY: "delay",
    Cause.PAUSE: "Retry-After",
    Cause.VISIT_TIME: "Visit-time",
}


def log_waits(run: "Runtime", lead: str) -> None:
    counts: Counter[str] = Counter()
    lines = {line.host: line for line in run.pacer.waiting.lines}
    for line in run.pacer.waiting.lines:
        counts[line.host] += len(line.tickets)
    for gate in run.pacer.gates.values():
        counts[gate.host] += int(gate.queued) if gate.queued < inf else 0  # only Redis knows
    if not (total := counts.total()):
        return
    stats_of(run.crawler).max_value("rep/held_max", total)
    parts = [
        f"{host} {count} ({_why(run, lines.get(host), count)})"
        for host, count in (+counts).most_common(_HOSTS_LISTED)
    ]
    if len(counts) > _HOSTS_LISTED:
        parts.append(f"and {len(counts) - _HOSTS_LISTED} more hosts")
    run.report.log(logging.INFO, f"{lead} {counted(total, 'waiting request')}: {'; '.join(parts)}")


def _why(run: "Runtime", line: Line | None, count: int) -> str:
    if not line or line.cause not in _WORDS:
        return "until robots.txt is known" if line else "deferred"
    host = run.pacer.hosts.by_name.get(line.host)
    first = 0 if line.cause is Cause.DELAY else line.timer_at - monotonic()
    gap = max(host.floor if host else 0, run.pacer.servers.interval_of(line.host))
    return f"{_WORDS[line.cause]}, about {duration(first + count * gap)}"
