"""What must not matter: an action that is never best, the units and the zero of the costs, and one extreme score."""

import itertools

import numpy as np
import pytest
import xarray as xr
from samples import gaussian_trials
from scipy import optimize, special, stats

import bayes_decide as bd

HUGE = [1e3, 1e9, 1e15]
UNITS = [(1e-9, 0), (1e9, 0), (1, 1e9), (1, -1e9), (1e-3, 7)]
"""Factors and offsets for all the costs."""
TWO = np.array([[0, 1], [3, 0.125]])
THREE = np.array([[0, 1, 2], [3, 0.125, 1], [4, 2, 0], [0.75, 0.75, 0.75]])
"""Costs by (action, state). They are exact in binary, so that an offset does not round them."""


def loss_of(costs):
    """Actions are numbered by their place, except that an extra one, listed first, is -1."""
    first = -1 if len(costs) == {2: 3, 3: 5}[costs.shape[1]] else 0
    return bd.Loss.by_action({first + place: dict(enumerate(row)) for place, row in enumerate(costs)})


def with_useless(costs, huge):
    """With a first action that is ruinous in state 0, and a little worse than action 1 in the others."""
    return np.vstack([np.append(huge, costs[1, 1:] + 0.0625), costs])


def changes(costs):
    """Losses that call for the same decisions, each with its factor and offset."""
    yield from ((loss_of(with_useless(costs, huge)), 1, 0) for huge in HUGE)
    yield from ((loss_of(costs * factor + offset), factor, offset) for factor, offset in UNITS)
    yield loss_of(with_useless(costs, 1e15) + 1e6), 1, 1e6


def rows(states, n=300):
    return gaussian_trials(np.arange(states) * 1.2, n, seed=3)


def normals(*distributions):
    return bd.BayesClassifier.from_distributions(dict(enumerate(distributions)), class_prior="uniform")


def check(answer, costs, tolerance=1e-6):
    """`answer` gives things that are free of units, things in the units of the costs, and differences of those."""
    base = answer(loss_of(costs))
    for loss, factor, offset in changes(costs):
        found = answer(loss)
        for kind, undo in {"same": (1, 0), "cost": (factor, offset), "gap": (factor, 0)}.items():
            for got, wanted in zip(found.get(kind, ()), base.get(kind, ()), strict=True):
                restored = (np.asarray(got, dtype=float) - undo[1]) / undo[0]
                np.testing.assert_allclose(restored, wanted, rtol=tolerance, atol=tolerance, err_msg=repr(loss))


@pytest.mark.parametrize("costs", [TWO, THREE], ids=["two", "three"])
class TestAnyNumberOfStates:
    def test_decisions(self, costs):
        states = costs.shape[1]
        many = np.random.default_rng(0).dirichlet(np.ones(states), 20_000)
        ties = [np.array(row) / 31 for row in itertools.product(range(32), repeat=states) if sum(row) == 31]
        p, mix = np.vstack([many, ties]), dict(enumerate(np.full(states, 1 / states)))

        def answer(loss):
            rules = [None, bd.bayes_rule(loss, class_prior=mix), bd.prior_rule(loss, class_prior=mix)]
            options = {"states": range(states), "assumed_prior": mix}
            rules.append(bd.most_probable_rule(loss))
            return {"same": [bd.decide(p, loss, rule=rule, **options).decision for rule in rules]}

        check(answer, costs)

    def test_the_chance_of_being_best(self, costs):
        drawn = np.random.default_rng(0).dirichlet(np.ones(costs.shape[1]), (1, 200, 50))
        p = xr.DataArray(drawn, {"state": range(costs.shape[1])}, ("chain", "draw", "obs", "state"))

        def answer(loss):
            result = bd.decide(p, loss, interval=0.9).sel(action=[0, 1])
            return {"same": [result.probability_best, result.unstable], "cost": [result.expected_loss_upper]}

        check(answer, costs)

    def test_sensitivity(self, costs):
        p = rows(costs.shape[1]).probability

        def answer(loss):
            prior = bd.class_prior_range(p, loss, state=1, assumed_prior="uniform")
            cost = bd.cost_range(p, loss, state=0, action=1)
            return {
                "same": [prior.decision, prior.lower, prior.upper],
                "cost": [cost.lower, cost.upper],
                "gap": [bd.value_of_perfect_information(p, loss)],
            }

        check(answer, costs)

    def test_risk_and_its_curve(self, costs):
        trials = rows(costs.shape[1])

        def answer(loss):
            result, curve = bd.risk(trials, loss), bd.risk_curve(trials, loss, positive=1)
            lost = bd.calibration(trials, loss, method="isotonic").risk_lost
            return {"cost": [result.risk, result.baseline, curve.risk, curve.least_risk, curve.baseline], "gap": [lost]}

        check(answer, costs)

    @pytest.mark.parametrize("fit", ["minimax", "in a range", "empirical"])
    def test_fitted_rules(self, costs, fit):
        trials = rows(costs.shape[1], 90)

        def answer(loss):
            if fit == "empirical":
                rule = bd.empirical_rule(trials, loss)
            else:
                rule = bd.minimax(trials, loss, prior_range=None if fit == "minimax" else {0: (0.05, 0.2)})
            chances = bd.decide(trials.probability, loss, rule=rule, random_state=0).action_probability
            return {"same": [chances.sel(action=[0, 1])], "cost": [rule.risk, rule.state_risk]}

        check(answer, costs)

    @pytest.mark.parametrize("n", [200, 2000])
    def test_capacity(self, costs, n):
        # Under limits a poor action is of use for rows that can hardly be in its ruinous state, so there are none.
        p = 0.9 * rows(costs.shape[1], n).probability + 0.1 / costs.shape[1]
        limits = {0: n // 5} if costs is TWO else {0: n // 20, 1: n // 20, 3: n // 10}

        def answer(loss):
            result = bd.decide(p, loss, capacity=limits)
            return {"same": [result.decision], "gap": [result.shadow_price.sel(action=list(limits))]}

        check(answer, costs)

    def test_exact_answers(self, costs):
        clf = normals(*(stats.norm(1.5 * state, 1 + state / 4) for state in range(costs.shape[1])))

        def answer(loss):
            cuts = clf.thresholds(loss)
            return {"same": [cuts.threshold, cuts.below, cuts.above], "cost": [clf.exact_risk(loss).state_risk]}

        check(answer, costs)

    def test_the_value_of_a_feature(self, costs):
        clf = normals(*(stats.multivariate_normal([state, state / 2]) for state in range(costs.shape[1])))
        x = np.column_stack([np.linspace(-2, 3, 6), np.full(6, np.nan)])
        check(lambda loss: {"gap": [clf.value_of_information(x, loss).value[:, 1]]}, costs)


def test_one_threshold():
    trials = rows(2, 3000)
    raw = bd.Trials.from_score(special.logit(trials.probability.values[:, 1]), trials.codes)
    curve = bd.roc(trials)

    def answer(loss):
        point, test = curve.operating_point(loss), bd.likelihood_ratio_test(loss, class_prior="uniform")
        return {"same": [point.threshold, test.cut], "cost": [point.risk, bd.empirical_rule(raw, loss).risk]}

    check(answer, TWO)


def test_exact_minimax_and_the_boundary():
    clf = normals(stats.multivariate_normal([0, 0]), stats.multivariate_normal([1, 1]))
    check(lambda loss: {"cost": [clf.exact_minimax(loss).state_risk], "same": [clf.boundary(loss).w0]}, TWO)


def test_decisions_from_samples():
    draws, grid = np.random.default_rng(0).normal(5, 1, (200, 20)), np.linspace(3, 7, 81).tolist()

    def decision(factor=1, offset=0, huge=None):
        def loss(state, action):
            return huge if action == 0 else factor * abs(state - action) + offset

        return bd.decide_samples(draws, loss, actions=[0, *grid] if huge else grid).decision.values.tolist()

    # Any point between the two middle draws is a median, so there are ties, which go to the first.
    totals = np.abs(draws[..., None] - grid).sum(axis=0)
    assert decision() == [grid[place] for place in (totals < totals.min(axis=1, keepdims=True) + 1e-9).argmax(axis=1)]
    assert all(decision(huge=huge) == decision() for huge in HUGE)
    assert all(decision(*units) == decision() for units in UNITS)


def test_gains_and_losses_that_cancel_are_a_tie():
    for factor in (1e-9, 1, 7, 1e9):
        for actions in ([0, 1], [1, 0], [0, -1], [-1, 0]):
            result = bd.decide_samples(factor * np.array([0.1, 0.2, -0.3]), np.multiply, actions=actions)
            assert result.decision == actions[0]


def test_a_huge_gain_that_is_out_of_reach_changes_no_decision():
    p = np.linspace(0.01, 0.99, 99)
    gamble = loss_of(np.vstack([[1e15, -1e12], TWO]))
    assert (bd.decide(p, gamble).decision == bd.decide(p, loss_of(TWO)).decision).all()


def brute_force(trials, costs):
    """The least worst risk and the least mean risk, over every threshold between two actions and their mixtures."""
    p, truth = trials.probability.values[:, 1], trials.codes
    paid = [costs[(p > cut).astype(int), truth] for cut in [-1, *p]]
    risks = np.array([[loss[truth == state].mean() for state in (0, 1)] for loss in paid])
    gap = risks[:, 0] - risks[:, 1]
    low, high = risks[gap <= 0], risks[gap > 0]
    below, above = -gap[gap <= 0, None], gap[gap > 0]
    mixed = (low[:, [1]] * above + high[:, 1] * below) / (above + below)
    return min(risks.max(axis=1).min(), mixed.min()), risks.mean(axis=1).min()


@pytest.mark.parametrize("huge", [*HUGE, 1e100])
class TestACostThatIsAlmostNeverWorthPaying:
    def test_an_action_that_suits_only_certainty(self, huge):
        trials, loss = rows(2), loss_of(np.vstack([[huge, 0], TWO]))
        worst, mean = brute_force(trials, TWO)
        assert worst - 0.01 < bd.minimax(trials, loss).risk <= worst + 1e-9
        assert mean - 0.01 < bd.empirical_rule(trials, loss).risk <= mean + 1e-9
        assert bd.risk_curve(trials, loss, class_priors=0.5).least_risk <= mean + 1e-9

    def test_among_three_states(self, huge):
        trials, loss = rows(3, 90), loss_of(np.vstack([[huge, 0, 1], THREE]))
        for fit in (bd.minimax, bd.empirical_rule):
            assert fit(trials, loss).risk <= fit(trials, loss_of(THREE)).risk + 1e-9

    def test_a_mistake_that_is_ruled_out(self, huge):
        trials, costs = rows(2), np.array([[0, 1], [huge, 0]])
        worst, mean = brute_force(trials, costs)
        assert bd.minimax(trials, loss_of(costs)).risk == pytest.approx(worst, rel=1e-6)
        assert bd.empirical_rule(trials, loss_of(costs)).risk == pytest.approx(mean)
        assert bd.roc(trials).operating_point(loss_of(costs)).risk == pytest.approx(mean)


@pytest.mark.parametrize("huge", HUGE)
@pytest.mark.parametrize("features", [1, 2])
@pytest.mark.parametrize("gap", [-8, 8])
def test_exact_risks_keep_their_digits_in_the_far_tail(huge, features, gap):
    center = np.eye(features)[0] * gap
    states = [stats.norm(0), stats.norm(gap)] if features == 1 else map(stats.multivariate_normal, [0 * center, center])
    clf, loss = normals(*states), loss_of(np.array([[0, 1], [huge, 0]]))

    def state_risk(cut):
        return np.array([huge * special.ndtr(-cut), special.ndtr(cut - 8)])

    np.testing.assert_allclose(clf.exact_risk(loss).state_risk, state_risk(4 + np.log(huge) / 8), rtol=1e-5)
    equalizer = optimize.brentq(lambda cut: np.diff(state_risk(cut))[0], 0, 20)
    np.testing.assert_allclose(clf.exact_minimax(loss).state_risk, state_risk(equalizer), rtol=1e-5)


@pytest.mark.parametrize("method", ["logistic", "temperature", "isotonic"])
@pytest.mark.parametrize("right", [True, False], ids=["right", "wrong"])
class TestOneExtremeScore:
    @pytest.mark.parametrize("extreme", [99999, -1e12, 1e300])
    def test_raw_scores(self, method, right, extreme):
        truth = np.arange(200) % 2
        score = 2 * (np.random.default_rng(0).standard_normal(200) + 2 * truth - 1)
        spoiled = bd.Trials.from_score(np.append(score, extreme), np.append(truth, int((extreme > 0) == right)))
        clean, found = (
            bd.calibrate(trials, method=method, folds=2)([-4, -1, 0, 1, 4])
            for trials in (bd.Trials.from_score(score, truth), spoiled)
        )
        # An isotonic map counts a wrong row like any other, in the step at that end.
        assert abs(found - clean).max() < (0.04 if method == "isotonic" and not right else 0.01)
        assert found[0, 1] < 0.1 < 0.9 < found[-1, 1]

    @pytest.mark.parametrize("states", [2, 4])
    @pytest.mark.parametrize("zeros", [False, True])
    def test_probabilities(self, method, right, states, zeros):
        trials = rows(states, 300 * states)
        with np.errstate(divide="ignore"):
            table = np.log(trials.probability.values.round(1 if zeros else 300))

        def calibrated(depth=None):
            scores, truth = table, trials.codes
            if depth is not None:
                scores = np.vstack([table, np.append(0, np.full(states - 1, -depth))])
                truth = np.append(truth, 0 if right else 1)
            fitted = bd.Trials.from_log_likelihood(scores, truth, states=range(states))
            return bd.calibrate(fitted, method=method, folds=2)(special.softmax(table, axis=1), states=range(states))

        # The end steps of an isotonic map hold few rows, so any new row there moves them. Its distance must not.
        assert abs(calibrated(1e7) - calibrated(30 if method == "isotonic" else None)).max() < 0.01


def test_a_cluster_of_extreme_scores_that_are_right():
    truth = np.arange(400) % 2
    score = 2 * (np.random.default_rng(0).standard_normal(400) + 2 * truth - 1)
    spoiled = bd.Trials.from_score(np.append(score, [99999] * 30), np.append(truth, [1] * 30))
    assert (
        abs(bd.calibrate(spoiled)([-4, 0, 4]) - bd.calibrate(bd.Trials.from_score(score, truth))([-4, 0, 4])).max()
        < 0.01
    )


def test_far_scores_are_kept_if_they_are_all_that_tells_the_states_apart():
    rng, truth = np.random.default_rng(0), np.arange(1000) % 2
    score = np.append(np.where(np.arange(100) < 80, 5, -5) * (2 * truth[:100] - 1), rng.normal(0, 1e-6, 900))
    assert bd.calibrate(bd.Trials.from_score(score, truth))([5])[0, 1] == pytest.approx(0.8, abs=0.01)
