"""The table of sources. Each reader is a pure function that yields statements."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import content_signals, content_usage, robots_tags, tdmrep, training_token
from .statements import HEADER, META, PURPOSES, Page, Statement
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


IN_FILES = (
    content_signals.read_lines,
    training_token.read_group,
    tdmrep.read_file,
)
ON_PAGES = (
    PageSource(content_signals.read_header, content_signals.HEADERS),
    PageSource(content_usage.read_header, content_usage.HEADERS),
    PageSource(tdmrep.read_page, tdmrep.NAMES, tdmrep.NAMES, tdmrep.NAMES),
    PageSource(
        robots_tags.read_directives, robots_tags.HEADERS, robots_tags.TAGS, robots_tags.CLUES
    ),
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
