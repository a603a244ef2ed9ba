"""Back-off in the simulation, at 8 requests at a time and with Scrapy's default retries."""

import os
from collections import Counter
from functools import partial
from random import Random

import pytest

from scrapy_rep.politeness.backoff import Backoff
from simulation.limits import BadPages, FixedWindow, OpenCap, Outage, TokenBucket
from simulation.scenarios import crawl, pushed_back
from simulation.worker import Worker
from simulation.world import Page, Server, World

SEEDS = range(int(os.environ.get("SEEDS", 3)))
REPLIES = pytest.mark.parametrize("reply", [0.005, 0.05, 0.3, 1, 2])
NETWORK = 0.006


def runs(make, reply, pages=300, **options):
    """Reply times vary by up to half, and a refusal is quick or as slow as a page."""
    for seed in SEEDS:
        spread = [0, 0.2, 0.5][seed % 3]
        times = reply * (1 - spread), reply * (1 + spread)
        server = make("a", reply_time=times, refuses_at_once=seed % 2 == 0)
        requests = [Page(server) for _ in range(pages)]
        if isinstance(server, BadPages):
            server.bad = set(Random(seed).sample(requests, pages // 50))
        yield server, pushed_back(seed, server, requests, **options)


def served(server):
    return [at for at, status in server.log if status == 200]


def refused_share(server):
    return 1 - len(served(server)) / len(server.log)


LIMITS = {
    "5 a second": (TokenBucket, lambda reply: 5),
    "50 a second": (partial(TokenBucket, rate=50, burst=5), lambda reply: 50),
    "one every 2 s": (partial(TokenBucket, rate=0.5, burst=1), lambda reply: 0.5),
    "a fixed window": (FixedWindow, lambda reply: 5),
    "one open request": (partial(OpenCap, most=1), lambda reply: 1 / (reply + NETWORK)),
    "three open requests": (OpenCap, lambda reply: 3 / (reply + NETWORK)),
}


@REPLIES
@pytest.mark.parametrize("kind", LIMITS)
def test_a_limit_is_found_and_used(kind, reply):
    make, allowed = LIMITS[kind]
    limit = min(allowed(reply), 8 / (reply + NETWORK))
    # Finding the limit takes about a second, so the crawl must last some seconds.
    pages = max(300, int(5 * limit))
    for server, world in runs(make, reply, pages):
        assert Counter(world.endings.values()) == {"200": pages}
        assert refused_share(server) < 0.1
        assert pages / (served(server)[-1] - server.log[0][0] + reply) >= 0.7 * limit


@pytest.mark.parametrize("reply", [0.005, 0.3])
def test_three_workers_stay_under_one_limit(reply):
    for server, world in runs(TokenBucket, reply, 600, workers=3):
        assert Counter(world.endings.values()) == {"200": 600}
        # Each worker's first eight requests go out before any has heard of the limit.
        assert (refused_share(server) - 16 / len(server.log)) < 0.1
        assert 600 / (served(server)[-1] - server.log[0][0]) >= 0.7 * 5


def test_workers_do_not_race_each_other_past_a_limit():
    """Only an unlucky order of refusals shows it, so this has more seeds."""
    for seed in range(20):
        server = TokenBucket("a", rate=20, reply_time=(0.002, 0.006))
        pushed_back(seed, server, [Page(server) for _ in range(210)], workers=3, concurrency=2)
        assert refused_share(server) < 0.09, seed


def test_a_slower_pace_is_adopted_however_soon_it_follows_the_last():
    backoff = Backoff()
    backoff.adopt(b"[40, 0, 20, 0.05, true]", 1.0)
    backoff.adopt(b"[25, 0, 20, 0.05, false]", 1.02)
    assert backoff.interval == 1 / 25
    backoff.adopt(b"[10, 0, 20, 0.05, true]", 1.01)  # an older one
    assert backoff.interval == 1 / 25


@REPLIES
@pytest.mark.parametrize("start", [0, 5])
@pytest.mark.parametrize("concurrency", [8, 16])
def test_an_outage_gets_few_requests_and_full_speed_comes_back(reply, start, concurrency):
    pages, outage = 450, partial(Outage, start=start * (reply + NETWORK))
    for server, world in runs(outage, reply, pages, concurrency=concurrency):
        assert Counter(world.endings.values()) == {"200": pages}
        assert 0 < sum(status == 503 for _, status in server.log) <= 12 + concurrency
        after = [at for at in served(server) if at > server.start + 20]
        assert after[0] < server.start + 30 + 2 * reply
        assert 100 / (after[-40] - after[-140]) > 0.75 * concurrency / (reply + NETWORK)


@REPLIES
def test_a_few_bad_pages_slow_nobody(reply):
    for (server, world), (healthy, _) in zip(runs(BadPages, reply), runs(well, reply), strict=True):
        assert Counter(world.endings.values()) == {"200": 294, "503": 6}
        assert served(server)[-1] * 0.8 <= served(healthy)[-1]
        assert server.log[-1][0] - served(server)[-1] <= 10


well = partial(Outage, seconds=0)


@REPLIES
@pytest.mark.parametrize("status", [429, 503])
def test_a_lone_request_outlasts_five_seconds_of_refusals(reply, status):
    outage = partial(Outage, seconds=5, status=status)
    for server, world in runs(outage, reply, pages=1):
        assert list(world.endings.values()) == ["200"]
        assert len(server.log) > 1


@REPLIES
@pytest.mark.parametrize("has_queue", [True, False])
def test_a_server_that_never_recovers_is_given_up_and_a_later_request_tries_again(reply, has_queue):
    server = Outage("a", reply_time=(reply, reply), seconds=1e9)
    world = World(0, [server])
    world.backs_off, worker = True, Worker(world, 8, has_queue=has_queue)
    crawl(world, worker, [Page(server) for _ in range(300)])
    assert set(world.endings.values()) == {"refused"}
    assert (300 <= world.clock.now < 400, len(server.log) < 50) == (True, True)
    server.seconds = 0
    world.clock.later(2, lambda: worker.add(later))
    later, world.pages = Page(server), 301
    assert crawl(world, worker, []).endings[later] == "200"


def test_a_healthy_host_is_not_slowed_by_its_neighbours():
    times = []
    for neighbours in ([], [Outage(f"n{n}", seconds=100) for n in range(5)]):
        world = World(0, [free := Server("free"), *neighbours])
        world.backs_off = True
        pages = [Page(server) for server in world.servers for _ in range(20)]
        crawl(world, Worker(world), pages + [Page(free) for _ in range(3000)])
        times.append(free.last[0])
    assert times[1] < 1.05 * times[0]


def test_back_off_only_adds_to_the_floor():
    for server, world in runs(partial(TokenBucket, delays=(1.0,), rate=0.5, burst=1), 0.05, 100):
        assert Counter(world.endings.values()) == {"200": 100}
        assert min(server.gaps) >= 1
