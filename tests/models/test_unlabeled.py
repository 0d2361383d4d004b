"""Draws from a fit with unlabeled rows, against posteriors that are found without a sampler."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from notices import allow_optimistic_belief, allow_saved_rows, allow_wide_data
from samples import blobs, fit, with_gaps
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import bayes_decide as bd
from bayes_decide.api.base import fitted_model, with_fitted

PRIOR = bd.NormalInverseWishart(mean=0.5, kappa=0.5, nu=6, scale=5)


def overlapping(labeled, unlabeled, seed=0):
    rng = np.random.default_rng(seed)
    y = (np.arange(labeled + unlabeled) % 3 == 0) * 1
    return (rng.standard_normal(len(y)) + y)[:, None], np.where(np.arange(len(y)) < labeled, y, None)


def interval(clf, x, **options):
    """On P(second state | x), by (end, obs)."""
    result = clf.decide(x, interval=0.9, **options).isel(action=0)
    return np.array([result.expected_loss_lower, result.expected_loss_upper])


def quantiles(values, weight):
    order = np.argsort(values)
    return values[order][np.searchsorted(weight[order].cumsum() / weight.sum(), [0.05, 0.95])]


def draws(clf, name):
    values = clf.posterior_["posterior"][name].values
    return values.reshape(-1, *values.shape[2:])


def test_intervals_are_those_of_a_posterior_on_a_grid():
    (x, y), new = overlapping(18, 100), np.array([[-1.0], [0.5], [2.0]])
    axes = np.linspace(-1.3, 1.3, 27), np.linspace(-0.8, 2.6, 29), np.linspace(0.3, 2.2, 20), np.arange(0.02, 1, 0.04)
    jitter = np.random.default_rng(0).uniform(-0.499, 0.499, (4, np.prod([len(axis) for axis in axes])))
    steps = np.array([axis[1] - axis[0] for axis in axes])[:, None]
    first, second, variance, share = np.reshape(np.meshgrid(*axes), (4, -1)) + steps * jitter

    def joint(value):
        shapes = np.exp(-0.5 * (value - np.array([first, second])) ** 2 / variance) / np.sqrt(variance)
        return np.array([1 - share, share]) * shapes

    height = stats.invgamma.logpdf(variance, 3, scale=2.5)
    height += stats.norm.logpdf([first, second], 0.5, np.sqrt(variance / 0.5)).sum(axis=0)
    for value, state in zip(x[:, 0], y, strict=True):
        height += np.log(joint(value).sum(axis=0) if state is None else joint(value)[state])
    weight = softmax(height)
    exact = np.transpose([quantiles(row[1] / row.sum(0), weight * row.sum(0)) for row in map(joint, new[:, 0])])

    clf = fit(bd.Gaussian("shared", prior=PRIOR), x, y)
    np.testing.assert_allclose(interval(clf, new), exact, atol=0.025)
    np.testing.assert_allclose(clf.class_prior_.interval().iloc[1, 1:], quantiles(share, weight), atol=0.025)
    np.testing.assert_array_equal(interval(clf, new, class_prior=clf.class_prior_), interval(clf, new))
    covariance = np.cov(first, share, aweights=weight)
    paired = np.corrcoef(draws(clf, "mu")[:, 0, 0], draws(clf, "class_prior")[:, 1])[0, 1]
    assert paired == pytest.approx(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]), abs=0.1)
    assert abs(paired) > 0.2  # independent draws would have none
    assert clf.diagnostics().verdict.str.startswith("good: Gibbs").all()
    assert "exact" not in str(clf).splitlines()[-2]


def test_counts_and_categories_match_a_sum_over_every_labeling():
    count, kind = np.array([0, 1, 2, 4, 0, 1, 2, 3, 5, 7, np.nan, 2]), np.array([0, 0, 1, 1, 0, 1, 0, 1, 1, 2, 2, -1])
    frame = pd.DataFrame({"n": count, "kind": pd.Categorical.from_codes(kind, list("pqr"))})
    clf = fit(bd.NaiveBayes({"n": "count"}), frame, [0, 0, 1, 1, *[None] * 8])
    member = np.eye(2)[[(0, 0, 1, 1, *rest) for rest in itertools.product((0, 1), repeat=8)]].mT
    shape, rate = 1 + member @ np.nan_to_num(count), 12 / (np.nansum(count) + 1) + member @ ~np.isnan(count)
    levels, rows = 1 + member @ (kind[:, None] == np.arange(3)), 1 + member.sum(axis=-1)
    evidence = gammaln(shape) - shape * np.log(rate) + gammaln(levels).sum(-1) - gammaln(levels.sum(-1)) + gammaln(rows)
    weight = softmax(evidence.sum(axis=1))
    mean = weight @ (shape / rate)
    np.testing.assert_allclose(draws(clf, "n_rate").mean(axis=0), mean, atol=0.1)
    spread = np.sqrt(weight @ (shape * (shape + 1) / rate**2) - mean**2)
    np.testing.assert_allclose(draws(clf, "n_rate").std(axis=0), spread, rtol=0.08)
    shares = np.tensordot(weight, levels / levels.sum(axis=-1, keepdims=True), 1)
    np.testing.assert_allclose(draws(clf, "kind_probability").mean(axis=0), shares, atol=0.02)


@allow_wide_data
@pytest.mark.parametrize("form", ["full", "shared", "diagonal", "spherical"])
def test_every_covariance_with_gaps_matches_draws_of_the_prior_weighted_by_the_likelihood(form):
    gap, rng, size = np.nan, np.random.default_rng(0), 150_000
    x = np.array([[0, 0.3], [-0.5, gap], [1.5, 1.2], [gap, 1], [2.4, 2], [-1, -1], [1, gap], [gap, 2], [gap, gap]])
    y, scale = [0, 0, 1, 1, *[None] * 5], np.array([[5.0, 3], [3, 5]])
    clf = fit(bd.Gaussian(form, prior=replace(PRIOR, kappa=1, scale=scale)), x, y)
    if form in ("full", "shared"):
        covariance = stats.invwishart(6, scale).rvs((size, 2 if form == "full" else 1), rng).reshape(size, -1, 2, 2)
    else:
        covariance = 5 / rng.chisquare(6, (size, 2, 2 if form == "diagonal" else 1, 1)) * np.eye(2)
    mean = 0.5 + (np.linalg.cholesky(covariance) @ rng.standard_normal((size, 2, 2, 1)))[..., 0]
    log_share, height = np.log(rng.dirichlet([1, 1], size)), np.zeros(size)
    (first, both), (_, second) = covariance.transpose(2, 3, 0, 1)
    for (u, v), state in zip(x, y, strict=True):
        slope = 0 if np.isnan(u) else both / first
        given_u = mean[..., 1] + slope * np.nan_to_num(u - mean[..., 0])
        terms = (
            stats.norm.logpdf(u, mean[..., 0], first**0.5),
            stats.norm.logpdf(v, given_u, (second - slope * both) ** 0.5),
        )
        log_joint = log_share + np.nansum(terms, axis=0)
        height += logsumexp(log_joint, axis=1) if state is None else log_joint[:, state]
    weight = softmax(height)
    center = np.tensordot(weight, mean, 1)
    np.testing.assert_allclose(draws(clf, "mu").mean(axis=0), center, atol=0.06)
    np.testing.assert_allclose(draws(clf, "mu").var(axis=0), np.tensordot(weight, (mean - center) ** 2, 1), rtol=0.2)
    if form in ("full", "shared"):
        found = draws(clf, "covariance").mean(axis=0)
        np.testing.assert_allclose(found, np.tensordot(weight, covariance, 1).squeeze(), atol=0.1)


def test_the_tuned_prior_does_not_pin_the_variance_at_that_of_em():
    x, y = overlapping(20, 200)
    tuned, flat = (fit(bd.Gaussian("shared", prior=prior), x, y) for prior in ("shrinkage", "flat"))
    assert draws(tuned, "covariance").std() == pytest.approx(draws(flat, "covariance").std(), rel=0.2)


def test_one_unlabeled_row_and_the_units_change_little():
    x, y = blobs((60, 60), features=2)
    expected, units = interval(fit("gaussian", x[1:], y[1:]), x[:20]), x * [1e-6, 1e6] + [1, 1e13]
    np.testing.assert_allclose(interval(fit("gaussian", units, [None, *y[1:]]), units[:20]), expected, atol=0.04)
    assert np.isfinite(interval(fit("gaussian", with_gaps(units), [None, *y[1:]]), units[:20])).all()


@allow_wide_data
def test_runs_that_start_with_swapped_states_do_not_widen_the_intervals():
    y, centers = np.arange(150) % 3, np.array([[0, 0], [8, 0], [0, 8]])
    x = centers[y] + np.random.default_rng(0).standard_normal((150, 2))
    clf = fit("gaussian", x, np.where(np.arange(150) < 6, y, None))
    assert np.abs(draws(clf, "mu") - centers).max() < 1.2


@allow_optimistic_belief
def test_simulated_rows_come_from_the_same_draws():
    x, y = overlapping(30, 300)
    clf = fit("lda", x, y)
    trials = clf.predictive_trials(50_000)
    means = trials.scores.data.iloc[:, 0][trials.codes == 1].groupby(trials.draw[trials.codes == 1]).mean()
    assert means.std() == pytest.approx(draws(clf, "mu")[:, 1].std(), rel=0.3)


def test_slow_mixing_gets_a_notice_each_time(monkeypatch):
    monkeypatch.setattr("bayes_decide.models.queries.unlabeled._WORK", 1e6)
    x, y = overlapping(30, 2500)
    clf = fit("lda", x, y)
    for name in ("posterior_", "class_prior_"):
        with pytest.warns(bd.Notice, match="mixed slowly.*Label more rows"):
            getattr(clf, name)
    assert clf.diagnostics().verdict.str.startswith("bad").all()
    clf.decide(x[:2])


@allow_saved_rows
def test_a_saved_model_has_the_same_draws_or_says_why_not(tmp_path):
    (x, y), path = overlapping(30, 30), tmp_path / "model.nc"
    clf, stated = fit("naive_bayes", x, y), fit("naive_bayes", x, y, class_prior="uniform")
    for saved, training_rows in ((clf, True), (clf, None), (stated, False)):
        saved.save(path, training_rows=training_rows)
        np.testing.assert_array_equal(interval(bd.load(path), x), interval(saved, x))
    bd.write_report(clf, tmp_path / "report.html")
    assert "good: Gibbs" in (tmp_path / "report.html").read_text(encoding="utf-8")
    bare = fitted_model(clf).without_rows()
    early = with_fitted(bd.BayesClassifier("naive_bayes"), replace(bare, rows=replace(bare.rows, unlabeled=None)))
    early.save(path)
    with pytest.warns(bd.Notice, match="too narrow.*save the model with them"):
        interval(loaded := bd.load(path), x)
    assert loaded.diagnostics().verdict.str.startswith("approximate").all()
    np.testing.assert_array_equal(loaded.predict_proba(x), early.predict_proba(x))
