"""Moving a request to its clean URL or to the site's mirror, without losing its page."""

from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.http import Response

from ...policy.judgement import Decision
from ...policy.settings import Policy
from ...policy.snapshot import Snapshot
from ...protocol.host import on_mirror
from ...reporting.log import Report
from ..directives import JUDGED
from ..driver import RequestTicket
from ..requeue import unfiltered_once
from ..robots.sites import Sites
from ..seam.engine import Result
from ..targets import Targets
from .merges import Merges

ORIGINAL_URL = "rep_original_url"
DONT_CLEAN = "rep_dont_clean"

_CLEAN, _MIRROR = "clean_param", "host"

# meta[_TRAIL] is a plain dict, so that it survives JOBDIR, and is replaced rather than changed.
#   at:    the URL that it belongs to; on any other it is a spider's copy
#   left:  the URLs that the request was moved away from, which the dupefilter has seen
#   step, to: the kind of the last move, and where it led
#   stay:  the request has come back, and is not moved again
#   fell_back: it has come back because the move gave no page
_TRAIL = "_rep_trail"
_NOT_FOR_A_MIRROR = ("download_slot", "http_user", "http_pass", "http_auth_domain")


class Rewriter:
    def __init__(self, crawler: Crawler, targets: Targets, sites: Sites, report: Report) -> None:
        self._crawler = crawler
        self._targets = targets
        self._sites = sites
        self._report = report
        self._merges = Merges()
        crawler.signals.connect(self._request_dropped, signals.request_dropped)

    @staticmethod
    def drop_copied_trail(request: Request) -> None:
        if _TRAIL in request.meta and request.meta[_TRAIL]["at"] != request.url:
            del request.meta[_TRAIL]
            request.meta.pop(ORIGINAL_URL, None)

    def rewritten(self, ticket: RequestTicket, decision: Decision) -> Request | None:
        """The request to schedule in the place of the ticket's, if there is one."""
        if not decision.clean_url and not decision.mirror_url:
            return None
        request = ticket.request
        trail = request.meta.get(_TRAIL, {})
        # A Splash request holds its URL a second time, in its arguments.
        if trail.get("stay") or "splash" in request.meta:
            return None
        if not ticket.is_scheduled:
            return None
        been = {*request.meta.get("redirect_urls", ()), *trail.get("left", ())}

        def is_open(url: str) -> bool:
            return url not in been and not self._merges.has_failed(request.method, url)

        mirror, clean = decision.mirror_url, decision.clean_url
        if mirror and request.method == "GET" and is_open(mirror) and self._suits(mirror, request):
            return self._to_mirror(request, mirror)
        may_clean = request.method in ("GET", "HEAD") and not request.meta.get(DONT_CLEAN)
        return (
            self._moved(request, clean, _CLEAN) if clean and may_clean and is_open(clean) else None
        )

    def _moved(self, request: Request, url: str, step: str) -> Request:
        moved = request.replace(url=url)
        left = [*request.meta.get(_TRAIL, {}).get("left", ()), request.url]
        moved.meta[_TRAIL] = {"at": moved.url, "left": left, "step": step, "to": moved.url}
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
        site = self._sites.peek(mirror)
        host = site.robots.host if site else None
        return not (host and on_mirror(mirror, host))

    def _to_mirror(self, request: Request, mirror: str) -> Request:
        moved = self._moved(request.replace(cookies=None), mirror, _MIRROR)
        for header in ("Authorization", "Cookie", "Host"):
            moved.headers.pop(header, None)
        for key in _NOT_FOR_A_MIRROR:
            moved.meta.pop(key, None)
        return moved

    def ended(self, ticket: RequestTicket, result: Result) -> Result:
        if isinstance(result, Response):
            return self.answered(ticket.request, result) or result
        if isinstance(result, Request):
            self.redirected(ticket.request, result)
        return result

    def redirected(self, request: Request, onward: Request) -> None:
        """Carry the trail over a redirect, and keep one that comes back out of the dupefilter."""
        trail: dict[str, Any] = request.meta.get(_TRAIL, {})
        if onward.meta.get(_TRAIL, {}).get("at") == onward.url or onward.url == request.url:
            return  # our own move, or a retry
        been = {request.url, *request.meta.get("redirect_urls", ()), trail.get("to")}
        cleaned = self._cleaned(request, onward.url)
        if (
            onward.url in trail.get("left", ())
            or onward.url == trail.get("to")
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
        judged = JUDGED.get(request)
        if not (_TRAIL in request.meta or (judged and _may_merge(judged.policy, judged.snapshot))):
            return None
        failed = 400 <= response.status < 500
        for moved in self._settle(request, [request.url], gave_page=not failed):
            if moved.meta[_TRAIL]["step"] == _CLEAN and failed:
                self._schedule_original(moved)
        trail = request.meta.get(_TRAIL, {})
        if failed and trail.get("step") == _CLEAN and _may_fall_back(request):
            return self._original(request)
        return None

    def _request_dropped(self, request: Request) -> None:
        """The dupefilter has seen a URL that we moved a request to, or that one redirects to."""
        trail = request.meta.get(_TRAIL, {})
        if trail.get("at") != request.url:
            trail = {}
        if trail.get("to") == request.url:
            self._report.count(f"{trail['step']}/merged")
            self._merges.keep(request)
        elif "redirect_urls" in request.meta and (trail or self._starts_where_we_merge(request)):
            # Nobody knows whether that gave the page, so each original has to ask for itself.
            for moved in self._settle(request, [], gave_page=False):
                self._schedule_original(moved)
            if "step" in trail and _may_fall_back(request) and self._crawler.engine:
                self._crawler.engine.crawl(self._original(request))

    def _starts_where_we_merge(self, request: Request) -> bool:
        site = self._sites.peek(request.meta["redirect_urls"][-1])
        return bool(site and _may_merge(site.policy, site.snapshot))

    def _settle(self, request: Request, last: list[str], *, gave_page: bool) -> list[Request]:
        chain = [*request.meta.get("redirect_urls", ()), *last]
        return self._merges.settle(request.method, chain, gave_page=gave_page)

    def _schedule_original(self, merged: Request) -> None:
        assert self._crawler.engine
        self._report.count(f"{merged.meta[_TRAIL]['step']}/merged", -1)
        self._crawler.engine.crawl(self._original(merged))

    def _original(self, request: Request) -> Request:
        trail = request.meta[_TRAIL]
        self._report.count(f"{trail['step']}/restored")
        original = request.replace(url=trail["left"][-1])
        if request.url != trail["to"]:  # what a redirect left there was for another URL
            original.headers.pop("Cookie", None)
        original.meta[_TRAIL] = {**trail, "at": original.url, "stay": True, "fell_back": True}
        return unfiltered_once(original)


def _may_merge(policy: Policy, snapshot: Snapshot | None) -> bool:
    """Whether other requests may be moved to URLs of this site."""
    return bool(snapshot and (policy.prefer_host or snapshot.robots.clean_params))


def _may_fall_back(request: Request) -> bool:
    """Whether the original URL is still untried."""
    trail = request.meta[_TRAIL]
    tried = [*request.meta.get("redirect_urls", ()), request.url]
    return not trail.get("fell_back") and trail["left"][-1] not in tried
