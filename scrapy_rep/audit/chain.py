"""One crawl's hash chain, which runs through its two files, as it is written."""

import json
from collections.abc import Mapping
from hashlib import sha256
from io import FileIO
from pathlib import Path

from .format import HASH_KEY, CrawlFiles


class Chain:
    """Nothing is buffered: a record is with the operating system when :meth:`append` returns.

    Until the chain is sealed a third file names its last record. A killed crawl leaves that file
    behind, and so can be told from one whose tail was cut off.
    """

    def __init__(self, root: Path, crawl: str) -> None:
        self.length = 0
        self.last_hash: str | None = None
        self._paths = CrawlFiles.of(root, crawl)
        self._head = FileIO(self._paths.head, "x")
        self._decisions = FileIO(self._paths.decisions, "x")
        self._events = FileIO(self._paths.events, "x")

    def append(self, record: Mapping[str, object]) -> int:
        """Return the record's number."""
        text = json.dumps({**record, "seq": self.length + 1, "prev": self.last_hash})[:-1]
        digest = sha256(text.encode()).hexdigest()
        file = self._events if "event" in record else self._decisions
        _write(file, f'{text}{HASH_KEY}{digest}"}}\n')
        self.length, self.last_hash = self.length + 1, digest
        self._head.seek(0)
        _write(self._head, f"{self.length} {digest}\n")
        return self.length

    def close(self, *, is_sealed: bool) -> None:
        for file in (self._head, self._decisions, self._events):
            file.close()
        if is_sealed:
            self._paths.head.unlink(missing_ok=True)


def _write(file: FileIO, text: str) -> None:
    rest = text.encode()
    while rest:
        rest = rest[file.write(rest) :]
