"""The headers that are read for every request. ``Headers.get`` would cost ten times as much."""

from scrapy.http import Headers

USER_AGENT, RETRY_AFTER = Headers({"User-Agent": "", "Retry-After": ""}).keys()


def last_value(headers: Headers, name: bytes) -> bytes:
    values = dict.get(headers, name)
    return values[-1] if values else b""
