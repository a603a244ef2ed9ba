"""Back-off in the simulation, at 8 requests at a time and with Scrapy's default retries."""

import os
from copy import deepcopy
from functools import partial
from random import Random
from statistics import median

import pytest

from scrapy_rep.pacing.backoff import Backoff
from simulation.limits import BrokenSection, Flaky, Mixture, OpenCap, Outage, TokenBucket
from simulation.overload import LIMITS, NETWORK, REPLY_TIMES, flaky, run, section
from simulation.scenarios import crawl
from simulation.worker import Worker
from simulation.world import Page, Server, World

SEEDS = range(int(os.environ.get("SEEDS", 2)))
REPLIES = pytest.mark.parametrize("reply", REPLY_TIMES)
SOME_REPLIES = pytest.mark.parametrize("reply", [0.005, 0.3, 2])


@REPLIES
@pytest.mark.parametrize("kind", LIMITS)
def test_under_a_limit_the_pages_arrive(kind, reply):
    for seed in SEEDS:
        assert run(LIMITS[kind][0], seed, reply).lost <= (3 if kind == "5 a second" else 6), seed


@pytest.mark.parametrize("seed", [64, 86])
def test_replies_that_come_together_are_not_taken_for_a_high_rate(seed):
    """A trial at that rate would fail, and the limit would be taken for chance."""
    assert run(OpenCap, seed, 0.005).lost <= 6


def test_requests_that_were_in_the_slot_at_a_cut_do_not_crowd_last_attempts():
    lost = [run(partial(TokenBucket, burst=3), seed, 0.1, 60).lost for seed in range(12)]
    assert lost == [0] * 12


@pytest.mark.parametrize(("workers", "most_failed"), [(1, 0.15), (3, 0.25)])
def test_a_limit_is_found_and_used(workers, most_failed):
    runs = [run(TokenBucket, seed, 0.05, 600, workers=workers) for seed in range(5)]
    assert max(result.lost for result in runs) <= 6
    assert median(result.failed_share for result in runs) < most_failed
    assert median(600 / result.seconds for result in runs) > 0.6 * 5


def test_the_slowest_worker_joins_the_others_cuts():
    """If it does not, their trials fail, and they take the limit for chance."""
    runs = [run(TokenBucket, seed, 0.3, workers=3) for seed in range(10)]
    assert max(result.failed_share for result in runs) < 0.25


@SOME_REPLIES
@pytest.mark.parametrize("share", [0.01, 0.05, 0.3])
@pytest.mark.parametrize("options", [{}, {"retries": 0}, {"concurrency": 1}], ids=str)
def test_random_failures_cost_little_time_and_no_more_pages(share, reply, options):
    for seed in SEEDS:
        ours, plain = flaky(share, seed, reply, 500, **options)
        assert ours.seconds <= 4 * plain.seconds + 60, seed
        assert ours.lost <= plain.lost, seed


@pytest.mark.parametrize(("seed", "reply"), [(82, 0.3), (97, 0.3), (33, 1), (145, 0.05)])
def test_last_attempts_that_fail_by_chance_do_not_slow_the_end_of_a_crawl(seed, reply):
    """With these seeds, a cut comes when only last attempts are left, and several of them fail."""
    ours, plain = flaky(0.3, seed, reply, 500)
    assert ours.seconds <= 4 * plain.seconds + 60


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_random_failures_do_not_slow_a_long_crawl_more_and_more(share):
    for seed in SEEDS[::2]:
        ours, plain = flaky(share, seed, 0.05, 5000)
        assert ours.seconds <= 4 * plain.seconds + 60, seed


@pytest.mark.parametrize("size", [10, 40, 1500])
@pytest.mark.parametrize(
    ("place", "priority"), [("first", 0), ("last", 0), ("mixed", 0), ("mixed", 10), ("mixed", -10)]
)
def test_every_healthy_page_beside_a_broken_section_arrives(size, place, priority):
    for seed in SEEDS[:: 2 if size > 1000 else 1]:
        ours, _ = section(size, place, seed, Random(seed).choice(REPLY_TIMES), priority)
        assert len(ours.served) == 100, seed


@pytest.mark.parametrize(
    ("size", "seed", "reply"),
    [(300, 9, 0.05), (300, 148, 2), (300, 296, 2), (1500, 3, 0.005), (1500, 46, 0.3)],
)
def test_a_site_of_mostly_broken_pages_is_not_slowed_until_it_is_given_up(size, seed, reply):
    broken = set(Random(seed).sample(range(size + 100), size))
    assert len(run(partial(BrokenSection, broken=broken), seed, reply, size + 100).served) == 100


def test_healthy_pages_are_found_under_a_queue_that_is_not_ours():
    make = partial(BrokenSection, broken=range(1500))
    assert len(run(make, 0, 0.05, 1600, has_queue=False).served) == 100


def test_any_mixture_loses_few_pages_that_could_be_had():
    for seed in range(5 * len(SEEDS)):
        rng = Random(seed)
        first = rng.randrange(260)
        broken = range(first, first + rng.choice([0, 10, 40]))
        parts = (
            Outage("a", start=rng.uniform(0, 30), seconds=rng.choice([0, 5, 20])),
            BrokenSection("a", broken=broken),
            TokenBucket("a", rate=rng.choice([5, 50, 1e6]), burst=10),
            Flaky("a", share=rng.choice([0, 0.01, 0.05]), seed=seed),
        )
        reply = rng.choice(REPLY_TIMES)
        ours, plain = (
            run(partial(Mixture, parts=deepcopy(parts)), seed, reply, backs_off=on) for on in (1, 0)
        )
        assert ours.lost - len(broken) <= max(6, (plain.lost - len(broken)) / 2), seed


@SOME_REPLIES
def test_requests_that_have_each_failed_once_use_up_their_retries_within_30_s(reply):
    for seed in (*SEEDS, 61, 107):  # with the last two, a low rate is measured before the outage
        result = run(partial(BrokenSection, broken=range(20, 28)), seed, reply, 28)
        assert sorted(result.world.endings.values()) == ["200"] * 20 + ["503"] * 8
        assert len(result.server.log) == 20 + 3 * 8
        assert result.seconds - result.server.log[27][0] <= 30


@REPLIES
@pytest.mark.parametrize("start", [0, 5])
def test_an_outage_gets_few_requests_and_full_speed_comes_back(reply, start):
    for seed in SEEDS:
        pages = 450 if reply > 0.1 else 900
        result = run(partial(Outage, start=start * (reply + NETWORK)), seed, reply, pages)
        assert (result.lost, 0 < len(result.server.log) - pages <= 24) == (0, True)
        over = result.server.start + 20
        before = [at for at in result.served if at < over + 30]
        left = (pages - len(before)) * (reply + NETWORK) / 8
        assert result.seconds <= over + 30 + 1.2 * left + 3 * reply, seed


@pytest.mark.parametrize("seed", [4, 16, 34, 92])
def test_full_speed_comes_back_although_the_outage_began_like_a_limit(seed):
    """With these seeds, the last good replies come between the first failures, and cause a cut."""
    result = run(partial(Outage, start=5 * (0.05 + NETWORK)), seed, 0.05)
    assert (result.lost, result.seconds < 20 + 30) == (0, True)


@REPLIES
@pytest.mark.parametrize("status", [429, 503])
def test_a_lone_request_outlasts_five_seconds_of_refusals(reply, status):
    for seed in SEEDS:
        result = run(partial(Outage, seconds=5, status=status), seed, reply, pages=1)
        assert (result.lost, len(result.server.log) > 1) == (0, True)


@SOME_REPLIES
@pytest.mark.parametrize("pages", [30, 300])
def test_a_ban_of_exactly_the_overload_wait_is_outlasted(reply, pages):
    for seed in SEEDS:
        assert run(partial(Outage, seconds=300), seed, reply, pages).lost == 0


@SOME_REPLIES
@pytest.mark.parametrize("has_queue", [True, False])
def test_a_server_that_never_recovers_is_given_up_and_a_later_request_tries_again(reply, has_queue):
    server = Outage("a", reply_time=(reply, reply), seconds=1e9)
    world = World(0, [server])
    world.backs_off, worker = True, Worker(world, 8, has_queue=has_queue)
    crawl(world, worker, [Page(server) for _ in range(300)])
    assert set(world.endings.values()) == {"refused"}
    assert (300 <= world.clock.now < 310, len(server.log) < 50) == (True, True)
    server.seconds = 0
    assert crawl(world, worker, [later := Page(server)]).endings[later] == "200"


def test_a_healthy_host_is_not_slowed_by_its_neighbours():
    times = []
    for neighbours in ([], [Outage(f"n{n}", seconds=100) for n in range(5)]):
        world = World(0, [free := Server("free"), *neighbours])
        world.backs_off = True
        pages = [Page(server) for server in world.servers for _ in range(20)]
        crawl(world, Worker(world), pages + [Page(free) for _ in range(3000)])
        times.append(free.last[0])
    assert times[1] < 1.05 * times[0]


def test_a_healthy_port_is_not_slowed_by_a_broken_one():
    server = BrokenSection("a", delays=(0, 0), broken=range(100))
    world = World(0, [server])
    world.backs_off = True
    pages = [Page(server, port=int(number >= 100), number=number) for number in range(200)]
    crawl(world, Worker(world, 8), pages)
    assert max(world.ended_at[page] for page in pages[100:]) < 0.5


def test_back_off_only_adds_to_the_floor():
    for seed in SEEDS:
        result = run(partial(TokenBucket, delays=(1.0,), rate=0.5, burst=1), seed, 0.05, 100)
        assert (result.lost, min(result.server.gaps) >= 1) == (0, True)


def test_a_worker_keeps_its_retries_while_another_has_first_attempts_to_probe_with():
    world = World(0, [server := Outage("a", seconds=100)], 0.002)
    world.backs_off, world.pages = True, 6
    few, many = Worker(world, 8), Worker(world, 8)
    for _ in range(6):
        few.add(Page(server))
    crawl(world, many, [Page(server) for _ in range(300)])
    assert set(world.endings.values()) == {"200"}


@pytest.mark.parametrize("has_a_rate", [False, True])
def test_the_last_failures_of_a_burst_are_not_taken_for_broken_pages(has_a_rate):
    """A limit lets one request of a burst through, and its reply overtakes those of the others."""
    backoff = Backoff(300, 300, 0)
    if has_a_rate:
        backoff.set_rate(50, 0)
    for number in range(12):
        sent_at = 1 + number / 50
        (backoff.succeeded if number == 7 else backoff.failed)(sent_at, 0, sent_at + 0.1)
    assert backoff.ready_at(0, 100) > 0 or backoff.interval > 0


def test_quick_refusals_do_not_use_up_a_pages_attempts_before_a_rate_is_known():
    """Another page's success between two refusals makes them look like chance."""
    backoff = Backoff(300, 300, 1)
    backoff.failed(0.999, 0, 1)
    backoff.succeeded(0.999, 0, 1.001)
    backoff.failed(1.002, 1, 1.003)
    assert [backoff.ready_at(retries, 0) > 1.4 for retries in (0, 1, 2)] == [False, False, True]
