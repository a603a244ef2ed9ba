"""The copies of robots.txt and tdmrep.json in a trail's folder."""

import codecs
import re
from collections import OrderedDict
from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from ..policy.outcome import Document
from ..policy.snapshot import NO_RULES, Access, Snapshot
from ..protocol.robots import FIRST_READING, RobotsTxt, read
from .findings import Disagreement, Problem, Record
from .format import file_path, files_folder

_PARSED_BYTES_KEPT = 64 * 2**20
_RESERVATIONS_KEPT = 256


class StoredFiles:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._parsed: OrderedDict[tuple[str, int], tuple[RobotsTxt, int]] = OrderedDict()
        self._weight = 0
        self.tdmrep = lru_cache(_RESERVATIONS_KEPT)(self._parse_tdmrep)

    def problems(self) -> Iterator[Problem]:
        for document in Document:
            for path in files_folder(self._root, document).glob("*.txt"):
                if _as_stored(path) is None:
                    yield Problem(str(path), "the stored file does not match its hash")

    def path(self, digest: str, document: Document) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise ValueError("sha256 is not a hash")
        path = file_path(self._root, digest, document)
        if not path.is_file():
            raise Disagreement(f"its {document.file_name}, {digest}, is not in the folder")
        return path

    def body(self, digest: str, document: Document) -> bytes:
        path = self.path(digest, document)
        return _as_stored(path) or path.read_bytes()

    def robots(self, record: Record, reading: int) -> Snapshot:
        """The robots.txt that a decision or a ``file`` record names."""
        access, digest = Access(record["access"]), record["sha256"]
        robots = self._parse(digest, reading) if access is Access.RULES else NO_RULES
        if access is not Access.RULES and digest:
            raise Disagreement(f"it names a robots.txt, though that was {access.value}")
        status = None if reading == FIRST_READING else record["status"]
        return Snapshot(access, robots, record["iis"], status, digest)

    def _parse(self, digest: str, reading: int) -> RobotsTxt:
        key = digest, reading
        if key in self._parsed:
            self._parsed.move_to_end(key)
            return self._parsed[key][0]
        robots = read(self.body(digest, Document.ROBOTS), reading=reading)
        self._parsed[key] = robots, (weight := robots.weight(False))
        self._weight += weight
        while self._weight > _PARSED_BYTES_KEPT and len(self._parsed) > 1:
            self._weight -= self._parsed.popitem(last=False)[1][1]
        return robots

    def _parse_tdmrep(
        self, access: str, status: int | None, sha256: str, partial: bool
    ) -> Snapshot:
        if Access(access) is Access.RULES:
            return Snapshot.of_tdmrep(self.body(sha256, Document.TDMREP), status, partial)
        if sha256:
            raise Disagreement(f"it names a tdmrep.json, though that was {access}")
        return Snapshot(Access(access), status=status)


def _as_stored(path: Path) -> bytes | None:
    """The bytes that have the file's hash, undoing what a copy does to line ends and the start."""
    body = path.read_bytes()
    for start in dict.fromkeys((body, body.removeprefix(codecs.BOM_UTF8))):
        unix = start.replace(b"\r\n", b"\n")
        for form in (start, unix, unix.replace(b"\n", b"\r\n")):
            if sha256(form).hexdigest() == path.stem:
                return form
    return None
