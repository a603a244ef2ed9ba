"""Names the monotonic clock, so that a reader knows which crawls' readings of it compare."""

import platform
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path


def clock_name() -> str:
    """The same for processes on one machine, until it restarts or sleeps. It gives nothing away."""
    try:
        parts = [Path("/proc/sys/kernel/random/boot_id").read_text()]
        asleep = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME")) - time.monotonic()  # noqa: B009
        parts.append(str(round(asleep / 10)))
        with suppress(OSError):  # a container can have a clock of its own
            parts.append(Path("/proc/self/timens_offsets").read_text())
    except (OSError, AttributeError):
        parts = [platform.node(), str(round(time.time() - time.monotonic()))]
    return sha256(" ".join(parts).encode()).hexdigest()[:16]
