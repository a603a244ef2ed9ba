"""Moves a request to its clean URL or to a mirror, and back again if that gives no page."""

from hashlib import blake2b
from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.http import Response

from ..fetch.site import Site
from ..neighbours import is_offsite
from ..policy.judgement import Decision
from ..protocol.host import on_mirror
from ..ticket import ORIGINAL_URL, TRAIL, RequestTicket, unfiltered_once
from .merges import Merges
from .outcomes import UrlOutcome
from .trail import (
    CLEAN,
    MIRROR,
    extend,
    fresh_move,
    is_on_a_detour,
    moved,
    original,
    trail_of,
)

if TYPE_CHECKING:
    from ..runtime import Runtime

DONT_CLEAN = "rep_dont_clean"


class Rewriter:
    def __init__(self, run: "Runtime") -> None:
        self._crawler, self._sites, self._report = run.crawler, run.sites, run.report
        self.merges = Merges(run)
        self._outcomes = self.merges.outcomes
        self._borrowing: Request | None = None
        run.crawler.signals.connect(self._dropped, signals.request_dropped)

    def forget_copied_trail(self, request: Request) -> None:
        """A spider may have given it the meta of another request."""
        if not trail_of(request):
            request.meta.pop(TRAIL, None)
            request.meta.pop(ORIGINAL_URL, None)

    def _key(self, request: Request) -> int:
        assert self._crawler.request_fingerprinter
        fingerprint = self._crawler.request_fingerprinter.fingerprint(request)
        return int.from_bytes(blake2b(fingerprint, digest_size=8).digest(), "big")

    def rewritten(self, ticket: RequestTicket, decision: Decision) -> Request | None:
        """The request to schedule in the place of the ticket's, if there is one."""
        if not decision.clean_url and not decision.mirror_url:
            return None
        request = ticket.request
        trail = trail_of(request)
        # A Splash request holds its URL a second time, in its arguments.
        if trail.get("stay") or "splash" in request.meta or not ticket.is_scheduled:
            return None
        been = {*request.meta.get("redirect_urls", ()), *trail.get("left", ())}
        mirror, clean, places = decision.mirror_url, decision.clean_url, []
        if mirror and request.method == "GET" and self._suits(mirror, request):
            places.append(moved(request, mirror, MIRROR))
        if clean and request.method in ("GET", "HEAD") and not request.meta.get(DONT_CLEAN):
            places.append(moved(request, clean, CLEAN))
        for there in places:
            key = self._key(there)
            if there.url not in been and self._outcomes.get(key) is not UrlOutcome.NO_PAGE:
                extend(there, trail_of(there), via=[key], before=trail.get("via", []))
                # A project's fingerprinter may already take the two for one page.
                return unfiltered_once(there) if key == self._key(request) else there
        return None

    def _suits(self, mirror: str, request: Request) -> bool:
        """An offsite mirror would lose the request, and one that points elsewhere would loop."""
        site = self._sites.peek(mirror)
        host = site.robots.host if site else None
        is_lost = is_offsite(self._crawler, request.replace(url=mirror))
        return not is_lost and not (host and on_mirror(mirror, host))

    def _keys(self, request: Request) -> list[int]:
        return list({*trail_of(request).get("via", ()), self._key(request)})

    def ended(self, ticket: RequestTicket, result: object) -> Request | None:
        """A request leaves the downloader. Return any request that the engine is to get instead."""
        request, site = ticket.request, ticket.origin.site if ticket.origin else None
        if not ticket.is_scheduled or not (TRAIL in request.meta or _may_merge(site)):
            return None
        if isinstance(result, Request):
            return self._goes_on(request, result, site)
        keys, status = self._keys(request), result.status if isinstance(result, Response) else 599
        outcome = (
            UrlOutcome.PAGE
            if status < 400
            else UrlOutcome.BUSY
            if status in (408, 429)
            else UrlOutcome.NO_PAGE
        )
        # A server that asks for fewer requests gets one for all who wait, not one from each.
        is_over = outcome is UrlOutcome.PAGE or (
            outcome is UrlOutcome.BUSY and self.merges.is_awaited(keys)
        )
        may_return = not is_over and trail_of(request).get("step") == CLEAN
        return self._settle(request, keys, outcome, may_return)

    def _settle(
        self, request: Request, keys: list[int], outcome: UrlOutcome, may_return: bool = True
    ) -> Request | None:
        """Note how a request's way has ended. Return its original, if that is still to be tried."""
        if may_return and is_on_a_detour(request):
            self.merges.settle(keys, outcome)
            self._report.count(f"{trail_of(request)['step']}/restored")
            return original(request, for_good=True)
        self.merges.settle([*keys, *trail_of(request).get("before", ())], outcome)
        return None

    def _goes_on(self, request: Request, onward: Request, site: Site | None) -> Request:
        """Our own move, a retry or a redirect."""
        if onward.url == request.url:
            return onward
        if not trail_of(onward):
            if is_offsite(self._crawler, onward) and not onward.dont_filter:  # or it would vanish
                return self._settle(request, self._keys(request), UrlOutcome.NO_PAGE) or onward
            self._redirected(request, onward, site)
        key = self._key(onward)
        is_new = not (
            onward.dont_filter or self._outcomes.get(key) or key in self._outcomes.borrowed
        )
        if is_new and is_on_a_detour(onward):
            self._borrowing = onward
            self.merges.borrow(key)
        return onward

    def _redirected(self, request: Request, onward: Request, site: Site | None) -> None:
        """Carry the trail over a redirect, and keep one that comes back out of the dupefilter."""
        trail = trail_of(request)
        been = {request.url, *request.meta.get("redirect_urls", ()), trail.get("to")}
        cleaned = onward.url
        if site and _may_merge(site) and site.policy.clean_param:
            cleaned = site.robots.clean(onward.url, keep=site.policy.clean_param_keep)
        is_back = onward.url in (*trail.get("left", ()), trail.get("to"))
        is_back = is_back or (cleaned != onward.url and cleaned in been)
        extend(onward, trail, via=self._keys(request), stay=is_back or trail.get("stay"))
        if is_back or self._key(onward) in trail.get("detour", ()):
            self.merges.borrow(self._key(onward), False)
            unfiltered_once(onward)

    def _dropped(self, request: Request) -> None:
        """The dupefilter has seen this URL, but that alone does not say that its page arrived."""
        trail = trail_of(request)
        is_shared = self.merges.exchange.is_shared and _may_merge(self._sites.peek(request.url))
        if not trail and not self._outcomes.borrowed and not is_shared:
            return
        key = self._key(request)
        if request is self._borrowing:
            self.merges.borrow(key, False)
        if fresh_move(request):
            self.merges.add(key, request)
        elif not is_on_a_detour(request) and self.merges.was_borrowed(key, is_shared):
            self.merges.borrow(key, False)
            self.merges.add(key, request)
        elif back := self._settle(request, trail.get("via", []), UrlOutcome.NO_PAGE):
            assert self._crawler.engine
            self._crawler.engine.crawl(back)


def _may_merge(site: Site | None) -> bool:
    """Whether other requests may be moved to URLs of this site."""
    if not site or site.policy.dry_run:
        return False
    return site.policy.prefer_host or (site.policy.clean_param and bool(site.robots.clean_params))
