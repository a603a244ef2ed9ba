"""A host's record goes when it has been quiet, and what bears on its next gap stays."""

import pytest

from scrapy_rep.pacing import turns
from scrapy_rep.pacing.frontier import Frontier
from scrapy_rep.pacing.servers import Overload
from scrapy_rep.pacing.ticket import ADMITTED, SENT, Ticket


def known(frontier, host, delay, now, visited_at):
    origin = frontier.origins.use(f"http://{host}", host)
    frontier.delay_known(origin, "*", delay, visited_at, now)
    frontier.rules_known(origin, 1, now)


def run_until(frontier, end):
    while frontier.wake_at <= end:
        frontier.tick(frontier.wake_at)


def send(frontier, host, delay, now):
    """Take a request that comes at *now*, and is judged to have that delay, to the wire."""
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
    return ticket


def sent_at(*arguments):
    return send(*arguments).sent.at


def visit(frontier, now, reply_time, outcome=True):
    """One request to a host with a delay of half a second. Return when it left."""
    ticket = send(frontier, "a", 0.5, now)
    run_until(frontier, now := ticket.sent.at + reply_time)
    frontier.headers(ticket, 0, True, now)
    frontier.downloaded(ticket, 0, 300, outcome, now)
    frontier.finished(ticket, now)
    return ticket.sent.at


@pytest.fixture
def crowded(monkeypatch):
    monkeypatch.setattr(turns, "MANY_HOSTS", 0)
    frontier = Frontier(10, 8)
    known(frontier, "a", 0.5, 0, visited_at=0)
    return frontier


def test_a_host_whose_reply_is_slow_is_not_quiet(crowded):
    for now in (1, 3, 5):
        visit(crowded, now, 1)
    assert [visit(crowded, 7, 4), visit(crowded, 11, 1)] == [7, 11]


def test_a_host_that_has_pushed_back_keeps_its_record_for_longer(crowded):
    visit(crowded, 1, 0.1, Overload(300, 300))
    run_until(crowded, 20)
    assert crowded.servers.by_name["a"].backoff
    run_until(crowded, 60)
    assert not (crowded.turns.hosts or crowded.servers.by_name)


@pytest.mark.parametrize("asked_at", [10, 50, 99])
def test_a_delay_that_grows_counts_from_the_last_visit_however_long_ago(asked_at):
    """As when the hours of a slower Request-rate begin."""
    frontier = Frontier(10, 8)
    known(frontier, "a", 1, 0, visited_at=0)
    assert sent_at(frontier, "a", 100, asked_at) == 100


@pytest.mark.parametrize("asked_at", [10, 50, 99])
@pytest.mark.parametrize("delay_at_first", [1, 100])
def test_the_gap_to_the_run_before_outlasts_a_long_replay(delay_at_first, asked_at):
    frontier = Frontier(10, 8)
    known(frontier, "a", delay_at_first, 0, visited_at=float("-inf"))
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
