"""Losses for an amount, and all that judges them: each figure against the same done by hand."""

import html
import io
import pickle
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from notices import allow, allow_high_pareto_k, allow_scoring_training_rows
from scipy import optimize, stats

import bayes_decide as bd

RATES = bd.LinearLoss(under="price - cost", over="cost")
VANS = bd.Loss.by_action({"small": "10 + 3 * max(state - 20, 0)", "large": "25"})
PROFIT = "cost * action - price * min(state, action)"
PACKS = bd.Loss.formula(PROFIT, actions=range(0, 100, 6))
LOSSES = {"rates": RATES, "vans": VANS, "packs": PACKS, "free": bd.Loss.formula(PROFIT), "squared": "squared"}


def days(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"heat": rng.normal(size=rows), "shop": rng.choice(["north", "south"], rows)})
    X["price"], X["cost"] = rng.uniform(3, 6, rows).round(2), rng.uniform(1, 2, rows).round(2)
    return X, rng.gamma(12, np.exp(0.5 + 0.3 * X["heat"] + 0.3 * (X["shop"] == "north")))


(X, Y), (NEW, TRUTH) = days(900, 0), days(600, 1)


def by_hand(name, action, X=NEW, y=TRUTH):
    if name == "vans":
        return np.where(action == "small", 10 + 3 * np.maximum(y - 20, 0), 25)
    if name == "squared":
        return (y - action) ** 2
    profit = X["cost"].values * action - X["price"].values * np.minimum(y, action)
    return profit + (X["price"] - X["cost"]).values * y if name == "rates" else profit


@pytest.fixture(scope="module")
def reg():
    return bd.BayesRegressor(loss=RATES, random_state=0).fit(X, Y)


@pytest.fixture(scope="module")
def trials(reg):
    return reg.trials(NEW, TRUTH)


def test_the_best_number_is_that_of_the_closed_form():
    x = np.random.default_rng(0).normal(size=3000)
    line = bd.BayesRegressor(bd.Polynomial()).fit(x, np.random.default_rng(1).normal(50 + 5 * x, 4))
    costs = pd.DataFrame({"price": [3.0, 20], "cost": [2.0, 1]})
    belief = stats.norm(line.predict([0, 1]), 4)
    level = 1 - costs["cost"] / costs["price"]
    by_rates = line.decide([0, 1], RATES, data=costs)
    np.testing.assert_allclose(by_rates.decision, belief.ppf(level), atol=0.1)
    np.testing.assert_allclose(
        by_rates.expected_loss, costs["price"] * 4 * stats.norm.pdf(stats.norm.ppf(level)), rtol=0.02
    )
    np.testing.assert_allclose(line.decide([0, 1], LOSSES["free"], data=costs).decision, by_rates.decision, atol=0.25)
    # An action on another scale than the amount: a monopolist's price is half of what ends all demand.
    price = line.decide([0, 1], bd.Loss.formula("-action * (state - 1000 * action)")).decision
    np.testing.assert_allclose(price, belief.mean() / 2000, rtol=1e-4)


@pytest.mark.parametrize("name", LOSSES)
def test_decisions_are_the_best_over_predictive_draws(reg, name):
    rows = NEW[:20]
    decided, draws = reg.decide(rows, LOSSES[name]), reg.predictive(rows).values.reshape(-1, 20)
    expected = decided.expected_loss.min("action") if "action" in decided.dims else decided.expected_loss
    by_draws = by_hand(name, decided.decision.values, rows, draws).mean(axis=0)
    assert expected.mean() == pytest.approx(by_draws.mean(), rel=0.02)
    for other in {"vans": ["small", "large"], "packs": range(0, 100, 6)}.get(name, np.arange(0, 60.0)):
        assert by_draws.mean() <= by_hand(name, np.full(20, other), rows, draws).mean() + 0.05


@pytest.mark.parametrize("name", LOSSES)
def test_the_risk_and_its_baseline_are_the_costs_as_they_fell(reg, trials, name):
    result, costs = bd.risk(trials, LOSSES[name]), by_hand(name, reg.decide(NEW, LOSSES[name]).decision.values)
    assert result.risk == pytest.approx(costs.mean())
    assert 0.9 < (result.risk_upper - result.risk_lower) / (3.29 * stats.sem(costs)) < 1.5  # a long tail widens it
    if name in ("vans", "packs"):
        least = min(by_hand(name, np.full(600, action)).mean() for action in LOSSES[name].actions)
    else:
        least = optimize.minimize_scalar(lambda action: by_hand(name, action).mean(), bounds=(0, 99)).fun
    assert result.baseline == pytest.approx(least, rel=1e-5)
    north = bd.risk(trials, LOSSES[name], by="shop").sel(by="north")
    assert north.risk == pytest.approx(costs[NEW["shop"] == "north"].mean())
    assert bd.to_frame(result).loc["saving", "estimate"] == pytest.approx(least - costs.mean(), rel=1e-3)


@allow_scoring_training_rows
def test_against_a_number_a_column_a_policy_and_a_model(reg, trials):
    line = bd.BayesRegressor(bd.Polynomial(), loss="absolute").fit(X[["heat"]], Y)
    usual = pd.Series(np.linspace(10, 40, 600))
    others = [(25, 25), (usual, usual), ("price", NEW["price"]), (line, line.predict(NEW[["heat"]]))]
    for against, action in [*others, (PACKS, reg.decide(NEW, PACKS).decision)]:
        assert bd.risk(trials, RATES, against=against).baseline == pytest.approx(
            by_hand("rates", np.asarray(action)).mean()
        )
    assert bd.risk(trials, RATES, decision=usual).risk == pytest.approx(by_hand("rates", usual.values).mean())
    assert bd.risk(reg.trials(X, Y), RATES).risk == pytest.approx(
        bd.risk(reg.loo_trials(), RATES).risk.item(), rel=1e-3
    )


def test_a_capacity_goes_to_the_rows_that_it_saves_most(reg, trials):
    decided = reg.decide(NEW, VANS, capacity={"large": 30})
    saving = -decided.expected_loss.diff("action").values[:, 0]
    assert set(np.flatnonzero(decided.decision == "large")) == set(np.argsort(-saving)[:30])
    risk = bd.risk(trials, VANS, capacity={"large": 30}).risk
    assert risk == pytest.approx(by_hand("vans", decided.decision.values).mean())


def test_comparison_cross_validation_and_score_follow_the_loss(reg):
    line = bd.BayesRegressor(bd.Polynomial(), loss=RATES).fit(X[["heat", "price", "cost"]], Y)
    own = bd.risk(reg.loo_trials(), RATES).risk.item()
    for other in (line, line.loo_trials()):
        table = bd.compare({"line": other, "auto": reg}, criterion="loo_risk")
        assert table.index[0] == "auto"
        assert table.loc["auto", "loo_risk"] == pytest.approx(own)
    assert bd.cross_validate(reg, X, Y, cv=3).risk == pytest.approx(own, rel=0.04)
    assert reg.score(NEW, TRUTH) == pytest.approx(-by_hand("rates", reg.predict(NEW)).mean())


@pytest.mark.parametrize("name", ["rates", "vans"])
def test_a_backtest_is_refits_by_hand(name):
    month, fresh = np.arange(900) // 300, bd.BayesRegressor(loss=LOSSES[name])
    result = bd.backtest(fresh, X, Y, time=month, groups=False)
    for period in (1, 2):
        past, now = month < period, month == period
        action = fresh.fit(X[past], Y[past], groups=False).predict(X[now])
        assert result.risk.sel(period=period) == pytest.approx(by_hand(name, action, X[now], Y[now]).mean())
        assert result.baseline_action.sel(period=period) == bd.risk(fresh.loo_trials(), LOSSES[name]).baseline_action
    assert result.overall_risk == pytest.approx(result.risk.mean().item())


def test_contributions_are_a_line_s_terms_and_add_up(reg):
    columns = X[["price", "heat"]]
    line = bd.BayesRegressor(bd.Polynomial()).fit(columns, Y)
    slope = line.predict(columns[:1] + np.array([0, 1])) - line.predict(columns[:1])
    np.testing.assert_allclose(
        line.explain(columns[:9]).contribution.sel(feature="heat"), slope * (X["heat"][:9] - X["heat"].mean()), atol=0.5
    )
    why = reg.explain(NEW[:9].assign(heat=2.5))
    np.testing.assert_allclose(why.baseline + why.contribution.sum("feature"), why["mean"])
    assert (why.reasons.sel(rank=1) == "heat").all()


def test_monitoring_sees_a_rise_that_no_column_shows(reg):
    quiet, risen = (reg.monitor(NEW, factor * TRUTH) for factor in (1, 1.4))
    assert not quiet.cost_alarm
    assert not quiet.alarm.any()
    assert quiet.above_interval == pytest.approx(np.mean(reg.interval(NEW).upper.values < TRUTH), abs=0.005)
    assert quiet.mean_action_now == pytest.approx(reg.predict(NEW).mean())
    assert risen.cost_alarm
    assert risen.above_interval > 0.25
    assert reg.monitor(NEW.assign(heat=NEW["heat"] + 1), loss=VANS).alarm.sel(feature="heat")


def test_a_file_holds_no_row_and_gives_the_same_decisions_and_risk(reg, trials, tmp_path):
    reg.save(tmp_path / "model.nc")
    loaded, saved = bd.load(tmp_path / "model.nc"), (tmp_path / "model.nc").read_bytes()
    assert not np.isclose(loaded.loo_trials().truth, Y, 1e-4).any()
    assert sum(value.tobytes() in saved for value in X["heat"].values) <= 2  # the range's ends
    np.testing.assert_array_equal(loaded.predict(NEW), reg.predict(NEW))
    own = bd.risk(reg.loo_trials(), RATES)
    for name in ("risk", "baseline"):
        assert bd.risk(loaded.loo_trials(), RATES)[name] == pytest.approx(own[name].item(), rel=0.015)
    with pytest.warns(bd.Notice, match="among the training rows"):
        assert bd.risk(loaded.trials(X, Y), RATES).risk == pytest.approx(own.risk.item(), rel=0.005)
    assert loaded.explain(NEW[:2]).contribution.shape == (2, 4)
    with pytest.warns(bd.Notice, match="for per-row costs"):
        trials.save(tmp_path / "trials.nc")
    for copy in (bd.load(tmp_path / "trials.nc"), pickle.loads(pickle.dumps(trials))):
        assert bd.risk(copy, PACKS).risk == bd.risk(trials, PACKS).risk


def page(source, tmp_path, **options):
    bd.write_report(source, tmp_path / "report.html", **options)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", (tmp_path / "report.html").read_text("utf-8"))).split())


def test_the_report_prices_service_levels_and_checks_the_quantiles(reg, tmp_path):
    words = page(reg, tmp_path, test=(NEW, TRUTH), by="shop", unit="$")
    enough = reg.decide(NEW, bd.LinearLoss(19, 1)).decision.values
    assert f"This policy costs ${by_hand('rates', reg.predict(NEW)).mean():.2f} a case." in words
    assert f" 95% {np.mean(enough >= TRUTH):.1%} {enough.mean():.3g} ${by_hand('rates', enough).mean():.2f} " in words
    assert "enough about as often as they say" in words
    assert "higher means more" in words
    assert "The forecasts are off" in page(reg.trials(NEW, 1.3 * TRUTH), tmp_path, loss=PACKS, by="shop")
    assert "“large” for " in page(reg, tmp_path, loss=VANS, by="shop", time=np.arange(900) // 300)


def line_model(x, t):
    pm.Normal(
        "t",
        pm.Normal("level", 0, 50) + x @ pm.Normal("slope", 0, 20, dims="feature"),
        pm.HalfNormal("s", 20),
        observed=t,
    )


@pytest.mark.nuts
@allow_high_pareto_k
@allow("The fit is bad")
def test_a_pymc_regression_has_the_risk_and_the_report_of_the_conjugate_line(tmp_path):
    fits = [
        bd.BayesRegressor(model, loss=RATES, random_state=0).fit(
            X[["heat"]][:300], Y[:300], data=X[["price", "cost"]][:300]
        )
        for model in (line_model, bd.Polynomial())
    ]
    sampled, exact = (bd.risk(fit.loo_trials(), RATES).risk.item() for fit in fits)
    assert sampled == pytest.approx(exact, rel=0.01)
    assert "R-hat" in page(fits[0], tmp_path)
    fits[0].save(tmp_path / "model.nc")
    assert "R-hat" in page(bd.load(tmp_path / "model.nc", model=line_model), tmp_path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bd.LinearLoss("prize - cost", 1), "'prize'"),
        (lambda: bd.LinearLoss("cost - price", 1), "has no minimum"),
        (lambda: bd.Loss.formula("-price * min(state, action)"), "never grows as the action rises"),
        (lambda: bd.Loss.formula("state - price"), "does not use `action`"),
        (lambda: bd.Loss.formula("action * cost"), "No cost uses `state`"),
        (lambda: bd.Loss.formula("__import__('os')"), "is no formula"),
        (lambda: bd.Loss.by_action({"a": "state * action", "b": 1}), "cannot use `action`"),
        (lambda: bd.Loss.zero_one(["a", "b"]), "this loss is for classes"),
    ],
)
def test_a_bad_loss_is_named(reg, make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        reg.decide(NEW, make())


def test_what_is_for_classes_says_so(trials):
    with pytest.raises(ValueError, match="These trials are of an amount"):
        bd.roc(trials)
    with pytest.raises(TypeError, match="this loss is for an amount"):
        bd.BayesClassifier("lda", loss=VANS).fit(X[["heat"]], Y > 20)


@pytest.mark.parametrize(
    ("text", "loss"),
    [
        ('action,cost\nsmall,"10 + 3 * max(state - 20, 0)"\nlarge,25\n', VANS),
        ("Action;Cost\nany;cost * Action - PRICE * min(State, action)\n", LOSSES["free"]),
        ("action\tcost\n" + "".join(f"{size}\t{PROFIT}\n" for size in PACKS.actions), PACKS),
    ],
)
def test_a_loss_file_gives_the_same_decisions(reg, text, loss):
    read = bd.read_loss(io.StringIO(text), columns=["price", "cost", "State"])
    np.testing.assert_array_equal(reg.decide(NEW[:40], read).expected_loss, reg.decide(NEW[:40], loss).expected_loss)
