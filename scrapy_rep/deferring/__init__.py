"""Putting off. ``deferrals.py`` decides, and a keeper holds the requests: a job's or a fleet's."""
