"""Putting tickets and queues in a line, waking them, and counting the time in between."""

from collections import defaultdict

from .lines import Line, Timers, Wait
from .queues import HostQueue
from .ticket import ADMITTED, HELD, PARKED, REQUEUED, Ticket


class Waiters:
    def __init__(self) -> None:
        self.closing = False
        self.timers = Timers()
        self.resumed: list[Ticket] = []
        self.queues_woken = False
        self.snoozed = 0
        self.aside = self.unscheduled = 0
        """The waiting tickets that take no place in the downloader, and those of them that bypass
        the scheduler."""
        self.lines: dict[Line, None] = {}
        """Those that have waiters."""
        self.deferred: dict[Line, None] = {}
        self.seconds: defaultdict[Wait, float] = defaultdict(float)

    def park(self, ticket: Ticket, line: Line, *, first: bool = False, brief: bool = False) -> None:
        """A ticket waits in its queue if it can, and otherwise where it is."""
        at_wire = ticket.phase in (ADMITTED, HELD)
        if self.closing or (ticket.requeues and not at_wire):
            ticket.move(REQUEUED)
            return
        ticket.move(HELD if at_wire else PARKED)
        line.join(ticket, first or at_wire)  # at the wire it takes a place in a download slot
        ticket.is_aside = False
        if not (brief and ticket.is_scheduled):
            self.step_aside(ticket)

    def step_aside(self, ticket: Ticket) -> None:
        if not ticket.is_aside:
            ticket.is_aside = self.queues_woken = True
            self.aside += 1
            self.unscheduled += not ticket.is_scheduled

    def leave(self, ticket: Ticket, line: Line) -> None:
        line.leave(ticket)
        self.aside -= ticket.is_aside
        self.unscheduled -= not ticket.is_scheduled

    def snooze(self, queue: HostQueue, line: Line) -> None:
        queue.ready.remove(queue)
        line.snooze(queue)
        self.snoozed += 1

    def wake_ticket(self, line: Line, ticket: Ticket | None = None) -> Ticket:
        """Being woken allows nothing: the ticket asks again."""
        ticket = ticket or line.tickets.first()
        self.leave(ticket, line)
        self.resumed.append(ticket)
        return ticket

    def wake_queues(self, line: Line, most: int) -> tuple[HostQueue, ...]:
        woken = tuple(line.wake() for _ in range(min(most, len(line.queues))))
        for queue in woken:
            queue.ready.file(queue)
            queue.ready.due[queue] = None
            self.snoozed -= 1
            self.queues_woken = True
        return woken

    def wake_all(self, line: Line, now: float) -> None:
        while line.tickets:
            self.wake_ticket(line)
        self.wake_queues(line, len(line.queues))
        self.account(line, None, now)

    def account(self, line: Line, why: Wait | None, now: float) -> None:
        """Count a wait once, however many requests share it."""
        if line.why:
            self.seconds[line.why] += now - line.since
        line.why, line.since = why if line.tickets or line.queues else None, now
        if line.why:
            self.lines[line] = None
        else:
            self.lines.pop(line, None)
        if line.why is Wait.DEFERRED:
            self.deferred[line] = None
        elif self.deferred:
            self.deferred.pop(line, None)
