"""The last leg of a request's way: it waits for the host's turn, goes out, and is answered."""

from collections.abc import Callable

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Headers, Response

from .audit.recorder import Recorder
from .compat.engine import ATTEMPT, Download
from .driver import Driver, RequestTicket
from .errors import Interrupted
from .pacing.ticket import ADMITTED, HELD, SENT
from .replies import Replies, possible_pause
from .targets import Targets


class Wire:
    def __init__(
        self,
        crawler: Crawler,
        driver: Driver,
        targets: Targets,
        replies: Replies,
        recorder: Recorder | None,
    ) -> None:
        self._recorder = recorder
        self._signals = crawler.signals
        self._driver = driver
        self._frontier = driver.frontier
        self._targets = targets
        self._replies = replies
        self._shows_floors = False
        self._signals.connect(self._headers_received, signals.headers_received)

    async def send(
        self, ticket: RequestTicket, download: Download, is_closed: Callable[[], bool] | None = None
    ) -> Response:
        """*is_closed* says whether the site's hours have ended since the request was admitted."""
        driver, frontier = self._driver, self._frontier
        while not (is_closed and is_closed()):
            driver.tell(frontier.at_wire, ticket)
            if ticket.phase is not HELD:
                break
            await driver.resumed(ticket)
        if ticket.phase is not SENT:
            raise Interrupted
        if ticket.host in frontier.turns.hosts:
            driver.pulse.watch(ticket)
            driver.stand_in.start()
            self._show_floor(ticket.host)  # the slot may have been collected and remade
        response = failure = number = None
        try:
            if self._recorder:
                host = frontier.turns.hosts.get(ticket.host)
                number = self._recorder.sent(ticket, host.floor if host else 0.0)
            response = await download(ticket.request)
            return response
        except Exception as error:
            failure = error
            raise
        finally:
            # With no headers_received, as from a browser, the time says nothing of the server.
            if ticket.phase is SENT:
                self._answered(ticket, response.headers if response else None, is_timed=False)
            if self._recorder and number:
                self._recorder.answered(number, response, failure)
            self._replies.ended(ticket, response, failure)
            if ticket.host in frontier.turns.hosts or ticket.server in frontier.servers.by_name:
                self._show_floor(ticket.host)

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

    def _headers_received(self, request: Request, headers: Headers) -> None:
        ticket = self._driver.tickets.get(request)
        if ticket and ticket.phase is SENT:
            self._answered(ticket, headers, is_timed=True)

    def _answered(self, ticket: RequestTicket, headers: Headers | None, is_timed: bool) -> None:
        meta = ticket.request.meta
        # Through a proxy, an unknown part of the time passes before the request arrives.
        is_sample = is_timed and ATTEMPT not in meta and not meta.get("proxy")
        pause = (
            possible_pause(ticket, headers) if headers and not ticket.target.policy.dry_run else 0.0
        )
        self._driver.tell(self._frontier.headers, ticket, pause, is_sample)

    def _show_floor(self, host: str) -> None:
        if not self._shows_floors:
            # A crawl with no paced host pays for no signal, and this runs after AutoThrottle.
            self._shows_floors = True
            self._signals.connect(self._response_downloaded, signals.response_downloaded)
        self._driver.show_floor(host)

    def _response_downloaded(self, request: Request) -> None:
        key = request.meta.get("download_slot", "")
        if key in self._frontier.turns.hosts or self._frontier.servers.interval_of(key):
            self._driver.show_floor(key)
