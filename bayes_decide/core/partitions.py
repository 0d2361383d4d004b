"""Rows that lie in Dask partitions. Dask itself is imported only once such rows have been passed."""

from dataclasses import dataclass
from typing import Any

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.types import Labels

_FAN_IN = 8


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedTrials:
    """Held-out trials that are scored only when `risk` or `roc` reduces over them."""

    parts: list[Any]
    """Tasks that each give Trials, or None for an empty partition."""
    class_prior: ClassPrior

    @property
    def states(self) -> Labels:
        return self.class_prior.states

    def __repr__(self) -> str:
        return f"PartitionedTrials({len(self.parts)} partitions, {self.class_prior})"


def is_lazy(rows: Any) -> bool:
    return hasattr(rows, "to_delayed")


def partitions(x: Any, *others: Any) -> list[tuple[Any, ...]]:
    """For each partition, tasks for its rows of `x` and of the others."""
    if hasattr(x, "chunks"):
        import dask.array as da

        x = x.rechunk({1: -1}) if x.ndim == 2 and len(x.chunks[1]) > 1 else x
        known = all(size == size for size in x.chunks[0])
        others = tuple(
            da.asarray(own).rechunk({0: x.chunks[0]}) if known and not hasattr(own, "divisions") else own
            for own in others
        )
    if not all(is_lazy(own) and own.npartitions == x.npartitions for own in others):
        raise ValueError("With a Dask X, y must be in the same partitions, such as a column of the same frame.")
    # Optimizing each graph alone would read the source once for X and again for y.
    tasks = [own.to_delayed(optimize_graph=not others) for own in (x, *others)]
    return list(zip(*(own.ravel() if hasattr(own, "ravel") else own for own in tasks), strict=True))


def tree_sum(tasks: list[Any]) -> Any:
    """Add the tasks' results in a fixed tree, skipping None, so that any cluster gives one result."""
    import dask

    while len(tasks) > 1:
        tasks = [dask.delayed(_add)(*tasks[start : start + _FAN_IN]) for start in range(0, len(tasks), _FAN_IN)]
    return tasks[0].compute()


def _add(*parts: Any) -> Any:
    found = [part for part in parts if part is not None]
    return sum(found[1:], found[0]) if found else None
