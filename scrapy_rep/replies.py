"""What the end of a download says of its server: a pause, overload, or that all is well."""

from functools import partial
from math import inf
from time import monotonic, time

from scrapy.http import Headers, Response
from scrapy.settings import BaseSettings

from .compat.engine import ATTEMPT
from .deferring.deferrals import Deferrals
from .driver import Driver, RequestTicket
from .log import Report, SiteReport
from .pacing.backoff import Backoff
from .pacing.servers import Overload
from .policy import overload

_PAGES_FOR_THE_HOST = 3
"""A 5xx may speak for its own page only. This many in a row speak for the host."""
_MAX_REMEMBERED = 10_000


def _header(headers: Headers, name: str) -> str:
    return (headers.get(name) or b"").decode("latin-1")


def possible_pause(ticket: RequestTicket, headers: Headers) -> float:
    """Scrapy gives the headers before the status, which decides whether this pause holds."""
    policy = ticket.target.policy
    if "Retry-After" not in headers or not policy.obey or ATTEMPT in ticket.request.meta:
        return 0.0
    return min(overload.retry_after(partial(_header, headers), time()), policy.max_delay)


class Replies:
    def __init__(
        self, settings: BaseSettings, driver: Driver, deferrals: Deferrals, report: Report
    ) -> None:
        self._driver = driver
        self._frontier = driver.frontier
        self._deferrals = deferrals
        self._report = report
        self._added = overload.added_statuses([*map(int, settings.getlist("RETRY_HTTP_CODES"))])
        self._shadows: dict[str, Backoff] = {}
        """In a dry run, what back-off would make of servers that it has not yet reported."""
        self._far_off: dict[str, set[str]] = {}
        """For a host, the pages in a row whose 5xx asked for a wait above REP_MAX_DELAY."""

    def ended(
        self, ticket: RequestTicket, response: Response | None, error: Exception | None
    ) -> None:
        meta, policy, tell = ticket.request.meta, ticket.target.policy, self._driver.tell
        if ATTEMPT in meta or not policy.obey:
            tell(self._frontier.downloaded, ticket, 0.0, inf, False)
            return
        if response is not None:
            header = partial(_header, response.headers)
            has_failed = overload.is_overload(response.status, header, self._added)
            pause = self._pause(ticket, response, header, has_failed)
        else:
            has_failed = bool(error and overload.is_overload_error(error, bool(meta.get("proxy"))))
            # A body that breaks off leaves its status unknown, and then it is better to wait.
            pause = max(ticket.pause_until - monotonic(), 0.0)
        limits = Overload(policy.max_delay, policy.overload_wait)
        outcome = limits if has_failed else response is not None
        if policy.dry_run:
            pause = 0.0
        is_enforced = policy.backoff and not policy.dry_run
        tell(self._frontier.downloaded, ticket, pause, policy.max_delay, is_enforced and outcome)
        if (
            policy.backoff
            and outcome
            and (has_failed or self._shadows or ticket.server in self._frontier.servers.by_name)
        ):
            cause = str(response.status) if response is not None else type(error).__name__
            self._report_backoff(ticket, outcome, cause)
        if response is not None and not has_failed and self._deferrals.is_on:
            self._deferrals.gave_page(ticket)

    def _pause(
        self, ticket: RequestTicket, response: Response, header: overload.Header, has_failed: bool
    ) -> float:
        policy, server = ticket.target.policy, self._frontier.servers.by_name.get(ticket.server)
        is_outage = bool(server and server.backoff.is_outage)
        pause = overload.pause(response.status, header, self._added, is_outage, time())
        pages = self._far_off.pop(ticket.host, None) or set()
        if pause > policy.max_delay and policy.on_excess_delay == "clamp":
            pause = policy.max_delay
        elif pause > policy.max_delay and response.status >= 500:
            pages.add(ticket.request.url)
            if len(self._far_off) < _MAX_REMEMBERED:
                self._far_off[ticket.host] = pages
            if len(pages) < _PAGES_FOR_THE_HOST:
                if not policy.dry_run:
                    ticket.request.meta["dont_retry"] = True  # a retry would come back early
                return 0.0
        if pause:
            self._report_of(ticket).paused(response.status, pause)
        return pause

    def _report_backoff(self, ticket: RequestTicket, outcome: Overload | bool, cause: str) -> None:
        assert ticket.sent
        now, server = monotonic(), self._frontier.servers.by_name.get(ticket.server)
        backoff = server.backoff if server else self._shadows.pop(ticket.server, None)
        if ticket.target.policy.dry_run:
            if isinstance(outcome, Overload):
                backoff = backoff or Backoff(*outcome, now)
                backoff.failed(ticket.sent.at, ticket.retries, now)
            elif backoff:
                backoff.succeeded(ticket.sent.at, ticket.retries, now)
        if not backoff:
            return
        report = self._report_of(ticket)
        if isinstance(outcome, Overload):
            report.last_overload = cause
        if (backoff.is_outage and not ticket.retries) or backoff.rate < inf:
            report.backed_off(None if backoff.is_outage else backoff.interval)
        elif not server and len(self._shadows) < _MAX_REMEMBERED:
            self._shadows[ticket.server] = backoff

    def _report_of(self, ticket: RequestTicket) -> SiteReport:
        site = ticket.origin and ticket.origin.site
        return site.report if site else self._report.site(ticket.target)
