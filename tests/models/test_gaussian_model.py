"""The PyMC model and the closed form are the same posterior."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from notices import allow_training_gaps
from samples import QUICK, blobs, fit, with_gaps
from scipy import stats
from scipy.special import logsumexp

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.models.contract import leaves
from bayes_decide.models.queries.scoring import draw_log_likelihood

pytestmark = pytest.mark.nuts
X, Y = blobs((11, 13), features=2)
X = X * [1e3, 1e-2] + [5e4, 0]


def monte_carlo_z(sampled, closed_form, x):
    """How many standard errors lie between the sampler's average density and a closed form's."""
    drawn = np.exp(draw_log_likelihood(fitted_model(sampled).density, x))
    batches = drawn.reshape(40, -1, *drawn.shape[1:]).mean(axis=1)
    z = (batches.mean(axis=0) - np.exp(closed_form.log_likelihood(x).values)) / stats.sem(batches)
    return np.abs(z[np.arange(len(x)), Y])


@pytest.mark.parametrize(("form", "prior"), [("full", "flat"), ("shared", "shrinkage"), ("diagonal", "shrinkage")])
def test_nuts_agrees_with_the_closed_form_and_a_plug_in_does_not(form, prior):
    sampled = fit(bd.Gaussian(form, prior=prior, inference="nuts", sampler_options=QUICK | {"draws": 4000}), X, Y)
    assert monte_carlo_z(sampled, fit(bd.Gaussian(form, prior=prior), X, Y), X).max() < 5
    assert monte_carlo_z(sampled, fit(bd.Gaussian(form, prior=prior, inference="plugin"), X, Y), X).max() > 8
    assert sampled.diagnostics().r_hat.max() < 1.02
    assert az.summary(sampled.posterior_).index.str.startswith("mu[").sum() == 4


def density_of_parameters(model, point):
    """The model's log density of the mean and the covariance's own parameters, with no Jacobian."""
    values = {rv: point[rv.name] for rv in model.free_RVs}
    total = 0.0
    for rv in model.basic_RVs:
        term = pm.logp(rv, values[rv] if rv in values else model.rvs_to_values[rv], warn_rvs=False).sum()
        total += term.eval(
            {k: v for k, v in values.items() if k is not rv}, mode="FAST_COMPILE", on_unused_input="ignore"
        )
    return total + sum(p.eval(values, mode="FAST_COMPILE", on_unused_input="ignore") for p in model.potentials)


@pytest.mark.parametrize("form", ["full", "shared", "diagonal", "spherical"])
@pytest.mark.parametrize("prior", ["flat", "shrinkage"])
def test_every_models_density_is_the_closed_form_posterior(form, prior):
    """Their log densities differ by one constant at every draw."""
    x = with_gaps(X / [1e3, 1e-2], 0.1 * (form in ("diagonal", "spherical")))
    clf = fit(bd.Gaussian(form, prior=prior, draws=1), x, Y, class_prior="uniform")
    block, model = leaves(fitted_model(clf).density)[0], clf.to_pymc()
    post, center, spread = block.conjugate, block.moments.total().mean[0], np.sqrt(block.moments.pooled_variance())
    gaps = []
    for mean, covariance in zip(block._parameters.mean, block._parameters.covariance, strict=True):
        point = {"scaled_mu": (mean - center) / spread}
        if form in ("full", "shared"):
            precision = np.linalg.inv(covariance)
            point["scaled_precision"] = np.squeeze(precision * np.outer(spread, spread))
            closed = sum(
                stats.wishart(nu, np.linalg.inv(s)).logpdf(p)
                for nu, s, p in zip(post.nu, post.scale, precision, strict=True)
            )
            means = zip(post.mean, np.broadcast_to(covariance, (2, 2, 2)), post.kappa, mean, strict=True)
            closed += sum(stats.multivariate_normal(m, c / k).logpdf(at) for m, c, k, at in means)
        else:
            scaled = np.squeeze(covariance / (spread**2 if form == "diagonal" else np.mean(spread**2)))
            point |= {"scaled_variance": scaled, "scaled_log_variance": np.log(scaled)}
            closed = stats.invgamma(post.nu / 2, scale=post.scale / 2).logpdf(covariance).sum()
            closed += stats.norm(post.mean, np.sqrt(covariance / post.kappa)).logpdf(mean).sum()
            closed += np.log(covariance).sum() if prior == "flat" else 0
        gaps.append(density_of_parameters(model, point) - closed)
    assert np.ptp(gaps) < 1e-7


@allow_training_gaps
def test_a_user_can_sample_the_whole_model_with_gaps_and_categories(rng):
    x, y = blobs((60, 40), features=2)
    frame = pd.DataFrame(with_gaps(x, 0.05), columns=["u", "v"]).assign(kind=rng.choice(["p", "q", None], 100))
    clf = fit("gaussian", frame, np.array(["a", "b"])[y])
    trace = pm.sample(1000, tune=300, chains=2, model=clf.to_pymc(), nuts_sampler="nutpie", random_seed=0, quiet=True)
    for name in ("mu", "covariance", "kind_probability", "class_prior"):
        sampled, exact = trace.posterior[name], clf.posterior_.posterior[name]
        assert (
            abs(sampled.mean(("chain", "draw")) - exact.mean(("chain", "draw"))) < 0.2 * exact.std(("chain", "draw"))
        ).all()
    assert clf.to_pymc(state="a")["mu"].ndim == 1


def test_densities_are_averaged_before_they_are_normalized():
    import xarray as xr

    densities = xr.DataArray(np.log([[[0.9, 0.1]], [[0.001, 0.009]]]), {"state": ["a", "b"]}, ("draw", "obs", "state"))
    trials = bd.Trials.from_log_likelihood(densities, ["a"], class_prior="uniform")
    assert trials.probability.sel(state="a").item() == pytest.approx(0.892, abs=5e-4)

    clf = fit("gaussian", X, Y, class_prior="uniform")
    result, drawn = clf.decide(X[:5], interval=0.9), draw_log_likelihood(fitted_model(clf).density, X[:5])
    weight = np.exp(logsumexp(drawn, axis=2) - logsumexp(drawn, axis=(0, 2)))
    np.testing.assert_allclose(result.probability_best[:, 0], (weight * (drawn[..., 0] > drawn[..., 1])).sum(axis=0))
    assert not result.unstable.any()
