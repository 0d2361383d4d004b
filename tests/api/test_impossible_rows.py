"""A row that no state allows gets the class prior, and a notice that names the cell."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from notices import allow_monte_carlo_error
from samples import QUICK, fit
from scipy import stats

import bayes_decide as bd

Y = np.arange(60) % 2
X = pd.DataFrame(np.random.default_rng(0).lognormal(2 * Y[:, None], 0.5, (60, 3)), columns=["a", "b", "c"])
NEW = pd.DataFrame([[7, 7, 7], [7, 0, 7], [-1, 0, 7]], ["fine", "zero", "two"], X.columns)


@pytest.mark.nuts
@allow_monte_carlo_error
def test_a_zero_under_a_lognormal_is_named_and_the_remedy_works():
    def lognormal(x):
        pm.LogNormal("rows", pm.Normal("center", 0, 5, dims="feature"), 0.5, observed=x)

    clf = fit(bd.PyMCModel(lognormal, **QUICK), X, Y)
    named = r"2 row.*'zero' has 0.0 in column 'b'; row 'two' has -1.0 in column 'a' and 0.0 in column 'b'\..*NaN"
    calls = clf.predict, clf.predict_proba, lambda x: clf.decide(x, interval=0.9), lambda x: clf.trials(x, [1, 1, 0])
    for call in calls:
        with pytest.warns(bd.Notice, match=named):
            call(NEW)
    assert np.isneginf(clf.log_likelihood(NEW)[1:]).all()
    predictive = stats.norm(np.log(X[Y == 1]).mean(), 0.5 * np.sqrt(1 + 1 / 30))
    expected = (predictive.logpdf(np.log(7)) - np.log(7))[[0, 2]].sum()
    assert clf.log_likelihood(NEW.where(NEW > 0))[1, 1] == pytest.approx(expected, abs=0.05)
    assert clf.predict(NEW.where(NEW > 0)).tolist() == [1, 1, 1]


def test_a_row_beyond_every_bounded_kernel_is_named():
    clf = fit(bd.KernelDensity("epanechnikov"), X, Y)
    with pytest.warns(bd.Notice, match=r"row 1 has 900.0 in column 'c'\."):
        assert clf.predict_proba(X[:2].assign(c=[X.c[0], 900]))[1] == pytest.approx(0.5)


@pytest.mark.parametrize(("shape", "density"), [(2, "zero in every state"), (0.5, "infinite in several states")])
def test_known_distributions_that_cannot_be_compared(shape, density):
    clf = bd.BayesClassifier.from_distributions({"a": stats.gamma(shape), "b": stats.gamma(shape, scale=3)})
    with pytest.warns(bd.Notice, match=f"{density}.*row 1 has 0.0 in column 0"):
        assert clf.predict_proba([[1], [0]])[1] == pytest.approx(0.5)


def test_a_gap_is_not_advised_where_it_would_be_refused():
    clf = bd.BayesClassifier.from_distributions({"a": stats.expon([0, 0]), "b": stats.expon([0, 0], 3)})
    with pytest.warns(bd.Notice, match="-1.0 in column 1. Correct the value, or use"):
        clf.predict([[1, -1]])


def test_a_row_that_one_state_allows_needs_no_notice():
    clf = bd.BayesClassifier.from_distributions({"a": stats.expon(), "b": stats.norm()})
    assert clf.predict_proba([[-1]]).tolist() == [[0, 1]]
