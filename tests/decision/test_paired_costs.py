"""Costs from the same posterior as the probabilities."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayes_decide as bd

GRID = {"chain": range(4), "draw": range(500)}


@pytest.fixture
def p(rng):
    """Beta(2, 8) for the first row, and Beta(8, 2) for the second."""
    quantiles = rng.permutation(stats.beta.ppf((np.arange(2000) + 0.5) / 2000, 2, 8)).reshape(4, 500)
    return xr.DataArray(np.stack([quantiles, 1 - quantiles], axis=-1), GRID, ("chain", "draw", "obs"))


def missing(cost, false_alarm=4):
    return bd.Loss.binary(positive=1, negative=0, miss=cost, false_alarm=false_alarm)


def test_paired_costs_have_the_beta_moment_and_scenarios_do_not(p):
    harm = 1 + 200 * p[..., 0] ** 2
    paired = bd.decide(p[..., 0], missing(harm), interval=0.9)
    apart = bd.decide(p[..., 0], missing(harm.stack(scenario=("chain", "draw"))))
    assert paired.expected_loss[0, 0] == pytest.approx(0.2 + 200 * stats.beta.moment(3, 2, 8), rel=0.002)
    assert apart.expected_loss[0, 0] == pytest.approx(0.2 * (1 + 200 * stats.beta.moment(2, 2, 8)), rel=0.002)
    assert (paired.decision.item(), apart.decision.item()) == (1, 0)
    by_draw = (p[..., 0] * harm).values
    assert paired.expected_loss_upper[0, 0] == pytest.approx(np.quantile(by_draw, 0.95), rel=0.01)
    assert paired.probability_best[0, 0] == pytest.approx(np.mean(by_draw < 4 * (1 - p[..., 0].values)))


def test_draws_pair_by_label_with_costs_for_each_row(p, rng):
    harm = 1 + 20 * p**2
    shuffled = harm.stack(sample=("chain", "draw")).isel(sample=rng.permutation(2000))
    for draws, cost in ((p, shuffled), (p[::-1], harm), (p.stack(sample=("draw", "chain")), harm)):
        result = bd.decide(draws, missing(cost, "fee"), data={"fee": [1, 2]})
        assert result.expected_loss[:, 0].values == pytest.approx((p * harm).mean(("chain", "draw")).values)
        assert result.expected_loss[:, 1].values == pytest.approx([1, 2] * (1 - p.values).mean(axis=(0, 1)))


def test_rules_and_questions_use_the_paired_costs(p):
    loss = missing(1 + 200 * p[..., 0] ** 2)
    assert bd.decide(
        p, loss, rule=bd.bayes_rule(loss, class_prior="uniform"), assumed_prior="uniform"
    ).decision.values.tolist() == [1, 1]
    assert bd.decide(p, loss, capacity={1: 2}).decision.values.tolist() == [1, 1]
    assert bd.cost_range(p, loss, state=0, action=1).upper[0] == pytest.approx(3.836 / 0.8, rel=0.003)


def test_a_classifier_weighs_each_draw_by_the_row(rng, tmp_path):
    y = np.repeat([0, 1], 6)
    x = rng.normal(y)[:, None]
    clf = bd.BayesClassifier("gaussian", class_prior={0: 0.5, 1: 0.5}, random_state=0).fit(x, y)
    posterior = clf.posterior_.posterior.to_dataset()
    mean, variance = (posterior[name].squeeze() for name in ("mu", "covariance"))
    density = stats.norm.pdf(2.5, mean.sel(state=1), np.sqrt(variance.sel(state=1)))
    loss = missing(harm := mean.sel(state=1, drop=True) ** 2)
    result = clf.decide([[2.5]], loss=loss)
    given_the_row = result.expected_loss[0, 0] / result.probability[0, 1]
    assert given_the_row == pytest.approx(np.average(harm, weights=density))
    assert given_the_row > 1.1 * harm.mean()
    bd.bayes_rule(loss, class_prior="uniform").save(tmp_path / "rule.nc")
    assert bd.load(tmp_path / "rule.nc").loss == loss
    with pytest.raises(ValueError, match="do not pair up"):
        clf.decide([[2.5]], loss=missing(harm[..., ::2]))
    with pytest.raises(ValueError, match="do not pair up"):
        clf.decide([[2.5]], loss=missing(harm.assign_coords(draw=harm.draw + 1)))
    backwards = clf.set_params(loss=missing(posterior["mu"].sel(state=1).squeeze("feature")[:, ::-1] ** 2)).decide(
        [[2.5]]
    )
    xr.testing.assert_allclose(backwards, result)
    with pytest.warns(bd.Notice, match="has made new draws"):
        clf.fit(x, y)


def test_probabilities_without_draws_are_said_to_be_independent(p):
    with pytest.warns(bd.Notice, match="taken as independent"):
        result = bd.decide([0.2], missing(10 * p[..., 0]), interval=0.9)
    assert result.expected_loss[0, 0] == pytest.approx(0.4, rel=1e-3)


def test_draws_that_do_not_pair_are_refused(p):
    with pytest.raises(ValueError, match="do not pair up"):
        bd.decide(p[:, :250], missing(p[:, 250:, 0]))
    with pytest.raises(ValueError, match="by posterior draw and others by scenario"):
        missing(p[..., 0], xr.DataArray([1, 2], dims="scenario"))
    with pytest.raises(ValueError, match="label their draws differently"):
        missing(p[:, :250, 0], p[:, 250:, 0])
