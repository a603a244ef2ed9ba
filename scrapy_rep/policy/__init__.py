"""Settings, what a fetch's outcome means, and the one judgement. No I/O and no clock."""
