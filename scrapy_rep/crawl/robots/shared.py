"""One fetch of each document for a whole fleet."""

import json
from collections.abc import Awaitable
from functools import partial
from hashlib import sha256

from ...policy.outcome import Answer, Document, Outcome, lifetime
from ...policy.targets import Target
from ...store.interface import BEAT, LEASE, Get, Put, Release, Renew, Take, Unavailable
from ..errors import Interrupted
from ..lifetime import Lifetime, Task
from ..sharing import Sharing
from .decompress import read_body
from .fetch import FOR_ROBOTS, Errand, Fetcher
from .route import Route

_POLL = 0.1
# A 401, a 403 or a failure may be one worker's proxy or name, and must not shut a site for all.
_SHARED = (Outcome.RULES, Outcome.ABSENT)
_STORED = {
    "url": str,
    "time": float,
    "status": int,
    "cut_at": int,
    "server": str,
    "cache_control": str,
}


class SharedFetcher:
    """Takes the copy in the store, or fetches under a lease and leaves a copy there."""

    def __init__(self, fetcher: Fetcher, sharing: Sharing, lifetime: Lifetime) -> None:
        self._fetcher = fetcher
        self._sharing = sharing
        self._lifetime = lifetime

    async def fetch(
        self, target: Target, route: Route, errand: Errand = FOR_ROBOTS, *, fresh: bool = False
    ) -> Answer:
        document = errand.document
        key = f"{document.value}:{target.origin}"
        lease = f"fetching:{target.origin if document is Document.ROBOTS else key}"
        fetch = partial(self._fetcher.fetch, target, route, errand, fresh=fresh)
        try:
            while True:
                found, wait = await self._sharing.ask(Get(key), Take(lease, LEASE))
                if (answer := found and _decode(found[0], found[1], target, document)) or not wait:
                    break
                await self._lifetime.wait(timeout=_POLL)
        except Unavailable:
            return await fetch()
        try:
            return answer or await self._fetch_for_all(fetch(), target, key, lease)
        finally:
            self._sharing.send(Release(lease))

    async def _fetch_for_all(
        self, fetch: Awaitable[Answer], target: Target, key: str, lease: str
    ) -> Answer:
        task = Task(fetch)
        await self._lifetime.wait(task.done, BEAT)
        while not task.done.fired:
            if self._lifetime.closing:
                raise Interrupted
            self._sharing.send(Renew(lease, LEASE))
            await self._lifetime.wait(task.done, BEAT)
        answer = task.result()
        if answer.outcome in _SHARED and not answer.replayed:
            life = lifetime(answer, target.policy.cache_ttl)
            self._sharing.send(Put(key, life, _encode(answer, life)))
        return answer


def _encode(answer: Answer, life: float) -> bytes:
    """A line of JSON, and then the body."""
    body = answer.body if answer.outcome is Outcome.RULES else b""
    head = {name: getattr(answer, name) for name in _STORED}
    head.update(life=life, sha256=sha256(body).hexdigest())
    return json.dumps(head).encode() + b"\n" + body


def _decode(value: bytes, life_left: float, target: Target, document: Document) -> Answer | None:
    """Return None for a copy that is corrupt, or older or shorter than this worker accepts."""
    line, _, body = value.partition(b"\n")
    try:
        head = json.loads(line)
        stored = {name: head[name] for name, kind in _STORED.items() if type(head[name]) is kind}
        age = max(float(head["life"]) - life_left, 0.0)
        if len(stored) < len(_STORED) or head["sha256"] != sha256(body).hexdigest():
            return None
        body, cut = read_body(body, "", target.policy.max_size, document.has_lines)
    except Exception:  # anything may have been written there
        return None
    if 0 < stored["cut_at"] < target.policy.max_size:
        return None
    if cut:
        stored["cut_at"] = target.policy.max_size
    answer = Answer(**stored, body=body, age=age, document=document)
    is_fresh = age < lifetime(answer, target.policy.cache_ttl)
    return answer if answer.outcome in _SHARED and is_fresh else None
