"""Moving a request to its clean URL or to the site's mirror, without losing its page."""

from collections import OrderedDict
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.http import Response
from w3lib.url import canonicalize_url

from ._internals import Internals
from ._judgement import JUDGED, Decision
from ._report import Report
from ._requeue import unfiltered_once
from ._targets import Targets
from .engine.host import on_mirror
from .sites.cache import Sites

ORIGINAL_URL = "rep_original_url"
DONT_CLEAN = "rep_dont_clean"
MAX_REMEMBERED = 50_000
MAX_MERGED_KEPT = 10_000

# meta[_TRAIL] is a plain dict, so that it survives JOBDIR, and is replaced rather than changed.
#   at:    the URL that it belongs to; on any other it is a spider's copy
#   left:  the URLs that the request was moved away from, which the dupefilter has seen
#   clean, unclean: the two ends of the Clean-param step, if there was one
#   stay:  the request has come back, and is not moved again
#   fell_back: it has come back because the clean URL answered 4xx
_TRAIL = "_rep_trail"
_NOT_FOR_A_MIRROR = ("download_slot", "http_user", "http_pass", "http_auth_domain")


class Rewriter:
    def __init__(
        self, crawler: Crawler, internals: Internals, targets: Targets, sites: Sites, report: Report
    ) -> None:
        self._crawler = crawler
        self._internals = internals
        self._targets = targets
        self._sites = sites
        self._report = report
        # Whether each clean URL gave a page, and the requests merged into those not yet known.
        self._gave_page: OrderedDict[int, bool] = OrderedDict()
        self._merged: OrderedDict[int, list[Request]] = OrderedDict()
        self._merged_count = 0
        crawler.signals.connect(self._request_dropped, signals.request_dropped)

    @staticmethod
    def drop_copied_trail(request: Request) -> None:
        if _TRAIL in request.meta and request.meta[_TRAIL]["at"] != request.url:
            del request.meta[_TRAIL]
            request.meta.pop(ORIGINAL_URL, None)

    def rewritten(self, request: Request, decision: Decision) -> Request | None:
        """The request to schedule in the place of *request*, if there is one."""
        if not decision.clean_url and not decision.mirror_url:
            return None
        trail = request.meta.get(_TRAIL, {})
        # A Splash request holds its URL a second time, in its arguments.
        if trail.get("stay") or "splash" in request.meta:
            return None
        if self._internals.bypasses_scheduler(request):
            return None
        been = {*request.meta.get("redirect_urls", ()), *trail.get("left", ())}
        mirror, clean = decision.mirror_url, decision.clean_url
        if (
            mirror
            and mirror not in been
            and request.method == "GET"
            and self._suits(mirror, request)
        ):
            return self._to_mirror(request, mirror)
        if not clean or clean in been or request.method not in ("GET", "HEAD"):
            return None
        if request.meta.get(DONT_CLEAN) or self._gave_page.get(_key(clean)) is False:
            return None
        return self._moved(request, clean, clean=clean, unclean=request.url)

    def _moved(self, request: Request, url: str, **steps: str) -> Request:
        moved = request.replace(url=url)
        left = [*request.meta.get(_TRAIL, {}).get("left", ()), request.url]
        moved.meta[_TRAIL] = {"at": moved.url, "left": left, **steps}
        moved.meta[ORIGINAL_URL] = left[0]
        fingerprinter = self._crawler.request_fingerprinter
        # A project's fingerprinter may already take the two for one page.
        if fingerprinter and fingerprinter.fingerprint(moved) == fingerprinter.fingerprint(request):
            unfiltered_once(moved)
        return moved

    def _suits(self, mirror: str, request: Request) -> bool:
        """An offsite mirror would lose the request, and one that points elsewhere would loop."""
        offsite = self._crawler.get_downloader_middleware(OffsiteMiddleware)
        spider = self._crawler.spider
        anywhere = request.meta.get("allow_offsite")
        if offsite and spider and not (anywhere or offsite.should_follow(Request(mirror), spider)):
            return False
        target = self._targets.of_url(mirror)
        site = self._sites.peek(target.origin) if target else None
        host = site.snapshot.robots.host if site and site.snapshot else None
        return not (host and on_mirror(mirror, host))

    def _to_mirror(self, request: Request, mirror: str) -> Request:
        moved = self._moved(request.replace(cookies=None), mirror)
        for header in ("Authorization", "Cookie", "Host"):
            moved.headers.pop(header, None)
        for key in _NOT_FOR_A_MIRROR:
            moved.meta.pop(key, None)
        return moved

    def redirected(self, request: Request, onward: Request) -> None:
        """Carry the trail over a redirect, and keep one that comes back out of the dupefilter."""
        trail: dict[str, Any] = request.meta.get(_TRAIL, {})
        if onward.meta.get(_TRAIL, {}).get("at") == onward.url or onward.url == request.url:
            return  # our own move, or a retry
        been = {request.url, *request.meta.get("redirect_urls", ()), trail.get("clean")}
        cleaned = self._cleaned(request, onward.url)
        if (
            onward.url in trail.get("left", ())
            or onward.url == trail.get("clean")
            or (cleaned != onward.url and cleaned in been)
        ):
            trail = {"left": [], **trail, "stay": True}
            unfiltered_once(onward)
        if trail:
            onward.meta[_TRAIL] = {**trail, "at": onward.url}

    @staticmethod
    def _cleaned(request: Request, url: str) -> str:
        judged = JUDGED.get(request)
        if not judged or not judged.snapshot or not judged.policy.clean_param:
            return url
        if judged.policy.dry_run:
            return url
        return judged.snapshot.robots.clean(url, keep=judged.policy.clean_param_keep)

    def answered(self, request: Request, response: Response) -> Request | None:
        """Where a clean URL answers 4xx the parameters mattered: return the original request."""
        trail = request.meta.get(_TRAIL, {})
        if trail.get("fell_back"):
            return None
        if "clean" not in trail:
            judged = JUDGED.get(request)
            if not judged or not judged.snapshot or not judged.snapshot.robots.clean_params:
                return None
        clean = trail.get("clean") or request.meta.get("redirect_urls", [request.url])[0]
        failed = 400 <= response.status < 500
        if response.status not in (408, 429):  # those say nothing of the URL
            self._gave_page[_key(clean)] = not failed
            if len(self._gave_page) > MAX_REMEMBERED:
                self._gave_page.popitem(last=False)
        merged = self._merged.pop(_key(clean), [])
        self._merged_count -= len(merged)
        if not failed:
            return None
        assert self._crawler.engine
        for sibling in merged:
            self._report.count("clean_param/merged", -1)
            self._crawler.engine.crawl(self._original(sibling))
        if "clean" not in trail or request.url == trail["unclean"]:
            return None
        return self._original(request)

    def _original(self, request: Request) -> Request:
        trail = request.meta[_TRAIL]
        self._report.count("clean_param/restored")
        original = request.replace(url=trail["unclean"])
        if request.url != trail["clean"]:  # what a redirect left there was for another URL
            original.headers.pop("Cookie", None)
        original.meta[_TRAIL] = {**trail, "at": original.url, "stay": True, "fell_back": True}
        return unfiltered_once(original)

    def _request_dropped(self, request: Request) -> None:
        trail = request.meta.get(_TRAIL)
        if not trail or trail["at"] != request.url:
            return
        if "clean" not in trail:
            self._report.count("host/merged")
            return
        if trail["clean"] != request.url:
            return
        self._report.count("clean_param/merged")
        if _key(request.url) not in self._gave_page:
            self._merged.setdefault(_key(request.url), []).append(request)
            self._merged_count += 1
            if self._merged_count > MAX_MERGED_KEPT:
                self._merged_count -= len(self._merged.popitem(last=False)[1])


def _key(url: str) -> int:
    """One number for the spellings of a URL that the dupefilter takes for one page."""
    return hash(canonicalize_url(url))
