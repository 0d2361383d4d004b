"""From the arguments of `fit` to training rows."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from bayes_decide.core.labels import as_column, as_labels, factorize, label_array, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import group_codes, index_of, paired_index
from bayes_decide.core.trials import check_several_states
from bayes_decide.core.types import Codes, Labels
from bayes_decide.data.schema import Schema, as_table
from bayes_decide.data.training import Training
from bayes_decide.families.known.laws import as_laws

MOST_STATES = 1000
_ONE_STATE: Labels = ("all",)


def read_training(given: Any, y: Any, groups: Any, seed: int) -> tuple[Schema, Training, pd.Index | None]:
    """Rows whose state is -1 where the label is null. With `y` of None they all share one state."""
    table = as_table(given)
    schema, index = Schema.learn(table), index_of(given)
    if y is None:
        state, states = np.zeros(len(table), dtype=np.intp), _ONE_STATE
    else:
        state, states = _states(y)
        paired = paired_index("y", y if hasattr(y, "__len__") else state, index, len(table))
        index = paired if index is None else index
    x = schema.encode(table, copy=True)  # leave-one-out needs the rows as they were
    rows = Training(x, state, states, schema.features, schema.levels, seed, group_codes(groups, index, len(x)))
    if schema.named and getattr(groups, "name", None) in schema.features:
        notify(f"Column {groups.name!r} groups the rows, and is also a feature. Drop it from X, unless that is meant.")
    return schema, rows, index


def no_training(distributions: Mapping[Any, Any], seed: int) -> tuple[Schema, Training]:
    """Empty rows with the states and the columns of known distributions."""
    states = factorize(label_array(as_labels(distributions, "state")))[1]
    check_several_states(states)
    x = np.empty((0, as_laws(distributions.values())[0].width))
    schema = Schema.learn(x)
    return schema, Training(x, np.empty(0, dtype=np.intp), states, schema.features, schema.levels, seed)


def split_unlabeled(rows: Training) -> Training:
    unlabeled = rows.state < 0
    return replace(rows.rows(~unlabeled), unlabeled=rows.x[unlabeled]) if unlabeled.any() else rows


def _states(y: Any) -> tuple[Codes, Labels]:
    if getattr(y, "shape", ())[1:] == (1,):
        warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=4)
    state, states = factorize(as_column(y, "y"))
    if fractional := [label for label in states if isinstance(label, float) and not label.is_integer()]:
        raise ValueError(
            f"Unknown label type: y holds continuous values such as {fractional[0]}. "
            "States are labels; for a continuous state use bd.BayesRegressor."
        )
    if len(states) < 2:
        raise ValueError(
            f"y holds {'one class' if states else 'no labels'} ({listed(states)}). Give rows of two or more."
        )
    if len(states) > MOST_STATES:
        raise ValueError(
            f"y holds {len(states)} states; the limit is {MOST_STATES}. Check that it is the label column."
        )
    return state, states
