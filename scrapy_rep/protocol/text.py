"""From the bytes that a server sent to lines of text."""

import codecs
import html
import re
from io import IncrementalNewlineDecoder

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_WIDE_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_UNMARKED_UTF16 = re.compile(rb"(?P<le>(?:[^\0]\0){4})|(?:\0[^\0]){4}")
# A UTF-8 mark, whole or cut short, as it reads once decoded.
_BOM = re.compile("\ufeff|\udcef\udcbb?")

_HTML_START = re.compile(r"\s*<(?:!doctype\s+html|html|head|body|pre)[\s>]", re.I)
_PREAMBLE = re.compile(r"\s*(?:<\?xml[^>]*>|<!--.*?-->)", re.S)
_HTML_END = re.compile(r"</html>(?=\s*(?:#|user-agent))", re.I)
_BODY = re.compile(r"<body[^<>]*>", re.I)
_WRAPPER = re.compile(r"(?:\s*<(?:!doctype|html)[^<>]*>)*\s*(?:<pre[^<>]*>|(?=user-agent))", re.I)
_WRAPPER_END = re.compile(r"</(?:pre|body|html)>", re.I)
_BREAK = re.compile(r"<br\s*/?>\n?", re.I)
_INLINE_TAG = re.compile(r"</?(?:a|b|code|font|i|span)(?:\s[^<>\n]*)?>", re.I)
# Only with its semicolon: "&currency=" is a parameter, not the sign "&curren".
_ENTITY = re.compile(r"&(?:#[0-9]{1,7}|#x[0-9a-f]{1,6}|amp|lt|gt|quot|apos|nbsp);", re.I)


def _encoding(body: bytes) -> str:
    if body[:4].isascii() and b"\0" not in body[:4]:
        return "utf-8"
    for mark, encoding in _WIDE_MARKS:
        if body.startswith(mark):
            return encoding
    if unmarked := _UNMARKED_UTF16.match(body):
        return "utf-16-le" if unmarked["le"] else "utf-16-be"
    return "utf-8"


def decode(body: bytes | str) -> str:
    """Return the text with LF line ends. Bytes that are not UTF-8 become surrogates."""
    if isinstance(body, str):
        text = body
    else:
        encoding = _encoding(body)
        text = str(body, encoding, "surrogateescape" if encoding == "utf-8" else "replace")
    if mark := _BOM.match(text):
        text = text[mark.end() :]
    if "\r" in text:
        text = IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    return text


def unwrap(text: str) -> str | None:
    """Return the robots.txt in *text*, on its own line numbers, or None for an HTML page."""
    if text[:1].isalpha() or text.startswith("#"):
        return text
    start = 0
    while preamble := _PREAMBLE.match(text, start):
        start = preamble.end()
    if not _HTML_START.match(text, start):
        return text
    body = _BODY.search(text, start)
    wrapped = _WRAPPER.match(text, body.end() if body else start)
    if not wrapped:
        # A page template may have been sent ahead of the file.
        end = _HTML_END.search(text, start)
        return "\n" * text.count("\n", 0, end.end()) + text[end.end() :] if end else None
    end = _WRAPPER_END.search(text, wrapped.end())
    inner = _BREAK.sub("\n", text[wrapped.end() : end.start() if end else None])
    inner = _ENTITY.sub(_character, _INLINE_TAG.sub("", inner))
    return "\n" * text.count("\n", 0, wrapped.end()) + inner


def _character(entity: re.Match[str]) -> str:
    return html.unescape(entity[0]).replace("\n", " ")


def whole_lines(body: bytes) -> bytes:
    """Drop the unfinished last line of a file that was cut off: half a rule is another rule."""
    encoding = _encoding(body)
    longest = 0
    for line_end in ("\n".encode(encoding), "\r".encode(encoding)):
        at = body.rfind(line_end)
        while at > 0 and at % len(line_end):
            at = body.rfind(line_end, 0, at + len(line_end) - 1)
        if at >= 0:
            longest = max(longest, at + len(line_end))
    return body[:longest]


def printable(text: str, limit: int = 200) -> str:
    """Make a site's text safe for a log line or a terminal, and keep it short."""
    if len(text) > limit:
        text = text[:limit] + "..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return ascii(char)[1:-1]
