"""`from_bambi`: a fitted Bambi model as a classifier."""

import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from notices import allow, allow_bad_fit, allow_high_pareto_k, allow_monte_carlo_error, allow_saved_rows
from scipy.special import expit

import bayes_decide as bd

bmb = pytest.importorskip("bambi")
pytestmark = [pytest.mark.nuts, allow_bad_fit, allow_high_pareto_k, allow_monte_carlo_error]

RNG = np.random.default_rng(0)
GRADES = ["none", "mild", "severe"]
DATA = pd.DataFrame(
    {
        "age": RNG.normal(50, 10, 150),
        "sex": RNG.choice(["m", "f"], 150),
        "smoker": RNG.random(150) < 0.4,
        "visits": RNG.integers(1, 4, 150),
        "ward": RNG.integers(11, 17, 150),
        "amount": RNG.uniform(2, 8, 150),
    },
    index=np.arange(150) + 500,
)
LATENT = RNG.logistic((DATA.age - 50) / 8 + DATA.smoker + (DATA.sex == "m") - 1.5)
DATA = DATA.assign(
    outcome=np.where(LATENT > 0, "ill", "well"),
    grade=pd.Categorical.from_codes(np.digitize(LATENT, [-1.5, 0.5]), GRADES, ordered=True),
)
FORMULA = "outcome['well'] ~ scale(age) + sex * smoker + C(visits) + (1 | ward)"
LOSS = bd.Loss.binary(positive="ill", negative="well", miss="amount")
NEW = DATA[:5].assign(age=[20.0, 40, 55, 60, 80])


def fit(model):
    trace = model.fit(200, tune=200, chains=2, cores=1, random_seed=0, progressbar=False, inference_method="pymc")
    model.compute_log_likelihood(trace)
    return trace


def bambis_mean(model, trace, rows=None):
    return model.predict(trace, data=rows, inplace=False).posterior["p"].mean(("chain", "draw"))


def any_draws(*names):
    rng = np.random.default_rng(0)
    return az.from_dict({"posterior": {name: rng.normal(0, 0.02, size=(2, 50)) for name in names}})


@pytest.fixture(scope="module")
def model():
    return bmb.Model(FORMULA, DATA, family="bernoulli")


@pytest.fixture(scope="module")
def trace(model):
    return fit(model)


@pytest.fixture(scope="module")
def clf(model, trace):
    return bd.BayesClassifier.from_bambi(model, trace, loss=LOSS)


def test_probabilities_and_loo_are_bambis(clf, model, trace):
    before = trace.copy(deep=True)
    np.testing.assert_allclose(clf.predict_proba(DATA)[:, 1], trace.posterior["p"].mean(("chain", "draw")), atol=1e-12)
    np.testing.assert_allclose(clf.predict_proba(NEW)[:, 1], bambis_mean(model, trace, NEW), atol=1e-12)
    np.testing.assert_allclose(clf.predict_proba(NEW[:1]), clf.predict_proba(NEW)[:1])
    assert clf.loo().elpd == pytest.approx(az.loo(trace, reff=1.0).elpd)
    assert trace.identical(before)


def test_it_is_a_whole_classifier_with_costs_from_the_models_data(clf, tmp_path):
    ours = bd.BayesClassifier("lda").fit(DATA[["age", "sex"]], DATA.outcome, data=DATA[["amount"]])
    assert bd.compare({"bambi": clf, "ours": ours}, loss=LOSS).loo_risk.notna().all()
    np.testing.assert_allclose(clf.decide(NEW, interval=0.9).effective_draws, 400)
    assert clf.loo_trials().index.equals(DATA.index)
    bd.write_report(clf, tmp_path / "report.html")


def test_a_gap_is_refused_by_column(clf):
    with pytest.raises(ValueError, match="Column 'age' has a gap"):
        clf.predict(NEW.assign(age=np.nan))
    with pytest.raises(ValueError, match=r"'sex' has a gap.*only as \(1 \| sex\)"):
        clf.predict(NEW.assign(sex=None))
    with pytest.raises(ValueError, match=r"If a level is new, drop them.*C\(visits\)"):
        clf.predict(NEW.assign(visits=99))


def constant_draws(values):
    """A trace in which every draw is the same."""
    parts = {name: xr.DataArray(value) for name, value in values.items()}
    return xr.Dataset(parts).expand_dims(chain=np.arange(4), draw=np.arange(2000))


def by_group(term, levels, values):
    return xr.DataArray(values, {f"{term}__factor_dim": [str(level) for level in levels]})


def averaged_over_normal(center, spread):
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    return expit(np.asarray(center)[:, None] + np.asarray(spread)[:, None] * points) @ weights / weights.sum()


@allow("Column .* which training never saw, so it is given effects that are drawn from the fitted hierarchy")
def test_new_and_missing_groups_are_integrated_over_the_hierarchy():
    model = bmb.Model("smoker ~ 1 + (1 + amount | sex) + (1 | ward)", DATA, family="bernoulli")
    wards = np.linspace(-1, 1, 6)
    effects = {
        "1|sex": by_group("sex", "fm", [-0.5, 0.5]),
        "amount|sex": by_group("sex", "fm", [0.1, -0.1]),
        "1|ward": by_group("ward", range(11, 17), wards),
    }
    spreads = {"1|sex_sigma": 1.5, "amount|sex_sigma": 0.4, "1|ward_sigma": 2.0}
    clf = bd.BayesClassifier.from_bambi(model, constant_draws({"Intercept": 2.0} | effects | spreads))
    rows = pd.DataFrame({"amount": 5.0, "sex": ["x", "f", None, "f", "m"], "ward": [11, 99, np.nan, 11, np.nan]})
    center, variance = np.array([1, 2, 2, 1, 2]), np.array([1.5**2 + 4, 4, 1.5**2 + 4 + 4, 0, 4])
    found = clf.predict_proba(rows)
    np.testing.assert_allclose(found[:, 1], averaged_over_normal(center, np.sqrt(variance)), atol=0.012)
    assert np.abs(found[:, 1] - expit(center))[variance > 0].min() > 0.05  # an effect of zero would not do
    np.testing.assert_allclose(np.vstack([clf.predict_proba(rows[row : row + 1]) for row in range(5)]), found)


def test_a_new_group_that_is_also_a_number_keeps_its_value():
    model = bmb.Model("smoker ~ ward + (1 | ward)", DATA, family="bernoulli")
    values = {"Intercept": 0.0, "ward": 0.1, "1|ward": by_group("ward", range(11, 17), np.ones(6)), "1|ward_sigma": 2.0}
    clf = bd.BayesClassifier.from_bambi(model, constant_draws(values))
    with pytest.warns(bd.Notice, match="'ward' holds 20.0, which training never saw"):
        found = clf.predict_proba(pd.DataFrame({"ward": [20, 11]}))[:, 1]
    np.testing.assert_allclose(found, averaged_over_normal([2, 2.1], [2, 0]), atol=0.012)


@pytest.mark.parametrize("family", ["categorical", "cumulative"])
def test_a_new_group_among_several_states_is_like_one_that_has_no_rows(family):
    """Bambi gives an ordered category's unused level an effect, which the sampler draws from the hierarchy."""
    rows = DATA.assign(ward=pd.Categorical(DATA.ward, range(11, 18), ordered=True))
    model = bmb.Model("grade ~ bs(age, df=3) + (1 + sex | ward)", rows, family=family)
    trace, spare = fit(model), rows[:8].assign(ward=pd.Categorical([17] * 8, range(11, 18), ordered=True))
    found = bd.BayesClassifier.from_bambi(model, trace).decide(spare.assign(ward=None)).probability
    np.testing.assert_allclose(
        found.sel(state=GRADES), bambis_mean(model, trace, spare).sel(grade_dim=GRADES), atol=0.05
    )


@pytest.mark.parametrize("family", ["bernoulli", "categorical"])
def test_the_log_prior_and_likelihood_add_up_to_the_samplers_density(family):
    model = bmb.Model(f"{'outcome' if family == 'bernoulli' else 'grade'} ~ age * sex + C(visits)", DATA, family=family)
    tree = bd.BayesClassifier.from_bambi(model, trace := fit(model)).to_arviz()
    total = sum(tree.log_prior.data_vars.values()) + tree.log_likelihood[model.formula.main.split()[0]].sum("obs")
    np.testing.assert_allclose(total, trace.sample_stats.lp, atol=1e-6)


def test_prior_sensitivity_scales_the_top_of_the_hierarchy(clf, trace, model):
    found = clf.prior_sensitivity(NEW, powers=[1.5], var_names="1|ward_sigma").probability.sel(power=1.5, state="well")
    spread = model.parameters["p"].terms["1|ward"].prior.args["sigma"].args["sigma"]
    weights = np.exp(-0.25 * (trace.posterior["1|ward_sigma"] / spread) ** 2)
    draws = model.predict(trace, data=NEW, inplace=False).posterior["p"]
    np.testing.assert_allclose(found, draws.weighted(weights).mean(("chain", "draw")), atol=1e-4)


def test_a_batch_need_not_hold_every_level():
    model, trace = bmb.Model("outcome ~ 0 + C(grade)", DATA, family="bernoulli"), any_draws()
    trace["posterior"] = xr.Dataset(
        {"C(grade)": (("chain", "draw", "level"), np.tile([-1.0, 0, 2], (2, 50, 1)))}, {"level": GRADES}
    )
    found = bd.BayesClassifier.from_bambi(model, trace).predict_proba(pd.DataFrame({"grade": ["severe"]}))
    assert found[0, 0] == pytest.approx(1 / (1 + np.exp(-2)))


@allow_saved_rows
def test_a_file_needs_the_same_model_again(clf, tmp_path):
    clf.save(path := tmp_path / "model.nc")
    loaded = bd.load(path, model=bmb.Model(FORMULA, DATA, family="bernoulli"))
    xr.testing.assert_identical(loaded.decide(NEW, interval=0.9), clf.decide(NEW, interval=0.9))
    with pytest.raises(ValueError, match="'Bambi model' is not what was fitted"):
        bd.load(path, model=bmb.Model(FORMULA, DATA[:100], family="bernoulli"))


def test_the_gallerys_categorical_regression():
    """After the first example of "Categorical Regression" in Bambi's gallery: three normal classes on a line."""
    x = np.random.default_rng(0).normal(np.repeat([-2.5, 0, 2.5], 50), np.repeat([1.2, 0.5, 1.2], 50))
    rows = pd.DataFrame({"y": np.repeat(["A", "B", "C"], 50), "x": x})
    model = bmb.Model("y ~ x", rows, family="categorical")
    trace = fit(model)
    clf = bd.BayesClassifier.from_bambi(model, trace)
    np.testing.assert_allclose(clf.predict_proba(rows), trace.posterior["p"].mean(("chain", "draw")), atol=1e-12)
    assert clf.loo().elpd == pytest.approx(az.loo(trace, reff=1.0).elpd)
    assert clf.predict(pd.Series([-3, 0, 3])).tolist() == ["A", "B", "C"]


@pytest.mark.parametrize("family", ["cumulative", "sratio"])
def test_ordered_states(family):
    model = bmb.Model("grade ~ scale(age) + sex", DATA, family=family)
    trace = fit(model)
    clf = bd.BayesClassifier.from_bambi(model, trace)
    for rows in DATA, NEW:
        expected = bambis_mean(model, trace, rows).sel(grade_dim=GRADES)
        np.testing.assert_allclose(clf.decide(rows).probability.sel(state=GRADES), expected, atol=1e-12)
    assert clf.loo().elpd == pytest.approx(az.loo(trace, reff=1.0).elpd)


@pytest.mark.parametrize(
    ("response", "success", "failure"),
    [
        ("smoker", True, False),
        ("outcome", "ill", "well"),
        ("grade['mild']", "mild", "not mild"),
        ("I(ward > 13)", 1, 0),
    ],
)
def test_the_states_are_the_responses_values(response, success, failure):
    model, trace = bmb.Model(f"{response} ~ age", DATA, family="bernoulli"), any_draws("Intercept", "age")
    found = bd.BayesClassifier.from_bambi(model, trace).decide(NEW).probability
    assert set(found.state.values) == {success, failure}
    np.testing.assert_allclose(found.sel(state=success), bambis_mean(model, trace, NEW))


def test_dropped_rows_are_no_training_rows():
    gappy = DATA.assign(age=DATA.age.where(DATA.visits > 1), sex=None)
    model = bmb.Model("outcome ~ age", gappy, family="bernoulli", dropna=True)
    clf = bd.BayesClassifier.from_bambi(model, any_draws("Intercept", "age"), loss=LOSS)
    pd.testing.assert_series_equal(clf.training_trials().scores.data.amount, DATA.amount[DATA.visits > 1])


@pytest.mark.parametrize(
    ("formula", "family", "term", "message"),
    [
        ("outcome ~ I(age - np.mean(age))", "bernoulli", "I(age - np.mean(age))", "in every batch"),
        ("amount ~ age", "gaussian", "age", "The family 'gaussian' does not give"),
        ("outcome ~ age", "bernoulli", "amount", "do not fit the model's terms"),
        ("outcome ~ 1", "bernoulli", "age", "uses no column"),
    ],
)
def test_what_cannot_be_adopted_is_refused(formula, family, term, message):
    with pytest.raises(bd.ModelError, match=message):
        bd.BayesClassifier.from_bambi(bmb.Model(formula, DATA, family=family), any_draws("Intercept", term))


def test_the_wrong_door_names_the_right_one(model, trace):
    for call in (
        lambda: bd.BayesClassifier(model).fit(DATA, DATA.outcome),
        lambda: bd.BayesClassifier.from_pymc(model, trace),
    ):
        with pytest.raises(TypeError, match="from_bambi"):
            call()


def test_bambi_and_pymc_load_only_when_the_user_loads_them():
    program = "import sys, bayes_decide as bd; bd.load, bd.Adopted; assert not {'bambi', 'pymc'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
