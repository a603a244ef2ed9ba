"""Pages whose media downloads still waited for their host when the spider closed."""

import logging
from contextlib import suppress

from scrapy import Request
from scrapy.crawler import Crawler

from .compat.engine import Engine
from .log import Report
from .requeue import unfiltered_once
from .words import counted


class Unfinished:
    """They go back to the scheduler, so that a job that is resumed gets their files.

    Nothing says which page a download is for, so all that are still being worked on go back.
    """

    def __init__(self, crawler: Crawler, engine: Engine, report: Report) -> None:
        self._crawler, self._engine, self._report = crawler, engine, report
        self.has_new_pages = True
        self._pages: set[Request] = set()
        self._downloads = 0

    def interrupted(self) -> None:
        self._downloads += 1
        self._report.count("interrupted")
        if not self.has_new_pages:
            return
        self.has_new_pages = False
        assert self._crawler.engine
        for page in self._engine.being_scraped() - self._pages:
            self._pages.add(page)
            with suppress(Exception):  # a middleware may have made its meta unfit to store
                self._crawler.engine.crawl(unfiltered_once(page.copy()))

    def close(self) -> None:
        if self._downloads:
            self._report.log(
                logging.WARNING,
                f"Failed {counted(self._downloads, 'download')} that bypassed the scheduler and"
                " still waited for a slow host. The scheduler has got back"
                f" {counted(len(self._pages), 'page')} that may have asked for them, to fetch again"
                " if the job is resumed.",
            )
