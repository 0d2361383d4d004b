"""States that are summed out under NUTS, against importance sampling and grids."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from notices import allow_bad_fit, allow_high_pareto_k, allow_monte_carlo_error, allow_saved_rows
from scipy import stats
from scipy.special import expit

import bayes_decide as bd

pytestmark = [pytest.mark.nuts, allow_bad_fit, allow_high_pareto_k, allow_monte_carlo_error]

# Joseph, Gyorkos and Coupal (1995): two tests for Strongyloides, and no gold standard.
TESTS = pd.DataFrame(np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [38, 2, 87, 35], axis=0), columns=["stool", "serum"])
STATES = ["infected", "clear"]


def two_tests(x, state):
    sensitivity = pm.Beta("sensitivity", [4.44, 21.96], [13.31, 5.49], dims="feature")
    specificity = pm.Beta("specificity", [71.25, 4.1], [3.75, 1.76], dims="feature")
    pm.Bernoulli("result", pm.math.stack([sensitivity, 1 - specificity])[state], observed=x)


def classifier(function, class_prior=None, **options):
    family = bd.PyMCModel(function, progress_bar=False, **options)
    return bd.BayesClassifier(family, class_prior=class_prior, random_state=0)


@allow_saved_rows
def test_two_tests_and_no_gold_standard(tmp_path):
    clf = classifier(two_tests, draws=2000, target_accept=0.9).fit(TESTS, None, states=STATES)
    assert clf.class_prior_.interval(0.95).loc["infected"].tolist() == pytest.approx([0.759, 0.517, 0.925], abs=0.025)
    new = pd.DataFrame({"stool": [0, 0], "serum": [0, 1]})
    assert clf.decide(new).probability.sel(state="infected").values == pytest.approx([0.296, 0.850], abs=0.015)
    assert clf.posterior_.posterior.class_prior.sel(state="infected").mean() == pytest.approx(0.759, abs=0.015)
    assert clf.unlabeled_probability_.sel(state="infected")[-1] == pytest.approx(0.296, abs=0.015)
    assert clf.diagnostics().r_hat.max() < 1.05
    with pytest.raises(ValueError, match="No training row has a label"):
        clf.loo_trials()
    copies = clf.predictive_checks(draws=100).posterior_predictive
    assert copies.serum.mean().item() == pytest.approx(TESTS.serum.mean(), abs=0.03)
    assert {"class_prior", "sensitivity"} <= {variable.name for variable in clf.to_pymc().free_RVs}
    clf.save(tmp_path / "model.nc")
    assert bd.load(tmp_path / "model.nc", model=two_tests).decide(new).equals(clf.decide(new))


@allow_saved_rows
@pytest.mark.parametrize("class_prior", [None, {"infected": 0.01, "clear": 0.99}], ids=["inferred", "stated"])
def test_with_no_labels_the_tree_sums_each_rows_state_out(class_prior, tmp_path):
    classifier(two_tests, class_prior).fit(TESTS, None, states=STATES).save(tmp_path / "model.nc", training_rows=True)
    tree = bd.load(tmp_path / "model.nc", two_tests).to_arviz(draws=800)
    draws, results = tree.posterior, TESTS.to_numpy()
    infected, clear = (
        stats.bernoulli.pmf(results, rate.values[:, :, None]).prod(axis=-1)
        for rate in (draws.sensitivity, 1 - draws.specificity)
    )
    share = draws.class_prior.sel(state="infected").values[..., None]
    np.testing.assert_allclose(tree.log_likelihood["rows"], np.log(share * infected + (1 - share) * clear), atol=1e-9)
    shares = TESTS.value_counts(normalize=True)
    saturated = len(TESTS) * (shares * np.log(shares)).sum()
    assert saturated - 6 < az.loo(tree).elpd < saturated  # three free shares
    assert tree.posterior_predictive.serum.mean().item() == pytest.approx(TESTS.serum.mean(), abs=0.03)


def test_with_no_labels_the_report_says_that_its_cases_are_simulated(tmp_path):
    clf = classifier(two_tests).fit(TESTS, None, states=STATES)
    with pytest.warns(bd.Notice, match="figures come from cases simulated by the model"):
        bd.write_report(clf, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "hold only if it is right" in page
    assert "number, 0 to 1" in page
    assert "calibration" not in page
    risk = bd.risk(clf.predictive_trials(5000), bd.Loss.zero_one(STATES))  # always "infected" errs in the clear rows
    expected = clf.class_prior_.interval(0.9).loc["clear"][["lower", "upper"]].tolist()
    assert [risk.baseline_lower, risk.baseline_upper] == pytest.approx(expected, abs=0.02)


def test_some_labels_and_a_model_of_each_state_match_a_grid(rng):
    def unit_normal(x):
        pm.Normal("value", pm.Normal("mean", 0, 2), 1, observed=x)

    def prevalence():
        ill = pm.Beta("ill", 2, 5)
        pm.Deterministic("class_prior", pm.math.stack([1 - ill, ill]))

    ill = np.append([False, True, False, True, False, False], rng.random(80) < 0.3)
    x = rng.normal(2.0 * ill)
    clf = classifier(unit_normal, prevalence, draws=1500).fit(x[:, None], [*map(int, ill[:6]), *[None] * 80])
    low, high, share = np.meshgrid(np.linspace(-2, 2, 61), np.linspace(-1, 4.5, 71), np.linspace(0.005, 0.995, 60))

    def joint(value):
        return np.array([(1 - share) * stats.norm.pdf(value, low), share * stats.norm.pdf(value, high)])

    weight = stats.norm.pdf(low, 0, 2) * stats.norm.pdf(high, 0, 2) * stats.beta.pdf(share, 2, 5)
    for row, value in enumerate(x):
        weight *= 4 * (joint(value)[int(ill[row])] if row < 6 else joint(value).sum(axis=0))
    sums = np.array([(weight * joint(value)).sum(axis=(1, 2, 3)) for value in (0, 1, 2)])
    np.testing.assert_allclose(clf.predict_proba([[0], [1], [2]]), sums / sums.sum(axis=1, keepdims=True), atol=0.02)
    assert clf.class_prior_[1] == pytest.approx(np.average(share, weights=weight), abs=0.015)
    assert len(clf.loo_trials()) == 6
    weight *= (stats.norm.pdf(low, 0, 2) * stats.norm.pdf(high, 0, 2) * stats.beta.pdf(share, 2, 5)) ** 2
    scaled = (weight * joint(1)).sum(axis=(1, 2, 3))
    moved = clf.prior_sensitivity([[1]], powers=[3]).probability.sel(state=1).diff("power").item()
    assert moved == pytest.approx(scaled[1] / scaled.sum() - sums[1, 1] / sums[1].sum(), abs=0.006)


def test_a_class_prior_by_age_is_learned_without_labels(rng):
    def marker(x, state, given):
        pm.Normal("value", pm.Normal("mean", [0, 3], 0.5, dims="state")[state], 1, observed=x["marker"])

    def pretest(given):
        p = pm.math.sigmoid(pm.Normal("a", 0, 2) + pm.Normal("b", 0, 0.2) * (given["age"] - 40))
        pm.Deterministic("class_prior", pm.math.stack([1 - p, p], axis=1), dims=("obs", "state"))

    age = rng.uniform(20, 60, 800)
    x = pd.DataFrame({"age": age, "marker": rng.normal(3.0 * (rng.random(800) < expit(0.1 * (age - 40))))})
    x.loc[:9, "marker"] = np.nan
    clf = classifier(marker, pretest, given=["age"]).fit(x, None, states=["well", "ill"])
    chances = clf.decide(pd.DataFrame({"age": [25, 55], "marker": np.nan})).probability.sel(state="ill")
    np.testing.assert_allclose(chances, expit([-1.5, 1.5]), atol=0.06)


def test_priors_that_do_not_tell_the_states_apart_get_a_notice():
    def symmetric(x, state):
        pm.Bernoulli("result", pm.Beta("rate", 1, 1, dims=("state", "feature"))[state], observed=x)

    with pytest.warns(bd.Notice, match="priors do not tell these states apart"):
        classifier(symmetric, draws=50, tune=100).fit(TESTS, None, states=STATES)


def test_other_families_need_a_label_of_each_state():
    with pytest.raises(ValueError, match="No row is labeled 'infected' and 'clear'.*PyMC function"):
        bd.BayesClassifier("gaussian").fit(TESTS, None, states=STATES)
    with pytest.raises(ValueError, match="y holds 'ill', which states= does not list"):
        classifier(two_tests).fit(TESTS, ["ill"] + [None] * 161, states=STATES)


def test_the_order_of_the_states_reaches_refits_comparisons_and_prior_checks(rng):
    def rising(x, state):
        means = pm.Normal("mean", 0, 3, dims="state", transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
        pm.Normal("value", means[state], 0.5, observed=x[:, 0])

    order, code = ["low", "mid", "high"], np.arange(90) % 3
    x, y = rng.normal(3.0 * code - 3, 0.5)[:, None], pd.Categorical.from_codes(code, order, ordered=True)
    with pytest.warns(bd.Notice, match="a model sees the states sorted"):
        classifier(rising, draws=20, tune=50).fit(x, y)
    clf, loss = classifier(rising, draws=200).fit(x, y, states=order), bd.Loss.zero_one(order)
    mix = {"low": 0.8, "mid": 0.1, "high": 0.1}
    assert bd.cross_validate(clf, x, y, cv=2, loss=loss, class_prior=mix).risk < 0.05
    unfitted = classifier(rising, draws=200)
    assert bd.cross_validate(unfitted, x, y, cv=2, states=order).risk < 0.05
    with pytest.warns(bd.Notice, match="a model sees the states sorted"):
        assert bd.cross_validate(unfitted, x, y, cv=2).risk > 0.2
    table = bd.compare({"ours": clf, "gaussian": bd.BayesClassifier("gaussian").fit(x, y)}, loss=loss, class_prior=mix)
    assert table.loo_risk.max() < 0.05
    prior = classifier(rising).prior_checks(x, None, states=order, draws=5).prior["mean"]
    assert (prior.sel(state="low") < prior.sel(state="high")).all()
