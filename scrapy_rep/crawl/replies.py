"""What the end of a download says of its server: a pause, push-back, or that all is well."""

from time import monotonic, time

from scrapy.http import Headers, Response

from ..policy.outcome import is_push_back, retry_after
from ..politeness.backoff import Backoff, PushBack
from ..reporting.log import Report, SiteReport
from .deferring.deferrals import Deferrals
from .driver import Driver, RequestTicket
from .seam.engine import ATTEMPT
from .seam.headers import RETRY_AFTER, last_value

_BUSY = (429, 503)


def pause_asked(ticket: RequestTicket, headers: Headers) -> float:
    asked, policy = last_value(headers, RETRY_AFTER), ticket.target.policy
    if not asked or not policy.obey or ATTEMPT in ticket.request.meta:
        return 0.0
    return min(retry_after(asked, time()) or 0.0, policy.max_delay)


class Replies:
    def __init__(self, driver: Driver, deferrals: Deferrals, report: Report) -> None:
        self._driver = driver
        self._frontier = driver.frontier
        self._deferrals = deferrals
        self._report = report
        self._shadows: dict[str, Backoff] = {}
        """In a dry run, what back-off would make of hosts that it has not yet reported."""

    def ended(
        self, ticket: RequestTicket, response: Response | None, error: Exception | None
    ) -> None:
        meta, status = ticket.request.meta, response.status if response else None
        is_page = ATTEMPT not in meta
        if is_page and is_push_back(status, error, "proxy" in meta and bool(meta["proxy"])):
            self._pushed_back(ticket, response, str(status or type(error).__name__))
            return
        is_well = is_page and response is not None
        # A body that breaks off leaves its status unknown, and then it is better to wait.
        self._driver.tell(self._frontier.downloaded, ticket, response is None, is_well)
        if is_well and self._deferrals.is_on:
            self._deferrals.gave_page(ticket)
        if is_well and self._shadows and ticket.host in self._shadows and ticket.sent:
            self._shadows[ticket.host].succeeded(ticket.sent, monotonic())

    def _pushed_back(self, ticket: RequestTicket, response: Response | None, cause: str) -> None:
        assert ticket.sent
        policy, status = ticket.target.policy, response.status if response else None
        is_busy = status in (*_BUSY, None)
        pause = pause_asked(ticket, response.headers) if response and is_busy else 0.0
        push = PushBack(status == 429, pause > 0, policy.max_delay, policy.overload_wait)
        is_on = policy.backoff and policy.obey
        outcome = push if is_on and not policy.dry_run else False
        self._driver.tell(self._frontier.downloaded, ticket, is_busy, outcome)
        if status and pause:
            self._report_of(ticket).paused(status, pause)
        if not is_on:
            return
        host = self._frontier.turns.hosts.get(ticket.host)
        backoff = host.backoff if host else None
        if policy.dry_run:
            backoff = self._shadows.pop(ticket.host, None) or Backoff()
            backoff.failed(ticket.sent, push, monotonic())
            if not backoff.has_started:
                self._shadows[ticket.host] = backoff
        if backoff and backoff.has_started:
            interval = max(backoff.interval, backoff.paused_until() - monotonic())
            self._report_of(ticket).backed_off(cause, interval)
        if backoff and backoff.is_in_outage and self._deferrals.may_keep(ticket):
            # A job that is meant to last must not use up its retries on finding the server down.
            ticket.request.meta["retry_times"] = ticket.retries - 1

    def _report_of(self, ticket: RequestTicket) -> SiteReport:
        site = ticket.origin and ticket.origin.site
        return site.report if site else self._report.site(ticket.target)
