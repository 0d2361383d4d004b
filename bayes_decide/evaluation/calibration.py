"""Whether probabilities mean what they say."""

from typing import Any

import numpy as np
import xarray as xr

from bayes_decide.core.intervals import share_interval
from bayes_decide.core.labels import position
from bayes_decide.core.loss import Loss
from bayes_decide.core.options import check_count, check_fraction
from bayes_decide.core.trials import Trials, check_trials
from bayes_decide.core.types import Codes, Label, Vector
from bayes_decide.evaluation.calibrators import calibrate
from bayes_decide.evaluation.mix import as_population
from bayes_decide.evaluation.tally import row_losses


def calibration(
    trials: Trials,
    loss: Loss | None = None,
    *,
    positive: Label | None = None,
    class_prior: Any = None,
    bins: int = 10,
    interval: float = 0.9,
    method: str = "logistic",
) -> xr.Dataset:
    """The `log_loss`, the `brier` score and the reliability curve; with a loss, what miscalibration costs.

    The curve has `predicted` and `observed` (with `lower` and `upper`) in bins of equal counts. It is that of
    the `positive` state's probability, or without one that of the most probable state being right. For two
    states `brier` is the mean of (p - y)², and for more the sum of that over the states.

    `risk_lost` is `risk` minus `recalibrated_risk`, the risk after `bd.calibrate` with `method`, out of sample.
    Noise can make it negative. A `class_prior` moves the probabilities and weighs the states, as in `risk`.
    """
    check_trials(trials)
    check_count("bins", bins)
    check_fraction("interval", interval)
    trials = as_population(trials, class_prior)
    probability, weight, rows = trials.scores.probability(), trials.row_weight, np.arange(len(trials))
    if positive is None and set(trials.states) == {0, 1}:
        positive = 1
    chosen = probability.argmax(axis=1) if positive is None else position(positive, trials.states, "state")
    result = _reliability(probability[rows, chosen], trials.codes == chosen, trials, bins, interval)
    squared = ((probability - np.eye(len(trials.states))[trials.codes]) ** 2).sum(axis=1)
    own = trials.scores.log_probability()[rows, trials.codes]
    result["log_loss"] = -np.average(own[weight > 0], weights=weight[weight > 0])
    result["brier"] = np.average(squared, weights=weight) / (2 if len(trials.states) == 2 else 1)
    if loss is not None:
        for name, version in (("risk", trials), ("recalibrated_risk", calibrate(trials, method=method).trials)):
            result[name] = np.average(row_losses(version, loss), weights=weight)
        result["risk_lost"] = result["risk"] - result["recalibrated_risk"]
    of = "the most probable state" if positive is None else str(trials.states[chosen])
    return result.assign_attrs(curve="reliability", positive=of, interval=interval)


def _reliability(predicted: Vector, happened: Vector, trials: Trials, bins: int, interval: float) -> xr.Dataset:
    counted = trials.row_weight > 0
    predicted, happened, weight = predicted[counted], happened[counted], trials.row_weight[counted]
    edges = np.quantile(predicted, np.arange(1, bins) / bins, weights=weight, method="inverted_cdf")
    cell = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    mass = np.bincount(cell, weight)
    observed = np.bincount(cell, weight * happened) / mass
    size = _effective_rows(cell, weight, None if trials.groups is None else trials.groups[counted])
    lower, upper = share_interval(size * observed, size * (1 - observed), interval)
    curve = {
        "predicted": np.bincount(cell, weight * predicted) / mass,
        "observed": observed,
        "lower": np.minimum(lower, observed),
        "upper": np.maximum(upper, observed),
        "rows": np.bincount(cell),
    }
    return xr.Dataset({name: ("bin", values) for name, values in curve.items()})


def _effective_rows(cell: Codes, weight: Vector, groups: Codes | None) -> Vector:
    """Kish's effective sample size in each bin, with one group's rows there counted as one."""
    if groups is not None:
        pairs, pair = np.unique(groups * (cell.max() + 1) + cell, return_inverse=True)
        cell, weight = pairs % (cell.max() + 1), np.bincount(pair, weight).astype(np.float64)
    return np.bincount(cell, weight) ** 2 / np.bincount(cell, weight**2)
