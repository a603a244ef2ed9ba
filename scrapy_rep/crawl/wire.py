"""The last leg of a request's way: it waits for the host's turn, goes out, and is answered."""

from time import monotonic, time
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Headers, Response

from ..policy.outcome import is_push_back, retry_after
from ..politeness.backoff import Backoff, PushBack
from ..politeness.ticket import ADMITTED, HELD, SENT
from ..reporting.log import Report, SiteReport
from .deferrals import Deferrals
from .driver import Driver, RequestTicket
from .errors import Interrupted
from .robots.transfer import ATTEMPT
from .seam.engine import Download
from .targets import Targets

_BUSY = (429, 503)


class Wire:
    def __init__(
        self,
        crawler: Crawler,
        driver: Driver,
        targets: Targets,
        deferrals: Deferrals,
        report: Report,
    ) -> None:
        self._signals = crawler.signals
        self._driver = driver
        self._frontier = driver.frontier
        self._targets = targets
        self._deferrals = deferrals
        self._report = report
        self._shadows: dict[str, Backoff] = {}
        """In a dry run, what back-off would make of hosts that it has not yet reported."""
        self._shows_floors = False
        self._signals.connect(self._headers_received, signals.headers_received)

    async def send(self, ticket: RequestTicket, download: Download) -> Response:
        driver, frontier = self._driver, self._frontier
        driver.tell(frontier.at_wire, ticket)
        while ticket.phase is HELD:
            await driver.resumed(ticket)
            driver.tell(frontier.at_wire, ticket)
        if ticket.phase is not SENT:
            raise Interrupted
        if ticket.host in frontier.turns.hosts:
            self._show_floor(ticket.host)  # the slot may have been collected and remade
        response = failure = None
        try:
            response = await download(ticket.request)
            return response
        except Exception as error:
            failure = error
            raise
        finally:
            # With no headers_received, as from a browser, the time says nothing of the server.
            if ticket.phase is SENT:
                self._answered(ticket, response.headers if response else None, is_timed=False)
            self._downloaded(ticket, response, failure)

    async def send_stray(self, request: Request, download: Download) -> Response:
        """A request that a component hands straight to the download handlers keeps the pace too."""
        if not (target := self._targets.of(request)):
            return await download(request)
        ticket = RequestTicket(request, target)
        ticket.move(ADMITTED)
        try:
            return await self.send(ticket, download)
        finally:
            self._driver.tell(self._frontier.finished, ticket)

    def _headers_received(self, request: Request, headers: Headers, **_: Any) -> None:
        ticket = self._driver.tickets.get(request)
        if ticket and ticket.phase is SENT:
            self._answered(ticket, headers, is_timed=True)

    def _answered(self, ticket: RequestTicket, headers: Headers | None, is_timed: bool) -> None:
        meta = ticket.request.meta
        # Through a proxy, an unknown part of the time passes before the request arrives.
        is_sample = is_timed and ATTEMPT not in meta and not meta.get("proxy")
        pause = self._pause(ticket, headers)
        is_enforced = not ticket.target.policy.dry_run
        self._driver.tell(self._frontier.headers, ticket, pause * is_enforced, is_sample)

    @staticmethod
    def _pause(ticket: RequestTicket, headers: Headers | None) -> float:
        asked, policy = headers and headers.get(b"Retry-After"), ticket.target.policy
        if not asked or not policy.obey or ATTEMPT in ticket.request.meta:
            return 0.0
        assert isinstance(asked, bytes)
        return min(retry_after(asked, time()) or 0.0, policy.max_delay)

    def _downloaded(
        self, ticket: RequestTicket, response: Response | None, error: Exception | None
    ) -> None:
        meta, policy, status = (
            ticket.request.meta,
            ticket.target.policy,
            response and response.status,
        )
        # A body that breaks off leaves its status unknown, and then it is better to wait.
        is_busy = response is None or status in _BUSY
        pause = self._pause(ticket, response.headers) if response and is_busy else 0.0
        is_watched = policy.backoff and policy.obey and ATTEMPT not in meta
        outcome: PushBack | bool = is_watched and response is not None
        if is_push_back(status or None, error, bool(meta.get("proxy"))):
            push = PushBack(status == 429, pause > 0, policy.max_delay, policy.overload_wait)
            outcome = is_watched and push
        elif response and self._deferrals.is_on and ATTEMPT not in meta:
            self._deferrals.gave_page(ticket.target.origin)
        self._driver.tell(
            self._frontier.downloaded, ticket, is_busy, not policy.dry_run and outcome
        )
        if response and pause:
            self._report_of(ticket).paused(response.status, pause)
        if outcome and (backoff := self._backoff(ticket, outcome)):
            self._pushed_back(ticket, backoff, str(status or type(error).__name__))

    def _backoff(self, ticket: RequestTicket, outcome: PushBack | bool) -> Backoff | None:
        """The host's, after push-back."""
        assert ticket.sent
        if not isinstance(outcome, PushBack):
            if ticket.host in self._shadows:
                self._shadows[ticket.host].succeeded(ticket.sent, monotonic())
            return None
        if not ticket.target.policy.dry_run:
            host = self._frontier.turns.hosts.get(ticket.host)
            return host.backoff if host else None
        shadow = self._shadows.setdefault(ticket.host, Backoff())
        shadow.failed(ticket.sent, outcome, monotonic())
        return self._shadows.pop(ticket.host) if shadow.has_started else None

    def _pushed_back(self, ticket: RequestTicket, backoff: Backoff, cause: str) -> None:
        if backoff.has_started:
            pause = backoff.paused_until() - monotonic()
            self._report_of(ticket).backed_off(cause, max(backoff.interval, pause))
        if backoff.is_in_outage and self._deferrals.may_keep(ticket):
            # A job that is meant to last must not use up its retries on finding the server down.
            ticket.request.meta["retry_times"] = ticket.retries - 1
        self._show_floor(ticket.host)

    def _report_of(self, ticket: RequestTicket) -> SiteReport:
        site = ticket.origin and ticket.origin.site
        return site.report if site else self._report.site(ticket.target)

    def _show_floor(self, host: str) -> None:
        if not self._shows_floors:
            # A crawl with no paced host pays for no signal, and this runs after AutoThrottle.
            self._shows_floors = True
            self._signals.connect(self._response_downloaded, signals.response_downloaded)
        self._driver.show_floor(host)

    def _response_downloaded(self, request: Request) -> None:
        if (key := request.meta.get("download_slot")) in self._frontier.turns.hosts:
            self._driver.show_floor(key)
