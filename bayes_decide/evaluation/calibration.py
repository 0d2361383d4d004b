"""Whether probabilities mean what they say."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import share_interval
from bayes_decide.core.class_prior import ClassPriorLike
from bayes_decide.core.labels import position
from bayes_decide.core.notices import check_choice, check_count, check_fraction
from bayes_decide.core.trials import Trials, check_trials, tied_scores
from bayes_decide.core.types import Codes, Label, Vector
from bayes_decide.decision.policy import LossLike, as_policy
from bayes_decide.evaluation.amounts import quantile_calibration
from bayes_decide.evaluation.calibrators import METHODS, calibrate
from bayes_decide.evaluation.decided import row_losses
from bayes_decide.evaluation.mix import as_population


def calibration(
    trials: Trials,
    loss: LossLike | None = None,
    *,
    positive: Label | None = None,
    class_prior: ClassPriorLike | None = None,
    bins: int = 10,
    interval: float = 0.9,
    method: str = "logistic",
) -> xr.Dataset:
    """Check whether probabilities mean what they say, and what it costs if they do not.

    Probabilities are calibrated if, of the rows that are given 30%, about 30% turn out to be in that state.

    Parameters
    ----------
    trials : Trials
        Rows with probabilities and true states. Raw scores must go through `bd.calibrate` first.
    loss : Loss or Policy, optional
        The cost of each action in each state. With it, the result also says what miscalibration costs.
    positive : label, optional
        The state whose probability the reliability curve follows. The default is 1 if the states are 0 and 1, or
        booleans. Otherwise the curve follows each row's most probable state, and how often that one is right.
    class_prior : mapping, str or ClassPrior, optional
        The mix of states to expect, such as `{"ill": 0.02, "well": 0.98}`. It moves the probabilities and weighs
        the states, as in `bd.risk`. By default the states count as often as they occur in the trials.
    bins : int, default 10
        The number of bins in the reliability curve. They hold equal counts of rows, or equal weight.
    interval : float, default 0.9
        The probability of the interval around each bin's observed share.
    method : {"logistic", "temperature", "isotonic"}, default "logistic"
        How `bd.calibrate` recalibrates for `recalibrated_risk`. It is used only with a `loss`.

    Returns
    -------
    Dataset
        The reliability curve, which `bd.plot_curve` draws, and the scores.

        - `predicted` (bin): the mean probability in the bin.
        - `observed` (bin): the share of the bin's rows that were in the state.
        - `lower`, `upper` (bin): the interval around `observed`.
        - `rows` (bin): the number of rows.
        - `log_loss`, `brier` (scalars): lower is better, and 0 is perfect.
        - `risk` (scalar, with a loss): the mean loss of the Bayes rule on the probabilities as they are.
        - `recalibrated_risk` (scalar, with a loss): the same after recalibrating them, out of sample.
        - `risk_lost` (scalar, with a loss): `risk` minus `recalibrated_risk`. Noise can make it negative.

    See Also
    --------
    calibrate : Mend the probabilities.

    Notes
    -----
    `log_loss` is the mean of −ln P(true state | x). For two states `brier` is the mean of (p − y)², where y is 1
    if the row is in the state and 0 if not. For more states it is the sum of that over the states.

    Equal probabilities share a bin, so there may be fewer bins than were asked for. A probability on the edge
    between two bins goes to the lower one. The interval is the equal-tailed one of a beta posterior under a uniform
    prior, widened if need be to hold `observed`. With weights or groups it uses the effective number of rows.

    References
    ----------
    Brier, G. W. (1950). Verification of forecasts expressed in terms of probability. Monthly Weather Review, 78, 1–3.

    Examples
    --------
    This classifier is too sure of itself: what it calls 90% happens 70% of the time.

    >>> truth = [1] * 3 + [0] * 7 + [1] * 7 + [0] * 3
    >>> trials = bd.Trials.from_proba([0.1] * 10 + [0.9] * 10, truth)
    >>> result = bd.calibration(trials, bins=2)
    >>> result.predicted.values.round(2).tolist(), result.observed.values.round(2).tolist()
    ([0.1, 0.9], [0.3, 0.7])
    >>> round(float(result.brier), 2)
    0.25
    """
    check_trials(trials, may_be_amounts=getattr(trials, "log", None) is None)
    check_count("bins", bins)
    check_choice("method", method, METHODS)
    check_fraction("interval", interval)
    if trials.amount is not None:
        return quantile_calibration(trials, interval)
    policy = None if loss is None else as_policy(loss, class_prior=class_prior)
    trials = as_population(trials, class_prior if policy is None else policy.class_prior)
    probability, weight, rows = trials.scores.probability(), trials.row_weight, np.arange(len(trials))
    if positive is None and set(trials.states) == {0, 1}:
        positive = 1
    tied = tied_scores(trials).probability()
    chosen = tied.argmax(axis=1) if positive is None else position(positive, trials.states, "state")
    result = _reliability(tied[rows, chosen], trials.codes == chosen, trials, bins, interval)
    squared = ((probability - np.eye(len(trials.states))[trials.codes]) ** 2).sum(axis=1)
    log_of_truth = trials.scores.log_probability()[rows, trials.codes]
    result["log_loss"] = -np.average(log_of_truth[weight > 0], weights=weight[weight > 0])
    result["brier"] = np.average(squared, weights=weight) / (2 if len(trials.states) == 2 else 1)
    if policy is not None:
        policy = replace(policy, class_prior=None)  # the trials are under it already
        for name, version in (("risk", trials), ("recalibrated_risk", calibrate(trials, method=method).trials)):
            result[name] = np.average(row_losses(version, policy), weights=weight)
        result["risk_lost"] = result["risk"] - result["recalibrated_risk"]
    subject = "the most probable state" if positive is None else str(trials.states[chosen])
    return result.assign_attrs(curve="reliability", positive=subject, interval=interval)


def _reliability(predicted: Vector, happened: Vector, trials: Trials, bins: int, interval: float) -> xr.Dataset:
    """Group the rows into bins of equal weight, and compare the predicted with the observed share in each."""
    counted = trials.row_weight > 0
    predicted, happened, weight = predicted[counted], happened[counted], trials.row_weight[counted]
    edges = np.quantile(predicted, np.arange(1, bins) / bins, weights=weight, method="inverted_cdf")
    cell = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    mass = np.bincount(cell, weight)
    observed = np.bincount(cell, weight * happened) / mass
    groups = None if trials.groups is None else trials.groups[counted]
    size = mass if trials.design.are_counts else _effective_rows(cell, weight, groups)
    lower, upper = share_interval(size * observed, size * (1 - observed), interval)
    curve = {
        "predicted": np.bincount(cell, weight * predicted) / mass,
        "observed": observed,
        "lower": np.minimum(lower, observed),
        "upper": np.maximum(upper, observed),
        "rows": mass.round().astype(np.intp) if trials.design.are_counts else np.bincount(cell),
    }
    return xr.Dataset({name: ("bin", values) for name, values in curve.items()})


def _effective_rows(cell: Codes, weight: Vector, groups: Codes | None) -> Vector:
    """Kish's effective sample size in each bin, with one group's rows there counted as one."""
    if groups is not None:
        bins = cell.max() + 1
        pairs, pair = np.unique(groups * bins + cell, return_inverse=True)
        cell, weight = pairs % bins, np.bincount(pair, weight).astype(np.float64)
    return np.bincount(cell, weight) ** 2 / np.bincount(cell, weight**2)
