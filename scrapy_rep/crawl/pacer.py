"""Keeps each host's requests apart."""

from collections.abc import Callable
from time import monotonic

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from .errors import Interrupted
from .fleet import Fleet
from .host import Host
from .lifetime import Event, Lifetime
from .seam import Download, Internals
from .targets import Target
from .turns import SharedTurns

_IN_MIDDLEWARES = 0.25
"""Seconds for which a request keeps its turn from downloads that bypass the scheduler."""


class Pacer:
    """Holds a request at two points.

    :meth:`admit` lets one request at a time leave the queue or the middleware, once its turn has
    come, so that none waits in a download slot. :meth:`send` is the guarantee: it stands at the
    wire, where neither a slot, a retry nor another middleware can get round it.
    """

    def __init__(
        self,
        crawler: Crawler,
        internals: Internals,
        lifetime: Lifetime,
        fleet: Fleet | None,
        size: int,
    ) -> None:
        self.hosts: dict[str, Host] = {}
        self._crawler = crawler
        self._internals = internals
        self._lifetime = lifetime
        self._size = self._sweep_at = size
        self._shared = SharedTurns(fleet, lifetime, self._pause) if fleet else None
        self._admitted: dict[Request, Host] = {}
        self._on_reply: dict[Request, Callable[[bool], None]] = {}
        self._listening = False

    def _host(self, name: str) -> Host:
        if name in self.hosts:
            return self.hosts[name]
        if not self._listening:
            # A crawl with no paced host pays for no signal, and this runs after AutoThrottle.
            self._listening = True
            self._crawler.signals.connect(self._headers_received, signals.headers_received)
            self._crawler.signals.connect(self._response_downloaded, signals.response_downloaded)
        if len(self.hosts) >= self._sweep_at:
            # Only a host whose turn has come is forgotten, so no burst can follow.
            self.hosts = {key: host for key, host in self.hosts.items() if not host.is_idle()}
            self._sweep_at = max(self._size, 2 * len(self.hosts))
        host = self.hosts[name] = Host(name, self._lifetime)
        return host

    def set_floor(self, target: Target, group: str | None, delay: float, visited_at: float) -> None:
        """Note the delay of one origin's group, and when its robots.txt was answered."""
        host = self._host(target.host)
        host.gaps.visit(visited_at)
        floors = host.floors.setdefault(target.origin, {})
        if floors.get(group) != delay:
            floors[group] = delay
            self._floors_changed(host)

    def drop_floor(self, target: Target, group: str | None) -> None:
        host = self.hosts.get(target.host)
        if host and host.floors.get(target.origin, {}).pop(group, None) is not None:
            self._floors_changed(host)

    def forget_floors(self, target: Target, but: str | None) -> None:
        """A new robots.txt may address the robot by other groups than the old one."""
        host = self.hosts.get(target.host)
        for group in list(host.floors.get(target.origin, ())) if host else ():
            if group != but:
                self.drop_floor(target, group)

    def _floors_changed(self, host: Host) -> None:
        delays = [delay for floors in host.floors.values() for delay in floors.values()]
        host.floor = max(delays, default=0.0)
        self._show_floor(host)
        host.notify()

    def pause(self, name: str, seconds: float) -> None:
        self._pause(name, seconds)
        if self._shared:
            self._shared.announce_pause(name, seconds)

    def _pause(self, name: str, seconds: float) -> None:
        host = self._host(name)
        host.paused_until = max(host.paused_until, monotonic() + seconds)

    def _turn(self, host: Host) -> Event | None:
        """None if it is the host's turn now, otherwise what to wait for."""
        if (ready_at := host.ready_at()) > monotonic():
            return host.changed(ready_at)
        return self._shared.turn(host) if self._shared and host.floor else None

    def _current(self, name: str) -> Host | None:
        host = self.hosts.get(name)
        if host and not any(host.floors.values()) and host.is_idle():  # its pause is over
            del self.hosts[name]
            return None
        return host

    def blocked(self, name: str) -> Event | None:
        """What a request from the scheduler would have to wait for."""
        host = self._current(name)
        if not host:
            return None
        return host.changed() if host.next_up or host.in_line else self._turn(host)

    def admit(self, name: str, request: Request) -> Event | None:
        """Give *request* the host's next turn, or say what it has to wait for."""
        host = self._current(name)
        if not host:
            return None
        if (ahead := host.next_up) and ahead is not request:
            if self._internals.is_in_slot(ahead) or not self._internals.bypasses_scheduler(request):
                return host.changed()
            # A middleware that logs in holds the page until this request is done.
            if (overdue_at := host.next_up_since + _IN_MIDDLEWARES) > monotonic():
                return host.changed(overdue_at)
        event = self._turn(host)
        if not event:
            self.reserve(name, request)
        return event

    def reserve(self, name: str, request: Request) -> None:
        if host := self.hosts.get(name):
            self._admitted[request] = host
            host.next_up, host.next_up_since = request, monotonic()

    def withdraw(self, request: Request) -> None:
        host = self._admitted.pop(request, None)
        if host and host.next_up is request:
            host.next_up = None
            host.notify()

    async def wait_in_line(self, name: str, event: Event) -> None:
        host = self._host(name)
        host.in_line += 1
        try:
            await self._lifetime.wait(event)
        finally:
            host.in_line -= 1
            if not host.in_line:
                host.notify()

    def leave_raised_slot(self, request: Request, name: str) -> None:
        """Redirects and copied meta inherit ``download_slot``, and with it another host's floor."""
        owner = self.hosts.get(request.meta.get("download_slot", name))
        if owner and owner.name != name and owner.raises_slot:
            del request.meta["download_slot"]

    async def send(
        self, name: str, request: Request, download: Download, is_page: bool
    ) -> Response:
        while (host := self.hosts.get(name)) and (event := self._turn(host)):
            if self._lifetime.closing:
                raise Interrupted
            await self._lifetime.wait(event)
        if not host:
            return await download(request)
        paced, sent_at = host, monotonic()

        def replied(timed: bool) -> None:
            del self._on_reply[request]
            # Through a proxy, an unknown part of the time passes before the request arrives.
            is_sample = timed and is_page and not request.meta.get("proxy")
            paced.gaps.answer(sent_at, monotonic(), is_sample=is_sample)
            if self._shared:
                self._shared.finish(paced)
            paced.notify()

        host.gaps.send(sent_at)
        self._show_floor(host)  # the slot may have been collected and remade
        if self._shared:
            self._shared.use(host)
        self.withdraw(request)
        self._on_reply[request] = replied
        try:
            return await download(request)
        finally:
            # With no headers_received, as from a browser, the time says nothing of the server.
            if request in self._on_reply:
                replied(False)

    def _headers_received(self, request: Request) -> None:
        if replied := self._on_reply.get(request):
            replied(True)

    def _response_downloaded(self, request: Request) -> None:
        if host := self.hosts.get(request.meta.get("download_slot", "")):
            self._show_floor(host)

    def _show_floor(self, host: Host) -> None:
        if not self._lifetime.closing:
            host.show_floor(self._internals.slot(host.name))

    def close(self) -> None:
        """Move on whatever waits out a floor in a slot; :meth:`send` turns it back."""
        for host in list(self.hosts.values()):
            if host.raises_slot and (slot := self._internals.slot(host.name)):
                self._internals.flush_slot(slot)
        if self._shared:
            self._shared.close()
