import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, fit, gaussian_trials
from scipy import optimize, stats

import bayes_decide as bd

MISS = bd.Loss.binary(positive=1, negative=0, miss=4, false_alarm=1)
RARE = {0: 0.8, 1: 0.2}


def test_the_likelihood_ratio_test_is_the_bayes_rule():
    trials, test = gaussian_trials([0, 1], 500), bd.likelihood_ratio_test(MISS, class_prior={0: 0.9, 1: 0.1})
    assert (test.threshold, test.probability_threshold) == pytest.approx((9 / 4, 0.2))
    expected = bd.risk(trials, MISS, class_prior={0: 0.9, 1: 0.1}).rate
    for rule in (
        test,
        bd.bayes_rule(MISS, class_prior={0: 0.9, 1: 0.1}),
        bd.likelihood_ratio_test(MISS, threshold=2.25),
    ):
        np.testing.assert_allclose(bd.risk(trials, MISS, rule=rule).rate, expected)
    assert "above 2.25" in repr(test)


def test_the_prior_rule_ignores_the_features():
    rule = bd.prior_rule(MISS, class_prior={0: 0.7, 1: 0.3})
    assert bd.decide([0.0, 1.0], MISS, rule=rule).decision.values.tolist() == [1, 1]
    assert "always 1" in repr(rule)


def test_a_rule_needs_the_prior_that_the_probabilities_assumed():
    with pytest.raises(ValueError, match="assumed_prior="):
        bd.decide([0.5], MISS, rule=bd.bayes_rule(MISS, class_prior=RARE))


class TestNeymanPearson:
    TWENTY = bd.Trials.from_score([*range(1, 21), 30], [0] * 20 + [1])

    def test_too_few_negatives_for_a_guarantee(self):
        with pytest.raises(ValueError, match="needs 59 separate negatives, and there are 20"):
            bd.neyman_pearson(self.TWENTY, false_alarm_rate=0.05, confidence=0.95)

    def test_without_a_guarantee(self):
        with pytest.warns(bd.Notice, match="in the sample only; up to 9.5% is expected on new rows"):
            rule = bd.neyman_pearson(self.TWENTY, false_alarm_rate=0.05)
        assert (rule.threshold, rule.false_alarm_rate, rule.hit_rate) == (19, 0.05, 1)
        assert bd.decide([19, 19.01], MISS, rule=rule).decision.values.tolist() == [0, 1]

    def test_the_guarantee_holds_and_the_plain_rule_breaks_it(self, rng):
        violations = {0.9: [], None: []}
        for _ in range(400):
            trials = bd.Trials.from_score(rng.exponential(size=151), [0] * 150 + [1])
            for confidence, found in violations.items():
                found.append(
                    np.exp(-bd.neyman_pearson(trials, false_alarm_rate=0.1, confidence=confidence).threshold) > 0.1
                )
        assert 0.02 < np.mean(violations[0.9]) < 0.1 + 2 * np.sqrt(0.09 / 400)
        assert np.mean(violations[None]) > 0.4

    def test_ties_are_safe_unless_randomized(self):
        trials = bd.Trials.from_proba([0.1] * 6 + [0.6] * 4 + [0.6, 0.9], [0] * 10 + [1, 1])
        with pytest.warns(bd.Notice, match="20% false alarms holds in the sample only"):
            plain, mixed = (bd.neyman_pearson(trials, false_alarm_rate=0.2, randomize=r) for r in (False, True))
        assert (plain.false_alarm_rate, plain.hit_rate) == (0, 0.5)
        assert (mixed.false_alarm_rate, mixed.hit_rate) == pytest.approx((0.2, 0.75))

    def test_it_applies_through_the_classifier_with_named_actions(self):
        clf = bd.BayesClassifier.from_distributions({"No": stats.norm(0), "Yes": stats.norm(2)}, random_state=0)
        rule = bd.neyman_pearson(
            clf.predictive_trials(), positive="No", false_alarm_rate=0.05, actions={"No": "free", "Yes": "hold"}
        )
        loss = bd.Loss.by_action({"hold": {"No": 1, "Yes": 0}, "free": {"No": 0, "Yes": 1}})
        assert clf.thresholds(loss, rule=rule).threshold.item() == pytest.approx(stats.norm(2).ppf(0.05), abs=0.03)
        assert clf.decide([-1, 1], loss, rule=rule).decision.values.tolist() == ["free", "hold"]

    def test_the_guarantee_counts_one_negative_of_each_group(self):
        trials = fit("lda", *blobs((90, 90)), groups=np.arange(180) // 2).loo_trials()
        with pytest.raises(ValueError, match="needs 59 separate negatives, and there are 45"):
            bd.neyman_pearson(trials, false_alarm_rate=0.05, confidence=0.95)


def literal_capacity(cost, limits):
    rows, actions = cost.shape
    from scipy import sparse

    taken = sparse.kron(np.ones((1, rows)), sparse.eye(actions)).tocsr()[list(limits)]
    each_once = sparse.kron(sparse.eye(rows), np.ones((1, actions)))
    return optimize.linprog(cost.ravel(), taken, list(limits.values()), each_once, np.ones(rows)).fun


def capacity_problem(seed, rows, ties):
    rng = np.random.default_rng(seed)
    probability = rng.integers(1, 4, (rows, 3)) if ties else rng.dirichlet(np.ones(3), rows)
    loss = bd.Loss.from_matrix(rng.integers(0, 9, (3, 4)), rows="state", states=range(3), actions=range(4))
    limits = {int(a): int(rng.integers(rows // 3)) for a in rng.choice(4, rng.integers(1, 4), replace=False)}
    return probability / probability.sum(axis=1, keepdims=True), loss, limits


def check_capacity(probability, loss, limits):
    result = bd.decide(probability, loss, states=range(3), capacity=limits)
    cost, best = result.expected_loss.values, literal_capacity(result.expected_loss.values, limits)
    assert cost[np.arange(len(cost)), result.decision].sum() == pytest.approx(best, abs=1e-7)
    for action, limit in limits.items():
        assert (result.decision == action).sum() <= limit
        assert result.shadow_price[action] == pytest.approx(
            best - literal_capacity(cost, limits | {action: limit + 1}), abs=1e-6
        )


class TestCapacity:
    FRAUD = bd.Loss.by_action({"pass": {"fraud": "amount", "ok": 0}, "check": {"fraud": 5, "ok": 5}})

    @given(st.integers(0, 10_000), st.booleans())
    def test_small_problems_equal_a_literal_program(self, seed, ties):
        check_capacity(*capacity_problem(seed, 24, ties))

    @pytest.mark.parametrize(("seed", "ties"), [(0, False), (2, False), (0, True), (5, True)])
    def test_screened_problems_do_too(self, seed, ties):
        check_capacity(*capacity_problem(seed, 4000, ties))

    def test_the_least_probable_fraud_is_checked(self):
        result = bd.decide(
            [0.9, 0.6, 0.3], self.FRAUD, positive="fraud", data={"amount": [10, 100, 1000]}, capacity={"check": 1}
        )
        assert result.decision.values.tolist() == ["pass", "pass", "check"]
        assert result.shadow_price.sel(action="check") == pytest.approx(55)

    def test_limits_for_each_day_and_their_backtest(self):
        data = pd.DataFrame({"amount": [10, 100, 1000, 50], "day": ["mon", "tue", "mon", "tue"]})
        p, truth = [0.9, 0.6, 0.3, 0.5], ["fraud", "fraud", "ok", "fraud"]
        result = bd.decide(
            p, self.FRAUD, positive="fraud", data=data, capacity={"check": {"mon": 1, "tue": 2}}, per="day"
        )
        assert result.decision.values.tolist() == ["pass", "check", "check", "check"]
        np.testing.assert_allclose(result.shadow_price.sel(action="check"), [4, 0])
        trials = bd.Trials.from_proba(p, truth, positive="fraud", data=data)
        assert bd.risk(trials, self.FRAUD, capacity={"check": 1}, per="day").risk == pytest.approx(
            (10 + 5 + 5 + 50) / 4
        )

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"capacity": {0: 1, 1: 1}}, "2 places for 3 rows. Raise them by 1"),
            ({"capacity": {1: 0.1}}, "whole number"),
            ({"capacity": {"1": 1}}, "no action '1'"),
            ({"capacity": {1: 1}, "rule": bd.prior_rule(MISS, class_prior=RARE)}, "not both"),
        ],
    )
    def test_bad_limits(self, options, message):
        with pytest.raises(ValueError, match=message):
            bd.decide([0.1, 0.5, 0.9], MISS, **options)


def test_the_baseline_respects_the_capacity():
    trials, loss = bd.Trials.from_proba([0.1, 0.5, 0.5, 0.9], [0, 0, 1, 1]), bd.Loss.zero_one([0, 1], reject=0.1)
    assert [bd.risk(trials, loss, capacity={"reject": room}).baseline for room in (1, 4)] == [0.5, 0.1]


@pytest.mark.parametrize("negatives", [59, 92, 93, 500])
def test_the_guaranteed_threshold_is_the_lowest_that_the_order_statistic_allows(negatives):
    trials = bd.Trials.from_score(np.arange(negatives + 1.0), [0] * negatives + [1])
    rank = int(bd.neyman_pearson(trials, false_alarm_rate=0.05, confidence=0.95).threshold) + 1
    sure = [stats.beta(negatives - order + 1, order).cdf(0.05) for order in (rank, rank - 1)]
    assert sure[0] >= 0.95 > sure[1]


def test_a_rule_on_raw_scores_does_not_ignore_a_class_prior(rng):
    truth = np.arange(200) % 2
    rule = bd.empirical_rule(bd.Trials.from_score(rng.normal(truth), truth), MISS)
    with pytest.raises(ValueError, match="raw scores.*class_prior= cannot move.*bd.calibrate"):
        bd.decide([-3.0, 3.0], MISS, rule=rule, assumed_prior="uniform", class_prior=RARE)
    with pytest.warns(bd.Notice, match="assumed_prior= has no effect"):
        assert bd.decide([-3.0, 3.0], MISS, rule=rule, assumed_prior=RARE).decision.values.tolist() == [0, 1]


@pytest.mark.parametrize("positive", [None, 1, True])
def test_zero_and_one_need_no_naming_to_estimate_a_class_prior(positive):
    found = bd.estimate_class_prior([0.9, 0.9, 0.1], assumed_prior="uniform", positive=positive)
    assert found[1] == pytest.approx(bd.estimate_class_prior([0.9, 0.9, 0.1], assumed_prior={0: 0.5, 1: 0.5})[1])
