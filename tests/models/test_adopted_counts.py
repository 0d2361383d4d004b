"""Adopted models of k in n and of minibatches, and what an adopted model predicts of the state."""

import pickle

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from notices import allow, allow_high_pareto_k
from scipy import stats
from scipy.special import expit, softmax

import bayes_decide as bd
from bayes_decide.models.adopted.pymc_model import SampledPyMC

pytestmark = [pytest.mark.nuts, allow_high_pareto_k]
DOSE = np.random.default_rng(0).normal(size=40)
SLOPES = np.linspace(-1, 3, 4001)


def exact_trace(log_likelihood):
    """Evenly spaced quantiles of the posterior of one slope, whose prior is a standard normal."""
    mass = softmax(log_likelihood + stats.norm.logpdf(SLOPES))
    draws = np.random.default_rng(1).permutation(
        np.interp(np.arange(0.5, 2000) / 2000, mass.cumsum() - mass / 2, SLOPES)
    )
    steps = {"diverging": np.zeros((4, 500), dtype=bool)}
    return az.from_dict({"posterior": {"slope": draws.reshape(4, 500)}, "sample_stats": steps})


def binomial(trials, dose=DOSE):
    trials = np.broadcast_to(trials, dose.shape)
    cured = np.random.default_rng(2).binomial(trials, expit(dose))
    with pm.Model() as model:
        pm.Binomial("cured", pm.Data("n", trials), logit_p=pm.Normal("slope") * pm.Data("dose", dose), observed=cured)
    by_row = stats.binom.logpmf(cured, trials, expit(np.outer(SLOPES, dose)))
    return model, exact_trace(by_row.sum(axis=1)), cured, by_row


def test_a_binomial_s_intervals_are_those_of_its_trace_after_a_pickle_too():
    model, trace, *_ = binomial(20)
    clf = pickle.loads(pickle.dumps(bd.BayesClassifier.from_pymc(model, trace)))
    decided = clf.decide(pd.DataFrame({"dose": [1.5]}), interval=0.9).sel(action=0)
    expected = np.quantile(expit(1.5 * trace.posterior["slope"]), [0.05, 0.95])
    np.testing.assert_allclose([decided.expected_loss_lower[0], decided.expected_loss_upper[0]], expected, atol=0.002)


def left_out_probability(clf):
    trials = clf.loo_trials()
    return pd.Series(trials.scores.probability()[:, 1], trials.scores.index).groupby(level=0).first()


@pytest.mark.parametrize("most", [30, 30_000], ids=["repeated", "bundled"])
def test_a_binomial_is_a_model_of_single_trials_whose_rows_are_left_out_whole(most, tmp_path):
    model, trace, cured, by_row = binomial(trials := np.append(0, np.random.default_rng(3).integers(1, most, 39)))
    clf = bd.BayesClassifier.from_pymc(model, trace, states=["no", "yes"], data={"cost": np.arange(40.0)})
    expected = expit(np.outer(trace.posterior["slope"], DOSE)).mean(axis=0)
    np.testing.assert_allclose(clf.predict_proba(pd.DataFrame({"dose": DOSE}))[:, 1], expected)
    assert clf.class_prior_.probability[1] == pytest.approx(cured.sum() / trials.sum())
    without = softmax(by_row.sum(axis=1, keepdims=True) - by_row + stats.norm.logpdf(SLOPES)[:, None], axis=0)
    exact = (without * expit(np.outer(SLOPES, DOSE))).sum(axis=0)[1:]
    assert np.abs(left_out_probability(clf) - exact).max() < 0.2 * np.abs(expected[1:] - exact).max()
    loss = bd.Loss.by_action({"pay": {"no": "cost", "yes": "cost"}})
    assert bd.risk(clf.loo_trials(), loss).risk == pytest.approx(np.average(np.arange(40), weights=trials))
    clf.save(tmp_path / "model.nc")
    assert bd.load(tmp_path / "model.nc", model=model).predict_proba(pd.DataFrame({"dose": DOSE}))[
        0, 1
    ] == pytest.approx(expected[0])


def test_of_a_few_rows_one_trial_is_left_out_at_a_time():
    model, trace, _, _ = binomial(50, DOSE[:5])
    with pytest.warns(bd.Notice, match="5 rows are too few to leave out whole"):
        clf = bd.BayesClassifier.from_pymc(model, trace)
    assert clf.loo_trials().groups is None
    assert len(clf.loo_trials()) == 250
    with pytest.raises(ValueError, match="groups= has 250 rows, and the model 5"):
        bd.BayesClassifier.from_pymc(model, trace, groups=np.arange(250))


def test_a_multinomial_has_a_state_for_each_column():
    chances = softmax(np.outer(DOSE, [0, 1, 2]), axis=1)
    counts = np.random.default_rng(4).multinomial(9, chances)
    with pm.Model() as model:
        logits = pm.Normal("slope") * pm.Data("dose", DOSE)[:, None] * np.arange(3)
        pm.Multinomial("grades", 9, pm.math.softmax(logits, axis=1), observed=counts)
    by_slope = softmax(SLOPES[:, None, None] * np.outer(DOSE, [0, 1, 2]), axis=2)
    trace = exact_trace((counts * np.log(by_slope)).sum(axis=(1, 2)))
    clf = bd.BayesClassifier.from_pymc(model, trace)
    expected = softmax(np.outer(trace.posterior["slope"], [0, 1, 2]), axis=1).mean(axis=0)
    np.testing.assert_allclose(clf.predict_proba(pd.DataFrame({"dose": [1.0]}))[0], expected)
    np.testing.assert_allclose(clf.class_prior_.probability, counts.sum(axis=0) / counts.sum())


def test_trials_that_depend_on_one_another_are_refused():
    with pm.Model() as model:
        pm.BetaBinomial(
            "k", n=9, alpha=pm.math.exp(pm.Normal("slope") * pm.Data("x", DOSE)), beta=1, observed=[0, 1] * 20
        )
    with pytest.raises(bd.ModelError, match="independent trials"):
        bd.BayesClassifier.from_pymc(model, exact_trace(0 * SLOPES))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_bambi_binomial_needs_no_trials_in_new_rows():
    rows = pd.DataFrame({"dose": DOSE, "n": 12, "k": np.random.default_rng(5).binomial(12, expit(DOSE))})
    model = bmb.Model("p(k, n) ~ 0 + dose", rows, family="binomial")
    trace = model.fit(500, tune=300, chains=2, cores=1, random_seed=0, progressbar=False)
    clf, slope = bd.BayesClassifier.from_bambi(model, trace), trace.posterior["dose"].values
    assert clf.predict_proba(pd.DataFrame({"dose": [1.0]}))[0, 1] == pytest.approx(expit(slope).mean())
    assert clf.class_prior_.probability[1] == pytest.approx(rows.k.mean() / 12)
    tree = clf.to_arviz(draws=20)
    sign = np.where(tree.observed_data["p(k, n)"], 1, -1) * tree.constant_data["dose"].values
    np.testing.assert_allclose(tree.log_likelihood["p(k, n)"], np.log(expit(slope[:, :10, None] * sign)))


def many_rows(count):
    dose = np.random.default_rng(3).normal(size=count)
    cured = (np.random.default_rng(4).logistic(dose) > 0).astype(np.int32)
    return dose, cured, exact_trace(np.array([np.log(expit(slope * dose * (2 * cured - 1))).sum() for slope in SLOPES]))


@pytest.mark.parametrize("wrapped", [True, False], ids=["pm.Data", "plain arrays"])
def test_a_minibatch_model_is_adopted_with_all_its_rows(wrapped, tmp_path):
    dose, cured, trace = many_rows(300)
    with pm.Model() as model:
        x, y = pm.Minibatch(pm.Data("dose", dose) if wrapped else dose, cured, batch_size=10)
        pm.Bernoulli("cured", logit_p=pm.Normal("slope", initval=1) * x, observed=y, total_size=300)
    clf = bd.BayesClassifier.from_pymc(model, trace, inputs=None if wrapped else {"minibatch.0": "dose"})
    expected, new = expit(np.outer(trace.posterior["slope"], DOSE)).mean(axis=0), pd.DataFrame({"dose": DOSE})
    np.testing.assert_allclose(clf.predict_proba(new)[:, 1], expected)
    assert len(clf.loo_trials()) == 300
    clf.save(tmp_path / "model.nc")
    np.testing.assert_allclose(bd.load(tmp_path / "model.nc", model=model).predict_proba(new)[:, 1], expected)


def bernoulli(count, shift=0):
    dose, cured, trace = many_rows(count)
    with pm.Model() as model:
        pm.Bernoulli("cured", logit_p=shift + pm.Normal("slope") * pm.Data("dose", dose), observed=cured)
    return bd.BayesClassifier.from_pymc(model, trace, states=["well", "ill"], random_state=0), dose, cured


def test_the_tree_observes_and_predicts_the_models_own_codes():
    clf, dose, cured = bernoulli(300)
    tree = clf.to_arviz()
    np.testing.assert_array_equal(tree.observed_data["cured"], cured)
    chance = expit(tree.posterior["slope"] * xr.DataArray(dose, dims="obs"))
    np.testing.assert_allclose(
        tree.posterior_predictive["cured"].mean(("chain", "draw")), chance.mean(("chain", "draw")), atol=0.05
    )
    np.testing.assert_allclose(tree.log_likelihood["cured"], stats.bernoulli.logpmf(cured, chance))
    assert az.plot_ppc_pava(tree, backend="none").viz is not None


@allow("X has no column names")
def test_a_first_interval_scores_few_draws_and_still_finds_a_wrong_model(monkeypatch):
    (right, *_), (wrong, *_) = bernoulli(3000), bernoulli(3000, shift=1)
    scored, score = [], SampledPyMC.__call__
    monkeypatch.setattr(SampledPyMC, "__call__", lambda self, x: scored.append(len(x)) or score(self, x))
    right.decide([[0.0]], interval=0.9)
    assert max(scored) == 1
    with pytest.warns(bd.Notice, match="the training rows show that it is not"):
        wrong.decide([[0.0]], interval=0.9)


def test_among_many_rows_unsmoothed_ratios_give_arvizs_score():
    clf = bernoulli(2500)[0]
    assert clf.loo().elpd == pytest.approx(az.loo(clf.to_arviz(), reff=1.0).elpd, abs=0.01)
