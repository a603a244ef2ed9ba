"""The tallies of a crawl, and the lines that end its log."""

from collections import Counter

MAX_TALLIED = 1000
_LISTED = 5


class Tally:
    """Counts by name in bounded memory.

    When it is full the rarer half goes, so the frequent names stay, with counts that may be low.
    """

    def __init__(self) -> None:
        self.total = 0
        self._counts: Counter[str] = Counter()

    def add(self, name: str) -> None:
        if len(self._counts) >= MAX_TALLIED and name not in self._counts:
            self._counts = Counter(dict(self._counts.most_common(MAX_TALLIED // 2)))
        self._counts[name] += 1
        self.total += 1

    def top(self, most: int = _LISTED) -> list[str]:
        return [f"{count} {name}" for name, count in self._counts.most_common(most)]


class Summary:
    """What was done, or in a dry run what would have been."""

    def __init__(self, dry_run: bool) -> None:
        self._dry_run = dry_run
        self.reasons = Tally()
        self.sites = Tally()
        self.rules = Tally()
        self.slowed = Tally()
        self.conflicts = Tally()
        self.counts: Counter[str] = Counter()

    def text(self) -> str | None:
        """None where there is nothing to say."""
        lines = []
        if self.reasons.total:
            lines += [
                f"refused {self.reasons.total} requests: {', '.join(self.reasons.top(10))}",
                f"  by site: {', '.join(self.sites.top())}",
                *(f"  by rule: {rule}" for rule in self.rules.top()),
            ]
        for step, what in (("clean_param", "cleaned"), ("host", "moved to a mirror")):
            if rewritten := self.counts[f"{step}/rewritten"]:
                merged = (
                    "" if self._dry_run else f", {self.counts[f'{step}/merged']} of them merged"
                )
                lines.append(f"{what}: {rewritten} URLs{merged}")
        if self.slowed.total:
            lines.append(f"slowed {self.slowed.total} requests: {', '.join(self.slowed.top())}")
        if pauses := self.counts["paused"]:
            lines.append(f"paused {pauses} times for Retry-After")
        items, requests = self.counts["page/dropped_items"], self.counts["page/dropped_requests"]
        if items or requests:
            lines.append(f"dropped {items} items of noindex and {requests} links of nofollow pages")
        if self.conflicts.total:
            lines.append(
                f'mode conflicts: {self.conflicts.total} requests that REP_MODE = "cautious" would'
                f" refuse: {', '.join(self.conflicts.top())}"
            )
        if not lines:
            return None
        title = (
            "robots.txt dry run; enforcing would have" if self._dry_run else "robots.txt summary"
        )
        return "\n  ".join([title + ":", *lines])
