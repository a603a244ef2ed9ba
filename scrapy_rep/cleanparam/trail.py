"""What a request carries of its moves and redirects.

``meta["_rep_trail"]`` is a plain dict, so that it survives JOBDIR, and is replaced rather than
changed. Only ``at`` and ``left`` are always there.

at         the URL that it belongs to; on any other it is a spider's copy
left       the URLs that the request was moved away from, which the dupefilter has seen
step, to   the kind of the last move, and where it led
was        what redirects, retries and the move may change, as it was before the move
via        the fingerprints that it has had since, which all share its outcome
before     those that it had before the move
stay       it has come back, and is not moved again
fell_back  it has come back because the move gave no page
detour     the fingerprints that it had on the move that gave no page
"""

from typing import Any

from scrapy import Request

from ..ticket import ORIGINAL_URL, TRAIL, unfiltered_once

CLEAN, MIRROR = "clean_param", "host"

_NOT_FOR_A_MIRROR = ("download_slot", "http_user", "http_pass", "http_auth_domain")
_REDIRECTS = ("redirect_reasons", "redirect_times", "redirect_ttl", "redirect_urls")
_META = (*_NOT_FOR_A_MIRROR, *_REDIRECTS, "retry_times")
_HEADERS = ("Authorization", "Cookie", "Host", "Referer")


def trail_of(request: Request) -> dict[str, Any]:
    trail: dict[str, Any] = request.meta.get(TRAIL, {})
    return trail if trail.get("at") == request.url else {}


def extend(request: Request, trail: dict[str, Any], **changes: object) -> None:
    request.meta[TRAIL] = {"left": [], **trail, **changes, "at": request.url}


def moved(request: Request, url: str, step: str) -> Request:
    trail, meta = trail_of(request), request.meta
    there, left = request.replace(url=url), [*trail.get("left", ()), request.url]
    was = {
        "arguments": {
            name: getattr(request, name) for name in ("cookies", "dont_filter", "priority")
        },
        "headers": {name: request.headers.getlist(name) for name in _HEADERS},
        "meta": {key: meta[key] for key in _META if key in meta},
    }
    if step == MIRROR:
        there = there.replace(cookies=None)
        for name in ("Authorization", "Cookie", "Host"):
            there.headers.pop(name, None)
        for key in _NOT_FOR_A_MIRROR:
            there.meta.pop(key, None)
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
    was = trail.get("was", {})
    back = request.replace(url=trail["left"][-1], **was.get("arguments", {}))
    if was or request.url != trail["to"]:  # what a redirect left there was for another URL
        back.headers.pop("Cookie", None)
    for name, values in was.get("headers", {}).items():
        back.headers.pop(name, None)
        back.headers.update({name: values} if values else {})
    for key in _META if was else ():
        back.meta.pop(key, None)
    back.meta.update(was.get("meta", {}))
    if for_good:
        extend(back, trail, stay=True, fell_back=True, via=[], detour=trail.get("via", []))
    else:
        extend(back, {"left": trail["left"][:-1]})
    return unfiltered_once(back)
