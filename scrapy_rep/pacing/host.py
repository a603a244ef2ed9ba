"""What is known of a host that has a delay or a pause."""

from array import array
from bisect import bisect_left
from math import inf

from .gaps import Gaps
from .lines import Line
from .queues import HostQueue
from .ticket import Ticket

_ANY_GROUP = "\0"
_LONG_PAUSE = 2.0


class Host(Line):
    """Its line waits for the host's turn."""

    __slots__ = (
        "ask_at",
        "doubts",
        "floor",
        "floors",
        "gaps",
        "known_at",
        "may_have_seen",
        "offered",
        "refuses_until",
        "snoozed_until",
        "turn",
        "turn_at",
    )

    def __init__(self, name: str, now: float) -> None:
        super().__init__(name)
        self.floors: dict[tuple[int, str | None], float] = {}
        """The delay for each origin and group. The host keeps to the slowest."""
        self.floor = 0.0
        self.gaps = Gaps()
        self.refuses_until = -inf
        """Until then, what is left of its pause is longer than a request may wait."""
        self.snoozed_until = -inf
        self.doubts: tuple[Ticket, ...] = ()
        """Replies with a Retry-After whose status is not known yet."""
        self.may_have_seen = -inf
        """An earlier run may have visited it until then. That delays only what is really sent."""
        self.ask_at = -inf
        """When another worker's lease may have ended."""
        self.turn: Ticket | None = None
        """The one ticket that is on its way to the wire."""
        self.turn_at = self.known_at = now
        self.offered: tuple[HostQueue, ...] = ()
        """The queues that were woken for the next turn."""

    def paused_until(self) -> float:
        if not self.doubts:
            return self.snoozed_until
        return max([self.snoozed_until, *(ticket.pause_until for ticket in self.doubts)])

    def is_long_paused(self, now: float) -> bool:
        return self.snoozed_until > now + _LONG_PAUSE

    def next_at(self) -> float:
        """The end of the gap after this worker's last request."""
        return self.gaps.next_at(self.floor)

    def ready_at(self) -> float:
        return max(self.next_at(), self.paused_until())

    def is_given_up(self, now: float) -> bool:
        return now < self.refuses_until

    def set_floor(self, origin: str, group: str | None, delay: float, *, alone: bool) -> bool:
        """With *alone*, the origin's other groups are forgotten. Return whether the floor moved."""
        key = hash(origin)
        is_same = self.floors.get((key, group), 0.0) == delay
        if is_same and not alone and (key, _ANY_GROUP) not in self.floors:
            return False
        kept = (group, _ANY_GROUP)
        self.floors = {
            (other, name): seconds
            for (other, name), seconds in self.floors.items()
            if other != key or not (alone or name in kept)
        }
        if delay:
            self.floors[key, group] = delay
        before, self.floor = self.floor, max(self.floors.values(), default=0.0)
        return self.floor != before


class RetiredHosts:
    """The floor and the last visit of each host that has gone quiet, at 40 bytes a host.

    None is ever forgotten: the next request may be for another port, or for robots.txt itself.
    """

    def __init__(self) -> None:
        self.names, self._origins = array("q"), array("q")
        self._floors, self._visits, self._may_have_seen = array("d"), array("d"), array("d")

    def add(self, host: Host) -> None:
        origin, _ = max(host.floors, key=host.floors.__getitem__)
        at = bisect_left(self.names, hash(host.name))
        self.names.insert(at, hash(host.name))
        self._origins.insert(at, origin)
        self._floors.insert(at, host.floor)
        self._visits.insert(at, host.gaps.last_visit)
        self._may_have_seen.insert(at, host.may_have_seen)

    def take(self, name: str, now: float) -> Host | None:
        at = bisect_left(self.names, hash(name))
        if at == len(self.names) or self.names[at] != hash(name):
            return None
        host = Host(name, now)
        del self.names[at]
        host.floor = host.floors[self._origins.pop(at), _ANY_GROUP] = self._floors.pop(at)
        host.gaps.visit(self._visits.pop(at))
        host.may_have_seen = self._may_have_seen.pop(at)
        return host
