"""The value of information, against exact values."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from information import PROBLEMS
from scipy import stats

import bayes_decide as bd

EXACT = {"p1": 0.0833, "p2": 0.3956, "study": 0.0723, "everything": 0.4798}
"""For p1 ~ N(1, 1), p2 ~ N(0, 2²) and a benefit of p1 - p2; the study has ten observations of p1 with unit noise."""


def two_normals(rng, draws=4000):
    frame = pd.DataFrame({"p1": rng.normal(1, 1, draws), "p2": rng.normal(0, 2, draws), "idle": rng.random(draws)})
    frame["study"] = rng.normal(frame.p1, 10**-0.5)
    return {"act": frame.p2 - frame.p1, "wait": 0}, frame


def normal_value(mean, spread):
    return spread * stats.norm.pdf(mean / spread) - mean * stats.norm.sf(mean / spread)


def test_the_exact_values_hold(rng):
    losses, frame = two_normals(rng, 40_000)
    each = bd.value_of_information(losses, frame, by="parameter")
    assert each.parameter.values.tolist() == ["p2", "p1", "study", "idle"]
    for name in ("p1", "p2", "study"):
        own = each.sel(parameter=name)
        assert abs(own.value - EXACT[name]) < 3 * own.value_se < 0.02
    assert each.value.sel(parameter="idle") == 0
    choice, both = bd.decide_draws(losses), bd.value_of_information(losses, frame[["p1", "p2"]])
    assert abs(choice.value_of_perfect_information - EXACT["everything"]) < 3 * choice.value_of_perfect_information_se
    assert (both.value, both.perfect) == pytest.approx([choice.value_of_perfect_information.item()] * 2, rel=1e-3)


def test_the_errors_are_honest_over_repeats(rng):
    runs = [bd.value_of_information(*two_normals(rng), by="parameter") for _ in range(40)]
    for name in ("p1", "p2", "study"):
        value, se = (np.array([run[part].sel(parameter=name) for run in runs]) for part in ("value", "value_se"))
        z = (value - EXACT[name]) / se
        assert abs(z.mean()) < 0.55
        assert 0.7 < z.std() < 1.35


@pytest.mark.parametrize(
    "name", ["square", "wave", "product", "signs of 2 of 5", "ring", "link of a sum of 6", "sum of 85"]
)
def test_effects_that_are_not_linear_or_additive_are_found(rng, name):
    result, truth = PROBLEMS[name].estimate(8000, rng), PROBLEMS[name].truth()
    assert abs(result.value - truth) < 3 * result.value_se < truth / 2


def test_trees_find_what_the_basis_has_no_room_for(rng):
    x = rng.normal(size=(20_000, 40))
    benefit = np.where((x[:, 0] > 0) == (x[:, 1] > 0.5), 1.2, -0.8)
    assert bd.value_of_information({"act": -benefit, "wait": 0}, x).value > 0.38


@pytest.mark.parametrize("draws", ["independent", "slow", "resampled"])
def test_many_irrelevant_parameters_are_worth_nothing(rng, draws):
    if draws == "slow":
        result = PROBLEMS["5 irrelevant, autocorrelated"].estimate(4000, rng)
    else:
        x = rng.normal(size=(1000, 13))
        x = x[rng.integers(400, size=4000)] if draws == "resampled" else x
        result = bd.value_of_information({"act": x[:, 0], "wait": 0}, x[:, 1:])
    assert result.value < 0.08 * result.perfect


def test_an_action_that_never_wins_a_draw_may_be_chosen(rng):
    """Told that the outcome is a toss-up, one hedges, though a bet on either side always does better."""
    stormy, side = rng.random(4000) < 0.3, rng.choice([-1, 1], 4000)
    losses = {"left": np.where(stormy, 5 + 5 * side, 0), "right": np.where(stormy, 5 - 5 * side, 1), "hedge": 2}
    result = bd.value_of_information(losses, np.where(stormy, "storm", "calm"))
    assert abs(result.value - 0.3 * 3) < 3 * result.value_se < 0.25


def test_a_discrete_loss_and_summary_keep_their_value(rng):
    works = rng.random(20_000) < 0.3
    successes = rng.binomial(2000, np.where(works, rng.beta(60, 40, 20_000), rng.beta(40, 60, 20_000)))
    result = bd.value_of_information({"launch": np.where(works, -50, 40), "wait": 0}, successes)
    simple_rule = np.mean((successes > 1000) * np.where(works, 50, -40))
    assert 0.99 * simple_rule < result.value < result.perfect


def test_frames_pair_by_their_index(rng):
    losses, frame = two_normals(rng)
    expected = bd.value_of_information(losses, frame.p2).value
    assert bd.value_of_information(losses, frame.sort_values("p1")[["p2"]]).value == expected > 0.3
    indexed = frame.set_axis(pd.MultiIndex.from_product([range(4), range(1000)], names=["chain", "draw"]))
    grid = {"act": (indexed.p2 - indexed.p1).to_xarray(), "wait": 0}
    assert bd.value_of_information(grid, indexed[["p2"]].reset_index().sample(frac=1, random_state=0)).value == expected
    with pytest.raises(ValueError, match="out of order"):
        bd.value_of_information(grid, frame.p2.sort_values())


def test_costs_of_parameters_are_in_the_order_given(rng):
    losses, frame = two_normals(rng)
    for cost in ([10, 500], {"p2": 500, "p1": 10}):
        assert (
            bd.value_of_information(losses, frame[["p1", "p2"]], by="parameter", population=1e3, cost=cost).best == "p1"
        )


def test_weights_move_the_posterior(rng):
    p1, p2 = rng.normal(0, 2, 40_000), rng.normal(0, 2, 40_000)
    weights = stats.norm.pdf(p1, 1, 1) / stats.norm.pdf(p1, 0, 2)
    result = bd.value_of_information({"act": p2 - p1, "wait": 0}, p1, weights=weights)
    assert abs(result.value - EXACT["p1"]) < 3 * result.value_se < 0.025


def test_units_and_the_order_of_draws_change_nothing(rng):
    x = xr.DataArray(rng.normal(size=(2, 4, 500)), {"x": ["a", "b"], "chain": range(4), "draw": range(500)})
    loss = x.sum("x") - 0.5
    plain = bd.value_of_information({"act": loss, "wait": 0}, x[0])
    shuffled = (1e6 + 1e-3 * x[0]).stack(sample=("chain", "draw")).isel(sample=rng.permutation(2000))
    moved = bd.value_of_information({"wait": 0, "act": loss * 1e-12}, shuffled)
    assert moved.value * 1e12 == pytest.approx(plain.value.item(), rel=1e-3)


def test_a_dimension_that_both_have_is_paired_by_label(rng):
    effect = xr.DataArray(rng.normal(1, [1, 3], (8000, 2)), {"drug": ["a", "b"]}, ("draw", "drug"))
    losses = {"act": xr.DataArray(rng.normal(size=8000), dims="draw") - effect, "wait": 0}
    result = bd.value_of_information(losses, effect[:, ::-1], by="drug").sel(drug=["a", "b"])
    assert (abs(result.value - normal_value(1, np.array([1, 3]))) < 3 * result.value_se).all()
    each = bd.value_of_information(losses, effect.rename("effect"), by="parameter").value
    assert each.sel(parameter="effect[a]", drug="b") == 0 < each.sel(parameter="effect[b]", drug="b")


class TestStudySize:
    @pytest.fixture
    def study(self, rng):
        size = xr.DataArray([1, 10, 100, 1000], {"size": [1, 10, 100, 1000]})
        effect = xr.DataArray(rng.normal(0.5, 1, 10_000), dims="draw")
        noise = xr.DataArray(rng.normal(size=(4, 10_000)), dims=("size", "draw"))
        return {"act": -effect, "wait": 0}, effect + 5 * noise / np.sqrt(size)

    def test_the_best_size_is_the_closed_forms(self, study):
        sizes = study[1]["size"].values
        exact = 5000 * normal_value(0.5, np.sqrt(sizes / (sizes + 25))) - 20 - sizes
        for cost in (lambda size: 20 + size, list(20 + sizes), (20 + study[1]["size"])[::-1]):
            result = bd.value_of_information(*study, by="size", population=5000, cost=cost)
            assert (abs(result.net_gain - exact) < 3 * result.net_gain_se).all()
            assert (result.best, result.worthwhile) == (sizes[exact.argmax()], True)

    def test_a_dear_study_is_not_worthwhile_and_a_free_one_is_never_too_large(self, study):
        assert not bd.value_of_information(*study, by="size", cost=1).worthwhile
        with pytest.warns(bd.Notice, match="largest that was tried"):
            bd.value_of_information(*study, by="size", population=10)

    def test_costs_by_size_need_the_sizes_apart(self, study):
        with pytest.raises(ValueError, match="by="):
            bd.value_of_information(*study, cost=study[1]["size"])


@pytest.mark.parametrize(
    ("about", "message"),
    [
        (lambda frame: frame[:-1], "do not pair up"),
        (lambda frame: frame.p1.where(frame.p1 > 0), "`p1` is NaN"),
        (lambda frame: ["p1", "p2"], "not their names"),
        (lambda frame: frame.idle.astype(str), "not numeric"),
    ],
)
def test_bad_input_names_the_cause(rng, about, message):
    losses, frame = two_normals(rng, 200)
    with pytest.raises((ValueError, TypeError), match=message):
        bd.value_of_information(losses, about(frame))


@pytest.mark.parametrize(
    ("width", "effect"),
    [(4, lambda x: 0.5 - 3 * ((x[:, 0] > 0) & (x[:, 1] < 0.5) & (x[:, 2] > -1))), (60, lambda x: x.sum(axis=1) / 10)],
)
def test_steps_and_many_small_effects_are_not_undervalued(rng, width, effect):
    """Against choosing by the true mean in the same draws, which leaves little noise."""
    ratios = []
    for x in rng.normal(size=(6, 4000, width)):
        benefit = effect(x) + rng.normal(0, 2, len(x))
        best = np.mean(benefit * (effect(x) > 0)) - max(benefit.mean(), 0)
        ratios.append(bd.value_of_information({"act": -benefit, "wait": 0}, x).value / best)
    assert np.mean(ratios) == pytest.approx(1, abs=0.035)
