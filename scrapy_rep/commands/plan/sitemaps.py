"""Fetches sitemaps and reads their entries, as sitemaps.org defines them.

Sitemaps are fetched by ordinary requests, so robots.txt and the site's delay apply. They are not
parsed by Scrapy's own reader, which does not report damage, and in 2.14 keeps the whole tree.
"""

import re
import zlib
from collections import deque
from collections.abc import Iterator
from gzip import BadGzipFile, GzipFile
from io import BufferedReader, BytesIO
from time import time
from typing import Any, NamedTuple

from lxml import etree
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK

from ...errors import ForbiddenByRobots, Interrupted
from ...policy.judgement import is_robots_txt, judge
from ...policy.targets import Target, without_credentials
from ...protocol.text import decode, printable
from ...runtime import Runtime
from ...words import duration
from ..console import BadInput, Entry, entries
from .job import NOT_ALLOWED, Fetches, Job, is_offsite, rules_of

MAX_SIZE = 50 * 2**20
"""The protocol's limit, after decompression."""
TOO_LARGE = f"it is larger than a sitemap may be ({MAX_SIZE // 2**20} MiB)"

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 1 << 16
_MAX_NESTING = 256
_ENTRY_IN = {"urlset": "url", "sitemapindex": "sitemap"}
_BLANKS = re.compile(rb"(?:\xef\xbb\xbf)?\s*")


class BadSitemap(Exception):
    """The entries that came before it stand."""


def read_sitemap(body: bytes) -> Iterator[tuple[bool, Entry] | None]:
    """Yield each entry and whether it is another sitemap, and None now and then for a breath."""
    stream: Any = BytesIO(body)
    try:
        if body.startswith(_GZIP_MAGIC):
            stream = GzipFile(fileobj=stream)
            if stream.seek(MAX_SIZE + 1) > MAX_SIZE:  # it stops at the end, and keeps nothing
                raise BadSitemap(TOO_LARGE)
            stream.seek(0)
    except (BadGzipFile, EOFError, zlib.error) as error:
        raise BadSitemap(f"its gzip data is damaged: {error}") from None
    head = stream.read(_CHUNK)
    start = decode(head).lstrip()
    if start.startswith("<"):
        # Scripts often put a blank line before the XML declaration.
        blanks = _BLANKS.match(head)
        yield from _from_xml(head[blanks.end() :] if blanks else head, stream)
    elif start[:8].lower().startswith(("http://", "https://")):
        stream.seek(0)
        yield from ((False, entry) for entry in entries(BufferedReader(stream)))
    else:
        raise BadSitemap("it is neither XML nor a list of URLs" if start else "it is empty")


class _Collector:
    """A target for lxml's parser, so that no tree is built."""

    def __init__(self) -> None:
        self.root = ""
        self.found: list[str] = []
        self.path: list[str] = []
        self._wanted: list[str] = []
        self._text: list[str] | None = None

    def start(self, tag: str, attributes: object) -> None:
        self.path.append(tag)
        if not self.root:
            # Any namespace will do, but an image's <loc> is in another than the page's.
            self.root = tag.rpartition("}")[2]
            namespace = tag.removesuffix(self.root)
            self._wanted = [tag, namespace + _ENTRY_IN.get(self.root, ""), namespace + "loc"]
        elif self.path == self._wanted:
            self._text = []

    def data(self, text: str) -> None:
        if self._text is not None:
            self._text.append(text)

    def end(self, tag: str) -> None:
        if self._text is not None and len(self.path) == 3:
            self.found.append("".join(self._text).strip())
            self._text = None
        self.path.pop()

    def close(self) -> None:
        pass


def _from_xml(chunk: bytes, stream: Any) -> Iterator[tuple[bool, Entry] | None]:
    collector = _Collector()
    parser = etree.XMLParser(target=collector, recover=True, resolve_entities=False)
    while chunk:
        parser.feed(chunk)
        if collector.root and collector.root not in _ENTRY_IN:
            raise BadSitemap(f"it begins with <{collector.root}>, not <urlset> or <sitemapindex>")
        if len(collector.path) > _MAX_NESTING:
            raise BadSitemap(f"its elements are nested more than {_MAX_NESTING} deep")
        if not (chunk := stream.read(_CHUNK)):
            parser.close()
        for url in filter(None, collector.found):
            yield collector.root != "urlset", Entry(None, url)
        collector.found.clear()
        yield None
    for fault in parser.feed_error_log.filter_from_fatals():
        raise BadSitemap(
            f"its XML is damaged at line {fault.line} ({fault.message}); what is readable counts"
        )


MAX_SITEMAPS = 50_000
MAX_DEPTH = 5

_HOSTS_AT_ONCE = 8  # each holds one sitemap in memory


class _Sitemap(NamedTuple):
    url: str
    target: Target
    depth: int

    def __str__(self) -> str:
        return f"sitemap {printable(without_credentials(self.url))}"


class Sitemaps:
    def __init__(self, job: Job, crawler: Crawler, run: Runtime) -> None:
        self._job, self._crawler, self._run = job, crawler, run
        self._fetches = Fetches[tuple[_Sitemap, bytes | None]](run.lifetime, _HOSTS_AT_ONCE)
        self._waiting: dict[str, deque[_Sitemap]] = {}
        """By host, beginning with the one that is being fetched."""
        self._free_hosts: deque[str] = deque()
        self._seen: set[str] = set()
        self._read = 0

    async def read(self, addresses: list[str]) -> None:
        """Add the URLs of these sitemaps, and of those that they list, to the job."""
        for address in addresses:
            self._add(address, None)
        try:
            await self._read_all()
        except Interrupted:
            self._job.progress.note("ending the downloads under way; Ctrl-C again stops at once")
            raise

    async def _read_all(self) -> None:
        fetches = self._fetches
        while self._waiting:
            while self._free_hosts and fetches.has_room:
                fetches.start(self._fetch(self._waiting[self._free_hosts.popleft()][0]))
            self._show(before_a_wait=True)
            await self._take(*await fetches.next())

    def _finish(self, host: str) -> None:
        self._read += 1
        self._waiting[host].popleft()
        if self._waiting[host]:
            self._free_hosts.append(host)
        else:
            del self._waiting[host]

    def _show(self, before_a_wait: bool = False) -> None:
        text = (
            f"Read: sitemaps {self._read:,} of {len(self._seen):,}, URLs {self._job.spool.size:,}"
        )
        self._job.progress.show(text, before_a_wait=before_a_wait)

    def _add(self, address: str, parent: _Sitemap | None) -> None:
        try:
            url, target = self._job.resolve(address)
        except BadInput as error:
            self._job.fault(str(parent), error)
            return
        url, depth = url.partition("#")[0], parent.depth + 1 if parent else 0
        if url in self._seen:
            return
        if depth > MAX_DEPTH:
            raise BadSitemap(f"indexes are nested more than {MAX_DEPTH} deep")
        if len(self._seen) >= MAX_SITEMAPS:
            raise BadSitemap(f"there are more than {MAX_SITEMAPS:,} sitemaps in all")
        self._seen.add(url)
        if target.host not in self._waiting:
            self._free_hosts.append(target.host)
        self._waiting.setdefault(target.host, deque()).append(_Sitemap(url, target, depth))

    async def _fetch(self, sitemap: _Sitemap) -> tuple[_Sitemap, bytes | None]:
        try:
            if is_offsite(self._crawler, sitemap.target):
                raise BadSitemap(NOT_ALLOWED)
            if is_robots_txt(sitemap.url):
                await self._follow_robots_txt(sitemap)
                return sitemap, None
            await self._say_if_closed(sitemap)
            return sitemap, await self._download(sitemap)
        except BadSitemap as error:
            if not self._run.lifetime.closing:
                self._job.fault(str(sitemap), error)
            return sitemap, None

    async def _follow_robots_txt(self, file: _Sitemap) -> None:
        snapshot = await rules_of(self._run, file.target)
        if not snapshot.robots.sitemaps:
            raise BadSitemap(snapshot.story or "it has no Sitemap line")
        for address in snapshot.robots.sitemaps:
            self._add(address, file)

    async def _say_if_closed(self, sitemap: _Sitemap) -> None:
        if (target := sitemap.target).bypass:
            return
        snapshot, robot = (
            await rules_of(self._run, target),
            self._run.targets.robot(None, target.policy),
        )
        decision = judge(snapshot, target.policy, sitemap.url, robot, time())
        if decision.opens_in and not decision.reason:
            wait = duration(decision.opens_in)
            self._job.progress.note(f"{sitemap}: waiting {wait} for the site's Visit-time")

    async def _download(self, sitemap: _Sitemap) -> bytes:
        assert self._crawler.engine
        meta = {"download_maxsize": MAX_SIZE, "download_warnsize": 0}
        try:
            response = await self._crawler.engine.download_async(
                Request(sitemap.url, NO_CALLBACK, meta=meta)
            )
        except ForbiddenByRobots as error:
            raise BadSitemap(error) from None
        except Exception as error:  # each download handler has errors of its own
            if "Cancelled" in type(error).__name__ or str(MAX_SIZE) in str(error):
                raise BadSitemap(TOO_LARGE) from None
            cause = re.sub(r"[^\s/]+@", "", str(error))  # it may quote the URL's password
            raise BadSitemap(f"not fetched: {type(error).__name__}: {cause}") from None
        if not 200 <= response.status < 300:
            raise BadSitemap(f"it answered {response.status}")
        return response.body

    async def _take(self, sitemap: _Sitemap, body: bytes | None) -> None:
        source = str(sitemap)
        try:
            for found in read_sitemap(body) if body is not None else ():
                if found and found[0]:
                    self._add(found[1].text, sitemap)
                elif found:
                    self._job.add_entry(found[1], source)
                if self._fetches.is_starved:
                    self._show()
                    await self._fetches.breathe()
        except BadSitemap as error:
            self._job.fault(source, error)
        self._finish(sitemap.target.host)
