"""Whom a request is for, and who is asking."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.python import to_unicode

from ..policy.settings import Policies, Policy
from ..protocol.host import ascii_name, join_origin

VIA_SPLASH = "_rep_via_splash"

_AUTHORITY = re.compile(r"https?://[^/?#]*", re.I).match
_BLANKS = "".join(map(chr, range(0x21)))
_BREAKS = re.compile("[\t\r\n]")
_USER_INFO = re.compile(r"^([\w+.-]+://)[^/?#]*@")


class Target(NamedTuple):
    origin: str
    host: str
    policy: Policy
    bypass: bool
    """robots.txt is not asked, because of the request's meta or the site's ROBOTSTXT_OBEY."""


def without_credentials(url: str) -> str:
    return _USER_INFO.sub(r"\1", url) if "@" in url else url


def host_of(url: str) -> str:
    name = urlsplit(url).hostname or ""
    return ascii_name(name) or name


def _is_for_splash(request: Request) -> bool:
    """scrapy-splash turns a request into one to its own server."""
    return VIA_SPLASH in request.meta and bool(request.meta.get("_splash_processed"))


def page_url(request: Request) -> str:
    """The page that will be fetched, without what URL parsers drop from a ``verbatim_url``."""
    url = str(request.meta["splash"]["args"]["url"]) if _is_for_splash(request) else request.url
    return url.strip(_BLANKS) if url.isprintable() else _BREAKS.sub("", url.strip(_BLANKS))


class Targets:
    def __init__(self, crawler: Crawler, policies: Policies) -> None:
        self._crawler = crawler
        self._policies = policies
        self._resolve = lru_cache(maxsize=1024)(self._resolve_authority)
        self._default_agent: str | None = None

    def of_url(self, url: str, bypass: bool = False) -> Target | None:
        """Return None for a scheme other than http and https."""
        authority = _AUTHORITY(url)
        return self._resolve(authority[0], bypass) if authority else None

    def of(self, request: Request) -> Target | None:
        # On its own request scrapy-splash sets dont_obey_robotstxt, which is not the user's word.
        bypass = bool(request.meta.get("dont_obey_robotstxt")) and not _is_for_splash(request)
        return self.of_url(page_url(request), bypass)

    def _resolve_authority(self, authority: str, bypass: bool) -> Target:
        try:
            parts = urlsplit(authority)
            host = host_of(authority)
            origin = join_origin(parts.scheme, host, parts.port)
        except ValueError:  # fetching its robots.txt will fail, and say why
            origin = host = without_credentials(authority).lower()
        policy = self._policies.of(host)
        return Target(origin, host, policy, bypass or not policy.obey)

    def user_agent(self, request: Request | None) -> str:
        """The header that Scrapy's own middlewares are going to send."""
        if request and (header := request.headers.get(b"User-Agent")):
            return header.decode("latin-1")
        if self._default_agent is None:
            settings = self._crawler.settings
            headers = settings.getdict("DEFAULT_REQUEST_HEADERS")
            by_name = {to_unicode(name).lower(): value for name, value in headers.items()}
            agent = by_name.get("user-agent")
            agent = agent or getattr(self._crawler.spider, "user_agent", settings["USER_AGENT"])
            agent = agent[-1] if isinstance(agent, list | tuple) else agent
            self._default_agent = to_unicode(agent or "", "latin-1")
        return self._default_agent

    def robot(self, request: Request | None, policy: Policy) -> str:
        """The name by which the robot's group is chosen."""
        return policy.robot_name or self.user_agent(request)
