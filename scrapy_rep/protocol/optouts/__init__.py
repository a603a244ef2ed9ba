"""The ways of saying no to a use of a page. Each has a file here, and a row in ``sources.py``."""
