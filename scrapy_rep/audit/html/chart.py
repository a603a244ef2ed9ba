"""The geometry of a host's chart: a bar for each gap, and a line for the delay."""

from collections.abc import Iterable
from itertools import islice
from math import ceil
from typing import NamedTuple

from ..findings import Gap

MAX_BARS = 100
_FEWEST_PLACES = 10


class Bar(NamedTuple):
    kind: str
    height: float
    delay: float
    """Both are percentages of the chart's height."""


class Chart(NamedTuple):
    bars: list[Bar]
    places: int
    gaps_a_bar: int
    top: float
    """In seconds."""
    is_clipped: bool


def chart(gaps: Iterable[Gap], count: int) -> Chart:
    """Where a bar stands for several gaps it shows the worst, so that no short one is hidden."""
    each, rest, shown = ceil(count / MAX_BARS), iter(gaps), []
    while worst := min(islice(rest, each), key=_slack, default=None):
        shown.append(worst)
    lengths = sorted(gap.seconds for gap in shown)
    # The pause between two crawls would flatten all the rest.
    top = 2 * max(gap.delay for gap in shown) or _round_up(lengths[len(lengths) * 9 // 10])
    bars = [
        Bar(_kind(gap), round(min(max(gap.seconds / top, 0.01), 1) * 100, 1), gap.delay / top * 100)
        for gap in shown
    ]
    return Chart(bars, max(len(bars), _FEWEST_PLACES), each, top, lengths[-1] > top)


def _slack(gap: Gap) -> tuple[bool, float]:
    return not gap.delay, gap.seconds - gap.delay


def _kind(gap: Gap) -> str:
    return "free" if not gap.delay else "short" if gap.is_short else "kept"


def _round_up(seconds: float) -> float:
    steps = (digit * 10.0**power for power in range(-2, 9) for digit in (1, 2, 5))
    return next((step for step in steps if step >= seconds), seconds)
