"""The delays that the project sets for itself, read as Scrapy's downloader reads them."""

from scrapy.crawler import Crawler
from scrapy.settings import default_settings

from ..pacing.forecast import SlotDelay

_FLAG, _SIZE = "RANDOMIZE_DOWNLOAD_DELAY", "DOWNLOAD_DELAY_JITTER"
_FLAG_MEANS = 0.5
_HAS_SIZE = hasattr(default_settings, _SIZE)  # from Scrapy 2.19
_ATTRIBUTE_IS_A_SETTING = hasattr(Crawler, "_apply_deprecated_spider_attr")


class SlotDelays:
    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        self._slots = settings.getdict("DOWNLOAD_SLOTS")
        self._delay = settings.getfloat("DOWNLOAD_DELAY")
        if not _ATTRIBUTE_IS_A_SETTING:
            self._delay = getattr(crawler.spider, "download_delay", self._delay)
        if _HAS_SIZE and (settings.getpriority(_SIZE) or 0) >= (settings.getpriority(_FLAG) or 0):
            self._jitter = settings.getfloat(_SIZE)
        else:
            self._jitter = _FLAG_MEANS * settings.getbool(_FLAG)

    def of(self, host: str) -> SlotDelay:
        slot, jitter = self._slots.get(host, {}), self._jitter
        if _HAS_SIZE and "jitter" in slot:
            jitter = float(slot["jitter"])
        elif "randomize_delay" in slot:
            jitter = _FLAG_MEANS * bool(slot["randomize_delay"])
        return SlotDelay(float(slot.get("delay", self._delay)), jitter)
