"""What the plugin adds to a whole crawl."""

import re
import shutil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from .server import FREE, serving
from .worker import ADD_ON, NO_NETWORK, run

SETUPS: dict[str, dict[str, Any]] = {
    "no robots handling": {},
    "scrapy-rep": ADD_ON,
    "Scrapy's middleware": {"ROBOTSTXT_OBEY": True},
}
PAIRS = 15
MARKS = [10_000, 20_000, 40_000, 70_000, 100_000]


def instructions(settings: dict[str, Any], origin: str, pages: int) -> int:
    with TemporaryDirectory() as folder:
        counts = Path(folder, "counts")
        valgrind = ["env", "PYTHONHASHSEED=0", "valgrind", "--tool=cachegrind", "--cache-sim=no"]
        valgrind += [f"--cachegrind-out-file={counts}", f"--log-file={folder}/log"]
        assert run("pages", settings, valgrind, free=origin, pages=pages)
        return int(re.findall(r"summary: (\d+)", counts.read_text())[0])


def cpu_per_page() -> None:
    """The callback parses nothing, so the plugin's share is as large as it can be."""
    with serving() as (port, _):
        origin = f"http://{FREE}:{port}"
        if shutil.which("valgrind"):
            unit = "thousand instructions a page (1,200 pages less 200)"
            costs = {
                name: (instructions(setup, origin, 1200) - instructions(setup, origin, 200)) / 1e6
                for name, setup in SETUPS.items()
            }
        else:
            unit = f"ms of CPU a page (median of {PAIRS} runs in turn; valgrind would be exact)"
            runs = [
                [run("pages", setup, free=origin, pages=1000)["cpu"] for setup in SETUPS.values()]
                for _ in range(PAIRS)
            ]
            costs = dict(zip(SETUPS, map(median, zip(*runs, strict=True)), strict=True))
    for name, cost in costs.items():
        print(f"{name:20}{cost:9.2f} {unit}, {cost / costs['no robots handling'] - 1:+.1%}")


def memory_over_origins() -> None:
    print(f"{'MB after origins:':20}" + "".join(f"{mark:>9,}" for mark in MARKS))
    for name in ("scrapy-rep", "Scrapy's middleware"):
        settings = {**SETUPS[name], **NO_NETWORK}
        settings["CONCURRENT_ITEMS"] = 1  # only to get there sooner
        sizes = run("origins", settings, marks=MARKS)
        print(f"{name:20}" + "".join(f"{sizes[str(mark)] / 1e6:9.0f}" for mark in MARKS))
