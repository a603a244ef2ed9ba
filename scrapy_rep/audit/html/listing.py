"""A robots.txt as the report shows it: with the deciding lines marked, and cut where it is long."""

from collections.abc import Mapping
from typing import NamedTuple

from ...protocol.markup import unwrap
from ...protocol.text import decode, printable

WHOLE_UP_TO = 80
MAX_MARKED = 40

_OPENING, _NEIGHBOURS = 8, 1


class Mark(NamedTuple):
    role: str
    times: int
    example: str | None


class Shown(NamedTuple):
    number: int
    text: str
    marks: list[Mark]
    skipped: int
    """How many lines before it are left out."""


class Listing(NamedTuple):
    lines: list[Shown]
    skipped: int
    """At the end."""
    marks_left_out: int


def listing(body: bytes, marks: Mapping[int, list[Mark]], is_legacy: bool) -> Listing | None:
    """None for a web page, which holds no rules."""
    if (text := unwrap(decode(body), is_legacy)) is None:
        return None
    lines = text.removesuffix("\n").split("\n") if text else []
    wanted, hidden = set(range(1, WHOLE_UP_TO + 1)), 0
    if len(lines) > WHOLE_UP_TO:
        busiest = sorted(marks, key=lambda number: -sum(mark.times for mark in marks[number]))
        wanted = set(range(1, _OPENING + 1))
        for number in busiest[:MAX_MARKED]:
            wanted.update(range(number - _NEIGHBOURS, number + _NEIGHBOURS + 1))
            wanted.add(_group_of(lines, number))
        hidden = len(marks.keys() - wanted)
    shown, last = [], 0
    for number in sorted(number for number in wanted if 0 < number <= len(lines)):
        words = printable(lines[number - 1].replace("\t", " "))
        shown.append(Shown(number, words, marks.get(number, []), number - last - 1))
        last = number
    return Listing(shown, len(lines) - last, hidden)


def _group_of(lines: list[str], number: int) -> int:
    """The nearest User-agent line above, which says whom the rule is for."""
    above = range(min(number, len(lines)), 0, -1)
    return next((at for at in above if lines[at - 1].lstrip()[:4].lower() == "user"), 0)
