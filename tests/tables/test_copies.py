"""Copied rows are left out together. Rows that are equal by chance are not copies."""

import numpy as np
import pandas as pd
import pytest
from notices import allow_copies
from samples import fit
from sklearn.datasets import load_iris

import bayes_decide as bd
from bayes_decide.tables.similarity import copy_groups

LOSS = bd.Loss.zero_one([0, 1])


def shifted(rows, seed):
    """Five normal features, the first of which the state shifts."""
    y = np.arange(rows) % 2
    return np.random.default_rng(seed).standard_normal((rows, 5)) + np.outer(y, [0.7, 0, 0, 0, 0]), y


X, Y = shifted(300, seed=0)
TWICE = np.tile(X, (2, 1)), np.tile(Y, 2)


@pytest.mark.parametrize("model", ["auto", "kde", "knn"])
def test_rows_entered_twice_have_the_error_of_new_rows(model):
    with pytest.warns(bd.Notice, match="exact copies of others. They are left out and resampled in 300 groups"):
        clf = fit(model, *TWICE)
    new, truth = shifted(4000, seed=1)
    standard_error = 0.5 / np.sqrt(300)
    fresh = (clf.predict(new) != truth).mean()
    assert bd.risk(clf.loo_trials(), LOSS).risk == pytest.approx(fresh, abs=3 * standard_error)


def test_copies_that_are_declared_separate_give_each_other_away():
    clf = fit(bd.NearestNeighbors(1), *TWICE, groups=range(600))
    assert bd.risk(clf.loo_trials(), LOSS).risk == 0


@allow_copies
def test_cross_validation_keeps_copies_in_one_fold():
    assert bd.cross_validate(bd.BayesClassifier(bd.NearestNeighbors(1)), *TWICE, loss=LOSS).risk > 0.35


def test_held_out_copies_do_not_narrow_an_interval():
    clf = fit("lda", *shifted(300, seed=1))
    once, twice = (bd.risk(clf.trials(*rows), LOSS) for rows in ((X, Y), TWICE))
    assert twice.risk_upper - twice.risk_lower == pytest.approx(float(once.risk_upper - once.risk_lower), rel=0.1)


def test_the_groups_are_the_rows_that_were_drawn(rng):
    drawn = rng.integers(300, size=400)
    x = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    np.testing.assert_array_equal(copy_groups(x[drawn], Y[drawn]), pd.factorize(drawn)[0])


BY_CHANCE = {
    "three flags": lambda rng, y: rng.random((len(y), 3)) < 0.3 + 0.4 * y,
    "twelve flags": lambda rng, y: rng.random((len(y), 12)) < 0.3 + 0.4 * y,
    "rare flags": lambda rng, y: rng.random((len(y), 30)) < 0.02 + 0.03 * y,
    "ratings that go together": lambda rng, y: np.clip(
        np.round(2.5 + rng.normal(y) + 0.5 * rng.standard_normal((len(y), 6))), 1, 5
    ),
    "rounded": lambda rng, y: rng.normal(y, size=(len(y), 2)).round(1),
    "counts": lambda rng, y: rng.poisson(2 + y, (len(y), 4)),
    "mostly zero": lambda rng, y: rng.lognormal(size=(len(y), 3)) * (rng.random((len(y), 3)) < 0.2),
}


@pytest.mark.parametrize("rows", [100, 2000])
@pytest.mark.parametrize("kind", BY_CHANCE)
def test_rows_that_are_equal_by_chance_are_not_copies(kind, rows):
    y = np.arange(rows) % 2
    for rng in map(np.random.default_rng, range(10)):
        assert copy_groups(BY_CHANCE[kind](rng, y[:, None]).astype(float), y) is None


def test_clean_tables_get_no_notice():
    fit("gaussian", X, Y)
    fit("gaussian", *load_iris(return_X_y=True))  # two of its flowers are equal


def test_rows_that_could_tie_by_chance_are_copies_too_if_the_whole_table_fanned_out(rng):
    x = np.column_stack([np.where(rng.random(500) < 0.3, 0, rng.random(500)), rng.integers(3, size=500)])
    order = rng.permutation(np.arange(1500) % 500)
    assert np.bincount(copy_groups(x[order], rng.integers(2, size=500)[order])).tolist() == [3] * 500
