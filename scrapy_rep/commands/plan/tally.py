"""What a crawl would do with each URL: refuse it, drop it as seen, move it, or fetch it."""

from collections.abc import Iterator

from scrapy import Request
from scrapy.crawler import Crawler

from ...policy.judgement import Decision, grounds, is_robots_txt, judge
from ...protocol.rules import Verdict
from ...targets import Targets, url_on_the_wire
from .job import Job, Site
from .look_up import Known
from .session import NOT_ALLOWED, is_offsite
from .spool import FETCHED, GIVEN
from .timetable import timetable

OFFSITE = "offsite"

_EXEMPT = Decision(Verdict(True))
_OFFSITE = Decision(Verdict(False), OFFSITE)


class Tally:
    def __init__(
        self, job: Job, crawler: Crawler, targets: Targets, drops_duplicates: bool, now: float
    ) -> None:
        assert crawler.request_fingerprinter
        self._job, self._crawler, self._targets, self._now = job, crawler, targets, now
        self._fingerprint = crawler.request_fingerprinter.fingerprint
        self._drops_duplicates = drops_duplicates
        self._timed: dict[Site, bool] = {}
        """The sites that have a timetable, and whether it is that of a page."""

    def count(self, home: Known, mirror: Known | None) -> Iterator[None]:
        """Count an origin's URLs, one at each step."""
        site = self._job.site(home.target)
        is_dropped = is_offsite(self._crawler, home.target)
        for url in self._job.spool.urls(site.number):
            request = Request(url)
            decision = _OFFSITE if is_dropped else self._judge(home, request)
            self._count(site, home, mirror, request, decision)
            yield
        for known in filter(None, (home, mirror)):
            if there := self._job.sites.get(known.target.origin):
                self._time(there, known, known.target.origin + "/robots.txt")

    def _count(
        self, site: Site, home: Known, mirror: Known | None, given: Request, decision: Decision
    ) -> None:
        known, request = home, given
        if mirror and decision.mirror_url:
            known, request = mirror, Request(decision.mirror_url)
            decision = self._judge(mirror, request)
        if decision.clean_url:
            request = Request(decision.clean_url)

        is_fetched_as_given = request is given and not decision.reason
        marks = self._mark(given, GIVEN | FETCHED * is_fetched_as_given)
        if marks & GIVEN:
            site.duplicates += 1
        elif decision.reason:
            site.refused[decision.reason] += 1
            self._note_grounds(site, known, decision)
        else:
            there = site if known is home else self._job.site(known.target)
            site.moved += there is not site
            if (marks if is_fetched_as_given else self._mark(request, FETCHED)) & FETCHED:
                there.merged += 1
            else:
                there.allowed += 1
                there.lacks_tdmrep = known.lacks_tdmrep
                self._time(there, known, request.url)

    def _judge(self, known: Known, request: Request) -> Decision:
        if not known.snapshot:
            return _EXEMPT
        policy = known.target.policy
        robot = self._targets.robot(None, policy)
        decision = judge(known.snapshot, policy, request.url, robot, self._now, known.tdmrep)
        if not decision.reason and (sent := url_on_the_wire(request)):
            as_sent = judge(known.snapshot, policy, sent, robot, self._now, known.tdmrep)
            return as_sent if as_sent.reason else decision
        return decision

    def _mark(self, request: Request, marks: int) -> int:
        if not self._drops_duplicates:
            return 0
        return self._job.spool.mark(self._fingerprint(request), marks)

    def _time(self, site: Site, known: Known, url: str) -> None:
        """robots.txt itself has the site's delay but keeps no hours, so a page's terms win."""
        if self._timed.get(site) or not known.snapshot:
            return
        self._timed[site] = not is_robots_txt(url)
        policy = known.target.policy
        robot = self._targets.robot(None, policy)
        site.timetable, refusals = timetable(known.snapshot, policy, url, robot)
        for decision in refusals:
            self._note_grounds(site, known, decision)

    @staticmethod
    def _note_grounds(site: Site, known: Known, decision: Decision) -> None:
        if decision.reason and decision.reason not in site.grounds:
            why = known.snapshot and grounds(decision, known.snapshot)
            where = "" if known.target.origin == site.target.origin else "on its mirror, "
            site.grounds[decision.reason] = where + (why or NOT_ALLOWED)
