"""Rows that lie in Dask partitions. This is the only module that imports Dask, and it does so on first use."""

import contextlib
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.notices import relayed_by
from bayes_decide.core.types import Array, Labels

if TYPE_CHECKING:
    from typing_extensions import TypeIs

_FAN_IN = 8


class Lazy(Protocol):
    """A Dask array, frame or series."""

    def to_delayed(self, optimize_graph: bool = True) -> Any: ...


class LazyResult(Lazy, Protocol):
    """One that we return. A type checker lets it have any method, as Dask need not be installed."""

    def __getattr__(self, name: str) -> Any: ...


class Task[Result](Protocol):
    """Work that has not run yet. As an argument of another task, it stands for its result."""

    def compute(self) -> Result: ...


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedTrials:
    """Held-out trials that are scored only when `risk` or `roc` reduces over them."""

    parts: list[Task[Any]]
    """Each gives Trials, or None for an empty partition."""
    class_prior: ClassPrior

    @property
    def states(self) -> Labels:
        return self.class_prior.states

    def __repr__(self) -> str:
        return f"PartitionedTrials({len(self.parts)} partitions, {self.class_prior})"


def is_lazy(rows: object) -> "TypeIs[Lazy]":
    return hasattr(rows, "to_delayed")


def task[Result](work: Callable[..., Result], *arguments: object, **options: object) -> Task[Result]:
    import dask

    key = f"{dask.utils.funcname(work)}-{uuid.uuid4().hex}"  # the scheduler times and shows tasks by this name
    return dask.delayed(partial(_run, work))(*arguments, **options, dask_key_name=key)  # type: ignore[no-any-return]


def _run[Result](work: Callable[..., Result], /, *arguments: object, **options: object) -> Result:
    """Do the work. On a cluster, its notices go to the user's process."""
    with relayed_by(sys.modules["distributed"].warn) if _is_on_worker() else contextlib.nullcontext():
        return work(*arguments, **options)


def _is_on_worker() -> bool:
    try:
        sys.modules["distributed"].get_worker()  # a worker has imported it, and no other process need do so
    except (KeyError, ValueError):
        return False
    return True


def shared[Value](value: Value) -> Task[Value]:
    """A large value as one task, so that it is sent once and not with every partition."""
    import dask

    return dask.delayed(value, traverse=False, pure=False)  # type: ignore[no-any-return]


def partitions(x: Any, *others: Any) -> list[tuple[Task[Any], ...]]:
    """For each partition, tasks for its rows of `x` and of the others."""
    if hasattr(x, "chunks"):
        x = x.rechunk({1: -1}) if x.ndim == 2 and len(x.chunks[1]) > 1 else x
        if not np.isnan(x.chunks[0]).any():
            others = tuple(_in_chunks(other, x.chunks[0]) for other in others)
    if not all(getattr(other, "npartitions", None) == x.npartitions for other in others):
        raise ValueError("With a Dask X, y must be in the same partitions, such as a column of the same frame.")
    # Optimizing each graph alone would read the source once for X and again for y.
    grids = [rows.to_delayed(optimize_graph=not others) for rows in (x, *others)]
    return list(zip(*(grid.ravel() if hasattr(grid, "ravel") else grid for grid in grids), strict=True))


def _in_chunks(column: Any, sizes: tuple[int, ...]) -> Any:
    """An array, in memory or not, cut as the rows are. A Dask series keeps its own partitions."""
    import dask.array as da

    if hasattr(column, "divisions"):
        return column
    return (
        column.rechunk({0: sizes})
        if hasattr(column, "rechunk")
        else da.from_array(np.asarray(column), {0: sizes, 1: -1})
    )


def tree_sum[Total](tasks: list[Task[Total | None]]) -> Total | None:
    """Add the tasks' results in a fixed tree, skipping None, so that any cluster gives one result."""
    while len(tasks) > 1:
        tasks = [task(_add, *tasks[block]) for block in row_blocks(len(tasks), _FAN_IN)]
    return tasks[0].compute()


def _add(*parts: Any) -> Any:
    found = [part for part in parts if part is not None]
    return sum(found[1:], found[0]) if found else None


def lazy_array(tasks: list[Task[Array]], like: Array, rows: Lazy) -> LazyResult:
    """A Dask array from one task for each partition of `rows`. The empty `like` gives its type and its columns."""
    import dask.array as da

    sizes = rows.chunks[0] if hasattr(rows, "chunks") else [np.nan] * len(tasks)
    shapes = [(size, *like.shape[1:]) for size in sizes]
    parts = [da.from_delayed(part, shape, meta=like) for part, shape in zip(tasks, shapes, strict=True)]
    return da.concatenate(parts)  # type: ignore[no-any-return]


def empty_index(rows: Any) -> pd.Index | None:
    """An index of the type that a Dask frame's partitions have. An array has none."""
    return rows._meta.index if hasattr(rows, "columns") else None  # noqa: SLF001


def lazy_frame(tasks: list[Task[pd.DataFrame]], like: pd.DataFrame, rows: Lazy) -> LazyResult:
    """A Dask frame from one task for each partition of `rows`. The empty `like` gives its columns.

    Parquet has no type for a column of Python objects, such as mixed labels, so `to_parquet` writes those as text.
    """
    import dask
    import dask.dataframe as dd

    # The tasks are those of the optimized frame, whose partitions may be fewer than the frame says that it has.
    divisions = rows.optimize().divisions if hasattr(rows, "optimize") else None
    with dask.config.set({"dataframe.convert-string": False}):  # which would turn mixed labels into text
        frame = dd.from_delayed(tasks, like, divisions, verify_meta=False)
    if not (objects := [name for name, kind in like.dtypes.items() if pd.api.types.is_object_dtype(kind)]):
        return frame  # type: ignore[no-any-return]

    class FrameOfLabels(dd.DataFrame):  # type: ignore[misc]
        def to_parquet(self, path: object, **options: object) -> object:
            as_text = {name: "str" for name in objects if name in self.columns}
            return self.astype(as_text).to_parquet(path, **options)

    return FrameOfLabels(frame.expr)


def in_turn[Result](tasks: list[Task[Result]], at_once: int) -> Iterator[Result]:
    """Each task's result, in order. Only as many as run at once are ever held."""
    import dask

    for block in row_blocks(len(tasks), at_once):
        yield from dask.compute(*tasks[block])


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator[int]:
    """Run the block's tasks on the cluster at this address, or else on local threads. Gives how many run at once."""
    try:
        import dask
        import distributed
    except ImportError:
        raise ImportError(
            "Streaming needs Dask. Install the extra: pip install '.[dask]'. Or pass --no-stream."
        ) from None
    if address is None:
        yield dask.system.CPU_COUNT
        return
    with distributed.Client(address, timeout=15) as client:
        yield max(sum(client.nthreads().values()), 1)
