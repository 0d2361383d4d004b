import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from notices import allow
from samples import CLINIC, blobs, fit, gaussian_trials
from scipy import optimize, stats

import bayes_decide as bd


def literal_minimax(likelihood, truth, costs, low=0.0, high=1.0):
    """A linear program over every Bayes rule of two states, enumerated one class prior at a time."""
    ties = {0.0, 1.0}
    for (l0, l1), row_costs in zip(likelihood, costs, strict=True):
        for a, b in itertools.combinations(range(row_costs.shape[1]), 2):
            u, v = l0 * (row_costs[0, a] - row_costs[0, b]), l1 * (row_costs[1, b] - row_costs[1, a])
            if u * v > 0:
                ties.add(round(u / (u + v), 10))
    ties = sorted(ties)
    risks = []
    # The trials' own class prior may fall on a tie, and the rule that breaks it is a Bayes rule too.
    for share in [0.0, 0.5, 1.0, *((a + b) / 2 for a, b in itertools.pairwise(ties))]:
        loss = np.array(
            [
                c[t, np.argmin((row * [1 - share, share]) @ c)]
                for row, t, c in zip(likelihood, truth, costs, strict=True)
            ]
        )
        risks.append([loss[truth == 0].mean(), loss[truth == 1].mean()])
    worst = np.array([[1 - low, low], [1 - high, high]]) @ np.transpose(risks)
    count = len(risks)
    return optimize.linprog(
        [*[0] * count, 1],
        np.column_stack([worst, [-1, -1]]),
        [0, 0],
        [[*[1] * count, 0]],
        [1],
        [*[(0, 1)] * count, (None, None)],
    ).fun


@given(st.integers(0, 10_000), st.integers(2, 4), st.booleans(), st.booleans())
@example(237, 4, True, False)
def test_two_states_equal_a_literal_program(seed, actions, per_row, ranged):
    rng = np.random.default_rng(seed)
    truth = np.arange(14) % 2
    likelihood = rng.integers(1, 4, (14, 2)) + 1.0 * np.eye(2)[truth]  # few values, so many ties
    costs = np.broadcast_to(rng.integers(-2, 9, (14 if per_row else 1, 2, actions)), (14, 2, actions))
    loss = bd.Loss.by_state(
        {s: {a: costs[:, s, a] if per_row else costs[0, s, a] for a in range(actions)} for s in (0, 1)}
    )
    trials = bd.Trials.from_log_likelihood(np.log(likelihood), truth, states=[0, 1])
    limits = (0.2, 0.45) if ranged else (0.0, 1.0)
    rule = bd.minimax(trials, loss, prior_range={1: limits})
    assert rule.risk == pytest.approx(literal_minimax(likelihood, truth, costs, *limits), abs=1e-8)
    simulated = replace(trials, kind="predictive")  # on these the rule is not cross-fitted
    np.testing.assert_allclose(bd.risk(simulated, loss, rule=rule, draws=2).state_risk, rule.state_risk, atol=1e-9)


def test_useless_scores_need_a_coin():
    trials = bd.Trials.from_proba(np.full((9, 3), 1 / 3), np.arange(9) % 3, states=range(3))
    loss = bd.Loss.zero_one(range(3))
    rule = bd.minimax(trials, loss)
    np.testing.assert_allclose(rule.state_risk, 2 / 3)
    many = np.full((6000, 3), 1 / 3)
    sampled = bd.decide(many, loss, states=range(3), rule=rule, random_state=0).decision
    np.testing.assert_allclose(np.bincount(sampled) / 6000, 1 / 3, atol=0.02)
    with pytest.warns(bd.Notice, match="random_state="):
        bd.decide(many, loss, states=range(3), rule=rule)


def test_known_answer_for_two_normals():
    cut = optimize.brentq(lambda c: stats.norm.sf(c) - 3 * stats.norm.cdf(c - 2), -3, 5)
    odds = stats.norm.pdf(cut) / (3 * stats.norm.pdf(cut - 2))
    rule = bd.minimax(gaussian_trials([0, 2], 200_000), bd.Loss.binary(positive=1, negative=0, miss=3))
    assert rule.risk == pytest.approx(stats.norm.sf(cut), abs=0.004)
    assert rule.least_favorable_prior.sel(state=1) == pytest.approx(odds / (1 + odds), abs=0.008)


@pytest.mark.parametrize("n", [6000, 60_000])
def test_predictive_trials_are_equalized_where_the_prior_is_positive(n):
    x, y = blobs((200, 150, 100, 100), features=2, seed=3, gap=1.0)
    x[y == 3] += 30  # too far to be worth guarding
    costs = [[0, 1, 2, 1, 0.9], [3, 0, 1, 1, 0.9], [1, 2, 0, 1, 0.9], [1, 1, 1, 0, 0.2]]
    loss = bd.Loss.from_matrix(costs, rows="state", states=range(4), actions=[0, 1, 2, 3, "refer"])
    clf = fit("gaussian", x, y)
    rule = bd.minimax(clf.predictive_trials(n), loss)
    guarded = rule.least_favorable_prior.values > 0
    assert guarded.tolist() == [True, True, True, False]
    np.testing.assert_allclose(rule.state_risk[guarded], rule.risk, atol=1e-7)
    fresh = bd.risk(clf.predictive_trials(100_000, random_state=5), loss, rule=rule)
    np.testing.assert_allclose(fresh.state_risk[guarded], rule.risk, atol=8 / np.sqrt(n))


@pytest.mark.parametrize("n", [900, 30_000])
def test_under_a_wrong_model_no_prior_on_a_grid_does_better(n):
    trials = gaussian_trials([0, 2.5, 3], n, spread=np.array([0.5, 2, 1]), believed=[0, 1, 4])
    costs = np.array([[0, 1, 2], [2, 0, 1], [3, 1, 0]])
    rule = bd.minimax(trials, bd.Loss.from_matrix(costs, rows="state", states=range(3)))
    likelihood, worst = np.exp(trials.log_likelihood.values), []
    for a, b in itertools.product(np.exp(np.linspace(-6, 6, 25)), repeat=2):
        loss = costs[trials.codes, ((likelihood * [1, a, b]) @ costs).argmin(axis=1)]
        worst.append((np.bincount(trials.codes, loss) / (n / 3)).max())
    assert rule.risk <= min(worst) + 0.2 / np.sqrt(n)


@allow(r"The rule randomizes on \d+ of 120 rows")
def test_a_rule_applies_alike_through_either_decide_and_in_any_order():
    x, y = blobs((80, 40), features=2, gap=0.8)
    clf = fit("gaussian", x, np.array(["well", "ill"])[y])
    rule = bd.minimax(clf.loo_trials(), CLINIC)
    ours = clf.decide(x, rule=rule)
    reversed_states = bd.decide(ours.probability.isel(state=[1, 0]), CLINIC, rule=rule)
    np.testing.assert_array_equal(reversed_states.action_probability, ours.action_probability)
    with pytest.raises(ValueError, match="fixes its own threshold"):
        clf.decide(x, rule=rule, class_prior="uniform")
    assert "least favorable prior" in repr(rule)
    with pytest.raises(ValueError, match="read-only"):
        rule.shares[0] = 0


def test_raw_scores_give_a_rule_for_raw_scores():
    score, truth = np.arange(10.0) * 100, np.array([0, 0, 0, 0, 1, 0, 1, 1, 1, 1])
    loss = bd.Loss.zero_one([0, 1])
    rule = bd.minimax(bd.Trials.from_score(score, truth), loss)
    assert rule.risk == pytest.approx(0.1)
    assert bd.decide([-50, 900], loss, rule=rule).decision.values.tolist() == [0, 1]
    with pytest.raises(ValueError, match="works on raw scores"):
        bd.risk(bd.Trials.from_proba(score / 1000, truth), loss, rule=rule)


def test_an_impossible_range_says_what_is_possible():
    with pytest.raises(ValueError, match="lows sum to 1.3"):
        bd.minimax(gaussian_trials([0, 1], 10), bd.Loss.zero_one([0, 1]), prior_range={0: (0.6, 1), 1: (0.7, 1)})


def test_empirical_rule_is_the_best_threshold():
    trials, loss = gaussian_trials([0, 1], 200, believed=[0, 3]), bd.Loss.binary(positive=1, negative=0, miss=3)
    assert bd.empirical_rule(trials, loss).risk == pytest.approx(bd.roc(trials).operating_point(loss).risk)
