"""Equal-tailed intervals."""

from typing import Any

from scipy.special import betaincinv


def interval_levels(probability: float) -> list[float]:
    """The quantiles at the two ends."""
    return [(1 - probability) / 2, (1 + probability) / 2]


def share_interval(successes: Any, failures: Any, probability: float) -> list[Any]:
    """The two ends for a share, under a uniform prior."""
    return [betaincinv(successes + 1, failures + 1, level) for level in interval_levels(probability)]
