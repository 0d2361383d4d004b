"""A family needs only `log_likelihood`, and a wrapper has whatever abilities its parts have."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from samples import blobs, fit
from scipy import integrate, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import StratifiedKFold

import bayes_decide as bd
from bayes_decide.models.contract import Density, Family

X, Y = blobs((40, 40), features=2, seed=2)
LOSS = bd.Loss.binary(positive=1, negative=0, miss=3)


class Laplace(Family):
    def fit(self, rows):
        return Medians(np.array([np.median(rows.x[rows.state == state], axis=0) for state in range(len(rows.states))]))


@dataclass
class Medians(Density):
    centers: np.ndarray

    def log_likelihood(self, x):
        return np.nansum(stats.laplace.logpdf(x[:, None], self.centers), axis=-1)


def test_a_family_with_only_a_log_likelihood_decides():
    distance = [np.abs(X - np.median(X[state == Y], axis=0)).sum(axis=1) for state in (0, 1)]
    result = fit(Laplace(), X, Y, loss=LOSS).decide(X)
    np.testing.assert_allclose(result.probability[:, 1], 1 / (1 + np.exp(distance[1] - distance[0])))
    np.testing.assert_array_equal(result.decision, distance[0] - distance[1] > -np.log(3))


def test_it_is_cross_validated_and_left_out_by_refits():
    clf = fit(Laplace(), X, Y, loss=LOSS)
    folds = StratifiedKFold(4)
    decided = np.empty_like(Y)
    for train, test in folds.split(X, Y):
        distance = [np.abs(X[test] - np.median(X[train][Y[train] == state], axis=0)).sum(axis=1) for state in (0, 1)]
        decided[test] = distance[0] - distance[1] > -np.log(3)
    assert bd.cross_validate(clf, X, Y, cv=folds).risk == pytest.approx(np.mean((decided != Y) * np.where(Y, 3, 1)))
    np.testing.assert_array_equal(clf.loo_trials().log_likelihood, clf.loo_trials(folds=10).log_likelihood)
    assert clf.loo().elpd < np.log(clf.training_trials().probability.values[np.arange(len(Y)), Y]).sum()
    table = bd.compare({"laplace": clf, "gaussian": fit("gaussian", X, Y, loss=LOSS)})
    assert table.loc["laplace", "note"].startswith("bic, aic: This model has no fixed number of parameters")
    assert table[["loo", "loo_risk"]].notna().all(axis=None)


def test_it_reports(tmp_path):
    clf = fit(Laplace(), X, Y, loss=LOSS)
    bd.write_report(clf, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "This model is a Laplace." in page
    assert f"This policy costs {float(bd.risk(clf.loo_trials(), LOSS).risk):.3g} a case" in page


@pytest.mark.parametrize("wrap", [lambda f: f, bd.Transformed, lambda f: bd.NaiveBayes({0: f})])
def test_what_it_lacks_is_refused_with_a_remedy_inside_any_wrapper(wrap):
    clf = fit(wrap(Laplace()), X, Y)
    assert len(clf.loo_trials()) == len(X)
    for call in (lambda: clf.sample(3), lambda: clf.decide(X, interval=0.9), clf.bic, clf.to_pymc, clf.log_evidence):
        with pytest.raises(bd.NotSupportedError, match="Use "):
            call()


def test_a_transformed_mixture_still_clusters():
    rng, cluster = np.random.default_rng(0), np.repeat([0, 1], [120, 80])
    x = np.exp(rng.normal(3 * cluster, 0.3))[:, None]
    rows = pd.DataFrame({"kind": rng.choice(["p", "q"], len(x)), "size": x[:, 0]})
    density = bd.DensityEstimator(bd.Transformed(bd.Mixture(2), "log")).fit(rows)
    assert adjusted_rand_score(density.assign(rows), cluster) == 1
    by_hand = bd.DensityEstimator(bd.Mixture(2)).fit(np.log(x))
    np.testing.assert_allclose(density.component_probability(rows), by_hand.component_probability(np.log(x)), atol=1e-9)
    centers = np.exp([np.log(x[cluster == c]).mean() for c in (0, 1)])
    assert density.quantization_error(rows) == pytest.approx(np.mean((x[:, 0] - centers[cluster]) ** 2))


def test_a_transformed_stack_keeps_its_members():
    rows = pd.DataFrame(np.exp(X)).assign(kind=list("pq") * 40)
    members = fit(bd.Transformed("auto", "log"), rows, Y).members_
    pd.testing.assert_series_equal(members, fit("auto", np.log(np.exp(X)), Y).members_)


def test_a_transformed_stack_is_still_fair_on_wide_rows():
    x, y = np.random.default_rng(0).normal(size=(16, 10)), np.arange(16) % 2
    with pytest.warns(bd.Notice, match="no more rows than"):
        stack, gaussian = (fit(bd.Transformed(family), x, y) for family in ("auto", "gaussian"))
    assert len(stack.loo_trials()) == 16  # with no notice, which would fail the test
    with pytest.warns(bd.Notice, match="more features than rows"):
        gaussian.loo_trials()


@pytest.mark.parametrize(
    "transform", ["log", "yeo-johnson", lambda x: -np.arcsinh(x)], ids=["log", "fitted", "falling"]
)
def test_a_transformed_gaussian_keeps_its_exact_risk(transform):
    clf = fit(bd.Transformed("gaussian", transform), np.exp(X[:, :1] / 2), Y, loss=LOSS)
    grid = np.geomspace(1e-3, 1e3, 4001)
    if transform != "log":
        grid = np.concatenate([-grid[::-1], grid])
    joint = np.exp(clf.discriminant(grid).values)
    by_quadrature = integrate.trapezoid(np.minimum(joint[:, 0], 3 * joint[:, 1]), grid)
    assert clf.exact_risk().risk == pytest.approx(by_quadrature, abs=1e-4)
    assert np.ptp(clf.exact_minimax().state_risk.values) < 1e-6


def test_a_wrapper_keeps_its_parts_limits_and_relations():
    x = np.exp(X[:, :1] / 2)
    boxed = fit(bd.Transformed(bd.NearestNeighbors(9, domain=(-4, 4)), "log"), x, Y)
    drawn = bd.plot_densities(boxed).lines[0].get_xdata()
    assert drawn.min() > np.exp(-4)
    powers = bd.DensityEstimator(bd.Transformed("gaussian", "log"))
    with pytest.warns(bd.Notice, match="linear function of earlier"):
        powers.fit(np.hstack([x, x**2]))
    assert (powers.novelty([[1.0, 1.0], [1.5, 2.25], [1.5, 3.0]]) < 0.001).values.tolist() == [False, False, True]
