"""What a request carries of its moves and redirects.

``meta["_rep_trail"]`` is a plain dict, so that it survives JOBDIR, and is replaced rather than
changed. Only ``at`` and ``left`` are always there.

at         the URL that it belongs to; on any other it is a spider's copy
left       the URLs that the request was moved away from, which the dupefilter has seen
step, to   the kind of the last move, and where it led
was        the request's priority, dont_filter and counters before that move
via        the fingerprints that it has had since, which all share its fate
before     those that it had before the move
stay       it has come back, and is not moved again
fell_back  it has come back because the move gave no page
detour     the fingerprints that it had on the move that gave no page
"""

from typing import Any

from scrapy import Request

from ..requeue import unfiltered_once

TRAIL = "_rep_trail"
ORIGINAL_URL = "rep_original_url"
CLEAN, MIRROR = "clean_param", "host"

_COUNTERS = ("redirect_reasons", "redirect_times", "redirect_ttl", "redirect_urls", "retry_times")


def trail_of(request: Request) -> dict[str, Any]:
    trail: dict[str, Any] = request.meta.get(TRAIL, {})
    return trail if trail.get("at") == request.url else {}


def drop_copied_trail(request: Request) -> None:
    if TRAIL in request.meta and not trail_of(request):
        del request.meta[TRAIL]
        request.meta.pop(ORIGINAL_URL, None)


def extend(request: Request, trail: dict[str, Any], **changes: object) -> None:
    request.meta[TRAIL] = {"left": [], **trail, **changes, "at": request.url}


def moved(request: Request, url: str, step: str) -> Request:
    trail, meta = trail_of(request), request.meta
    there, left = request.replace(url=url), [*trail.get("left", ()), request.url]
    was = request.priority, request.dont_filter, {k: meta[k] for k in _COUNTERS if k in meta}
    extend(there, trail, left=left, step=step, to=there.url, was=was, fell_back=False)
    there.meta[ORIGINAL_URL] = left[0]
    return there


def is_on_a_detour(request: Request) -> bool:
    """Whether it has been moved, and its URL before the move is still untried."""
    trail = trail_of(request)
    if "step" not in trail or trail.get("fell_back"):
        return False
    return trail["left"][-1] not in (request.url, *request.meta.get("redirect_urls", ()))


def fresh_move(request: Request) -> str | None:
    """The kind of move that has just brought it here, if one has."""
    trail, redirects = trail_of(request), request.meta.get("redirect_urls", ())
    is_fresh = is_on_a_detour(request) and trail["to"] == request.url not in redirects
    return trail["step"] if is_fresh else None


def original(request: Request, *, for_good: bool) -> Request:
    """The request as it was before its last move, ready to pass the dupefilter."""
    trail = trail_of(request)
    back = request.replace(url=trail["left"][-1])
    if "was" in trail:
        back.priority, back.dont_filter, counters = trail["was"]
        for key in _COUNTERS:
            back.meta.pop(key, None)
        back.meta.update(counters)
    if request.url != trail["to"]:  # what a redirect left there was for another URL
        back.headers.pop("Cookie", None)
    if for_good:
        extend(back, trail, stay=True, fell_back=True, via=[], detour=trail.get("via", []))
    else:
        extend(back, {"left": trail["left"][:-1]})
    return unfiltered_once(back)
