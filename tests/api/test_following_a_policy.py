"""One policy, followed by every call. Each figure is checked against decisions that are counted by hand."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_scoring_training_rows
from samples import fit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import bayes_decide as bd
from bayes_decide.core.design import redesigned

LOSS = bd.Loss.by_action({"pass": {"fraud": 100, "ok": 0}, "review": {"fraud": 5, "ok": 5}})
WITH_REFERRAL = bd.Loss.by_action(
    {"pass": {"fraud": 100, "ok": 0}, "review": {"fraud": 5, "ok": 5}, "refer": {"fraud": 60, "ok": 60}}
)
POLICIES = {
    "batch": bd.Policy(LOSS, capacity={"review": 20}, batch=250),
    "per": bd.Policy(LOSS, capacity={"review": 20}, per="desk"),
    "minimax": bd.Policy(LOSS, rule="minimax"),
    "function": bd.Policy(LOSS, rule=lambda trials: bd.empirical_rule(trials, LOSS, class_prior="uniform")),
    "class prior": bd.Policy(LOSS, class_prior={"fraud": 0.02, "ok": 0.98}),
    "novel": bd.Policy(WITH_REFERRAL, novel="refer", novelty_level=0.05),
}
pytestmark = allow("The rule randomizes")


def cases(rows, seed, share=0.2):
    rng = np.random.default_rng(seed)
    is_fraud = rng.random(rows) < share
    x = pd.DataFrame({"u": rng.normal(1.5 * is_fraud), "v": rng.normal(0.5 * is_fraud)})
    return x.assign(desk=rng.integers(max(rows // 250, 1), size=rows)), np.where(is_fraud, "fraud", "ok")


def fitted(policy, rows=2000, seed=0):
    x, y = cases(rows, seed)
    return bd.BayesClassifier("lda", policy=policy, random_state=0).fit(x[["u", "v"]], y, data=x[["desk"]])


def paid(decision, truth, loss=WITH_REFERRAL):
    costs = loss.to_xarray().to_pandas().stack()
    return costs.loc[list(zip(truth, np.asarray(decision), strict=True))].to_numpy()


@pytest.mark.parametrize("name", POLICIES)
def test_a_saved_policy_costs_what_it_promised(name, tmp_path):
    clf = fitted(POLICIES[name])
    clf.save(tmp_path / "model.nc")
    loaded = bd.load(tmp_path / "model.nc")
    x, y = cases(50_000, 1, share=0.02 if name == "class prior" else 0.2)
    decision = clf.predict(x)
    assert (decision != fitted(bd.Policy(POLICIES[name].loss)).predict(x)).mean() > 0.02
    for same in (loaded.predict(x), loaded.decide(x).decision, clone(loaded).fit(*training()).predict(x)):
        np.testing.assert_array_equal(same, decision)
    promise = bd.risk(clf.loo_trials(), clf.policy_, interval=0.99)
    assert promise.risk_lower < paid(decision, y).mean() < promise.risk_upper
    assert bd.risk(loaded.loo_trials(), loaded.policy_).risk == pytest.approx(promise.risk.item())
    assert -clf.score(x, y) == pytest.approx(paid(decision, y).mean(), rel=0.01)
    np.testing.assert_array_equal(clf.explain(x[:300]).decision, clf.predict(x[:300]))
    np.testing.assert_allclose(clf.predict_proba(x), clf.decide(x).probability)
    month = cases(2000, 2, share=0.02 if name == "class prior" else 0.2)
    assert clf.monitor(*month).promised == pytest.approx(promise.risk.item(), rel=0.02)


def training():
    x, y = cases(2000, 0)
    return x[["u", "v"]], y


@pytest.mark.parametrize("name", POLICIES)
def test_comparison_cross_validation_and_backtests_follow_it(name):
    clf, (x, y) = fitted(POLICIES[name]), cases(2000, 0)
    promise, features = bd.risk(clf.loo_trials(), clf.policy_).risk.item(), x[["u", "v"]]
    assert bd.compare({"one": clf}).loo_risk.item() == pytest.approx(promise, rel=0.02)
    assert bd.cross_validate(clf, features, y, cv=5, data=x[["desk"]]).risk == pytest.approx(promise, rel=0.08)
    replayed = bd.backtest(clf, features, y, time=x.desk, every=1, start=2, data=x[["desk"]])
    assert replayed.overall_risk == pytest.approx(promise, rel=0.15)


def test_keywords_replace_parts_of_it_for_one_call():
    clf, (x, _) = fitted(POLICIES["batch"]), cases(1000, 1)

    def reviews(*loss, **keywords):
        return int((clf.decide(x, *loss, **keywords).decision == "review").sum())

    free = (clf.predict_proba(x)[:, 0] > 0.05).sum()
    assert [reviews(), reviews(batch=500), reviews(capacity={"review": 5}), reviews(per="desk")] == [80, 40, 20, 80]
    assert [reviews(capacity={}), reviews(bd.Policy(LOSS)), reviews(WITH_REFERRAL), reviews()] == [free, free, 80, 80]
    with pytest.raises(ValueError, match="capacity={}"):
        reviews(rule="minimax")
    with pytest.raises(ValueError, match="limits the action 'review'"):
        reviews(bd.Loss.zero_one(["fraud", "ok"]))
    clf.set_params(policy=bd.Policy(LOSS, rule=bd.capacity_rule(LOSS, {"review": 7})))
    assert [reviews(), reviews(batch=500), reviews(capacity={})] == [7, 14, free]
    clf.set_params(policy=POLICIES["minimax"])
    assert reviews() == reviews(rule=bd.minimax(clf.loo_trials(), LOSS)) != free == reviews(rule="bayes")


@pytest.mark.parametrize(("rows", "places"), [(100, 20), (250, 20), (499, 20), (500, 40)])
def test_rows_beyond_a_whole_batch_share_its_places(rows, places):
    decision = bd.decide(np.full(rows, 0.5), POLICIES["batch"], positive="fraud").decision
    assert (decision == "review").sum() == places


@pytest.mark.parametrize("rows", [150, 5000])
def test_a_promise_is_for_its_batch_however_many_trials_there_are(rows):
    clf, (x, y) = fitted(None), cases(rows, 2)
    trials, rng = clf.trials(x, y), np.random.default_rng(0)
    chance = trials.probability.sel(state="fraud").values
    batches = rng.integers(rows, size=(2000, 250))
    in_order = np.take_along_axis(batches, np.argsort(-chance[batches]), axis=1)
    by_hand = (5 * 20 + 100 * (y[in_order[:, 20:]] == "fraud").sum(axis=1)).mean() / 250
    result = bd.risk(trials, POLICIES["batch"])
    assert (result.risk.item(), result.attrs["batch"]) == (pytest.approx(by_hand, rel=0.01), 250)
    assert bd.risk(trials[np.argsort(chance)], POLICIES["batch"]).risk == pytest.approx(result.risk.item())
    whole = bd.risk(trials, LOSS, capacity={"review": 20})
    assert (whole.attrs["batch"], abs(whole.risk - by_hand) > 1) == (rows, True)


def test_batches_are_dealt_from_the_population_that_weights_or_a_class_prior_stand_for():
    mix, (x, y) = {"fraud": 0.05, "ok": 0.95}, cases(4000, 3, share=0.5)
    policy = bd.Policy(LOSS, capacity={"review": 10}, batch=250, class_prior=mix)
    clf, (new, truth) = fit("lda", x[["u", "v"]], y, policy=policy), cases(100_000, 4, share=0.05)
    result = bd.risk(clf.loo_trials(), policy)
    assert result.risk == pytest.approx(paid(clf.predict(new), truth).mean(), rel=0.05)
    assert result.action_share.sel(action="review") == pytest.approx(0.04, rel=0.01)
    weighted = clf.trials(new[:3000], truth[:3000], weights=np.where(new.v[:3000] > 0, 0.5, 1))
    assert bd.risk(weighted, dataclasses.replace(policy, class_prior=None)).action_share[1] == pytest.approx(
        0.04, rel=0.01
    )


def test_a_function_is_not_judged_on_the_rows_that_it_tuned_itself_to():
    def luckiest(trials):
        rules = [bd.likelihood_ratio_test(loss, positive=1, threshold=cut) for cut in np.geomspace(0.2, 5, 25)]
        chance, truth = trials.probability.values[:, 1], trials.truth.values
        return min(rules, key=lambda rule: np.mean((chance / (1 - chance) > rule.threshold) != truth))

    loss, rng, as_tuned, judged = bd.Loss.zero_one([0, 1]), np.random.default_rng(0), [], []
    for _ in range(20):  # the scores are noise, so every rule errs half the time
        trials = bd.Trials.from_proba(rng.uniform(0.2, 0.8, 60), np.arange(60) % 2)
        as_tuned.append(bd.risk(trials, loss, rule=luckiest(trials), draws=10).risk)
        judged.append(bd.risk(trials, loss, rule=luckiest, draws=10).risk)
    assert np.mean(as_tuned) < 0.45
    assert np.mean(judged) == pytest.approx(0.5, abs=0.04)


def test_a_novel_action_needs_a_cost_and_the_rows_novelty():
    clf, (x, _) = fitted(bd.Policy(LOSS, novel="ask")), cases(5, 1)
    assert clf.predict(x.assign(u=[0, 0, 0, 0, 50]))[-1] == "ask"
    with pytest.raises(ValueError, match="'ask', which has no cost"):
        bd.risk(clf.loo_trials(), clf.policy_)
    with pytest.raises(ValueError, match="only the classifier can say"):
        bd.risk(fitted(None).loo_trials(), POLICIES["novel"])
    referred = bd.risk((clf := fitted(POLICIES["novel"])).loo_trials(), clf.policy_).action_share.sel(action="refer")
    assert referred == pytest.approx(0.05, abs=0.015)


def test_a_policy_cannot_change():
    capacity = {"review": 1}
    policy = bd.Policy(LOSS, capacity=capacity)
    capacity["review"] = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.batch = 3
    with pytest.raises(TypeError):
        policy.capacity["review"] = 3
    assert repr(pickle.loads(pickle.dumps(policy))) == f"Policy({LOSS!r}, capacity={{'review': 1}})"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bd.Policy(LOSS, batch=10), "Give capacity= or budget= too"),
        (lambda: bd.Policy(LOSS, capacity={"review": 1}, batch=10, per="desk"), "Give one of them"),
        (lambda: bd.Policy(LOSS, capacity={"review": 1}, batch=0), "batch"),
        (lambda: bd.Policy(LOSS, capacity={"reveiw": 1}), "Did you mean 'review'"),
        (lambda: bd.Policy(LOSS, rule="maximin"), "minimax"),
        (lambda: bd.decide([0.5], POLICIES["minimax"], positive="fraud"), "policy_"),
        (lambda: fit("lda", *training(), loss=LOSS, policy=POLICIES["batch"]), "not both"),
        (lambda: fit("lda", *training(), class_prior="uniform", policy=POLICIES["class prior"]), "both state"),
        (lambda: fitted(bd.Policy(LOSS, rule="minimax", class_prior="uniform")), "takes no class_prior"),
        (lambda: bd.risk_curve(fitted(None).loo_trials(), POLICIES["batch"]), "policy.loss"),
        (lambda: bd.plot_regions(fitted(POLICIES["batch"])), "no fixed boundary"),
    ],
)
def test_parts_that_cannot_go_together_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_every_form_of_against_gives_the_paired_saving():
    clf, (x, y) = fitted(bd.Policy(LOSS)), cases(3000, 5)
    old = fit("lda", cases(500, 6)[0][["u"]], cases(500, 6)[1], loss=LOSS)
    theirs = old.predict(x)
    trials, saved = clf.trials(x, y, data={"today": theirs}), paid(theirs, y) - paid(clf.predict(x), y)
    for against in ("today", theirs, pd.Series(theirs), old.decide(x), old):
        result = bd.risk(trials, LOSS, against=against)
        assert (result.baseline, result.saving) == pytest.approx((paid(theirs, y).mean(), saved.mean()))
        assert result.saving_upper - result.saving_lower == pytest.approx(3.29 * saved.std() / 3000**0.5, rel=0.2)
        assert "baseline_action" not in result
    by_desk = bd.risk(trials, LOSS, against="today", by="desk")
    np.testing.assert_allclose(by_desk.saving, pd.Series(saved).groupby(x.desk).mean())
    limited = bd.risk(trials, LOSS, against=POLICIES["per"])
    assert limited.baseline == pytest.approx(bd.risk(trials, POLICIES["per"]).risk.item())
    other = LogisticRegression().fit(x[["v"]], np.where(y == "fraud", "review", "pass"))
    assert bd.risk(trials, LOSS, against=other).baseline == pytest.approx(paid(other.predict(x[["v"]]), y).mean())
    with pytest.raises(ValueError, match="takes the action 'fraud'"):
        bd.risk(trials, LOSS, against=old.set_params(loss=None))


@allow_scoring_training_rows
def test_an_older_model_gains_nothing_from_rows_that_it_has_seen():
    (x, y), rng = cases(200, 7), np.random.default_rng(0)
    wide = x[["u"]].join(pd.DataFrame(rng.normal(size=(200, 25))).add_prefix("noise"))
    old, trials = fit("lda", wide, y, loss=LOSS), fit("lda", x[["u"]], y).loo_trials()
    honest = bd.risk(old.loo_trials(), LOSS).risk.item()
    assert paid(old.predict(wide), y).mean() < 0.9 * honest
    assert bd.risk(trials, LOSS, against=old, data=wide).baseline == pytest.approx(honest)
    with pytest.raises(ValueError, match="needs the columns 'noise0'"):
        bd.risk(trials, LOSS, against=old)


def test_counts_narrow_a_paired_interval_as_their_cases_would():
    (x, y), counts = cases(40, 8), np.full(40, 5000)
    clf, theirs = fitted(None), np.where(x.v > 0, "review", "pass")
    trials = redesigned(clf.trials(x, y, weights=counts), are_counts=True)
    saved = paid(theirs, y) - paid(clf.decide(x, LOSS).decision, y)
    result = bd.risk(trials, LOSS, against=theirs, rule=bd.bayes_rule(LOSS, class_prior=clf.class_prior_))
    assert result.saving_upper - result.saving_lower == pytest.approx(3.29 * saved.std() / 200_000**0.5, rel=0.1)


@pytest.mark.parametrize("name", ["batch", "per", "novel"])
@pytest.mark.parametrize("class_prior", [None, "uniform"])
@allow_scoring_training_rows
def test_a_model_saves_nothing_against_itself(name, class_prior):
    clf, (x, y) = fitted(POLICIES[name]), cases(2000, 9)
    if name != "novel":  # under one limit, the order of the rows does not depend on the class prior
        assert bd.risk(clf.trials(x, y), clf.policy_, class_prior=class_prior, against=clf).saving == pytest.approx(
            0, abs=0.05
        )
    assert bd.risk(clf.loo_trials(), clf.policy_, against=clf).saving == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("limits", [{"capacity": {"review": 50}, "per": "desk"}, {"capacity": {"review": 400}}])
def test_a_class_prior_gets_no_more_places_than_there_are(limits):
    clf, (x, y) = fitted(bd.Policy(LOSS, class_prior="uniform", **limits)), cases(2000, 1, share=0.5)
    promise = bd.risk(clf.loo_trials(), clf.policy_)
    assert promise.action_share.sel(action="review") == pytest.approx(0.2, abs=0.005)
    assert promise.risk == pytest.approx(paid(clf.predict(x), y).mean(), rel=0.06)


def test_score_and_monitor_price_the_decisions_on_a_sorted_table_and_on_counts():
    clf, (x, y) = fitted(POLICIES["batch"]), cases(1100, 2)
    order = np.argsort(x.u.to_numpy())
    cost = paid(clf.predict(x.iloc[order]), y[order]).mean()
    watched = clf.monitor(x.iloc[order], y[order])
    assert (watched.risk, -clf.score(x.iloc[order], y[order])) == pytest.approx((cost, cost))
    assert watched.excess_risk > 1
    counts = np.where(x.u > 1, 1, 9)
    rows = np.random.default_rng(0).choice(len(x), 100_000, p=counts / counts.sum())
    assert -clf.score(x, y, counts) == pytest.approx(paid(clf.predict(x.iloc[rows]), y[rows]).mean(), rel=0.03)


def test_a_group_whose_rows_lie_together_competes_with_itself():
    def visits(count, seed):
        x, y = cases(count, seed)
        return x[["u", "v"]].iloc[np.repeat(range(count), 10)].reset_index(drop=True), y.repeat(10)

    policy, clf, (x, y) = bd.Policy(LOSS, capacity={"review": 4}, batch=20), fitted(None), visits(3000, 3)
    together, apart = (
        bd.risk(clf.trials(x.iloc[order], y[order], groups=order // 10), policy).risk.item()
        for order in (np.arange(len(y)), np.random.default_rng(0).permutation(len(y)))
    )
    assert together == pytest.approx(paid(clf.decide(x, policy).decision, y).mean(), rel=0.05)
    assert apart < 0.8 * together


def test_a_loaded_rule_is_tuned_to_the_mix_of_a_new_fit(tmp_path):
    clf = fitted(bd.Policy(LOSS, rule=lambda trials: bd.empirical_rule(trials, LOSS)))
    clf.save(tmp_path / "model.nc")
    x, y = cases(1000, 4, share=0.02)
    np.testing.assert_array_equal(bd.load(tmp_path / "model.nc").fit(x, y).predict(x), clone(clf).fit(x, y).predict(x))


def test_predict_keeps_the_promise_of_a_rule_that_randomizes():
    (x, y), (new, truth) = cases(2000, 0), cases(20_000, 1)
    clf = fit("naive_bayes", x[["u"]] > 0.7, y, policy=POLICIES["minimax"])
    costs = pd.Series(paid(decision := clf.predict(new[["u"]] > 0.7), truth)).groupby(truth).mean()
    np.testing.assert_allclose(costs, clf.policy_.rule.state_risk, rtol=0.15)
    np.testing.assert_array_equal(clf.predict(new[["u"]][500:900] > 0.7), decision[500:900])


def test_a_shuffled_table_is_not_taken_for_the_training_rows(tmp_path):
    clf, shuffled = fitted(None), cases(2000, 0)[0].sample(frac=1, random_state=0).reset_index(drop=True)
    with pytest.raises(ValueError, match="in another order"):
        bd.risk(clf.loo_trials(), LOSS, by="desk", data=shuffled)
    clf.save(tmp_path / "model.nc")
    with pytest.raises(ValueError, match="in their order"):
        bd.write_report(bd.load(tmp_path / "model.nc"), tmp_path / "report.html", by="desk", data=shuffled)


def test_a_novelty_level_that_is_given_replaces_the_policys():
    clf, (x, _) = fitted(POLICIES["novel"]), cases(5000, 1)
    referred = [(clf.decide(x, **level).decision == "refer").mean() for level in ({}, {"novelty_level": 0.001})]
    assert referred == pytest.approx([0.05, 0.001], abs=0.01)
