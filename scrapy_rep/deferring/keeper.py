"""Where requests that are put off stay, and what is remembered of their sites between runs."""

from collections import Counter
from typing import NamedTuple, Protocol

from ..driver import RequestTicket

REASON = "rep_deferred"
"""For which the spider closes."""


class PutOff(NamedTuple):
    why: str
    opens_at: float | None


Waiting = tuple[Counter[str], dict[str, PutOff]]
"""For each origin, how many requests are put off, and why."""


class Keeper(Protocol):
    place: str

    def runs(self, origin: str) -> int:
        """The runs in a row that put it off with no page fetched."""

    def had_rules(self, origin: str) -> bool: ...

    def gave_rules(self, origin: str) -> None: ...

    def gave_page(self, origin: str) -> None: ...

    def can_store(self, ticket: RequestTicket) -> bool: ...

    def put_off(self, ticket: RequestTicket, seconds: float, why: PutOff) -> None: ...

    def pass_on(self, ticket: RequestTicket) -> bool:
        """Leave a site to other workers, if there are any that have not failed it too."""

    def holds(self, origin: str) -> bool: ...

    def waiting(self) -> Waiting: ...
