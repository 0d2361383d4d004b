"""Equal-tailed intervals."""

import xarray as xr
from scipy.special import betaincinv

from bayes_decide.core.types import Array


def interval_levels(probability: float) -> list[float]:
    """The quantiles at the two ends."""
    return [(1 - probability) / 2, (1 + probability) / 2]


def share_interval[Count: (float, Array, xr.DataArray)](
    successes: Count, failures: Count, probability: float
) -> list[Count]:
    """The two ends of the beta interval for a share, under a uniform prior. Counts may be numbers or arrays."""
    return [betaincinv(successes + 1, failures + 1, level) for level in interval_levels(probability)]
