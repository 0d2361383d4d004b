"""The limit on threads, also where threadpoolctl sees no BLAS, as with Apple's."""

import os
import threading
import time

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import bayes_decide as bd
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


def blas_threads():
    return {pool["num_threads"] for pool in ThreadpoolController().select(user_api="blas").info()}


def test_holding_blas_to_one_thread_keeps_the_limit_and_restores_it():
    with threadpool_limits(3):
        before, first, second = blas_threads(), blocks.serial_blas(), blocks.serial_blas()
        limit = blocks.thread_count()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)  # out of order, as two threads may leave
        assert blas_threads() <= {1}
        assert blocks.thread_count() == threads_used() == limit
        second.__exit__(None, None, None)
        assert blas_threads() == before


@pytest.mark.parametrize(("model", "rows", "width"), [("auto", 600, 5), ("gaussian", 3000, 130), ("lda", 3000, 300)])
def test_large_matrices_give_the_same_bits_on_any_threads(model, rows, width, rng):
    y, answers = rng.integers(2, size=rows), []
    x, new = rng.standard_normal((rows, width)) + 0.1 * y[:, None], rng.standard_normal((200, width))
    for threads in (1, 2):
        with threadpool_limits(threads):
            answers.append(bd.BayesClassifier(model, random_state=0).fit(x, y).predict_proba(new))
    np.testing.assert_array_equal(*answers)
