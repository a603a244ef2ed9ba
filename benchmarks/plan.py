"""How ``scrapy robots plan`` grows with its input. Each name under .test is a site on loopback."""

import gzip
import json
import re
import resource
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from time import perf_counter, process_time
from typing import Any

from scrapy.cmdline import execute

from .server import FREE, serving

URLS, SITES, IN_A_SITEMAP = 1_000_000, 10_000, 50_000


def _urls(count: int, sites: int, port: int) -> Iterator[str]:
    """The sites take turns, so no URL is near another of its site."""
    for number in range(count):
        yield f"http://h{number % sites}-2.test:{port}/stories/2020/story-{number}.html?page=2"


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *args: Any) -> None:
        pass


@contextmanager
def _as_sitemaps(urls: list[str], folder: str) -> Iterator[str]:
    """Yield the URL of their index."""
    with ThreadingHTTPServer((FREE, 0), partial(_Files, directory=folder)) as server:
        origin, index = f"http://{FREE}:{server.server_address[1]}", ""
        for start in range(0, len(urls), IN_A_SITEMAP):
            part = urls[start : start + IN_A_SITEMAP]
            items = "".join(f"<url><loc>{url}</loc></url>" for url in part)
            body = gzip.compress(f"<urlset>{items}</urlset>".encode(), 1)
            Path(folder, f"{start}.xml.gz").write_bytes(body)
            index += f"<sitemap><loc>{origin}/{start}.xml.gz</loc></sitemap>"
        Path(folder, "index.xml").write_text(f"<sitemapindex>{index}</sitemapindex>")
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"{origin}/index.xml"
        server.shutdown()


def _measure(count: int, sites: int, port: int, in_sitemaps: bool) -> dict[str, float]:
    urls = list(_urls(count, sites, port))
    run = partial(subprocess.run, capture_output=True, text=True, check=True)
    command = [sys.executable, "-m", __name__, "robots", "plan", "--json"]
    with TemporaryDirectory() as folder, _as_sitemaps(urls * in_sitemaps, folder) as index:
        started = perf_counter()
        if in_sitemaps:
            done = run([*command, "--sitemap", index])
        else:
            done = run(command, input="\n".join(urls))
        wall = perf_counter() - started
    whole = json.loads(done.stdout.splitlines()[-1])
    assert (whole["allowed"], whole["seconds"]) == (count, 2 * count / sites), whole
    return {**json.loads(done.stderr), "wall": wall}


def growth() -> None:
    cases = {
        "a list, one site": (False, 1, 1),
        "a list, 100 URLs a site": (False, SITES // 10, SITES),
        "gzipped sitemaps, one site": (True, 1, 1),
    }
    with serving() as (port, visits):
        for name, (in_sitemaps, few, many) in cases.items():
            # The machine's speed drifts, so the small run is made on both sides of the large.
            before = _measure(URLS // 10, few, port, in_sitemaps)
            large = _measure(URLS, many, port, in_sitemaps)
            after = _measure(URLS // 10, few, port, in_sitemaps)
            small = {key: (before[key] + after[key]) / 2 for key in before}
            print(
                f"{name:28}{URLS // 10:,} URLs: {small['cpu']:.1f} s of CPU, {small['mb']:.0f} MB;"
                f" {URLS:,}: {large['cpu']:.1f} s, {large['mb']:.0f} MB;"
                f" {large['cpu'] / small['cpu']:.1f} times the CPU,"
                f" {large['wall'] / small['wall']:.1f} times the wall time",
                flush=True,
            )
    assert not visits, "a page was fetched"


def _command() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    socket.gethostbyname = lambda name: FREE
    try:
        execute(["scrapy", *sys.argv[1:]])
    finally:
        # ru_maxrss would include what the parent held when it forked.
        peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        print(json.dumps({"cpu": process_time(), "mb": int(peak) * 1024 / 1e6}), file=sys.stderr)


if __name__ == "__main__":
    _command()
