"""Dask frames and arrays: a tree reduction to fit, and partition by partition to predict."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.labels import label_array
from bayes_decide.core.loss import Loss
from bayes_decide.core.partitions import partitions, tree_sum
from bayes_decide.data.batches import Batches
from bayes_decide.evaluation.frames import decision_columns, to_frame
from bayes_decide.families.contract import Family


def summarize(family: Family, x: Any, y: Any, seed: int) -> Batches:
    """One pass over the partitions. Every task is pure, so a lost worker's share is simply done again."""
    import dask

    pairs = enumerate(partitions(x, y))
    total = tree_sum([dask.delayed(_batch)(family, part, labels, (seed, place)) for place, (part, labels) in pairs])
    if total is None:
        raise ValueError("X has no rows. Give at least one.")
    return total  # type: ignore[no-any-return]


def _batch(family: Family, x: Any, y: Any, seed: tuple[int, int]) -> Batches | None:
    return Batches.of(family, x, y, seed) if len(x) else None


def light(clf: Any) -> Any:
    """A copy without the training rows, as one task that every partition shares."""
    import dask

    own, fit = copy.copy(clf), clf._fitted
    own._fit = replace(
        fit, rows=fit.rows.rows(np.zeros(0, dtype=np.intp)), index=pd.RangeIndex(0), data=None, batches=None
    )
    return dask.delayed(own, traverse=False, pure=False)


def map_rows(clf: Any, method: str, x: Any, like: Any) -> Any:
    """A method of the classifier on each partition, as a Dask array whose rows are shaped like the empty `like`."""
    import dask
    import dask.array as da

    model, parts = light(clf), [part for (part,) in partitions(x)]
    sizes = x.chunks[0] if hasattr(x, "chunks") else [np.nan] * len(parts)
    tasks = (dask.delayed(_call)(model, method, part, like) for part in parts)
    return da.concatenate(
        [da.from_delayed(task, (size, *like.shape[1:]), meta=like) for task, size in zip(tasks, sizes, strict=True)]
    )


def _call(clf: Any, method: str, part: Any, like: Any) -> Any:
    return getattr(clf, method)(part) if len(part) else like


def map_decisions(clf: Any, x: Any, loss: Loss, seed: int | None, **options: Any) -> Any:
    """A Dask frame of `decision`, `p_<state>` and `loss_<action>`."""
    import dask
    import dask.dataframe as dd

    columns = dict.fromkeys(decision_columns(clf.classes_, loss.actions), np.zeros(0))
    columns["decision"] = label_array(loss.actions)[:0]
    like, model = pd.DataFrame(columns, x._meta.index if hasattr(x, "columns") else None), light(clf)
    decide: Callable[..., Any] = dask.delayed(_decide)
    tasks = [
        decide(model, part, like, None if seed is None else seed + place, loss=loss, **options)
        for place, (part,) in enumerate(partitions(x))
    ]
    with dask.config.set({"dataframe.convert-string": False}):  # which would turn mixed labels into text
        return dd.from_delayed(tasks, like, getattr(x, "divisions", None), verify_meta=False)


def _decide(clf: Any, part: Any, like: pd.DataFrame, seed: int | None, **options: Any) -> pd.DataFrame:
    if not len(part):
        return like
    frame = to_frame(clf.decide(part, random_state=seed, **options))[like.columns]
    return frame.set_axis(part.index) if hasattr(part, "index") else frame.rename_axis(None)


def lazy_trials(clf: Any, x: Any, y: Any) -> list[Any]:
    import dask

    model = light(clf)
    return [dask.delayed(_trials)(model, part, labels) for part, labels in partitions(x, y)]


def _trials(clf: Any, x: Any, y: Any) -> Any:
    return clf.trials(x, y) if len(x) else None
