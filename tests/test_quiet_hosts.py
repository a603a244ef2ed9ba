"""A host's record goes when it has been quiet, and what bears on its next gap stays."""

import pytest

from scrapy_rep.politeness import turns
from scrapy_rep.politeness.frontier import Frontier
from scrapy_rep.politeness.ticket import ADMITTED, SENT, Ticket


def known(frontier, host, delay, now, visited_at):
    origin = frontier.origins.use(f"http://{host}", host)
    frontier.delay_known(origin, "*", delay, visited_at, now)
    frontier.rules_known(origin, 1, now)


def run_until(frontier, end):
    while frontier.wake_at <= end:
        frontier.tick(frontier.wake_at)


def sent_at(frontier, host, delay, now):
    """When a request that comes at *now*, and is judged to have that delay, goes on the wire."""
    run_until(frontier, now)
    ticket = Ticket(host)
    frontier.arrived(ticket, f"http://{host}")
    frontier.delay_known(ticket.origin, "*", delay, None, now)
    for ask, goal in ((frontier.ask_turn, ADMITTED), (frontier.at_wire, SENT)):
        ask(ticket, now)
        while ticket.phase is not goal:
            while ticket.line:
                if frontier.outbox:
                    frontier.turns.store_replied(frontier.outbox.pop(0), 0.0, now)
                else:
                    frontier.tick(now := frontier.wake_at)
            ask(ticket, now)
    return now


@pytest.mark.parametrize("asked_at", [10, 50, 99])
def test_a_delay_that_grows_counts_from_the_last_visit_however_long_ago(asked_at):
    """As when the hours of a slower Request-rate begin."""
    frontier = Frontier(10, 8)
    known(frontier, "a", 1, 0, visited_at=0)
    assert sent_at(frontier, "a", 100, asked_at) == 100


@pytest.mark.parametrize("asked_at", [10, 50, 99])
def test_the_gap_to_the_run_before_outlasts_a_long_replay(asked_at):
    frontier = Frontier(10, 8)
    known(frontier, "a", 100, 0, visited_at=float("-inf"))
    frontier.replayed(frontier.origins.by_name["http://a"], 0, 0)
    assert sent_at(frontier, "a", 100, asked_at) == 100


def test_the_records_of_quiet_hosts_are_few_however_fast_they_come():
    frontier, most = Frontier(10, 8), 0
    for number in range(6000):
        run_until(frontier, now := number / 200)
        known(frontier, f"h{number}", 0.5, now, visited_at=now)
        most = max(most, len(frontier.turns.hosts))
    assert most < 2 * turns.MANY_HOSTS
    assert sent_at(frontier, "h3000", 100, 30) == 115
