"""This worker's leases on hosts. It takes one, sends a request, and leaves the rest of the gap."""

from collections import OrderedDict
from dataclasses import dataclass
from enum import Enum, auto
from math import inf

from ..sharing.interface import BEAT, IN_USE, LEASE, Operation, Release, Renew, Take
from .gaps import PATIENCE
from .host import Host

MAX_AHEAD = 64
"""Leases taken for queues and not used yet. More would go stale while they waited for the CPU."""

_MAX_UNUSED = 1.0
_MIN_POLL = 0.02


class _State(Enum):
    ASKED = auto()
    GRANTED = auto()
    USED = auto()


@dataclass(slots=True)
class _Lease:
    state: _State
    asked_at: float
    renewed_at: float


def _key(host: Host) -> str:
    return "turn:" + host.name


def _renewal(host: Host) -> Renew:
    return Renew(_key(host), LEASE + host.floor)


class Leases:
    def __init__(self, outbox: list[Operation]) -> None:
        self.store_is_up = True
        self._outbox = outbox
        self._leases: dict[Host, _Lease] = {}
        self._ahead: set[Host] = set()
        self._wanting: OrderedDict[Host, None] = OrderedDict()

    def holds(self, host: Host, now: float) -> bool:
        """Without the store, or a delay to share, each worker goes by its own record."""
        if not host.floor or not self.store_is_up:
            return True
        lease = self._leases.get(host)
        # After a stall of this process the lease may have passed to another worker.
        return bool(lease and lease.state is _State.GRANTED and _is_fresh(lease, now))

    def ask(self, host: Host, now: float) -> None:
        lease = self._leases.get(host)
        if lease and lease.state is _State.ASKED:
            return
        if len(self._ahead) >= MAX_AHEAD and not lease and not host.tickets:
            self._wanting[host] = None
            return
        self._leases[host] = _Lease(_State.ASKED, now, now)
        self._ahead.add(host)
        self._outbox.append(Take(_key(host), LEASE + host.floor, host.name))

    def answer(self, host: Host, wait: float, now: float) -> None:
        if host not in self._leases:
            return
        if not wait:
            self._leases[host].state = _State.GRANTED
            return
        self._forget(host)
        # Whoever has the lease leaves about a delay behind, so there is time to look again.
        host.ask_at = now + min(max(host.floor / 4, _MIN_POLL) if wait == IN_USE else wait, LEASE)

    def use(self, host: Host) -> None:
        if host in self._leases and self._leases[host].state is _State.GRANTED:
            self._leases[host].state = _State.USED
            self._ahead.discard(host)

    def release_if_done(self, host: Host, now: float, is_wanted: bool) -> float:
        """Return when to look again, if the next beat will not do."""
        lease = self._leases.get(host)
        if not lease or lease.state is _State.ASKED:
            return inf
        if lease.state is _State.USED:
            if (settled_at := host.gaps.settled_at(host.floor)) > now:
                return settled_at
        elif is_wanted and now - lease.asked_at <= (PATIENCE if host.turn else _MAX_UNUSED):
            return inf
        self._forget(host)
        self._outbox.append(Release(_key(host), max(host.next_at() - now, 0)))
        return inf

    def renew(self, now: float) -> list[Host]:
        """Return the hosts, which need a look."""
        for host, lease in self._leases.items():
            if lease.state is _State.GRANTED and _is_fresh(lease, now):
                lease.renewed_at = now
                self._outbox.append(_renewal(host))
        self._outbox += self.renewals_in_use()
        return list(self._leases)

    def renewals_in_use(self) -> list[Renew]:
        """For the requests that may not have arrived yet. Any thread may ask."""
        leases = self._leases.copy()
        return [_renewal(host) for host, lease in leases.items() if lease.state is _State.USED]

    def next_wanting(self) -> Host | None:
        if self._wanting and len(self._ahead) < MAX_AHEAD:
            return self._wanting.popitem(last=False)[0]
        return None

    def drop_all(self) -> list[Host]:
        hosts = [*self._leases, *self._wanting]
        self._leases, self._ahead, self._wanting = {}, set(), OrderedDict()
        return hosts

    def __contains__(self, host: Host) -> bool:
        return host in self._leases

    def _forget(self, host: Host) -> None:
        del self._leases[host]
        self._ahead.discard(host)


def _is_fresh(lease: _Lease, now: float) -> bool:
    return now - lease.renewed_at < LEASE - BEAT
