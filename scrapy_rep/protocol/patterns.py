"""Path patterns, and an index that finds the first of many to match."""

from array import array
from bisect import bisect
from collections.abc import Sequence
from itertools import compress, count

from .urls import END, fold_case, spell_path, spell_query

Pieces = tuple[str, ...]
"""A pattern's text between its wildcards. The first piece must start the path."""

_ABOVE_ALL = "\x80"  # spelt text is ASCII


def is_pattern(value: str) -> bool:
    return value.startswith(("/", "*"))


def _is_spelt(text: str) -> bool:
    return text.isascii() and "%" not in text and " " not in text


def _split(value: str) -> list[str]:
    """Split at the wildcards first, so that an escaped ``*`` or ``$`` stays a plain character."""
    pieces = (value[:-1] + END if value[-1] == "$" else value).split("*")
    if not _is_spelt(value):
        in_query = False
        for at, piece in enumerate(pieces):
            path, mark, query = ("", "", piece) if in_query else piece.partition("?")
            pieces[at] = spell_path(path) + mark + spell_query(query)
            in_query = in_query or bool(mark)
    return pieces


def pieces_of(value: str, ignore_case: bool = False) -> Pieces:
    pieces = _split(value)
    if pieces[-1] in ("", END):  # a final "*" or "*$" asks for nothing
        del pieces[-1]
    if "**" in value:
        pieces[1:] = filter(None, pieces[1:])
    return tuple(map(fold_case, pieces) if ignore_case else pieces)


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
    Patterns with a wildcard are tried in turn, unless their start or a substring test rules
    them out.
    """

    __slots__ = (
        "_parents",
        "_prefixes",
        "_ranks",
        "_wild",
        "_wild_anywhere",
        "_wild_heads",
        "ignore_case",
    )

    def __init__(self, values: Sequence[str], ignore_case: bool = False) -> None:
        self.ignore_case = ignore_case
        plain, wild = _sort_out(values, ignore_case)
        self._wild: tuple[tuple[str, int, Pieces], ...] = ()
        if wild:
            self._wild = tuple([(_needle(pieces), rank, pieces) for pieces, rank in wild.items()])
            self._wild_anywhere = tuple([rule for rule in self._wild if len(rule[2][0]) <= 1])
            self._wild_heads = tuple({pieces[0] for pieces in wild if len(pieces[0]) > 1})

        plain.setdefault("", len(values))  # the root of every chain, and the answer for no match
        self._prefixes = prefixes = tuple(sorted(plain))
        self._ranks = array("I", [plain[prefix] for prefix in prefixes])
        self._parents = [0] * len(prefixes)
        # Those that start with a prefix follow it in one run, and runs within it come later.
        for at in compress(count(1), map(str.startswith, prefixes[2:], prefixes[1:])):
            end = bisect(prefixes, prefixes[at] + _ABOVE_ALL)
            self._parents[at + 1 : end] = [at] * (end - at - 1)

    def first(self, path: str) -> int:
        """Return the position of the first pattern that matches, or the number of patterns."""
        if self.ignore_case:
            path = fold_case(path)
        prefixes, ranks = self._prefixes, self._ranks
        best = ranks[0]
        at = bisect(prefixes, path) - 1
        while at:
            if path.startswith(prefixes[at]) and ranks[at] < best:
                best = ranks[at]
            at = self._parents[at]
        if not self._wild:
            return best
        wild = self._wild if path.startswith(self._wild_heads) else self._wild_anywhere
        for needle, rank, pieces in wild:
            if needle in path:
                if rank > best:
                    break
                if matches(pieces, path):
                    return rank
        return best


def _sort_out(values: Sequence[str], ignore_case: bool) -> tuple[dict[str, int], dict[Pieces, int]]:
    """Return the first position of each plain prefix, and of each pattern with a wildcard."""
    plain = dict(zip(reversed(values), reversed(range(len(values))), strict=True))
    if ignore_case:
        special = list(plain)
    elif _is_spelt("".join(values)):  # most files have no escape at all
        special = [value for value in plain if "*" in value or "$" in value]
    else:
        special = [value for value in plain if "*" in value or "$" in value or not _is_spelt(value)]
    wild: dict[Pieces, int] = {}
    for rank in sorted(map(plain.pop, special)):
        pieces = pieces_of(values[rank], ignore_case)
        if len(pieces) > 1:
            wild.setdefault(pieces, rank)
        elif rank < plain.get(pieces[0], len(values)):
            plain[pieces[0]] = rank
    return plain, wild


def _needle(pieces: Pieces) -> str:
    """Text that every matching path holds. A later piece with an escape has two spellings."""
    needle = pieces[0]
    for piece in pieces[1:]:
        if len(piece) >= len(needle) and "%" not in piece:
            needle = piece
    return needle
