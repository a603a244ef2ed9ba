"""One robot's rules, indexed."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from . import lines as fields
from .content_signals import ContentSignals
from .lines import ALLOW, DISALLOW, Line
from .pace import NO_PACE, Pace
from .patterns import PatternIndex, specificity
from .urls import ROBOTS_PATH, match_path

FIRST_MATCH = "first-match"
LONGEST_MATCH = "longest-match"
CAUTIOUS = "cautious"
MODES = (FIRST_MATCH, LONGEST_MATCH, CAUTIOUS)


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a URL may be fetched, and the line that says so (None where no line does)."""

    allowed: bool
    line: int | None = None
    rule: str | None = None
    group: str | None = None


class _Chain(PatternIndex):
    """Lines of which the first to match decides."""

    __slots__ = ("_fields", "_numbers", "_values", "refuses")

    def __init__(self, lines: Sequence[Line], ignore_case: bool) -> None:
        numbers, self._fields, self._values = zip(*lines, strict=True)
        super().__init__(self._values, ignore_case)
        self._numbers = array("I", numbers)
        self.refuses = bytes([field == DISALLOW for field in self._fields]) + b"\0"

    def line(self, path: str) -> Line | None:
        rank = self.first(path)
        if rank == len(self._values):
            return None
        return self._numbers[rank], self._fields[rank], self._values[rank]


def by_length(lines: Sequence[Line]) -> list[Line]:
    """RFC 9309, 2.2.2, as an order: the longest pattern first, and Allow before Disallow."""
    return sorted(lines, key=lambda line: (-specificity(line[2]), line[1] == DISALLOW))


def access_lines(group: Sequence[Line]) -> list[Line]:
    return [line for line in group if line[1] == DISALLOW or line[1] == ALLOW]


class Rules:
    """What a robots.txt says to one robot. Get it from :meth:`RobotsTxt.for_agent`.

    Every mode is a set of chains, and a refusal by any chain stands: first-match has one for each
    group, longest-match has all groups in one ordered by length, and cautious has both.
    """

    __slots__ = ("_chains", "_marks", "_signals", "group", "pace")

    def __init__(
        self,
        name: str | None,
        groups: Sequence[Sequence[Line]],
        pace_lines: Sequence[Line],
        mode: str,
        cases: tuple[bool, ...],
    ) -> None:
        self.group = name
        self.pace = Pace(pace_lines) if pace_lines else NO_PACE
        per_group = [access_lines(group) for group in groups]
        orders = [] if mode == LONGEST_MATCH else per_group.copy()
        if mode != FIRST_MATCH:
            orders.append(by_length([line for lines in per_group for line in lines]))
        self._chains = tuple([_Chain(lines, case) for case in cases for lines in orders if lines])

        others: dict[str, list[Line]] = {}
        for group in groups:
            for line in group:
                if line[1] in _OTHER_FIELDS:
                    others.setdefault(line[1], []).append(line)
        signals = [line for field in fields.SIGNAL_FIELDS for line in others.pop(field, ())]
        self._signals = ContentSignals(signals, cases) if signals else None
        self._marks = tuple([_Chain(lines, case) for lines in others.values() for case in cases])

    @property
    def crawl_delay(self) -> float | None:
        """The largest Crawl-delay, in seconds."""
        return self.pace.crawl_delay

    def allowed(self, url: str) -> bool:
        """Whether Allow and Disallow let the robot fetch *url*."""
        path = match_path(url)
        for chain in self._chains:
            if chain.refuses[chain.first(path)]:
                return path == ROBOTS_PATH
        return True

    def explain(self, url: str) -> Verdict:
        """The answer of :meth:`allowed`, with the line and the group behind it."""
        return self.verdict_at(match_path(url))

    def noindex(self, url: str) -> bool:
        """Whether a Noindex line matches *url*."""
        return fields.NOINDEX in self.marks_at(match_path(url))

    def content_signals(self, url: str) -> dict[str, bool]:
        """The site's yes or no for each purpose that it names for *url*."""
        return {purpose: said[0] for purpose, said in self.signals_at(match_path(url)).items()}

    # The rest is for this package, which spells a URL once and asks several questions of it.

    def verdict(self, allowed: bool, line: Line | None) -> Verdict:
        if line is None:
            return Verdict(allowed, None, None, self.group)
        return Verdict(allowed, line[0], f"{line[1]}: {line[2]}", self.group)

    def verdict_at(self, path: str) -> Verdict:
        allowing = None
        if path != ROBOTS_PATH:
            for chain in self._chains:
                line = chain.line(path)
                if line and line[1] == DISALLOW:
                    return self.verdict(False, line)
                allowing = allowing or line
        return self.verdict(True, allowing)

    def marks_at(self, path: str) -> dict[str, Line]:
        """The Noindex, Nosnippet and Noarchive lines that match, by field."""
        if not self._marks or path == ROBOTS_PATH:
            return {}
        return {line[1]: line for chain in self._marks if (line := chain.line(path))}

    def signals_at(self, path: str) -> dict[str, tuple[bool, Line]]:
        return self._signals.at(path) if self._signals else {}


_OTHER_FIELDS = frozenset(fields.MARK_FIELDS + fields.SIGNAL_FIELDS)
