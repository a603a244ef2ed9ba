"""How long to leave a server alone."""


def doubled(first: float, failures: int, most: float) -> float:
    """*first* seconds after the first failure, and twice as long after each further one."""
    return min(first * 2.0 ** min(failures - 1, 30), most)
