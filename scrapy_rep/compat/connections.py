"""The download handlers' idle connections, each of which is an open file."""

from typing import Any

MAX_IDLE = 256


def close_idle(handler: object) -> None:
    """Close the oldest beyond the bound. The httpx handler has a bound of its own."""
    _in_twisted(getattr(handler, "_pool", None))
    _in_aiohttp(getattr(getattr(handler, "_session", None), "connector", None))


def _in_twisted(pool: Any) -> None:
    """It keeps one to every host for four minutes."""
    oldest_first = list(getattr(pool, "_timeouts", ()))
    if surplus := set(oldest_first[:-MAX_IDLE]):
        for key, idle in list(pool._connections.items()):
            for connection in surplus.intersection(idle):
                pool._timeouts[connection].cancel()
                pool._removeConnection(key, connection)
            if not idle:
                del pool._connections[key]


def _in_aiohttp(connector: Any) -> None:
    """It keeps one to every host for up to 30 s. Each host's are in order of age."""
    by_host = getattr(connector, "_conns", {})
    ages = [(since, key) for key, idle in by_host.items() for _, since in idle]
    for _, key in sorted(ages, key=lambda age: age[0])[:-MAX_IDLE]:
        by_host[key].popleft()[0].close()
        if not by_host[key]:
            del by_host[key]
