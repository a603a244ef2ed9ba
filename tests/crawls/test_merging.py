"""A request is merged away only once its clean URL has given a page."""

import pytest
from scrapy.exceptions import CloseSpider

from ..crawling import BY_HAND, Probe, crawl
from ..servers import Reply, redirect

SKU = "Clean-param: sku"
GONE = Reply("", 404)
BOTH_WAYS = pytest.mark.parametrize("way", [{}, BY_HAND], ids=["add-on", "by hand"])


def variants(site, count):
    return sorted(site.urls(count, "/item?sku="))


@BOTH_WAYS
def test_every_variant_arrives_whenever_the_clean_url_fails(serve, way):
    site = serve(SKU, {"/item": GONE})
    result = crawl(variants(site, 120), way)
    assert (result.urls, result.errors) == (variants(site, 120), [])
    assert len(site.pages) == 121


@pytest.mark.parametrize(
    "trouble",
    [
        Reply("", 500),
        Reply("half", headers={"Content-Length": "999"}),
        redirect("/no"),
        redirect("http://elsewhere.invalid/"),
        redirect("/item"),
    ],
    ids=["500", "cut short", "to a banned page", "offsite", "to itself"],
)
def test_any_way_of_giving_no_page_brings_the_originals_as_they_were(serve, trouble):
    site = serve("Disallow: /no; " + SKU, {"/item": trouble})
    result = crawl(variants(site, 4), allowed_domains=["127.0.0.1"])
    assert (result.urls, result.errors) == (variants(site, 4), [])
    for page in result.pages:
        assert (page.priority, page.dont_filter) == (0, False)
        assert not {"retry_times", "redirect_urls"} & set(page.meta)


class Cramped(Probe):
    async def start(self):
        from scrapy_rep.cleanparam import merges

        merges.MAX_WAITING = 5
        async for request in super().start():
            yield request


@pytest.mark.parametrize("status", [200, 404])
def test_past_the_bound_on_waiting_requests_the_original_is_fetched(serve, status):
    site = serve(SKU, {"/item": Reply("", status, delay=1.5)})
    result = crawl(variants(site, 20), spider=Cramped)
    merged = result.stats.get("rep/clean_param/merged", 0)
    assert (len(result.pages), merged) == ((15, 5) if status == 200 else (20, 0))


class Stopping(Probe):
    def parse(self, response):
        super().parse(response)
        raise CloseSpider


@BOTH_WAYS
@pytest.mark.parametrize("status", [200, 404])
def test_a_stop_while_the_clean_url_is_under_way_loses_nothing(serve, tmp_path, way, status):
    site = serve(SKU, {"/item": Reply("", status, delay=1.5)})
    other = serve(page=Reply(delay=0.7), host="other.test")
    settings = {**way, "JOBDIR": str(tmp_path)}
    first = crawl([*variants(site, 20), other.url()], settings, Stopping)
    second = crawl([], settings)
    wanted = [site.url("/item")] if status == 200 else variants(site, 20)
    assert sorted(first.urls + second.urls) == sorted([*wanted, other.url()])
    assert site.pages.count("/item") == 1
    assert not any(page.dont_filter for page in second.pages)


@pytest.mark.parametrize(("status", "later"), [(200, 1), (404, 5)])
def test_a_clean_url_whose_fate_is_unknown_is_tried_once_more(serve, tmp_path, status, later):
    site = serve(SKU, {"/item": Reply("", status)})
    crawl([site.url("/item")], {"JOBDIR": str(tmp_path), "ADDONS": {}})
    assert len(crawl(variants(site, 5), {"JOBDIR": str(tmp_path)}).pages) == later
    assert site.pages.count("/item") == 2


@pytest.mark.parametrize("paths", [["/old?sku=1"], ["/old?sku=1", "/old"], ["/old", "/old?sku=1"]])
def test_a_redirect_to_a_missing_page_reaches_an_errback_as_without_us(serve, paths):
    site = serve(SKU, {"/gone": GONE}, page=redirect("/gone"))
    result = crawl([site.url(path) for path in paths])
    assert [(error.url, error.kind) for error in result.errors] == [
        (site.url("/gone"), "HttpError")
    ]


@pytest.mark.parametrize("together", [True, False])
def test_our_try_at_a_clean_url_does_not_swallow_the_spiders_own(serve, together):
    site = serve(SKU, {"/item": Reply("", 404, delay=0.5)})
    own, other = site.url("/item"), [serve(page=Reply(delay=0.2)).url()] * together
    result = crawl([site.url("/item?sku=1"), *other], then=[own, own])
    assert site.url("/item?sku=1") in result.urls
    assert [error.url for error in result.errors] == [own]


@pytest.mark.parametrize("status", [408, 429])
def test_after_not_now_one_request_tries_again_for_all(serve, status):
    busy = Reply("", status, delay=0.3)
    site = serve(SKU, {"/item": [busy, busy, busy, Reply()]})
    result = crawl(variants(site, 20))
    assert site.pages == ["/item"] * 4
    assert (len(result.pages), len(result.errors)) == (1, 1)
    assert result.stats["rep/clean_param/merged"] == 18


class Posting(Probe):
    def parse(self, response):
        yield self.request({"url": response.url, "method": "POST", "meta": response.meta})


def test_a_copy_of_the_meta_does_not_make_another_request_fall_back(serve):
    site = serve(SKU, {"/item": lambda hit: Reply("", 403 if hit.method == "POST" else 200)})
    assert len(crawl(variants(site, 1), spider=Posting).errors) == 1
    assert [(hit.method, hit.path) for hit in site.hits[1:]] == [
        ("GET", "/item"),
        ("POST", "/item"),
    ]


def test_the_original_gets_back_what_a_redirect_took_from_it(serve):
    login = serve(page=Reply("", 401), host="login.test")
    site = serve(SKU, {"/item": redirect(login.url())})
    own = {
        "headers": {"Authorization": "Bearer x", "Referer": "http://a.test/"},
        "cookies": {"a": "b"},
    }
    assert crawl([{"url": site.url("/item?sku=0"), **own}]).urls == variants(site, 1)
    assert login.hits[-1].headers["Authorization"] is None
    sent = [site.hits[-1].headers[name] for name in ("Authorization", "Referer", "Cookie")]
    assert sent == ["Bearer x", "http://a.test/", "a=b"]
