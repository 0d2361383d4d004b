"""Sampled models in files that hold no training row."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from notices import allow, allow_bad_fit, allow_misfit, allow_monte_carlo_error, allow_saved_rows
from saved_values import count_among, numbers_in

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.storage.decoding import Decoder
from bayes_decide.storage.files import _encoder

pytestmark = [
    pytest.mark.nuts,
    allow_bad_fit,
    allow_misfit,
    allow_monte_carlo_error,
    allow("(The given column .* predicts|Column .* which training never saw)"),
]

QUICK = {"draws": 60, "tune": 100, "chains": 2, "progress_bar": False}
RNG = np.random.default_rng(0)
ILL = RNG.random(121) < 0.4
TRIES = RNG.integers(5, 40, len(ILL))
ROWS = pd.DataFrame(
    {
        "marker": RNG.lognormal(ILL),
        "other": RNG.normal(ILL),
        "age": RNG.normal(50 + 8 * ILL, 9),
        "site": RNG.choice(list("pqrs"), len(ILL)),
        "tries": TRIES,
        "hits": RNG.binomial(TRIES, 0.8 + 0.15 * ILL),
    }
)
FINE = ROWS[["marker", "other", "age"]].values


def censored(x):
    level = pm.LogNormal.dist(center := pm.Normal("center"), pm.HalfNormal("spread"))
    pm.Censored("assay", level, lower=0.7, upper=None, observed=x["marker"])
    pm.Deterministic("residual", x["other"] - center)
    pm.Normal("rest", pm.Normal("level", x["other"].mean()), observed=x["other"])


def counted(x):
    pm.Poisson("all", pm.Gamma("rate", 2, 0.1), observed=x["tries"])
    pm.Binomial("some", x["tries"].astype("int64"), pm.Beta("chance", 2, 1), observed=x["hits"])


def by_site(x, state, given):
    site = pm.Normal("offset", dims="site") * pm.HalfNormal("between")
    center = pm.Normal("level", [0, 1], dims="state")[state] + pm.Normal("slope", 0, 0.1) * (given["age"] - 50)
    pm.Deterministic("ages", given["age"].eval() + 0 * site[0])
    pm.Normal("rows", center + site[given["site"]], observed=x["other"])


def pretest(given):
    age = (given["age"] - given["age"].mean().eval()) / given["age"].std().eval()
    p = pm.math.sigmoid(pm.Normal("a") + pm.Normal("b") * age)
    pm.Deterministic("class_prior", pm.math.stack([1 - p, p], axis=1), dims=("obs", "state"))


def wavy(x, given):
    process = pm.gp.HSGP(m=[5], c=1.5, cov_func=pm.gp.cov.ExpQuad(1, ls=20.0))
    pm.Normal("rows", process.prior("curve", X=given["age"][:, None]), observed=x["other"])


def from_first_row(x, given):
    pm.Normal("rows", pm.Normal("slope", 0, 0.1) * (given["age"] - given["age"][0].eval()), observed=x["other"])


def check_file(clf, x, path, known=0, **code):
    """`known` is how many training values the model itself is made of."""
    clf.save(path, training_rows=False)
    assert count_among(numbers_in(path), FINE) == known
    loaded = bd.load(path, **code)
    xr.testing.assert_allclose(loaded.decide(x, interval=0.9), clf.decide(x, interval=0.9), rtol=1e-9)
    assert np.isfinite(loaded.diagnostics().r_hat).all()
    return loaded


def fit(model, x, y=ILL, **options):
    return bd.BayesClassifier(model, random_state=0, **options).fit(x, y)


@allow_saved_rows
def test_a_function_with_a_limit_gaps_and_a_deterministic_by_row(tmp_path):
    x = ROWS[["marker", "other"]].assign(marker=ROWS.marker.clip(0.7), other=ROWS.other.mask(ROWS.index % 9 == 0))
    clf = fit(bd.PyMCModel(censored, **QUICK), x)
    with pytest.raises(bd.NotSupportedError, match="prior is made from the training rows"):
        check_file(clf, x[:10], tmp_path / "model.nc", model=censored).prior_sensitivity(x[:2])
    clf.save(tmp_path / "whole.nc", training_rows=True)
    assert count_among(numbers_in(tmp_path / "whole.nc"), x.other) == x.other.count()


def test_a_censored_column_with_gaps_is_fitted_as_its_measured_rows_are():
    x = ROWS[["marker", "other"]].assign(marker=ROWS.marker.clip(0.7).mask(ROWS.index % 2 == 0))
    family = bd.PyMCModel(censored, **QUICK | {"draws": 1000})
    ours, measured = (bd.DensityEstimator(family, random_state=0).fit(rows).posterior_ for rows in (x, x.dropna()))
    for summary in (np.mean, np.std):
        found, expected = (summary(tree.posterior["center"].values) for tree in (ours, measured))
        assert found == pytest.approx(expected, abs=0.02)


def test_counts_that_bound_each_other(tmp_path):
    clf = fit(bd.PyMCModel(counted, **QUICK), x := ROWS[["tries", "hits"]])
    loaded = check_file(clf, x[:5], tmp_path / "model.nc", model=counted)
    xr.testing.assert_allclose(*(each.prior_sensitivity(x[:5]) for each in (loaded, clf)))


@pytest.mark.parametrize("y", [ILL, np.where(ROWS.index % 3, ILL, None)], ids=["labeled", "partly"])
def test_given_columns_with_a_class_prior_and_a_new_site(y, tmp_path):
    x = ROWS[["other", "age", "site"]]
    clf = fit(bd.PyMCModel(by_site, given=["age", "site"], **QUICK), x, y, class_prior=pretest)
    new = x[:3].assign(site=["p", "new", None])
    loaded = check_file(clf, new, tmp_path / "model.nc", model=by_site, class_prior=pretest)
    ages = loaded.sample(2000, state=True, random_state=0).age
    assert (ages.mean(), ages.std()) == pytest.approx((x.age[ILL].mean(), x.age[ILL].std()), abs=1.5)


def test_a_gaussian_process_keeps_its_range_alone(tmp_path):
    clf = fit(bd.PyMCModel(wavy, given=["age"], **QUICK), x := ROWS[["other", "age"]])
    check_file(clf, x[:5], tmp_path / "model.nc", known=2, model=wavy)


@pytest.mark.parametrize(("customers", "visits"), [(40, 5), (8, 5)])
def test_a_given_value_that_one_customer_repeats_is_not_kept(customers, visits, tmp_path):
    def by_age(x, given):
        pm.Normal("rows", pm.Normal("slope", 0, 0.1) * (given["age"] - 50), observed=x["other"])

    rng, customer = np.random.default_rng(1), np.repeat(np.arange(customers), visits)
    x = pd.DataFrame({"other": rng.normal(size=len(customer)), "age": rng.normal(50, 9, customers)[customer]})
    clf = bd.BayesClassifier(bd.PyMCModel(by_age, given=["age"], **QUICK), random_state=0)
    clf.fit(x, customer % 2, groups=customer).save(tmp_path / "model.nc")
    assert count_among(numbers_in(tmp_path / "model.nc"), x.age.unique()) == 0
    np.testing.assert_allclose(bd.load(tmp_path / "model.nc", by_age).predict_proba(x), clf.predict_proba(x))


def test_a_function_that_reads_a_row_says_that_it_holds_them():
    clf = fit(bd.PyMCModel(from_first_row, given=["age"], **QUICK), ROWS[["other", "age"]])
    model = fitted_model(clf)
    assert model.density.leaves[0].without_rows(model.rows).holds_rows


@pytest.mark.parametrize(
    "model",
    [
        bd.StudentT(**QUICK),
        bd.Mixture(2, covariance="diagonal", inference="nuts", sampler_options=QUICK),
        bd.Gaussian("diagonal", inference="nuts", sampler_options=QUICK),
    ],
    ids=lambda model: type(model).__name__,
)
def test_built_in_families(model, tmp_path):
    check_file(fit(model, x := ROWS[["other", "age"]]), x[:5], tmp_path / "model.nc")


def test_a_regression():
    def line(x, t):
        pm.Normal("rows", pm.Normal("slope") * x[:, 0], pm.HalfNormal("noise"), observed=t)

    fitted = fitted_model(bd.BayesRegressor(bd.PyMCModel(line, **QUICK)).fit(ROWS[["marker"]], ROWS.other))
    whole = fitted.curve
    node = (encoder := _encoder()).encode(bare := whole.without_rows(fitted.rows))
    assert whole.holds_rows
    assert not bare.holds_rows
    assert not count_among(np.concatenate(encoder.pools["float64"]), FINE)
    pools = {name: np.concatenate([*parts, np.zeros(1, name)]) for name, parts in encoder.pools.items()}
    np.testing.assert_array_equal(Decoder(pools, [line]).decode(node).mean(FINE[:, :1]), whole.mean(FINE[:, :1]))


def test_from_pymc_with_deterministics_by_row(tmp_path):
    with pm.Model() as model:
        x = pm.Deterministic("seen", pm.Data("other", ROWS.other.values) * 1)
        pm.Deterministic("beside", pm.Data("age", ROWS.age.values) + 0 * (slope := pm.Normal("slope")))
        pm.Bernoulli("ill", logit_p=slope * x, observed=ILL)
        trace = pm.sample(60, tune=100, chains=2, cores=1, random_seed=0, quiet=True, nuts_sampler="pymc")
    check_file(bd.BayesClassifier.from_pymc(model, trace), ROWS[:5], tmp_path / "model.nc", model=model)


def test_from_bambi(tmp_path):
    bmb = pytest.importorskip("bambi")
    model = bmb.Model("ill ~ other + scale(age)", ROWS.assign(ill=1 * ILL), family="bernoulli")
    trace = model.fit(60, tune=100, chains=2, cores=1, random_seed=0, progressbar=False, inference_method="pymc")
    model.predict(trace)
    check_file(bd.BayesClassifier.from_bambi(model, trace), ROWS[:5], tmp_path / "model.nc", model=model)
