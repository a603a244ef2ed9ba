"""The labels of Content Signals and of each IETF vocabulary draft, and the purposes they mean."""

from collections.abc import Mapping

from .statements import AI_INPUT, AI_TRAIN, SEARCH, TDM

_ALL_USE = ("bots", "all")
# From the narrowest to the broadest. In one statement the narrowest that speaks decides, as in
# the drafts that had broad labels: "bots=n, train-ai=y" allows training.
_COVERING: dict[str, list[tuple[str, ...]]] = {
    SEARCH: [("search",)],
    AI_INPUT: [("ai-input", "ai-use", "ai-output", "inference"), ("tdm",), _ALL_USE],
    AI_TRAIN: [("ai-train", "train-ai"), ("ai",), ("tdm",), _ALL_USE],
    TDM: [("tdm",), _ALL_USE],
}
# These may be only a part of the purpose, so their no counts and their yes lifts no other no.
_PARTS: dict[str, tuple[str, ...]] = {AI_INPUT: ("ai",), AI_TRAIN: ("genai", "train-genai")}

LABELS = frozenset(
    label
    for purpose, tiers in _COVERING.items()
    for tier in (*tiers, _PARTS.get(purpose, ()))
    for label in tier
)
EARLY_LABELS = frozenset({"search", "ai-input", "ai-train", "train-ai"})
"""All that readings 1 and 2 knew."""


def by_purpose(said: Mapping[str, bool]) -> dict[str, bool]:
    """From the answers of one statement by label, to those by purpose."""
    answers = {}
    for purpose, tiers in _COVERING.items():
        spoken = ([said[label] for label in tier if label in said] for tier in tiers)
        found = next(filter(None, spoken), [])
        found += [said[label] for label in _PARTS.get(purpose, ()) if label in said]
        if found:
            answers[purpose] = all(found)
    return answers
