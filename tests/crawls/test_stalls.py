"""Gaps while the event loop is blocked or busy."""

import time

import pytest
from scrapy import Request, signals
from scrapy.utils.asyncio import call_later

from ..crawling import Crawl, Probe, crawl
from ..servers import Reply, gaps, robots, wait_until


class Blocker(Probe):
    """Keeps the event loop while the first page connects, as a long ``start()`` does."""

    async def start(self):
        self.crawler.signals.connect(self.reached, signals.request_reached_downloader)
        async for request in super().start():
            yield request

    def reached(self, request):
        if request.url.endswith("/p0"):
            call_later(0.1, self.block)

    def block(self):
        self.notes.append("blocked")
        for number in range(22):
            time.sleep(0.5)
            if self.settings["IS_SCHEDULING"]:
                self.crawler.engine.crawl(Request(f"data:,{number}", lambda _: None))


@pytest.mark.parametrize("is_scheduling", [False, True])
def test_a_request_that_the_event_loop_held_up_is_not_taken_to_have_arrived(serve, is_scheduling):
    site = serve(Reply(robots("Crawl-delay: 0.5"), headers={"Connection": "close"}), tls=True)
    site.handshake_delay = 0.3
    result = crawl(site.urls(2), {"IS_SCHEDULING": is_scheduling}, Blocker)
    assert (len(site.pages), result.notes) == (2, ["blocked"])
    assert min(gaps(site)) >= 0.5


class Toiler(Probe):
    """Keeps the event loop for a moment at each of the first pages, as heavy callbacks do."""

    async def start(self):
        self.crawler.signals.connect(self.reached, signals.request_reached_downloader)
        async for request in super().start():
            yield request

    def reached(self, request):
        if request.url.endswith(("/p0", "/p1", "/p2", "/p3")):
            self.notes.append("blocked")
            call_later(0.03, time.sleep, 0.4)


def test_a_busy_event_loop_does_not_pass_for_a_slow_server(serve):
    closing = {"Connection": "close"}
    site = serve(Reply(robots("Crawl-delay: 0.5"), headers=closing), tls=True)
    site.page, site.handshake_delay = Reply(headers=closing), 0.06
    result = crawl(site.urls(6), {}, Toiler)
    assert (len(site.pages), len(result.notes)) == (6, 4)
    assert min(gaps(site)) >= 0.5


class Stalling:
    """Blocks its process for longer than a lease, while that has the turn."""

    def process_request(self, request):
        if request.url.endswith("/stall"):
            time.sleep(4.3)


def test_a_worker_that_stalls_does_not_use_a_turn_that_has_lapsed(serve, store):
    site = serve("Crawl-delay: 0.5")
    steady = Crawl(site.urls(10), store.settings)
    wait_until(lambda: site.pages)
    crawl([site.url("/stall")], {**store.settings, "DOWNLOADER_MIDDLEWARES": {Stalling: 543}})
    steady.result()
    assert len(site.pages) == 11
    assert min(gaps(site)) >= 0.5


class Late(Probe):
    """Blocks its process once, for longer than a lease, while a request is still connecting."""

    has_stalled = False

    async def start(self):
        self.crawler.signals.connect(self.reached, signals.request_reached_downloader)
        async for request in super().start():
            yield request

    def reached(self, request):
        if request.url.endswith("/late") and not Late.has_stalled:
            Late.has_stalled = True
            call_later(0.1, time.sleep, 4.3)


def slow_to_connect(serve):
    site = serve(Reply(robots("Crawl-delay: 0.5"), headers={"Connection": "close"}), tls=True)
    site.handshake_delay, site.page = 0.2, Reply(headers={"Connection": "close"})
    return site


@pytest.mark.parametrize("has_redis", [True, False])
def test_a_request_that_a_stall_holds_up_keeps_its_turn(serve, store, tmp_path, has_redis):
    site, meanwhile = slow_to_connect(serve), serve(page=Reply(delay=1.5), host="other.test")
    settings = store.settings if has_redis else {"REP_STORE_DIR": str(tmp_path / "store")}
    stalling = Crawl([site.url("/late")], settings, Late)
    crawl([meanwhile.url()], settings, then=site.urls(3))
    stalling.result()
    assert len(site.pages) == 4
    assert min(gaps(site)) >= 0.5


def test_crawlers_that_stall_together_do_not_then_go_together(serve):
    site = slow_to_connect(serve)
    crawl([site.url("/late")], {}, Late, beside=[({}, {"requests": [site.url("/b/late")]})])
    assert len(site.pages) == 2
    assert min(gaps(site)) >= 0.5
