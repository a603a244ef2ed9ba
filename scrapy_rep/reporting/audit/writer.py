"""Appends to an audit trail."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

from ...policy.judgement import Judged
from ...policy.outcome import Answer
from ...policy.settings import FIELDS, Policy
from ...policy.targets import without_credentials
from ...protocol.robots import READING
from .format import BYPASS, UNWRITTEN_SETTINGS, VERSION, file_path, files_folder


def _timestamp(now: float) -> str:
    return datetime.fromtimestamp(now, timezone.utc).isoformat(timespec="microseconds")


@lru_cache(maxsize=256)
def _changed_settings(policy: Policy) -> dict[str, object]:
    values = {name: getattr(policy, FIELDS[name].name) for name in UNWRITTEN_SETTINGS}
    return {name: value for name, value in values.items() if value != UNWRITTEN_SETTINGS[name]}


class AuditTrail:
    """Each crawl appends to a file of its own, so processes can share the folder with no lock.

    Nothing is buffered: a record is with the operating system before its request goes out.
    """

    def __init__(self, folder: str) -> None:
        self._root = Path(folder)
        self._id = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}-{uuid4().hex[:12]}"
        self._broken: OSError | None = None
        with self._explained():
            files_folder(self._root).mkdir(parents=True, exist_ok=True)
            self._log = (self._root / f"decisions-{self._id}.jsonl").open("xb", buffering=0)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if self._broken:  # a record after a torn one would be glued to it
            raise self._broken
        try:
            yield
        except OSError as error:
            self._broken = OSError(f"REP_AUDIT_DIR: cannot write to {self._root}: {error}")
            raise self._broken from None

    def store_file(self, sha256: str, answer: Answer) -> None:
        path = file_path(self._root, sha256, answer.document)
        about = {
            "version": VERSION,
            "url": without_credentials(answer.url),
            "status": answer.status,
            "fetched": _timestamp(answer.time),
            "cut": bool(answer.cut_at),
        }
        with self._explained():
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                self._put(path.with_suffix(".json"), json.dumps(about).encode() + b"\n")
                self._put(path, answer.body)

    def _put(self, path: Path, content: bytes) -> None:
        """The file appears whole or not at all."""
        partial = path.with_name(f".{self._id}.partial")
        partial.write_bytes(content)
        os.replace(partial, path)

    def write(self, now: float, url: str, judged: Judged, moved_to: str | None) -> None:
        policy, robot, snapshot, decision, tdmrep, page = judged
        record: dict[str, object] = {
            "version": VERSION,
            "reading": READING,
            "time": _timestamp(now),
            "url": without_credentials(url),
            "agent": robot,
            "allowed": decision.verdict.allowed if decision else True,
            "reason": decision.reason if decision else BYPASS,
            "line": decision.verdict.line if decision else None,
            "rule": decision.verdict.rule if decision else None,
            "moved_to": moved_to and without_credentials(moved_to),
            "sha256": snapshot.sha256 if snapshot else None,
            "status": snapshot.status if snapshot else None,
            "access": snapshot.access.value if snapshot else None,
            "iis": snapshot.server_ignores_case if snapshot else False,
            "settings": _changed_settings(policy),
        }
        if decision and decision.verdict.source:
            record["source"] = decision.verdict.source
        if tdmrep:
            record["tdmrep"] = {
                "access": tdmrep.access.value,
                "status": tdmrep.status,
                "sha256": tdmrep.sha256,
                "partial": bool(tdmrep.reservations and tdmrep.reservations.is_partial),
            }
        if page:
            record["page"] = page._asdict()
        line = json.dumps(record).encode() + b"\n"
        with self._explained():
            while line:
                line = line[self._log.write(line) :]

    def close(self) -> None:
        self._log.close()
