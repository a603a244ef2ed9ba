"""Getting a request past the dupefilter once.

A plain ``dont_filter=True`` would stay on it, and be inherited by its redirects.
"""

from scrapy import Request

_FILTER_AGAIN = "_rep_filter_again"


def unfiltered_once(request: Request) -> Request:
    if not request.dont_filter:
        request.dont_filter = True
        request.meta[_FILTER_AGAIN] = True
    return request


def filter_again(request: Request) -> None:
    if request.meta.pop(_FILTER_AGAIN, False):
        request.dont_filter = False
