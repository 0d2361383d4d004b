"""Subsets of trials, and risk by subgroup."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decide as bd

LOSS = bd.Loss.binary(positive=1, negative=0, miss="amount", false_alarm=2)


@pytest.fixture
def rows(rng):
    frame = pd.DataFrame({"region": rng.choice(["south", "north", None], 600), "amount": rng.gamma(4, size=600)})
    frame["p"] = rng.beta(np.where(frame.region == "north", 4, 1), 4)
    frame["y"] = (rng.random(600) < frame.p).astype(int)
    return frame.set_axis(rng.permutation(600) + 1000)


def trials_of(rows, **options):
    return bd.Trials.from_proba(rows.p, rows.y, data=rows, class_prior={0: 0.7, 1: 0.3}, **options)


def test_a_subset_is_the_trials_of_those_rows(rows, rng):
    weights, groups, mask = rng.random(600), rng.integers(200, size=600), rows.amount > 4
    subset = trials_of(rows, weights=weights, groups=groups)[mask]
    alone = trials_of(rows[mask], weights=weights[mask], groups=groups[mask])
    xr.testing.assert_allclose(bd.risk(subset, LOSS), bd.risk(alone, LOSS))
    assert bd.roc(subset).auc == bd.roc(alone).auc
    assert trials_of(rows)[5:8].index.equals(trials_of(rows)[[5, 6, 7]].index)


def test_a_subgroups_own_mix_gets_no_notice(rows):
    assert bd.risk(trials_of(rows)[rows.p > 0.5], LOSS).rows.sum() == (rows.p > 0.5).sum()


@pytest.mark.parametrize(
    ("pick", "message"),
    [
        (lambda rows: rows.sort_index().p > 0.5, "indexes must be identical"),
        (lambda rows: rows.p > 2, "no rows"),
        (lambda rows: rows.y, "astype"),
        (lambda rows: rows.region.astype("string") == "north", "gaps"),
        (lambda rows: "region", "with a mask"),
        (lambda rows: [True, False], "2 rows where 600"),
    ],
)
def test_a_doubtful_mask_is_refused(rows, pick, message):
    with pytest.raises((ValueError, TypeError), match=message):
        trials_of(rows)[pick(rows)]


def test_each_subgroup_has_its_literal_figures(rows):
    result = bd.risk(trials_of(rows), LOSS, by="region")
    assert result["by"].values.tolist() == ["north", "south", "(not measured)"]
    flagged = rows.p * rows.amount > 2 * (1 - rows.p)
    rows = rows.assign(flagged=flagged, cost=np.where(flagged, 2 * (1 - rows.y), rows.amount * rows.y))
    for region, own in rows.groupby(rows.region.fillna("(not measured)")):
        line = result.sel(by=region)
        assert (line.risk, line.action_share[1]) == pytest.approx((own.cost.mean(), own.flagged.mean()))
        assert line.rate[1, 0] == pytest.approx(1 - own.flagged[own.y == 1].mean())
        half_width = 1.645 * own.cost.sem()
        assert (line.risk_upper - line.risk_lower) / 2 == pytest.approx(half_width, rel=0.3)
    assert abs(np.corrcoef(result.risk_draws.values.T)[0, 1]) < 0.1


def test_subgroups_share_a_capacity_and_add_up_under_a_class_prior(rows):
    limited = bd.risk(trials_of(rows), LOSS, by="region", capacity={1: 30})
    assert limited.rows.sel(action=1).sum() == 30 > limited.rows.sel(action=1, by="north").sum() > 15
    prior = {0: 0.9, 1: 0.1}
    parts, whole = (bd.risk(trials_of(rows), LOSS, class_prior=prior, by=by) for by in ("region", None))
    counts = parts.rows.sum("action")
    share = (counts / counts.sum("by") * [0.9, 0.1]).sum("state")
    assert (share * parts.risk).sum() == pytest.approx(whole.risk.item())


def test_by_takes_bands_several_columns_and_more_data(rows):
    trials = bd.Trials.from_proba(rows.p, rows.y)
    bands = bd.risk(trials, LOSS, by=pd.cut(rows.amount, [0, 2, 10, 100, 200]), data=rows)
    assert bands["by"].values.tolist() == ["(0, 2]", "(2, 10]", "(10, 100]"]
    both = bd.risk(trials, LOSS, by=["region", "y"], data=rows)
    assert both.rows.sel(by="north, 1").sum() == ((rows.region == "north") & (rows.y == 1)).sum()
    assert bd.to_frame(both).loc["risk[north, 1]", "estimate"] == both.risk.sel(by="north, 1")
    with pytest.raises(ValueError, match="Did you mean 'region'"):
        bd.risk(trials, LOSS, by="Region", data=rows)
