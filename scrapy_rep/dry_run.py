"""In a dry run, what the project did before it had this plugin."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.robotstxt import RobotParser
from scrapy.utils.misc import build_from_crawler, load_object

from .addon import Addon, is_chosen
from .compat.engine import stats_of
from .fetch.site import Site
from .policy.outcome import Answer
from .policy.settings import Policy


class ProjectRobots:
    """Scrapy's own robots.txt check with the project's parser, on the file that we fetched."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        settings, addon = crawler.settings, crawler.get_addon(Addon)
        self._obeyed = settings.getbool("ROBOTSTXT_OBEY") and is_chosen(settings, "ROBOTSTXT_OBEY")
        if addon and addon._built_in_disabled:
            self._obeyed = False

    def parse(self, policy: Policy, answer: Answer) -> RobotParser | None:
        """Like Scrapy, read the body whatever its status, and allow all after an error."""
        if not (self._obeyed and policy.dry_run) or answer.error:
            return None
        parser = load_object(self._crawler.settings["ROBOTSTXT_PARSER"])
        built: RobotParser = build_from_crawler(parser, self._crawler, answer.body)
        return built

    def check(self, site: Site, request: Request) -> None:
        if not site.project_parser or request.meta.get("dont_obey_robotstxt"):
            return
        settings = self._crawler.settings
        header = request.headers.get(b"User-Agent", settings["USER_AGENT"])
        if not site.project_parser.allowed(
            request.url, settings["ROBOTSTXT_USER_AGENT"] or header or ""
        ):
            stats_of(self._crawler).inc_value("robotstxt/forbidden")
            raise IgnoreRequest("Forbidden by robots.txt")
