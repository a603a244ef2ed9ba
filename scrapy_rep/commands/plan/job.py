"""The job to be planned: its URLs, its sites, and what has been counted for each."""

from collections import Counter
from dataclasses import dataclass, field

from ...pacing.forecast import Terms, Timetable
from ...policy.targets import Target
from ...protocol.text import printable
from ..lines import MAX_LINE, Entry
from ..output import BadInput, Progress, as_typed
from ..project import NO_SITE, Project
from .spool import Spool

MAX_FAULTS_LISTED = 10

_NO_TERMS = Timetable((0.0,), (Terms(),))


@dataclass(slots=True, eq=False)
class Site:
    """One origin."""

    number: int
    target: Target
    given: int = 0
    allowed: int = 0
    """The pages to fetch from it, with those that other origins send to it."""
    refused: Counter[str] = field(default_factory=Counter)
    merged: int = 0
    duplicates: int = 0
    moved: int = 0
    """Those that go to its mirror, and are counted there."""
    visits: int = 0
    """Requests that are no pages, and yet wait for the host's turn: sitemaps, for one."""
    lacks_tdmrep: bool = False
    timetable: Timetable = _NO_TERMS
    grounds: dict[str, str] = field(default_factory=dict)
    """What each reason for a refusal first rested on."""
    delay: float = 0.0
    seconds: float = 0.0
    closed_for: float = 0.0
    is_own_delay: bool = False
    """The project's delay is slower than the site's."""


class Job:
    def __init__(self, project: Project, progress: Progress, takes_paths: bool) -> None:
        self._project, self._takes_paths = project, takes_paths
        self.progress = progress
        self.spool = Spool()
        self.sites: dict[str, Site] = {}
        self.faults = 0
        """The lines and sitemaps that could not be read."""

    def site(self, target: Target) -> Site:
        if not (site := self.sites.get(target.origin)):
            site = self.sites[target.origin] = Site(len(self.sites), target)
        return site

    def resolve(self, address: str) -> tuple[str, Target]:
        if len(address) > MAX_LINE:
            raise BadInput(f"longer than {MAX_LINE:,} characters: {_shown(address)}")
        return self._project.resolve(address)

    def add(self, address: str) -> None:
        # Parsing is most of a URL's cost, and one that begins with a known origin cannot fail it.
        site = self.sites.get("/".join(address.split("/", 3)[:3]))
        if not site or not address.isascii() or len(address) > MAX_LINE:
            address, target = self.resolve(address)
            site = self.site(target)
        site.given += 1
        self.spool.add(site.number, address)

    def completed(self, address: str) -> str:
        return NO_SITE + address if self._takes_paths and address.startswith("/") else address

    def add_entry(self, entry: Entry, source: str) -> None:
        """One that is no URL is reported, and the rest go on."""
        try:
            if entry.fault:
                raise BadInput(f"{entry.fault}: {_shown(entry.text)}")
            self.add(entry.text)
        except BadInput as error:
            self.fault(f"{source}, line {entry.line}" if entry.line else source, error)

    def fault(self, where: str, what: object) -> None:
        self.faults += 1
        if self.faults <= MAX_FAULTS_LISTED:
            self.progress.note(f"{where}: {what}")


def _shown(address: str) -> str:
    return printable(as_typed(address[:1000]), 100)
