"""Decompression that stops at a limit and keeps what it has. Scrapy's own throws it away."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from typing import Any

from ..engine.text import whole_lines

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 1 << 16


def _gunzip(data: bytes, wanted: int) -> bytes:
    if not data.startswith(_GZIP_MAGIC):  # labelled gzip, sent plain
        return data
    output = bytearray()
    member = zlib.decompressobj(zlib.MAX_WBITS | 16)
    for start in range(0, len(data), _CHUNK):
        chunk = data[start : start + _CHUNK]
        while chunk and len(output) < wanted:
            if member.eof:
                if not _GZIP_MAGIC.startswith(chunk[:2]):
                    return bytes(output)
                member = zlib.decompressobj(zlib.MAX_WBITS | 16)
            output += member.decompress(chunk, wanted - len(output))
            chunk = member.unused_data
    return bytes(output)


def _inflate(data: bytes, wanted: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, wanted)
    except zlib.error:  # some servers leave out the zlib header
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, wanted)


def _library(*names: str) -> Any:
    for name in names:
        with suppress(ImportError):
            return import_module(name)
    raise ImportError(f"the server's compression needs the module {names[0]}")


def _unbrotli(data: bytes, wanted: int) -> bytes:
    decompressor = _library("brotli", "brotlicffi").Decompressor()
    return bytes(decompressor.process(data, output_buffer_limit=wanted)[:wanted])


def _unzstd(data: bytes, wanted: int) -> bytes:
    output = b""
    zstd = _library("zstandard", "compression.zstd", "backports.zstd")
    with suppress(EOFError), zstd.open(BytesIO(data)) as stream:
        while len(output) < wanted and (chunk := stream.read1(min(_CHUNK, wanted - len(output)))):
            output += chunk
    return output


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _gunzip,
    "x-gzip": _gunzip,
    "deflate": _inflate,
    "br": _unbrotli,
    "zstd": _unzstd,
}
_MAX_LAYERS = 4


def read_body(data: bytes, content_encoding: str, limit: int) -> tuple[bytes, bool]:
    """Return the whole lines within *limit* bytes, and whether more was sent."""
    cut = len(data) > limit
    layers = [name.strip() for name in reversed(content_encoding.lower().split(","))]
    decoders = [_DECODERS[name] for name in layers if name in _DECODERS]
    if len(decoders) > _MAX_LAYERS:
        raise ValueError(f"compressed more than {_MAX_LAYERS} times")
    for decoder in (*decoders, _gunzip):  # the last is for gzip that no header admits to
        data = decoder(data, limit + 1)
        cut = cut or len(data) > limit
    return (whole_lines(data[:limit]), True) if cut else (data, False)
