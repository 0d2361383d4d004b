"""Every built-in family against the shared conformance suite and the small inputs that break other tools."""

import numpy as np
import pandas as pd
import pytest
from conformance import X, Y, check_batches, check_family, check_order_and_labels, check_units_and_columns
from notices import (
    allow_bad_fit,
    allow_monte_carlo_error,
    allow_regularized_mixture,
    allow_scoring_training_rows,
    allow_training_gaps,
)
from samples import QUICK, TOY_X, TOY_Y, fit, with_gaps
from scipy import stats
from scipy.special import logsumexp

import bayes_decide as bd

CLOSED = {
    "gaussian": bd.Gaussian(),
    "lda": bd.Gaussian("shared"),
    "plugin": bd.Gaussian(inference="plugin"),
    "naive_bayes": bd.NaiveBayes(),
    "mixture": bd.Mixture(),
    "kde": bd.KernelDensity(),
    "histogram": bd.Histogram(),
    "transformed": bd.Transformed(),
    "auto": bd.Stack(),
    "knn": bd.NearestNeighbors(),
}
each_family = pytest.mark.parametrize("family", CLOSED.values(), ids=CLOSED)


@pytest.mark.parametrize(
    "family",
    [
        *(family for name, family in CLOSED.items() if name not in ("knn", "auto")),
        bd.Mixture(2),
        bd.Mixture(2, covariance="diagonal"),
        bd.KernelDensity("epanechnikov", whiten=True),
        bd.KernelDensity("parzen", bandwidth="scott"),
        bd.KernelDensity(lambda u: np.exp(-abs(u)), bandwidth="silverman"),
        bd.Histogram(5, spacing="width"),
        bd.NaiveBayes(default=bd.Histogram()),
        bd.NaiveBayes({0: bd.KernelDensity(), 1: bd.Transformed()}),
    ],
    ids=lambda family: repr(family).split("<")[0],
)
def test_conformance(family):
    check_family(family)


def test_neighbors_conform_though_their_density_is_improper():
    clf = fit("knn", X, Y)
    check_batches(clf)
    check_order_and_labels("knn", clf, 1e-9)
    check_units_and_columns("knn", clf, 1e-9)


@pytest.mark.parametrize(
    "family",
    [
        bd.Gaussian("spherical"),
        bd.Transformed("gaussian", np.arcsinh),
        bd.KernelDensity(bandwidth=0.5),
        bd.Mixture(2, covariance="spherical"),
    ],
    ids=repr,
)
def test_conformance_of_families_that_depend_on_units(family):
    check_family(family, invariant=False)


@pytest.mark.nuts
@allow_bad_fit
@allow_monte_carlo_error
def test_student_t_conforms_and_is_scipys_t():
    family = bd.StudentT(**QUICK)
    check_family(family, sampled=True)
    clf = fit(family, X, Y)
    draws = clf.posterior_.posterior.to_dataset().sel(state=0).stack(sample=("chain", "draw"))
    center, spread = X[:, 1].mean() + X[:, 1].std() * draws.center[1], X[:, 1].std() * draws.spread[1]
    literal = logsumexp(stats.t(draws.nu, center, spread).logpdf(0.3)) - np.log(draws.sizes["sample"])
    assert clf.log_likelihood([[np.nan, 0.3]])[0, 0] == pytest.approx(literal)


@pytest.mark.nuts
@allow_bad_fit
def test_student_t_learns_its_tails(rng):
    x = np.vstack([stats.multivariate_t([0, 0], df=df).rvs(300, random_state=rng) for df in (2, 1000)])
    nu = fit(bd.StudentT(**QUICK), x, np.repeat([0, 1], 300)).posterior_.posterior["nu"].median(("chain", "draw"))
    assert nu[0] == pytest.approx(2, abs=0.6)
    assert nu[1] > 10


@each_family
@pytest.mark.parametrize("extra", [lambda x: 2 * x, lambda x: 0 * x + 5, lambda x: x * np.nan])
def test_a_redundant_column_changes_nothing(family, extra):
    x, new = (pd.DataFrame({"size": values}) for values in ([1.0, 2, 3, 4, 7, 8, 9, 10], [5.0, 5.6]))
    y = list("aaaabbbb")
    with pytest.warns(bd.Notice, match="Column 'echo'"):
        wider = fit(family, x.assign(echo=extra(x["size"])), y)
    np.testing.assert_allclose(
        wider.predict_proba(new.assign(echo=extra(new["size"]))), fit(family, x, y).predict_proba(new)
    )


@each_family
@pytest.mark.parametrize("convert", [lambda x: x * 0.001, lambda x: x + 1e9])
def test_toy_units(family, convert):
    new = np.array([[4.9], [3.3]])
    expected = fit(family, TOY_X, TOY_Y).predict_proba(new)
    np.testing.assert_allclose(fit(family, convert(TOY_X), TOY_Y).predict_proba(convert(new)), expected, atol=1e-6)


@each_family
@pytest.mark.parametrize(("repeats", "message"), [(1, "'b' rests on one row"), (3, "'b' have one value")])
@allow_regularized_mixture
def test_a_thin_state_is_usable_and_reported(family, repeats, message):
    with pytest.warns(bd.Notice, match=message):
        clf = fit(family, np.array([[1.0], [2], [3], *[[9]] * repeats]), list("aaa" + "b" * repeats))
    at, beside = clf.predict_proba([[9], [9.01]])[:, 1]
    assert at > 0.5
    assert beside == pytest.approx(at, abs=0.01)


@each_family
@allow_regularized_mixture
def test_more_features_than_rows(family, rng):
    family = bd.NaiveBayes(default=family) if isinstance(family, bd.Histogram) else family
    x = rng.standard_normal((12, 20)) + 3 * np.repeat([0, 1], 6)[:, None]
    with pytest.warns(bd.Notice, match="no more rows than the 20 features"):
        clf = fit(family, x, np.repeat([0, 1], 6))
    assert clf.predict(np.array([[0.0] * 20, [3.0] * 20])).tolist() == [0, 1]


@each_family
@allow_training_gaps
@allow_scoring_training_rows
def test_gaps_and_categories_in_training(family, rng):
    frame = pd.DataFrame(with_gaps(X, 0.1), columns=["u", "v"]).assign(kind=rng.choice(["p", "q", None], len(X)))
    clf, new = fit(family, frame, Y), pd.DataFrame(X, columns=["u", "v"]).assign(kind=None)
    with pytest.warns(bd.Notice, match="Column 'kind' is empty in this whole batch"):
        without_kind = clf.trials(new, Y)
    assert bd.calibration(without_kind).log_loss < bd.calibration(fit(family, X, Y).trials(X, Y)).log_loss + 0.08
    assert bd.roc(clf.loo_trials()).auc == pytest.approx(bd.roc(clf.loo_trials(folds=10)).auc, abs=0.05)
    assert isinstance(family, bd.NearestNeighbors) or set(clf.sample(50).kind) == {"p", "q"}
    assert np.isfinite(bd.DensityEstimator(family).fit(frame).score_samples(frame)).all()
