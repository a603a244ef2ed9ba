"""A fast loopback server in a process of its own. Each 127.0.0.N is a site."""

import asyncio
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from time import monotonic

from .files import generate

FREE = "127.0.0.1"
SLOW = [f"127.0.0.{number}" for number in range(2, 22)]

_RULES = max(generate(20), key=lambda body: min(len(body), 1500))  # about the corpus's mean
_PAGE = (
    b"<html><head><title>x</title></head><body>" + b"<p>Some text.</p>" * 300 + b"</body></html>"
)

Visits = dict[str, list[float]]


class _Http(asyncio.Protocol):
    def __init__(self, visits: Visits, latency: float) -> None:
        self._visits, self._latency, self._buffer = visits, latency, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport, self._host = transport, transport.get_extra_info("sockname")[0]

    def data_received(self, data: bytes) -> None:
        *requests, self._buffer = (self._buffer + data).split(b"\r\n\r\n")
        for request in requests:
            body = _PAGE
            if request.startswith(b"GET /robots.txt"):
                body = _RULES if self._host == FREE else b"User-agent: *\nCrawl-delay: 1\n"
            else:
                self._visits.setdefault(self._host, []).append(monotonic())
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n"
            reply = head % len(body) + body
            asyncio.get_running_loop().call_later(self._latency, self._transport.write, reply)


async def _serve(pipe: Connection, latency: float) -> None:
    loop, port = asyncio.get_running_loop(), 0
    visits: Visits = {}
    for host in (FREE, *SLOW):
        server = await loop.create_server(lambda: _Http(visits, latency), host, port)
        port = server.sockets[0].getsockname()[1]
    pipe.send(port)
    await loop.run_in_executor(None, pipe.recv)
    pipe.send(visits)


def _main(pipe: Connection, latency: float) -> None:
    asyncio.run(_serve(pipe, latency))


@contextmanager
def serving(latency: float = 0) -> Iterator[tuple[int, Visits]]:
    """Yield the port, and a dict that holds each site's page visits once the block ends."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_main, args=(theirs, latency))
    process.start()
    visits: Visits = {}
    try:
        yield ours.recv(), visits
        ours.send("stop")
        visits.update(ours.recv())
    finally:
        process.kill()
        process.join()
