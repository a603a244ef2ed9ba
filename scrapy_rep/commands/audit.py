"""``scrapy robots audit``: summarise a trail and judge it again."""

from argparse import Namespace
from pathlib import Path

from scrapy.settings import Settings

from ..protocol.text import printable
from ..reporting.audit.checker import TrailChecker, UnreadableTrail
from ..reporting.words import counted
from .output import CLEAN, FOUND, BadInput, paint, print_json

MAX_PROBLEMS_LISTED = 100


def run(args: list[str], opts: Namespace, settings: Settings) -> int:
    if len(args) != 1:
        raise BadInput("audit needs one folder")
    checker = TrailChecker(Path(args[0]))
    listed, total = [], 0
    try:
        for problem in checker.problems():
            total += 1
            if total <= MAX_PROBLEMS_LISTED:
                listed.append(problem)
    except UnreadableTrail as error:
        raise BadInput(error) from None

    if opts.json:
        print_json(
            {
                "records": checker.records,
                "sites": checker.by_site,
                "problem_count": total,
                "problems": [problem._asdict() for problem in listed],
                "unfinished": checker.torn,
            }
        )
        return FOUND if total else CLEAN

    width = max(map(len, checker.by_site), default=0)
    for site, outcomes in sorted(checker.by_site.items()):
        for row, (outcome, count) in enumerate(outcomes.most_common()):
            print(f"{'' if row else site:<{width}}  {count:>9}  {outcome}")
    for where in checker.torn:
        print(f"{printable(where, 1000)}: an unfinished last record is left out")
    for problem in listed:
        print(paint(f"{printable(problem.where, 1000)}:", "bold"), problem.message)
    records = counted(checker.records, "record")
    if total:
        shown = f"; the first {len(listed)} are listed" if total > len(listed) else ""
        print(paint(f"{records}, {counted(total, 'problem')}{shown}", "red"))
    else:
        print(paint(f"{records}; all agree with the stored files", "green"))
    return FOUND if total else CLEAN
