"""The Gaussian family against SciPy, published tables, and literal refits."""

from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from notices import (
    allow,
    allow_few_groups,
    allow_no_spread,
    allow_one_row_state,
    allow_scoring_training_rows,
    allow_series,
    allow_wide_data,
)
from samples import TOY_X, TOY_Y, blobs, fit, pima, table, with_gaps
from scipy import optimize, stats
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_digits, load_iris
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.models.contract import leaves
from bayes_decide.models.gaussian.conjugate import Posterior, student_t
from bayes_decide.tables.moments import Moments

FORMS = ["full", "shared", "diagonal", "spherical"]
FIXED = bd.NormalInverseWishart(mean=[0.5, 0, -1], kappa=0.7, nu=6, scale=np.eye(3) * 3 + 0.5)


def textbook(form):
    return bd.Gaussian(form, prior="flat", inference="plugin")


def numeric_block(estimator):
    return leaves(fitted_model(estimator).density)[0]


@pytest.mark.parametrize(("miss", "expected"), [(1, [[9644, 23], [252, 81]]), (4, [[9432, 235], [138, 195]])])
@allow_scoring_training_rows
def test_default_confusion_tables(miss, expected):
    """James, Witten, Hastie and Tibshirani, An Introduction to Statistical Learning, Tables 4.4 and 4.5."""
    frame, y = table("ISLR", "Default", "default")
    x = frame[["balance"]].assign(student=(frame.student == "Yes").astype(int))
    loss = bd.Loss.binary(positive="Yes", negative="No", miss=miss)
    clf = fit(textbook("shared"), x, y, class_prior="empirical", loss=loss)
    assert confusion_matrix(y, clf.predict(x)).tolist() == expected
    assert bd.roc(clf.training_trials(), positive="Yes").auc == pytest.approx(0.949558, abs=1e-6)


@pytest.mark.parametrize(("form", "test_errors", "loo_errors"), [("shared", 67, 49), ("full", 76, 53)])
def test_pima_error_counts(form, test_errors, loo_errors):
    """As from lda and qda in R's MASS 7.3-58.2, the latter count with CV=TRUE."""
    x, y, x_test, y_test = pima()
    clf = fit(textbook(form), x, y, class_prior="empirical")
    assert (clf.predict(x_test) != y_test).sum() == test_errors
    assert bd.risk(clf.loo_trials(), bd.Loss.zero_one(clf.classes_)).risk * 200 == pytest.approx(loo_errors)


@pytest.mark.parametrize("form", FORMS)
def test_flat_prior_gives_scipys_t(form):
    x, y = load_iris(return_X_y=True)
    x, y = x[20:], y[20:]
    scatter = [np.cov(x[y == k].T) * ((y == k).sum() - 1) for k in range(3)]
    columns = []
    for k, n in enumerate(np.bincount(y)):
        mean = x[y == k].mean(axis=0)
        if form == "diagonal":
            columns.append(stats.t(n - 1, mean, np.sqrt(np.diag(scatter[k]) * (n + 1) / n / (n - 1))).logpdf(x).sum(1))
            continue
        dof, sums = {
            "full": (n - 4, scatter[k]),
            "shared": (130 - 3 - 4 + 1, sum(scatter)),
            "spherical": (4 * (n - 1), np.trace(scatter[k]) * np.eye(4)),
        }[form]
        columns.append(stats.multivariate_t(mean, sums * (n + 1) / (n * dof), dof).logpdf(x))
    clf = fit(bd.Gaussian(form, prior="flat"), x, y, class_prior="empirical")
    np.testing.assert_allclose(clf.log_likelihood(x), np.transpose(columns), atol=1e-9)
    np.testing.assert_allclose(
        clf.predict_proba(x), softmax(np.transpose(columns) + np.log(np.bincount(y)), 1), atol=1e-9
    )


def test_toy_predictive_and_its_marginal():
    flat = bd.Gaussian(prior="flat")
    assert fit(flat, TOY_X, TOY_Y).predict_proba([[4.9]])[0, 0] == pytest.approx(0.538, abs=5e-4)
    wider = fit(flat, np.column_stack([TOY_X, [1, 3, 2, 5, 4, 7]]), TOY_Y)
    np.testing.assert_allclose(wider.predict_proba([[4.9, np.nan], [np.nan, np.nan]])[:, 0], [0.526, 0.5], atol=5e-4)


@pytest.mark.parametrize("form", ["full", "shared"])
def test_gaps_give_scipys_marginal(form):
    x, y = blobs(features=5)
    clf, new = fit(bd.Gaussian(form), x, y), with_gaps(x, 0.4)
    new, t = new[~np.isnan(new).all(axis=1)], numeric_block(clf).predictive
    for row, got in zip(new, clf.log_likelihood(new).values, strict=True):
        seen = ~np.isnan(row)
        scale = t.scale[-1][np.ix_(seen, seen)] * t.factor[2]
        assert got[2] == pytest.approx(stats.multivariate_t(t.center[2, seen], scale, t.dof[2]).logpdf(row[seen]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("prior", ["flat", FIXED], ids=["flat", "fixed"])
@pytest.mark.parametrize("inference", ["exact", "plugin"])
@pytest.mark.parametrize("grouped", [False, True])
@allow_few_groups
@pytest.mark.usefixtures("closed_form_for_few_groups")
def test_leave_one_out_equals_refitting(form, prior, inference, grouped):
    x, y = blobs((9, 8, 10))
    x[3, 0] = 1e7  # a downdate of this row cancels every digit
    x = with_gaps(x, 0.1) if form in ("diagonal", "spherical") else x
    groups, family = (
        np.arange(27) % 11 if grouped else np.arange(27),
        bd.Gaussian(form, prior=prior, inference=inference),
    )
    got = fit(family, x, y, groups=groups if grouped else None).loo_trials().log_likelihood.values
    for group in range(groups.max() + 1):
        out = groups == group
        np.testing.assert_allclose(got[out], fit(family, x[~out], y[~out]).log_likelihood(x[out]), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("groups", [None, np.arange(17)])
@allow_few_groups
@allow_one_row_state
def test_leave_one_out_holds_the_shrinkage_strengths(form, groups):
    x, y = blobs((9, 7, 1))
    clf = fit(bd.Gaussian(form), x, y, groups=groups)
    block, got = numeric_block(clf), clf.loo_trials().log_likelihood.values
    for row in range(len(x)):
        rest = Moments.of(np.delete(x, row, 0), np.delete(y, row), 3, matrix=block.moments.is_matrix)
        pooled_change = block.prior.pooled_share * (rest.scatter - block.moments.scatter).sum(axis=0)
        refit = Posterior.of(replace(block.prior, scale=block.prior.scale + pooled_change), rest, form)
        np.testing.assert_allclose(got[row], student_t(refit).log_density(x[[row]])[0], rtol=1e-9)


@pytest.mark.parametrize("gaps", [0, 0.1], ids=["very many groups", "gaps"])
@allow("[0-9,]+ training row")
def test_folds_that_are_subtracted_whole_match_refits(gaps, rng):
    y = rng.integers(2, size=1200).repeat(3)
    x = rng.normal(size=(1200, 15)).repeat(3, axis=0) + rng.normal(0.3 * y[:, None], 0.5, (3600, 15))
    clf = fit("gaussian", np.where(rng.random(x.shape) < gaps, np.nan, x), y, groups=np.arange(3600) // 3)
    subtracted, refitted, flattered = (
        -np.log(trials.probability.values[np.arange(3600), y]).mean()
        for trials in (clf.loo_trials(), clf.loo_trials(folds=20), clf.training_trials())
    )
    assert abs(subtracted - refitted) < 0.25 * (refitted - flattered)


@pytest.mark.parametrize("model", ["gaussian", "lda"])
@allow_wide_data
def test_leave_one_out_finds_nothing_in_wide_noise(model, rng):
    y = np.arange(60) % 2
    with pytest.warns(bd.Notice, match="far too good"):
        areas = [bd.roc(fit(model, rng.standard_normal((60, 100)), y).loo_trials()).auc for _ in range(20)]
    assert np.mean(areas) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("form", FORMS)
def test_evidence_is_the_product_of_predictives(form):
    x, y = blobs((5, 4))
    clf = fit(bd.Gaussian(form, prior=FIXED), x, y)
    block, total = numeric_block(clf), 0.0
    for row in range(len(x)):
        earlier = Moments.of(x[:row], y[:row], 2, matrix=block.moments.is_matrix)
        total += student_t(Posterior.of(block.prior, earlier, form)).log_density(x[[row]])[0, y[row]]
    assert block.conjugate.log_evidence() == pytest.approx(total)


def test_shrinkage_follows_the_evidence(rng):
    y = np.arange(400) % 2
    alike = rng.standard_normal((400, 4))
    strengths = [numeric_block(fit("gaussian", x, y)).prior.nu for x in (alike, alike * (1 + 4 * y[:, None]))]
    assert strengths[0] > 100
    assert strengths[1] < 10
    assert all(nu.is_integer() for nu in strengths)


@pytest.mark.parametrize("form", FORMS)
def test_draws_average_to_the_predictive(form):
    x, y = blobs((12, 12))
    clf = fit(bd.Gaussian(form, draws=5000), x, y)
    average = logsumexp(numeric_block(clf).draw_log_likelihood(x[:12]), axis=0) - np.log(20_000)
    np.testing.assert_allclose(average[:, 0], clf.log_likelihood(x[:12])[:, 0], atol=0.06)


@pytest.mark.parametrize("form", FORMS)
def test_simulation_based_calibration(form, rng):
    """The true parameter's rank among the posterior draws is uniform; under a wrong prior it is not."""
    ranks = {FIXED.kappa: [], 10.0: []}
    for seed in range(150):
        variances = np.diag(FIXED.scale) / rng.chisquare(FIXED.nu, 3 if form == "diagonal" else 1)
        covariance = stats.invwishart(FIXED.nu, FIXED.scale).rvs(random_state=rng)
        covariance = covariance if form in ("full", "shared") else np.diag(variances)
        mean = rng.multivariate_normal(FIXED.mean, covariance / FIXED.kappa)
        x = rng.multivariate_normal(mean, covariance, 4)
        for kappa, found in ranks.items():
            family = bd.Gaussian(form, prior=replace(FIXED, kappa=kappa), draws=50)
            draws = numeric_block(bd.DensityEstimator(family, random_state=seed).fit(x))._parameters
            spread = draws.covariance.reshape(200, -1)[:, 0]
            found.append([(draws.mean[:, 0, 1] < mean[1]).mean(), (spread < covariance[0, 0]).mean()])
    assert stats.kstest(ranks[FIXED.kappa], "uniform").pvalue.min() > 0.005
    assert stats.kstest(np.abs(np.array(ranks[10.0])[:, 0] - 0.5) * 2, "uniform").pvalue < 1e-4


def test_em_reaches_the_maximum_of_the_observed_likelihood():
    x, _ = blobs((60,), features=2)
    x[:20, 0], x[50:, 1] = np.nan, np.nan
    with pytest.warns(bd.Notice, match="approximate"):
        block = numeric_block(bd.DensityEstimator(bd.Gaussian(prior="flat")).fit(x))

    def cost(theta):
        root = np.array([[theta[2], 0], [theta[3], theta[4]]])
        spread = np.sqrt(np.diag(root @ root.T))
        alone = (
            stats.norm(theta[1], spread[1]).logpdf(x[:20, 1]).sum()
            + stats.norm(theta[0], spread[0]).logpdf(x[50:, 0]).sum()
        )
        return -alone - stats.multivariate_normal(theta[:2], root @ root.T).logpdf(x[20:50]).sum()

    best = optimize.minimize(cost, [*np.nanmean(x, axis=0), 1, 0, 1]).x
    np.testing.assert_allclose(block.conjugate.mean[0], best[:2], atol=1e-4)
    assert block.conjugate.fitted_covariance()[0, 0, 0] == pytest.approx(best[2] ** 2, rel=1e-4)


def test_moments_merge_across_blocks_under_a_large_offset(rng):
    x, y = 1e9 + rng.standard_normal((300_000, 4)), rng.integers(3, size=300_000)
    moments = Moments.of(x, y, 4)
    np.testing.assert_allclose(moments.scatter[1] / moments.count[1], np.cov(x[y == 1].T - 1e9, ddof=0), atol=1e-8)
    assert moments.count[3] == 0


@pytest.mark.parametrize("form", FORMS)
def test_arviz_reads_the_posterior(form):
    x, y = load_iris(return_X_y=True, as_frame=True)
    posterior = fit(bd.Gaussian(form), x, y).posterior_
    summary = az.summary(posterior, round_to="none")
    assert summary.loc["mu[0, sepal length (cm)]", "mean"] == pytest.approx(5.006, abs=0.03)
    assert summary.loc["class_prior[0]", "sd"] == pytest.approx(stats.beta(51, 102).std(), rel=0.06)
    assert summary["r_hat"].max() < 1.01
    if form == "full":
        assert az.plot_forest(posterior, var_names=["mu"]).viz["figure"].item().axes


@allow_no_spread
@allow_wide_data
@allow("Column .* is (constant|a linear function of earlier columns) in the training rows")
@allow_series
def test_singular_data_fit_with_no_tuning():
    """scikit-learn's QDA refuses both sets, unless it is shrunk by hand, which sets the bar."""
    peer = make_pipeline(StandardScaler(), QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.1))
    for x, y in (load_digits(return_X_y=True), table("MASS", "fgl", "type")):
        assert cross_val_score(bd.BayesClassifier("gaussian"), x, y).mean() > cross_val_score(peer, x, y).mean() - 0.05


@allow_one_row_state
def test_an_improper_posterior_is_an_error():
    with pytest.raises(ValueError, match="state 'b' is improper.*shrinkage"):
        fit(bd.Gaussian(prior="flat"), TOY_X[:4], TOY_Y[:4])


@allow_wide_data
def test_leave_one_out_warns_on_wide_data_and_folds_are_honest(rng):
    fits = [fit("gaussian", rng.standard_normal((20, 100)), np.arange(20) % 2) for _ in range(10)]
    with pytest.warns(bd.Notice, match="far too good"):
        fits[0].loo_trials()
    assert np.mean([bd.roc(clf.loo_trials(folds=10)).auc for clf in fits]) == pytest.approx(0.5, abs=0.12)
