"""Signals that scrapy-rep sends."""

request_refused = object()
"""A request was refused. Arguments: ``request``, ``spider``, ``reason`` and ``verdict``."""
