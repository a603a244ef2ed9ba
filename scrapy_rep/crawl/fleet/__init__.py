"""A queue for scrapy-redis. ``queue.py`` takes requests in, and ``worker.py`` gives them out."""
