"""Nothing that is done after a fit changes it, or loses part of it, without a word."""

import numpy as np
import pandas as pd
import pytest
from samples import blobs, fit

import bayes_decide as bd

X, Y = blobs((30, 30), features=2)


def refitted(clf):
    return clf.loo_trials(folds=3).log_likelihood


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (bd.Gaussian, lambda clf: clf.set_params(model__covariance="spherical")),
        (lambda: bd.Transformed(bd.Gaussian()), lambda clf: clf.set_params(model__family__covariance="spherical")),
        (lambda: bd.NaiveBayes({0: bd.Histogram(3)}), lambda clf: clf.model.columns[0].set_params(bins=9)),
        (lambda: bd.NaiveBayes({0: "normal"}), lambda clf: clf.model.columns.update({0: bd.Histogram()})),
        (lambda: bd.Histogram(np.array([-9.0, 0, 9])), lambda clf: clf.model.bins.put(1, 1.0)),
        (
            lambda: bd.Gaussian(prior=bd.NormalInverseWishart(np.zeros(2), 1, 4, 1)),
            lambda clf: clf.model.prior.mean.fill(9),
        ),
    ],
    ids=["option", "nested option", "family in a mapping", "mapping", "array", "prior"],
)
def test_changing_the_family_leaves_the_fit_alone(make, change):
    clf = fit(make(), X, Y)
    probability, by_refits = clf.predict_proba(X), refitted(clf)
    change(clf)
    np.testing.assert_array_equal(clf.predict_proba(X), probability)
    np.testing.assert_array_equal(refitted(clf), by_refits)
    assert not np.allclose(refitted(clf.fit(X, Y)), by_refits)


def test_a_new_loss_applies_at_once_and_a_new_class_prior_waits_for_a_fit(tmp_path):
    clf = fit("lda", X, Y)
    clf.set_params(loss=bd.Loss.by_action({"act": {0: 0, 1: 0}, "wait": {0: 1, 1: 1}}), class_prior="uniform")
    assert set(clf.predict(X)) == {"act"}
    clf.save(tmp_path / "model.nc", training_rows=False)
    assert "class_prior" in clf.to_pymc().named_vars
    assert bd.load(tmp_path / "model.nc").class_prior is None


@pytest.mark.parametrize(
    ("y", "groups", "lost"), [(Y, np.arange(60) // 2, "groups"), ([None, *Y[1:]], None, "unlabeled rows")]
)
def test_partial_fit_refuses_what_it_would_drop(y, groups, lost):
    clf = fit("gaussian", X, y, groups=groups)
    before = clf.predict_proba(X)
    with pytest.raises(bd.NotSupportedError, match=f"fitted with {lost}.*Call fit"):
        clf.partial_fit(X + 1, Y)
    np.testing.assert_array_equal(clf.predict_proba(X), before)


def test_partial_fit_says_that_it_drops_cost_columns():
    clf = bd.BayesClassifier("lda").fit(X, Y, data=pd.DataFrame({"amount": np.arange(60.0)}))
    with pytest.warns(bd.Notice, match="drops the columns that were given as data="):
        clf.partial_fit(X + 1, Y)
