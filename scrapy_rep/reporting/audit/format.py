"""Version 1 of the audit trail's layout. ``docs/audit.md`` describes it."""

from pathlib import Path

VERSION = 1
BYPASS = "bypass"

JUDGING_SETTINGS = (
    "ROBOTSTXT_OBEY",
    "REP_MODE",
    "REP_NOINDEX",
    "REP_CLEAN_PARAM",
    "REP_CLEAN_PARAM_KEEP",
    "REP_CRAWL_DELAY",
    "REP_MAX_DELAY",
    "REP_ON_EXCESS_DELAY",
    "REP_VISIT_TIME",
    "REP_MAX_VISIT_WAIT",
    "REP_ON_UNAUTHORIZED",
    "REP_ON_UNREACHABLE",
    "REP_INFER_CASE",
    "REP_PREFER_HOST",
    "REP_PURPOSE",
    "REP_DRY_RUN",
)
"""The settings that a decision depends on. Each record holds those that are not the default."""


def files_folder(root: Path) -> Path:
    return root / "robots"


def file_path(root: Path, sha256: str) -> Path:
    return files_folder(root) / f"{sha256}.txt"
