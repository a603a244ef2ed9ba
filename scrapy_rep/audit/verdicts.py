"""Judges a recorded decision again, from the stored files and the recorded settings."""

import json
from datetime import datetime
from functools import lru_cache

from ..policy.judgement import OVERLOAD, OVERLOADED, Judged, judge, judge_page
from ..policy.settings import Policy
from ..policy.targets import without_credentials
from ..protocol.optouts.statements import Page
from ..protocol.robots import FIRST_READING, READING, SECOND_READING
from ..protocol.text import printable
from .findings import Disagreement, Record, UnreadableTrail
from .format import BYPASS, UNWRITTEN_SETTINGS
from .stored import StoredFiles


def reading_of(record: Record, where: str) -> int:
    reading: int = record.get("reading", FIRST_READING)
    if reading not in range(FIRST_READING, READING + 1):
        raise UnreadableTrail(
            f"{where} has reading {printable(str(reading))}; this release knows readings"
            f" {FIRST_READING} to {READING}"
        )
    return reading


def policy_of(record: Record) -> Policy:
    return _policy(json.dumps(record["settings"]))


def time_of(record: Record) -> float:
    return datetime.fromisoformat(record["time"]).timestamp()


def judged_again(record: Record, policy: Policy, reading: int, files: StoredFiles) -> Judged:
    """Raises :class:`Disagreement` unless that is what the record says."""
    robot = record["agent"]
    if record["reason"] == BYPASS and record["allowed"] is True and not record["access"]:
        return Judged(policy, robot)
    if record["reason"] == OVERLOADED and record["allowed"] is False and reading > FIRST_READING:
        return Judged(policy, robot, None, OVERLOAD)  # no file bears on it
    snapshot, now = files.robots(record, reading), time_of(record)
    page = tdmrep = None
    if "page" in record:
        if not (decision := judge_page(page := Page(**record["page"]), policy, robot)):
            raise Disagreement("it is of a withheld response, which says no to nothing")
    else:
        tdmrep = files.tdmrep(**record["tdmrep"]) if "tdmrep" in record else None
        decision = judge(snapshot, policy, record["url"], robot, now, tdmrep)
    verdict = decision.verdict
    found = (verdict.allowed, decision.reason, verdict.line, verdict.rule)
    recorded = (record["allowed"], record["reason"], record["line"], record["rule"])
    if found != recorded:
        raise Disagreement(
            f"{printable(record['url'])} is recorded as {in_words(*recorded)}, but the stored"
            f" file and settings give {in_words(*found)}"
        )
    if reading > SECOND_READING and record.get("source") != verdict.source:
        raise Disagreement(f"its source is {verdict.source}, and not the one recorded")
    places = (without_credentials(url) for url in (decision.clean_url, decision.mirror_url) if url)
    if record["moved_to"] and record["moved_to"] not in places:
        raise Disagreement(f"nothing moves it to {printable(record['moved_to'])}")
    return Judged(policy, robot, snapshot, decision, tdmrep, page)


@lru_cache(maxsize=256)
def _policy(settings: str) -> Policy:
    return Policy().updated({**UNWRITTEN_SETTINGS, **json.loads(settings)})


def in_words(allowed: object, reason: object, line: object, rule: object) -> str:
    text = "allowed" if allowed else f"refused ({reason})"
    return printable(f'{text} by line {line}, "{rule}"' if line else text)
