"""Gets the files that a crawl would read before it fetches an origin's pages."""

from collections.abc import Iterable
from time import time
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler

from ...policy.judgement import is_robots_txt, judge, needs_tdmrep
from ...policy.snapshot import Snapshot
from ...policy.targets import Target
from ...protocol.host import on_mirror
from ...runtime import Runtime
from .job import Job
from .session import Fetches, is_offsite, rules_of


class Known(NamedTuple):
    """An origin with its files. It has none where a crawl would not ask for them."""

    target: Target
    snapshot: Snapshot | None = None
    tdmrep: Snapshot | None = None
    lacks_tdmrep: bool = False
    """A crawl would read that file, but it cannot be had now."""

    @property
    def names_a_mirror(self) -> str | None:
        host = self.snapshot.robots.host if self.snapshot else None
        return on_mirror(self.target.origin, host) if host else None


class LookUp:
    def __init__(
        self, job: Job, crawler: Crawler, run: Runtime, file: Snapshot | None, fetches: Fetches[Any]
    ) -> None:
        """With a *file*, that stands for every origin's robots.txt."""
        self._job, self._crawler, self._run = job, crawler, run
        self._file, self._fetches = file, fetches

    async def origin(self, target: Target) -> tuple[Known, Known | None]:
        """Return the origin, and the mirror to which its pages would move."""
        number = self._job.site(target).number
        home = await self._with_rules(target)
        mirror = await self._mirror(home)
        home = await self._with_tdmrep(home, self._job.spool.urls(number))
        if mirror:
            moved = (on_mirror(url, mirror.target.origin) for url in self._job.spool.urls(number))
            mirror = await self._with_tdmrep(mirror, filter(None, moved))
        return home, mirror

    async def _with_rules(self, target: Target) -> Known:
        if target.bypass or is_offsite(self._crawler, target):
            return Known(target)
        return Known(target, self._file or await rules_of(self._run, target))

    async def _mirror(self, home: Known) -> Known | None:
        """As in a crawl, not one that is offsite or that points elsewhere itself."""
        origin = home.target.policy.prefer_host and home.names_a_mirror
        target = self._run.targets.of_url(origin) if origin else None
        if not target or is_offsite(self._crawler, target):
            return None
        mirror = await self._with_rules(target)
        return None if mirror.names_a_mirror else mirror

    async def _with_tdmrep(self, known: Known, urls: Iterable[str]) -> Known:
        """It is fetched only for a page that robots.txt allows."""
        target, policy = known.target, known.target.policy
        if not known.snapshot or not needs_tdmrep(policy):
            return known
        if self._file:
            return known._replace(lacks_tdmrep=True)
        robot = self._run.targets.robot(None, policy)
        for page in map(Request, urls):
            is_refused = judge(known.snapshot, policy, page.url, robot, time()).reason
            if not (is_refused or is_robots_txt(page.url)):
                site, _, tdmrep = await self._run.sites.look_up(
                    page, target, any_copy=True, is_page=True
                )
                return known._replace(tdmrep=tdmrep, lacks_tdmrep=not (tdmrep or site.tdmrep_ban))
            if self._fetches.is_starved:
                await self._fetches.breathe()
        return known
