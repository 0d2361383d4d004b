"""`from_pymc`: a sampled regression as a classifier."""

import re
import warnings

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from notices import allow_bad_fit, allow_high_pareto_k, allow_monte_carlo_error, allow_saved_rows
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import bayes_decide as bd

pytestmark = [pytest.mark.nuts, allow_bad_fit, allow_high_pareto_k, allow_monte_carlo_error]

RNG = np.random.default_rng(0)
ROWS, SITES = 120, ["south", "north", "west"]
SITE = RNG.integers(3, size=ROWS)
X = pd.DataFrame({"age": RNG.normal(size=ROWS), "bmi": RNG.normal(size=ROWS), "site": np.take(SITES, SITE)})
LATENT = RNG.logistic(1.5 * X.age - X.bmi + SITE - 2)
SICK, GRADE = (LATENT > 0).astype(int), np.digitize(LATENT, [-2, 0])
NEW = pd.DataFrame({"age": [-1.0, 0.3, 2], "bmi": [0.5, 0, 1], "site": ["west", "south", "north"]})
STATES = ["well", "ill"]  # not in sorted order
INPUTS = {"X": ["age", "bmi"], "site_index": "site"}
LOSS = bd.Loss.binary(positive="ill", negative="well", miss=4)


def sample(model):
    return pm.sample(300, tune=300, chains=2, cores=1, model=model, random_seed=0, quiet=True, nuts_sampler="pymc")


def logistic(link=pm.math.sigmoid):
    with pm.Model(coords={"site": SITES, "obs": X.index}) as model:
        x, site = pm.Data("X", X[["age", "bmi"]].values), pm.Data("site_index", SITE, dims="obs")
        logit = pm.Normal("level", 0, 2, dims="site")[site] + x @ pm.Normal("slope", 0, pm.Data("width", 2.0), shape=2)
        p = pm.Deterministic("p", link(pm.Deterministic("logit", logit)), dims="obs")
        pm.Deterministic("q", 1 - p)
        pm.Bernoulli("sick", p, observed=pm.Data("y", SICK, dims="obs"), dims="obs")
    return model


def adopt(model, trace, **options):
    options = {"probability": "p", "inputs": INPUTS, "states": STATES, "loss": LOSS} | options
    return bd.BayesClassifier.from_pymc(model, trace, **options)


@pytest.fixture(scope="module")
def trace():
    return pm.compute_log_likelihood(sample(model := logistic()), model=model, progressbar=False)


@pytest.fixture(scope="module")
def clf(trace):
    return adopt(logistic(), trace)


def by_hand(trace):
    """P(ill) for the new rows, by (draw, obs)."""
    draws = az.extract(trace, var_names=["level", "slope"])
    return expit(draws.level.sel(site=NEW.site.tolist()).values + NEW[["age", "bmi"]].values @ draws.slope.values).T


def test_the_probabilities_are_the_traces_mean(clf, trace):
    assert clf.classes_.tolist() == ["ill", "well"]
    np.testing.assert_allclose(clf.predict_proba(X)[:, 0], trace.posterior["p"].mean(("chain", "draw")), atol=1e-12)
    np.testing.assert_allclose(clf.predict_proba(NEW)[:, 0], by_hand(trace).mean(axis=0), atol=1e-12)


def test_a_cost_from_the_same_trace_stays_paired_with_its_draws(clf, trace):
    harm = np.exp(trace.posterior["level"].sel(site="west", drop=True))
    result = clf.decide(NEW, loss=bd.Loss.binary(positive="ill", negative="well", miss=harm))
    paired = (by_hand(trace) * harm.values.reshape(-1, 1)).mean(axis=0)
    np.testing.assert_allclose(result.expected_loss.sel(action="well"), paired)
    assert paired[0] > 1.05 * by_hand(trace)[:, 0].mean() * harm.mean()


def test_prior_sensitivity_is_the_draws_reweighted_by_the_prior(clf, trace):
    draws = az.extract(trace, var_names=["level", "slope"])
    log_prior = -((draws.level.values**2).sum(axis=0) + (draws.slope.values**2).sum(axis=0)) / 8
    found = clf.prior_sensitivity(NEW, powers=[1.5]).probability.sel(state="ill")
    expected = np.average(by_hand(trace), axis=0, weights=np.exp(0.5 * log_prior))
    np.testing.assert_allclose(found.sel(power=1.5), expected, atol=5e-4)
    assert np.abs(found.sel(power=1) - expected).max() > 2e-3


def test_notices_name_only_what_an_adopted_model_can_do(trace):
    with warnings.catch_warnings(record=True, action="always", category=bd.Notice) as caught:
        short = adopt(logistic(), trace.isel(draw=slice(10)))
        short.loo_trials()
        short.loo()
    messages = [*(str(notice.message) for notice in caught), *short.diagnostics().verdict]
    assert not [message for message in messages if re.search(r"\w=|cross_validate", message)]
    assert sum("trials(X, y)" in message for message in messages) == 4
    assert "adopt a trace with more draws" in messages[0]


def test_energy_and_tree_depth_are_read_under_nutpies_names(trace):
    renamed = trace.copy()
    renamed["sample_stats"] = trace["sample_stats"].to_dataset().rename(reached_max_treedepth="maxdepth_reached")
    found = adopt(logistic(), renamed).diagnostics()
    assert found.at_max_depth.tolist() == [0, 0]
    assert found.bfmi.iloc[0] == pytest.approx(float(az.bfmi(trace)["energy"].min()))


def test_a_report_on_a_bad_fit_says_so_beside_the_answer(trace, tmp_path):
    bd.write_report(adopt(logistic(), trace.isel(draw=slice(20))), tmp_path / "report.html")
    assert "The sampler did not converge" in (tmp_path / "report.html").read_text("utf-8").partition("<h2>")[0]


def test_a_spare_level_scores_a_new_group_as_the_error_says(clf):
    with pytest.raises(ValueError, match="end the model's dimension with a spare level"):
        clf.predict(NEW.assign(site=None))
    with pm.Model(coords={"site": [*SITES, "new"]}) as model:
        pm.Bernoulli("sick", logit_p=pm.Normal("level", dims="site")[pm.Data("index", SITE)], observed=SICK)
    level = xr.DataArray(np.random.default_rng(1).normal(size=(2, 400, 4)), dims=("chain", "draw", "site"))
    spare = bd.BayesClassifier.from_pymc(model, xr.Dataset({"level": level}), inputs={"index": "site"})
    assert spare.predict_proba(pd.DataFrame({"site": ["new"]}))[0, 1] == pytest.approx(expit(level[..., 3]).mean())


def test_loo_is_arvizs(clf, trace):
    ours, theirs = clf.loo(), az.loo(trace, reff=1.0, pointwise=True)
    np.testing.assert_allclose(ours.elpd_i, theirs.elpd_i, atol=1e-9)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-6)
    assert ours.elpd == pytest.approx(az.loo(trace).elpd, abs=0.05)  # whose tails allow for autocorrelation
    assert az.loo(clf.to_arviz()).elpd == pytest.approx(ours.elpd, abs=0.05)
    assert clf.diagnostics().bfmi.min() > 0.3
    assert np.log(clf.predict_proba(X)[np.arange(ROWS), 1 - SICK]).sum() > ours.elpd + 2


def test_each_draw_counts_equally_in_an_interval(clf, trace):
    result = clf.decide(NEW, interval=0.9)
    np.testing.assert_allclose(result.effective_draws, 600)
    upper = np.quantile(4 * by_hand(trace), 0.95, axis=0)
    np.testing.assert_allclose(result.expected_loss_upper.sel(action="well"), upper, rtol=0.02)


def test_another_class_prior_is_as_for_the_bare_draws(clf, trace):
    rare, draws = {"ill": 0.05, "well": 0.95}, xr.DataArray(by_hand(trace), dims=("draw", "obs"))
    theirs = bd.decide(draws, LOSS, positive="ill", assumed_prior=clf.class_prior_, class_prior=rare, interval=0.9)
    ours = clf.decide(NEW, class_prior=rare, interval=0.9)
    xr.testing.assert_allclose(ours.expected_loss_upper, theirs.expected_loss_upper)


def test_neither_side_changes_the_other(trace):
    model, own = logistic(), trace.copy(deep=True)
    clf, names = adopt(model, own), list(model.named_vars)
    before = clf.predict_proba(NEW)
    assert (list(model.named_vars), model["X"].get_value().shape) == (names, (ROWS, 2))
    assert own.identical(trace)
    pm.set_data({"X": np.zeros((2, 2))}, model=model)
    own.posterior["slope"].values[:] = 0
    np.testing.assert_array_equal(clf.predict_proba(NEW), before)


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_the_gallerys_out_of_sample_example(sampler):
    """After "Out-Of-Sample Predictions" in PyMC's gallery, which leaves the test rows in the model."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 2, (2, 250))
    design = pd.DataFrame({"Intercept": 1.0, "x1": first, "x2": second, "x1:x2": first * second})
    outcome, inputs = rng.binomial(1, expit(design @ [-0.5, 1, -1, 2])), {"X": design.columns}
    with pm.Model(coords={"coeffs": design.columns}) as model:
        weights = pm.Normal("b", 0, pm.HalfNormal("spread", 2), dims="coeffs")
        p = pm.Deterministic("p", pm.math.invlogit(pm.math.dot(pm.Data("X", design[:175].values), weights)))
        pm.Bernoulli("obs", p=p, observed=pm.Data("y", outcome[:175]))
        trace = pm.sample(200, tune=200, chains=2, cores=1, random_seed=0, quiet=True, nuts_sampler=sampler)
        pm.set_data({"X": design[175:].values, "y": outcome[175:]})
        predicted = pm.sample_posterior_predictive(trace, var_names=["p", "obs"], progressbar=False)
    clf = bd.BayesClassifier.from_pymc(model, trace, probability="p", inputs=inputs)
    expected = predicted.posterior_predictive["p"].mean(("chain", "draw"))
    np.testing.assert_allclose(clf.predict_proba(design[175:])[:, 1], expected, atol=1e-12)
    np.testing.assert_array_equal(clf.loo_trials().truth, outcome[:175])

    trace.update(predicted)  # now the trace too has the test rows
    with pytest.raises(bd.ModelError, match="The trace's 'p' is not what the model computes"):
        bd.BayesClassifier.from_pymc(model, trace, probability="p", inputs=inputs)
    with pytest.warns(bd.Notice, match="does not seem to have been sampled from this model"):
        bd.BayesClassifier.from_pymc(model, trace, inputs=inputs)


def test_it_is_a_whole_classifier(clf, tmp_path):
    y = np.take(STATES, SICK)
    rivals = {"ours": bd.BayesClassifier("lda"), "theirs": bd.BayesClassifier(LogisticRegression())}
    fitted = {name: rival.fit(X[["age", "bmi"]], y) for name, rival in rivals.items()}
    table = bd.compare({"pymc": clf, **fitted}, loss=LOSS)
    assert table.loo["pymc"] == pytest.approx(clf.loo().elpd)
    assert table.loo_risk.notna().all()
    assert set(clf.posterior_["posterior"].data_vars) == {"level", "slope"}
    assert clf.diagnostics().r_hat.max() < 1.05
    bd.write_report(clf, tmp_path / "report.html")
    np.testing.assert_array_equal(cloudpickle.loads(cloudpickle.dumps(clf)).predict_proba(NEW), clf.predict_proba(NEW))


def test_it_has_no_density_and_is_never_refitted(clf):
    for call in clf.predictive_trials, clf.bic, lambda: clf.novelty(NEW), lambda: clf.sample(1):
        with pytest.raises(bd.NotSupportedError, match=r"has no p\(x\)"):
            call()
    y = np.take(STATES, SICK)
    for call in lambda: clf.loo_trials(folds=2), lambda: bd.cross_validate(clf, X, y), lambda: clf.fit(X[1:], y[1:]):
        with pytest.raises(bd.NotSupportedError, match="never sampled again"):
            call()


@pytest.mark.filterwarnings("ignore:Column 'site' holds 'east':bayes_decide.Notice")
def test_rows_that_it_cannot_take_are_refused_by_column(clf, trace):
    coded = adopt(logistic(), trace, inputs=INPUTS | {"site_index": "code"})
    for model, rows, message in [
        (clf, NEW.assign(bmi=[1, np.nan, 1]), "Column 'bmi' has a gap"),
        (clf, NEW.assign(site="east"), "Column 'site' has a gap, or a category that training never saw"),
        (coded, NEW.assign(code=-1), "'code' is an index, which ran from 0 to 2"),
        (coded, NEW.assign(code=3), "'code' is an index"),
        (coded, NEW.assign(code=0.5), "'code' holds 0.5"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(rows)


@allow_saved_rows
def test_a_file_needs_the_same_model_again(clf, tmp_path):
    clf.save(path := tmp_path / "model.nc", training_rows=True)
    loaded = bd.load(path, model=logistic())
    xr.testing.assert_identical(loaded.decide(NEW, interval=0.9), clf.decide(NEW, interval=0.9))
    assert loaded.loo().elpd == clf.loo().elpd
    with pytest.raises(ValueError, match="your own 'PyMC model', and files hold no code"):
        bd.load(path)
    for other in logistic(pm.math.invprobit), LogisticRegression():
        with pytest.raises(ValueError, match="is not what was fitted"):
            bd.load(path, model=other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"X": ["age", "bmi"]}}, "'site_index' has a value for each of the 120 training rows, and inputs="),
        ({"inputs": None}, "'X' has 2 columns with no names"),
        ({"inputs": INPUTS | {"X": ["age"]}}, r"has the shape \(120, 2\)"),
        ({"inputs": INPUTS | {"x": "age"}}, "no pm.Data 'x'.*Did you mean 'X'"),
        ({"inputs": INPUTS | {"y": "sick"}}, "do not depend on 'y'"),
        ({"inputs": INPUTS | {"site_index": "age"}}, "which hold different values"),
        ({"probability": "q"}, "'q' is not the probability"),
        ({"probability": "logit"}, "'logit' is not the probability"),
        ({"states": ["ill"]}, "has 1 labels, but the model has 2"),
        ({"states": ["well", "ill", "dead"]}, "No training row has the state 'dead'"),
    ],
)
def test_wrong_arguments_are_refused(trace, options, message):
    with pytest.raises(ValueError, match=message):
        adopt(logistic(), trace, **options)


def test_the_trace_of_another_model_is_refused(trace):
    with pytest.raises(bd.ModelError, match="The trace's 'p' is not what the model computes"):
        adopt(logistic(pm.math.invprobit), trace)
    with pytest.raises(bd.ModelError, match="no draws of 'slope'"):
        adopt(logistic(), trace.posterior.to_dataset().drop_vars("slope"))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda age: age + pm.Normal("noise", shape=ROWS), "'noise' has a value for each of the 120 training rows"),
        (lambda age: age + pm.Normal("noise", shape=age.shape), "'noise' has a value for each"),
        (lambda age: (age - age.mean()) / age.std(), "depend on the other rows in its batch"),
        (lambda age: age / age.max(), "depend on the other rows in its batch"),
        (lambda age: age + X.bmi.values, "a plain array"),
        (lambda age: X.bmi.values, "depends on no pm.Data"),
        (lambda age: pm.Normal("measured", observed=age), "which the model also observes|depends on no pm.Data"),
    ],
)
def test_a_model_that_would_score_new_rows_wrongly_is_refused(term, message):
    with pm.Model() as model:
        pm.Bernoulli("sick", logit_p=pm.Normal("slope") * term(pm.Data("age", X.age)), observed=SICK)
    with pytest.raises(bd.ModelError, match=message):
        bd.BayesClassifier.from_pymc(model, sample(model) if "noise" in model.named_vars else any_draws(model))


@pytest.mark.parametrize(
    ("likelihood", "expected"),
    [
        (lambda eta: pm.Bernoulli("sick", logit_p=eta[:, None], observed=SICK[:, None]), expit),
        (lambda eta: pm.CustomDist("sick", eta, dist=bernoulli, observed=SICK, dtype="int64"), expit),
        (
            lambda eta: pm.Mixture("sick", [0.2, 0.8], [bernoulli(0), bernoulli(eta)], observed=SICK),
            lambda eta: 0.1 + 0.8 * expit(eta),
        ),
    ],
    ids=["column", "custom", "mixture"],
)
def test_the_likelihood_itself_gives_the_probabilities(likelihood, expected):
    with pm.Model() as model:
        likelihood(pm.Normal("slope") * pm.Data("age", X.age))
    trace = any_draws(model)
    by_draw = expected(np.outer(trace.posterior["slope"], NEW.age))
    np.testing.assert_allclose(bd.BayesClassifier.from_pymc(model, trace).predict_proba(NEW)[:, 1], by_draw.mean(0))


def test_a_potential_of_the_rows_gets_a_notice():
    with pm.Model() as model:
        eta = pm.Normal("slope") * pm.Data("age", X.age)
        pm.Bernoulli("sick", logit_p=eta, observed=SICK)
        pm.Potential("again", pm.logp(bernoulli(eta), SICK))
    with pytest.warns(bd.Notice, match="The potential 'again' uses the rows"):
        bd.BayesClassifier.from_pymc(model, any_draws(model))


def bernoulli(logit, size=None):
    return pm.Bernoulli.dist(logit_p=logit, size=size)


def any_draws(model):
    rng = np.random.default_rng(0)
    return az.from_dict({"posterior": {variable.name: rng.normal(size=(2, 5)) for variable in model.free_RVs}})


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda eta: pm.Poisson("n", pm.math.exp(eta), observed=GRADE),
        lambda eta: pm.NegativeBinomial("n", mu=pm.math.exp(eta), alpha=2, observed=GRADE),
    ],
)
def test_counts_are_not_states(likelihood):
    with pm.Model() as model:
        likelihood(pm.Normal("slope") * pm.Data("age", X.age))
    with pytest.raises(bd.ModelError, match="must observe one state for each row"):
        bd.BayesClassifier.from_pymc(model, any_draws(model))


@pytest.mark.parametrize("ordinal", [False, True], ids=["categorical", "ordinal"])
def test_three_states(ordinal):
    grades = ["none", "mild", "severe"]
    with pm.Model(coords={"column": ["age", "bmi"], "state": grades}) as model:
        x = pm.Data("x", X[["age", "bmi"]], dims=("obs", "column"))
        if ordinal:
            ordered = {"transform": pm.distributions.transforms.ordered, "initval": [-1, 1]}
            cuts = pm.Normal("cuts", 0, 2, shape=2, **ordered)
            pm.OrderedLogistic("grade", x @ pm.Normal("slope", dims="column"), cuts, observed=GRADE)
        else:
            p = pm.Deterministic("grade_probs", pm.math.softmax(x @ pm.Normal("slope", dims=("column", "state")), -1))
            pm.Categorical("grade", p, observed=GRADE)
    trace = sample(model)
    clf = bd.BayesClassifier.from_pymc(model, trace, probability="grade_probs", states=grades)
    found = clf.decide(X).probability.sel(state=grades)
    np.testing.assert_allclose(found, trace.posterior["grade_probs"].mean(("chain", "draw")), atol=1e-12)
    likelihood = np.log(trace.posterior["grade_probs"].values[:, :, np.arange(ROWS), GRADE])
    theirs = az.loo(az.from_dict({"log_likelihood": {"grade": likelihood}}), reff=1.0)
    assert clf.loo().elpd == pytest.approx(theirs.elpd)
    if not ordinal:
        slope = clf.posterior_["posterior"]["slope"].sel(of_state=grades).values
        expected = softmax(NEW[["age", "bmi"]].values @ slope, axis=-1).mean(axis=(0, 1))
        np.testing.assert_allclose(clf.decide(NEW).probability.sel(state=grades), expected)


@pytest.mark.parametrize("changed", ["offset", "y"])
def test_other_data_that_the_probabilities_read_must_be_as_it_was_sampled(changed):
    x, outcome = np.linspace(-2, 2, 40), (np.arange(40) % 3 == 0).astype(int)
    with pm.Model() as model:
        y, offset = pm.Data("y", outcome), pm.Data("offset", 0.5)
        pm.Bernoulli("obs", logit_p=offset + y.mean() + pm.Normal("slope") * pm.Data("x", x), observed=y)
        trace = pm.sample(50, tune=50, chains=2, cores=1, random_seed=0, quiet=True)
        pm.set_data({changed: {"offset": 1.0, "y": 1 - outcome}[changed]})
    with pytest.raises(bd.ModelError, match=f"'{changed}' is not what the trace was sampled with"):
        bd.BayesClassifier.from_pymc(model, trace)
