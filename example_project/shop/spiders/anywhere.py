from typing import Any

from . import defaults


class AnywhereSpider(defaults.DefaultsSpider):
    """Crawls a little of any site: ``scrapy crawl anywhere -a url=https://...``"""

    name = "anywhere"
    custom_settings = {"CLOSESPIDER_PAGECOUNT": 20, "AUTOTHROTTLE_START_DELAY": 1}

    def __init__(self, url: str = "", **kwargs: Any) -> None:
        if not url.startswith(("http://", "https://")):
            raise ValueError("Give a start URL: scrapy crawl anywhere -a url=https://...")
        super().__init__(url=url, **kwargs)
