"""Decisions from a whole posterior, against closed forms, literal loops and ArviZ."""

import subprocess
import sys
import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize, signal, stats

import bayes_decide as bd


def drawn(values, **coords):
    values = np.asarray(values)
    labels = {"chain": range(values.shape[0]), "draw": range(values.shape[1]), **coords}
    return xr.DataArray(values, labels, tuple(labels))


def chains(rng, rho, shape=(4, 1000)):
    shocks = rng.normal(size=shape)
    shocks[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks, axis=1)


@pytest.fixture
def losses(rng):
    values = rng.normal([0, -0.2, 0.1], [1, 2, 0.5], (4, 250, 2, 3)) + np.array([[0], [5]])
    return drawn(values, shop=["north", "south"], action=["a", "b", "c"])


class TestFigures:
    def test_they_equal_a_literal_computation(self, losses):
        result = bd.decide_draws(losses.transpose("action", "shop", "draw", "chain"), interval=0.8)
        for shop in ("north", "south"):
            table, own = losses.sel(shop=shop).values.reshape(-1, 3), result.sel(shop=shop)
            regret = (table - table.min(axis=1, keepdims=True)).mean(axis=0)
            assert own.decision == "abc"[table.mean(axis=0).argmin()]
            assert own.expected_loss.values == pytest.approx(table.mean(axis=0))
            assert own.loss_upper.values == pytest.approx(np.sort(table, axis=0)[899])
            assert own.probability_best.values == pytest.approx(np.bincount(table.argmin(axis=1)) / 1000)
            assert own.regret.values == pytest.approx(regret)
            assert own.value_of_perfect_information == pytest.approx(regret.min())

    def test_the_action_that_is_most_often_best_need_not_be_the_decision(self):
        result = bd.decide_draws({"gamble": np.tile([-1, -1, -1, 10], 25), "hold": 0})
        assert (result.decision, result.probability_best.values.tolist()) == ("hold", pytest.approx([0.75, 0.25]))

    def test_equal_actions_share_their_draws_and_the_first_is_taken(self):
        draws = np.tile([0.3, 0.3, 0.3, 0.9], 25)
        result = bd.decide_draws({"a": draws, "b": draws / 3 * 3 + 0.1 - 0.1, "c": 0.6})
        assert result.decision == "a"
        assert result.probability_best.values == pytest.approx([0.375, 0.375, 0.25])

    @pytest.mark.parametrize(("scale", "offset"), [(1e-15, 0), (1e12, 0), (1, 1e9)])
    def test_units_and_offsets_change_nothing(self, losses, scale, offset):
        plain, moved = bd.decide_draws(losses), bd.decide_draws(losses * scale + offset)
        xr.testing.assert_equal(plain[["decision", "contender"]], moved[["decision", "contender"]])
        xr.testing.assert_allclose(plain.probability_best, moved.probability_best)
        xr.testing.assert_allclose(plain.effective_draws, moved.effective_draws, rtol=1e-3)

    def test_an_action_that_is_ruled_out_changes_nothing(self, losses):
        columns = dict(losses.to_dataset("action"))
        more = bd.decide_draws({"never": 1e18, **columns}).sel(action=["a", "b", "c"])
        xr.testing.assert_allclose(more.drop_vars("decision"), bd.decide_draws(columns).drop_vars("decision"))

    def test_whole_weights_are_repeated_draws(self, rng):
        table, counts = pd.DataFrame(rng.normal(size=(200, 3))), rng.integers(0, 4, 200)
        names = ["expected_loss", "loss_lower", "tail_loss", "probability_best", "regret"]
        weighted = bd.decide_draws(table, weights=counts, tail=0.13, interval=0.77)
        repeated = bd.decide_draws(table.loc[table.index.repeat(counts)], tail=0.13, interval=0.77)
        xr.testing.assert_allclose(weighted[names], repeated[names])


class TestTail:
    def test_a_normal_tail_has_its_closed_form(self):
        z = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
        result = bd.decide_draws({"risky": 2 * z - 1, "safe": 2}, tail=0.1)
        assert result.tail_loss.values == pytest.approx([2 * stats.norm.pdf(stats.norm.ppf(0.9)) / 0.1 - 1, 2], 1e-3)
        assert (result.decision, result.expected_loss.values.tolist()) == ("safe", pytest.approx([-1, 2]))

    def test_a_draw_at_the_edge_counts_in_part(self):
        assert bd.decide_draws({"a": [1, 2, 3, 10]}, tail=0.375).tail_loss.item() == pytest.approx((10 + 1.5) / 1.5)

    def test_the_whole_is_the_mean(self, losses):
        result = bd.decide_draws(losses, tail=1)
        assert result.tail_loss.values == pytest.approx(result.expected_loss.values)

    def test_a_tail_of_two_draws_settles_nothing(self, rng):
        table = {"a": rng.normal(size=200), "b": rng.normal(1, size=200)}
        assert bd.decide_draws(table, tail=0.01).unstable
        assert not bd.decide_draws(table).unstable


class TestMonteCarloError:
    @pytest.mark.parametrize("rho", [0, 0.5, 0.9])
    def test_it_agrees_with_arviz(self, rng, rho):
        gaps = drawn(np.moveaxis([1 + chains(rng, rho) for _ in range(20)], 0, -1), case=range(20))
        result = bd.decide_draws({"a": 0, "b": gaps})
        ratio = result.difference_se.sel(action="b") / az.mcse(gaps, method="mean")
        assert ratio.mean() == pytest.approx(1, abs=0.04)
        assert result.effective_draws.mean() == pytest.approx(4000 * (1 - rho) / (1 + rho), rel=0.15)

    def test_the_same_draws_are_unstable_only_when_autocorrelated(self, rng):
        slow = chains(rng, 0.98)
        slow += 0.1 - slow.mean()
        assert bd.decide_draws({"a": 0, "b": drawn(slow)}).unstable
        assert not bd.decide_draws({"a": 0, "b": drawn(rng.permutation(slow.ravel()).reshape(4, -1))}).unstable

    def test_a_shuffle_by_extract_does_not_hide_autocorrelation(self, rng):
        slow = drawn(0.1 + chains(rng, 0.98)).to_dataset(name="gap")
        picked = az.extract(xr.DataTree.from_dict({"posterior": slow}), num_samples=3000, random_seed=0)
        assert bd.decide_draws({"a": 0, "b": picked}).effective_draws < 150

    def test_chains_that_disagree_are_unstable(self, rng):
        assert bd.decide_draws({"a": 0, "b": drawn(rng.normal([[1], [1], [1], [-1]], 0.1, (4, 1000)))}).unstable

    def test_what_actions_share_cancels(self, rng):
        shared = 1000 * rng.normal(size=4000)
        assert not bd.decide_draws({"a": shared, "b": shared + rng.normal(0.01, 0.01, 4000)}).unstable

    @pytest.mark.parametrize("options", [{}, {"tail": 0.2}, {"weights": True}])
    def test_errors_match_the_spread_over_repeats(self, rng, options):
        z = drawn(np.moveaxis([chains(rng, 0.6, (2, 500)) for _ in range(300)], 0, -1), run=range(300))
        if "weights" in options:
            options = {"weights": rng.lognormal(size=(2, 500))}
        result = bd.decide_draws({"a": -1, "b": z}, **options).sel(action="b")
        for name, se in (
            ("tail_loss" if "tail" in options else "expected_loss", "difference_se"),
            ("value_of_perfect_information", "value_of_perfect_information_se"),
        )[: 1 if "tail" in options else 2]:
            assert result[se].mean() / result[name].std() == pytest.approx(1, abs=0.15)


class TestForms:
    def test_every_form_gives_one_result(self, losses, rng):
        expected, stacked = bd.decide_draws(losses), losses.stack(sample=("chain", "draw"))
        shuffled = stacked.isel(sample=rng.permutation(1000))
        mixed = {"a": losses[..., 0], "b": shuffled.sel(action="b"), "c": losses[::-1, :, ::-1, 2]}
        for form in (stacked, shuffled, losses.to_dataset("action"), mixed):
            xr.testing.assert_allclose(bd.decide_draws(form), expected)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda a: a.where((a.draw != 3) | (a.action != "b") | (a.shop != "south")), "'b' is NaN.* 4 of.*'south'"),
            (lambda a: a[:1, :1], "single draw"),
            (lambda a: a.mean(("chain", "draw")), "no draws"),
            (lambda a: a.rename(action="variant"), "Name that of the actions"),
            (lambda a: {"a": a[..., 0], "b": a[:, ::2, :, 1]}, "do not pair up.*4 × 250.*4 × 125"),
            (lambda a: {"a": a[:, :100, :, 0], "b": a[:, 100:200, :, 1]}, "draw 0 of chain 0"),
            (lambda a: {"a": a[0, :, :, 0], "b": a[1, :, :, 1]}, "do not pair up"),
            (lambda a: {"a": a[..., 0], "b": a[:, :, :1, 1]}, "Along 'shop'"),
            (lambda a: {"a": a[:, :, 0, 0].values}, "name the dimensions"),
            (lambda a: a.values, "which draws belong to which action"),
            (lambda a: pd.DataFrame({"id": ["x", "y"], "a": [1, 2]}), "'id' are not numbers"),
        ],
    )
    def test_bad_losses_name_the_cause(self, losses, change, message):
        with pytest.raises((ValueError, TypeError), match=message):
            bd.decide_draws(change(losses))

    @pytest.mark.parametrize(
        ("weights", "message"), [([-1.0, -2, -3], "logarithms"), ([0, 1, 0], "single draw"), ([1, 1], "pair up")]
    )
    def test_bad_weights_name_the_cause(self, weights, message):
        with pytest.raises(ValueError, match=message):
            bd.decide_draws({"a": [1, 2, 3], "b": 2}, weights=weights)

    def test_pymc_is_not_imported(self):
        code = (
            "import sys, numpy as np, bayes_decide as bd; x = np.random.default_rng(0).normal(size=500);"
            "bd.decide_draws({'a': x, 'b': 0}); bd.value_of_information({'a': x, 'b': 0}, x); bd.decide_samples(x);"
            "sys.exit('pymc' in sys.modules)"
        )
        assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def net_cost(draws, action):
    return draws["cost"] * action - 5 * np.minimum(draws["demand"], action)


class TestSamplesOfSeveralVariables:
    @pytest.fixture
    def posterior(self, rng):
        demand = drawn(rng.poisson([5, 9], (2, 200, 2)).astype(np.uint8), shop=["north", "south"])
        unused = drawn(np.full((2, 200, 3), np.nan), other=range(3))
        return xr.Dataset({"demand": demand, "cost": drawn(rng.gamma(20, 0.1, (2, 200))), "unused": unused})

    def test_the_results_are_those_of_the_losses(self, posterior, rng):
        weights, trace = drawn(rng.random((2, 200))), xr.DataTree.from_dict({"posterior": posterior})
        table = bd.decide_draws({order: net_cost(posterior, order) for order in range(15)}, weights=weights, tail=0.5)
        for samples in (posterior, trace.posterior, az.extract(trace, num_samples=400, random_seed=0)):
            result = bd.decide_samples(samples, net_cost, actions=range(15), weights=weights, tail=0.5)
            xr.testing.assert_allclose(result, table)
        named = bd.decide_samples(posterior.assign(w=weights), net_cost, actions=range(15), weights="w", tail=0.5)
        xr.testing.assert_allclose(named, table)

    def test_a_frame_keeps_its_types_and_any_column_name(self, posterior):
        plans = pd.DataFrame({"size": [0, 5, 30], "name": ["shut", "north", "north"], "fee": 0.5}, list("xyz"))

        def loss(draws, plan):
            assert type(plan.size) is int
            return 0 if plan.name == "shut" else net_cost(draws.sel(shop=plan["name"]), plan.size) + plan.fee

        result = bd.decide_samples(posterior, loss, actions=plans)
        assert (result.decision, result.sel(action=result.decision)["size"]) == ("y", 5)

    def test_memory_does_not_grow_with_the_actions(self, rng, monkeypatch):
        monkeypatch.setattr("bayes_decide.decision.posterior.samples._MOST_REMEMBERED", 100_000)
        samples = xr.Dataset({"x": ("draw", rng.normal(size=20_000))})
        tracemalloc.start()
        result = bd.decide_samples(samples, lambda d, a: (d.x - a) ** 2, actions=np.linspace(-2, 2, 201))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (result.decision, peak) == (pytest.approx(0, abs=0.021), pytest.approx(0, abs=20_000 * 201 * 8 / 5))
        with pytest.warns(bd.Notice, match="called again"):
            noisy = bd.decide_samples(samples, lambda d, a: d.x * a + rng.random(), actions=range(6))
        assert "probability_best" not in noisy

    @pytest.mark.parametrize(
        ("loss", "message"),
        [
            ("squared", "Choose one of 'demand'"),
            (lambda d, a: d * a, "gave a Dataset"),
            (lambda d, a: d.cost.mean() * a, "not their mean"),
            (lambda d, a: d.cost.mean("draw") * a, "not those of the samples"),
            (lambda d, a: np.where(d.demand > a, 1, 0), "xr.where"),
            (lambda d, a: d.unused * a, "action 1 is NaN"),
        ],
    )
    def test_a_bad_loss_names_the_cause(self, posterior, loss, message):
        with pytest.raises((ValueError, TypeError), match=message):
            bd.decide_samples(posterior, loss, actions=[1, 2])

    def test_narrow_integers_do_not_overflow(self):
        counts = xr.Dataset({"n": ("draw", np.int32([60_000, 60_001]))})
        assert bd.decide_samples(counts, lambda d, a: (d.n - a) ** 2, actions=[0, 60_000]).decision == 60_000

    def test_a_loss_that_is_already_averaged_claims_no_certainty(self, posterior):
        for loss in (
            lambda d, a: ((d - a) ** 2).mean(("chain", "draw")),
            lambda d, a: np.mean((d.values - a) ** 2, (0, 1)),
        ):
            result = bd.decide_samples(posterior.demand, loss, actions=[5, 9])
            assert (set(result), result.decision.values.tolist()) == ({"decision", "expected_loss"}, [5, 9])

    def test_a_single_draw_is_refused(self, posterior):
        with pytest.raises(ValueError, match="single draw"):
            bd.decide_samples(posterior.isel(chain=[0], draw=[0]), net_cost, actions=[1, 2])


class TestLabeledLinearLoss:
    @pytest.fixture
    def demand(self, rng):
        return drawn(rng.gamma([5, 9], size=(2, 200, 2)), shop=["north", "south"])

    def test_costs_follow_their_labels(self, demand):
        rates = {"south": 9, "north": 1}
        for under in (pd.Series(rates), xr.DataArray([9, 1], {"shop": list(rates)})):
            result = bd.decide_samples(demand, bd.LinearLoss(under, 1))
            on_a_grid = bd.decide_samples(demand, bd.LinearLoss(under, 1), actions=[4, 8, 12])
            for shop, rate in rates.items():
                alone = demand.sel(shop=shop), bd.LinearLoss(rate, 1)
                xr.testing.assert_allclose(result.sel(shop=shop), bd.decide_samples(*alone))
                xr.testing.assert_allclose(on_a_grid.sel(shop=shop), bd.decide_samples(*alone, actions=[4, 8, 12]))

    def test_a_new_dimension_is_kept(self, demand):
        result = bd.decide_samples(demand, bd.LinearLoss(xr.DataArray([1, 3], {"margin": [1, 3]}), 1))
        expected = np.quantile(demand.values.reshape(-1, 2), [0.5, 0.75], axis=0, method="inverted_cdf")
        assert result.decision.transpose("margin", "shop").values == pytest.approx(expected)

    def test_costs_by_draw_and_weights_match_a_search(self, demand, rng):
        state, weights = demand.sel(shop="north"), rng.random((2, 200))
        loss = bd.LinearLoss(under=state**2 / 10, over=2)
        found = optimize.minimize_scalar(lambda a: np.average(loss(state, a), weights=weights), (0, 20), tol=1e-12)
        result = bd.decide_samples(state, loss, weights=weights)
        assert (result.decision, result.expected_loss) == pytest.approx((found.x, found.fun))

    def test_a_frames_columns_meet_a_named_series(self, rng):
        demand = pd.DataFrame(rng.poisson([20, 50], (1001, 2)), columns=pd.Index([101, 102], name="sku"))
        under = pd.Series([1, 9, 2], pd.Index([102, 101, 103], name="sku"))
        result = bd.decide_samples(demand, bd.LinearLoss(under.iloc[:2], 1))
        assert result.decision.values.tolist() == [demand[101].quantile(0.9), demand[102].median()]
        with pytest.raises(ValueError, match="labels"):
            bd.decide_samples(demand, bd.LinearLoss(under, 1))

    def test_other_labels_are_refused(self, demand):
        for under in (pd.Series({"north": 1, "east": 2}), xr.DataArray([1], {"shop": ["north"]})):
            with pytest.raises(ValueError, match="labels"):
                bd.decide_samples(demand, bd.LinearLoss(under, 1))
        with pytest.raises(TypeError, match="no labels"):
            bd.LinearLoss([1, 2], 1)


@pytest.mark.parametrize("is_dataset", [False, True])
def test_a_loss_that_writes_to_its_draws_changes_neither_them_nor_the_result(is_dataset, rng):
    def in_place(draws, stock):
        short = draws["demand"] if is_dataset else draws
        short -= stock
        return 5 * short.clip(0) + stock

    demand, stocks = rng.normal(100, 10, 400), [90, 100, 110, 120]
    samples = xr.DataArray(demand.copy(), dims="draw", name="demand")
    result = bd.decide_samples(samples.to_dataset() if is_dataset else samples, in_place, actions=stocks)
    np.testing.assert_allclose(result.expected_loss, [5 * (demand - stock).clip(0).mean() + stock for stock in stocks])
    np.testing.assert_array_equal(samples, demand)


def test_a_frame_of_named_variables_gets_a_remedy_that_works():
    frame = pd.DataFrame({"demand": [1.0, 2.0, 6.0], "price": [1.0, 1.0, 2.0]})

    def loss(draws, stock):
        return draws["price"] * abs(draws["demand"] - stock)

    with pytest.raises(KeyError, match=r"rename_axis\('draw'\).to_xarray"):
        bd.decide_samples(frame, loss, actions=[1, 2])
    assert bd.decide_samples(frame.rename_axis("draw").to_xarray(), loss, actions=[1, 2]).decision == 2
