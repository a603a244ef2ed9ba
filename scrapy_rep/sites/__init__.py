"""What is known about each origin: fetching, outcome, cache and the copy shared in Redis."""
