"""Weights of evidence and reasons, against literal sums, closed forms and a known truth."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_bad_fit, allow_monte_carlo_error, allow_training_gaps
from samples import QUICK, blobs, fit, with_gaps
from scipy import stats
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from worlds import World

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.fitted import explanation

pytestmark = allow_training_gaps


def frame(sizes=(60, 50, 40), features=3, seed=0):
    x, y = blobs(sizes, features, seed, gap=0.7)
    return pd.DataFrame(x).add_prefix("x"), y


def by_all_orders(value_of, columns):
    """Shapley values from their definition, by (obs, feature, ...)."""
    orders, total = list(itertools.permutations(columns)), dict.fromkeys(columns, 0)
    for order in orders:
        for place, column in enumerate(order):
            total[column] += (value_of(order[: place + 1]) - value_of(order[:place])) / len(orders)
    return np.stack(list(total.values()), axis=1)


def knowing(clf, x):
    return lambda known: clf.predict_log_proba(x.assign(**{name: np.nan for name in x if name not in known}))


def assert_adds_up(clf, x, result):
    expected = clf.predict_log_proba(x) - np.log(np.asarray(clf.class_prior_))
    np.testing.assert_allclose(result.evidence.values.sum(axis=1), expected, atol=1e-9)


@pytest.mark.parametrize("model", ["auto", "gaussian", "lda", "naive_bayes", "mixture", "kde", "knn", "histogram"])
def test_evidence_is_the_shapley_value_of_the_log_probability(model):
    x, y = frame()
    x["x2"] = np.where(x.x2 > 0, "up", "down")
    clf, new = fit(model, x, y), x[::15].assign(x0=lambda rows: rows.x0.mask(rows.index == 15))
    result = clf.explain(new)
    np.testing.assert_allclose(result.evidence, by_all_orders(knowing(clf, new), list(x)), atol=1e-9)
    assert not result.evidence_se.any()
    assert not result.evidence.sel(obs=15, feature="x0").any()
    assert result.decision.values.tolist() == clf.predict(new).tolist()
    assert_adds_up(clf, new, result)


@pytest.mark.parametrize("features", [4, 120])
def test_for_naive_bayes_two_states_differ_by_each_columns_log_likelihood_ratio(features):
    x, y = frame((200, 150, 150), features)
    clf, new = fit("naive_bayes", x, y), x[::100]
    alone = np.stack([clf.log_likelihood(new.where(np.tile(x.columns == name, (5, 1)))) for name in x], axis=1)
    result = clf.explain(new)
    np.testing.assert_allclose(result.evidence.diff("state"), np.diff(alone), atol=1e-8)
    assert_adds_up(clf, new, result)


def test_a_sampled_answer_is_the_rows_own_whatever_the_batch_or_the_order_of_columns(monkeypatch):
    x, y = frame((150, 150), 10)
    clf, new = fit("auto", x, y), x[::20].mask(np.eye(15, 10, dtype=bool))
    result = clf.explain(new)
    assert result.evidence_se.any()
    assert not result.evidence.values[np.arange(10), np.arange(10)].any()
    assert_adds_up(clf, new, result)
    np.testing.assert_allclose(clf.explain(new[3:4]).evidence, result.evidence[3:4], atol=1e-9)
    monkeypatch.setattr(explanation, "_BLOCK_ROWS", 4)
    turned = fit("auto", x[x.columns[::-1]], y).explain(new)
    np.testing.assert_allclose(turned.evidence.sel(feature=list(x)), result.evidence, atol=1e-6)
    assert turned.reasons.values.tolist() == result.reasons.values.tolist()


def test_the_stated_error_is_honest_against_the_exact_values():
    x, y = frame((150, 150), 10)
    clf = fit("gaussian", x, y)
    result, exact = clf.explain(x[::3]), clf.explain(x[::3], coalitions=2**10)
    for name in ("evidence", "support"):
        error, stated = abs(result[name] - exact[name]), result[f"{name}_se"]
        assert not exact[f"{name}_se"].any()
        assert (error <= 2 * stated).mean() > 0.9
        assert (error <= 2 * stated / 10).mean() < 0.75  # a claim of ten times the precision would be caught


@pytest.mark.parametrize("model", ["auto", "naive_bayes"])
def test_a_telling_gap_is_evidence_and_leaving_its_column_out_is_none(model, rng):
    world = World(gaps="informative", rows=3000)
    rows, new = world.training(rng), world.fresh(300, rng)

    def truth(known):
        codes = np.where(new.x.columns.isin(known), new.codes, np.nan)
        return np.log((world if "x2" in known else World()).probability(codes))

    expected = by_all_orders(truth, list(new.x))
    result = fit(model, rows.x, rows.state, gaps="informative").explain(new.x)
    error, is_gap = np.diff(result.evidence.values - expected)[..., 0], new.x.x2.isna()
    assert np.diff(expected)[is_gap, 2].min() > 2
    assert np.abs(error[:, :2].mean(axis=0)).max() < 0.05  # the others get no credit for a blank of our making
    assert np.diff(result.evidence)[is_gap, 2].mean() == pytest.approx(np.diff(expected)[is_gap, 2].mean(), rel=0.2)
    ignoring = fit(model, rows.x, rows.state, gaps="ignore").explain(new.x)
    assert not ignoring.evidence.values[is_gap, 2].any()


def test_two_copies_of_a_column_share_its_evidence_and_a_constant_has_none():
    x, y = frame(features=9)
    with pytest.warns(bd.Notice, match="left out of the model"):
        clf = fit("naive_bayes", wide := x.assign(copy=x.x0, constant=1.0), y)
    result = clf.explain(wide[:5], coalitions=2**11)
    np.testing.assert_allclose(result.evidence.sel(feature="copy"), result.evidence.sel(feature="x0"), atol=1e-9)
    assert not clf.explain(wide[:5]).evidence.sel(feature="constant").any()


@pytest.mark.parametrize("features", [3, 10])
def test_a_feature_that_rules_a_state_out_has_infinite_evidence(features):
    x, y = frame((80, 80), features)
    x["x1"] = np.random.default_rng(0).uniform(0, 1 + y)
    clf = fit(bd.NaiveBayes({"x1": bd.KernelDensity(kernel="epanechnikov", bandwidth=0.2)}), x, y)
    new = x[:2].assign(x1=[1.8, 0.5])
    result = clf.explain(new)
    assert np.argwhere(~np.isfinite(result.evidence.values)).tolist() == [[0, 1, 0]]
    assert np.isfinite(result.evidence_se).all()
    assert (result.reasons[0, 0].item(), result.support[0, 1].item()) == ("x1", np.inf)
    assert_adds_up(clf, new, result)


def test_another_class_prior_may_differ_by_row_and_rule_out_a_state():
    x, y = frame()
    clf, priors = fit("gaussian", x, y), pd.DataFrame([[0.1, 0.2, 0.7], [0.5, 0.5, 0.0]])
    result = clf.explain(x[:2], class_prior=priors)
    reached = result.class_prior * np.exp(result.evidence.sum("feature", skipna=False))
    np.testing.assert_allclose(reached, clf.decide(x[:2], class_prior=priors).probability, atol=1e-12)


def test_reasons_favor_the_action_even_where_its_state_is_the_less_likely():
    x, y = frame((100, 100), 5)
    loss = bd.Loss.by_action({"lend": {0: -1, 1: "amount"}, "refuse": {0: 0, 1: 0}})
    amounts = {"amount": np.geomspace(0.01, 100, 200)}
    clf = fit("gaussian", x, y)
    result = clf.explain(x, loss, top=6, data=amounts)
    assert result.decision.values.tolist() == clf.decide(x, loss, data=amounts).decision.values.tolist()
    refused = result.decision.values == "refuse"
    assert (refused != clf.predict(x)).any()
    favor = np.diff(result.evidence.values)[..., 0] * np.where(refused, 1, -1)[:, None]
    np.testing.assert_allclose(result.support, favor, atol=1e-9)
    for row, reasons in zip(favor, result.reasons.values.tolist(), strict=True):
        expected = [x.columns[column] for column in np.argsort(-row) if row[column] > 0]
        assert reasons == expected + [None] * (6 - len(expected))


def test_with_several_states_support_shares_out_the_ratio_of_saving_to_extra_cost():
    x, y = frame()
    costs = {"act": [0, 1, 9], "wait": [4, 2, 0], "dither": [4.1, 2.1, 0.1], "waste": [0.1, 1.1, 9.1]}
    clf, new = fit("gaussian", x, y), x[::10]
    result = clf.explain(new, bd.Loss.by_action({action: dict(enumerate(row)) for action, row in costs.items()}))
    pairs = zip(result.decision.values, result.runner_up.values, strict=True)
    assert set(pairs) == {("act", "wait"), ("wait", "act")}  # never the one that is dearer in every state

    def for_acting(known):
        probability = np.exp(knowing(clf, new)(known))
        return np.log(probability @ [4, 1, 0] / (9 * probability[:, 2]))

    sign = np.where(result.decision == "act", 1, -1)[:, None]
    np.testing.assert_allclose(result.support, sign * by_all_orders(for_acting, list(x)), atol=1e-9)


def test_an_action_that_is_always_best_has_no_reasons():
    x, y = frame((40, 40))
    result = fit("lda", x, y).explain(x[:2], bd.Loss.by_action({"a": {0: 0, 1: 0}, "b": {0: 1, 1: 2}}))
    assert result.reasons.values.tolist() == [[None] * 3] * 2
    assert result.evidence.all()


def test_reasons_follow_decisions_that_were_made_under_a_capacity():
    x, y = frame((40, 40))
    clf = fit("lda", x, y)
    decided = clf.decide(x, capacity={1: 5})
    free, held = clf.explain(x), clf.explain(x, decision=decided)
    turned = (free.decision != decided.decision).values
    assert turned.any()
    np.testing.assert_allclose(held.support, free.support * np.where(turned, -1, 1)[:, None], atol=1e-12)


def test_an_adopted_model_is_averaged_over_a_background_that_stands_for_the_training_rows(rng):
    x = pd.DataFrame(rng.normal(size=(1500, 3)), columns=list("abc"))
    y = rng.random(1500) < expit(1.5 * x.a - x.b - 1)
    clf, new = fit(LogisticRegression(), x, y), x[:6]

    def over_all_rows(known):
        return np.log([clf.predict_proba(x.assign(**row[list(known)])).mean(axis=0) for _, row in new.iterrows()])

    result, expected = clf.explain(new), by_all_orders(over_all_rows, list(x))
    assert np.abs(result.evidence - expected).max() < 0.05 < np.abs(expected).mean() / 3
    assert_adds_up(clf, new, result)
    shuffled = rng.permutation(1500)
    again = fit(LogisticRegression(), x.iloc[shuffled], y[shuffled]).explain(new)
    np.testing.assert_allclose(again.evidence, result.evidence, atol=1e-6)


@pytest.mark.parametrize("features", [3, 9])
def test_trees_with_zero_probabilities_and_gaps_add_up(features):
    x, y = frame(features=features)
    x = pd.DataFrame(with_gaps(x.to_numpy(), 0.05), columns=x.columns)
    clf = fit(RandomForestClassifier(5), x, y)
    result = clf.explain(x[::10])
    assert np.isneginf(result.evidence).any()
    assert not np.isnan(result.support).any()
    assert_adds_up(clf, x[::10], result)
    stump = fit(DecisionTreeClassifier(max_depth=1), x, y).explain(x[:5])
    assert stump.evidence.any(["obs", "state"]).sum() == 1


def test_an_adopted_model_with_no_rows_names_the_remedy():
    x, y = frame()
    model = fitted_model(fit(LogisticRegression(), x, y)).without_rows()
    with pytest.raises(bd.NotSupportedError, match="save it with its training rows"):
        explanation.explain(model, x[:1], model.policy)


def test_a_model_without_its_rows_explains_alike(tmp_path):
    x, y = frame()
    clf = fit(bd.Stack(kernel_rows=0), x, y)
    clf.save(tmp_path / "model.nc", training_rows=False)
    np.testing.assert_allclose(bd.load(tmp_path / "model.nc").explain(x[:4]).evidence, clf.explain(x[:4]).evidence)


def test_known_distributions_take_a_vector():
    clf = bd.BayesClassifier.from_distributions({"noise": stats.norm(0, 1), "signal": stats.norm(2, 1)})
    result = clf.explain([0.0, 3.0])
    np.testing.assert_allclose(result.support[:, 0], [2, 4])
    assert result.value.values.tolist() == [[0.0], [3.0]]


@allow("Column 'kind' holds 'z', which training never saw")
def test_values_are_the_users_own():
    x, y = frame((40, 40), 1)
    clf = fit("lda", x.assign(kind=list("pq") * 40), y)
    new = pd.DataFrame({"kind": ["z", None], "extra": 1, "x0": [np.nan, 2.5]}, index=["ann", "bo"])
    assert clf.explain(new).value.sel(obs=["ann", "bo"]).values.tolist() == [[None, "z"], [2.5, None]]


def test_memory_does_not_grow_with_rows_times_coalitions():
    x, y = blobs((100, 100), 8)
    clf, many = fit("naive_bayes", x, y), np.resize(x, (30_000, 8))
    tracemalloc.start()
    clf.explain(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < many.nbytes * 2**8 / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [({"top": 0}, "top must be"), ({"coalitions": 2.5}, "coalitions must be"), ({"decision": [7]}, "actions are")],
)
def test_bad_options_are_named(options, message):
    x, y = frame()
    with pytest.raises(ValueError, match=message):
        fit("lda", x, y).explain(x[:1], **options)


def marker(x, state, given):
    import pymc as pm

    center = pm.Normal("level", 0, 3, dims="state")[state] + pm.Normal("slope", 0, 1) * given["age"]
    pm.Normal("value", center, 1, observed=x["marker"])


def pretest(given):
    import pymc as pm

    p = pm.math.sigmoid(pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * given["age"])
    pm.Deterministic("class_prior", pm.math.stack([1 - p, p], axis=1), dims=("obs", "state"))


def chained(x):
    import pymc as pm

    pm.Normal("first", pm.Normal("center", 0, 3), 1, observed=x["x0"])
    pm.Normal("second", pm.Normal("slope", 0, 3) * x["x0"], 1, observed=x["x1"])


@pytest.mark.nuts
@allow_bad_fit
@allow_monte_carlo_error
def test_given_columns_have_the_evidence_of_the_class_prior_that_they_set(rng):
    age = rng.normal(size=300)
    y = (rng.random(300) < expit(1.5 * age)).astype(int)
    x = pd.DataFrame({"marker": rng.normal(y + 0.5 * age), "age": age, "height": rng.normal(size=300)})
    clf, new = fit(bd.PyMCModel(marker, given=["height", "age"], **QUICK), x, y, class_prior=pretest), x[:5]
    result, before = clf.explain(new), clf.predict_log_proba(new.assign(marker=np.nan))
    np.testing.assert_allclose(result.evidence.sel(feature="marker"), clf.predict_log_proba(new) - before, atol=1e-9)
    assert not result.evidence.sel(feature="height").any()
    assert result.evidence.sel(feature="age").all()
    assert_adds_up(clf, new, result)
    stated = clf.explain(new, class_prior=(even := pd.DataFrame(0.5, new.index, [0, 1])))
    assert not stated.evidence.sel(feature="age").any()
    expected = clf.decide(new, class_prior=even).probability
    np.testing.assert_allclose(np.exp(stated.evidence.sum("feature")) / 2, expected)
    moved = clf.explain(new, class_prior="uniform").evidence.sum("feature")
    np.testing.assert_allclose(np.exp(moved) / 2, clf.decide(new, class_prior="uniform").probability)


@pytest.mark.nuts
@allow_bad_fit
@allow_monte_carlo_error
def test_a_pymc_model_that_cannot_integrate_a_column_out_uses_a_background():
    x, y = frame((60, 60), 2)
    clf, new = fit(bd.PyMCModel(chained, **QUICK), x, y), x[:3].assign(x1=[0.5, np.nan, 1])
    with pytest.raises(bd.ModelError, match="cannot be integrated out"):
        clf.predict(new.assign(x0=np.nan))
    result = clf.explain(new)
    assert result.evidence.any("state").values.tolist() == [[True, True], [True, False], [True, True]]
    assert_adds_up(clf, new, result)
