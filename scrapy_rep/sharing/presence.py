"""Tells at once that a worker on this machine has died: the system drops its lock on a file."""

import sys
from contextlib import suppress
from pathlib import Path
from time import time
from typing import BinaryIO

_SWEPT_AFTER = 3600.0


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        raise OSError("a lease has to run out here")
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class Presence:
    """In any doubt a worker counts as alive, and its leases run out by themselves."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, BinaryIO | None] = {}

    def announce(self, worker: str) -> None:
        if worker in self._files or not worker.isalnum():
            return
        self._files[worker] = None
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            # It gets its name only once it is locked.
            unnamed = self._folder / f"{worker}.new"
            file = self._files[worker] = unnamed.open("wb")
            _lock(file)
            unnamed.rename(self._folder / worker)
            for path in self._folder.iterdir():
                if path.stat().st_mtime < time() - _SWEPT_AFTER and self._is_free(path):
                    path.unlink()

    def has_died(self, worker: str) -> bool:
        return worker.isalnum() and self._is_free(self._folder / worker)

    @staticmethod
    def _is_free(path: Path) -> bool:
        with suppress(OSError), path.open("rb") as file:
            _lock(file)
            return True
        return False

    def close(self) -> None:
        for worker, file in self._files.items():
            with suppress(OSError):
                (self._folder / worker).unlink()
            if file:
                file.close()
        self._files.clear()
