"""A free site beside slow ones, and the cost of the queue."""

from itertools import pairwise
from statistics import mean, median
from typing import Any

from .server import FREE, SLOW, serving
from .worker import ADD_ON, NO_NETWORK, run

# At the first the crawl waits for the server, as on the web. At the second the CPU is the limit.
LATENCIES = (0.1, 0.0)
SECONDS = 25
ROUNDS = 2
SLOTS = {"DOWNLOAD_SLOTS": {host: {"delay": 1} for host in SLOW}, "ROBOTSTXT_OBEY": True}


def _crawl(
    settings: dict[str, Any], slow: list[str], latency: float
) -> tuple[float, list[list[float]]]:
    """The free site's pages a second, and each slow site's gaps, both as the server saw them."""
    with serving(latency) as (port, visits):
        origins = [f"http://{host}:{port}" for host in slow]
        settings = {**settings, "CLOSESPIDER_TIMEOUT": SECONDS}
        run("pages", settings, free=f"http://{FREE}:{port}", pages=10**6, slow=origins)
    free = visits[FREE]
    gaps = [[b - a for a, b in pairwise(visits.get(host, ()))] for host in slow]
    return len(free) / (free[-1] - free[0]), [found for found in gaps if found]


def mixed_crawl() -> None:
    for latency in LATENCIES:
        print(
            f"A site with no delay, alone and beside {len(SLOW)} with a delay of 1 s;"
            f" replies take {latency * 1000:.0f} ms"
        )
        _compare(latency)


def _compare(latency: float) -> None:
    for name, settings in (("scrapy-rep", ADD_ON), ("DOWNLOAD_SLOTS", SLOTS)):
        rounds = [
            (_crawl(settings, [], latency)[0], *_crawl(settings, SLOW, latency))
            for _ in range(ROUNDS)
        ]
        alone, beside = median(found[0] for found in rounds), median(found[1] for found in rounds)
        sites = [gaps for found in rounds for gaps in found[2]]
        means, every = [mean(gaps) for gaps in sites], [gap for gaps in sites for gap in gaps]
        print(
            f"{name:15}{alone:4.0f} pages/s alone, {beside:4.0f} beside them"
            f" ({beside / alone:.0%}); mean gaps {min(means):.3f} to {max(means):.3f} s,"
            f" shortest {min(every):.3f} s,"
            f" {sum(gap < 1 for gap in every)} of {len(every)} short"
        )


def queue_cost() -> None:
    for slot, words in ((None, "a slot each"), ("shared", "all in one slot")):
        ours, theirs = (
            run("queue", {**NO_NETWORK, **settings}, slot=slot)["seconds"]
            for settings in (ADD_ON, {})
        )
        print(
            f"The next request, with 10,000 hosts queued, {words}: {ours * 1e6:.0f} us, against"
            f" {theirs * 1e6:.0f} us in Scrapy's queue ({ours / theirs:.3f}x)"
        )
