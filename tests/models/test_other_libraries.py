"""What is taken from nutpie, PyTensor, SciPy and other samplers, where they do not say that something went wrong."""

import _thread
import signal

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.sparse
import pytest
import xarray as xr
from notices import allow, allow_bad_fit, allow_high_pareto_k
from scipy import sparse
from scipy.optimize import rosen, rosen_der

import bayes_decide as bd
from bayes_decide.models.inference.graphs import compiled_for
from bayes_decide.models.inference.maximum import climb

pytestmark = [pytest.mark.nuts, allow_bad_fit, allow_high_pareto_k]

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.multivariate_normal([0, 0], [[1, 0.97], [0.97, 1]], 200), columns=["u", "v"])
Y = (RNG.logistic(X.u) > 0).astype(int)


def normal(x):
    pm.Normal("rows", pm.Normal("center", dims="feature"), observed=x)


def test_an_interrupt_after_one_chain_has_ended_leaves_no_model(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    sent = []

    def interrupt(chains):
        if not sent and any(chain.finished_draws == chain.total_draws for chain in chains):
            sent.append(_thread.interrupt_main())

    options = {"cores": 1, "progress_callback": interrupt, "progress_rate": 10}
    model = bd.DensityEstimator(bd.PyMCModel(normal, draws=20_000, progress_bar=False, sampler_options=options))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert not hasattr(model, "n_features_in_")


def test_models_that_differ_in_a_sparse_constant_or_a_long_start_are_compiled_apart():
    def store(entry=1.0, start=0.0):
        with pm.Model() as model:
            matrix = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(np.diag([1.0, entry])))
            pm.Normal("rows", pytensor.sparse.structured_dot(matrix, pm.Normal("b", shape=(2, 1))), observed=[[0], [1]])
            pm.Normal("long", shape=2001, initval=np.where(np.arange(2001) == 1000, start, 0))
        return compiled_for(model)

    assert store() is store()
    assert store() is not store(entry=5.0)
    assert store() is not store(start=1.0)


def test_a_sparse_constant_reaches_its_own_fit():
    def scaled_by(entry):
        def function(x):
            matrix = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(np.diag([1.0, entry])))
            center = pytensor.sparse.structured_dot(matrix, pm.Normal("b", 0, 10, shape=(2, 1)))
            pm.Normal("rows", center[:, 0], observed=x)

        return bd.PyMCModel(function, chains=2, progress_bar=False)

    for entry in (1.0, 5.0):
        fitted = bd.DensityEstimator(scaled_by(entry), random_state=0).fit(X + 10)
        assert fitted.posterior_.posterior["b"][:, :, 1].mean() == pytest.approx((X.v.mean() + 10) / entry, abs=0.02)


def test_a_search_says_whether_it_reached_the_top():
    assert climb(lambda at: (rosen(at), rosen_der(at)), np.full(4, -1.5)) == (pytest.approx(0, abs=1e-8), True)
    # Rounding stops BFGS here, at the top.
    assert climb(lambda at: (1e12 + rosen(at), rosen_der(at)), np.full(2, -1.5))[1]
    # And here a wall stops it on a slope.
    assert not climb(lambda at: (-9 * at[0], np.array([-9.0])) if at[0] < 1 else (np.inf, 0 * at), np.zeros(1))[1]


@pytest.fixture(scope="module")
def regression():
    with pm.Model(coords={"column": X.columns}) as model:
        logit = pm.Data("X", X.values, dims=("obs", "column")) @ pm.Normal("slope", 0, 3, dims="column")
        pm.Bernoulli("y", logit_p=logit, observed=Y)
    return model


@pytest.fixture(scope="module")
def trace(regression):
    return pm.sample(chains=2, cores=1, model=regression, random_seed=0, quiet=True, nuts_sampler="pymc")


def test_an_approximation_is_never_called_good(regression, trace):
    draws = pm.fit(5000, model=regression, random_seed=0, progressbar=False).sample(2000, random_seed=0)
    assert draws.posterior.slope.std(("chain", "draw")).max() < 0.7 * trace.posterior.slope.std(("chain", "draw")).min()
    clf, sampled = (bd.BayesClassifier.from_pymc(regression, each) for each in (draws, trace))
    assert clf.diagnostics().verdict.str.startswith("unchecked").all()
    with pytest.warns(bd.Notice, match="intervals are unchecked"):
        clf.decide(X[:2], interval=0.9)
    assert not sampled.diagnostics().verdict.str.startswith("unchecked").any()
    sampled.decide(X[:2], interval=0.9)


def test_the_energy_is_checked_without_a_record_of_the_depth_limit(regression, trace):
    """PyMC gives these statistics for NumPyro's and BlackJAX's samplers."""
    stats = trace.sample_stats.to_dataset()[["acceptance_rate", "diverging", "energy", "lp", "n_steps", "tree_depth"]]
    slow = stats.assign(energy=stats.energy.cumsum("draw"))
    tree = xr.DataTree.from_dict({"posterior": trace.posterior.to_dataset(), "sample_stats": slow})
    found = bd.BayesClassifier.from_pymc(regression, tree).diagnostics().iloc[0]
    energy = slow.energy.values
    assert found.bfmi == pytest.approx(((np.diff(energy) ** 2).mean(axis=1) / energy.var(axis=1, ddof=1)).min(), 0.01)
    assert found.verdict.startswith("bad")


def test_an_interrupted_trace_is_refused(regression, trace):
    posterior = trace.posterior.to_dataset()
    with pytest.raises(ValueError, match="25% of the trace's draws are NaN"):
        bd.BayesClassifier.from_pymc(regression, posterior.where((posterior.chain == 0) | (posterior.draw < 500)))


@allow("The given column 'age' predicts the state")
def test_arviz_ranks_models_with_and_without_a_sampled_class_prior_as_loo_does():
    def marker(x, state, given):
        pm.Normal("value", pm.Normal("level", dims="state")[state] + 0 * given["age"], observed=x["marker"])

    def pretest(given):
        p = pm.math.sigmoid(pm.Normal("a") + pm.Normal("b") * given["age"])
        pm.Deterministic("class_prior", pm.math.stack([1 - p, p], axis=1), dims=("obs", "state"))

    x = pd.DataFrame({"age": X.u, "marker": np.random.default_rng(1).normal(Y)})
    family = bd.PyMCModel(marker, given=["age"], chains=2, progress_bar=False)
    fits = [bd.BayesClassifier(family, class_prior=prior, random_state=0).fit(x, Y) for prior in (None, pretest)]
    theirs = [az.loo(clf.to_arviz()).elpd for clf in fits]
    assert theirs == pytest.approx([clf.loo("joint").elpd for clf in fits], abs=0.5)
    assert theirs[1] > theirs[0] + 10
    assert fits[1].loo().elpd > fits[0].loo().elpd + 5
