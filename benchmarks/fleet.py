"""A fleet on scrapy-redis: a free site beside slow ones, and the cost of a pop."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from .server import FREE, SLOW, local_redis, serving
from .worker import ADD_ON, NO_NETWORK, run

SECONDS, LATENCY = 30, 0.1
BESIDE_SITES = 100
"""Each worker adds the reply time to its first three gaps, so a short run overstates the mean."""
OURS, THEIRS = "scrapy_rep.RepRedisQueue", "scrapy_redis.queue.PriorityQueue"


def _settings(url: str, queue: str) -> dict[str, Any]:
    return {
        **ADD_ON,
        "REDIS_URL": url,
        "REP_REDIS_URL": url,
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "SCHEDULER_QUEUE_CLASS": queue,
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
    }


def _crawl(queue: str, workers: int, beside: str | None) -> tuple[float, list[list[float]]]:
    """The free site's pages a second, and each slow site's gaps, both as the server saw them."""
    seconds = BESIDE_SITES if beside == "sites" else SECONDS
    with serving(LATENCY) as (port, visits), local_redis() as url, TemporaryDirectory() as files:
        settings = {**_settings(url, queue), "CLOSESPIDER_TIMEOUT": seconds, "FILES_STORE": files}
        origins = [f"http://{host}:{port}" for host in SLOW]
        arguments: dict[str, Any] = {"free": f"http://{FREE}:{port}", "pages": 10**6}
        if beside == "sites":
            arguments["slow"] = origins
        elif beside == "images":
            arguments["images"] = origins[0]
            settings["ITEM_PIPELINES"] = {"scrapy.pipelines.files.FilesPipeline": 1}
            settings["LOG_LEVEL"] = "CRITICAL"  # it logs each file that still waits at the end
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(lambda _: run("pages", settings, **arguments), range(workers)))
    free = visits.pop(FREE, [])
    start = min(times[0] for times in (free, *visits.values()) if times)
    # The first 10 s are left out, as the workers are still queueing the slow sites' URLs.
    count = sum(10 <= time - start < seconds - 5 for time in free)
    gaps = [[b - a for a, b in pairwise(times)] for times in visits.values() if len(times) > 1]
    return count / (seconds - 15), gaps


def mixed_crawl() -> None:
    print(f"A site with no delay, whose replies take {LATENCY * 1000:.0f} ms, beside {len(SLOW)}")
    print("sites with a delay of 1 s and 200 URLs each, and beside one such host of 200 images")
    for workers in (1, 3):
        for queue in (OURS, THEIRS):
            alone = _crawl(queue, workers, None)[0]
            for beside in ("sites", "images"):
                speed, sites = _crawl(queue, workers, beside)
                means, every = sorted(map(mean, sites)) or [0], [g for gs in sites for g in gs]
                print(
                    f"{workers} x {queue:34}{beside:7}{speed / alone:5.0%} of {alone:.0f} pages/s;"
                    f" mean gaps {means[0]:.3f} to {means[-1]:.3f} s,"
                    f" {sum(gap < 1 for gap in every)} of {len(every)} short",
                    flush=True,
                )


def pop_cost() -> None:
    sizes = ((OURS, 100, 30_000), (OURS, 100_000, 10**6), (THEIRS, 100_000, 10**6))
    for queue, hosts, requests in sizes:
        with local_redis() as url:
            found = run(
                "pops", {**NO_NETWORK, **_settings(url, queue)}, hosts=hosts, requests=requests
            )
        print(
            f"{queue:34}{hosts:8,} hosts,{requests:10,} requests: {found['seconds'] * 1e6:.0f} us a"
            f" pop, {found['bytes'] / 1e6:.0f} MB in the worker",
            flush=True,
        )
