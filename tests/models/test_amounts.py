"""The default model of an amount, against the distributions that made its rows."""

import numpy as np
import pandas as pd
import pytest
from notices import allow
from scipy import stats
from sklearn.utils.estimator_checks import check_estimator

import bayes_decide as bd

LEVELS = np.array([0.1, 0.5, 0.9])


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"a": rng.uniform(-2, 2, rows), "b": rng.normal(size=rows), "c": rng.choice(list("pqr"), rows)})


def signal(X):
    return (np.sin(1.5 * X["a"]) + 0.4 * X["b"] + 0.6 * (X["c"] == "q")).to_numpy()


WORLDS = {
    "curved": lambda X: stats.norm(signal(X), 0.4),
    "spread by row": lambda X: stats.norm(signal(X), 0.3 * np.exp(0.6 * X["b"].to_numpy())),
    "long tail": lambda X: stats.lognorm(0.8, scale=1000 * np.exp(signal(X))),
    "counts": lambda X: stats.poisson(2 * np.exp(signal(X))),
    "shares": lambda X: stats.beta(3 * np.exp(signal(X)), 3),
}


def fit(X, y, **options):
    return bd.BayesRegressor(random_state=0).fit(X, y, groups=False, **options)


def orders(reg, X, level):
    return reg.decide(X, bd.LinearLoss(level, 1 - level)).decision.values


def cost(y, action, level):
    return bd.LinearLoss(level, 1 - level)(y, action).mean()


@pytest.mark.parametrize("world", WORLDS)
def test_each_quantile_costs_little_more_than_the_true_one(world):
    X, new = table(2500), table(6000, seed=1)
    reg, truth = fit(X, WORLDS[world](X).rvs(random_state=2)), WORLDS[world](new)
    y = truth.rvs(random_state=3)
    for level in LEVELS:
        assert cost(y, orders(reg, new, level), level) < 1.08 * cost(y, truth.ppf(level), level)
    held = bd.calibration(reg.trials(new, y, groups=False))
    np.testing.assert_allclose(held.observed, held.level, atol=0.03)
    assert reg.predict(new).mean() == pytest.approx(truth.mean().mean(), rel=0.05, abs=0.02)


def test_counts_are_whole_and_never_negative_and_have_probabilities():
    X = table(600)
    reg, far = fit(X, WORLDS["counts"](X).rvs(random_state=0)), table(30).assign(b=-9.0)
    for found in (orders(reg, far, 0.01), orders(reg, X, 0.9), reg.predictive(far).values, reg.interval(far).lower):
        assert (found >= 0).all()
        assert not (found % 1).any()
    assert np.exp(reg.log_likelihood(X.iloc[[0] * 200], np.arange(200))).sum() == pytest.approx(1, abs=1e-3)


def test_a_spike_at_zero_has_its_own_probability():
    X, rng = table(3000), np.random.default_rng(1)
    chance = np.where(X["a"] > 0, 0.7, 0.1)
    reg = fit(X, (rng.random(3000) < chance) * rng.lognormal(5, 1, 3000))
    ends = table(100, seed=2).assign(a=[-1.5, 1.5] * 50)
    np.testing.assert_allclose((reg.predictive(ends) > 0).values.reshape(-1, 2).mean(axis=0), [0.1, 0.7], atol=0.04)
    assert not orders(reg, ends, 0.5)[::2].any()


def test_the_density_totals_one():
    X = table(500)
    grid = np.geomspace(1e-2, 1e7, 6000)
    density = np.exp(fit(X, WORLDS["long tail"](X).rvs(random_state=0)).log_likelihood(X.iloc[[3] * 6000], grid))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.01)


def test_a_small_linear_problem_costs_what_the_straight_line_does():
    costs = np.zeros(2)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(2040, 3))
        y = rng.normal(x @ [2, -1, 0.5])
        for place, model in enumerate(("auto", bd.Polynomial())):
            reg = bd.BayesRegressor(model).fit(x[:40], y[:40], groups=False)
            costs[place] += sum(cost(y[40:], orders(reg, x[40:], level), level) for level in LEVELS)
    assert costs[0] < 1.03 * costs[1]


def test_a_trend_is_followed_beyond_the_rows():
    day = np.arange(60)
    reg = fit(day[:, None], np.random.default_rng(0).normal(100 + 2 * day, 3))
    assert reg.predict([200])[0] == pytest.approx(500, rel=0.03)


def test_a_gap_that_says_something_is_learned_and_a_new_one_widens_the_interval():
    X = table(2000)
    is_gap = np.random.default_rng(1).random(2000) < 0.2
    reg = fit(X.assign(b=X["b"].mask(is_gap)), WORLDS["curved"](X).rvs(random_state=0) + 3 * is_gap)
    new = table(15, seed=2)
    assert np.mean(reg.predict(new.assign(b=np.nan)) - reg.predict(new.assign(b=0.0))) == pytest.approx(3, abs=0.3)
    whole, holed = (reg.interval(rows) for rows in (new, new.assign(a=np.nan)))
    assert (holed.upper - holed.lower).mean() > 1.4 * (whole.upper - whole.lower).mean()


def test_hundreds_of_categories_each_get_their_effect():
    rng = np.random.default_rng(0)
    effect, shop = rng.normal(size=500), rng.integers(500, size=5000)
    reg = fit(pd.DataFrame({"shop": pd.Categorical(shop)}), rng.normal(effect[shop], 0.5))
    assert np.std(reg.predict(pd.DataFrame({"shop": np.unique(shop)})) - effect[np.unique(shop)]) < 0.3
    assert reg.loo_rms_error() == pytest.approx(0.54, abs=0.04)


def test_weights_undo_a_sample_that_was_picked_by_its_amounts():
    X, rng = table(5000), np.random.default_rng(1)
    y = rng.normal(X["b"])
    kept = rng.random(5000) < (chance := np.where(y > 0, 1, 0.25))
    reg = bd.BayesRegressor(weighting="survey").fit(X[kept], y[kept], groups=False, sample_weight=1 / chance[kept])
    assert np.mean(reg.predict(X) - X["b"]) == pytest.approx(0, abs=0.07)
    assert reg.loo_rms_error() == pytest.approx(1, abs=0.06)


def test_repeated_cases_are_left_out_together():
    X, noise = table(150), np.random.default_rng(1).normal(size=150)
    with pytest.warns(bd.Notice, match="not all separate cases"):
        reg = bd.BayesRegressor().fit(pd.concat([X] * 5, ignore_index=True), np.tile(noise, 5))
    assert reg.loo_rms_error() > 0.95 * noise.std()
    assert len(reg.loo_trials()) == 750


def test_a_known_case_gets_a_narrower_interval_than_a_new_one_and_both_hold():
    rng = np.random.default_rng(0)
    cases, level = rng.normal(size=(2150, 4)), rng.normal(size=2150)

    def visits(chosen):
        X = pd.DataFrame(cases[chosen]).add_prefix("fixed").assign(dose=rng.normal(size=len(chosen)))
        return X, rng.normal(level[chosen] + X["dose"], 0.3)

    with pytest.warns(bd.Notice, match="not all separate cases"):
        reg = bd.BayesRegressor().fit(*visits(np.arange(1200) % 150))
    widths = []
    for X, y in (visits(np.arange(2000) % 150), visits(np.arange(150, 2150))):
        ends = reg.interval(X, 0.8)
        assert np.mean((ends.lower.values < y) & (y < ends.upper.values)) == pytest.approx(0.8, abs=0.07)
        widths.append((ends.upper - ends.lower).mean())
    assert widths[0] < 0.5 * widths[1]


def test_a_few_large_groups_still_get_a_curved_fit():
    X = table(800)
    reg = bd.BayesRegressor().fit(X, np.random.default_rng(1).normal(X["a"] ** 2, 0.1), groups=np.arange(800) // 160)
    later = table(200, seed=1)
    assert np.corrcoef(reg.predict(later), later["a"] ** 2)[0, 1] > 0.95


def test_neither_the_order_of_the_rows_nor_the_units_matter():
    X = table(400)
    y = WORLDS["curved"](X).rvs(random_state=0)
    other = fit(X.iloc[::-1, ::-1], 1e6 + 1000 * y[::-1]).predict(X)
    np.testing.assert_allclose((other - 1e6) / 1000, fit(X, y).predict(X), atol=0.02)


@pytest.mark.parametrize("y", [[5.0] * 30, [0.0] * 30, [0.0] * 29 + [3.5], [0, 1] * 15, [-2.5] * 30])
def test_amounts_that_hardly_vary(y):
    found = fit(table(30), y).interval(table(5, seed=1), 0.5)
    assert min(y) - 0.01 <= found.lower.min() <= found.upper.max() <= max(y) + 0.01


@allow("For .* the best action depends on amounts")
def test_censored_sales_give_the_demand_and_say_where_they_cannot():
    X, new = table(3000), table(2000, seed=1)
    demand, truth = (stats.poisson(20 * np.exp(0.3 * signal(rows))) for rows in (X, new))
    wanted, stock = (
        demand.rvs(random_state=0),
        np.round(demand.mean() * np.random.default_rng(1).uniform(0.7, 1.3, 3000)),
    )
    reg = fit(X, np.minimum(wanted, stock), censored=wanted >= stock)
    assert np.mean(orders(reg, new, 0.8) - truth.ppf(0.8)) == pytest.approx(0, abs=0.5)
    assert np.mean(orders(fit(X, np.minimum(wanted, stock)), new, 0.8) - truth.ppf(0.8)) < -2
    assert reg.decide(new, bd.LinearLoss(3, 1)).supported.all()
    promised, met = bd.risk(reg.loo_trials(), bd.LinearLoss(0.8, 0.2)), cost(wanted, orders(reg, X, 0.8), 0.8)
    assert promised.risk == pytest.approx(met, rel=0.07)

    capped = fit(X, np.minimum(wanted, demand.median()), censored=wanted >= demand.median())
    with pytest.warns(bd.Notice, match="the best action depends on amounts"):
        assert capped.decide(new, bd.LinearLoss(19, 1)).supported.mean() < 0.1
    assert capped.decide(new, bd.LinearLoss(1, 4)).supported.mean() > 0.95


def test_a_day_with_no_stock_says_nothing():
    X = table(400)
    wanted, stock = stats.poisson(30 + 5 * X["b"]).rvs(random_state=0), np.where(np.arange(400) < 10, 0, 45)
    with_them, without = (
        fit(X[rows], np.minimum(wanted, stock)[rows], censored=(wanted >= stock)[rows])
        for rows in (stock >= 0, stock > 0)
    )
    np.testing.assert_allclose(with_them.predict(X).mean(), without.predict(X).mean(), atol=0.2)


@pytest.mark.parametrize("share", [0.005, 0.01, 0.014])
@pytest.mark.parametrize("fee", [49.99, 1000, stats.gamma(4, scale=100)], ids=["price", "whole", "varied"])
def test_a_rare_amount_keeps_its_mean(share, fee):
    X = table(3000)
    y = (np.arange(3000) < 3000 * share) * (fee.rvs(3000, random_state=0) if hasattr(fee, "rvs") else fee)
    decided = fit(X, y).decide(X, bd.Loss.by_action({"bear": "state", "insure": 5}))
    assert decided.expected_loss.sel(action="bear").mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize("sizes", [(2, 50, 1000), (0.3, 5000)])
def test_products_of_very_different_sizes_keep_to_their_own(sizes):
    rng = np.random.default_rng(0)
    product = rng.integers(len(sizes), size=3000)
    X, y = table(3000).assign(c=[f"item {code}" for code in product]), rng.poisson(np.array(sizes)[product])
    reg, loss = fit(X, y), bd.LinearLoss(4, 1)
    decided = reg.decide(X, loss)
    figures = pd.DataFrame(
        {"mean": reg.predict(X), "y": y, "expected": decided.expected_loss, "met": loss(y, decided.decision)}
    )
    means = figures.groupby(product).mean()
    np.testing.assert_allclose(means["mean"], means["y"], rtol=0.02, atol=0.1)
    np.testing.assert_allclose(means["expected"], means["met"], rtol=0.2, atol=0.3)


def test_the_column_of_flags_is_no_feature():
    X, y = table(100).assign(out=[True, False, False, False] * 25), np.arange(100.0) % 7
    for flags in ("out", X["out"]):
        reg = fit(X, y, censored=flags)
        assert reg.feature_names_in_.tolist() == ["a", "b", "c"]
    assert reg.trials(table(8, seed=1).assign(out=True), np.ones(8)).censored.all()
    with pytest.warns(bd.Notice, match="these are all taken as exact"):
        reg.trials(table(8, seed=1), np.ones(8))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["3", "n/a", "4", "5"], {}, "text 'n/a' at position 1"),
        ([1, np.nan, 2, 3], {}, "NaN or infinite at position 1"),
        ([1, 2, 3, 4], {"censored": [0, 1, 2, 0]}, "True or False in each row, and is 2 at position 2"),
        ([1, 2, 3, 4], {"censored": [True] * 4}, r"0 sample\(s\) that are not censored"),
        ([1, 2, 3, 4], {"censored": "sold"}, "sold"),
    ],
)
def test_bad_rows_are_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        fit(table(4)[["a"]], y, **options)


def test_other_models_refuse_what_they_cannot_learn():
    line, X, y = bd.BayesRegressor(bd.Polynomial()), table(20), np.arange(20.0)
    for rows, options in ((X, {}), (X[["a"]], {"censored": y > 10}), (X[["a"]].shift(), {})):
        with pytest.raises(ValueError, match="model='auto'"):
            line.fit(rows, y, groups=False, **options)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_s_checks():
    results = check_estimator(bd.BayesRegressor(), on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
