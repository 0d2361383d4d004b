"""The classifier's calls on Dask rows: a tree reduction to fit, and partition by partition to predict."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from bayes_decide.core.labels import label_array
from bayes_decide.core.loss import has_row_arrays
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.partitions import (
    Lazy,
    LazyResult,
    PartitionedTrials,
    Task,
    empty_index,
    lazy_array,
    lazy_frame,
    partitions,
    shared,
    task,
    tree_sum,
)
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, ColumnLike, FrameLike, GroupsLike, Labels, Seed
from bayes_decide.decision.policy import Policy, check_takes_class_prior, has_limits
from bayes_decide.evaluation.frames import decision_columns, to_frame
from bayes_decide.fitted.decisions import decide_rows, predict_rows, under_own_policy
from bayes_decide.fitted.fitting import Settings
from bayes_decide.fitted.model import FittedModel, fixed_seed
from bayes_decide.fitted.new_rows import warn_if_costs_are_rescaled
from bayes_decide.fitted.scores import Normalize, held_out_trials, probabilities
from bayes_decide.fitted.streamed import as_first, deriving_schema, fit_streamed
from bayes_decide.tables.batches import Batches, Counted, Sampling
from bayes_decide.tables.schema import Schema
from bayes_decide.tables.weights import WeightsLike

type Partition = pd.DataFrame | Array


def fit(
    settings: Settings,
    X: Lazy,
    y: ColumnLike | None,
    groups: GroupsLike,
    data: FrameLike | None,
    states: Labels,
    sample_weight: WeightsLike | None,
) -> FittedModel:
    """Every task is pure, so a lost worker's share is simply done again."""
    if sample_weight is not None:
        raise NotSupportedError("sample_weight= needs the rows in memory.", "Use X.compute(), or a sample.")
    if (groups is not None and groups is not False) or data is not None or states or y is None:
        raise NotSupportedError("groups=, data= and states= need the rows in memory.", "Use X.compute(), or a sample.")
    settings.family.check_mergeable()
    counted, parts = settings.family.counted_columns, list(enumerate(partitions(X, y)))
    is_frame = settings.family.derives_features and hasattr(X, "columns")
    first = task(deriving_schema, settings.family, *parts[0][1]).compute() if is_frame else None

    def summaries(sampling: Sampling | None) -> list[Task[Batches | None]]:
        return [task(_summarize, *part, first, counted, (settings.seed, place), sampling) for place, part in parts]

    if (batches := tree_sum(summaries(None))) is None:
        raise ValueError("X has no rows. Give at least one.")
    return fit_streamed(settings, batches, summaries, first, is_separate=groups is False)


def _summarize(
    rows: Partition,
    labels: ColumnLike,
    first: Schema | None,
    counted: Counted,
    seed: tuple[int, int],
    sampling: Sampling | None,
) -> Batches | None:
    return Batches.of(as_first(first, rows), labels, counted, seed, sampling=sampling) if len(rows) else None


def predict_proba(model: FittedModel, X: Lazy, normalize: Normalize) -> LazyResult:
    return _map_rows(partial(probabilities, normalize=normalize), model, X, np.zeros((0, len(model.states))))


def predict(model: FittedModel, X: Lazy, policy: Policy) -> LazyResult:
    _check_rowwise(model, policy)
    empty = label_array(policy.loss.actions)[:0]
    return _map_rows(
        partial(predict_rows, policy=policy), model, X, empty if policy.novel is None else empty.astype(object)
    )


def _check_rowwise(model: FittedModel, policy: Policy, *for_all_rows: object) -> None:
    if has_limits(policy) or has_row_arrays(policy.loss) or any(option is not None for option in for_all_rows):
        raise NotSupportedError(
            "Capacity, budgets, intervals, data= and per-row arrays need the rows in memory.", "Use X.compute()."
        )
    check_takes_class_prior(policy)
    warn_if_costs_are_rescaled(model, policy.loss)


def _map_rows(work: Callable[[FittedModel, Partition], Array], model: FittedModel, X: Lazy, empty: Array) -> LazyResult:
    """`empty` is the result for no rows."""
    light = shared(model.without_rows())
    return lazy_array([task(_apply, work, light, rows, empty) for (rows,) in partitions(X)], empty, X)


def _apply(work: Callable[[FittedModel, Partition], Array], model: FittedModel, rows: Partition, empty: Array) -> Array:
    return work(model, rows) if len(rows) else empty


def decide(
    model: FittedModel,
    X: Lazy,
    policy: Policy,
    interval: float | None,
    data: FrameLike | None,
    random_state: Seed,
) -> LazyResult:
    """A frame of `decision`, `p_<state>` and `loss_<action>`."""
    _check_rowwise(model, policy, interval, data)
    columns = dict.fromkeys(decision_columns(model.states, policy.loss.actions), np.zeros(0))
    empty = pd.DataFrame(columns, empty_index(X)).astype({"decision": _decision_type(policy)})
    light, chosen = shared(model.without_rows()), shared(policy)
    seed = None if random_state is None else fixed_seed(random_state)
    tasks = [
        task(_decide, light, rows, chosen, empty, None if seed is None else seed + place)
        for place, (rows,) in enumerate(partitions(X))
    ]
    return lazy_frame(tasks, empty, X)


def _decision_type(policy: Policy) -> object:
    """The type of a column that holds every action unchanged. Dask must know it before any partition is decided."""
    actions = [*policy.loss.actions, *([] if policy.novel is None else [policy.novel])]
    return pd.Series(actions).dtype if len(set(map(type, actions))) == 1 else object


def _decide(model: FittedModel, rows: Partition, policy: Policy, empty: pd.DataFrame, seed: int | None) -> pd.DataFrame:
    if not len(rows):
        return empty
    frame = to_frame(decide_rows(model, rows, policy, random_state=seed))[empty.columns].astype(empty.dtypes)
    return frame.set_axis(rows.index) if hasattr(rows, "index") else frame.rename_axis(None)


def trials(
    model: FittedModel,
    X: Lazy,
    y: ColumnLike,
    groups: GroupsLike,
    weights: WeightsLike | None,
    data: FrameLike | None,
) -> PartitionedTrials:
    if (groups is not None and groups is not False) or weights is not None or data is not None:
        raise NotSupportedError("groups=, weights= and data= need the rows in memory.", "Use X.compute().")
    light = shared(model.without_rows())
    parts = [task(_trials, light, rows, labels) for rows, labels in partitions(X, y)]
    return PartitionedTrials(parts, model.chosen_class_prior(model.policy.class_prior))


def _trials(model: FittedModel, rows: Partition, labels: ColumnLike) -> Trials | None:
    return under_own_policy(held_out_trials(model, rows, labels, False), model, rows) if len(rows) else None
