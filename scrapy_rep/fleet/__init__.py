"""A queue for scrapy-redis. ``queue.py`` faces its scheduler, and ``worker.py`` does the work."""
