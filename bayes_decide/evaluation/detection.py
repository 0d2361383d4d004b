"""Signal detection: rates, predictive values, d' and the criterion."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from bayes_decide.core.intervals import interval_levels, share_interval
from bayes_decide.core.labels import position
from bayes_decide.core.loss import Loss
from bayes_decide.core.options import check_choice, check_fraction
from bayes_decide.core.trials import Trials, check_every_state, check_trials
from bayes_decide.core.types import Label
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


def detection(
    trials: Trials | None = None,
    loss: Loss | None = None,
    *,
    hits: Any = None,
    misses: Any = None,
    false_alarms: Any = None,
    correct_rejections: Any = None,
    positive: Label | None = None,
    rule: Rule | None = None,
    interval: float = 0.95,
    correction: str = "loglinear",
    **options: Any,
) -> xr.Dataset:
    """The four rates, both predictive values, `d_prime` and `criterion`, each with `_lower` and `_upper`.

    Give the four counts, which broadcast, or two-state `trials` with a `loss` (zero-one by default) or a `rule`;
    further options then go to `risk`. Intervals from counts are equal-tailed under uniform priors.

    d' = z(hit rate) - z(false alarm rate), and the criterion is minus their mean. `correction="loglinear"`
    keeps them finite at rates of 0 and 1, and "none" does not.
    """
    check_fraction("interval", interval)
    check_choice("correction", correction, _CORRECTIONS)
    given, ends = (hits, misses, false_alarms, correct_rejections), interval_levels(interval)
    if any((count is None) == (trials is None) for count in given) or (trials is None and options):
        raise ValueError("Give either trials, or all four of hits=, misses=, false_alarms= and correct_rejections=.")
    if trials is None:
        counts, covers = _read_counts(given), COVERS_SAMPLE
        mass, rng = counts, np.random.default_rng(0)
        drawn = counts.map(lambda n: xr.Variable(("draw", *n.dims), rng.gamma(n.values + 1, size=(DRAWS, *n.shape))))
    else:
        counts, mass, drawn, covers = _count_trials(trials, loss, positive, rule, options)
    result = counts.merge(_shares(mass)).merge(_indices(counts, 0.5 if correction == "loglinear" else 0))
    limits = _shares(drawn).merge(_indices(drawn, 0)).quantile(ends, "draw", method="inverted_cdf")
    for name, (part, rest) in _SHARES.items() if trials is None else ():
        limits[name] = xr.concat(share_interval(counts[part], counts[rest], interval), "quantile")
    for name in map(str, limits.data_vars):
        result[f"{name}_lower"], result[f"{name}_upper"] = (
            limits[name].isel(quantile=end, drop=True) for end in (0, 1)
        )
    return result.assign_attrs(correction=_CORRECTIONS[correction], interval=interval, covers=covers)


def _read_counts(given: tuple[Any, ...]) -> xr.Dataset:
    labeled = [xr.DataArray(count) if isinstance(count, pd.Series) else count for count in given]
    if not any(isinstance(count, xr.DataArray) for count in labeled):
        labeled = list(np.broadcast_arrays(*labeled))
    else:  # a plain array runs along the labeled counts
        like = next(count for count in labeled if isinstance(count, xr.DataArray))
        labeled = [
            own if isinstance(own, xr.DataArray) or not np.ndim(own) else like.copy(data=np.asarray(own))
            for own in labeled
        ]
    arrays = xr.broadcast(*xr.align(*(xr.DataArray(count).astype(float) for count in labeled), join="exact"))
    for name, count in zip(_COUNTS, arrays, strict=True):
        if not (np.isfinite(count) & (count >= 0)).all():
            raise ValueError(f"{name} must be counts: finite and not negative.")
    if ((arrays[0] + arrays[1] == 0) | (arrays[2] + arrays[3] == 0)).any():
        raise ValueError("Each set of counts needs a signal trial (a hit or a miss) and a noise trial.")
    return xr.Dataset(dict(zip(_COUNTS, arrays, strict=True)))


def _count_trials(
    trials: Trials, loss: Loss | None, positive: Label | None, rule: Rule | None, options: dict[str, Any]
) -> tuple[xr.Dataset, xr.Dataset, xr.Dataset, str]:
    """The counts, the four cells' probabilities, draws of those, and what the draws cover."""
    check_trials(trials)
    check_every_state(trials, "Signal detection")
    states = negative_then_positive(trials.states, getattr(rule, "positive", None) if positive is None else positive)
    loss = loss or getattr(rule, "loss", None)
    if loss is None:
        named = rule.actions[:: 1 if rule.states == states else -1] if rule else states
        loss = Loss.from_matrix([[0, 1], [1, 0]], rows="state", states=states, actions=named)
    actions = states if set(loss.actions) == set(states) else two_actions(loss, states)[0]
    result = risk(trials, loss, rule=rule, **options)

    def cells(table: xr.DataArray) -> xr.Dataset:
        places = [(1, 1), (1, 0), (0, 1), (0, 0)]
        pairs = [(position(states[s], trials.states, "state"), loss.actions.index(actions[a])) for s, a in places]
        return xr.Dataset(
            {name: table.isel(state=s, action=a, drop=True) for name, (s, a) in zip(_COUNTS, pairs, strict=True)}
        )

    joint, drawn = (
        (result[f"predictive_value{end}"] * result[f"action_share{end}"]).fillna(0) for end in ("", "_draws")
    )
    return cells(result["rows"] / trials.row_weight.mean()), cells(joint), cells(drawn), result.attrs["covers"]


def _shares(cells: xr.Dataset) -> xr.Dataset:
    return xr.Dataset({name: cells[part] / (cells[part] + cells[rest]) for name, (part, rest) in _SHARES.items()})


def _indices(cells: xr.Dataset, padding: float) -> xr.Dataset:
    rates = _shares(cells + padding)
    signal, noise = ndtri(rates["hit_rate"]), ndtri(rates["false_alarm_rate"])
    return xr.Dataset({"d_prime": signal - noise, "criterion": -(signal + noise) / 2})
