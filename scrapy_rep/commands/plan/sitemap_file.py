"""One sitemap's entries, as sitemaps.org has them.

Scrapy's own reader says nothing of damage, and in 2.14 it keeps the whole tree.
"""

import re
import zlib
from collections.abc import Iterator
from gzip import BadGzipFile, GzipFile
from io import BufferedReader, BytesIO
from typing import Any

from lxml import etree

from ...protocol.text import decode
from ..lines import Entry, entries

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
