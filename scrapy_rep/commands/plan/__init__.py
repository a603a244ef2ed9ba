"""``scrapy robots plan``: what a crawl of these URLs would fetch, and how long it would take."""

import os
import sqlite3
import sys
from argparse import Namespace
from contextlib import closing
from io import BufferedReader

from scrapy.crawler import Crawler
from scrapy.settings import Settings

from ...policy.snapshot import Snapshot
from ...runtime import Runtime
from ...words import counted
from ..lines import entries
from ..output import CLEAN, FOUND, UNUSABLE, BadInput, Progress, note
from .job import MAX_FAULTS_LISTED, Job
from .printing import print_records, print_table
from .session import Session
from .survey import Survey

_SHOWN_EVERY = 256


def run(args: list[str], opts: Namespace, settings: Settings) -> int:
    session, sitemaps = Session(settings, opts), opts.sitemap or []
    for address in sitemaps:
        session.resolve(address)
    file = _read_file(session, opts.file) if opts.file else None
    job = Job(session, Progress(), takes_paths=bool(file))

    async def survey(crawler: Crawler, runtime: Runtime) -> None:
        await Survey(job, crawler, runtime, file).make(sitemaps, session.drops_duplicates)

    try:
        with closing(job.spool), closing(job.progress):
            _add_arguments(job, args)
            if not args and not sitemaps:
                _add_standard_input(job)
            if job.sites or sitemaps:
                session.run(survey)
    except sqlite3.OperationalError as error:
        raise BadInput(f"cannot keep the URLs in a temporary file: {error}; see TMPDIR") from None
    if not job.spool.size and (job.faults or sitemaps):
        raise BadInput("no URL was found")
    if not job.spool.size:
        raise BadInput("plan needs URLs, as arguments or on standard input, or --sitemap URL")

    sites = list(job.sites.values())
    if opts.json:
        print_records(sites, job.faults)
    else:
        print_table(sites)
    sys.stdout.flush()
    if unread := sum(site.lacks_tdmrep for site in sites):
        why = "because of --file" if file else "closed until Visit-time"
        note(f"tdmrep.json is not read for {counted(unread, 'site')} ({why}), and may refuse more")
    if job.faults:
        listed = f"; the first {MAX_FAULTS_LISTED} are named" * (job.faults > MAX_FAULTS_LISTED)
        note(f"the plan is incomplete: {counted(job.faults, 'fault')} in the input{listed}")
        return UNUSABLE
    return FOUND if any(site.refused for site in sites) else CLEAN


def _read_file(session: Session, path: str) -> Snapshot:
    answer = session.read(path)
    if answer.cut_at:
        note("the file is larger than REP_MAX_SIZE; the rest is not read")
    return Snapshot.of(answer)


def _add_arguments(job: Job, args: list[str]) -> None:
    for address in args:
        try:
            job.add(job.completed(address))
        except BadInput as error:
            if os.path.isfile(address):
                raise BadInput(f"{error}; to read that file, put < before its name") from None
            raise


def _add_standard_input(job: Job) -> None:
    if sys.stdin is None or sys.stdin.isatty():
        return
    assert isinstance(sys.stdin.buffer, BufferedReader)
    for entry in entries(sys.stdin.buffer):
        if not job.spool.size % _SHOWN_EVERY:
            job.progress.show(f"Read: URLs {job.spool.size:,}, sites {len(job.sites):,}")
        job.add_entry(entry._replace(text=job.completed(entry.text)), "standard input")
