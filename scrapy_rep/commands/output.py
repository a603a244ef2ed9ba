"""Printing for people, and the exit status."""

import io
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping

from scrapy.settings import Settings

from ..protocol.text import printable

CLEAN, FOUND, UNUSABLE = 0, 1, 2

_COLOURS = {"red": "31", "green": "32", "yellow": "33", "bold": "1", "dim": "2"}


class BadInput(Exception):
    """Ends the command with its message and status 2."""


def paint(text: str, colour: str) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"


def print_json(record: Mapping[str, object]) -> None:
    print(json.dumps(record))


def note(message: str) -> None:
    print(f"scrapy robots: {printable(message, 1000)}", file=sys.stderr)


def as_typed(address: str) -> str:
    """An argument for an error message. It is no valid URL, so a password could be anywhere."""
    return re.sub(r"^(\w+://|).*:.*@", r"\1", address)


def run_action(
    action: Callable[[list[str], Namespace, Settings], int],
    args: list[str],
    opts: Namespace,
    settings: Settings,
) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = action(args, opts, settings)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; keep Python from flushing again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FOUND
    except (BadInput, OSError) as error:
        note(f"error: {error}")
        return UNUSABLE
    except Exception as error:  # the project's settings, add-ons and spiders can raise anything
        if opts.pdb:
            raise
        note(f"error: {type(error).__name__}: {error}")
        return UNUSABLE
    return status
