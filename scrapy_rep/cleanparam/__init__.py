"""Moving a request to its clean URL or to the site's mirror, without losing its page."""
