"""Starts the example site, a Redis and three workers, and shows who fetched what."""

import json
import os
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from serve import ROOT, Site

WORKERS = 3


def crawl(site: Site, folder: Path) -> None:
    environment = {**os.environ, "REDIS_URL": f"unix://{folder}/redis.sock"}
    command = [sys.executable, "-m", "scrapy.cmdline", "crawl", "distributed", "-L", "ERROR"]
    command += ["-a", f"url={site.origin}/"]
    outputs = [folder / f"{number}.jl" for number in range(WORKERS)]
    workers = [
        subprocess.Popen([*command, "-O", str(path)], cwd=ROOT.parent, env=environment)
        for path in outputs
    ]
    if any([worker.wait() for worker in workers]):  # noqa: C419 (each is to be waited for)
        sys.exit("A worker failed")
    for number, path in enumerate(outputs, 1):
        items = map(json.loads, path.read_text().splitlines())
        pages = [item["url"].removeprefix(site.origin) for item in items if "marks" in item]
        print(f"worker {number}: {' '.join(pages) or 'nothing'}")


def main() -> None:
    if not (program := shutil.which("redis-server")):
        sys.exit("redis-server is not on the PATH. On Debian: apt-get install redis-server")
    with TemporaryDirectory() as folder, Site(0) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        command = [program, "--port", "0", "--unixsocket", f"{folder}/redis.sock", "--save", ""]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as redis:
            try:
                if not any(b"ready to accept" in line.lower() for line in redis.stdout or ()):
                    sys.exit("redis-server did not start")
                crawl(site, Path(folder))
            finally:
                redis.kill()
        site.shutdown()
    paths = [path for _, path in site.visits]
    shortest = min(later - earlier for (earlier, _), (later, _) in pairwise(site.visits))
    print(
        f"The site saw {paths.count('/robots.txt')} request for robots.txt and"
        f" {len(paths) - paths.count('/robots.txt')} for pages, at least {shortest:.3f} s apart."
    )


if __name__ == "__main__":
    main()
