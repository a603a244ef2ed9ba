"""Benchmarks: ``make bench``. Each figure is a ratio between things measured in one run."""
