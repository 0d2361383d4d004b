"""Learning from feedback, against worlds whose every action's outcome is known."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from notices import allow, allow_saved_rows, allow_scoring_training_rows
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.base import clone

import bayes_decide as bd
from bayes_decide.evaluation.feedback import DoublyRobust

LOSS = bd.Loss.by_action({"wait": {"stay": 0, "leave": "worth"}, "call": {"stay": 8, "leave": "worth + 8"}})
COSTS = bd.Loss.by_action({"wait": "state", "call": "0.3 + state"})
LENDING = bd.Loss.by_action({"refuse": {"good": 0, "bad": 0}, "lend": {"good": -3, "bad": 7}})


class Customers:
    """The unhappy leave whatever is done, and were called most. A call keeps the new ones."""

    def __init__(self, rows=3000, seed=0, lean=1.0):
        rng = np.random.default_rng(seed)
        unhappy, plan = rng.normal(size=rows), rng.choice(["new", "old", "gift"], rows)
        noise = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows))
        self.X = pd.DataFrame({"unhappy": unhappy, "plan": plan, "noise": noise, "worth": rng.uniform(80, 120, rows)})
        self.level = unhappy[:, None] - 0.3 - np.outer(plan == "new", [0, 1.5])
        chance = expit(lean * unhappy)
        self.called = rng.random(rows) < chance
        self.action, self.propensity = np.where(self.called, "call", "wait"), np.where(self.called, chance, 1 - chance)
        own = self.level[np.arange(rows), 1 * self.called]
        self.outcome, self.amount = np.where(rng.random(rows) < expit(own), "leave", "stay"), rng.normal(own)
        self.true_loss = expit(self.level) * self.X[["worth"]].to_numpy() + [0, 8]

    def cost(self, decision):
        return self.true_loss[np.arange(len(self.X)), 1 * (np.asarray(decision) == "call")].mean()

    def fit(self, **options):
        return bd.BayesBandit(loss=LOSS, random_state=0).fit(self.X, self.outcome, action=self.action, **options)


PAST, NEW = Customers(), Customers(20_000, 1)


@pytest.fixture(scope="module")
def bandit():
    return PAST.fit()


def loans(rows, seed, slant=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"score": rng.normal(size=rows), "debt": rng.normal(size=rows)})
    action = np.where(X["score"] + slant * X["debt"] > -0.3, "lend", "refuse")
    state = np.where(rng.random(rows) < expit(1.5 * X["debt"] - 0.5 * X["score"] - 1.5), "bad", "good")
    return X, np.where(action == "lend", state, None), action


def test_it_calls_those_whom_a_call_keeps_and_its_promise_holds(bandit):
    decision, best = bandit.predict(NEW.X), NEW.true_loss.min(axis=1).mean()
    assert NEW.cost(decision) - best < 0.1 * (NEW.true_loss.mean() - best)
    result, paid = bd.risk(bandit.loo_trials(), LOSS, interval=0.99), PAST.X["worth"] * (PAST.outcome == "leave")
    assert result.risk_lower < NEW.cost(decision) < result.risk_upper
    assert result.baseline_lower < NEW.cost([result.baseline_action.item()]) < result.baseline_upper
    assert result.logged_risk == pytest.approx((paid + 8 * PAST.called).mean())
    assert result.logged_saving == pytest.approx(result.logged_risk - result.risk)
    assert result.saving_lower > 0


def test_the_weights_mend_a_wrong_model_of_the_outcome():
    """Compared plainly, those who were called leave far more often."""

    def ignores_the_columns(x, action, outcome):
        pm.Bernoulli("left", logit_p=pm.Normal("rate", 0, 2, dims="action")[action], observed=outcome)

    loss = bd.Loss.by_action({"wait": {"stay": 0, "leave": 1}, "call": {"stay": 0, "leave": 1}})
    X = PAST.X[["unhappy"]]
    bandit = bd.BayesBandit(ignores_the_columns, loss=loss, random_state=0).fit(X, PAST.outcome, action=PAST.action)
    result = bd.risk(bandit.loo_trials(), loss)
    assert set(bandit.predict(X)) == {"wait"}
    assert result.baseline_action == "call"
    assert [result.risk, result.baseline] == pytest.approx(expit(PAST.level).mean(axis=0), abs=0.03)


def test_given_propensities_allow_for_a_cause_that_the_columns_lack():
    X = PAST.X.drop(columns="unhappy")
    bandit = bd.BayesBandit(loss=LOSS).fit(X, PAST.outcome, action=PAST.action, propensity=PAST.propensity)
    for action in LOSS.actions:
        judged = bd.risk(bandit.loo_trials(), LOSS, decision=[action] * len(X))
        assert judged.risk == pytest.approx(PAST.cost([action]), abs=3)


def test_the_shared_evaluation_serves_it(bandit):
    trials = bandit.loo_trials()
    whole, by_plan = bd.risk(trials, LOSS), bd.risk(trials, LOSS, by="plan")
    assert by_plan.risk.weighted(by_plan.rows.sum("action")).mean() == pytest.approx(whole.risk)
    assert by_plan.action_share.sel(action="call").idxmax() == "new"
    assert bd.risk(trials, LOSS, against=PAST.action).saving == pytest.approx(whole.logged_saving)
    assert bd.risk(trials, LOSS, decision=PAST.action).risk == pytest.approx(whole.logged_risk)
    limited = bd.risk(trials, LOSS, capacity={"call": 300})
    assert (limited.rows.sel(action="call"), limited.baseline_action) == (pytest.approx(300), "wait")
    assert limited.saving == pytest.approx(bd.saving_curve(trials, LOSS).saving.sel(share=0.1))
    decided = bandit.decide(NEW.X, capacity={"call": 2000})
    assert (decided.decision == "call").sum() == 2000
    assert limited.risk_lower < NEW.cost(decided.decision) < limited.risk_upper
    with pytest.raises(bd.NotSupportedError, match="action changed the outcome"):
        bd.roc(trials)
    with pytest.raises(ValueError, match="does not change"):
        bd.risk(trials, LOSS, rule="minimax")


def test_ranking_by_risk_saves_less(bandit):
    curve = bd.saving_curve(bandit.loo_trials(), LOSS)
    assert curve.default == "wait"
    assert curve.saving_by_risk.sel(share=0.3, method="nearest") < curve.saving_lower.sel(share=0.3, method="nearest")
    assert bd.plot_curve(curve).get_xlabel() == "Share of cases acted on"


def test_bandits_compare_by_their_risks(bandit):
    blind = bd.BayesBandit(loss=LOSS).fit(PAST.X.drop(columns="plan"), PAST.outcome, action=PAST.action)
    table = bd.compare({"blind": blind, "full": bandit})
    assert table.index[0] == "full"
    assert table.loo_risk["full"] == pytest.approx(bd.risk(bandit.loo_trials(), LOSS).risk)
    with pytest.warns(bd.Notice, match="among the training rows"):
        assert bd.risk(bandit.loo_trials(), LOSS, against=blind).saving_lower > 0


def test_a_backtest_decides_each_period_from_the_earlier_ones():
    month = np.arange(len(PAST.X)) // 1000
    result = bd.backtest(bd.BayesBandit(loss=LOSS), PAST.X, PAST.outcome, action=PAST.action, time=month, interval=0.99)
    paid = PAST.X["worth"] * (PAST.outcome == "leave") + 8 * PAST.called
    np.testing.assert_allclose(result.logged_risk, paid.groupby(month).mean()[1:])
    assert result.overall_risk_lower < NEW.true_loss.min(axis=1).mean() < result.overall_risk_upper


def test_new_rows_are_judged_under_the_way_that_they_were_decided(bandit):
    later = Customers(6000, 2, lean=-1.0)
    result = bd.risk(bandit.trials(later.X, later.outcome, action=later.action), LOSS, interval=0.99)
    assert result.risk_lower < later.cost(bandit.predict(later.X)) < result.risk_upper


@allow_scoring_training_rows
def test_training_rows_are_scored_as_left_out(bandit):
    again = bandit.trials(PAST.X, PAST.outcome, action=PAST.action)
    np.testing.assert_allclose(again.scores.by_action.mean, bandit.loo_trials().scores.by_action.mean)


def test_monitoring_sees_outcomes_that_turn_worse(bandit):
    X, rng = NEW.X[:1500], np.random.default_rng(0)
    action = np.where(rng.random(len(X)) < 0.03, "call", bandit.predict(X))
    chance = expit(NEW.level[np.arange(len(X)), 1 * (action == "call")])
    same, worse = (
        bandit.monitor(X, np.where(rng.random(len(X)) < chance + rise, "leave", "stay"), action=action)
        for rise in (0, 0.15)
    )
    assert (same.cost_alarm, worse.cost_alarm) == (False, True)
    assert worse.excess_risk == pytest.approx(15, abs=5)
    assert bandit.monitor(X.assign(unhappy=X["unhappy"] + 1)).alarm.to_series().idxmax() == "unhappy"


def test_reasons_name_what_changes_the_effect(bandit):
    why, decided = bandit.explain(NEW.X[:100]), bandit.decide(NEW.X[:100])
    np.testing.assert_allclose(why.saving, np.ptp(decided.expected_loss.values, axis=1))
    assert (why.reasons.sel(rank=1) == "plan").mean() > 0.8
    assert np.ptp(why.baseline.values[why.decision == "call"]) < 0.5 * why.saving.mean()


def test_intervals_on_expected_losses_cover(bandit):
    decided, truth = bandit.decide(NEW.X[:3000], interval=0.9), NEW.true_loss[:3000]
    assert ((decided.expected_loss_lower < truth) & (truth < decided.expected_loss_upper)).mean() > 0.85
    assert (decided.expected_loss_upper - decided.expected_loss_lower).mean() < 20
    np.testing.assert_allclose(decided.probability_best.sum("action"), 1)
    assert "p_call_leave" in bd.to_frame(decided)


def test_the_order_of_rows_columns_and_labels_and_the_units_do_not_matter():
    X, order = PAST.X[:800], np.random.default_rng(0).permutation(800)
    first = bd.BayesBandit(loss=COSTS).fit(X, PAST.amount[:800], action=PAST.action[:800]).decide(X)
    other = X.assign(unhappy=5 - 100 * X["unhappy"]).iloc[:, ::-1]
    loss = bd.Loss.by_action({"call": "0.3 + state", "wait": "state"})
    second = bd.BayesBandit(loss=loss).fit(other.iloc[order], PAST.amount[order], action=PAST.action[order])
    np.testing.assert_allclose(
        second.decide(other).expected_loss.sel(action=first.action), first.expected_loss, atol=1e-6
    )


def test_an_amount_takes_a_loss_that_is_not_linear():
    """Insurance leaves the mean alone, and narrows the spread."""
    rng = np.random.default_rng(0)
    X, insured = rng.normal(size=(6000, 2)), rng.random(6000) < 0.5
    loss = bd.Loss.by_action({False: "max(state, 0)", True: "0.2 + max(state, 0)"})
    bandit = bd.BayesBandit(loss=loss).fit(X, rng.normal(0, np.where(insured, 0.5, 2)), action=insured)
    assert bandit.predict(X[:50]).all()
    assert bd.risk(bandit.loo_trials(), loss).risk == pytest.approx(0.2 + 0.5 / np.sqrt(2 * np.pi), abs=0.02)


def test_mostly_zero_amounts_three_classes_and_three_actions():
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=6000), rng.integers(3, size=6000)
    is_right = action == np.digitize(x, [-0.5, 0.5])
    spent = (rng.random(6000) < 0.1 + 0.3 * is_right) * rng.gamma(2, 20, 6000)
    grade = np.where(rng.random(6000) < 0.4 * is_right, "good", rng.choice(["good", "fair", "poor"], 6000))
    for outcome, cost in ((spent, "-state"), (grade, {"good": 0, "fair": 1, "poor": 3})):
        bandit = bd.BayesBandit(loss=bd.Loss.by_action(dict.fromkeys(range(3), cost))).fit(
            x[:, None], outcome, action=action
        )
        assert bandit.predict([[-1.2], [0], [1.2]]).tolist() == [0, 1, 2]


def test_few_patterns_of_columns_are_not_taken_for_copies():
    X = PAST.X[["plan"]].assign(worth=100)
    bandit = bd.BayesBandit(loss=LOSS).fit(X, PAST.outcome, action=PAST.action, propensity=PAST.propensity)
    assert bandit.loo_trials().groups is None


@pytest.mark.parametrize("slant", [0, 0.7])
def test_lending_promises_nothing_of_those_who_were_always_refused(slant):
    X, outcome, action = loans(4000, 0, slant)
    bandit = bd.BayesBandit(loss=LENDING).fit(X, outcome, action=action)
    fresh, _, would = loans(5000, 1, slant)
    decided, far = bandit.decide(fresh), (fresh["score"] + slant * fresh["debt"] < -0.6).to_numpy()
    assert not decided.supported.sel(action="lend")[far].any()
    assert decided.expected_loss.sel(action="lend")[far].isnull().all()
    assert set(decided.decision.values[far]) == {"refuse"}
    assert decided.supported.sel(action="lend")[would == "lend"].mean() > 0.97
    result = bd.risk(bandit.loo_trials(), LENDING, interval=0.99)
    bad = expit(1.5 * fresh["debt"] - 0.5 * fresh["score"] - 1.5)
    assert result.risk_lower < np.mean((decided.decision.values == "lend") * (10 * bad - 3)) < result.risk_upper
    assert result.unsupported.sel(action="lend") == pytest.approx(np.mean(action == "refuse"), abs=0.05)
    assert (bandit.decide(fresh, explore=True, random_state=0).decision[far] == "lend").mean() > 0.08
    with pytest.warns(bd.Notice, match="count as what was done"):
        assert bd.risk(bandit.loo_trials(), LENDING, decision=["lend"] * len(X)).unjudged > 0.3
    with pytest.raises(ValueError, match="only actions that no case like it ever got"):
        bandit.decide(fresh, capacity={"refuse": 10})


def test_loans_alone_get_a_notice():
    X, outcome, action = loans(1000, 0)
    with pytest.warns(bd.Notice, match="No row got 'refuse'"):
        bandit = bd.BayesBandit(loss=LENDING).fit(
            X[action == "lend"], outcome[action == "lend"], action=action[action == "lend"]
        )
    assert bandit.predict(pd.DataFrame({"score": [1, 1], "debt": [-1, 2]})).tolist() == ["lend", "refuse"]


@pytest.mark.parametrize(
    "rule",
    [
        lambda X: X["unhappy"] > 0.2,
        lambda X: X["plan"] == "old",
        lambda X: X["unhappy"] + (X["worth"] - 100) / 10 > 0,
        lambda X: (X["unhappy"] > 0) & (X["worth"] > 95),
        lambda X: X["worth"] > 0,
    ],
    ids=["threshold", "category", "slanted", "two thresholds", "one action"],
)
def test_no_overlap_is_refused(rule):
    with pytest.raises(ValueError, match="no overlap"):
        bd.BayesBandit(loss=LOSS).fit(PAST.X, PAST.outcome, action=np.where(rule(PAST.X), "call", "wait"))


def test_a_rule_with_a_few_exceptions_at_random_has_overlap():
    is_flipped = np.random.default_rng(0).random(len(NEW.X)) < 0.05
    action = np.where((NEW.X["unhappy"] > 0) ^ is_flipped, "call", "wait")
    assert bd.BayesBandit(loss=LOSS).fit(NEW.X, NEW.outcome, action=action).decide(PAST.X).supported.mean() > 0.95


def test_an_action_that_was_never_taken_is_only_explored(bandit):
    costs = {"stay": 0, "leave": 100}
    loss = bd.Loss.by_action({"gift": {"stay": -50, "leave": 0}, "wait": costs, "call": costs})
    assert "gift" not in bandit.decide(NEW.X[:500], loss).decision
    np.testing.assert_allclose(
        bandit.decide(NEW.X[:500], loss, explore=True).action_probability.sel(action="gift"), 1 / 3
    )


def replaced(values, value):
    return np.where(np.isin(np.arange(len(values)), [3, 5]), value, values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"propensity": replaced(PAST.propensity, 0)}, "above 0 and at most 1"),
        ({"propensity": replaced(PAST.propensity, 1.2)}, "above 0 and at most 1"),
        ({"propensity": replaced(PAST.propensity, np.nan)}, "above 0 and at most 1"),
        ({"action": replaced(PAST.action, "mail")}, "the action is 'mail'"),
        ({"action": replaced(PAST.action, None)}, "action is missing"),
        ({"outcome": replaced(PAST.outcome, None)}, "depends on the outcome, which is missing"),
        ({"outcome": replaced(PAST.outcome, "left")}, "the outcome is 'left'"),
    ],
)
def test_bad_rows_are_named(change, message):
    X = PAST.X.rename(index="c{}".format)
    with pytest.raises(ValueError, match=f"{message}.* 2 row.s.: 'c3' and 'c5'"):
        bd.BayesBandit(loss=LOSS).fit(X, **{"outcome": PAST.outcome, "action": PAST.action} | change)


def test_the_chance_of_treatment_is_not_taken_for_that_of_the_action():
    with pytest.raises(ValueError, match="1 - p"):
        PAST.fit(propensity=expit(PAST.X["unhappy"]))


def test_columns_that_came_with_the_action_are_no_features(bandit):
    table = PAST.X.assign(did=PAST.action, left=PAST.outcome)
    named = clone(bandit).fit(table, "left", action=table["did"])
    assert list(named.feature_names_in_) == list(PAST.X)
    np.testing.assert_array_equal(named.predict(NEW.X), bandit.predict(NEW.X))
    assert bd.risk(named.loo_trials(), LOSS, against="did").saving == pytest.approx(
        bd.risk(bandit.loo_trials(), LOSS).logged_saving
    )


@pytest.mark.parametrize("capacity", [None, {"call": 4}])
def test_a_logged_propensity_is_the_chance_that_the_action_had(capacity):
    bandit, X = Customers(200).fit(), NEW.X[:12]
    runs = [bandit.decide(X, explore=True, capacity=capacity, random_state=seed) for seed in range(150)]
    called = np.array([run.decision == "call" for run in runs])
    chance = np.mean([run.action_probability.sel(action="call") for run in runs], axis=0)
    assert (np.abs(called.mean(axis=0) - chance) < 4 * np.sqrt(chance * (1 - chance) / len(runs)) + 0.01).all()
    assert called.sum(axis=1).max() <= (capacity or {"call": 12})["call"]
    np.testing.assert_array_equal(runs[0].propensity, runs[0].action_probability.sel(action=runs[0].decision))


@allow("Column 'plan' holds")
def test_it_learns_from_nothing_with_outcomes_that_come_late():
    bandit, rng, waiting = bd.BayesBandit(loss=LOSS), np.random.default_rng(0), []
    for rows in np.split(np.arange(3000), [1, 3, 20, *range(300, 3000, 300)]):
        decided = bandit.decide(X := NEW.X.iloc[rows], explore=True, random_state=rng)
        left = rng.random(len(rows)) < expit(NEW.level[rows, 1 * (decided.decision.values == "call")])
        waiting.append((X, np.where(left, "leave", "stay"), decided))
        if len(waiting) > 1:
            X, outcome, decided = waiting.pop(0 if len(rows) < 20 else rng.integers(2))
            bandit.partial_fit(X, outcome, action=decided.decision, propensity=decided.propensity)
    best = PAST.true_loss.min(axis=1).mean()
    assert PAST.cost(bandit.predict(PAST.X)) - best < 0.2 * (PAST.true_loss.mean() - best)
    assert len(bandit.loo_trials()) == 3000 - len(waiting[0][0])


@pytest.mark.parametrize("groups", [None, np.arange(3000) % 1100])
def test_batches_give_the_fit_to_all_the_rows(groups):
    order, bandit = np.argsort(PAST.X["plan"].to_numpy() == "gift", kind="stable"), bd.BayesBandit(loss=LOSS)
    for rows in np.array_split(order, 2):  # the first lacks a category
        own = None if groups is None else groups[rows]
        bandit.partial_fit(PAST.X.iloc[rows], PAST.outcome[rows], action=PAST.action[rows], groups=own)
    whole = PAST.fit(groups=groups)
    np.testing.assert_allclose(bandit.decide(NEW.X[:50]).expected_loss, whole.decide(NEW.X[:50]).expected_loss)


@allow_saved_rows
@allow("trials.nc holds")
@pytest.mark.parametrize(("loss", "outcome"), [(LOSS, PAST.outcome), (COSTS, PAST.amount)], ids=["event", "amount"])
def test_a_file_holds_the_model_and_its_promise_but_no_row(loss, outcome, tmp_path):
    bandit = bd.BayesBandit(policy=bd.Policy(loss, capacity={"call": 20}, batch=100)).fit(
        PAST.X, outcome, action=PAST.action
    )
    bandit.save(tmp_path / "bare.nc")
    bandit.save(tmp_path / "whole.nc", training_rows=True)
    bandit.loo_trials().save(tmp_path / "trials.nc")
    bare, whole, trials = (bd.load(tmp_path / f"{name}.nc") for name in ("bare", "whole", "trials"))
    promise = bd.risk(bandit.loo_trials(), loss)
    for copy in (bare, whole, pickle.loads(pickle.dumps(bandit))):
        assert copy.decide(NEW.X[:300], interval=0.9).equals(bandit.decide(NEW.X[:300], interval=0.9))
        assert bd.risk(copy.loo_trials(), loss).saving == pytest.approx(promise.saving.item(), rel=0.02)
    assert bd.risk(trials, loss).risk == pytest.approx(promise.risk)
    assert not np.isin(bare.loo_trials().truth, PAST.amount).any()
    with pytest.raises(ValueError, match="training_rows=True"):
        bare.partial_fit(PAST.X[:5], outcome[:5], action=PAST.action[:5])
    assert len(whole.partial_fit(NEW.X[:5], outcome[:5], action=PAST.action[:5]).loo_trials()) == 3005


def line(x, action, outcome):
    level = pm.Normal("base", 0, 2) + pm.Normal("slope", 0, 2) * x[:, 0] + pm.Normal("effect", 0, 2) * action * x[:, 1]
    pm.Normal("cost", level, pm.HalfNormal("noise", 2), observed=outcome)


def test_a_pymc_function_has_arviz_a_file_and_a_report(tmp_path):
    X = PAST.X[["unhappy"]].assign(is_new=1.0 * (PAST.X["plan"] == "new"))[:1000]
    bandit = bd.BayesBandit(line, loss=COSTS, random_state=0).fit(X, PAST.amount[:1000], action=PAST.action[:1000])
    tree = bandit.to_arviz(draws=100)
    assert {"posterior", "log_likelihood", "posterior_predictive", "sample_stats"} <= set(tree.children)
    assert tree.posterior["effect"].mean() == pytest.approx(-1.5, abs=0.25)
    np.testing.assert_array_equal(bandit.predict(X) == "call", X["is_new"])
    assert bandit.diagnostics().verdict.item().startswith("good")
    assert "effect" in bandit.to_pymc().named_vars
    bandit.save(tmp_path / "model.nc")
    loaded = bd.load(tmp_path / "model.nc", line)
    assert loaded.decide(X[:20], explore=True, random_state=0).equals(
        bandit.decide(X[:20], explore=True, random_state=0)
    )
    bd.write_report(loaded, tmp_path / "report.html")
    assert "R-hat" in (tmp_path / "report.html").read_text("utf-8")


def test_the_default_model_gives_draws_of_each_actions_outcome(bandit):
    leaving = bandit.to_arviz().posterior["probability"].sel(state="leave")
    np.testing.assert_allclose(leaving.mean(("chain", "draw")), expit(PAST.level).mean(axis=0), atol=0.03)


def test_the_cause_that_undoes_a_saving_is_that_of_the_linear_program(bandit):
    """For each row and action, the program reweighs the outcomes of those who did not get it."""
    trials = bandit.loo_trials()[:25]
    change = np.tile([1.0, -1.0], (25, 1))
    odds = DoublyRobust(trials, LOSS).undoing_cause(change, 5.0)
    lost = 0.0
    for row, action in np.ndindex(change.shape):
        chances = trials.scores.by_action.mean[row, action]  # leave, stay
        saved = change[row, action] * chances * [PAST.X["worth"][row], 0]
        worst = linprog(saved, A_eq=[chances], b_eq=[1], bounds=(1 / odds, odds)).fun
        chance = trials.log.chances[row, action]
        lost += (saved.sum() - worst) * (1 - chance) * (chance > 0) / len(change)
    assert lost == pytest.approx(5.0, rel=1e-3)


def test_the_report_states_its_assumption(bandit, tmp_path):
    bd.write_report(bandit, tmp_path / "report.html", by="plan", time=np.arange(3000) // 1500)
    page = (tmp_path / "report.html").read_text("utf-8")
    for words in (
        "nothing unrecorded",
        "wipe out the saving",
        "What was done",
        "How many to act on",
        "Over time",
    ):
        assert words in page
    assert "“new” points to “call”" in page


PLAIN = bd.Loss.by_action({"wait": {0: 0, 1: 100}, "call": {0: 5, 1: 105}})


@pytest.mark.parametrize("history", ["nobody", "nobody, unstated", "a hidden cause", "a fifth"])
def test_a_trial_settles_what_the_history_before_it_would_confound(history):
    """Calls do nothing. The rate of leaving fell when the trial began, or the history called those who would stay."""
    rng, is_late = np.random.default_rng(0), np.arange(9000) >= 6000
    X, hidden = pd.DataFrame({"a": rng.normal(size=9000)}), rng.normal(size=9000)
    chance = np.where(is_late, 0.7, {"a fifth": 0.2, "a hidden cause": 1.0 * (hidden < 0)}.get(history, 0))
    rate = expit(hidden - 1) if history == "a hidden cause" else np.where(is_late, 0.15, 0.35)
    called, left = rng.random(9000) < chance, 1 * (rng.random(9000) < rate)
    action, propensity = np.where(called, "call", "wait"), np.where(called, chance, 1 - chance)
    bandit = bd.BayesBandit(loss=PLAIN)
    if history.endswith("unstated"):  # a few were called, or the fit would be refused
        action[:6000:200] = "call"
        bandit.fit(X[:6000], left[:6000], action=action[:6000])
        bandit.partial_fit(X[6000:], left[6000:], action=action[6000:], propensity=propensity[6000:])
    else:
        bandit.fit(X, left, action=action, propensity=propensity)
    assert bandit.decide(X).expected_loss.diff("action").mean() == pytest.approx(5, abs=3)
    for action, price in (("wait", 0), ("call", 5)):
        judged = bd.risk(bandit.loo_trials(), PLAIN, decision=[action] * 9000, interval=0.99)
        assert judged.risk_lower < 100 * rate.mean() + price < judged.risk_upper


def test_a_rare_action_that_happened_to_see_no_event_is_not_called_safe():
    rng = np.random.default_rng(0)
    X, called = rng.normal(size=(5000, 2)), np.arange(5000) % 25 == 0
    left = 1 * ((rng.random(5000) < 0.01) & ~called)  # as happens in one such trial of seven
    loss = bd.Loss.by_action({False: {0: 0, 1: 100}, True: {0: 0.1, 1: 100.1}})
    trials = bd.BayesBandit(loss=loss).fit(X, left, action=called).loo_trials()
    result = bd.risk(trials, loss, decision=[True] * 5000)
    assert result.risk_upper == pytest.approx(0.1 + 100 * (1 - 0.05 ** (1 / 200)), rel=0.25)
    assert result.logged_saving_lower < 0


def test_intervals_allow_for_a_spread_that_is_not_modeled_and_a_root_takes_zeros():
    rng = np.random.default_rng(0)
    X, action = rng.normal(size=(4000, 1)), rng.integers(2, size=4000)
    spread = np.column_stack([np.full(4000, 2), np.where(X[:, 0] > 0, 1.4, 2.6)])
    bandit = bd.BayesBandit(loss=bd.Loss.by_action({0: "state^2", 1: "state^2"}))
    decided = bandit.fit(X, rng.normal(0, spread[np.arange(4000), action]), action=action).decide(X, interval=0.9)
    assert ((decided.expected_loss_lower < spread**2) & (spread**2 < decided.expected_loss_upper)).mean() > 0.85
    counts = rng.poisson(np.exp(0.5 * X[:, 0]))
    bandit.set_params(loss=bd.Loss.by_action({0: "state^0.5", 1: "state^0.5"})).fit(X, counts, action=action)
    assert bandit.decide(X).expected_loss.mean() == pytest.approx(np.sqrt(counts).mean(), rel=0.05)


def test_later_batches_are_read_as_the_first_was():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"zip": pd.Categorical(rng.choice([10, 20], 600)), "note": [None] * 300 + ["x", "y"] * 150})
    X["wait"], left, action = (
        pd.to_timedelta(rng.integers(1, 99, 600), "h"),
        rng.integers(2, size=600),
        PAST.action[:600],
    )
    bandit = bd.BayesBandit(loss=PLAIN).fit(X[:300], left[:300], action=action[:300])
    bandit.partial_fit(X[300:].astype({"zip": str}), left[300:], action=action[300:])
    whole = bd.BayesBandit(loss=PLAIN).fit(X, left, action=action)
    np.testing.assert_allclose(bandit.decide(X).expected_loss, whole.decide(X).expected_loss)
