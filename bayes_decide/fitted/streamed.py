"""Fitting rows that are not in memory, on as many of them as still improve the model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import log, log_posterior
from bayes_decide.core.labels import as_column, factorize
from bayes_decide.core.notices import quietly
from bayes_decide.core.partitions import Task, in_turn
from bayes_decide.core.types import Array, ColumnLike, TableLike, Vector
from bayes_decide.fitted.fitting import Settings, fit_batches
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.contract import Family
from bayes_decide.models.numerics import fair_quota
from bayes_decide.models.queries import leave_out
from bayes_decide.tables.arguments import with_derived_features
from bayes_decide.tables.batches import Batches, Sampling
from bayes_decide.tables.kinds import KeptColumns, column_kinds
from bayes_decide.tables.schema import Schema

type Summaries = Callable[[Sampling | None], list[Task[Batches | None]]]
"""A task for each part of the rows."""

_PARTS_AT_ONCE = 256
_SIZES = 100_000, 500_000, 2_500_000
_MOST_CELLS = 20_000_000
_LEAST_GAIN = 0.003
"""A larger sample is tried only if the last one took this share off the log loss."""


def deriving_schema(family: Family, X: TableLike, y: ColumnLike) -> Schema | None:
    """That of the first rows, if the family derives features from them. Every batch is then given the same ones."""
    if not family.derives_features or not isinstance(X, pd.DataFrame) or X.empty:
        return None
    state, states = factorize(as_column(y, "y"))
    kinds = column_kinds(X, states, KeptColumns({name for name in X if family.keeps_column(name, may_index=False)}))
    learn = partial(with_derived_features, X, kinds, state)
    with quietly():
        if not learn().derived:
            return None
    return learn()


def as_first(first: Schema | None, rows: pd.DataFrame | Array) -> pd.DataFrame | Array:
    return rows if first is None else first.matched(rows)


def fit_streamed(
    settings: Settings,
    batches: Batches,
    summaries: Summaries,
    first: Schema | None,
    *,
    is_separate: bool,
) -> FittedModel:
    """`batches` are from one pass over the rows, and `summaries` can make another, which keeps a larger sample."""
    model = _on_enough_rows(settings, batches, summaries, is_separate)
    if first is None:
        return model
    schema = replace(model.schema, derived=first.derived).with_roles(notes=first.notes | model.schema.notes)
    return replace(model, schema=schema)


def _on_enough_rows(settings: Settings, batches: Batches, summaries: Summaries, is_separate: bool) -> FittedModel:
    counts = batches.statistics.counts.astype(np.intp)
    if not settings.family.takes_large_samples or len(batches.keys) == counts.sum():
        return fit_batches(settings, batches, is_separate=is_separate)

    def fitted(size: int) -> FittedModel:
        quota = max(fair_quota(counts, size), 100)
        shares = dict(zip(batches.statistics.states, 1.05 * (quota + 100) / counts, strict=True))
        # The parts are joined here, as a worker may have no room for them all.
        larger = batches.sampled_from([*filter(None, in_turn(summaries(shares), _PARTS_AT_ONCE))], quota)
        return fit_batches(settings, larger, is_separate=is_separate)

    small, middle, large = (min(size, int(counts.sum()), _MOST_CELLS // batches.sample.shape[1]) for size in _SIZES)
    if large < 1.5 * middle:
        return fitted(large)
    with quietly():
        first = fitted(small)
    second = fitted(middle)
    is_shared = np.isin(cast(Batches, second.batches).keys, cast(Batches, first.batches).keys)
    if _left_out_losses(second)[is_shared].mean() > (1 - _LEAST_GAIN) * _left_out_losses(first).mean():
        return second
    del first, second
    return fitted(large)


def _left_out_losses(model: FittedModel) -> Vector:
    rows = model.rows
    table = leave_out.left_out(model.conditional.density, rows).log_likelihood
    return -rows.at_true_state(log_posterior(table, log(rows.all_counts)))
