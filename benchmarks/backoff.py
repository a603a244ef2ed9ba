"""Servers that push back, crawled by plain Scrapy, by Scrapy with AutoThrottle, and by us."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from simulation.limits import FixedWindow, Limited, OpenCap, Outage, TokenBucket

from .server import FREE, REFUSED, serving
from .worker import ADD_ON, run

LATENCY = 0.1
SETUPS: dict[str, dict[str, Any]] = {
    "Scrapy": {},
    "AutoThrottle": {"AUTOTHROTTLE_ENABLED": True},
    "scrapy-rep": ADD_ON,
}
# Each server, with the pages a second that it allows, and the pages to fetch.
SERVERS: dict[str, tuple[Callable[[], Limited], float, int]] = {
    "5 a second": (lambda: TokenBucket(FREE), 5, 300),
    "50 a second": (lambda: TokenBucket(FREE, rate=50), 50, 300),
    "one every 2 s": (lambda: TokenBucket(FREE, rate=0.5, burst=1), 0.5, 300),
    "5 in each second": (lambda: FixedWindow(FREE), 5, 300),
    "3 open at once": (lambda: OpenCap(FREE), 3 / LATENCY, 300),
    "down for 20 s": (lambda: Outage(FREE), 0, 60),
}


def _crawl(server: str, setup: str) -> str:
    make, limit, pages = SERVERS[server]
    with serving(LATENCY, make()) as (port, visits):
        urls = [f"http://{FREE}:{port}/{number}" for number in range(pages)]
        settings = {**SETUPS[setup], "CONCURRENT_REQUESTS": 8, "LOG_LEVEL": "CRITICAL"}
        run("listed", settings, start_urls=urls)
    served, refused = visits.get(FREE, []), visits.get(REFUSED, [])
    seconds = max(served + refused) - min(served + refused) + LATENCY
    used = f"{len(served) / seconds / limit:4.0%} of the limit used" if limit else ""
    share = len(refused) / len(served + refused)
    return (
        f"{server:17}{setup:13}{pages - len(served):4} of {pages} pages lost,"
        f"{len(refused):4} requests refused ({share:4.0%}), {seconds:5.1f} s  {used}"
    )


def compare() -> None:
    """The crawls mostly wait, so several run at once."""
    print(f"Replies take {LATENCY * 1000:.0f} ms; 8 requests at a time, default retries")
    jobs = [(server, setup) for server in SERVERS for setup in SETUPS]
    with ProcessPoolExecutor(3) as pool:
        for line in pool.map(_crawl, *zip(*jobs, strict=True)):
            print(line, flush=True)
