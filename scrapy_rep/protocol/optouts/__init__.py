"""The ways of saying no to a use of a page. ``sources.py`` lists them all."""
