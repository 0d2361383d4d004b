"""Timing two things in one run, on a noisy machine."""

import time
import tracemalloc
from collections.abc import Callable


def race[A, B](ours: Callable[[], A], theirs: Callable[[], B], repeats: int = 5) -> tuple[float, float, A, B]:
    """The best wall time of each over alternating runs, after one untimed run, and the two results."""
    results, best = [ours(), theirs()], [float("inf")] * 2
    for _ in range(repeats):
        for side, work in enumerate((ours, theirs)):
            best[side] = min(best[side], seconds(work))
    return best[0], best[1], results[0], results[1]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most memory that NumPy and Python held at once beyond what they held before, the result included."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
