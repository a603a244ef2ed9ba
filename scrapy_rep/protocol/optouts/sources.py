"""Every source of opt-outs, in two tables: those in a site's files, and those on a page.

Each reader is a pure function that yields statements. Two are small enough to live here: noai and
its kin, in a robots meta tag or an X-Robots-Tag header; and the robots.txt group for
``__usage_ai-training``, of draft-kelley-aipref-training-preference-signal.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..page import addressed
from . import content_signals, tdmrep
from .statements import (
    AI_INPUT,
    AI_PURPOSES,
    AI_TRAIN,
    HEADER,
    META,
    PURPOSES,
    ROBOTS_TXT,
    Page,
    Statement,
)
from .tdmrep import TdmFile

if TYPE_CHECKING:
    from ..rules import Rules

MAX_PAGE_TEXT = 65_536
"""Characters in a response's headers that bear on its use, and again in its meta tags."""


class Files(NamedTuple):
    """What is known of a site before a page is fetched."""

    rules: "Rules"
    tdmrep: TdmFile | None = None


class PageSource(NamedTuple):
    read: Callable[[Page, Collection[str]], Iterable[Statement]]
    """It gets the page and the robot's names."""
    headers: tuple[str, ...]
    tags: tuple[str, ...] = ()
    clues: tuple[str, ...] = ()
    """Words of which its headers and tags must hold one to be worth reading."""


_ROBOTS_HEADERS = ("x-robots-tag",)
_ROBOTS_TAGS = ("robots",)

_ON_IMAGES = "noimageai"
_DIRECTIVES = {
    ("noai", ""): (False, AI_PURPOSES),
    (_ON_IMAGES, ""): (False, AI_PURPOSES),
    ("ai-training", "disallow"): (False, (AI_TRAIN,)),
    ("ai-training", "allow"): (True, (AI_TRAIN,)),
    ("ai-grounding", "disallow"): (False, (AI_INPUT,)),
    ("ai-grounding", "disallowextended"): (False, (AI_INPUT,)),  # for all but Microsoft itself
    ("ai-grounding", "allow"): (True, (AI_INPUT,)),
}
_ROBOTS_CLUES = tuple(dict.fromkeys(directive for directive, _ in _DIRECTIVES))


def read_directives(page: Page, names: Collection[str]) -> Iterator[Statement]:
    places = [(HEADER, "X-Robots-Tag", page.headers.get(_ROBOTS_HEADERS[0], ()))]
    places += [
        (META, name, page.tags[name]) for name in (*_ROBOTS_TAGS, *names) if name in page.tags
    ]
    for source, name, values in places:
        said = (found for value in values for found in addressed(value, names, source == META))
        for directive in dict.fromkeys(found for found in said if found in _DIRECTIVES):
            if page.is_image or directive[0] != _ON_IMAGES:
                allowed, purposes = _DIRECTIVES[directive]
                rule = f"{name}: {':'.join(filter(None, directive))}"
                yield from (Statement(purpose, allowed, source, rule) for purpose in purposes)


TOKEN = "__usage_ai-training"

_LOOKS_LIKE_IT = re.compile(r"[_-]*usage[ _-]*ai[ _-]*train(?:ing)?").fullmatch


def is_near_miss(name: str) -> bool:
    return name != TOKEN and bool(_LOOKS_LIKE_IT(name))


def read_group(files: Files, path: str) -> Iterator[Statement]:
    if rules := files.rules.training:
        found = rules.verdict_at(rules.prepared(path))
        if found.rule:
            yield Statement(
                AI_TRAIN, found.allowed, ROBOTS_TXT, found.rule, found.line, found.group
            )


IN_FILES = (
    content_signals.read_lines,
    read_group,
    tdmrep.read_file,
)
ON_PAGES = (
    PageSource(content_signals.read_signal_header, content_signals.SIGNAL_HEADERS),
    PageSource(content_signals.read_usage_header, content_signals.USAGE_HEADERS),
    PageSource(tdmrep.read_page, tdmrep.NAMES, tdmrep.NAMES, tdmrep.NAMES),
    PageSource(read_directives, _ROBOTS_HEADERS, _ROBOTS_TAGS, _ROBOTS_CLUES),
)


def said_in_files(files: Files, path: str) -> list[Statement]:
    return [said for read in IN_FILES for said in read(files, path)]


def said_on_page(page: Page, names: Collection[str]) -> list[Statement]:
    found = [said for source in ON_PAGES for said in source.read(page, names)]
    if page.too_long:  # what was not read may be a no
        rule = f"over the limit of {MAX_PAGE_TEXT:,} characters"
        found += [Statement(purpose, False, page.too_long, rule) for purpose in PURPOSES]
    return found


def bounded_page(
    headers: Mapping[str, Sequence[str]], tags: Mapping[str, Sequence[str]], is_image: bool
) -> Page:
    def is_long(fields: Mapping[str, Sequence[str]]) -> bool:
        return sum(len(value) + 1 for values in fields.values() for value in values) > MAX_PAGE_TEXT

    too_long = HEADER if is_long(headers) else META if is_long(tags) else None
    return Page({}, {}, is_image, too_long) if too_long else Page(headers, tags, is_image)
