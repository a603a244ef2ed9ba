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
        self.unscheduled = 0
        """The waiting tickets that bypass the scheduler."""
        self.lines: dict[Line, None] = {}
        """Those that have waiters."""
        self.deferred: dict[Line, None] = {}
        self.seconds: defaultdict[Wait, float] = defaultdict(float)

    def park(self, ticket: Ticket, line: Line, *, first: bool = False) -> None:
        """A ticket waits in its queue if it can, and otherwise where it is."""
        at_wire = ticket.phase in (ADMITTED, HELD)
        if self.closing or (ticket.requeues and not at_wire):
            ticket.move(REQUEUED)
            return
        ticket.move(HELD if at_wire else PARKED)
        ticket.line, line.tickets[ticket] = line, None
        if not ticket.is_scheduled:
            self.unscheduled += 1
            self.queues_woken = True  # its place in the downloader is free for another
        if first or at_wire:  # it has waited once, and takes a place in a download slot too
            line.tickets.move_to_end(ticket, last=False)

    def snooze(self, queue: HostQueue, line: Line) -> None:
        queue.ready.remove(queue)
        queue.line, line.queues[queue] = line, None
        self.snoozed += 1

    def wake_ticket(self, line: Line) -> Ticket:
        """Being woken allows nothing: the ticket asks again."""
        ticket, _ = line.tickets.popitem(last=False)
        ticket.line = None
        self.unscheduled -= not ticket.is_scheduled
        self.resumed.append(ticket)
        return ticket

    def wake_queues(self, line: Line, most: int) -> tuple[HostQueue, ...]:
        woken = tuple(
            line.queues.popitem(last=False)[0] for _ in range(min(most, len(line.queues)))
        )
        for queue in woken:
            queue.line = None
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
