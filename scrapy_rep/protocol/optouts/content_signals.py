"""Content-Signal and Content-Usage: what a site lets its pages be used for."""

import re
from collections.abc import Iterable

from ..lines import Line
from ..patterns import PatternIndex, is_pattern, specificity

PURPOSES = ("search", "ai-input", "ai-train")

_NAMES = {**{purpose: purpose for purpose in PURPOSES}, "train-ai": "ai-train"}
_ANSWERS = {"yes": True, "y": True, "no": False, "n": False}
_PREFERENCE = re.compile(r"([a-z][a-z0-9_.-]*)\s*=\s*([a-z]+)")


def parse_signal(value: str) -> tuple[str, list[tuple[str, bool]], bool]:
    """Return the path, the answers for purposes that we know, and whether all was readable."""
    path = "/"
    if is_pattern(value):
        path = value.split(maxsplit=1)[0]
        value = value[len(path) :]
    answers, readable = [], True
    # In the draft ";" starts an item's parameters, but people also write it for ",".
    for item in re.split("[,;]", value.lower().strip(" \t,;")):
        found = _PREFERENCE.fullmatch(item.strip())
        if not found or (found[1] in _NAMES and found[2] not in _ANSWERS):
            readable = False
        elif found[1] in _NAMES:
            answers.append((_NAMES[found[1]], _ANSWERS[found[2]]))
    return path, answers, readable


class ContentSignals:
    """For each purpose, the longest path that speaks of it wins, and no beats yes."""

    __slots__ = ("_purposes",)

    def __init__(self, lines: Iterable[Line], cases: tuple[bool, ...]) -> None:
        said: dict[str, list[tuple[str, bool, Line]]] = {}
        for line in lines:
            path, answers, _ = parse_signal(line[2])
            for purpose, answer in dict.fromkeys(answers):
                said.setdefault(purpose, []).append((path, answer, line))
        self._purposes = {}
        for purpose, entries in said.items():
            entries.sort(key=lambda entry: (-specificity(entry[0]), entry[1]))
            paths = [path for path, _, _ in entries]
            self._purposes[purpose] = entries, [PatternIndex(paths, case) for case in cases]

    @property
    def work(self) -> int:
        return sum(index.work for _, indexes in self._purposes.values() for index in indexes)

    def at(self, path: str) -> dict[str, tuple[bool, Line]]:
        found = {}
        for purpose, (entries, indexes) in self._purposes.items():
            ranks = [index.first(path) for index in indexes]
            answers = [entries[rank][1:] for rank in ranks if rank < len(entries)]
            if answers:
                found[purpose] = min(answers)
        return found
