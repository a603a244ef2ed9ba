from collections.abc import AsyncIterator, Iterator
from typing import Any

import scrapy
from scrapy.http import Response, TextResponse
from twisted.python.failure import Failure

import scrapy_rep

MARKS = ("noindex", "nofollow", "nosnippet", "noarchive")


class DefaultsSpider(scrapy.Spider):
    """Crawls the example site with the project's settings."""

    name = "defaults"
    url = "http://127.0.0.1:8000/"

    async def start(self) -> AsyncIterator[scrapy.Request]:
        yield scrapy.Request(self.url, errback=self.failed)

    def parse(self, response: Response) -> Iterator[Any]:
        marks = scrapy_rep.directives(response)
        yield {"url": response.url, "marks": [mark for mark in MARKS if getattr(marks, mark)]}
        if isinstance(response, TextResponse):
            for link in response.css("a::attr(href)").getall():
                if response.urljoin(link).startswith(response.urljoin("/")):
                    yield response.follow(link, errback=self.failed)

    def failed(self, failure: Failure) -> Iterator[Any]:
        error = failure.value
        if isinstance(error, scrapy_rep.ForbiddenByRobots):
            url = failure.request.url  # type: ignore[attr-defined]
            yield {"url": url, "refused": error.reason, "line": error.verdict.line}
        else:
            self.logger.warning("%r", error)
