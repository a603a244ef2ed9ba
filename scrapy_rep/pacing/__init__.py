"""When each request may go. No I/O and no clock: events and the time come in."""
