"""Deciding under a capacity where each row stands for several cases."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.analysis.decisions import Policy, decide_rows
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Vector
from bayes_decide.decision.capacity import CapacityRule
from bayes_decide.fitted.model import FittedModel

_MOST_CASES = 5_000_000


def decide_counted(
    model: FittedModel,
    x: pd.DataFrame,
    policy: Policy,
    counts: Vector,
    data: pd.DataFrame | None,
    rng: np.random.Generator,
) -> xr.Dataset:
    """The places go to cases. A row has one action, so one that is parted gets them only if all its cases fit."""
    rule = policy.rule
    assert isinstance(rule, CapacityRule)
    is_free = ~pd.Index(policy.loss.actions).isin([action for action, _ in rule.limits])
    if (counts % 1).any() or not 0 < counts.sum() <= _MOST_CASES or not is_free.any():
        raise ValueError(
            f"A capacity counts cases, so the weights must be whole numbers, up to {_MOST_CASES:,} in all, and one "
            "action must have no limit. Or give each case a row, and drop the column of weights."
        )
    row = np.repeat(np.arange(len(x)), counts.astype(np.intp))
    cases, beside = x.iloc[row].reset_index(drop=True), None if data is None else data.iloc[row].reset_index(drop=True)
    by_case = decide_rows(model, cases, policy, data=beside, random_state=rng)
    result = decide_rows(model, x, replace(policy, rule=None), data=data)
    given = np.zeros(result["expected_loss"].shape)
    np.add.at(given, (row, result.get_index("action").get_indexer(by_case["decision"].values)), 1)
    fallback = np.where(is_free, result["expected_loss"], np.inf).argmin(axis=1)
    is_whole = (given.max(axis=1) == counts) & (counts > 0)
    action = np.where(is_whole, given.argmax(axis=1), fallback)
    period = np.zeros(len(x)) if data is None or rule.per is None else data[rule.per].to_numpy()
    for parted in pd.Series(np.flatnonzero(~is_whole)).groupby(period[~is_whole]).agg(list):
        room = given[parted].sum(axis=0) * ~is_free
        for place in parted:
            if (fitting := np.where(room >= counts[place], given[place], 0)).any():
                action[place] = fitting.argmax()
                room[action[place]] -= counts[place]
    limited = np.flatnonzero(~is_free)
    if (unfilled := given[:, limited].sum() - counts[np.isin(action, limited)].sum()) > 0:
        notify(f"A row's cases all get one action, so {unfilled:,.0f} place(s) stay empty. Split rows to fill them.")
    return result.assign(decision=("obs", result["action"].values[action]), shadow_price=by_case["shadow_price"])
