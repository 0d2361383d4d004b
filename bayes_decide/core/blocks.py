"""Work on rows in cache-sized blocks, on all the cores that the user allows."""

import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from bayes_decide.core.types import Table

LARGE_JOB = 200_000
LARGE_BLOCK = 8192
"""Only a job of LARGE_JOB rows is cut into blocks this long, and only they are worth loading a compiler for."""

_cores_in_use = threading.Lock()


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """The BLAS thread limit, which environment variables, threadpoolctl, joblib and Dask all set."""
    return int(min((pool["num_threads"] for pool in _blas().info()), default=os.cpu_count() or 1))


def row_blocks(rows: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def in_parallel[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item, in order. A call made while the cores are taken runs on its own thread."""
    if len(items) < 2 or not _cores_in_use.acquire(blocking=False):
        return [work(item) for item in items]
    try:
        threads = thread_count()
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            batches = itertools.batched(items, max(len(items) // (8 * threads), 1))
            context = contextvars.copy_context()  # so that a block that is quiet stays so on other threads
            done = pool.map(lambda batch: context.copy().run(lambda: [work(item) for item in batch]), batches)
            return [result for batch in done for result in batch]
    finally:
        _cores_in_use.release()


def fill_rows(work: Callable[[slice], Table], shape: tuple[int, int], size: int) -> Table:
    """A table made of `work(block)` for each block of `size` rows."""
    table = np.empty(shape)

    def fill(block: slice) -> None:
        table[block] = work(block)

    in_parallel(fill, row_blocks(shape[0], size))
    return table
