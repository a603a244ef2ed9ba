"""The Scrapy components, and all that needs a running crawl."""
