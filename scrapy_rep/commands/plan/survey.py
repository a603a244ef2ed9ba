"""The work of a plan: read the sitemaps, count each origin's URLs, and time each host."""

from collections import Counter, defaultdict, deque
from time import time

from scrapy import Request, signals
from scrapy.crawler import Crawler

from ...compat.delays import SlotDelays
from ...compat.engine import ATTEMPT
from ...pacing.forecast import DAY, Lane, forecast
from ...policy.outcome import Document
from ...policy.snapshot import Snapshot
from ...runtime import Runtime
from .job import Job, Site
from .look_up import Known, LookUp
from .session import Fetches
from .sitemaps import Sitemaps
from .tally import Tally

_AT_ONCE = 64


class Survey:
    def __init__(self, job: Job, crawler: Crawler, run: Runtime, file: Snapshot | None) -> None:
        self._job, self._crawler, self._run, self._file = job, crawler, run, file
        self._files: Counter[str] = Counter()
        """The requests for robots.txt that each host has had."""
        crawler.signals.connect(self._visited, signals.response_downloaded)

    async def make(self, sitemaps: list[str], drops_duplicates: bool) -> None:
        await Sitemaps(self._job, self._crawler, self._run).read(sitemaps)
        now = time()
        await self._count(Tally(self._job, self._crawler, self._run.targets, drops_duplicates, now))
        slots = SlotDelays(self._crawler)
        for host, sites in self._by_host().items():
            self._time(sites, slots, self._files[host], now)

    def _visited(self, request: Request) -> None:
        """A crawl would make the same requests."""
        if not (target := self._run.targets.of_url(request.url)):
            return
        if ATTEMPT not in request.meta:
            self._job.site(target).visits += 1
        elif request.meta[ATTEMPT].document is Document.ROBOTS:
            self._files[target.host] += 1
        elif site := self._job.sites.get(target.origin):
            site.visits += 1

    def _by_host(self) -> dict[str, list[Site]]:
        by_host = defaultdict(list)
        for site in self._job.sites.values():
            by_host[site.target.host].append(site)
        return by_host

    async def _count(self, tally: Tally) -> None:
        job, fetches = self._job, Fetches[tuple[Known, Known | None]](self._run.lifetime, _AT_ONCE)
        look_up = LookUp(job, self._crawler, self._run, self._file, fetches)
        # A host's origins are asked together, before its delay is known, as a crawl asks them.
        waiting = deque(site.target for sites in self._by_host().values() for site in sites)
        sites, urls = len(waiting), 0

        def show(before_a_wait: bool = False) -> None:
            done = sites - len(waiting) - fetches.pending
            text = f"Judged: URLs {urls:,} of {job.spool.size:,}, sites {done:,} of {sites:,}"
            job.progress.show(text, before_a_wait=before_a_wait)

        while waiting or fetches.pending:
            while waiting and fetches.has_room:
                fetches.start(look_up.origin(waiting.popleft()))
            show(before_a_wait=not fetches.has_result)
            for _ in tally.count(*await fetches.next()):
                urls += 1
                if fetches.is_starved:
                    show()
                    await fetches.breathe()

    def _time(self, sites: list[Site], slots: SlotDelays, files: int, now: float) -> None:
        if self._file:
            files = sum(not site.target.bypass for site in sites)
        # Some robots.txt are asked for only when the host's delay is known: a mirror's, and
        # those of more origins than a crawl starts on at once.
        at_once = self._run.driver.frontier.max_starting
        mirrors = [site for site in sites[1:] if not (site.given or site.visits)]
        late = {site for site in (*mirrors, *sites[at_once:]) if not site.target.bypass}
        for site in sites:
            site.visits += site.lacks_tdmrep + (site in late)
        lanes = [Lane(it.target.origin, it.timetable, it.allowed + it.visits) for it in sites]
        slot = slots.of(sites[0].target.host)
        found = forecast(lanes, slot, max(files - len(late), 0), now % DAY)
        for site, lane in zip(sites, lanes, strict=True):
            site.delay = max(found.floor, slot.seconds)
            site.is_own_delay = slot.seconds > found.floor
            site.seconds, site.closed_for = found.seconds, found.closed_for
            if lane.refusal and (too_late := min(lane.left, site.allowed)):
                site.allowed -= too_late
                site.refused[lane.refusal] += too_late
