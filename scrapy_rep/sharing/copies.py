"""An answer as a store keeps it: a line of JSON, and then the body."""

import json
from hashlib import sha256

from ..fetch.decompress import read_body
from ..policy.outcome import Answer, Document, Outcome
from ..protocol import text
from ..protocol.markup import unwrap

KEPT_FOR = 30 * 86400.0
"""Seconds for which a copy can stand in for a site that is unreachable (RFC 9309, 2.3.1.4)."""

SHARED = (Outcome.RULES, Outcome.ABSENT)
"""A 401, a 403 or a failure may be one worker's proxy or name, and must not shut a site for all."""

_SMALL = 20_000
_FIELDS = {
    "url": str,
    "time": float,
    "status": int,
    "cut_at": int,
    "server": str,
    "cache_control": str,
}
_OPTIONAL = ("etag", "last_modified")


def body_of(answer: Answer) -> bytes:
    return answer.body if answer.outcome is Outcome.RULES else b""


def life_of(answer: Answer, ttl: float) -> float:
    """Many sites answer with their home page, which is large and has no rules to keep."""
    is_a_page = len(body_of(answer)) > _SMALL and unwrap(text.decode(answer.body)) is None
    return ttl if is_a_page else max(ttl, KEPT_FOR)


def encode(answer: Answer, life: float, worker: str) -> bytes:
    head, body = {name: getattr(answer, name) for name in (*_FIELDS, *_OPTIONAL)}, body_of(answer)
    head.update(life=life, sha256=sha256(body).hexdigest())
    return json.dumps({"by": worker, **head}).encode() + b"\n" + body


def is_by(worker: str, value: bytes) -> bool:
    return value.startswith(json.dumps({"by": worker})[:-1].encode())


def decode(value: bytes, life_left: float, document: Document, max_size: int) -> Answer | None:
    """Return None for a copy that is corrupt, or cut shorter than this crawl accepts."""
    try:
        line, _, body = value.partition(b"\n")
        head = json.loads(line)
        stored = {name: head[name] for name, kind in _FIELDS.items() if type(head[name]) is kind}
        age = max(float(head["life"]) - life_left, 0.0)
        if len(stored) < len(_FIELDS) or head["sha256"] != sha256(body).hexdigest():
            return None
        body, cut = read_body(body, "", max_size, document.has_lines)
    except Exception:  # anything may have been written there
        return None
    if 0 < stored["cut_at"] < max_size:
        return None
    if cut:
        stored["cut_at"] = max_size
    stored.update({name: head[name] for name in _OPTIONAL if type(head.get(name)) is str})
    answer = Answer(**stored, body=body, age=age, document=document, is_shared=True)
    return answer if answer.outcome in SHARED else None
