"""One fetch of robots.txt for a whole fleet."""

import json
from hashlib import sha256
from time import time

from ...policy.outcome import Answer, Outcome, lifetime
from ..errors import Interrupted
from ..fleet import LEASE, Fleet, Unavailable
from ..lifetime import Lifetime
from ..targets import Target
from .decompress import read_body
from .fetch import Fetcher
from .route import Route

_POLL = 0.1
_STORED = {
    "url": str,
    "time": float,
    "status": int,
    "cut_at": int,
    "server": str,
    "cache_control": str,
}

# Returns the copy and its remaining life; failing that, whether the caller now has the lease.
# ARGV: the caller, the lease in ms, and the SHA-1 of a copy that it cannot use.
_GET_OR_LEASE = """
local copy = redis.pcall('GET', KEYS[1])
if type(copy) == 'string' and redis.sha1hex(copy) ~= ARGV[3] then
    return {copy, redis.call('PTTL', KEYS[1]), redis.sha1hex(copy)}
end
local left = redis.call('PTTL', KEYS[2])
if left >= 0 and left <= tonumber(ARGV[2]) then return 0 end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
return 1
"""
_RENEW = """
if redis.pcall('GET', KEYS[1]) == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
"""
_PUBLISH = """
if ARGV[2] ~= '' then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
if redis.pcall('GET', KEYS[2]) == ARGV[1] then redis.call('DEL', KEYS[2]) end
"""


class SharedFetcher:
    """Takes the copy in Redis, or fetches under a lease and leaves a copy there.

    Failures are not shared: one worker's broken proxy must not shut a site for the others.
    """

    def __init__(self, fetcher: Fetcher, fleet: Fleet, lifetime: Lifetime) -> None:
        self._fetcher = fetcher
        self._fleet = fleet
        self._lifetime = lifetime
        self._leases: set[str] = set()
        fleet.on_beat(self._renew)

    async def fetch(self, target: Target, route: Route, *, fresh: bool = False) -> Answer:
        keys = [
            self._fleet.key("robots", target.origin),
            self._fleet.key("fetching", target.origin),
        ]
        unusable = b""
        try:
            while not self._lifetime.closing:
                args = (self._fleet.worker, int(LEASE * 1000), unusable)
                reply = await self._fleet.run(_GET_OR_LEASE, keys, args)
                if reply == 1:
                    return await self._fetch_for_all(target, route, fresh, keys)
                if reply == 0:
                    await self._lifetime.wait(timeout=_POLL)
                elif answer := _decode(reply[0], reply[1] / 1000, target):
                    return answer
                else:
                    unusable = reply[2]
        except Unavailable:
            return await self._fetcher.fetch(target, route, fresh=fresh)
        return Answer(target.origin, time(), error=Interrupted())

    async def _fetch_for_all(
        self, target: Target, route: Route, fresh: bool, keys: list[str]
    ) -> Answer:
        self._leases.add(keys[1])
        try:
            answer = await self._fetcher.fetch(target, route, fresh=fresh)
        finally:
            self._leases.discard(keys[1])
        life = lifetime(answer, target.policy.cache_ttl)
        shared = answer.outcome in (Outcome.RULES, Outcome.ABSENT) and not answer.replayed
        value = _encode(answer, life) if shared else b""
        self._fleet.send(_PUBLISH, keys, [self._fleet.worker, value, max(int(life * 1000), 1)])
        return answer

    def _renew(self) -> None:
        for lease in self._leases:
            self._fleet.send(_RENEW, [lease], [self._fleet.worker, int(LEASE * 1000)])


def _encode(answer: Answer, life: float) -> bytes:
    """A line of JSON, and then the body."""
    body = answer.body if answer.outcome is Outcome.RULES else b""
    head = {name: getattr(answer, name) for name in _STORED}
    head.update(life=life, sha256=sha256(body).hexdigest())
    return json.dumps(head).encode() + b"\n" + body


def _decode(value: bytes, life_left: float, target: Target) -> Answer | None:
    """Return None for a copy that is corrupt, or older or shorter than this worker accepts."""
    line, _, body = value.partition(b"\n")
    try:
        head = json.loads(line)
        stored = {name: head[name] for name, kind in _STORED.items() if type(head[name]) is kind}
        age = max(float(head["life"]) - life_left, 0.0)
        if len(stored) < len(_STORED) or head["sha256"] != sha256(body).hexdigest():
            return None
        body, cut = read_body(body, "", target.policy.max_size)
    except Exception:  # anything may have been written there
        return None
    if 0 < stored["cut_at"] < target.policy.max_size:
        return None
    if cut:
        stored["cut_at"] = target.policy.max_size
    answer = Answer(**stored, body=body, age=age)
    return answer if life_left >= 0 and age < lifetime(answer, target.policy.cache_ttl) else None
