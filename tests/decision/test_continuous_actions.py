"""Continuous actions from a posterior, against closed forms and a linear program."""

import numpy as np
import pytest
import xarray as xr
from scipy import sparse
from scipy.optimize import linprog

import bayes_decide as bd


def draws(seed=0, **makers):
    rng = np.random.default_rng(seed)
    return xr.Dataset({name: (("chain", "draw"), make(rng, (4, 1000))) for name, make in makers.items()})


DEMAND = draws(demand=lambda rng, size: rng.gamma(9, 10, size))


def newsvendor(draws, action):
    return 2 * action["stock"] - 5 * np.minimum(draws["demand"], action["stock"])


@pytest.mark.parametrize("most", [300, 1e7])
def test_the_newsvendor_orders_a_quantile(most):
    result = bd.decide_samples(DEMAND, newsvendor, bounds={"stock": (0, most)})
    best = np.quantile(DEMAND["demand"], 0.6)
    assert result.decision.sel(quantity="stock") == pytest.approx(best, abs=0.1)
    assert result.converged
    least = newsvendor(DEMAND, {"stock": best}).mean().item()
    assert least < result.expected_loss < least + 0.2


def test_the_errors_are_those_of_other_draws():
    results = xr.concat(
        [
            bd.decide_samples(
                DEMAND["demand"][chain, start : start + 250].values,
                lambda state, action: newsvendor({"demand": state}, action),
                bounds={"stock": (0, 300)},
            )
            for chain in range(4)
            for start in range(0, 1000, 250)
        ],
        "run",
    )
    for name in ("decision", "expected_loss"):
        assert results[f"{name}_se"].mean() == pytest.approx(results[name].std(ddof=1).item(), rel=0.45)


def test_an_action_that_fits_noise_is_not_flattered():
    noise = xr.DataArray(np.random.default_rng(0).normal(size=(200, 30)), dims=("draw", "bet"))
    bounds = {f"bet {place}": (-1, 1) for place in range(30)}
    result = bd.decide_samples(noise, lambda state, action: (state * list(action.values())).sum("bet"), bounds=bounds)
    assert (noise * result.decision.values).sum("bet").mean() < -1.2
    assert abs(result.expected_loss) < 2.5 * result.expected_loss_se


def test_a_monopolists_price_in_any_units():
    posterior = draws(
        base=lambda rng, size: rng.normal(1e6, 1e5, size), slope=lambda rng, size: rng.normal(2e8, 2e7, size)
    )

    def loss(draws, action):
        sold = draws["base"] - draws["slope"] * action.price + 100 * np.sqrt(action.ads)
        return 1e9 + 1e-4 * action.ads - (action.price - 1e-3) * sold

    base, slope = (posterior[name].mean().item() for name in ("base", "slope"))
    price, root = np.linalg.solve([[2 * slope, -100], [100, -2e-4]], [base + slope * 1e-3, 0.1])
    result = bd.decide_samples(posterior, loss, bounds={"price": (0, 0.01), "ads": (0, 1e7)})
    np.testing.assert_allclose(result.decision, [price, root**2], rtol=0.01)


def test_a_price_where_each_draw_buys_or_does_not():
    worth = np.random.default_rng(0).uniform(0, 10, 20_000)
    result = bd.decide_samples(
        worth, lambda state, action: -(action.price - 2) * (state > action.price), bounds={"price": (0, 10)}
    )
    assert result.decision.item() == pytest.approx(6, abs=0.3)
    assert result.expected_loss == pytest.approx(-1.6, abs=0.04)


def test_marginal_returns_are_equal_under_a_budget():
    posterior = draws(
        **{
            name: lambda rng, size, mean=mean: rng.normal(mean, 1, size)
            for name, mean in (("tv", 30), ("radio", 20), ("print", 0.2))
        }
    )

    def loss(draws, action):
        return -sum(draws[name] * np.log1p(spent) for name, spent in action.items())

    means = posterior.mean().to_dataarray().values
    price = means[:2].sum() / 102
    for budget in (bd.Budget("tv + radio + print", 100), bd.Budget(dict.fromkeys(posterior, 1), 100)):
        result = bd.decide_samples(posterior, loss, bounds=dict.fromkeys(posterior, (0, 80)), budget=budget)
        np.testing.assert_allclose(result.decision, [*(means[:2] / price - 1), 0], atol=0.02)
        assert result.decision.sum() <= 100
        assert result.shadow_price == pytest.approx(price, rel=0.01)


@pytest.mark.parametrize("assets", [3, 50])
def test_a_portfolios_tail_is_that_of_the_linear_program(assets):
    rng = np.random.default_rng(assets)
    returns = rng.uniform(0, 0.1, assets) + rng.standard_t(5, (1500, assets)) * rng.uniform(0.05, 0.2, assets)
    returns += 0.05 * rng.normal(size=(1500, 1))
    posterior = xr.Dataset({f"a{place}": ("draw", column) for place, column in enumerate(returns.T)})
    whole = " + ".join(map(str, posterior))
    result = bd.decide_samples(
        posterior,
        lambda draws, action: -sum(draws[name] * share for name, share in action.items()),
        bounds=dict.fromkeys(posterior, (0, 1)),
        budget=[bd.Budget(whole, 1), bd.Budget(f"-({whole})", -1)],
        tail=0.05,
    )
    objective = np.r_[np.zeros(assets), 1, np.full(1500, 1 / 75)]
    excess = sparse.hstack([-returns, -np.ones((1500, 1)), -sparse.eye(1500)])
    limits = [(0, 1)] * assets + [(None, None)] + [(0, None)] * 1500
    exact = linprog(objective, excess, np.zeros(1500), [1.0 * (np.arange(len(objective)) < assets)], [1], limits)
    assert result.decision.sum() == pytest.approx(1)
    assert np.sort(-returns @ result.decision.values)[-75:].mean() == pytest.approx(exact.fun, rel=1e-3)
    assert result.tail_loss > exact.fun
    assert result.converged


def test_the_deeper_of_two_valleys_and_a_kink_along_a_diagonal():
    def loss(draws, action):
        valleys = -np.exp(-((action.a - 2) ** 2)) - 1.5 * np.exp(-4 * (action.a - 8.5) ** 2)
        return draws["demand"] / 90 * valleys + 2 * abs(action.a - action.b) + 0.01 * (action.b - 8.5) ** 2

    np.testing.assert_allclose(
        bd.decide_samples(DEMAND, loss, bounds={"a": (0, 10), "b": (0, 10)}).decision, 8.5, atol=0.01
    )


def test_weights_a_fixed_quantity_and_a_log_at_its_bound():
    def loss(draws, action):
        return action.dose * action.fee - draws["demand"] * np.log(action.dose)

    weights = 1.0 * (DEMAND["demand"] > 100)
    result = bd.decide_samples(DEMAND, loss, bounds={"dose": (0, 100), "fee": (4, 4)}, weights=weights)
    np.testing.assert_allclose(result.decision, [DEMAND["demand"].weighted(weights).mean() / 4, 4], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"stock": (0, np.inf)}}, "two finite numbers"),
        ({"bounds": {"stock": (5, 1)}}, "the lower first"),
        ({"bounds": dict.fromkeys(range(51), (0, 1))}, "1 to 50"),
        ({"budget": bd.Budget("stok", 5)}, "Did you mean 'stock'"),
        ({"budget": bd.Budget("2 * stock", 5)}, "the least that the actions could use is 20"),
        ({"actions": [1, 2]}, "takes the place of actions"),
        ({"bounds": None, "actions": [1], "budget": bd.Budget("stock", 5)}, "limits the quantities in bounds"),
        ({"loss": lambda draws, action: draws["demand"].mean()}, "not their mean"),
        ({"loss": lambda draws, action: draws["demand"] * np.random.default_rng().random()}, "other costs each time"),
        ({"loss": lambda draws, action: draws["demand"] * xr.DataArray([1, 2], dims="shop")}, "varies by 'shop'"),
        ({"loss": lambda draws, action: draws["demand"].where(action.stock < 200)}, "NaN or infinite"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bd.decide_samples(DEMAND, **{"loss": newsvendor, "bounds": {"stock": (10, 300)}} | options)


def returns(draws, action):
    return -draws["demand"] * (2 * np.sqrt(action["a"]) + np.sqrt(action["b"]))


@pytest.mark.parametrize("uses", ["a + b", "min(a, 30) + b"])
def test_wide_bounds_do_not_loosen_a_budget(uses):
    result = bd.decide_samples(DEMAND, returns, bounds=dict.fromkeys("ab", (0, 1e9)), budget=bd.Budget(uses, 1))
    assert result.decision.values == pytest.approx([0.8, 0.2], abs=1e-3)
    assert result.decision.sum() <= 1 + 1e-12
    with pytest.raises(ValueError, match="could use is 2"):
        bd.decide_samples(DEMAND, returns, bounds=dict.fromkeys("ab", (1, 1e9)), budget=bd.Budget(uses, 1.999))


def test_a_loss_that_is_vast_at_a_bound():
    result = bd.decide_samples(
        DEMAND, lambda draws, a: np.exp(a["q"]) - draws["demand"] * a["q"], bounds={"q": (0, 100)}
    )
    assert result.decision.item() == pytest.approx(np.log(DEMAND["demand"].mean().item()), abs=1e-3)


def test_many_kinks_that_meet():
    parts = {f"part{size}": size for size in range(1, 9)}

    def kits(draws, action):
        return -draws["demand"] * min(action[name] / size for name, size in parts.items())

    result = bd.decide_samples(
        DEMAND, kits, bounds=dict.fromkeys(parts, (0, 100)), budget=bd.Budget("+".join(parts), 72)
    )
    assert result.decision.values == pytest.approx(2 * np.arange(1, 9), rel=1e-3)
    assert result.shadow_price == pytest.approx(DEMAND["demand"].mean().item() / 36, rel=0.02)
