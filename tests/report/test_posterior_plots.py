"""What the plots of a posterior's decisions draw."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decide as bd


@pytest.fixture
def effect(rng):
    return xr.DataArray(rng.normal(1, 1, 1000), dims="draw", name="$effect$")


def line(ax, label):
    ax.figure.canvas.draw()
    return next(line for line in ax.lines if line.get_label() == label).get_xydata()


def test_losses_mark_the_decision_at_its_mean(effect):
    assert line(bd.plot_losses({"_wait": 0, "$a^$": -effect}), "Decision").tolist() == [
        [pytest.approx(-effect.mean()), 1]
    ]
    grid = bd.decide_samples(effect, actions=np.arange(-20, 20))
    assert line(bd.plot_losses(grid), "Decision: 1")[0, 0] == 1


def test_acceptability_runs_from_the_lowest_price(effect):
    price = xr.DataArray([3, 0, 1], {"price": [3, 0, 1]})
    result = bd.decide_draws({"wait": 0, "buy": price - effect})
    expected = [[at, float((effect > at).mean())] for at in (0, 1, 3)]
    assert line(bd.plot_acceptability(result), "buy") == pytest.approx(np.array(expected))
    with pytest.raises(ValueError, match="every entry of 'price'"):
        bd.plot_losses(result)


def test_candidates_are_named_by_their_columns(effect):
    plans = pd.DataFrame({"dose": [1, 2], "route": ["oral", "drip"]})
    result = bd.decide_samples(effect, lambda draws, plan: abs(draws - plan.dose), actions=plans)
    labels = [label.get_text() for label in bd.plot_acceptability(result).get_yticklabels()]
    assert labels == ["dose 1, route oral (decision)", "dose 2, route drip"]


def test_the_best_study_is_marked(effect, rng):
    size = xr.DataArray([1, 30, 900], {"size": [1, 30, 900]})
    summary = effect + xr.DataArray(rng.normal(size=(3, 1000)), dims=("size", "draw")) * 3 / np.sqrt(size)
    result = bd.value_of_information({"a": 0, "b": -effect}, summary, by="size", population=1e4, cost=size)
    assert line(bd.plot_value_of_information(result), "Best: 30").tolist() == [[30, result.net_gain.max()]]
