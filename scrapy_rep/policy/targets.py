"""Whom a URL is for."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from ..protocol.host import ascii_name, join_origin
from .settings import Policies, Policy

_USER_INFO = re.compile(r"^([\w+.-]+://)[^/?#]*@")


class Target(NamedTuple):
    origin: str
    bypass: bool
    """robots.txt is not asked, because of the request's meta or the site's ROBOTSTXT_OBEY."""
    host: str
    policy: Policy

    @classmethod
    def of(cls, policies: Policies, authority: str, bypass: bool) -> "Target":
        try:
            parts = urlsplit(authority)
            host = host_of(authority)
            origin = join_origin(parts.scheme, host, parts.port)
        except ValueError:  # fetching its robots.txt will fail, and say why
            origin = host = without_credentials(authority).lower()
        policy = policies.of(host)
        return cls(origin, bypass or not policy.obey, host, policy)


def without_credentials(url: str) -> str:
    return _USER_INFO.sub(r"\1", url) if "@" in url else url


def host_of(url: str) -> str:
    name = urlsplit(url).hostname or ""
    return ascii_name(name) or name
