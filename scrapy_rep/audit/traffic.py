"""Holds what one crawl sent against what it had decided."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from math import isfinite
from typing import NamedTuple, TypeVar

from ..policy.judgement import BANS, VISIT_TIME, Decision, Judged, judge, judge_errand
from ..policy.outcome import Document
from ..protocol.lines import CRAWL_DELAY
from ..protocol.text import printable
from .findings import Disagreement, How, Record, Witness
from .gaps import Visit
from .sites import site_of
from .stored import StoredFiles
from .verdicts import in_words, policy_of, time_of

MAX_REMEMBERED = 50_000
"""Of requests under way, and of origins. A crawl itself holds 10,000 of each, by default."""

_LATE = 1.0
"""Seconds by which a record may follow the last look at a site's hours."""

_K = TypeVar("_K")
_V = TypeVar("_V")


class _Leave(NamedTuple):
    """A decision that lets a request go on."""

    url: str
    judged: Judged


class Traffic:
    def __init__(
        self,
        number: int,
        files: StoredFiles,
        counts: Counter[str],
        witness: Witness,
        on_visit: Callable[[Visit], object],
    ) -> None:
        self.clock, self.reading = "", 0
        self._number, self._files, self._counts = number, files, counts
        self._witness, self._on_visit = witness, on_visit
        self._leaves: OrderedDict[int, _Leave] = OrderedDict()
        self._forgotten = 0
        """The last decision that there was no room for."""
        self._open: OrderedDict[int, tuple[Visit, Record]] = OrderedDict()
        self._robots: OrderedDict[str, Record] = OrderedDict()
        self._delays: OrderedDict[str, tuple[str, float, bool]] = OrderedDict()
        """For a host, the origin with the longest Crawl-delay, that, and whether in a dry run."""

    def decided(self, record: Record, judged: Judged) -> None:
        """Of a request that goes on."""
        url, decision = record["url"], judged.decision
        if dropped := _keep(self._leaves, record["seq"], _Leave(url, judged)):
            self._forgotten = dropped[0]
        origin, host = site_of(url)
        if not decision or decision.reason or not self._is_current(origin, judged):
            return
        # A Request-rate can end with the hour, and so binds only the request that it was found for.
        is_lasting = decision.delay and decision.delay.line[1] == CRAWL_DELAY
        seconds = decision.delay.seconds if decision.delay and is_lasting else 0.0
        known = self._delays.get(host)
        if not known or known[0] == origin or known[1] < seconds:
            _keep(self._delays, host, (origin, seconds, judged.policy.dry_run))

    def _is_current(self, origin: str, judged: Judged) -> bool:
        file = self._robots.get(origin)
        return bool(file and judged.snapshot and judged.snapshot.sha256 == file["sha256"])

    def happened(self, record: Record, line: int) -> None:
        kind = record["event"]
        if kind == "answer" and (sent := self._open.pop(record["sent"], None)):
            self._on_visit(sent[0]._replace(answered_at=_number(record["clock"])))
            record = {**record, "url": sent[1]["url"], "document": sent[1].get("document")}
        self._witness.happened(record)
        if kind == "sent":
            self._sent(record, line)
        elif kind == "unsent":
            leaves = [self._leaves.pop(number, None) for number in record["decisions"]]
            if record["cached"] and leaves and (leave := leaves[-1]):
                self._witness.obtained(leave.url, leave.judged.robot, leave.judged, How.CACHED)
        elif kind == "file":
            self._file(record)

    def _file(self, record: Record) -> None:
        document, origin = Document(record["document"]), record["origin"]
        if document is Document.ROBOTS:
            _keep(self._robots, origin, {key: record[key] for key in _OF_A_FILE})
            host = site_of(origin)[1]
            if host in self._delays and self._delays[host][0] == origin:
                del self._delays[host]
        if record["sha256"]:
            self._files.path(record["sha256"], document)

    def _sent(self, record: Record, line: int) -> None:
        url, numbers = record["url"], record["decisions"]
        origin, host = site_of(url)
        robot = record.get("robot") or record["agent"]
        leaves = [leave for number in numbers if (leave := self._leaves.pop(number, None))]
        found = [self._as_sent(leave, record, robot) for leave in leaves]
        if "settings" in record:
            found.append(self._judge_alone(record, robot))
        judged = next((it for it in reversed(found) if it), None)

        _, delay, is_dry_run = self._delays.get(host, ("", 0.0, False))
        for it in filter(None, found):
            is_dry_run = it.policy.dry_run
            if leaves and it.decision and it.decision.delay and self._is_current(origin, it):
                delay = max(delay, it.decision.delay.seconds * (not it.decision.reason))
        delay = max(delay, _number(record["delay"]))
        at = _number(record["clock"])
        visit = Visit(host, self.clock, at, delay, is_dry_run, self._number, line)
        if dropped := _keep(self._open, record["seq"], (visit, record)):
            self._on_visit(dropped[1][0])

        self._counts["sent"] += 1
        if "document" not in record:
            is_exempt = not judged.decision if judged else not (numbers or found)
            self._counts["exempt"] += is_exempt
            self._counts["unjudged"] += not (judged or is_exempt)
            self._witness.obtained(
                url, robot, judged, How.SENT if judged or is_exempt else How.STRAY
            )
        if len(leaves) < len(numbers) and min(numbers) > self._forgotten:
            raise Disagreement(f"{printable(url)} was sent, though no decision lets it go")
        for it in filter(None, found):
            if it.decision and _refuses(it.decision, "document" in record):
                if it.policy.dry_run:
                    self._counts["dry_run_refused"] += 1
                    return
                verdict, reason = it.decision.verdict, it.decision.reason or VISIT_TIME
                words = in_words(False, reason, verdict.line, verdict.rule)
                raise Disagreement(f"{printable(url)} was sent, though it is {words}")

    def _as_sent(self, leave: _Leave, record: Record, robot: str) -> Judged | None:
        """The decision for the URL, the name and the time with which the request really left."""
        policy, judged_as, snapshot, first, tdmrep, _ = judged = leave.judged
        if not (snapshot and first) or first.reason:
            return judged
        url, now = record["url"], time_of(record)
        if site_of(url)[0] != site_of(leave.url)[0]:
            return self._by_latest_file(judged, record, robot)
        is_timed = first.hours or (first.delay and first.delay.line[1] != CRAWL_DELAY)
        if (url, robot) == (leave.url, judged_as) and not is_timed:
            return judged
        decision = judge(snapshot, policy, url, robot, now, tdmrep)
        if decision.opens_in:
            decision = judge(snapshot, policy, url, robot, now - _LATE, tdmrep)
        delays = (first.delay, decision.delay)
        delay = min(delays, key=lambda delay: delay.seconds if delay else 0.0)
        return judged._replace(decision=decision._replace(delay=delay))

    def _judge_alone(self, record: Record, robot: str) -> Judged | None:
        """A hop for tdmrep.json, or a request that went straight to the download handlers."""
        return self._by_latest_file(Judged(policy_of(record), robot), record, robot)

    def _by_latest_file(self, judged: Judged, record: Record, robot: str) -> Judged | None:
        if not (file := self._robots.get(site_of(record["url"])[0])):
            return None
        snapshot = self._files.robots(file, self.reading)
        decide = judge_errand if "document" in record else judge
        decision = decide(snapshot, judged.policy, record["url"], robot, time_of(record))
        return Judged(judged.policy, robot, snapshot, decision)

    def close(self) -> None:
        for visit, _ in self._open.values():
            self._on_visit(visit)


_OF_A_FILE = ("access", "sha256", "status", "iis")


def _refuses(decision: Decision, is_errand: bool) -> bool:
    return decision.reason in BANS if is_errand else bool(decision.reason or decision.opens_in)


def _number(value: float) -> float:
    if not isfinite(value):
        raise ValueError("a time is not a number")
    return float(value)


def _keep(recent: OrderedDict[_K, _V], key: _K, value: _V) -> tuple[_K, _V] | None:
    """Return the oldest entry, if it had to make room."""
    recent[key] = value
    recent.move_to_end(key)
    return recent.popitem(last=False) if len(recent) > MAX_REMEMBERED else None
