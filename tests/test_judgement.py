"""The judgement of one URL, as a value."""

import pytest

from scrapy_rep.policy.judgement import judge
from scrapy_rep.policy.outcome import Answer
from scrapy_rep.policy.settings import Policy
from scrapy_rep.policy.snapshot import Snapshot

from .servers import robots

ORIGIN = "https://example.com"


def decide(text, path, agent="ExampleBot", now=0, **settings):
    snapshot = Snapshot.of(Answer(ORIGIN + "/robots.txt", 0, 200, robots(text).encode()))
    return judge(snapshot, Policy(**settings), ORIGIN + path, agent, now)


@pytest.mark.parametrize(
    ("asked", "on_excess", "seconds", "clamped"),
    [
        (5, "refuse", 5, False),
        (5, "clamp", 5, False),
        (900, "clamp", 300, True),
        (900, "refuse", None, False),
        (0, "clamp", None, False),
    ],
)
def test_robots_txt_is_allowed_at_the_sites_pace(asked, on_excess, seconds, clamped):
    found = decide(f"Disallow: /; Crawl-delay: {asked}", "/robots.txt", on_excess_delay=on_excess)
    assert (found.verdict.allowed, found.reason) == (True, None)
    assert (found.delay and found.delay.seconds, found.clamped) == (seconds, clamped)
