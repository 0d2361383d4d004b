"""Leaving out a site whose effect an adopted model has fitted, against refits by quadrature."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from notices import allow_bad_fit, allow_high_pareto_k, allow_monte_carlo_error
from scipy import stats
from scipy.special import expit, log_expit, logsumexp, softmax

import bayes_decide as bd

pytestmark = [pytest.mark.nuts, allow_bad_fit, allow_high_pareto_k, allow_monte_carlo_error]

RNG = np.random.default_rng(0)
SITE = np.repeat(np.arange(10), 40)
X = RNG.normal(size=400)
Y = (RNG.random(400) < expit(-1 + X + 1.3 * RNG.normal(size=10)[SITE])).astype(int)
SAMPLING = {"draws": 400, "tune": 300, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def refits():
    """P(state 1) at each site from the posterior without it, on a grid of intercept, slope and spread."""
    axes = np.linspace(-3.5, 2.5, 25), np.linspace(0.3, 1.9, 13), np.linspace(0.1, 3.5, 18)
    a, b, spread = (axis.ravel() for axis in np.meshgrid(*axes))
    z = np.linspace(-4, 4, 61)
    mass, by_site, predicted = softmax(-(z**2) / 2), [], []
    for site in range(10):
        odds = (a[:, None] + spread[:, None] * z)[..., None] + b[:, None, None] * X[site == SITE]
        by_site.append(logsumexp(log_expit(odds * (2 * Y[site == SITE] - 1)).sum(axis=2), b=mass, axis=1))
        predicted.append(mass @ expit(odds))
    joint = sum(by_site) + stats.norm.logpdf([a, b, spread], scale=2).sum(axis=0)
    return np.concatenate([softmax(joint - own) @ p for own, p in zip(by_site, predicted, strict=True)])


def assert_like_refits(clf, refits, site=SITE):
    with_own_effect = clf.predict_proba(pd.DataFrame({"x": X, "site": site}))[:, 1]
    found = clf.loo_trials().probability.values[:, 1]
    assert np.abs(found - refits).mean() < 0.025  # the Monte Carlo error is about 0.01
    assert np.abs(with_own_effect - refits).mean() > 0.1


def adopted(effects):
    with pm.Model() as model:
        odds = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * pm.Data("x", X)
        pm.Bernoulli("y", logit_p=odds + effects(pm.HalfNormal("spread", 2))[pm.Data("site", SITE)], observed=Y)
        trace = pm.sample(**SAMPLING, nuts_sampler="pymc")
    return bd.BayesClassifier.from_pymc(model, trace, groups=SITE)


@pytest.mark.parametrize(
    "effects",
    [lambda spread: pm.Normal("effect", 0, spread, shape=10), lambda spread: spread * pm.Normal("z", shape=10)],
    ids=["centered", "noncentered"],
)
def test_a_site_of_a_pymc_model_is_left_out_as_by_a_refit(effects, refits):
    assert_like_refits(adopted(effects), refits)


def test_a_site_of_a_bambi_model_is_left_out_as_by_a_refit(refits):
    bmb = pytest.importorskip("bambi")
    normal = bmb.Prior("Normal", mu=0, sigma=2)
    priors = {
        "Intercept": normal,
        "x": normal,
        "1|site": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=2)),
    }
    data = pd.DataFrame({"x": X, "site": [f"site {site}" for site in SITE], "y": Y})
    model = bmb.Model("y ~ x + (1 | site)", data, family="bernoulli", priors=priors)
    trace = model.fit(**SAMPLING, inference_method="pymc")
    assert_like_refits(bd.BayesClassifier.from_bambi(model, trace, groups=SITE), refits, data.site)


def test_effects_that_cannot_be_drawn_give_no_figure():
    clf = adopted(lambda spread: pm.ZeroSumNormal("effect", spread, shape=10))
    with pytest.raises(bd.NotSupportedError, match=r"own effect of column 'site'.*trials\(X, y\)"):
        clf.loo_trials()
    other = bd.BayesClassifier("lda").fit(pd.DataFrame({"x": X, "site": SITE}), Y, groups=SITE)
    table = bd.compare({"sites": clf, "lda": other})
    assert np.isnan(table.loo["sites"])
    assert np.isfinite(table.loo["lda"])


def test_groups_that_pareto_k_refutes_give_no_figure():
    """Each half of the rows has all that is known of the slope on its side."""
    with pm.Model() as model:
        x = pm.Data("x", X)
        pm.Bernoulli(
            "y", logit_p=pm.Normal("low", 0, 5) * x.clip(-9, 0) + pm.Normal("high", 0, 5) * x.clip(0, 9), observed=Y
        )
        trace = pm.sample(**SAMPLING, nuts_sampler="pymc")
    with pytest.raises(bd.NotSupportedError, match="Pareto k"):
        bd.BayesClassifier.from_pymc(model, trace, groups=X > 0).loo_trials()
