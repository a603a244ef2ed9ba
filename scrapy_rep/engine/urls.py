"""One spelling for URLs and patterns, so that matching is a comparison of strings.

In that spelling printable ASCII stands for itself and every other byte is ``%XX`` in upper case
(RFC 9309, 2.2.2). The exceptions are the characters whose escape means something else.
"""

import re
from urllib.parse import quote, unquote

END = "\n"
"""Ends every path, so that a pattern's final ``$`` is one more character to find."""

ROBOTS_PATH = "/robots.txt" + END

_ORDINARY = re.compile(r'(?:https?://[^/?#]*)?(/[!"$&-~]*)').fullmatch
_PARTS = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*://[^/?#]*)?([^?#]*)(?:\?([^#]*))?")
_RESPELT = re.compile(r"%(?![89A-F][0-9A-F])[0-9A-Fa-f]{2}|[^!-~]")
_NON_ASCII_RUN = re.compile(r"(?:%[89A-F][0-9A-F])+")
_ESCAPE = re.compile(r"%[0-9a-f]{2}")


def _spellings(kept_escaped: str) -> dict[str, str]:
    return {
        f"%{code:02X}": chr(code) for code in range(0x21, 0x7F) if chr(code) not in kept_escaped
    }


_IN_QUERY = _spellings("%#&=")
_IN_PATH = _spellings("%#&=/:?@")


def _respell(text: str, table: dict[str, str]) -> str:
    def replacement(found: re.Match[str]) -> str:
        old = found[0]
        if len(old) == 3:
            old = old.upper()
            return table.get(old, old)
        errors = "surrogateescape" if "\udc80" <= old <= "\udcff" else "surrogatepass"
        return quote(old, errors=errors)

    return _RESPELT.sub(replacement, text)


def spell_path(text: str) -> str:
    return _respell(text, _IN_PATH)


def spell_query(text: str) -> str:
    return _respell(text, _IN_QUERY)


def match_path(url: str) -> str:
    """Return the path and query of *url* as patterns see them."""
    ordinary = _ORDINARY(url)
    if ordinary and "/." not in (path := ordinary[1]):
        return path + END
    parts = _PARTS.match(url)
    assert parts  # every part is optional
    path = spell_path(parts[1])
    if not path.startswith("/"):
        path = "/" + path
    if "/." in path:
        path = _resolve_dots(path)
    return path + END if parts[2] is None else f"{path}?{spell_query(parts[2])}{END}"


def _resolve_dots(path: str) -> str:
    """RFC 3986, 5.2.4."""
    kept: list[str] = []
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def fold_case(spelt: str) -> str:
    """Lower the case of spelt text, letters beyond ASCII too."""
    if "%" not in spelt:
        return spelt.lower()
    lowered = _NON_ASCII_RUN.sub(_fold_run, spelt).lower()
    return _ESCAPE.sub(lambda escape: escape[0].upper(), lowered)


def _fold_run(run: re.Match[str]) -> str:
    letters = unquote(run[0], errors="surrogateescape")
    return quote(letters.casefold(), errors="surrogateescape")
