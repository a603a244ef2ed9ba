"""A parsed robots.txt, and the choice of a robot's groups."""

from collections.abc import Collection, Iterator

from .agents import ANY, addressed_names, robot_names
from .clean_param import CleanParams
from .lines import PACE_FIELDS, USER_AGENT, Diagnostic, Line
from .reader import Group, Reader
from .rules import FIRST_MATCH, LONGEST_MATCH, MODES, Rules
from .text import decode, unwrap

MAX_INDEXED_RULE_SETS = 8


class RobotsTxt:
    """A parsed robots.txt. Make one with :meth:`parse`."""

    __slots__ = (
        "_addressed",
        "_case_sensitive",
        "_groups",
        "_indexed",
        "_run_on",
        "clean_params",
        "diagnostics",
        "host",
        "sitemaps",
    )

    def __init__(self, reader: Reader, url: str | None) -> None:
        self.sitemaps: list[str] = reader.sitemaps(url)
        self.host: str | None = reader.host()
        self.diagnostics: list[Diagnostic] = reader.diagnostics.found
        self._groups = tuple(reader.groups)
        self._run_on = frozenset(reader.run_on) or ()
        self._addressed = {name: tuple(groups) for name, groups in reader.addressed.items()}
        self._case_sensitive = reader.case_sensitive()
        lines = reader.clean_params()
        self.clean_params = CleanParams(lines, self._case_sensitive is False) if lines else None
        self._indexed: dict[tuple[str, str, bool], Rules] = {}

    @classmethod
    def parse(cls, body: bytes | str, *, url: str | None = None) -> "RobotsTxt":
        """Read any bytes or text. *url*, the file's address, resolves relative sitemaps."""
        return read(body, url)

    def for_agent(self, agent: str, mode: str = FIRST_MATCH, *, infer_case: bool = False) -> Rules:
        """Return the rules for a robot's name or whole User-Agent header.

        With *infer_case*, for a server that ignores case, a file with no Case-sensitive line also
        refuses what it would refuse in another case.
        """
        key = self.name_for(agent), mode, infer_case
        rules = self._indexed.get(key)
        if rules is None:
            if len(self._indexed) >= MAX_INDEXED_RULE_SETS:
                del self._indexed[next(iter(self._indexed))]
            rules = self._indexed[key] = self.index(*key)
        return rules

    def clean(self, url: str, *, keep: Collection[str] = ()) -> str:
        """Return *url* without the parameters that Clean-param lists, other than *keep*."""
        return self.clean_params.split(url, keep)[0] if self.clean_params else url

    # The rest is for this package.

    def name_for(self, agent: str) -> str:
        """The name by which the file addresses a robot."""
        for name in robot_names(agent):
            if name in self._addressed:
                return name
        return ANY

    def distinct_names(self) -> Iterator[str]:
        """One name for each set of groups that the file addresses."""
        return iter({groups: name for name, groups in self._addressed.items()}.values())

    def groups(self, name: str, mode: str = FIRST_MATCH) -> list[Group]:
        numbers = self._rfc_groups(name) if mode == LONGEST_MATCH else self._addressed.get(name, ())
        return [Group.unpack(self._groups[number]) for number in numbers]

    @property
    def ignores_case(self) -> bool:
        return self._case_sensitive is False

    def index(self, name: str, mode: str, infer_case: bool = False) -> Rules:
        if mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
        groups = self.groups(name)
        pace = [line for group in groups for line in group.others if line[1] in PACE_FIELDS]
        written = _as_written(name, groups[0].others) if groups else None
        if mode == LONGEST_MATCH and self._run_on:
            groups = self.groups(name, mode)
        inferred = infer_case and self._case_sensitive is None
        return Rules(
            written, groups, pace, mode, (False, True) if inferred else (self.ignores_case,)
        )

    def _rfc_groups(self, name: str) -> list[int]:
        """RFC 9309, 2.2.4: only Allow or Disallow ends a run of User-agent lines."""
        joined: set[int] = set()
        for number in self._addressed.get(name, ()):
            if number not in joined:
                first = last = number
                while first - 1 in self._run_on:
                    first -= 1
                while last in self._run_on:
                    last += 1
                joined.update(range(first, last + 1))
        return sorted(joined)


def read(body: bytes | str, url: str | None = None, *, legacy: bool = False) -> RobotsTxt:
    """With *legacy*, read as release 0.1.0 did, for the audit trails that it wrote."""
    text = unwrap(decode(body))
    reader = Reader(text or "", legacy)
    if text is None:
        reader.diagnostics.add(1, "this is an HTML page, not a robots.txt; it has no rules")
    return RobotsTxt(reader, url)


def _as_written(name: str, lines: list[Line]) -> str:
    for _, field, value in lines:
        if field == USER_AGENT and (value == name or name in addressed_names(value)):
            return value
    return name
