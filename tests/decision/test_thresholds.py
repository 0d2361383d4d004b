import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import gaussian_trials

import bayes_decide as bd
from bayes_decide.decision.rule import action_probability
from bayes_decide.decision.thresholds import equivalent_costs, stretches, sure_threshold
from bayes_decide.evaluation.decided import DecidedTrials
from bayes_decide.report.sections.what_if import threshold_curve

LOSS = bd.Loss.by_action({"treat": {1: 0, 0: 4}, "test": {1: 1, 0: 1}, "wait": {1: 9, 0: 0}})
TWO = bd.Loss.binary(positive=1, negative=0, miss=3)


@given(st.integers(0, 10**6))
def test_stretches_are_where_each_action_is_cheapest(seed):
    costs = np.random.default_rng(seed).integers(-3, 6, (1, 2, 4)).astype(float)  # ties and twins are common
    lower, upper = (end[0] for end in stretches(costs, 1, 0))
    for p in np.linspace(0.00123, 0.99877, 100):
        assert np.flatnonzero((lower < p) & (p < upper)).tolist() == [
            ((1 - p) * costs[0, 0] + p * costs[0, 1]).argmin()
        ]


@given(st.integers(0, 10**6))
def test_a_sure_threshold_is_the_least_that_settles_the_action(seed):
    rng = np.random.default_rng(seed)
    costs = rng.random((1, 4, 3))
    action, rest = costs[0, 0].argmin(), np.vstack([np.eye(3), rng.dirichlet(np.ones(3), 50)])
    sure = sure_threshold(costs, 0, action)[0]

    def taken(p):
        return (np.column_stack([np.full(len(rest), p), (1 - p) * rest]) @ costs[0]).argmin(axis=1)

    assert (taken(sure + 1e-9) == action).all()
    assert sure == 0 or (taken(sure - 1e-9) != action).any()


@pytest.mark.parametrize(
    ("loss", "make"),
    [
        (LOSS, lambda _: bd.bayes_rule(LOSS, class_prior={0: 0.9, 1: 0.1})),
        (LOSS, lambda trials: bd.empirical_rule(trials, LOSS)),
        (LOSS, lambda _: bd.capacity_rule(LOSS, {"test": 7}, per="day")),
        (TWO, lambda trials: bd.neyman_pearson(trials, positive=0, false_alarm_rate=0.1)),
        (TWO, lambda _: bd.likelihood_ratio_test(TWO, threshold=2.5)),
    ],
)
@pytest.mark.parametrize("guessed", [False, True])
def test_equivalent_costs_make_the_rules_own_decisions(loss, make, guessed):
    trials = gaussian_trials([0, 1], 200)
    probability = trials.scores.probability()
    trials = bd.Trials.from_proba(probability[:, 1], trials.codes) if guessed else trials
    rule = make(trials)
    scores = trials.scores.with_columns(pd.DataFrame({"day": np.arange(len(trials)) % 3}))
    expected = (probability[..., None] * equivalent_costs(rule, scores, loss)).sum(axis=1)
    taken = action_probability(rule, scores, loss.actions).argmax(axis=1)
    np.testing.assert_allclose(expected[np.arange(len(taken)), taken], expected.min(axis=1), atol=1e-8)


def test_the_threshold_curve_is_the_mean_cost_of_each_threshold(rng):
    p, y, amount = rng.random(60).round(1), rng.integers(2, size=60), rng.random(60)
    loss = bd.Loss.by_action({"lend": {1: "3 * amount", 0: "-amount"}, "refuse": {1: 0, 0: 0}})
    weight = rng.random(60)
    trials = bd.Trials.from_proba(p, y, weights=weight, data=pd.DataFrame({"amount": amount}))
    curve = threshold_curve(DecidedTrials.of(trials, bd.Policy(loss)), 1, 1)
    by_hand = [np.average((p <= cut) * np.where(y, 3 * amount, -amount), weights=weight) for cut in curve.threshold]
    np.testing.assert_allclose(curve.risk, by_hand, atol=1e-12)
