"""One request's way through the downloader."""

from enum import Enum
from math import inf
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .lines import Line
    from .origins import Origin


class Phase(Enum):
    LEASED = "leased"
    """On its way to our middleware."""
    PARKED = "parked"
    """Waits in our middleware."""
    REQUEUED = "requeued"
    """Goes back to the scheduler, to wait there."""
    ADMITTED = "admitted"
    """On its way to the wire, through later middlewares and a download slot."""
    HELD = "held"
    """Waits at the wire."""
    SENT = "sent"
    ANSWERED = "answered"
    """The headers are in, or the download has failed."""
    FINISHED = "finished"

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is a hot path


LEASED, PARKED, REQUEUED, ADMITTED, HELD, SENT, ANSWERED, FINISHED = Phase

# A ticket can also finish in any phase: it is refused or moved, or another middleware ends it.
TRANSITIONS = {
    LEASED: (PARKED, REQUEUED, ADMITTED),
    PARKED: (PARKED, REQUEUED, ADMITTED),
    ADMITTED: (HELD, REQUEUED, SENT),
    HELD: (HELD, REQUEUED, SENT),
    SENT: (ANSWERED,),
    ANSWERED: (FINISHED,),
    REQUEUED: (FINISHED,),
}


class Sent(NamedTuple):
    at: float


class Ticket:
    """Only the frontier moves it."""

    __slots__ = (
        "backs_off",
        "host",
        "is_aside",
        "is_scheduled",
        "lag",
        "line",
        "origin",
        "pause_until",
        "phase",
        "priority",
        "requeues",
        "retries",
        "sent",
        "server",
    )

    def __init__(self, host: str, server: str = "") -> None:
        self.host, self.server = host, server or host
        self.origin: Origin | None = None
        """None where robots.txt is not asked."""
        self.backs_off = True
        """Requests for robots.txt have retries and pauses of their own."""
        self.phase = LEASED
        self.is_scheduled = False
        """It came from a scheduler, unlike a media pipeline's download."""
        self.requeues = False
        """It came from a host queue, and can wait there at no cost."""
        self.line: Line | None = None
        """Where it waits. The line knows why."""
        self.is_aside = False
        """While it waits, its place in the downloader is free for another."""
        self.priority = self.retries = 0
        """Its owner sets these. *retries* is how often the request has failed before."""
        self.sent: Sent | None = None
        self.lag = 0.0
        """Of the time since it was sent, the seconds for which the event loop was kept from it."""
        self.pause_until = -inf

    def move(self, phase: Phase) -> None:
        if phase not in TRANSITIONS.get(self.phase, ()):
            raise RuntimeError(f"a ticket cannot go from {self.phase.value} to {phase.value}")
        self.phase = phase
