"""The Content-Usage header of draft-ietf-aipref-attach."""

from collections.abc import Collection, Iterator

from ..lines import CONTENT_USAGE
from .labels import LABELS, by_purpose
from .statements import HEADER, Page, Statement, quoted

HEADERS = (CONTENT_USAGE.lower(),)


def read_header(page: Page, names: Collection[str]) -> Iterator[Statement]:
    """Its lines are one dictionary (RFC 9651, 4.2). One that does not parse says nothing."""
    if value := ", ".join(filter(None, page.headers.get(HEADERS[0], ()))):
        for purpose, allowed in by_purpose(_preferences(value)).items():
            yield Statement(purpose, allowed, HEADER, quoted(CONTENT_USAGE, value))


def _preferences(value: str) -> dict[str, bool]:
    import http_sf  # few crawls ever meet this header

    try:
        members = http_sf.parse(value.encode("ascii"), tltype="dictionary")
    except (ValueError, OverflowError):
        return {}
    assert isinstance(members, dict)
    items = {key: member[0] for key, member in members.items() if isinstance(member, tuple)}
    return {
        label: item == "y"
        for label, item in items.items()
        if label in LABELS and isinstance(item, http_sf.Token) and str(item) in ("y", "n")
    }
