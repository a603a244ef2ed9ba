"""Tells the user what happened: stats, log lines and the refusal signal."""

import logging
from datetime import datetime, timedelta, timezone

from scrapy import Request
from scrapy.crawler import Crawler

from ..crawl.errors import ForbiddenByRobots
from ..crawl.robots.sites import Site
from ..crawl.seam import stats_of
from ..crawl.targets import Target, without_credentials
from ..policy import judgement as reasons
from ..policy.judgement import Decision, Judged, grounds
from ..policy.outcome import Answer
from ..policy.settings import Policy
from ..policy.snapshot import Access, Snapshot
from ..protocol.rules import cite, cite_line
from ..protocol.text import printable
from ..signals import request_refused
from .summary import Summary

logger = logging.getLogger("scrapy_rep")

MAX_DIAGNOSTICS_LOGGED = 5

_REMEDIES = {
    reasons.DISALLOWED: (
        "REP_MODE chooses how rules are read; ROBOTSTXT_OBEY = False in REP_SITES exempts a site."
    ),
    reasons.NOINDEXED: 'REP_NOINDEX = "flag" fetches such pages and marks them.',
    reasons.PURPOSE: "The site says no to this crawl's REP_PURPOSE.",
    reasons.EXCESS_DELAY: (
        'That is more than REP_MAX_DELAY. Raise it, or set REP_ON_EXCESS_DELAY = "clamp".'
    ),
    reasons.VISIT_TIME: (
        'The site is closed now. REP_VISIT_TIME = "wait" waits up to REP_MAX_VISIT_WAIT for it,'
        ' and "ignore" goes ahead.'
    ),
    reasons.UNAUTHORIZED: (
        "Object stores answer so for a missing file, and RFC 9309 lets a robot in: to crawl the"
        ' site, set REP_ON_UNAUTHORIZED = "allow", in REP_SITES for it alone.'
    ),
    reasons.UNREACHABLE: (
        "It will be tried again later. REP_UNREACHABLE_WAIT sets how long requests wait for a"
        ' busy server, and REP_ON_UNREACHABLE = "allow" crawls without the file.'
    ),
}
# A rule that refuses a page is routine. These shut a whole site.
_ROUTINE = (reasons.DISALLOWED, reasons.NOINDEXED)


def _shown(url: str) -> str:
    return printable(without_credentials(url))


class Report:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._stats = stats_of(crawler)
        self._summaries = {False: Summary(False), True: Summary(True)}
        self._anything_passed = False
        self._first_refusal = ""
        self._agent_warned = False

    def count(self, name: str, by: int = 1, dry_run: bool = False) -> None:
        self._stats.inc_value(f"rep/dry_run/{name}" if dry_run else f"rep/{name}", by)
        self._summaries[dry_run].counts[name] += by

    def log(self, level: int, message: str, dry_run: bool = False) -> None:
        lead = "Dry run, not enforced: " if dry_run else ""
        logger.log(level, "%s%s", lead, message, extra={"spider": self._crawler.spider})

    @staticmethod
    def _first(site: Site | None, topic: str) -> bool:
        if not site or topic in site.said:
            return False
        site.said.add(topic)
        return True

    def loaded(self, site: Site, policy: Policy, answer: Answer) -> None:
        assert site.snapshot
        if site.failures and site.has_good_copy:
            if site.failures == 1:
                message = f"{site.origin}: {answer.story}; the last good copy stands."
                self.log(logging.WARNING, message)
            return
        if answer.cut_at and answer.status and answer.status < 300 and self._first(site, "cut"):
            self.log(
                logging.WARNING,
                f"{site.origin}/robots.txt is larger than REP_MAX_SIZE ({policy.max_size} bytes)."
                " The whole lines up to there apply; raise the limit to read more.",
            )
        allowed_by = {
            Access.UNREACHABLE: policy.on_unreachable == "allow" and "REP_ON_UNREACHABLE",
            Access.UNAUTHORIZED: policy.on_unauthorized == "allow" and "REP_ON_UNAUTHORIZED",
        }.get(site.snapshot.access)
        if allowed_by and self._first(site, allowed_by):
            self.log(
                logging.WARNING if site.failures else logging.INFO,
                f'{site.origin}: {site.snapshot.story}. Crawling it, as {allowed_by} is "allow".',
            )
        if site.snapshot.robots.diagnostics and self._first(site, "diagnostics"):
            for diagnostic in site.snapshot.robots.diagnostics[:MAX_DIAGNOSTICS_LOGGED]:
                self.log(logging.DEBUG, f"{site.origin}/robots.txt, {diagnostic}")

    def refused(
        self, site: Site, snapshot: Snapshot, policy: Policy, request: Request, decision: Decision
    ) -> ForbiddenByRobots:
        """Count, log and signal a refusal, and return the error for the errback."""
        reason, why = decision.reason, grounds(decision, snapshot)
        assert reason
        self.count(f"refused/{reason}", dry_run=policy.dry_run)
        summary = self._summaries[policy.dry_run]
        summary.reasons.add(reason)
        summary.sites.add(site.origin)
        summary.rules.add(f"{site.origin} {why}")
        message = f"Forbidden by robots.txt ({reason}): {why}"
        line = f"{message}: {_shown(request.url)}"
        if self._first(site, reason):
            line = f"{line} - {_REMEDIES[reason]}"
            self.log(logging.INFO if reason in _ROUTINE else logging.WARNING, line, policy.dry_run)
        else:
            self.log(logging.DEBUG, line, policy.dry_run)
        if not policy.dry_run:
            self._first_refusal = self._first_refusal or line
            self._stats.inc_value("robotstxt/forbidden")
            self._crawler.signals.send_catch_log(
                request_refused,
                request=request,
                spider=self._crawler.spider,
                reason=reason,
                verdict=decision.verdict,
            )
        error = ForbiddenByRobots(message, reason, decision.verdict)
        error.__cause__ = snapshot.error
        return error

    def rewritten(self, site: Site, policy: Policy, decision: Decision, url: str) -> None:
        to_mirror = decision.mirror_url is not None and url == decision.mirror_url
        self.count("host/rewritten" if to_mirror else "clean_param/rewritten", 1, policy.dry_run)
        if to_mirror and self._first(site, "host"):
            message = f"{site.origin} prefers a mirror (REP_PREFER_HOST): moving to {_shown(url)}"
            self.log(logging.INFO, message, policy.dry_run)
        elif not to_mirror and self._first(site, "clean_param"):
            self.log(
                logging.WARNING,
                f"{site.origin}: Clean-param removes {printable(', '.join(decision.removed))} from"
                " URLs, and URLs that differ only in what it lists are fetched once. If a"
                " parameter does select a page, list it in REP_CLEAN_PARAM_KEEP.",
                policy.dry_run,
            )

    def paced(self, site: Site, policy: Policy, decision: Decision, now: float) -> None:
        if decision.delay and self._first(site, f"delay {decision.delay.seconds}"):
            clamp = ", clamped to REP_MAX_DELAY" if decision.clamped else ""
            self.log(
                logging.WARNING if decision.clamped else logging.INFO,
                f"{site.origin}: at least {decision.delay.seconds:g} s between requests"
                f" ({cite_line(decision.delay.line)}{clamp})",
                policy.dry_run,
            )
        if not decision.opens_in:
            site.said.discard("closed")
        elif decision.hours and self._first(site, "closed"):
            opens = datetime.fromtimestamp(now, timezone.utc) + timedelta(0, decision.opens_in + 1)
            self.log(
                logging.WARNING,
                f"{site.origin} is closed to robots ({cite_line(decision.hours)}): requests wait"
                f" until {opens:%H:%M} UTC. REP_VISIT_TIME changes that.",
                policy.dry_run,
            )

    def allowed(self, site: Site, target: Target, url: str, decision: Decision) -> None:
        self._anything_passed = True
        dry_run = target.policy.dry_run
        if decision.delay or decision.opens_in:
            self.count("slowed", dry_run=dry_run)
            pace = f"{decision.delay.seconds:g} s" if decision.delay else "Visit-time"
            self._summaries[dry_run].slowed.add(f"{target.host} ({pace})")
        if decision.conflict:
            self.count("mode_conflict", dry_run=dry_run)
            self._summaries[dry_run].conflicts.add(site.origin)
            if self._first(site, "conflict"):
                self.log(
                    logging.WARNING,
                    f"Fetching {_shown(url)}, which the first match allows"
                    f" ({cite(decision.verdict)}) and RFC 9309's longest match refuses"
                    f' ({cite(decision.conflict)}). REP_MODE = "cautious" refuses such URLs.',
                    dry_run,
                )

    def unjudged(self) -> None:
        self._anything_passed = True

    def paused(self, site: Site | None, target: Target, status: int, seconds: float) -> None:
        self.count("paused", dry_run=target.policy.dry_run)
        self.log(
            logging.INFO if self._first(site, "paused") else logging.DEBUG,
            f"{target.host} answered {status} with Retry-After: pausing it for {seconds:.3g} s"
            " (REP_MAX_DELAY is the most).",
            target.policy.dry_run,
        )

    def dropped(self, site: Site | None, policy: Policy, url: str, mark: str) -> None:
        what = "items" if mark == "noindex" else "requests"
        self.count(f"page/dropped_{what}", dry_run=policy.dry_run)
        if self._first(site, f"page {mark}"):
            message = (
                f"Dropping the {what} of {mark} pages, such as {_shown(url)}, as"
                ' REP_PAGE_DIRECTIVES is "obey".'
            )
            self.log(logging.INFO, message, policy.dry_run)

    def check_sent_agent(self, request: Request, judged: Judged) -> None:
        """Warn once if the header on the wire would take another group than the one applied."""
        if self._agent_warned or not judged.snapshot or judged.policy.robot_name:
            return
        sent = (request.headers.get(b"User-Agent") or b"").decode("latin-1")
        robots = judged.snapshot.robots
        if sent and sent != judged.robot and robots.name_for(sent) != robots.name_for(judged.robot):
            self._agent_warned = True
            self.log(
                logging.WARNING,
                f'{_shown(request.url)} was judged as "{printable(judged.robot)}", but a later'
                f' middleware sends the User-Agent "{printable(sent)}", which takes another group'
                " of robots.txt. Set ROBOTSTXT_USER_AGENT, or order scrapy_rep.RepMiddleware after"
                " that middleware.",
            )

    def close(self) -> None:
        for summary in self._summaries.values():
            if text := summary.text():
                self.log(logging.INFO, text)
        if self._first_refusal and not self._anything_passed:
            total = self._summaries[False].reasons.total
            message = (
                f"Every request was refused ({total} in all). The first: {self._first_refusal}"
            )
            self.log(logging.ERROR, message)
