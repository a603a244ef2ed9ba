"""What this worker knows of a queue's next turn, which it tells the others through Redis."""

from math import inf
from time import monotonic
from typing import NamedTuple

from ..pacing.frontier import Frontier
from ..pacing.host import Host
from ..pacing.lines import Wait
from ..pacing.origins import Origin
from ..pacing.queues import HostQueue
from ..pacing.ticket import Ticket
from ..policy.targets import Target
from .shared_queue import Filed

WORTH_A_TURN = 0.1
"""A host with a shorter delay is claimed in batches. A claim for each turn would slow it."""

_LEAD = 0.1
"""A request is claimed this long before its turn, so that the claim is no part of the gap."""


class Next(NamedTuple):
    filed: Filed
    seconds: float = 0.0


def slow_host(frontier: Frontier, name: str) -> Host | None:
    host = frontier.turns.find(name, monotonic())
    if not host:
        return None
    is_paused = host.paused_until() > monotonic()
    return host if is_paused or host.floor >= WORTH_A_TURN else None


def when_filled(frontier: Frontier, target: Target | None) -> Filed:
    """For a queue that was empty."""
    if not target:
        return Filed.FREE
    origin = frontier.origins.by_name.get(target.origin)
    if not target.bypass and not (origin and origin.weight):
        return Filed.NEW
    return Filed.TURN if slow_host(frontier, target.host) else Filed.FREE


def after(frontier: Frontier, ticket: Ticket, has_gone: bool) -> Next:
    """For the queue of a ticket that has been admitted, or that needed no turn."""
    if not (host := slow_host(frontier, ticket.host)):
        return Next(Filed.FREE)
    since_sent = monotonic() - ticket.sent.at if ticket.sent else 0
    wait = host.floor - min(host.floor / 10, _LEAD) - since_sent
    return Next(Filed.TURN, wait if has_gone else 0)


def least_wait(queue: HostQueue) -> float:
    """Of a snoozed queue. It is 0 where only this worker can see the wait end."""
    line, until = queue.line, -inf
    if isinstance(line, Origin) and line.closed is Wait.HOURS:
        until = line.opens_at
    elif isinstance(line, Host):
        until = max(line.snoozed_until, line.ask_at, line.gaps.sent_at + line.floor)
    return max(until - monotonic(), 0)
