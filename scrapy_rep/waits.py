"""Tells the user what the frontier holds, and for how long."""

import logging
from collections import Counter

from scrapy.statscollectors import StatsCollector

from .compat.engine import MAX_WAITING
from .log import Report
from .pacing.frontier import Frontier
from .pacing.lines import Line, Wait
from .pacing.origins import Origin
from .pacing.servers import Server
from .words import counted, duration

_HOSTS_LISTED = 10
_UNTIL = {
    Wait.DEFERRED: "put off",
    Wait.ROOM: "not yet begun",
    Wait.RULES: "until robots.txt is known",
}
_WORDS = {
    Wait.DELAY: "delay",
    Wait.PAUSE: "Retry-After",
    Wait.HOURS: "Visit-time",
}


class WaitLog:
    def __init__(self, frontier: Frontier, stats: StatsCollector, report: Report) -> None:
        self._frontier = frontier
        self._stats = stats
        self._report = report

    def update(self) -> None:
        for why, seconds in self._frontier.waiters.seconds.items():
            if why not in (Wait.ROOM, Wait.DEFERRED):
                self._stats.set_value(f"rep/wait_seconds/{why.value}", round(seconds, 4))
        origins = self._frontier.origins
        if origins.has_overflowed:
            self._report.log_once(
                f"The crawl has more origins than REP_CACHE_SIZE ({origins.size}) has room for. It"
                " works on fewer at once, and fetches robots.txt again for one that comes back"
                " after it was dropped. Raise REP_CACHE_SIZE if there is memory to spare."
            )

    def log_cost(self) -> None:
        self._report.log_once(
            "Requests for a slow site wait in this process's memory, where a kill loses them, and"
            f" beyond {MAX_WAITING:,} they count against CONCURRENT_REQUESTS. Every delay holds. To"
            " leave them in the scheduler, use scrapy_rep.RepPriorityQueue, or under scrapy-redis"
            ' SCHEDULER_QUEUE_CLASS = "scrapy_rep.RepRedisQueue".'
        )

    def log(self, lead: str, now: float) -> None:
        counts: Counter[str] = Counter()
        lines: dict[str, Line] = {}
        for line in self._frontier.waiters.lines:
            host = line.host if isinstance(line, Origin | Server) else line.name
            counts[host] += line.size()
            lines[host] = line
        if not (total := counts.total()):
            return
        self._stats.max_value("rep/held_max", total)
        parts = [
            f"{host} {count} ({self._why(host, lines[host], count, now)})"
            for host, count in counts.most_common(_HOSTS_LISTED)
        ]
        if len(counts) > _HOSTS_LISTED:
            parts.append(f"and {len(counts) - _HOSTS_LISTED} more hosts")
        message = f"{lead} {counted(total, 'waiting request')}: {'; '.join(parts)}"
        self._report.log(logging.INFO, message)

    def _why(self, name: str, line: Line, count: int, now: float) -> str:
        assert line.why
        if line.why in _UNTIL:
            return _UNTIL[line.why]
        if isinstance(line, Server):
            return (
                "outage"
                if line.backoff.is_outage
                else f"back-off, about {duration(count * line.backoff.interval)}"
            )
        host = self._frontier.turns.hosts.get(name)
        until = line.opens_at if isinstance(line, Origin) else host.ready_at() if host else 0
        seconds = max(until - now, 0) * (line.why is not Wait.DELAY) + count * (
            host.floor if host else 0
        )
        return f"{_WORDS[line.why]}, about {duration(seconds)}"
