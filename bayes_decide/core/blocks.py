"""Work on rows in cache-sized blocks, on all the cores that the user allows."""

import contextlib
import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

from bayes_decide.core.types import Table

LARGE_JOB = 200_000
LARGE_BLOCK = 8192
"""The rows in a block of a job of at least LARGE_JOB rows. Only such a job repays the time to load Numba."""

_cores_in_use = threading.Lock()
_pinning = threading.Lock()
_limits_before: list[int] = []
"""The thread limit from before BLAS was held to one thread, once for each block of code that is holding it so."""
_restore = contextlib.ExitStack()


@functools.cache
def _pools(kind: str) -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which is found only once it is loaded)

    return ThreadpoolController().select(user_api=kind)


def thread_count() -> int:
    """How many threads a job may start now. While `in_parallel` is using the cores, that is one."""
    with _pinning:
        return 1 if _cores_in_use.locked() else _limits_before[0] if _limits_before else _thread_limit()


@contextlib.contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, as its rounding depends on their number. `in_parallel` still uses all that are allowed.

    It gives that number. BLAS's limit is the whole process's, so the last thread to leave restores it.
    """
    with _pinning:
        limit = _limits_before[0] if _limits_before else _thread_limit()
        if not _limits_before:
            _restore.enter_context(_pools("blas").limit(limits=1))
        _limits_before.append(limit)
    try:
        yield limit
    finally:
        with _pinning:
            _limits_before.pop()
            if not _limits_before:
                _restore.close()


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
        with serial_blas() as threads, ThreadPoolExecutor(threads) as pool:
            if threads == 1:
                return [work(item) for item in items]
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
