"""The Scrapy components, and all that needs a running crawl."""

import sys

# A JOBDIR may hold pickles of our public classes under the modules that they were first in.
for _old in ("_directives", "_errors", "engine", "engine.lines", "engine.rules"):
    sys.modules.setdefault(f"scrapy_rep.{_old}", sys.modules["scrapy_rep"])
