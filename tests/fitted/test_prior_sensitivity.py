"""Power-scaling the prior, against refits under the scaled prior."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from notices import allow_monte_carlo_error
from samples import QUICK, blobs, fit, with_gaps
from scipy import stats
from scipy.special import logsumexp, softmax

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.models.queries.posterior import log_prior
from bayes_decide.models.queries.scoring import draw_log_likelihood

LOSS = bd.Loss.binary(positive="ill", negative="well", miss=3)
X = np.array([[1.6], [2.4], [2.9], [3.3], [2.2], [-0.6], [0.3], [0.8], [-0.1], [0.5], [1.1], [-1.2]])
Y = np.repeat(["ill", "well"], [5, 7])
NEW = np.linspace(-1, 3, 201)[:, None]
MANY = QUICK | {"draws": 4000}


def skeptical(width):
    def model(x):
        pm.Normal("rows", pm.Normal("center", 0, width), 1, observed=x)

    return model


def exact_probability(power):
    """Under `skeptical(1)`, whose prior to a power has that precision."""
    precisions = [(power + len(rows), rows.sum()) for rows in (X[:5], X[5:])]
    joint = [stats.norm.logpdf(NEW[:, 0], total / each, np.sqrt(1 + 1 / each)) for each, total in precisions]
    return softmax(np.transpose(joint) + np.log([6, 8]), axis=1)


@pytest.fixture(scope="module")
def sampled():
    return fit(bd.PyMCModel(skeptical(1), **MANY), X, Y, loss=LOSS)


@pytest.mark.nuts
@pytest.mark.parametrize("power", [0.5, 2])
def test_it_agrees_with_refitting_under_the_scaled_prior(sampled, power):
    result = sampled.prior_sensitivity(NEW)
    refit = fit(bd.PyMCModel(skeptical(power**-0.5), **MANY), X, Y, loss=LOSS).decide(NEW)
    scaled = result.sel(power=power)
    np.testing.assert_allclose(scaled.probability, exact_probability(power), atol=0.012)
    np.testing.assert_allclose(scaled.expected_loss, refit.expected_loss, atol=0.04)
    assert (scaled.decision != refit.decision).sum() <= 1
    assert abs(result.probability.sel(power=1) - exact_probability(power)).max() > 0.024


@pytest.mark.nuts
def test_changes_and_regret_follow_from_the_expected_losses(sampled):
    result, own = sampled.prior_sensitivity(NEW), sampled.decide(NEW)
    assert result.power.values.tolist() == [0.5, 1, 2]
    assert result.expected_loss.sel(power=1, drop=True).equals(own.expected_loss)
    assert 3 <= result.changes.sum() <= 20
    kept = result.expected_loss.sel(action=own.decision)
    np.testing.assert_allclose(result.regret, (kept - result.expected_loss.min("action")).max("power"), atol=1e-12)
    assert ((result.regret > 0) == result.changes).all()


@pytest.mark.nuts
def test_unreliable_weights_get_a_notice(sampled):
    with pytest.warns(bd.Notice, match=r"unreliable at the power 40 \(Pareto k"):
        sampled.prior_sensitivity(NEW, powers=[1.1, 40])


@pytest.mark.nuts
def test_a_joint_model_has_one_set_of_weights_and_priors_can_be_chosen():
    def joint(x, state):
        ill, well = pm.Normal("ill", 0, 1), pm.Normal("well", 0, 1)
        pm.Normal("rows", pm.math.stack([ill, well])[state], 1, observed=x[:, 0])

    clf = fit(bd.PyMCModel(joint, **MANY), X, Y)
    for names, power in ((None, 2), ("ill", 2), (["well"], 1)):  # the well state's rows agree with the prior
        scaled = clf.prior_sensitivity(NEW, powers=[2], var_names=names).probability.sel(power=2)
        np.testing.assert_allclose(scaled, exact_probability(power), atol=0.015)
    with pytest.raises(ValueError, match=r"no prior on 'sick'.*'ill'"):
        clf.prior_sensitivity(NEW, var_names="sick")


@pytest.mark.parametrize(("form", "order", "means"), [("full", 2, 1), ("shared", 2, 3), ("diagonal", 1, 1)])
def test_a_conjugate_prior_agrees_with_a_refit(form, order, means):
    x, y = blobs(features=2)
    scaled_nu = 2 * (6 + order + 1 + means) - (order + 1 + means)
    first, refit = (
        fit(bd.Gaussian(form, prior=bd.NormalInverseWishart(1, kappa, nu, scale)), x, y)
        for kappa, nu, scale in ((2, 6, 3), (4, scaled_nu, 6))
    )
    np.testing.assert_allclose(first.prior_sensitivity(x).probability.sel(power=2), refit.predict_proba(x))


def reweighted(clf, power, names=None):
    """P(state | x) of the training rows in the other way: by weights on a closed form's own draws."""
    model = fitted_model(clf)
    terms = [table for name, table in log_prior(model.density, model.rows).items() if not names or name in names]
    weights = softmax((power - 1) * sum(terms), axis=0)[:, None]
    density = logsumexp(draw_log_likelihood(model.density, model.rows.x), axis=0, b=weights)
    return softmax(density + model.class_prior.log, axis=1)


@pytest.mark.parametrize("form", ["full", "shared", "diagonal", "spherical"])
@pytest.mark.parametrize(
    ("prior", "names"),
    [(bd.NormalInverseWishart(0, 2, 6, 3), None), (bd.NormalInverseWishart(0, 2, 6, 3), ["mu"]), ("flat", None)],
    ids=["all", "means", "flat"],
)
def test_a_gaussians_scaled_prior_agrees_with_weights_on_its_draws(form, prior, names):
    x, y = blobs((14, 12), features=2, gap=0.8)
    clf = fit(bd.Gaussian(form, prior=prior, draws=25_000), x, y)
    result = clf.prior_sensitivity(x, powers=[1.4], var_names=names).probability
    error = abs(result.sel(power=1.4) - reweighted(clf, 1.4, names)).mean()
    assert error < 0.25 * abs(result.sel(power=1.4) - result.sel(power=1)).mean()


def test_counts_categories_and_gaps_agree_with_weights_on_their_draws(rng):
    y = np.repeat([0, 1], 12)
    frame = pd.DataFrame({"n": with_gaps(rng.poisson(1 + 4 * y), 0.2), "kind": rng.choice(list("pq"), 24)})
    clf = fit(bd.NaiveBayes({"n": "count"}), frame, y, gaps="informative")
    result = clf.prior_sensitivity(frame, powers=[3]).probability
    assert abs(result.sel(power=3) - reweighted(clf, 3)).mean() < 0.25 * abs(result.diff("power")).mean()


@pytest.mark.nuts
@allow_monte_carlo_error
def test_a_sampled_gaussian_agrees_with_its_closed_form():
    prior = bd.NormalInverseWishart(0, 1, 4, 4)
    exact = fit(bd.Gaussian("diagonal", prior=prior), X, Y).prior_sensitivity(NEW).probability
    model = bd.Gaussian("diagonal", prior=prior, inference="nuts", sampler_options=MANY)
    clf = fit(model, X, Y)
    np.testing.assert_allclose(clf.prior_sensitivity(NEW).probability, exact, atol=0.02)
    assert abs(exact.diff("power")).max() > 0.05
    assert (clf.diagnostics().bfmi > 0.3).all()


def test_labels_costs_and_class_priors_of_each_row_are_kept():
    clf = fit("gaussian", pd.DataFrame(X, columns=["u"]), Y)
    new = pd.DataFrame({"u": [1.0, 1.0], "harm": [0.1, 50]}, index=["p", "q"])
    loss = bd.Loss.binary(positive="ill", negative="well", miss="harm")
    shares = pd.DataFrame({"ill": [0.2, 0.7], "well": [0.8, 0.3]}, index=new.index)
    result = clf.prior_sensitivity(new, loss, class_prior=shares)
    assert result.expected_loss.sel(power=1, drop=True).equals(clf.decide(new, loss, class_prior=shares).expected_loss)
    assert result.decision.sel(obs="q").values.tolist() == ["ill"] * 3
    assert result.pareto_k.isnull().all()


@pytest.mark.parametrize("model", ["auto", "kde", "histogram", bd.Gaussian(inference="plugin")], ids=repr)
def test_a_model_without_such_a_prior_refuses(model):
    with pytest.raises(bd.NotSupportedError, match="prior"):
        fit(model, X, Y).prior_sensitivity(NEW)


def test_other_refusals():
    for powers in ([0], [1], [], [np.nan], ["2"]):
        with pytest.raises(ValueError, match="powers must be"):
            fit("lda", X, Y).prior_sensitivity(NEW, powers=powers)
    with pytest.raises(bd.NotSupportedError, match="unlabeled"):
        fit("lda", X, [*Y[:-1], None]).prior_sensitivity(NEW)
    x, y = blobs((5, 5), features=4)
    with pytest.raises(bd.NotSupportedError, match=r"power 0\.1"):
        fit("gaussian", x, y).prior_sensitivity(x, powers=[0.1])
