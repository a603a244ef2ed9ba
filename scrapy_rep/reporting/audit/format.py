"""Version 1 of the audit trail's layout. ``docs/audit.md`` describes it."""

from pathlib import Path

VERSION = 1
BYPASS = "bypass"

FIRST_READING, READING = 1, 2
"""How files were read. A change that gives any file another verdict needs the next number."""

UNWRITTEN_SETTINGS: dict[str, object] = {
    "ROBOTSTXT_OBEY": True,
    "REP_MODE": "first-match",
    "REP_NOINDEX": "refuse",
    "REP_CLEAN_PARAM": True,
    "REP_CLEAN_PARAM_KEEP": (),
    "REP_CRAWL_DELAY": True,
    "REP_MAX_DELAY": 300,
    "REP_ON_EXCESS_DELAY": "refuse",
    "REP_VISIT_TIME": "wait",
    "REP_MAX_VISIT_WAIT": 3600,
    "REP_ON_UNAUTHORIZED": "refuse",
    "REP_ON_UNREACHABLE": "refuse",
    "REP_INFER_CASE": True,
    "REP_PREFER_HOST": False,
    "REP_PURPOSE": None,
    "REP_DRY_RUN": False,
}
"""The settings that a decision depends on, each with the value that a record leaves out.

These values are part of the format. They must stay as they are when a default changes.
"""


def files_folder(root: Path) -> Path:
    return root / "robots"


def file_path(root: Path, sha256: str) -> Path:
    return files_folder(root) / f"{sha256}.txt"
