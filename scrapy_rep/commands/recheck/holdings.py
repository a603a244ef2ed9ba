"""The URLs that a trail's crawls fetched, and their sites' files of today. Both stay on disk."""

import json
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ...audit.findings import How, Record, Witness
from ...audit.scratch import scratch
from ...audit.sites import site_of
from ...policy.judgement import Judged, is_robots_txt, needs_tdmrep
from ...policy.outcome import Answer
from ...policy.settings import Policy
from ...policy.snapshot import Snapshot
from ...protocol.rules import Verdict
from ..project import Fetched

_SCHEMA = """
CREATE TABLE pages (origin, url, robot, policy, was_refused);
CREATE TABLE noes (url, purpose, source, rule, PRIMARY KEY (url, purpose));
CREATE TABLE withheld (url PRIMARY KEY);
CREATE TABLE files (origin PRIMARY KEY, answers);
"""


class Held(NamedTuple):
    url: str
    robot: str
    policy: Policy
    was_refused: bool
    """Then too, as in a dry run."""


class Holdings(Witness):
    """*adapted* gives the policy to judge by today, for that of the crawl if it is known."""

    def __init__(self, adapted: Callable[[Policy | None], Policy]) -> None:
        self._database = scratch(_SCHEMA)
        self._adapted = adapted
        self._numbers: dict[Policy | None, int] = {}
        self._policies: list[Policy] = []
        self.exempt = 0

    def obtained(self, url: str, robot: str, judged: Judged | None, how: How) -> None:
        decision = judged.decision if judged else None
        if not decision and how is not How.STRAY:
            self.exempt += 1
            return
        if is_robots_txt(url):
            return
        policy = judged.policy if judged else None
        if policy not in self._numbers:
            self._numbers[policy] = len(self._policies)
            self._policies.append(self._adapted(policy))
        # As JSON, since SQLite takes no lone surrogate.
        row = (site_of(url)[0], json.dumps(url), json.dumps(robot), self._numbers[policy])
        was_refused = bool(decision and decision.reason)
        self._database.execute("INSERT INTO pages VALUES (?, ?, ?, ?, ?)", (*row, was_refused))

    def decided(self, record: Record, judged: Judged) -> None:
        if judged.page and not judged.policy.dry_run:
            self._database.execute("REPLACE INTO withheld VALUES (?)", [json.dumps(record["url"])])

    def happened(self, record: Record) -> None:
        for purpose, said in record["signals"].items() if record["event"] == "page" else ():
            if not said["allowed"]:
                row = map(json.dumps, (record["url"], purpose, said["source"], said["rule"]))
                self._database.execute("REPLACE INTO noes VALUES (?, ?, ?, ?)", list(row))

    def no_on_page(self, url: str, purpose: str) -> Verdict | None:
        """What the page itself said when it was fetched, unless the crawl discarded it."""
        query = (
            "SELECT source, rule FROM noes WHERE url = :url AND purpose = :purpose"
            " AND NOT EXISTS (SELECT 1 FROM withheld WHERE url = :url)"
        )
        values = {"url": json.dumps(url), "purpose": json.dumps(purpose)}
        if not (row := self._database.execute(query, values).fetchone()):
            return None
        return Verdict(False, rule=str(json.loads(row[1])), source=str(json.loads(row[0])))

    def origins(self) -> dict[str, Policy]:
        """Each with a policy to fetch its files by: one that needs tdmrep.json, if any does."""
        self._database.execute("CREATE INDEX in_order ON pages (origin, url)")
        found: dict[str, Policy] = {}
        query = "SELECT origin, policy, min(robot) FROM pages GROUP BY origin, policy"
        for origin, number, robot in self._database.execute(query):
            if needs_tdmrep(policy := self._policies[number]):
                found[origin] = replace(policy, robot_name=policy.robot_name or json.loads(robot))
            found.setdefault(origin, policy)
        return dict(sorted(found.items()))

    def pages(self, origin: str) -> Iterator[Held]:
        """In the order of their URLs."""
        query = "SELECT url, robot, policy, was_refused FROM pages WHERE origin = ? ORDER BY url"
        for url, robot, number, was_refused in self._database.execute(query, (origin,)):
            yield Held(
                json.loads(url), json.loads(robot), self._policies[number], bool(was_refused)
            )

    def keep(self, origin: str, fetched: Fetched) -> None:
        """Judging here would stall the other fetches. An error is kept in words."""
        answers = [it and (replace(it, error=None), it.error and it.story) for it in fetched]
        self._database.execute("INSERT INTO files VALUES (?, ?)", (origin, pickle.dumps(answers)))

    def files(self, origin: str) -> tuple[Snapshot, Snapshot | None]:
        query = "SELECT answers FROM files WHERE origin = ?"
        robots, tdmrep = pickle.loads(self._database.execute(query, (origin,)).fetchone()[0])
        return _snapshot(*robots), _snapshot(*tdmrep) if tdmrep else None

    def close(self) -> None:
        self._database.close()


def _snapshot(answer: Answer, failure: str | None) -> Snapshot:
    snapshot = Snapshot.of(answer)
    return replace(snapshot, story=failure) if failure else snapshot
