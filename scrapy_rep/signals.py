"""Signals that scrapy-rep sends."""

request_refused = object()
"""A request was refused. Arguments: ``request``, ``spider``, ``reason`` and ``verdict``."""

robots_changed = object()
"""A refresh has brought other rules for our robot. Arguments: ``origin``, ``old`` and ``new``."""
