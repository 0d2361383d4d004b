"""The subgroups that `by=` divides trials into, and the figures of each."""

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.labels import as_column, factorize, is_one_label, label_array
from bayes_decide.core.rows import named_column, paired_index, rows_by_code
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, ColumnLike, Label, Labels
from bayes_decide.evaluation.decided import DecidedTrials, affordable
from bayes_decide.evaluation.mix import state_factors

GAP = "(not measured)"
_MOST_SUBGROUPS = 1000

type ByLike = Label | list[Label] | ColumnLike
"""The name of a column, the names of several, or one label a row."""


def subgroups(trials: Trials, by: ByLike) -> dict[Label, Codes]:
    """The rows of each subgroup that has any weight, in the order of the labels. Rows with a gap come last."""
    if isinstance(by, list) and 0 < len(by) < len(trials) and len(set(by)) == len(by):
        parts = [_coded(_column(trials, name)) for name in by]
        found, codes = np.unique([codes for codes, _ in parts], axis=1, return_inverse=True)
        labels: Labels = tuple(
            ", ".join(str(own[code]) for code, (_, own) in zip(combination, parts, strict=True))
            for combination in found.T
        )
    elif is_one_label(by):
        codes, labels = _coded(_column(trials, by))
    else:
        paired_index("by", by, trials.index, len(trials))
        codes, labels = _coded(by)
    if len(labels) > _MOST_SUBGROUPS:
        raise ValueError(
            f"by= has {len(labels):,} different values, and the limit is {_MOST_SUBGROUPS:,}. Put them in bands, as "
            "pd.qcut(column, 4) does."
        )
    weight = trials.row_weight
    return {label: rows for label, rows in zip(labels, rows_by_code(codes), strict=False) if weight[rows].any()}


def by_subgroup(
    decided: DecidedTrials,
    groups: dict[Label, Codes],
    mix: ClassPrior | None,
    interval: float,
    draws: int,
    rng: np.random.Generator,
) -> xr.Dataset:
    """The result of `risk`, with the dimension `by`. `mix` reweighs all rows together, but not their counts."""
    states, loss = decided.trials.states, decided.loss
    weighed = decided.reweighed(None if mix is None else state_factors(mix, decided.trials.state_weight))
    draws, results = affordable(draws, len(groups) * len(states) * len(loss.actions)), []
    for rows in groups.values():
        result = weighed.take(rows).figures(None, interval, rng, draws)
        results.append(result if mix is None else result.assign(rows=(("state", "action"), decided.take(rows).counts)))
    labels = xr.DataArray(label_array(tuple(groups)), dims="by")
    together = xr.concat(results, "by", join="exact").assign_coords(by=labels).transpose("draw", ...)
    if mix is not None:
        together.attrs["states_weighted_by"] = f"the class prior ({mix.source}), over all subgroups together"
    return together


def _column(trials: Trials, name: Label) -> pd.Series:
    named_column(trials.scores.data, name, "by=")
    assert trials.scores.data is not None
    return trials.scores.data[name]


def _coded(column: object) -> tuple[Codes, Labels]:
    """Categories keep their own order, and bands become their text."""
    if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        categories = pd.Categorical(column)
        codes = categories.codes.astype(np.intp)
        labels = tuple(str(label) if isinstance(label, pd.Interval) else label for label in categories.categories)
    else:
        codes, labels = factorize(as_column(column, "by"))
    return np.where(codes < 0, len(labels), codes), (*labels, GAP)
