"""The limit on threads, also where threadpoolctl sees no BLAS, as with Apple's."""

import os
import threading
import time

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from bayes_decide.core import blocks


def hide(monkeypatch, *kinds):
    pools = ThreadpoolController()
    monkeypatch.setattr(blocks, "_pools", lambda kind: pools.select(user_api="none" if kind in kinds else kind))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)


def threads_used():
    def who(_):
        time.sleep(0.01)
        return threading.get_ident()

    return len(set(blocks.in_parallel(who, range(48))))


@pytest.mark.parametrize(("text", "expected"), [("1", 1), ("3", 3), (" 2,4", 2), ("", 6), ("0", 6), ("many", 6)])
@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"])
def test_the_environment_is_obeyed_with_no_blas(name, text, expected, monkeypatch):
    hide(monkeypatch, "blas", "openmp")
    monkeypatch.setenv(name, text)
    assert blocks.thread_count() == threads_used() == expected


def test_threadpoolctl_is_obeyed_with_no_blas(monkeypatch):
    import sklearn.cluster  # noqa: F401  (it brings OpenMP)

    hide(monkeypatch, "blas")
    with threadpool_limits(3):
        assert threads_used() == 3


def test_work_on_a_thread_starts_no_more(monkeypatch):
    hide(monkeypatch, "blas", "openmp")
    assert blocks.in_parallel(lambda _: blocks.thread_count(), range(4)) == [1] * 4
