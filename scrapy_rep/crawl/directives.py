"""What a callback can learn about its response."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Response

from ..policy.judgement import Judged
from ..policy.settings import Policy
from ..protocol.agents import robot_names
from ..protocol.page import read_page_rules
from ..protocol.robots import RobotsTxt
from .neighbours import is_html

JUDGED: WeakKeyDictionary[Request, Judged] = WeakKeyDictionary()
"""Kept beside the request and not in its meta, so that no copy of meta can carry a mark away."""

_META = re.compile(rb"<(?i:meta)\b")
_NAME = re.compile(rb"""(?i:name)\s*=\s*(?:["']\s*)?([\w.-]+)""")
_MAX_TAG_LENGTH = 1000
# In these elements a tag is only text, or not part of the page.
_REAL_META_TAGS = (
    "//meta[@name][not(ancestor::template or ancestor::textarea or ancestor::title"
    " or ancestor::xmp or ancestor::iframe or ancestor::noembed or ancestor::noframes)]"
)


@dataclass(frozen=True, slots=True)
class Directives:
    """The marks on a response, from robots.txt and from the page."""

    noindex: bool = False
    nofollow: bool = False
    nosnippet: bool = False
    noarchive: bool = False
    unavailable_after: datetime | None = None
    content_signals: Mapping[str, bool] = field(default_factory=dict)


def judged(response: Response) -> Judged:
    request = response.request
    if request is None:
        return Judged(Policy(), "")
    if request in JUDGED:
        return JUDGED[request]
    return Judged(Policy(), (request.headers.get("User-Agent") or b"").decode("latin-1"))


def directives(response: Response) -> Directives:
    """Return the marks that robots.txt, the robots meta tags and X-Robots-Tag put on a response."""
    policy, robot, _, decision = judged(response)
    marks, until = page_marks(response, robot) if policy.page_directives != "ignore" else ((), None)
    flags = dict.fromkeys([*marks, *(decision.marks if decision else ())], True)
    signals = dict(decision.signals) if decision else {}
    return Directives(**flags, unavailable_after=until, content_signals=signals)


def robots_txt(response: Response) -> RobotsTxt | None:
    """Return the file that the response's request was judged by, or None if it was not judged."""
    snapshot = judged(response).snapshot
    return snapshot.robots if snapshot else None


def page_marks(response: Response, robot: str) -> tuple[frozenset[str], datetime | None]:
    names = robot_names(robot)
    headers = [value.decode("latin-1") for value in response.headers.getlist("X-Robots-Tag")]
    tags = []
    if is_html(response):
        tags = _meta_contents(response, ("robots", *names))
    flags, until = read_page_rules(headers, tags, names)
    if until and until <= datetime.now(timezone.utc):
        flags |= {"noindex"}
    return flags, until


def _meta_contents(response: Any, names: tuple[str, ...]) -> list[str]:
    # Most pages have no such tag, and a scan of the bytes costs far less than parsing them.
    body = response.text.encode() if b"\0" in response.body[:64] else response.body
    if not any(name in names for name in _meta_names(body)):
        return []
    if response.selector.type != "html":  # JSON that was served as HTML
        return []
    return [
        tag.attrib.get("content", "")
        for tag in response.xpath(_REAL_META_TAGS)
        if tag.attrib["name"].strip().lower() in names
    ]


def _meta_names(body: bytes) -> Iterator[str]:
    """Whatever looks like a name from each "<meta" up to the next, for the parser to confirm."""
    for tag in _META.split(body)[1:]:
        for name in _NAME.findall(tag, 0, _MAX_TAG_LENGTH):
            yield name.decode().lower()
