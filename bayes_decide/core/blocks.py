"""Work on rows in cache-sized blocks, on all the cores that the user allows."""

import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

from bayes_decide.core.types import Table

LARGE_JOB = 200_000
LARGE_BLOCK = 8192
"""The rows in a block of a job of at least LARGE_JOB rows. Only such a job repays the time to load Numba."""

_cores_in_use = threading.Lock()


@functools.cache
def _pools(kind: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=kind)


def thread_count() -> int:
    """How many threads a job may start now. While `in_parallel` is using the cores, that is one."""
    return 1 if _cores_in_use.locked() else _thread_limit()


def _thread_limit() -> int:
    """The BLAS thread limit, which environment variables, threadpoolctl, joblib and Dask all set.

    threadpoolctl cannot see every BLAS, such as Apple's. It is then the least of the other limits.
    """
    if limits := [pool["num_threads"] for pool in _pools("blas").info()]:
        return int(min(limits))
    limits = [pool["num_threads"] for pool in _pools("openmp").info()]
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        outermost = os.environ.get(name, "").split(",")[0].strip()  # OpenMP takes a number for each level of nesting
        if outermost.isdecimal() and int(outermost):
            limits.append(int(outermost))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(limits, default=cores or 1))


def row_blocks(rows: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` rows that cover all the rows."""
    size = max(size, 1)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def in_parallel[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work(item)` for each item, in order. If another call is using the cores, this one starts no threads."""
    if len(items) < 2 or not _cores_in_use.acquire(blocking=False):
        return [work(item) for item in items]
    given_up = threading.Event()
    try:
        if (threads := _thread_limit()) == 1:
            with _pools("blas").limit(limits=1):  # another BLAS in the process may have a higher limit
                return [work(item) for item in items]
        with _pools("blas").limit(limits=1), ThreadPoolExecutor(threads) as pool:
            batches = itertools.batched(items, max(len(items) // (8 * threads), 1))
            context = contextvars.copy_context()  # so that `quietly()` also holds on the worker threads

            def run_batch(batch: Sequence[Item]) -> list[Result]:
                return context.copy().run(lambda: [work(item) for item in batch if not given_up.is_set()])

            try:
                return [result for results in pool.map(run_batch, batches) for result in results]
            finally:  # after Ctrl-C or an error, the pool need not finish its batches before it closes
                given_up.set()
    finally:
        _cores_in_use.release()


def fill_rows(work: Callable[[slice], Table], shape: tuple[int, int], size: int) -> Table:
    """A table made of `work(block)` for each block of `size` rows."""
    table = np.empty(shape)

    def fill(block: slice) -> None:
        table[block] = work(block)

    in_parallel(fill, row_blocks(shape[0], size))
    return table
