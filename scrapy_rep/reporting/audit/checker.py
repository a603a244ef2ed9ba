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

from ...policy.judgement import OVERLOADED, judge
from ...policy.settings import Policy
from ...policy.snapshot import NO_RULES, Access, Snapshot
from ...policy.targets import without_credentials
from ...protocol.robots import RobotsTxt, read
from ...protocol.text import printable
from .format import (
    BYPASS,
    FIRST_READING,
    READING,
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
        self._reading: int | None = None

    def problems(self) -> Iterator[Problem]:
        """Go through the whole trail. The counts are complete once this is exhausted."""
        if not self._root.is_dir():
            raise UnreadableTrail(f"{self._root} is not a folder")
        logs = sorted(self._root.glob("*.jsonl"))
        if not logs:
            raise UnreadableTrail(f"{self._root} holds no audit trail (no .jsonl file)")
        for stored in files_folder(self._root).glob("*.txt"):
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
        if reading not in (FIRST_READING, READING):
            raise UnreadableTrail(
                f"{where} has reading {printable(str(reading))}; this release knows readings"
                f" {FIRST_READING} and {READING}"
            )
        policy = _policy(json.dumps(record["settings"]))
        self._count(record, policy)
        # One crawl writes one file, so a forger cannot pick the reading that suits a record.
        self._reading = self._reading or reading
        if reading != self._reading:
            raise _Disagreement(f"it has reading {reading}, in a file of reading {self._reading}")
        if record["reason"] == BYPASS and record["allowed"] is True and not record["access"]:
            return
        is_first = reading == FIRST_READING
        if record["reason"] == OVERLOADED and record["allowed"] is False and not is_first:
            return  # no file bears on it
        access = Access(record["access"])
        robots = self._robots(record["sha256"], reading) if access is Access.RULES else NO_RULES
        if robots is None:
            raise _Disagreement(f"its robots.txt, {record['sha256']}, is not in the folder")
        if access is not Access.RULES and record["sha256"]:
            raise _Disagreement(f"it names a robots.txt, though that was {access.value}")
        now = datetime.fromisoformat(record["time"]).timestamp()
        snapshot = Snapshot(access, robots, record["iis"], None if is_first else record["status"])
        decision = judge(snapshot, policy, record["url"], record["agent"], now)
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
        if record["moved_to"] and record["moved_to"] not in places:
            raise _Disagreement(f"nothing moves it to {printable(record['moved_to'])}")

    def _count(self, record: dict[str, Any], policy: Policy) -> None:
        parts = urlsplit(record["url"])
        site = printable(f"{parts.scheme}://{parts.netloc}")
        if site not in self.by_site and len(self.by_site) >= MAX_SITES:
            site = OTHER_SITES
        outcome = record["reason"] or ("rewritten" if record["moved_to"] else "allowed")
        suffix = " (dry run)" if policy.dry_run else ""
        self.by_site.setdefault(site, Counter())[printable(outcome, 20) + suffix] += 1
        self.records += 1

    def _parse(self, digest: str, reading: int) -> RobotsTxt | None:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise ValueError("sha256 is not a hash")
        path = file_path(self._root, digest)
        return read(path.read_bytes(), legacy=reading == FIRST_READING) if path.is_file() else None


@lru_cache(maxsize=256)
def _policy(settings: str) -> Policy:
    return Policy().updated({**UNWRITTEN_SETTINGS, **json.loads(settings)})


def _words(allowed: object, reason: object, line: object, rule: object) -> str:
    text = "allowed" if allowed else f"refused ({reason})"
    return printable(f'{text} by line {line}, "{rule}"' if line else text)
