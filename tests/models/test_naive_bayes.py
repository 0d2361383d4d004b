import numpy as np
import pandas as pd
import pytest
from notices import allow_bad_fit, allow_monte_carlo_error
from samples import QUICK, fit
from scipy import stats
from sklearn.naive_bayes import BernoulliNB

import bayes_decide as bd

RNG = np.random.default_rng(0)
Y = np.arange(40) % 2
X = pd.DataFrame(
    {
        "visits": RNG.poisson(2 + 3 * Y),
        "smoker": (RNG.random(40) < 0.3 + 0.4 * Y) * 1.0,
        "ward": RNG.choice([10, 20, 30], 40),
        "town": RNG.choice(["p", "q"], 40),
        "age": RNG.normal(50 + 5 * Y, 8),
    }
).mask(RNG.random((40, 5)) < 0.1)
KINDS = {"visits": "count", "smoker": "bernoulli", "ward": "categorical"}


def test_counts_are_negative_binomial():
    clf, seen = fit(bd.NaiveBayes(default="count"), X[["visits"]], Y), X.visits.dropna()
    in_state = X.visits[Y == 1].dropna()
    rate = len(in_state) + (len(seen) + 1) / (seen.sum() + 1)
    predictive = stats.nbinom(1 + in_state.sum(), rate / (rate + 1))
    np.testing.assert_allclose(
        clf.log_likelihood(pd.DataFrame({"visits": range(30)}))[:, 1], predictive.logpmf(range(30))
    )
    assert clf.sample(20_000, state=1).visits.var() == pytest.approx(predictive.var(), rel=0.05)


def test_bernoulli_equals_scikit_learns(rng):
    x = rng.integers(2, size=(40, 4))
    ours = fit(bd.NaiveBayes(default="bernoulli"), x, Y, class_prior="empirical")
    np.testing.assert_allclose(ours.predict_proba(x), BernoulliNB().fit(x, Y).predict_proba(x))


def test_columns_multiply():
    whole = fit(bd.NaiveBayes(KINDS), X, Y).log_likelihood(X)
    parts = [fit(bd.NaiveBayes(default=KINDS.get(name, "normal")), X[[name]], Y).log_likelihood(X) for name in X]
    np.testing.assert_allclose(whole, sum(parts))


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.usefixtures("closed_form_for_few_groups")
def test_discrete_leave_one_out_equals_refitting(size):
    x, groups, family = (
        X[["smoker", "ward", "town"]],
        np.arange(40) // size,
        bd.NaiveBayes({"smoker": "bernoulli", "ward": "categorical"}),
    )
    got = fit(family, x, Y, groups=None if size == 1 else groups).loo_trials().log_likelihood
    for group in np.unique(groups):
        out = groups == group
        np.testing.assert_allclose(got[out], fit(family, x[~out], Y[~out]).log_likelihood(x[out]))


def test_count_leave_one_out_is_near_refitting():
    """A refit also moves the prior's center, by one row's worth."""
    x, family = X[["visits"]], bd.NaiveBayes(default="count")
    refits = [fit(family, x.drop(row), np.delete(Y, row)).log_likelihood(x[row : row + 1])[0] for row in range(40)]
    np.testing.assert_allclose(fit(family, x, Y).loo_trials().log_likelihood, refits, atol=0.01)


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"age": "count"}, "'age' is a count"),
        ({"ward": "bernoulli"}, "'ward' is Bernoulli"),
        ({"Age": "normal"}, "Did you mean 'age'"),
        ({"town": "count"}, "'town' is categorical"),
    ],
)
def test_a_wrong_kind_names_the_column(kinds, message):
    with pytest.raises(ValueError, match=message):
        fit(bd.NaiveBayes(kinds), X, Y)


@pytest.mark.nuts
def test_the_pymc_model_has_the_exact_posterior():
    import pymc as pm

    clf = fit(bd.NaiveBayes(KINDS), X.drop(columns="age"), Y, class_prior="uniform")
    trace = pm.sample(1500, tune=300, chains=2, model=clf.to_pymc(), nuts_sampler="nutpie", random_seed=0, quiet=True)
    for name, exact in clf.posterior_.posterior.data_vars.items():
        gap = trace.posterior[name].mean(("chain", "draw")).values - exact.mean(("chain", "draw")).values
        assert (np.abs(gap) < 0.15 * exact.std(("chain", "draw")).values).all()


@pytest.mark.nuts
@allow_bad_fit
@allow_monte_carlo_error
def test_a_sampled_family_can_take_one_column():
    x = X.fillna({"age": 50})
    clf = fit(bd.NaiveBayes({"age": bd.StudentT(**QUICK)}), x, Y)
    assert clf.posterior_.posterior["age_nu"].shape == clf.posterior_.posterior["mu"].shape[:3] == (2, 500, 2)
    np.testing.assert_allclose(
        clf.decide(x, interval=0.9).probability, fit("naive_bayes", x, Y).predict_proba(x), atol=0.15
    )
    assert {"age::nu", "mu"} <= set(clf.to_pymc(state=0).named_vars)
