"""When a host's next request may go: the floor, and the hold in the queue."""
