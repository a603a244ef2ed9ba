"""The group for ``__usage_ai-training``, of draft-kelley-aipref-training-preference-signal."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .statements import AI_TRAIN, ROBOTS_TXT, Statement

if TYPE_CHECKING:
    from .sources import Files

TOKEN = "__usage_ai-training"

_LOOKS_LIKE_IT = re.compile(r"[_-]*usage[ _-]*ai[ _-]*train(?:ing)?").fullmatch


def is_near_miss(name: str) -> bool:
    return name != TOKEN and bool(_LOOKS_LIKE_IT(name))


def read_group(files: "Files", path: str) -> Iterator[Statement]:
    if rules := files.rules.training:
        found = rules.verdict_at(rules.prepared(path))
        if found.rule:
            yield Statement(
                AI_TRAIN, found.allowed, ROBOTS_TXT, found.rule, found.line, found.group
            )
