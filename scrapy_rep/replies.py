"""What a reply says of its server: a pause, overload, or that all is well."""

from collections import OrderedDict
from functools import partial
from math import inf
from time import monotonic, time
from typing import TYPE_CHECKING

from scrapy.http import Headers, Response

from .pacing.servers import Overload
from .policy import overload
from .ticket import RequestTicket

if TYPE_CHECKING:
    from .runtime import Runtime

_PAGES_FOR_THE_HOST = 3
"""A 5xx may speak for its own page only. This many in a row speak for the host."""
_MAX_REMEMBERED = 10_000
_RECENT_PAGES, _RECENT_SECONDS = 40, 20.0
"""What a host's speed is measured over. More would be steadier, and follow a change later."""


def _header(headers: Headers, name: str) -> str:
    return (headers.get(name) or b"").decode("latin-1")


class PageRate:
    """How often a host has given a page lately."""

    __slots__ = ("_gaps", "_last_at", "_since", "mean_gap")

    def __init__(self, now: float) -> None:
        self._since = self._last_at = now
        self._gaps = 0.0
        self.mean_gap = 0.0
        """In seconds, or 0 until there have been a few."""

    def add(self, sent_at: float, now: float) -> None:
        if self.mean_gap and sent_at - self._last_at > 1 + 5 * self.mean_gap:
            self._since, self._gaps, self.mean_gap = now, -1, 0.0  # it was idle, or paused
        elif self._gaps >= _RECENT_PAGES and now - self._since > _RECENT_SECONDS:
            self._since, self._gaps = (self._since + self._last_at) / 2, self._gaps / 2
        self._gaps += 1
        self._last_at = now
        if self._gaps >= 3:
            self.mean_gap = (now - self._since) / self._gaps

    def per_second(self, now: float) -> float:
        """It falls while the next page is overdue."""
        seconds = max(self._last_at, now - self.mean_gap) - self._since
        return self._gaps / seconds if seconds else 0.0


class Replies:
    def __init__(self, run: "Runtime") -> None:
        self._run, self._pacer = run, run.pacer
        codes = run.crawler.settings.getlist("RETRY_HTTP_CODES")
        self._added = overload.added_statuses([*map(int, codes)])
        self.page_rates: OrderedDict[str, PageRate] = OrderedDict()
        self._max_rates = max(_MAX_REMEMBERED, run.policies.base.cache_size)
        self._far_off: dict[str, set[str]] = {}
        """For a host, the pages in a row whose 5xx asked for a wait above REP_MAX_DELAY."""

    def began(self, ticket: RequestTicket, headers: Headers | None, is_timed: bool) -> None:
        """Scrapy gives the headers before the status, so any Retry-After holds meanwhile."""
        policy, pause = ticket.target.policy, 0.0
        is_heeded = headers and "Retry-After" in headers and policy.heeds_overload
        if headers and is_heeded and ticket.has_backoff and not policy.dry_run:
            pause = min(overload.retry_after(partial(_header, headers), time()), policy.max_delay)
        # Through a proxy, an unknown part of the time passes before the request arrives.
        is_sample = is_timed and not ticket.is_own and not ticket.request.meta.get("proxy")
        self._pacer.hosts.reply_began(ticket, pause, is_sample)

    def ended(
        self, ticket: RequestTicket, response: Response | None, error: Exception | None
    ) -> None:
        policy, pause = ticket.target.policy, 0.0
        if response is not None and response.status < 500 and response.status != 429:
            self._count_page(ticket)
        if not (ticket.has_backoff and policy.heeds_overload):
            self._pacer.reply_ended(ticket, pause, inf, False)
            return
        if response is None:
            via_proxy = bool(ticket.request.meta.get("proxy"))
            ticket.is_overloaded = bool(error and overload.is_overload_error(error, via_proxy))
            # A body that breaks off leaves its status unknown, and then it is better to wait.
            pause = max(ticket.pause_until - monotonic(), 0.0)
        elif response.status >= 300 or self._added or self._far_off:
            header = partial(_header, response.headers)
            ticket.is_overloaded = overload.is_overload(response.status, header, self._added)
            pause = self._pause(ticket, response.status, header)
        outcome: Overload | bool = bool(policy.backoff) and response is not None
        if ticket.is_overloaded and policy.backoff:
            outcome = Overload(policy.max_delay, policy.overload_wait)
            cause = str(response.status) if response is not None else type(error).__name__
            self._run.report_of(ticket).last_overload = cause
        if policy.dry_run:
            self._run.dry_run.count_backoff(ticket, outcome)
            pause, outcome = 0.0, False
        self._pacer.reply_ended(ticket, pause, policy.max_delay, outcome)
        if outcome and (server := self._pacer.servers.by_name.get(ticket.server_name)):
            server.last_error = error if ticket.is_overloaded else None
            host = self._pacer.hosts.by_name.get(ticket.host)
            delay = max(host.floor if host else 0.0, self._run.slots.own_delay(ticket.target.host))
            self._run.report_of(ticket).backed_off(server.backoff, ticket.retries, delay)

    def _count_page(self, ticket: RequestTicket) -> None:
        if rate := self.page_rates.get(ticket.host):
            rate.add(ticket.sent_at or 0.0, monotonic())
        elif not ticket.is_own:
            self.page_rates[ticket.host] = PageRate(monotonic())
            if len(self.page_rates) > self._max_rates:
                self.page_rates.popitem(last=False)

    def _pause(self, ticket: RequestTicket, status: int, header: overload.Header) -> float:
        policy, server = ticket.target.policy, self._pacer.servers.by_name.get(ticket.server_name)
        is_outage = bool(server and server.backoff.is_outage)
        asked = pause = overload.pause(status, header, self._added, is_outage, time())
        pages = self._far_off.pop(ticket.host, None) or set()
        if pause > policy.max_delay and policy.on_excess_delay == "clamp":
            pause = policy.max_delay
        elif pause > policy.max_delay and status >= 500:
            pages.add(ticket.request.url)
            if len(self._far_off) < _MAX_REMEMBERED:
                self._far_off[ticket.host] = pages
            if len(pages) < _PAGES_FOR_THE_HOST:
                if not policy.dry_run:
                    ticket.request.meta["dont_retry"] = True  # a retry would come back early
                return 0.0
        if pause:
            self._run.report_of(ticket).paused(status, asked, pause)
        return pause
