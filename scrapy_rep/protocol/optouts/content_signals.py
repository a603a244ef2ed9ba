"""Content-Signal and Content-Usage lines in robots.txt, and the Content-Signal header."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from ..lines import CONTENT_SIGNAL, SIGNAL_FIELDS, Line
from ..patterns import PatternIndex, is_pattern, specificity
from .labels import EARLY_LABELS, LABELS, by_purpose
from .statements import HEADER, ROBOTS_TXT, Page, Statement, quoted

if TYPE_CHECKING:
    from ..rules import Share
    from .sources import Files

HEADERS = (CONTENT_SIGNAL.lower(),)

_ANSWERS = {"yes": True, "y": True, "no": False, "n": False}
_PREFERENCE = re.compile(r"([a-z][a-z0-9_.-]*)\s*=\s*([a-z]+)")
_LOOSE_NO = re.compile(r"""(?<!\S)([a-z][a-z-]*)\s*=\s*["']?no?["']?(?!\S)""").findall


def parse_signal(
    value: str, labels: Collection[str] = LABELS
) -> tuple[str, Sequence[tuple[str, bool]], bool]:
    """Return the path, the answers for purposes that we know, and whether all was readable."""
    path = "/"
    if is_pattern(value):
        path = value.split(maxsplit=1)[0]
        value = value[len(path) :]
    said: dict[str, bool] = {}
    readable = True
    # In the draft ";" starts an item's parameters, but people also write it for ",".
    for item in re.split("[,;]", value.lower().strip(" \t,;")):
        found = _PREFERENCE.fullmatch(item.strip())
        if not found or (found[1] in labels and found[2] not in _ANSWERS):
            readable = False
            # Items that lack their commas, or have quotes, can still say no.
            loose = _LOOSE_NO(item) if labels is not EARLY_LABELS else ()
            said.update({label: False for label in loose if label in labels})
        elif found[1] in labels:
            said[found[1]] = _ANSWERS[found[2]] and said.get(found[1], True)
    return path, _answers(tuple(said.items())), readable


@lru_cache(maxsize=64)
def _answers(said: tuple[tuple[str, bool], ...]) -> tuple[tuple[str, bool], ...]:
    return tuple(by_purpose(dict(said)).items())


class _GroupSignals:
    """For each purpose, the longest path that speaks of it wins, and no beats yes."""

    __slots__ = ("_purposes", "group", "work")

    def __init__(
        self, lines: Iterable[Line], group: str, cases: tuple[bool, ...], labels: Collection[str]
    ) -> None:
        self.group = group or None
        said: dict[str, list[tuple[str, bool, Line]]] = {}
        for line in lines:
            path, answers, _ = parse_signal(line[2], labels)
            for purpose, answer in answers:
                said.setdefault(purpose, []).append((path, answer, line))
        self._purposes = {}
        for purpose, entries in said.items():
            entries.sort(key=lambda entry: (-specificity(entry[0]), entry[1]))
            paths = [path for path, _, _ in entries]
            self._purposes[purpose] = entries, [PatternIndex(paths, case) for case in cases]
        self.work: int = sum(i.work for _, indexes in self._purposes.values() for i in indexes)

    def at(self, path: str) -> Iterator[Statement]:
        for purpose, (entries, indexes) in self._purposes.items():
            ranks = [index.first(path) for index in indexes]
            if answers := [entries[rank][1:] for rank in ranks if rank < len(entries)]:
                allowed, (number, field, value) = min(answers)
                rule = f"{field}: {value}"
                yield Statement(purpose, allowed, ROBOTS_TXT, rule, number, self.group)


class ContentSignals:
    """The lines that bind one robot.

    Those of *general*, which are for everyone, hold where its own group does not speak.
    """

    __slots__ = ("_general", "_others", "_own", "work")

    def __init__(
        self,
        shares: Sequence["Share"],
        general: Sequence["Share"],
        cases: tuple[bool, ...],
        labels: Collection[str],
    ) -> None:
        def indexed(some: Iterable["Share"]) -> tuple[_GroupSignals, ...]:
            named = [(signal_lines(share), share.name) for share in some]
            return tuple([_GroupSignals(ls, name, cases, labels) for ls, name in named if ls])

        self._own = indexed(share for share in shares if share.is_own)
        self._others = indexed(share for share in shares if not share.is_own)
        self._general = indexed(general)
        self.work = sum(signals.work for signals in (*self._own, *self._others, *self._general))

    def at(self, path: str) -> list[Statement]:
        found = [said for signals in self._own for said in signals.at(path)]
        spoken = {said.purpose for said in found}
        for signals in self._others:
            found += signals.at(path)
        for signals in self._general:
            found += [said for said in signals.at(path) if said.purpose not in spoken]
        return sorted(found, key=lambda said: said.line or 0)


def signal_lines(share: "Share") -> list[Line]:
    return [line for group in share.groups for line in group.others if line[1] in SIGNAL_FIELDS]


def read_lines(files: "Files", path: str) -> Iterable[Statement]:
    return files.rules.signals.at(path) if files.rules.signals else ()


def read_header(page: Page, names: Collection[str]) -> Iterator[Statement]:
    for value in page.headers.get(HEADERS[0], ()):
        for purpose, allowed in parse_signal(value)[1]:
            yield Statement(purpose, allowed, HEADER, quoted(CONTENT_SIGNAL, value))
