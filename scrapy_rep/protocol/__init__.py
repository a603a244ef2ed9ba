"""robots.txt as values. Nothing here does I/O, reads a clock or imports Scrapy."""
