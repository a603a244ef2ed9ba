"""Tells each robot once that a site has other rules for it, whichever crawl fetched them."""

from contextlib import suppress
from hashlib import sha256

from scrapy.crawler import Crawler

from ..policy.changes import change_for, digest
from ..policy.judgement import Judged
from ..policy.outcome import Answer, Document
from ..policy.snapshot import Access, Snapshot
from ..policy.targets import Target
from ..sharing import copies
from ..sharing.interface import Get, Put, Unavailable
from ..sharing.link import Sharing
from ..signals import robots_changed
from ..targets import Targets
from .site import Site


class Changes:
    """A lasting store has the version that each robot saw last, and those that were replaced."""

    def __init__(self, crawler: Crawler, sharing: Sharing, targets: Targets) -> None:
        self._crawler, self._sharing, self._targets = crawler, sharing, targets

    async def seen_before(self, target: Target, answer: Answer) -> Answer | None:
        """Note that this robot has seen *answer*. Return the version before, if that is another."""
        sharing, policy = self._sharing, target.policy
        if not sharing.is_remote or answer.outcome not in copies.SHARED or answer.replayed:
            return None
        name = getattr(self._crawler.spider, "name", ""), self._targets.robot(None, policy)
        key = f"seen:{sha256(ascii(name).encode()).hexdigest()[:12]}:{target.origin}"
        version = digest(copies.body_of(answer))
        with suppress(Unavailable):
            seen, _ = await sharing.ask(Get(key), Put(key, copies.KEPT_FOR, version.encode()))
            if seen and isinstance(seen[0], bytes) and seen[0] != version.encode():
                [old] = await sharing.ask(Get(f"was:{seen[0].decode('latin-1')[:64]}"))
                if old:
                    return copies.decode(old[0], old[1], Document.ROBOTS, policy.max_size)
        return None

    def tell(self, site: Site, before: Snapshot, now: Judged) -> None:
        assert now.snapshot
        old, new = before.robots, now.snapshot.robots
        are_answers = {before.access, now.snapshot.access} <= {Access.RULES, Access.ABSENT}
        if not are_answers or before.sha256 == now.snapshot.sha256:
            return
        if change := change_for(old, new, now.robot, now.policy):
            site.report.changed(change)
            send = self._crawler.signals.send_catch_log
            send(robots_changed, origin=site.origin, old=old, new=new)
