"""Clean-param and Host."""

import hashlib

import pytest
from scrapy import Request

from ..crawling import BY_HAND, Probe, crawl
from ..servers import Reply, redirect

CLEAN = "Clean-param: s&ref /forum*/show.php; Clean-param: sid"
GONE = Reply("", 404)


@pytest.mark.parametrize("way", [{}, BY_HAND], ids=["add-on", "by hand"])
def test_urls_that_differ_in_listed_parameters_are_fetched_once(serve, way):
    site = serve(CLEAN)
    urls = [site.url(f"/forum_old/show.php?s={n}&t=8&ref=2") for n in range(3)]
    extras = {"meta": {"mine": 1}, "cb_kwargs": {"kept": 2}, "priority": 7}
    result = crawl([{"url": url, **extras} for url in urls], way)
    assert site.pages == ["/forum_old/show.php?t=8"]
    [page] = result.pages
    assert page.meta["rep_original_url"] in urls
    assert (page.meta["mine"], page.cb_kwargs, page.priority) == (1, {"kept": 2}, 7)
    assert not page.dont_filter
    assert result.stats["rep/clean_param/rewritten"] == 3
    assert result.stats["rep/clean_param/merged"] == 2
    [warning] = result.logged("REP_CLEAN_PARAM_KEEP", "WARNING")
    assert "ref, s" in warning


def test_the_errback_survives(serve):
    site = serve(CLEAN, page=Reply("", 500))
    [error] = crawl([site.url("/a?sid=1")], {"RETRY_ENABLED": False}).errors
    assert (error.url, error.kind) == (site.url("/a?sid=1"), "HttpError")
    assert site.pages == ["/a", "/a?sid=1"]


@pytest.mark.parametrize(
    ("extras", "settings", "path"),
    [
        ({"method": "HEAD"}, {}, "/a?z=%7E+&b&z=1"),
        ({"method": "POST"}, {}, None),
        ({"meta": {"rep_dont_clean": True}}, {}, None),
        ({}, {"REP_CLEAN_PARAM": False}, None),
        ({}, {"REP_CLEAN_PARAM_KEEP": ["sid"]}, None),
    ],
)
def test_what_is_left_alone(serve, extras, settings, path):
    site = serve(CLEAN)
    crawl([{"url": site.url("/a?z=%7E+&sid=1&b&z=1"), **extras}], settings)
    assert [page.replace("~", "%7E") for page in site.pages] == [path or "/a?z=%7E+&sid=1&b&z=1"]


def test_a_disallow_on_the_original_wins(serve):
    site = serve("Disallow: /*sid=; " + CLEAN)
    assert crawl([site.url("/a?sid=1")]).reasons == ["disallow"]
    assert site.pages == []


@pytest.mark.parametrize("rule", ["Disallow", "Noindex"])
def test_the_original_is_used_where_the_clean_url_is_refused(serve, rule):
    site = serve(f"{rule}: /a$; " + CLEAN)
    assert crawl([site.url("/a?sid=1")]).urls == [site.url("/a?sid=1")]
    assert site.pages == ["/a?sid=1"]


def test_every_original_is_used_where_the_clean_url_answers_404(serve):
    site = serve(CLEAN, {"/a": Reply("", 404, delay=0.3)})
    urls = site.urls(4, "/a?sid=")
    result = crawl(urls[:3], then=urls[3:])
    assert (result.urls, result.errors) == (urls, [])
    assert site.pages.count("/a") == 1
    assert len(site.pages) == 5
    assert not any(page.dont_filter for page in result.pages)
    assert result.stats["rep/clean_param/merged"] == 0


def test_a_clean_url_that_the_spider_has_found_missing_is_not_used(serve):
    site = serve(CLEAN, {"/a": GONE})
    assert crawl([site.url("/a")], then=[site.url("/a?sid=1")]).urls == [site.url("/a?sid=1")]


def test_an_original_that_is_missing_too_reaches_the_errback(serve):
    site = serve(CLEAN, page=GONE)
    assert [error.kind for error in crawl([site.url("/a?sid=1")]).errors] == ["HttpError"]
    assert site.pages == ["/a", "/a?sid=1"]


@pytest.mark.parametrize(
    ("start", "routes", "pages"),
    [
        ("/a?sid=1", {"/a": redirect("/a?sid=1")}, ["/a", "/a?sid=1"]),
        ("/a?sid=1", {"/a": redirect("/a?sid=2")}, ["/a", "/a?sid=2"]),
        ("/a", {"/a": redirect("/a?sid=2")}, ["/a", "/a?sid=2"]),
        ("/a?sid=1", {"/a": redirect("/b"), "/b": redirect("/a?sid=1")}, ["/a", "/b", "/a?sid=1"]),
        ("/a?sid=1", {"/a": redirect("/b"), "/b": GONE}, ["/a", "/b", "/a?sid=1"]),
        ("/a?sid=1", {"/a": [GONE, Reply()], "/a?sid=1": redirect("/a")}, ["/a", "/a?sid=1", "/a"]),
        ("/a?sid=1", {"/a?sid=1": redirect("/a")}, ["/a"]),
        ("/old", {"/old": redirect("/a?sid=1")}, ["/old", "/a"]),
    ],
)
def test_the_page_arrives_through_redirects(serve, start, routes, pages):
    site = serve(
        CLEAN, {path: r.copy() if isinstance(r, list) else r for path, r in routes.items()}
    )
    result = crawl([site.url(start)])
    assert site.pages == pages
    assert result.urls == [site.url(pages[-1])]
    assert not result.pages[0].dont_filter


def test_a_true_redirect_loop_reaches_the_errback(serve):
    site = serve(CLEAN, {"/a": redirect("/a?sid=1"), "/a?sid=1": redirect("/a")})
    [error] = crawl([site.url("/a?sid=1")], {"REDIRECT_MAX_TIMES": 4}).errors
    assert "max redirections" in error.message


class PathFingerprinter:
    def fingerprint(self, request):
        return hashlib.sha1(request.url.partition("?")[0].encode()).digest()


def test_a_fingerprinter_that_ignores_the_query_loses_nothing(serve):
    site = serve(CLEAN)
    result = crawl([site.url("/a?sid=1")], {"REQUEST_FINGERPRINTER_CLASS": PathFingerprinter})
    assert result.urls == [site.url("/a")]


class MetaCopier(Probe):
    def parse(self, response):
        super().parse(response)
        if len(self.pages) == 1:
            yield response.follow("/next", meta=response.meta)


def test_meta_survives_jobdir_and_does_not_stick_to_a_spiders_copy(serve, tmp_path):
    site = serve(CLEAN)
    result = crawl([site.url("/a?sid=1")], {"JOBDIR": str(tmp_path)}, MetaCopier)
    assert [page.meta.get("rep_original_url") for page in result.pages] == [
        site.url("/a?sid=1"),
        None,
    ]
    assert "scheduler/unserializable" not in result.stats


class Direct(Probe):
    async def parse(self, response):
        download = self.crawler.engine.download_async
        self.notes.append((await download(Request(response.urljoin("/hop")))).url)


def test_requests_that_bypass_the_scheduler_are_left_alone(serve):
    site = serve(CLEAN, {"/hop": redirect("/b?sid=1")})
    assert crawl([site.url()], spider=Direct).notes == [site.url("/b?sid=1")]


PREFER = {"REP_PREFER_HOST": True}


def test_host_moves_a_get_and_leaves_credentials_behind(serve):
    mirror = serve("Disallow: /no", host="mirror.test")
    site = serve(f"Host: mirror.test:{mirror.port}", host="a.test")
    secrets = {"headers": {"Authorization": "x", "X-Mine": "1"}, "cookies": {"a": "b"}}
    requests = [
        {"url": site.url("/a?b=1"), **secrets},
        {"url": site.url("/form"), "method": "POST"},
    ]
    result = crawl([*requests, site.url("/no")], PREFER)
    assert (site.pages, mirror.paths) == (["/form"], ["/robots.txt", "/a?b=1"])
    assert result.reasons == ["disallow"]
    sent = mirror.hits[1].headers
    assert (sent["Authorization"], sent["Cookie"], sent["X-Mine"]) == (None, None, "1")
    assert result.stats["rep/host/rewritten"] == 2


@pytest.mark.parametrize(("settings", "domains"), [({}, []), (PREFER, ["a.test"])])
def test_a_request_stays_by_default_and_where_the_mirror_is_offsite(serve, settings, domains):
    mirror = serve(host="mirror.test")
    site = serve(f"Host: {mirror.origin}", host="a.test")
    crawl([site.url("/a")], settings, allowed_domains=domains)
    assert (site.pages, mirror.paths) == (["/a"], [])


def test_mirrors_that_name_each_other_lose_nothing(serve):
    one, two = serve(host="one.test"), serve(host="two.test")
    one.routes["/robots.txt"], two.routes["/robots.txt"] = (
        f"Host: {two.origin}",
        f"Host: {one.origin}",
    )
    result = crawl([one.url("/a"), one.url("/both"), two.url("/both")], PREFER)
    assert set(one.pages + two.pages) == {"/a", "/both"}
    assert (one.pages + two.pages).count("/a") == 1
    assert not result.errors


def test_a_mirror_that_redirects_back_loses_nothing(serve):
    mirror = serve(host="mirror.test")
    site = serve(f"Host: {mirror.origin}", host="a.test")
    mirror.page = redirect(site.url("/a"))
    assert crawl([site.url("/a")], PREFER).urls == [site.url("/a")]
    assert site.pages == mirror.pages == ["/a"]


@pytest.mark.parametrize("together", [True, False])
def test_a_clean_url_that_redirects_to_a_page_seen_before_loses_nothing(serve, together):
    site = serve(CLEAN, {"/a": redirect("/seen")})
    urls = site.urls(3, "/a?sid=")
    if together:
        result = crawl([site.url("/seen"), *urls])
    else:
        result = crawl([site.url("/seen")], then=urls)
    assert result.urls == [*urls, site.url("/seen")]


@pytest.mark.parametrize(
    ("routes", "earlier"),
    [
        ({"/old": redirect("/a"), "/a": GONE}, ["/old"]),
        ({"/a": lambda hit: Reply("", 405 if hit.method == "GET" else 200)}, ["/a", "POST"]),
        ({"/a": Reply("", 429)}, ["/a?sid=0"]),
    ],
)
def test_a_clean_url_that_failed_earlier_takes_no_later_page_with_it(serve, routes, earlier):
    site = serve(CLEAN, routes)
    post = {"url": site.url("/a"), "method": "POST"}
    first, *rest = [post if path == "POST" else site.url(path) for path in earlier]
    result = crawl([first], {"RETRY_ENABLED": False}, then=[*rest, site.url("/a?sid=1")])
    assert site.url("/a?sid=1") in result.urls


@pytest.mark.parametrize("late", ["mirror", "site"])
def test_a_mirror_that_redirects_back_loses_nothing_when_both_are_asked_for(serve, late):
    mirror = serve(Reply("", 404, delay=0.5 * (late == "mirror")), host="mirror.test")
    site = serve(Reply(f"Host: {mirror.origin}", delay=0.5 * (late == "site")), host="a.test")
    mirror.page = redirect(site.url("/a"))
    assert crawl([site.url("/a"), mirror.url("/a")], PREFER).urls == [site.url("/a")]


@pytest.mark.parametrize(("settings", "count"), [({}, 50), ({"REP_CLEAN_PARAM_KEEP": []}, 1)])
def test_a_listing_is_not_collapsed_unless_asked(serve, settings, count):
    site = serve("Clean-param: page&utm_source")
    result = crawl([site.url(f"/list?page={n}&utm_source=x") for n in range(50)], settings)
    assert len(set(site.pages)) == len(result.pages) == count
    assert not any("utm_source" in page for page in site.pages)
