"""One turn for each host across a fleet, on Redis's clock."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from time import monotonic

from ..politeness.gaps import PATIENCE
from .fleet import BEAT, LEASE, Fleet, Unavailable
from .host import Host
from .lifetime import Event, Lifetime

MAX_PAUSES = 10000
_MIN_POLL = 0.02

# A host is taken for as long as its key lives. While a worker has the turn the value is its name,
# and the key lives a lease plus a delay; afterwards the value is "wait", for the rest of the gap.
_NOW = "local t = redis.call('TIME'); local now = t[1] * 1000 + math.floor(t[2] / 1000)\n"
# ARGV: worker, ms to hold it for, host. Returns 0 for "yours", ms to wait, or -1 for "in use".
_TAKE = f"""{_NOW}
local paused = tonumber(redis.pcall('ZSCORE', KEYS[2], ARGV[3]))
if paused and paused > now and paused <= now + redis.call('PTTL', KEYS[2]) then
    return math.ceil(paused - now)
end
local value, left = redis.pcall('GET', KEYS[1]), redis.call('PTTL', KEYS[1])
if type(value) == 'string' and left >= 0 and value ~= ARGV[1] then
    if value == 'wait' then return left + 1 end
    if #value == 32 and value:match('^%x+$') then return -1 end
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 0
"""
# ARGV: worker, new value, its life in ms. A key that a restart of Redis lost is set again.
_KEEP = """
local value = redis.pcall('GET', KEYS[1])
if value == ARGV[1] or not value then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
"""
_PAUSE = f"""{_NOW}
if redis.call('TYPE', KEYS[1]).ok ~= 'zset' then redis.call('DEL', KEYS[1]) end
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
local old = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1])) or 0
redis.call('ZADD', KEYS[1], math.max(old, now + ARGV[2]), ARGV[1])
local life = ARGV[2] + 1000
if redis.call('PTTL', KEYS[1]) < life then redis.call('PEXPIRE', KEYS[1], life) end
"""
_PAUSES = f"""{_NOW}
if redis.call('TYPE', KEYS[1]).ok ~= 'zset' then return {{}} end
local last = now + redis.call('PTTL', KEYS[1])
local found = redis.call('ZRANGEBYSCORE', KEYS[1], now, last, 'WITHSCORES', 'LIMIT', 0, ARGV[1])
for i = 2, #found, 2 do found[i] = math.ceil(found[i] - now) end
return found
"""


class _Turn(Enum):
    ASKING = auto()
    GRANTED = auto()
    IN_USE = auto()


def _ms(seconds: float) -> int:
    return max(int(seconds * 1000) + 1, 1)


class SharedTurns:
    """A worker takes a host's turn, sends one request, and gives back the rest of the gap."""

    def __init__(
        self, fleet: Fleet, lifetime: Lifetime, pause: Callable[[str, float], None]
    ) -> None:
        self._fleet = fleet
        self._lifetime = lifetime
        self._pause = pause
        self._turns: dict[Host, tuple[_Turn, float]] = {}
        self._renewed_at: dict[Host, float] = {}
        self._reading_pauses = False
        fleet.on_beat(self._beat)

    def turn(self, host: Host) -> Event | None:
        """None if this worker has the turn, or Redis is away; otherwise what to wait for."""
        state = self._state(host)
        if state is _Turn.GRANTED or not self._fleet.up:
            return None
        event = host.changed()
        if state is None and not self._lifetime.closing:
            self._turns[host] = _Turn.ASKING, monotonic()
            self._lifetime.spawn(self._ask(host))
        return event

    def _state(self, host: Host) -> _Turn | None:
        state = self._turns[host][0] if host in self._turns else None
        # After a stall of this process the lease may have passed to another worker.
        if state is _Turn.GRANTED and monotonic() - self._renewed_at[host] > LEASE - BEAT:
            self._forget(host)
            return None
        return state

    def _forget(self, host: Host) -> None:
        self._turns.pop(host, None)
        self._renewed_at.pop(host, None)

    async def _ask(self, host: Host) -> None:
        keys = [self._key(host), self._fleet.key("pauses")]
        try:
            while True:
                self._renewed_at[host] = monotonic()
                args = (self._fleet.worker, _ms(LEASE + host.floor), host.name)
                if not (wait := await self._fleet.run(_TAKE, keys, args)):
                    break
                # Whoever has the turn leaves about a delay behind, so there is time to look again.
                seconds = wait / 1000 if wait > 0 else max(host.floor / 4, _MIN_POLL)
                await self._lifetime.wait(timeout=min(seconds, LEASE))
            self._turns[host] = _Turn.GRANTED, monotonic()
        except Unavailable:
            self._forget(host)
        host.notify()

    def use(self, host: Host) -> None:
        if self._state(host) is _Turn.GRANTED:
            self._turns[host] = _Turn.IN_USE, monotonic()

    def finish(self, host: Host) -> None:
        if self._state(host) is _Turn.IN_USE:
            self._give_back(host)

    def _give_back(self, host: Host) -> None:
        self._forget(host)
        left = max(host.gaps.next_at(host.floor) - monotonic(), 0)
        self._keep(host, "wait", left)
        host.notify()

    def _keep(self, host: Host, value: str, seconds: float) -> None:
        self._fleet.send(_KEEP, [self._key(host)], [self._fleet.worker, value, _ms(seconds)])

    def _key(self, host: Host) -> str:
        return self._fleet.key("turn", host.name)

    def _beat(self) -> None:
        for host, (_, since) in list(self._turns.items()):
            state = self._state(host)
            held_for = monotonic() - since
            unused = state is _Turn.GRANTED and not host.next_up and held_for > BEAT
            if unused or (state is _Turn.IN_USE and held_for > PATIENCE):
                self._give_back(host)
            elif state in (_Turn.GRANTED, _Turn.IN_USE):
                self._renewed_at[host] = monotonic()
                self._keep(host, self._fleet.worker, LEASE + host.floor)
        if not self._reading_pauses:
            self._reading_pauses = True
            self._lifetime.spawn(self._read_pauses())

    def announce_pause(self, name: str, seconds: float) -> None:
        self._fleet.send(_PAUSE, [self._fleet.key("pauses")], [name, _ms(seconds)])

    async def _read_pauses(self) -> None:
        with suppress(Unavailable):
            found = await self._fleet.run(_PAUSES, [self._fleet.key("pauses")], [MAX_PAUSES])
            for name, left in zip(found[::2], found[1::2], strict=True):
                self._pause(name.decode("latin-1"), left / 1000)
        self._reading_pauses = False

    def close(self) -> None:
        for host in list(self._turns):
            if self._state(host) is _Turn.GRANTED:
                self._give_back(host)
