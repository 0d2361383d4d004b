"""Budgets, against SciPy's linear and integer programs."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import run
from scipy import sparse, stats
from scipy.optimize import LinearConstraint, brentq, linprog, milp
from scipy.special import expit

import bayes_decide as bd

LOSS = bd.Loss.by_action(
    {
        "refuse": {0: 0, 1: 0},
        "half": {0: "-0.12 * amount", 1: "0.3 * amount"},
        "lend": {0: "-0.2 * amount", 1: "0.7 * amount"},
    }
)
ACTIONS = np.array(LOSS.actions)
MONEY, HOURS = {"lend": "amount", "half": "amount / 2"}, {"lend": "hours", "half": 1}


def loans(rows, seed=0, kinds=None):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"amount": rng.lognormal(7, 1, rows).round(2), "hours": rng.uniform(0.5, 3, rows)})
    return rng.beta(1, 8, rows) if kinds is None else rng.choice(rng.beta(1, 12, kinds), rows), data


def tables(data):
    amount, hours = data["amount"].to_numpy(), data["hours"].to_numpy()
    return np.outer(amount, [0, 0.5, 1]), np.column_stack([0 * hours, 0 * hours + 1, hours])


def program(cost, uses, totals, integer):
    one_each = sparse.kron(sparse.eye(len(cost)), np.ones((1, cost.shape[1])))
    limits = np.array([use.ravel() for use in uses])
    if not integer:
        return linprog(cost.ravel(), limits, totals, one_each, np.ones(len(cost)))
    constraints = [LinearConstraint(one_each, 1, 1), LinearConstraint(limits, ub=totals)]
    return milp(cost.ravel(), constraints=constraints, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 1e-10})


def solved(rows, seed, limits, kinds=None):
    """The decisions as a table, with the program's own terms."""
    (p, data), share = loans(rows, seed, kinds), np.random.default_rng(seed).uniform(0.05, 0.4)
    uses = [*tables(data), np.tile([0.0, 1, 0], (rows, 1))]
    totals = [share * data["amount"].sum(), 1.2 * share * rows, rows // 20]
    budgets = [bd.Budget(MONEY, totals[0]), bd.Budget(HOURS, totals[1])][:limits]
    result = bd.decide(p, LOSS, data=data, budget=budgets, capacity={"half": totals[2]} if limits == 3 else None)
    taken = result.decision.values[:, None] == ACTIONS
    for use, total in zip(uses[:limits], totals, strict=False):
        assert use[taken].sum() <= total * (1 + 1e-12)
    return (
        result,
        result.expected_loss.values[taken].sum(),
        (result.expected_loss.values, uses[:limits], totals[:limits]),
    )


@pytest.mark.parametrize(("rows", "limits"), [(1, 1), (7, 1), (300, 1), (7, 2), (120, 2), (120, 3)])
@pytest.mark.parametrize("seed", range(4))
def test_it_is_exact_for_a_few_hundred_rows(rows, limits, seed):
    _, cost, terms = solved(rows, seed, limits)
    assert cost == pytest.approx(program(*terms, integer=True).fun, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("kinds", [None, 1, 3], ids=["distinct", "all tied", "three kinds"])
@pytest.mark.parametrize("limits", [1, 2, 3])
def test_it_is_near_the_relaxation_at_size_and_has_its_prices(limits, kinds):
    result, cost, terms = solved(4000, 1, limits, kinds)
    relaxed = program(*terms, integer=False)
    assert cost <= relaxed.fun * (1 - 1e-3)
    prices = [*np.atleast_1d(result.shadow_price), *([result.capacity_price.sel(action="half")] if limits == 3 else [])]
    np.testing.assert_allclose(np.multiply(prices, terms[2]), -relaxed.ineqlin.marginals * terms[2], atol=-0.01 * cost)


def test_a_budget_of_heads_is_a_capacity():
    p, data = loans(500)
    by_heads = bd.decide(p, LOSS, data=data, capacity={"lend": 30})
    by_money = bd.decide(p, LOSS, data=data, budget=bd.Budget({"lend": 0.1}, 3))
    assert by_money.decision.equals(by_heads.decision)
    assert by_money.shadow_price * 0.1 == pytest.approx(by_heads.shadow_price.sel(action="lend").item())


def test_one_that_does_not_bind_changes_nothing_and_is_worth_nothing():
    p, data = loans(50)
    result = bd.decide(p, LOSS, data=data, budget=bd.Budget(MONEY, 1e9))
    assert result.decision.equals(bd.decide(p, LOSS, data=data).decision)
    assert result.shadow_price == 0


def test_each_period_and_each_batch_has_its_own():
    p, data = loans(300)
    data["month"], totals = np.arange(300) // 100, {0: 5000, 1: 20_000, 2: 0}
    result = bd.decide(p, LOSS, data=data, budget=bd.Budget(MONEY, totals), per="month")
    for month, rows in data.groupby("month"):
        alone = bd.decide(p[rows.index], LOSS, data=rows, budget=bd.Budget(MONEY, totals[month]))
        assert result.decision[rows.index].equals(alone.decision)
        assert result.shadow_price.sel(per=month) == pytest.approx(alone.shadow_price.item())
    budget = bd.Budget(MONEY, 5000)
    assert bd.decide(p, LOSS, data=data, budget=budget, batch=100).decision.equals(
        bd.decide(p, LOSS, data=data, budget=budget, per="month").decision
    )


def test_tied_rows_are_not_served_in_their_order():
    result = bd.decide(np.full(2000, 0.01), LOSS, data={"amount": np.full(2000, 10)}, budget=bd.Budget(MONEY, 5000))
    assert np.flatnonzero(result.decision != "refuse").mean() == pytest.approx(1000, abs=60)


def test_one_that_cannot_be_met_gives_the_least_that_could():
    p, data = [0.1] * 3, {"amount": [100, 200, 400], "hours": [1, 2, 3]}
    with pytest.raises(ValueError, match="cannot be met: the least that the actions could use is 15"):
        bd.decide(p, LOSS, data=data, budget=bd.Budget(MONEY | {"refuse": 5}, 10))
    with pytest.raises(ValueError, match="within the other limits, the least that the actions could use is 150"):
        bd.decide(p, LOSS, data=data, budget=bd.Budget(MONEY, 149), capacity={"refuse": 1})
    assert bd.decide(p, LOSS, data=data, budget=bd.Budget(MONEY, 150), capacity={"refuse": 1}).decision[2] == "refuse"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"budget": bd.Budget({"lent": 1}, 5)}, "lent"),
        (lambda: {"budget": bd.Budget({"lend": "amont"}, 5)}, "Did you mean 'amount'"),
        (lambda: {"budget": bd.Budget("amount", 5)}, "say which uses what"),
        (lambda: {"budget": bd.Budget(MONEY, np.nan)}, "finite number"),
        (lambda: {"budget": bd.Budget({"lend": [1, 2]}, 5)}, "in a column"),
        (lambda: {"budget": bd.Budget(MONEY, {1: 5})}, "per="),
        (lambda: {"budget": 500}, "takes a bd.Budget"),
        (lambda: {"budget": bd.Budget(MONEY, 5), "rule": "minimax"}, "not both"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bd.decide([0.1, 0.2], LOSS, data={"amount": [1, 2]}, **options())


def applicants(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"score": rng.normal(size=rows), "amount": rng.lognormal(7, 0.5, rows).round()})
    return X, 1 * (rng.random(rows) < expit(-2 - 1.2 * X["score"]))


def paid(X, y, decision):
    taken = np.asarray(decision)[:, None] == ACTIONS
    return (np.where(np.asarray(y)[:, None], [0, 0.3, 0.7], [0, -0.12, -0.2]) * X[["amount"]].to_numpy())[taken]


def test_the_promise_for_batches_is_what_fresh_ones_meet(tmp_path):
    policy = bd.Policy(LOSS, budget=bd.Budget(MONEY, 10_000), batch=40)
    clf, (X, y) = bd.BayesClassifier("lda", policy=policy).fit(*applicants(3000, 0)), applicants(20_000, 1)
    promise, decision = bd.risk(clf.loo_trials(), policy, interval=0.99), clf.predict(X)
    assert tables(X.assign(hours=0))[0][decision[:, None] == ACTIONS].reshape(-1, 40).sum(axis=1).max() <= 10_000
    assert promise.risk_lower < paid(X, y, decision).mean() < promise.risk_upper
    assert promise.baseline_action == "refuse"
    clf.save(tmp_path / "model.nc")
    loaded = bd.load(tmp_path / "model.nc")
    np.testing.assert_array_equal(loaded.predict(X[:400]), decision[:400])
    assert bd.risk(loaded.loo_trials(), loaded.policy_).risk == pytest.approx(promise.risk.item(), rel=0.03)
    assert (clf.decide(X[:400], budget=[]).decision == "lend").mean() > 0.4
    assert not clf.monitor(X[:2000], y[:2000]).cost_alarm


def test_the_curve_says_what_more_would_buy(tmp_path):
    (X, y), budget = applicants(3000, 0), bd.Budget(MONEY, 500_000)
    clf = bd.BayesClassifier("lda", policy=bd.Policy(LOSS, budget=budget)).fit(X, y)
    trials = clf.loo_trials()
    curve, own = bd.saving_curve(trials, clf.policy_), bd.risk(trials, clf.policy_)
    assert curve.saving.sel(total=500_000) == pytest.approx(3000 * own.saving.item())
    more = curve.sel(total=550_000, method="nearest")
    assert more.gain == pytest.approx(
        3000 * (own.risk - bd.risk(trials, LOSS, budget=bd.Budget(MONEY, 550_000)).risk).item()
    )
    assert more.expected_gain == pytest.approx(50_000 * clf.decide(X).shadow_price.item(), rel=0.05)
    assert (np.diff(curve.expected_saving) >= 0).all()
    assert bd.plot_curve(curve).get_xlabel() == "Budget"
    bd.write_report(clf, tmp_path / "report.html", time=np.arange(3000) // 1000)
    assert "Another 50,000 of budget" in (tmp_path / "report.html").read_text("utf-8")


def test_a_backtest_spends_it_in_each_period():
    (X, y), budget = applicants(1500, 0), bd.Budget(MONEY, 100_000)
    result = bd.backtest(bd.BayesClassifier("lda", loss=LOSS), X, y, time=np.arange(1500) // 500, budget=budget)
    last = bd.BayesClassifier("lda", loss=LOSS).fit(X[:1000], y[:1000]).decide(X[1000:], budget=budget).decision
    assert result.risk[-1] == pytest.approx(paid(X[1000:], y[1000:], last).mean())


def test_feedback_follows_it_when_exploring_too():
    rng = np.random.default_rng(0)
    X, gave = pd.DataFrame({"size": rng.uniform(1, 5, 1500)}), rng.random(1500) < 0.5
    loss = bd.Loss.by_action({False: "-state", True: "size - state"})
    bandit = bd.BayesBandit(loss=loss).fit(X, rng.normal(6.0 * gave), action=gave)
    budget = bd.Budget({True: "size"}, 100)
    for explore in (False, True):
        given = X["size"][:200][bandit.decide(X[:200], budget=budget, explore=explore).decision.values]
        assert 95 < given.sum() <= 100
        assert given.median() < 2
    assert bd.risk(bandit.loo_trials(), loss, budget=budget, batch=200).saving == pytest.approx(1.4, abs=0.2)


def products(rows, seed, is_whole=False):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"usual": rng.uniform(20, 80, rows), "cost": rng.uniform(1, 5, rows), "margin": rng.uniform(1, 9, rows)}
    )
    return X, rng.poisson(X["usual"]) if is_whole else rng.normal(X["usual"], 5)


SHOP = bd.LinearLoss(under="margin", over="cost")


@pytest.mark.parametrize("share", [0.1, 0.6, 0.95])
def test_orders_under_one_total_are_the_newsvendors_at_a_price(share):
    reg, (X, _) = bd.BayesRegressor(bd.Polynomial(), loss=SHOP).fit(*products(3000, 0)), products(400, 1)
    mean = reg.decide(X, "squared").decision.values
    spread = (reg.interval(X).upper.values - mean) / stats.norm.ppf(0.95)

    def orders(price):
        level = (X["margin"] - price * X["cost"]) / (X["margin"] + X["cost"])
        return np.where(level > 0, stats.norm.ppf(level.clip(1e-9), mean, spread), 0).clip(0)

    def cost(order):
        z = (order - mean) / spread
        short = spread * (stats.norm.pdf(z) - z * stats.norm.sf(z))
        return (X["margin"] * short + X["cost"] * (short + order - mean)).sum()

    total = share * (orders(0) @ X["cost"])
    price = brentq(lambda price: orders(price) @ X["cost"] - total, 0, 10)
    result = reg.decide(X, budget=bd.Budget("cost * action", total))
    spent = result.decision.values @ X["cost"]
    assert total * (1 - 1e-4) < spent <= total * (1 + 1e-12)
    least = cost(orders(price)) + price * (orders(price) @ X["cost"] - total)
    assert cost(result.decision.values) == pytest.approx(least, rel=3e-3)
    assert result.shadow_price == pytest.approx(price, rel=0.05, abs=0.02)


def test_whole_orders_stay_whole_and_their_risk_holds(tmp_path):
    policy = bd.Policy(SHOP, budget=bd.Budget("cost * action", 20_000), batch=200)
    reg, (X, y) = bd.BayesRegressor(policy=policy).fit(*products(1000, 0, True)), products(2000, 1, True)
    order, promise = reg.predict(X), bd.risk(reg.loo_trials(), policy, interval=0.99)
    assert not (order % 1).any()
    assert (order * X["cost"]).to_numpy().reshape(10, 200).sum(axis=1) == pytest.approx(20_000 - 2, abs=2)
    assert (
        promise.risk_lower < np.maximum(X["margin"] * (y - order), X["cost"] * (order - y)).mean() < promise.risk_upper
    )
    assert promise.baseline_action == pytest.approx(20_000 / 200 / 3, rel=0.05)
    assert reg.decide(X[:1], budget=bd.Budget("action", 7.5)).decision == 7
    trays = bd.Loss.formula("cost * action - (cost + margin) * min(state, action)", actions=range(0, 100, 6))
    assert 19_990 < reg.decide(X[:200], trays).decision.values @ X["cost"][:200] <= 20_000
    assert not reg.monitor(X, y).cost_alarm
    reg.save(tmp_path / "model.nc")
    bd.write_report(bd.load(tmp_path / "model.nc"), tmp_path / "report.html")
    assert "What a larger budget would buy" in (tmp_path / "report.html").read_text("utf-8")


def test_the_commands_follow_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = applicants(1000, 0)
    X.assign(bad=y, Hours=2).to_csv("past.csv", index=False)
    (tmp_path / "loss.csv").write_text(
        "action,0,1\nrefuse,0,0\nhalf,-0.12*amount,0.3*amount\nlend,-0.2*amount,0.7*amount\n"
    )
    budget = "--budget 'lend=Amount,half=min(amount / 2, 1e6):200000'"
    fitted = json.loads(
        run(f"fit past.csv --target bad --loss loss.csv --model lda --ignore hours {budget} -o m.nc --json").stdout
    )
    clf = bd.BayesClassifier("lda", policy=bd.Policy(LOSS, budget=bd.Budget(MONEY, 200_000))).fit(X, y)
    assert fitted["risk"] == pytest.approx(bd.risk(clf.loo_trials(), clf.policy_).risk.item())
    assert "One more unit of budget" in run("decide m.nc past.csv --reasons 1 -o out.csv").stderr
    written = pd.read_csv("out.csv")
    np.testing.assert_array_equal(written["decision"], clf.predict(X))
    assert written["reason_1"].str.startswith("no budget was left").any()
    assert "Another 20,000 of budget" in " ".join(run("report m.nc -o r.html").stdout.split())
    run("decide m.nc past.csv --budget lend=hours:10 --budget half=1:3 -o out.csv")
    assert pd.read_csv("out.csv")["decision"].value_counts().to_dict() == {"refuse": 992, "lend": 5, "half": 3}
    run("decide m.nc past.csv --budget none -o out.csv")
    assert (pd.read_csv("out.csv")["decision"] == "lend").mean() > 0.4
    assert "ACTION=FORMULA:TOTAL" in run("decide m.nc past.csv --budget lend=amount", 1).stderr
    X, y = products(300, 0, True)
    X.assign(sold=y).to_csv("shop.csv", index=False)
    run("fit shop.csv --target sold --amount --under margin --over cost --budget 'cost * action:9000' -o m.nc")
    run("decide m.nc shop.csv --reasons 1 -o out.csv")
    assert 8990 < pd.read_csv("out.csv").eval("cost * decision").sum() <= 9000


@pytest.mark.parametrize("seed", range(20))
def test_a_huge_cost_or_use_forbids_an_action_under_several_budgets(seed):
    rng, plans = np.random.default_rng(seed), np.indices((3,) * 6).reshape(6, -1).T
    tables = rng.random((3, 6, 3))
    tables[:, :, 1:][rng.random((3, 6, 2)) < 0.2] = 1e9
    cost, *used = tables[:, np.arange(6), plans].sum(axis=2)
    totals = 1.1 * np.array(used)[:, 0]
    data = {
        f"{name}{action}": table[:, action] for name, table in zip("cuv", tables, strict=True) for action in range(3)
    }
    loss = bd.Loss.by_action({action: dict.fromkeys((0, 1), f"c{action}") for action in range(3)})
    budgets = [bd.Budget({a: f"{name}{a}" for a in range(3)}, total) for name, total in zip("uv", totals, strict=True)]
    chosen = bd.decide(np.full(6, 0.5), loss, data=data, budget=budgets).decision.values
    assert tables[0, np.arange(6), chosen].sum() == pytest.approx(
        cost[(np.transpose(used) <= totals).all(axis=1)].min()
    )


def test_amounts_move_whichever_way_a_budget_asks():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=300)})
    reg = bd.BayesRegressor(random_state=0).fit(X, 3 * X["x"] + rng.normal(size=300))
    best = reg.predict(X[:5])
    for sign in (1, -1):
        decided = reg.decide(X[:5], budget=bd.Budget(f"{sign} * action", sign * best.sum() - 2.5))
        assert decided.decision.values == pytest.approx(best - sign * 0.5, abs=0.02)
