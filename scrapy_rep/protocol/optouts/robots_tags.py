"""noai and its kin, in a robots meta tag or an X-Robots-Tag header."""

from collections.abc import Collection, Iterator

from ..page import addressed
from .statements import AI_INPUT, AI_PURPOSES, AI_TRAIN, HEADER, META, Page, Statement

HEADERS = ("x-robots-tag",)
TAGS = ("robots",)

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
CLUES = tuple(dict.fromkeys(directive for directive, _ in _DIRECTIVES))


def read_directives(page: Page, names: Collection[str]) -> Iterator[Statement]:
    places = [(HEADER, "X-Robots-Tag", page.headers.get(HEADERS[0], ()))]
    places += [(META, name, page.tags[name]) for name in (*TAGS, *names) if name in page.tags]
    for source, name, values in places:
        said = (found for value in values for found in addressed(value, names, source == META))
        for directive in dict.fromkeys(found for found in said if found in _DIRECTIVES):
            if page.is_image or directive[0] != _ON_IMAGES:
                allowed, purposes = _DIRECTIVES[directive]
                rule = f"{name}: {':'.join(filter(None, directive))}"
                yield from (Statement(purpose, allowed, source, rule) for purpose in purposes)
