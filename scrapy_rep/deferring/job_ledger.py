"""What a ``JOBDIR`` remembers of its sites from run to run."""

import json
import logging
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path

from ..log import Report


def _digest(origin: str) -> int:
    return int.from_bytes(blake2b(origin.encode(), digest_size=6).digest(), "big")


class JobLedger:
    def __init__(self, jobdir: str | None, report: Report) -> None:
        self._path = Path(jobdir, "scrapy-rep-sites.v1.json") if jobdir else None
        self._report = report
        self._runs: dict[str, int] = {}
        self._had_rules: set[int] = set()
        self._gave_pages: set[int] = set()
        try:
            if self._path:
                stored = json.loads(self._path.read_text())
                self._runs = {str(origin): int(runs) for origin, runs in stored["runs"].items()}
                self._had_rules = set(stored["had_rules"])
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"Cannot read {self._path} ({error}), so the count of deferrals starts anew."
            report.log(logging.WARNING, message)

    def runs(self, origin: str) -> int:
        return self._runs.get(origin, 0)

    def had_rules(self, origin: str) -> bool:
        return _digest(origin) in self._had_rules

    def gave_rules(self, origin: str) -> None:
        self._had_rules.add(_digest(origin))

    def gave_page(self, origin: str) -> None:
        self._gave_pages.add(_digest(origin))
        self._runs.pop(origin, None)

    def end_run(self, put_off: Iterable[str]) -> None:
        for origin in put_off:
            if _digest(origin) not in self._gave_pages:
                self._runs[origin] = self.runs(origin) + 1

    def save(self) -> None:
        if not self._path:
            return
        unfinished = self._path.with_suffix(".partial")
        try:
            unfinished.write_text(json.dumps({"runs": self._runs, "had_rules": [*self._had_rules]}))
            unfinished.replace(self._path)
        except OSError as error:
            self._report.log(logging.WARNING, f"Cannot write {self._path}: {error}")
