"""Rows that a model cannot tell apart stay tied when each is left out."""

import numpy as np
import pandas as pd
import pytest
from samples import blobs, fit
from sklearn.metrics import roc_auc_score

import bayes_decide as bd

RATING_COUNTS = [33, 6, 6, 11, 2], [3, 2, 2, 11, 33]
"""Ratings 1 to 5 of normal and of abnormal images, from Hanley and McNeil."""


def flags(rows, count=1, seed=0):
    """Each is true in 80% of state 1 and 20% of state 0."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    return pd.DataFrame(rng.random((rows, count)) < np.where(y, 0.8, 0.2)[:, None]), y


@pytest.mark.parametrize(("model", "rows"), [("naive_bayes", 20_000), ("naive_bayes", 200), ("auto", 20_000)])
def test_one_flag_has_the_auc_of_the_flag_itself(model, rows):
    x, y = flags(rows)
    assert bd.roc(fit(model, x, y).loo_trials()).auc == pytest.approx(roc_auc_score(y, x[0]), abs=0.005)


def test_the_probabilities_stay_those_of_left_out_rows():
    x, y = flags(20_000)
    trials = fit("naive_bayes", x, y).loo_trials()
    assert roc_auc_score(y, trials.probability[:, 1]) == pytest.approx(0.8 * 0.8, abs=0.01)  # every tie is lost
    lower, upper = bd.roc(trials).auc_interval()
    assert lower < 0.8 < upper


def test_neyman_pearson_finds_the_flag_and_keeps_its_promise_on_new_rows():
    clf = fit("naive_bayes", *flags(20_000))
    rule = bd.neyman_pearson(clf.loo_trials(), false_alarm_rate=0.21)
    result = bd.risk(clf.trials(*flags(20_000, seed=1)), bd.Loss.zero_one([0, 1]), rule=rule)
    np.testing.assert_allclose(result.rate.sel(action=1), [0.21, 0.8], atol=0.015)


@pytest.mark.parametrize(("model", "kind"), [("naive_bayes", "category"), ("gaussian", float), ("lda", float)])
def test_ratings_have_the_published_auc(model, kind):
    ratings = np.concatenate([np.repeat([1, 2, 3, 4, 5], counts) for counts in RATING_COUNTS])
    y = np.repeat([0, 1], [58, 51])
    clf = fit(model, pd.DataFrame({"rating": ratings}).astype(kind), y)
    assert bd.roc(clf.loo_trials()).auc == pytest.approx(0.893, abs=0.015)


def test_several_flags_have_the_auc_of_new_rows():
    errors = []
    for seed in range(20):
        clf = fit("naive_bayes", *flags(300, 2, seed))
        errors.append(bd.roc(clf.loo_trials()).auc - bd.roc(clf.trials(*flags(5000, 2, seed + 100))).auc)
    assert abs(np.mean(errors)) < 3 * np.std(errors) / np.sqrt(len(errors))


def test_ties_do_not_make_noise_look_informative():
    left_out, fitted = [], []
    for rng in map(np.random.default_rng, range(30)):
        x, y = pd.DataFrame(rng.integers(20, size=200)).astype("category"), rng.integers(2, size=200)
        clf = fit("naive_bayes", x, y)
        left_out.append(bd.roc(clf.loo_trials()).auc)
        fitted.append(roc_auc_score(y, clf.predict_proba(x)[:, 1]))
    assert np.mean(left_out) == pytest.approx(0.5, abs=3 * np.std(left_out) / np.sqrt(len(left_out)))
    assert np.mean(fitted) > 0.6


def test_continuous_scores_are_left_alone():
    x, y = blobs((60, 60), gap=0.5)
    trials = fit("gaussian", x, y).loo_trials()
    assert bd.roc(trials).auc == pytest.approx(roc_auc_score(y, trials.probability[:, 1]))
