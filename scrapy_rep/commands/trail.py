"""Going through an audit trail, for the commands that take one."""

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from ..audit.checker import TrailChecker
from ..audit.findings import Problem, UnreadableTrail, Witness
from .output import BadInput, Progress

MAX_PROBLEMS_LISTED = 100


class Checked(NamedTuple):
    checker: TrailChecker
    listed: list[Problem]
    problems: int


@contextmanager
def checked(
    action: str, args: list[str], opts: Namespace, witness: Witness | None = None
) -> Iterator[Checked]:
    if len(args) != 1:
        raise BadInput(f"{action} needs one folder")
    hashes = [digest.strip().lower() for digest in opts.hash or ()]
    if not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in hashes):
        raise BadInput("--hash takes the 64 hexadecimal digits from a crawl's last log line")
    listed, total = [], 0
    with closing(TrailChecker(Path(args[0]), witness, hashes)) as checker:
        with closing(Progress()) as progress:
            checker.on_progress = lambda count: progress.show(f"Checked {count:,} records")
            try:
                for problem in checker.problems():
                    total += 1
                    if total <= MAX_PROBLEMS_LISTED:
                        listed.append(problem)
            except UnreadableTrail as error:
                raise BadInput(error) from None
        yield Checked(checker, listed, total)
