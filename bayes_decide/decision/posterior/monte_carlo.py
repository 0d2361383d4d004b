"""The error of a mean over weighted, autocorrelated draws.

It is ArviZ's `mcse` of a mean, for thousands of series at once: ArviZ takes them one by one, and has no weights.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from bayes_decide.core.types import Floats, Table, Vector

_MOST_BATCHES = 1000
_SHORTEST_RUN = 4


class MeanError(NamedTuple):
    se: Vector
    effective_draws: Vector
    """How many independent, equally weighted draws would give that error. Never more than there are."""

    def at_most(self, draws: float) -> "MeanError":
        """The error if the draws are known to be worth no more than this many."""
        effective = np.minimum(self.effective_draws, draws)
        return MeanError(self.se * np.sqrt(self.effective_draws / effective), effective)


def mean_error(values: Table, weight: Vector, chains: int) -> MeanError:
    """For each column of values by (draw, series), whose chains follow one another. The weights sum to one."""
    deviation = values - weight @ values
    variance = np.einsum("d,ds,ds->s", weight, deviation, deviation)
    deviation *= weight[:, None]
    squared_error = _variance_of_sum(deviation, chains)
    most = 1 / (weight @ weight)
    varies = (squared_error > 0) & (variance > 0)
    effective = np.minimum(np.divide(variance, squared_error, out=np.full(len(variance), most), where=varies), most)
    return MeanError(np.sqrt(variance / effective), effective)


def _variance_of_sum(terms: Table, chains: int) -> Vector:
    """By Geyer's initial monotone sequence, over chains that are split in two to show any drift."""
    half = len(terms) // chains // 2
    # Summing neighbors leaves the total as it is, and shortens the transform.
    batch = max(min(-(-len(terms) // _MOST_BATCHES), half // _SHORTEST_RUN), 1)
    length = half // batch
    if length < _SHORTEST_RUN:
        return np.asarray(np.einsum("ds,ds->s", terms, terms))
    used = terms.reshape(chains, -1, terms.shape[1])[:, : 2 * length * batch]
    runs = used.reshape(2 * chains, length, batch, -1).sum(axis=2)
    within, between = _autocovariance(runs), runs.mean(axis=1).var(axis=0, ddof=1)
    covariance = within + between
    covariance[1:] -= within[0] / (length - 1)  # `between` holds this much even if the runs agree
    pairs = covariance[: length - length % 2].reshape(length // 2, 2, -1).sum(axis=1)
    long_run = 2 * np.minimum.accumulate(pairs).clip(0).sum(axis=0) - covariance[0]
    return np.asarray(long_run * len(terms) / batch)


def _autocovariance(runs: Floats) -> Table:
    """By (lag, series), averaged over runs by (run, step, series)."""
    length = runs.shape[1]
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(runs - runs.mean(axis=1, keepdims=True), padded, axis=1)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    return np.asarray(fft.irfft(power, padded, axis=0)[:length] / length)
