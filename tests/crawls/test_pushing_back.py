"""Back-off in real crawls. What it costs in speed is for the simulation and the benchmarks."""

import time
from contextlib import suppress
from email.utils import formatdate

import pytest
from scrapy import Request
from scrapy.exceptions import CloseSpider

from scrapy_rep import ForbiddenByRobots

from ..crawling import BY_HAND, Crawl, Probe, crawl, scrapy_command
from ..servers import Limited, Reply, down_for, gaps
from .test_pacing import AllAtOnce, SlotWatcher

EIGHT = {"CONCURRENT_REQUESTS": 8}
BUSY = Reply("", 503)


def test_a_limit_is_found_and_shows_in_the_slot_the_stats_and_one_line(serve):
    site, free = serve(page=(limit := Limited(20, 5))), serve(host="free.test")
    result = crawl(site.urls(200) + free.urls(20), EIGHT, SlotWatcher)
    assert len(result.pages) == 220
    assert limit.statuses.count(429) < 0.1 * len(limit.statuses)
    delays = {site.host: set(), free.host: set()}
    for page, (delay, _) in zip(result.pages, result.notes, strict=True):
        delays[page.meta["download_slot"]].add(delay)
    assert (max(delays[site.host]) > 0.04, delays[free.host]) == (True, {0})
    assert result.stats["rep/backoff/hosts"] == 1
    assert result.stats["rep/wait_seconds/backoff"] > 0
    [line] = result.logged("127.0.0.1 is pushing back (429): slowing to")
    assert "REP_BACKOFF" in line


def test_three_workers_stay_under_one_limit(serve, store):
    site = serve(page=(limit := Limited(20, 5)))
    settings = {**store.settings, "CONCURRENT_REQUESTS": 2}
    workers = [Crawl(site.urls(70, f"/{n}-"), settings) for n in range(3)]
    assert [len(worker.result().pages) for worker in workers] == [70] * 3
    assert limit.statuses.count(429) < 0.15 * len(limit.statuses)
    assert store.ours("pace")


@pytest.mark.parametrize(
    ("trouble", "way"),
    [(BUSY, {}), (Reply("", 502), BY_HAND), (Reply("half", headers={"Content-Length": "99"}), {})],
    ids=["503", "502 by hand", "cut short"],
)
def test_an_outage_gets_few_requests_and_costs_no_page(serve, trouble, way):
    site = serve(page=down_for(4, trouble, after=10))
    assert len(crawl(site.urls(60), way).pages) == 60
    assert 0 < len(site.pages) - 60 <= 20


def test_a_few_bad_pages_start_no_back_off(serve):
    site = serve(routes={f"/p{n}": BUSY for n in (10, 60, 110)})
    result = crawl(site.urls(150), EIGHT, SlotWatcher)
    assert (len(result.pages), len(result.errors), len(site.pages)) == (147, 3, 156)
    assert {delay for delay, _ in result.notes} == {0}
    assert result.stats.get("rep/wait_seconds/backoff", 0) <= 10  # perhaps none had to wait


@pytest.mark.parametrize("retry_after", [None, "0", "soon", formatdate(0, usegmt=True)])
def test_a_listings_next_page_outlasts_five_seconds_of_refusals(serve, retry_after):
    trouble = Reply("", 503, {"Retry-After": retry_after} if retry_after else {})
    site = serve(page=down_for(5, trouble, after=1))
    assert crawl([site.url("/1")], then=[site.url("/2")]).urls == [site.url("/1"), site.url("/2")]
    assert site.pages == ["/1", "/2", "/2", "/2"]


class Persistent(Probe):
    def failed(self, failure):
        super().failed(failure)
        if len(self.errors) == len(self.requests):
            time.sleep(1.1)
            return [self.request(self.later)]


@pytest.mark.parametrize("way", [{}, BY_HAND], ids=["add-on", "by hand"])
def test_a_server_that_never_recovers_is_given_up_and_a_later_request_tries_again(
    serve, tmp_path, way
):
    site = serve(routes={"/later": "page"}, page=BUSY)
    settings = {**way, **EIGHT, "REP_OVERLOAD_WAIT": 1.5, "REP_AUDIT_DIR": str(tmp_path)}
    result = crawl(site.urls(40), settings, Persistent, later=site.url("/later"))
    assert (result.reasons, result.urls) == (["overloaded"] * 40, [site.url("/later")])
    assert result.stats["rep/refused/overloaded"] == 40
    assert len(result.logged("REP_OVERLOAD_WAIT sets", "WARNING")) == 1
    assert len(site.pages) < 20
    assert scrapy_command("robots", "audit", tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("settings", "counted"),
    [
        ({"REP_BACKOFF": False}, None),
        ({"REP_SITES": {"a.test": {"REP_BACKOFF": False}}}, None),
        ({"REP_DRY_RUN": True}, 1),
    ],
)
def test_switched_off_or_in_a_dry_run_nothing_is_slowed(serve, settings, counted):
    site = serve(page=Reply("", 429), host="a.test")
    result = crawl(site.urls(30), settings)
    assert (len(site.pages), result.stats.get("rep/dry_run/backoff/hosts")) == (90, counted)
    assert not {"rep/backoff/hosts", "rep/wait_seconds/backoff"} & set(result.stats)


def test_a_cached_refusal_says_nothing_of_the_server(serve, tmp_path):
    site = serve(page=Reply("", 429))
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    crawl(site.urls(10), {**settings, "REP_BACKOFF": False})
    result = crawl(site.urls(10), settings)
    assert (len(result.errors), len(site.pages)) == (10, 10)
    assert "rep/backoff/hosts" not in result.stats


def test_it_stays_between_the_floor_and_the_longest_delay(serve):
    site = serve("Crawl-delay: 0.1", page=down_for(2, Reply("", 429)))
    result = crawl(site.urls(12), {"REP_MAX_DELAY": 0.2}, SlotWatcher)
    assert len(result.pages) == 12
    assert min(gaps(site)) >= 0.1
    assert all(0.1 <= delay <= 0.2 for delay, _ in result.notes)


class Healthy(AllAtOnce):
    def parse(self, response):
        super().parse(response)
        if len(self.pages) == self.enough:
            raise CloseSpider


def test_a_broken_section_is_not_taken_for_an_outage(serve):
    site = serve(routes={f"/p{n}": BUSY for n in range(200, 230)})
    result = crawl(site.urls(300), {**EIGHT, "REP_OVERLOAD_WAIT": 20}, Healthy, enough=230)
    assert result.stats["finish_reason"] == "cancelled"
    assert "overloaded" not in result.reasons


class Downloading(Probe):
    async def start(self):
        for url in self.requests:
            with suppress(ForbiddenByRobots):
                await self.crawler.engine.download_async(Request(url, meta={"dont_retry": True}))
        return
        yield


def test_once_a_host_is_given_up_its_media_do_not_wait_for_the_next_probe(serve):
    site = serve(page=BUSY)
    result = crawl(site.urls(100), {"REP_OVERLOAD_WAIT": 1}, Downloading)
    assert result.stats["rep/refused/overloaded"] == 100 - len(site.pages) > 80


def test_a_slot_gets_its_own_delay_back_when_the_host_has_gone_quiet(serve):
    site, other = serve(page=[Reply("", 429), Reply()]), serve(page=Reply(delay=1), host="b.test")
    result = crawl([site.url("/a")], spider=ForgetfulWatcher, then=[other.url(), site.url("/b")])
    assert [delay > 0 for delay, _ in result.notes] == [True, False, False]


class ForgetfulWatcher(SlotWatcher):
    def __init__(self, **kwargs):
        from scrapy_rep.politeness import turns

        super().__init__(**kwargs)
        turns.RETIRE_AFTER = 0.5
