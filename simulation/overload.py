"""Crawls of servers that fail, each beside the same crawl with no back-off.

``python -m simulation.overload [SEEDS]`` prints how back-off does against each of its aims.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from statistics import median
from typing import NamedTuple

from .limits import (
    BrokenSection,
    FixedWindow,
    Flaky,
    Limited,
    Mixture,
    OpenCap,
    Outage,
    TokenBucket,
)
from .scenarios import finish
from .worker import Worker
from .world import Page, World

REPLY_TIMES = 0.005, 0.05, 0.3, 1, 2
NETWORK = 0.006
"""About what the simulation adds to each reply time."""

MakeServer = Callable[..., Limited]

# Each limit, with the requests a second that it allows for a given reply time.
LIMITS: dict[str, tuple[MakeServer, Callable[[float], float]]] = {
    "5 a second": (TokenBucket, lambda reply: 5),
    "50 a second": (partial(TokenBucket, rate=50), lambda reply: 50),
    "one every 2 s": (partial(TokenBucket, rate=0.5, burst=1), lambda reply: 0.5),
    "a fixed window": (FixedWindow, lambda reply: 5),
    "30 a minute": (partial(FixedWindow, count=30, seconds=60), lambda reply: 0.5),
    "one open request": (partial(OpenCap, most=1), lambda reply: 1 / (reply + NETWORK)),
    "three open requests": (OpenCap, lambda reply: 3 / (reply + NETWORK)),
    "5 a second, 5% flaky": (
        lambda name, **more: Mixture(name, parts=(TokenBucket(name), Flaky(name)), **more),
        lambda reply: 4.75,
    ),
}


class Run(NamedTuple):
    world: World
    server: Limited

    @property
    def served(self) -> list[float]:
        return [at for at, status in self.server.log if status == 200]

    @property
    def lost(self) -> int:
        return sum(ending != "200" for ending in self.world.endings.values())

    @property
    def failed_share(self) -> float:
        return 1 - len(self.served) / len(self.server.log)

    @property
    def seconds(self) -> float:
        return self.world.clock.now


def run(
    make: MakeServer,
    seed: int,
    reply: float,
    pages: int = 300,
    *,
    backs_off: bool = True,
    concurrency: int = 8,
    retries: int = 2,
    workers: int = 1,
    has_queue: bool = True,
    priority: Callable[[int], int] = lambda number: 0,
) -> Run:
    """Reply times vary by up to half, and a failure is quick or as slow as a page."""
    spread = (0, 0.2, 0.5)[seed % 3]
    times = reply * (1 - spread), reply * (1 + spread)
    server = make("a", reply_time=times, refuses_at_once=seed % 2 == 0)
    world = World(seed, [server], 0.002 * (workers > 1))
    world.backs_off, world.retries, world.pages = backs_off, retries, pages
    crawlers = [Worker(world, concurrency, has_queue=has_queue) for _ in range(workers)]
    for number in range(pages):
        crawlers[number % workers].add(Page(server, number=number, priority=priority(number)))
    return Run(finish(world), server)


def flaky(share: float, seed: int, reply: float, pages: int, **options: int) -> tuple[Run, Run]:
    """With back-off, and without."""
    make = partial(Flaky, share=share, seed=seed)
    ours, plain = (run(make, seed, reply, pages, backs_off=on, **options) for on in (True, False))  # type: ignore[arg-type]
    return ours, plain


def section(size: int, place: str, seed: int, reply: float, priority: int = 0) -> tuple[Run, Run]:
    """A broken section among 100 healthy pages, with back-off and without."""
    pages = size + 100
    places = {"first": range(size), "last": range(100, pages)}
    broken = set(places.get(place) or Random(seed).sample(range(pages), size))
    make = partial(BrokenSection, broken=broken, status=(503, 429)[seed % 2])
    ours, plain = (
        run(make, seed, reply, pages, backs_off=on, priority=lambda n: priority * (n in broken))
        for on in (True, False)
    )
    return ours, plain


def _against_the_aims(seeds: range) -> Iterator[str]:
    yield f"Medians of {len(seeds)} seeds, for replies of {REPLY_TIMES} s"
    yield "Limits: the share of requests that fail (aim: under 15%) / of the limit used (60%)"
    for name, (make, allowed) in LIMITS.items():
        cells = []
        for reply in REPLY_TIMES:
            runs = [run(make, seed, reply) for seed in seeds]
            limit = min(allowed(reply), 8 / (reply + NETWORK))
            used = median(len(it.served) / it.seconds / limit for it in runs)
            cells.append(f"{median(it.failed_share for it in runs):4.0%} /{used:5.0%}")
        yield f"  {name:22}{'  '.join(cells)}"
    yield "Time as a share of 1.5 times plain plus 30 s (aim: under 1)"
    for share in (0.01, 0.1, 0.3):
        pairs = [[flaky(share, seed, reply, 500) for seed in seeds] for reply in REPLY_TIMES]
        yield f"  {f'{share:.0%} flaky':22}{_times(pairs)}"
    for size in (10, 40, 1500):
        for place in ("first", "last", "mixed"):
            pairs = [[section(size, place, seed, reply) for seed in seeds] for reply in REPLY_TIMES]
            yield f"  {f'{size} broken, {place}':22}{_times(pairs)}"
    yield "Requests in an outage of 20 s (aim: at most 20)"
    counts = [
        max(len(run(Outage, seed, r).server.log) - 300 for seed in seeds) for r in REPLY_TIMES
    ]
    yield f"  {'the most':22}{'  '.join(f'{count:11}' for count in counts)}"


def _times(pairs: list[list[tuple[Run, Run]]]) -> str:
    shares = (median(a.served[-1] / (1.5 * b.served[-1] + 30) for a, b in some) for some in pairs)
    return "  ".join(f"{share:11.2f}" for share in shares)


if __name__ == "__main__":
    for line in _against_the_aims(range(int(sys.argv[-1]) if sys.argv[1:] else 12)):
        print(line, flush=True)
