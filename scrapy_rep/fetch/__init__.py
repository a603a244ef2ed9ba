"""Getting an origin's robots.txt."""
