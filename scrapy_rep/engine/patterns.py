"""Path patterns, and an index that finds the first of many to match."""

import re
from array import array
from bisect import bisect
from collections.abc import Sequence

from .urls import END, fold_case, spell_path, spell_query

Pieces = tuple[str, ...]
"""A pattern's text between its wildcards. The first piece must start the path."""

_is_spelt = re.compile(r"[!-$&-~]*").fullmatch
_is_plain = re.compile(r"[!-#&-)+-~]*").fullmatch


def is_pattern(value: str) -> bool:
    return value.startswith(("/", "*"))


def _split(value: str) -> list[str]:
    """Split at the wildcards first, so that an escaped ``*`` or ``$`` stays a plain character."""
    anchored = value.endswith("$")
    pieces = (value[:-1] if anchored else value).split("*")
    if not _is_spelt(value):
        in_query = False
        for at, piece in enumerate(pieces):
            path, mark, query = ("", "", piece) if in_query else piece.partition("?")
            pieces[at] = spell_path(path) + mark + spell_query(query)
            in_query = in_query or bool(mark)
    if anchored:
        pieces[-1] += END
    return pieces


def pieces_of(value: str, ignore_case: bool = False) -> Pieces:
    head, *rest = map(fold_case, _split(value)) if ignore_case else _split(value)
    return (head, *[piece for piece in rest if piece and piece != END])


def specificity(value: str) -> int:
    """The octets of a pattern, whichever way its escapes are written (RFC 9309, 2.2.2)."""
    return len(value) if _is_spelt(value) else len("*".join(_split(value)))


def matches(pieces: Pieces, path: str) -> bool:
    """Take each piece at its first place. That is never wrong, so nothing is tried twice."""
    if not path.startswith(pieces[0]):
        return False
    at = len(pieces[0])
    for piece in pieces[1:]:
        found = path.find(piece, at)
        if found < 0 and "%" in piece and "?" in path:
            # A wildcard may have carried the piece into the query, where "%2F" is "/".
            piece = spell_query(piece)
            found = path.find(piece, max(at, path.find("?") + 1))
        if found < 0:
            return False
        at = found + len(piece)
    return True


class PatternIndex:
    """Patterns in order of precedence.

    Plain prefixes are sorted, and each knows the longest other one that it starts with. Every
    prefix of a path is then on the chain that leads up from the path's place in that order.
    Patterns with a wildcard are tried in turn, once a substring test has not ruled them out.
    """

    __slots__ = ("_parents", "_prefixes", "_ranks", "_wild", "ignore_case")

    def __init__(self, values: Sequence[str], ignore_case: bool = False) -> None:
        self.ignore_case = ignore_case
        plain: dict[str, int] = {}
        wild: dict[Pieces, int] = {}
        for rank, value in enumerate(values):
            if not ignore_case and _is_plain(value):
                plain.setdefault(value, rank)
            elif len(pieces := pieces_of(value, ignore_case)) == 1:
                plain.setdefault(pieces[0], rank)
            else:
                wild.setdefault(pieces, rank)
        self._wild = tuple([(_needle(pieces), rank, pieces) for pieces, rank in wild.items()])

        prefixes, ranks, parents = [""], [plain.pop("", len(values))], [0]
        for prefix in sorted(plain):
            parent = len(prefixes) - 1
            while not prefix.startswith(prefixes[parent]):
                parent = parents[parent]
            # A prefix that a shorter one outranks can never be first.
            if (rank := plain[prefix]) < ranks[parent]:
                prefixes.append(prefix)
                ranks.append(rank)
                parents.append(parent)
        self._prefixes = tuple(prefixes)
        self._ranks = array("I", ranks)
        self._parents = array("I", parents)

    def first(self, path: str) -> int:
        """Return the position of the first pattern that matches, or the number of patterns."""
        if self.ignore_case:
            path = fold_case(path)
        prefixes = self._prefixes
        at = bisect(prefixes, path) - 1
        while at and not path.startswith(prefixes[at]):
            at = self._parents[at]
        best = self._ranks[at]
        for needle, rank, pieces in self._wild:
            if needle in path:
                if rank > best:
                    break
                if matches(pieces, path):
                    return rank
        return best


def _needle(pieces: Pieces) -> str:
    """Text that every matching path holds. A later piece with an escape has two spellings."""
    needle = pieces[0]
    for piece in pieces[1:]:
        if len(piece) >= len(needle) and "%" not in piece:
            needle = piece
    return needle
