"""Reads an audit trail back, a record at a time, and judges each again."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...policy.judgement import OVERLOADED, Decision, judge, judge_page
from ...policy.outcome import Document
from ...policy.settings import Policy
from ...policy.snapshot import NO_RULES, Access, Snapshot
from ...policy.targets import without_credentials
from ...protocol.optouts.statements import Page
from ...protocol.robots import FIRST_READING, READING, SECOND_READING, RobotsTxt, read
from ...protocol.text import printable
from .format import (
    BYPASS,
    UNWRITTEN_SETTINGS,
    VERSION,
    file_path,
    files_folder,
)

MAX_SITES = 10_000
MAX_RECORD_SIZE = 16 * 1024 * 1024
OTHER_SITES = "(other sites)"

_PARSED_FILES_KEPT = 256


class Problem(NamedTuple):
    where: str
    message: str


class UnreadableTrail(Exception):
    pass


class _Disagreement(Exception):
    pass


class TrailChecker:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.records = 0
        self.torn: list[str] = []
        """Files that end in part of a record, as after ``kill -9`` or a full disk."""
        self.by_site: dict[str, Counter[str]] = {}
        self._robots = lru_cache(_PARSED_FILES_KEPT)(self._parse)
        self._tdmrep = lru_cache(_PARSED_FILES_KEPT)(self._parse_tdmrep)
        self._reading: int | None = None

    def problems(self) -> Iterator[Problem]:
        """Go through the whole trail. The counts are complete once this is exhausted."""
        if not self._root.is_dir():
            raise UnreadableTrail(f"{self._root} is not a folder")
        logs = sorted(self._root.glob("*.jsonl"))
        if not logs:
            raise UnreadableTrail(f"{self._root} holds no audit trail (no .jsonl file)")
        for document in Document:
            for stored in files_folder(self._root, document).glob("*.txt"):
                if sha256(stored.read_bytes()).hexdigest() != stored.stem:
                    yield Problem(str(stored), "the stored file does not match its hash")
        for log in logs:
            yield from self._check_log(log)

    def _check_log(self, log: Path) -> Iterator[Problem]:
        self._reading = None
        with log.open("rb") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_RECORD_SIZE), b""), 1):
                if not line.strip():
                    continue
                try:
                    self._check(json.loads(line), f"{log}:{number}")
                except _Disagreement as problem:
                    yield Problem(f"{log}:{number}", str(problem))
                except (
                    ValueError,
                    LookupError,
                    TypeError,
                    AttributeError,
                    RecursionError,
                ) as error:
                    if isinstance(error, json.JSONDecodeError) and not line.endswith(b"\n"):
                        self.torn.append(f"{log}:{number}")
                    else:
                        detail = printable(f"{type(error).__name__}: {error}")
                        yield Problem(f"{log}:{number}", f"not a valid record ({detail})")

    def _check(self, record: dict[str, Any], where: str) -> None:
        if record["version"] != VERSION:
            raise UnreadableTrail(
                f"{where} has format version {printable(str(record['version']))}; this release"
                f" reads version {VERSION}"
            )
        reading = record.get("reading", FIRST_READING)
        if reading not in range(FIRST_READING, READING + 1):
            raise UnreadableTrail(
                f"{where} has reading {printable(str(reading))}; this release knows readings"
                f" {FIRST_READING} to {READING}"
            )
        policy = _policy(json.dumps(record["settings"]))
        self._count(record, policy)
        # One crawl writes one file, so a forger cannot pick the reading that suits a record.
        self._reading = self._reading or reading
        if reading != self._reading:
            raise _Disagreement(f"it has reading {reading}, in a file of reading {self._reading}")
        if record["reason"] == BYPASS and record["allowed"] is True and not record["access"]:
            return
        if (
            record["reason"] == OVERLOADED
            and record["allowed"] is False
            and reading > FIRST_READING
        ):
            return  # no file bears on it
        decision = self._judge(record, policy, reading)
        verdict = decision.verdict
        found = (verdict.allowed, decision.reason, verdict.line, verdict.rule)
        recorded = (record["allowed"], record["reason"], record["line"], record["rule"])
        if found != recorded:
            raise _Disagreement(
                f"{printable(record['url'])} is recorded as {_words(*recorded)}, but the stored"
                f" file and settings give {_words(*found)}"
            )
        places = [
            without_credentials(url) for url in (decision.clean_url, decision.mirror_url) if url
        ]
        if reading > SECOND_READING and record.get("source") != verdict.source:
            raise _Disagreement(f"its source is {verdict.source}, and not the one recorded")
        if record["moved_to"] and record["moved_to"] not in places:
            raise _Disagreement(f"nothing moves it to {printable(record['moved_to'])}")

    def _judge(self, record: dict[str, Any], policy: Policy, reading: int) -> Decision:
        access = Access(record["access"])
        robots = self._robots(record["sha256"], reading) if access is Access.RULES else NO_RULES
        if access is not Access.RULES and record["sha256"]:
            raise _Disagreement(f"it names a robots.txt, though that was {access.value}")
        now = datetime.fromisoformat(record["time"]).timestamp()
        if "page" in record:
            if not (refusal := judge_page(Page(**record["page"]), policy, record["agent"])):
                raise _Disagreement("it is of a withheld response, which says no to nothing")
            return refusal
        status = None if reading == FIRST_READING else record["status"]
        tdmrep = self._tdmrep(**record["tdmrep"]) if "tdmrep" in record else None
        snapshot = Snapshot(access, robots, record["iis"], status)
        return judge(snapshot, policy, record["url"], record["agent"], now, tdmrep)

    def _count(self, record: dict[str, Any], policy: Policy) -> None:
        parts = urlsplit(record["url"])
        site = printable(f"{parts.scheme}://{parts.netloc}")
        if site not in self.by_site and len(self.by_site) >= MAX_SITES:
            site = OTHER_SITES
        outcome = record["reason"] or ("rewritten" if record["moved_to"] else "allowed")
        suffix = " (dry run)" if policy.dry_run else ""
        self.by_site.setdefault(site, Counter())[printable(outcome, 20) + suffix] += 1
        self.records += 1

    def _parse(self, digest: str, reading: int) -> RobotsTxt:
        return read(self._stored(digest, Document.ROBOTS), reading=reading)

    def _parse_tdmrep(
        self, access: str, status: int | None, sha256: str, partial: bool
    ) -> Snapshot:
        if Access(access) is Access.RULES:
            return Snapshot.of_tdmrep(self._stored(sha256, Document.TDMREP), status, partial)
        if sha256:
            raise _Disagreement(f"it names a tdmrep.json, though that was {access}")
        return Snapshot(Access(access), status=status)

    def _stored(self, digest: str, document: Document) -> bytes:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise ValueError("sha256 is not a hash")
        path = file_path(self._root, digest, document)
        if not path.is_file():
            raise _Disagreement(f"its {document.file_name}, {digest}, is not in the folder")
        return path.read_bytes()


@lru_cache(maxsize=256)
def _policy(settings: str) -> Policy:
    return Policy().updated({**UNWRITTEN_SETTINGS, **json.loads(settings)})


def _words(allowed: object, reason: object, line: object, rule: object) -> str:
    text = "allowed" if allowed else f"refused ({reason})"
    return printable(f'{text} by line {line}, "{rule}"' if line else text)
