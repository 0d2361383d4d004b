"""Timing two things in one run, on a noisy machine."""

import os
import time
import tracemalloc
from collections.abc import Callable

ONE_THREAD = os.environ.get("OMP_NUM_THREADS") == "1"
clock = time.process_time if ONE_THREAD else time.perf_counter
"""With one thread it counts CPU time, which other work on the machine disturbs less than wall time."""


def race[A, B](ours: Callable[[], A], theirs: Callable[[], B], repeats: int = 5) -> tuple[float, float, A, B]:
    """The best time of each over alternating runs, after one untimed run, and the two results."""
    results, best = [ours(), theirs()], [float("inf")] * 2
    for _ in range(repeats):
        for side, work in enumerate((ours, theirs)):
            best[side] = min(best[side], seconds(work))
    return best[0], best[1], results[0], results[1]


def seconds(work: Callable[[], object]) -> float:
    start = clock()
    work()
    return clock() - start


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most memory that NumPy and Python held at once beyond what they held before, the result included."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
