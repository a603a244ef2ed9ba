"""Which site a recorded URL belongs to."""

import re
from functools import lru_cache

from ..policy.settings import Policies
from ..policy.targets import Target
from ..protocol.text import printable

_AUTHORITY = re.compile(r"[^/?#]*(?://[^/?#]*)?").match
_NO_SETTINGS = Policies({})


def site_of(url: str) -> tuple[str, str]:
    """Its origin and its host, as the crawl spelled them, and safe to print."""
    found = _AUTHORITY(url)
    assert found
    return _resolved(found[0][:1000])


@lru_cache(maxsize=20_000)
def _resolved(authority: str) -> tuple[str, str]:
    target = Target.of(_NO_SETTINGS, authority, False)
    return printable(target.origin, 300), printable(target.host, 300)
