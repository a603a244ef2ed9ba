"""Owners mostly say no to AI by banning its well-known crawlers by name."""

from ..protocol.lines import DISALLOW
from ..protocol.optouts.statements import AI_PURPOSES
from ..protocol.patterns import bare_path
from ..protocol.robots import RobotsTxt
from ..protocol.rules import Rules, Verdict
from .settings import Policy

WELL_KNOWN = (
    "gptbot",
    "ccbot",
    "claudebot",
    "google-extended",
    "applebot-extended",
    "meta-externalagent",
    "bytespider",
    "anthropic-ai",
    "chatgpt-user",
    "perplexitybot",
)

_BANS_TRIED = 10


def ban_that_misses_us(robots: RobotsTxt, ours: Rules, policy: Policy) -> Verdict | None:
    """For a crawl that may want REP_ALSO_OBEY and has none, a ban that it would add."""
    if policy.purpose not in AI_PURPOSES or policy.also_obey:
        return None
    # One name is enough for a hint, and a file may hold megabytes for each.
    if not (name := next(filter(robots.addresses, WELL_KNOWN), None)):
        return None
    theirs = robots.index_names([name])
    lines = [line for group in robots.groups(name) for line in group.access if line[1] == DISALLOW]
    for _, _, pattern in lines[:_BANS_TRIED]:
        path = bare_path(pattern)
        ban = theirs.verdict_at(theirs.prepared(path))
        if not ban.allowed and ours.verdict_at(ours.prepared(path)).allowed:
            return ban
    return None
