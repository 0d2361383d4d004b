"""Signal detection: rates, predictive values, d' and the criterion."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtri

from bayes_decide.core.bayes import interval_levels, share_interval
from bayes_decide.core.labels import listed, position
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import check_choice, check_fraction, notify
from bayes_decide.core.trials import Trials, check_every_state, check_trials
from bayes_decide.core.types import Label
from bayes_decide.decision.policy import LossLike, Policy, as_policy
from bayes_decide.decision.rule import Rule
from bayes_decide.decision.simple_rules import negative_then_positive, two_actions
from bayes_decide.evaluation.resampling import COVERS_SAMPLE, DRAWS
from bayes_decide.evaluation.risk import risk

_COUNTS = ("hits", "misses", "false_alarms", "correct_rejections")
_CORRECTIONS = {"loglinear": "log-linear: each rate is (k + 0.5) / (n + 1)", "none": "none"}
_SHARES = {
    "hit_rate": ("hits", "misses"),
    "miss_rate": ("misses", "hits"),
    "false_alarm_rate": ("false_alarms", "correct_rejections"),
    "correct_rejection_rate": ("correct_rejections", "false_alarms"),
    "positive_predictive_value": ("hits", "false_alarms"),
    "negative_predictive_value": ("correct_rejections", "misses"),
}
"""Each rate is the first count over the sum of both."""


def detection(
    trials: Trials | None = None,
    loss: LossLike | None = None,
    *,
    hits: ArrayLike | None = None,
    misses: ArrayLike | None = None,
    false_alarms: ArrayLike | None = None,
    correct_rejections: ArrayLike | None = None,
    positive: Label | None = None,
    rule: Rule | None = None,
    interval: float = 0.95,
    correction: str = "loglinear",
    **options: Any,
) -> xr.Dataset:
    """Compute hit and false alarm rates, predictive values, d' and the criterion, each with an interval.

    Give either `trials` or all four counts. The counts may be arrays, Series or DataArrays, for instance with an
    entry for each participant, and are broadcast against each other. With counts, `loss`, `positive` and `rule` have
    no effect, and a notice says so.

    Parameters
    ----------
    trials : Trials, optional
        Scored rows of two states. They are decided by the Bayes rule of `loss`, or by `rule`.
    loss : Loss or Policy, optional
        For trials, the cost of each action in each state. The default is the rule's loss, or else the zero-one loss.
    hits : float or array-like, optional
        The number of positive (signal) cases that were flagged.
    misses : float or array-like, optional
        The number of positive cases that were not flagged.
    false_alarms : float or array-like, optional
        The number of negative (noise) cases that were flagged.
    correct_rejections : float or array-like, optional
        The number of negative cases that were not flagged.
    positive : label, optional
        For trials, the state to detect. It may be left out if `rule` names it, or the states are 0 and 1 or booleans.
    rule : Rule, optional
        For trials, a rule to follow in place of the Bayes rule.
    interval : float, default 0.95
        The probability of each equal-tailed interval.
    correction : {"loglinear", "none"}, default "loglinear"
        "loglinear" adds 0.5 to each count for `d_prime` and `criterion`, which keeps them finite at rates of 0 and 1.
        "none" does not. The rates and the intervals are never corrected.
    **options
        For trials only, these go to `bd.risk`: `class_prior`, `capacity`, `per`, `decision`, `draws` and
        `random_state`.

    Returns
    -------
    Dataset
        Every variable has the dimensions of the counts, so it is a scalar for trials. All but the counts have twins
        that end in `_lower` and `_upper`, and the attribute `covers` says what those allow for.

        - `hits`, `misses`, `false_alarms`, `correct_rejections`: the counts.
        - `hit_rate`, `miss_rate`: the shares of positive cases that were flagged (sensitivity), and that were not.
        - `false_alarm_rate`, `correct_rejection_rate`: the same for negative cases. The second is the specificity.
        - `positive_predictive_value`: the share of flagged cases that are positive.
        - `negative_predictive_value`: the share of the other cases that are negative.
        - `d_prime`: how far apart the two states lie, in standard deviations.
        - `criterion`: the bias of the decisions. Above 0 is a reluctance to flag.

    Notes
    -----
    With z the quantile function of the standard normal distribution,

        d' = z(hit rate) − z(false alarm rate)
        criterion = −(z(hit rate) + z(false alarm rate)) / 2

    Intervals from counts are those of beta posteriors under uniform priors. Intervals from trials come from the draws
    of `bd.risk`.

    References
    ----------
    Green, D. M. and Swets, J. A. (1966). Signal Detection Theory and Psychophysics. Wiley.

    Hautus, M. J. (1995). Corrections for extreme proportions and their biasing effects on estimated values of d′.
    Behavior Research Methods, Instruments, & Computers, 27, 46–51.

    Examples
    --------
    >>> result = bd.detection(hits=40, misses=10, false_alarms=5, correct_rejections=45)
    >>> [round(float(result[name]), 2) for name in ("hit_rate", "hit_rate_lower", "hit_rate_upper")]
    [0.8, 0.67, 0.89]
    >>> round(float(result.d_prime), 2), round(float(result.criterion), 2)
    (2.06, 0.21)
    """
    check_fraction("interval", interval)
    check_choice("correction", correction, _CORRECTIONS)
    given, ends = (hits, misses, false_alarms, correct_rejections), interval_levels(interval)
    if any((count is None) == (trials is None) for count in given):
        raise ValueError("Give either trials, or all four of hits=, misses=, false_alarms= and correct_rejections=.")
    if trials is None:
        _check_only_counts(options, loss=loss, positive=positive, rule=rule)
        counts, covers = _read_counts(given), COVERS_SAMPLE
        mass, drawn = counts, _draw_cells(counts)
    else:
        counts, mass, drawn, covers = _count_trials(trials, loss, positive, rule, options)
    result = counts.merge(_shares(mass)).merge(_indices(counts, 0.5 if correction == "loglinear" else 0))
    limits = _shares(drawn).merge(_indices(drawn, 0)).quantile(ends, "draw", method="inverted_cdf")
    if trials is None:  # a share of counts has an exact beta interval, which replaces the simulated one
        for name, (part, rest) in _SHARES.items():
            limits[name] = xr.concat(share_interval(counts[part], counts[rest], interval), "quantile")
    for name in map(str, limits.data_vars):
        result[f"{name}_lower"] = limits[name].isel(quantile=0, drop=True)
        result[f"{name}_upper"] = limits[name].isel(quantile=1, drop=True)
    return result.assign_attrs(correction=_CORRECTIONS[correction], interval=interval, covers=covers)


def _check_only_counts(options: dict[str, Any], **for_trials: object) -> None:
    """Counts are of decisions already made, so no argument that says how to decide can apply to them."""
    remedy = "Counts are of decisions already made. Give the counts alone, or trials in their place."
    if options:
        raise ValueError(f"With counts, detection cannot take {listed(options)}. {remedy}")
    if unused := [name for name, value in for_trials.items() if value is not None]:
        notify(f"With counts, detection makes no use of {listed(unused)}. {remedy}")


def _draw_cells(counts: xr.Dataset) -> xr.Dataset:
    """Gamma draws for each count. The share of one in the sum of two is then a beta posterior under a uniform prior."""
    rng = np.random.default_rng(0)
    return counts.map(lambda n: xr.Variable(("draw", *n.dims), rng.gamma(n.values + 1, size=(DRAWS, *n.shape))))


def _read_counts(given: Sequence[ArrayLike | None]) -> xr.Dataset:
    """The four counts, checked and broadcast against each other."""
    labeled: list[Any] = [xr.DataArray(count) if isinstance(count, pd.Series) else count for count in given]
    if not any(isinstance(count, xr.DataArray) for count in labeled):
        labeled = list(np.broadcast_arrays(*labeled))
    else:  # a plain array takes the dimensions of the first labeled count
        like = next(count for count in labeled if isinstance(count, xr.DataArray))
        labeled = [
            count if isinstance(count, xr.DataArray) or not np.ndim(count) else like.copy(data=np.asarray(count))
            for count in labeled
        ]
    arrays = xr.broadcast(*xr.align(*(xr.DataArray(count).astype(float) for count in labeled), join="exact"))
    for name, count in zip(_COUNTS, arrays, strict=True):
        if not (np.isfinite(count) & (count >= 0)).all():
            raise ValueError(f"{name} must be counts: finite and not negative.")
    if ((arrays[0] + arrays[1] == 0) | (arrays[2] + arrays[3] == 0)).any():
        raise ValueError("Each set of counts needs a signal trial (a hit or a miss) and a noise trial.")
    return xr.Dataset(dict(zip(_COUNTS, arrays, strict=True)))


def _count_trials(
    trials: Trials, given: LossLike | None, positive: Label | None, rule: Rule | None, options: dict[str, Any]
) -> tuple[xr.Dataset, xr.Dataset, xr.Dataset, str]:
    """The counts, the four cells' probabilities, draws of those, and what the draws cover."""
    check_trials(trials)
    check_every_state(trials, "Signal detection")
    followed = given.rule if rule is None and isinstance(given, Policy) else rule
    states = negative_then_positive(
        trials.states, getattr(followed, "positive", None) if positive is None else positive
    )
    named = states if rule is None else rule.actions if rule.states == states else rule.actions[::-1]
    if given is None and getattr(rule, "loss", None) is None:
        given = Loss.from_matrix([[0, 1], [1, 0]], rows="state", states=states, actions=named)
    loss = (policy := as_policy(given, rule=rule)).loss
    actions = states if set(loss.actions) == set(states) else two_actions(loss, states)[0]
    result = risk(trials, policy, **options)

    def cells(table: xr.DataArray) -> xr.Dataset:
        """A table by (state, action) as one variable for each of the four outcomes."""
        negative_row, positive_row = (position(state, trials.states, "state") for state in states)
        say_no, say_yes = (loss.actions.index(action) for action in actions)
        return xr.Dataset(
            {
                "hits": table.isel(state=positive_row, action=say_yes, drop=True),
                "misses": table.isel(state=positive_row, action=say_no, drop=True),
                "false_alarms": table.isel(state=negative_row, action=say_yes, drop=True),
                "correct_rejections": table.isel(state=negative_row, action=say_no, drop=True),
            }
        )

    # The predictive value of an action that is never taken is NaN, and its joint probability is zero.
    joint = (result["predictive_value"] * result["action_share"]).fillna(0)
    drawn = (result["predictive_value_draws"] * result["action_share_draws"]).fillna(0)
    one_row = 1.0 if trials.design.are_counts else trials.row_weight.mean()
    return cells(result["rows"] / one_row), cells(joint), cells(drawn), result.attrs["covers"]


def _shares(cells: xr.Dataset) -> xr.Dataset:
    """The four rates and both predictive values."""
    return xr.Dataset({name: cells[part] / (cells[part] + cells[rest]) for name, (part, rest) in _SHARES.items()})


def _indices(cells: xr.Dataset, padding: float) -> xr.Dataset:
    """d' and the criterion, after adding `padding` to each of the four cells."""
    rates = _shares(cells + padding)
    signal, noise = ndtri(rates["hit_rate"]), ndtri(rates["false_alarm_rate"])
    return xr.Dataset({"d_prime": signal - noise, "criterion": -(signal + noise) / 2})
