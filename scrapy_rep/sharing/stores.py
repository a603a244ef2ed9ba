"""Which stores a crawl's settings call for."""

from contextlib import suppress
from pathlib import Path
from time import monotonic

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object
from scrapy.utils.project import data_path

import scrapy_rep

from ..compat.engine import has_default_scheduler
from ..policy.settings import Policy
from .interface import Store
from .memory import MemoryStore
from .redis import RedisStore

IN_THIS_PROCESS = MemoryStore(monotonic)


def store_folder(store_dir: str) -> Path:
    """A relative path is inside the project's data folder, as ``HTTPCACHE_DIR`` is."""
    return Path(data_path(store_dir)).absolute()


def open_stores(settings: BaseSettings, policy: Policy) -> tuple[Store, Store | None]:
    """The one that does the sharing, and the one that keeps the history. They may be one."""
    shared: Store | None = None
    if policy.redis_url:
        shared = RedisStore(policy.redis_url)
    elif _has_our_redis_queue(settings):
        shared = RedisStore("", load_object("scrapy_redis.connection.from_settings")(settings))
    if not policy.store_dir:
        return shared or IN_THIS_PROCESS, None
    from .sqlite import SqliteStore

    folder = SqliteStore(store_folder(policy.store_dir))
    return shared or folder, folder


def _has_our_redis_queue(settings: BaseSettings) -> bool:
    with suppress(Exception):  # scrapy-redis reports it
        if settings["SCHEDULER_QUEUE_CLASS"] and not has_default_scheduler(settings):
            queue = load_object(settings["SCHEDULER_QUEUE_CLASS"])
            return issubclass(queue, scrapy_rep.RepRedisQueue)
    return False
