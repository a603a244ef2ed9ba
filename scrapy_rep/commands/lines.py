"""A list of URLs, one a line, however it was saved. It is read a line at a time."""

import json
import re
from collections.abc import Iterator
from io import BufferedReader, TextIOWrapper
from typing import NamedTuple

MAX_LINE = 65_536

# A second column would pass for part of the URL. A bare comma is common in real ones.
_SEVERAL_COLUMNS = re.compile(r'\t|\shttps?://|[,;]["\s]|"[,;]', re.I).search
_QUOTED = re.compile(r'"([^"]*)"').fullmatch


class Entry(NamedTuple):
    line: int | None
    text: str
    fault: str | None = None


def entries(stream: BufferedReader) -> Iterator[Entry]:
    """Blank lines and comments are left out."""
    reader = TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "replace")
    number = 0
    try:
        while line := reader.readline(MAX_LINE + 1):
            number += 1
            if len(line.rstrip("\n")) > MAX_LINE:
                yield Entry(number, line, f"longer than {MAX_LINE:,} characters")
                while line and not line.endswith("\n"):
                    line = reader.readline(MAX_LINE)
            # Files that were joined have a byte order mark each.
            elif (text := line.lstrip("\ufeff").strip()) and not text.startswith("#"):
                yield _entry(number, text)
    finally:
        reader.detach()


def _entry(number: int, text: str) -> Entry:
    if "\ufffd" in text:
        return Entry(number, text, "neither UTF-8 nor UTF-16")
    if quoted := _QUOTED(text):  # as a spreadsheet saves a URL that has a comma
        return Entry(number, quoted[1].strip())
    return Entry(number, text, "more than one column" if _SEVERAL_COLUMNS(text) else None)
