"""``REP_BLOCKLIST`` as a value: host names, which cover their subdomains, and URL prefixes.

A list may have millions of lines. A dict of them would take 150 bytes a line, and twice that while
a new version loads. So the lines stay in the text, and an open-addressed table in two arrays leads
from the hash of an entry to its line.
"""

import re
from array import array
from collections.abc import Iterator
from urllib.parse import urlsplit

from ..protocol.host import DEFAULT_PORTS, ascii_name
from ..protocol.rules import OPERATOR, Verdict
from ..protocol.text import printable
from ..protocol.urls import END, match_path

MAX_LINES, MAX_BYTES = 4_000_000, 256 * 2**20

_LINES = re.compile(r"^(?:((?:[a-z0-9]+(?:-+[a-z0-9]+)*\.)+[a-z0-9]+)$|.*)", re.M).finditer
"""The group is a line that is a host name as it is looked up, as nearly all are."""
_ENTRY = re.compile(
    r"(?:https?://)?(?:\*?\.)?(\[[0-9a-f:.]+\]|[^\s/?:@*]+)(?::([0-9]{1,5}))?([/?][^\s*]*)?\*?",
    re.I,
).fullmatch
_LINES_A_STEP = 10_000
"""Fewer would hold the event loop for less at a time, and delay a change in a busy crawl."""


class Blocklist:
    def __init__(self, text: str) -> None:
        """It is empty until :meth:`index` has run to its end."""
        if (lines := text.count("\n") + 1) > MAX_LINES + 1:
            raise ValueError(f"it has over {MAX_LINES:,} lines")
        self.text = text
        self._starts = array("I")
        self._hashes = array("q", [0]) * (3 * lines + 1)
        self._numbers = array("I", [0]) * len(self._hashes)
        self._prefix_lengths: set[int] = set()

    def index(self) -> Iterator[None]:
        """Yields after each step. Raises ValueError for a line that is no entry."""
        for number, line in enumerate(_LINES(self.text), 1):
            self._starts.append(line.start())
            if line[1]:
                self._add(line[1], number)
            elif entry := _without_comment(line[0]):
                self._add_entry(entry, number)
            if not number % _LINES_A_STEP:
                yield

    def _add_entry(self, entry: str, number: int) -> None:
        found = _ENTRY(entry)
        if not (found and (host := ascii_name(found[1]))):
            raise ValueError(f'line {number} is neither a host nor a URL: "{printable(entry)}"')
        port, path = found[2] or "", match_path(found[3] or "/").removesuffix(END)
        if not port and path == "/":
            self._add(host, number)
            return
        self._add(f"{host} has prefixes", number)
        self._add(f"{host} {port} {path}", number)
        self._prefix_lengths.add(len(path))

    def _add(self, key: str, number: int) -> None:
        if not self._numbers[place := self._place(key)]:
            self._hashes[place], self._numbers[place] = hash(key), number

    def _place(self, key: str) -> int:
        """Where the key is, or else where it would go."""
        place = (wanted := hash(key)) % len(self._hashes)
        while self._numbers[place] and self._hashes[place] != wanted:
            place = (place + 1) % len(self._hashes)
        return place

    def verdict(self, host: str, url: str | None) -> Verdict | None:
        """The refusal, if there is one. With no *url*, only whole hosts count."""
        for key in self._keys(host, url):
            if number := self._numbers[self._place(key)]:
                return Verdict(False, number, _without_comment(self._line(number)), None, OPERATOR)
        return None

    def _keys(self, host: str, url: str | None) -> Iterator[str]:
        name = host
        while name:
            yield name
            name = name.partition(".")[2]
        if url and self._numbers[self._place(f"{host} has prefixes")]:
            parts, path = urlsplit(url), match_path(url)
            for port in ("", parts.port or DEFAULT_PORTS[parts.scheme]):
                lengths = filter(self._prefix_lengths.__contains__, range(len(path)))
                yield from (f"{host} {port} {path[:length]}" for length in lengths)

    def _line(self, number: int) -> str:
        end = self._starts[number] if number < len(self._starts) else None
        return self.text[self._starts[number - 1] : end].strip()

    def with_comments(self, number: int) -> str:
        """A line as it was written, after the comment lines directly above it."""
        first = number
        while first > max(number - 5, 1) and self._line(first - 1).startswith("#"):
            first -= 1
        return "\n".join(map(self._line, range(first, number + 1)))


def _without_comment(line: str) -> str:
    """Files that were joined have a byte order mark each."""
    return line.partition("#")[0].lstrip("\ufeff").strip()


def first_refusal(lists: list[Blocklist], host: str, url: str | None) -> Verdict | None:
    return next(filter(None, (blocklist.verdict(host, url) for blocklist in lists)), None)
