"""Reasons that one can act on: how a value compares with the usual ones, and at what value the decision would turn."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.labels import label_array, plain
from bayes_decide.core.loss import is_free, loss_of_rows
from bayes_decide.core.notices import quietly
from bayes_decide.core.rounding import are_years, plain_number, roundest
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Label, Table, Vector
from bayes_decide.decision.decide import action_chances
from bayes_decide.decision.policy import Policy, has_limits
from bayes_decide.fitted.decisions import belief_in
from bayes_decide.fitted.model import FittedModel

_USUAL = np.array([0.1, 0.35, 0.65, 0.9])
_SIZES = ("low", "fairly low", "middling", "fairly high", "high")
_TRIED = np.array([0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1])
_HALVINGS, _BLOCK_ROWS = 5, 4096

type Decide = Callable[[Codes, Vector], Codes]
"""The actions of these rows, with these values in one column; -1 where a lot would settle it."""


def column_name(feature: object) -> str:
    """An array's columns have only numbers."""
    return f"Column {feature}" if isinstance(feature, numbers.Integral) else str(feature)


def fact(feature: object, value: object, usual: Vector | None = None) -> str:
    """One cell in words, such as "Records is yes", or "Amount is high (2,300; most are 500 to 1,500)"."""
    value, name = plain(value), column_name(feature)
    if value is None or value != value:
        return f"{name} is not measured"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return f"{name} is {value}"
    if usual is None:
        return f"{name} is {plain_number(value, 6, is_year=are_years([value]))}"
    own, low, high = (plain_number(number, 6, is_year=are_years(usual)) for number in (value, usual[0], usual[-1]))
    if low == own == high:
        return f"{name} is {own}, as in most cases"
    side = np.sign(value - usual).sum() / 2
    size = _SIZES[2 + int(np.copysign(np.ceil(abs(side)), side))]
    return f"{name} is {size} ({own}; most are {low if low == high else f'{low} to {high}'})"


def with_words(
    model: FittedModel, explanation: xr.Dataset, turns: tuple[Table, Codes], actions: tuple[Label, ...]
) -> xr.Dataset:
    """The explanation, with its turning points, and each reason as a sentence."""
    reasons, cells, (points, others) = explanation["reasons"].values, explanation["value"].values, turns
    place, instead = {name: at for at, name in enumerate(model.schema.inputs)}, label_array((*actions, None))[others]
    usual = {name: _usual(model, name) for name in set(reasons.ravel()) - {None}}
    words = np.full(reasons.shape, "", dtype=object)
    for (row, rank), name in np.ndenumerate(reasons):
        if name is not None:
            words[row, rank] = fact(name, cells[row, place[name]], usual[name])
        if name is not None and others[row, rank] >= 0:
            point = plain_number(points.item(row, rank), is_year=are_years(cast(Vector, usual[name])))
            words[row, rank] += f". At {point} the decision would be “{instead[row, rank]}”"
    figures = {"turning_point": points, "turns_to": instead, "words": words}
    return explanation.assign({name: xr.Variable(("obs", "rank"), own, fastpath=True) for name, own in figures.items()})


def _quantiles(model: FittedModel, name: Label, levels: Vector) -> Vector | None:
    """Of a numeric feature in the training rows. None for any other input, and for one of two values."""
    if name not in model.features or name in model.schema.durations:
        return None
    rows, column = model.examples, model.features.index(name)
    values = rows.x[:, column]
    if rows.levels[column] is not None or len(pd.unique(values[(known := ~np.isnan(values))])) < 3:
        return None
    return np.asarray(np.quantile(values[known], levels, weights=rows.row_weight[known], method="inverted_cdf"))


def _usual(model: FittedModel, name: Label) -> Vector | None:
    """The quantiles `_USUAL`, with the outer two as round numbers."""
    if (near := _quantiles(model, name, np.add.outer(_USUAL, [-0.02, 0, 0.02]))) is None:
        return None
    near[[0, -1], 1] = [roundest(low, np.nextafter(high, np.inf)) for low, _, high in near[[0, -1]]]
    return near[:, 1]


def turning_points(
    model: FittedModel, policy: Policy, scores: Scores, x: Table, explanation: xr.Dataset
) -> tuple[Table, Codes]:
    """By (obs, rank), the nearest round value of that reason at which the row gets another action, and that action.

    They are NaN and -1 if no value in the training range does so, or if the row's action is not its own affair.
    """
    reasons = explanation["reasons"].values
    points, others = np.full(reasons.shape, np.nan), np.full(reasons.shape, -1)
    if is_free(policy.loss) or has_limits(policy) or scores.class_prior.per_row:
        return points, others
    made = pd.Index(label_array(policy.loss.actions)).get_indexer(explanation["decision"].values)
    for name in (set(reasons.ravel()) - {None}) & set(model.schema.read_columns):
        if (near := _quantiles(model, name, np.add.outer(_TRIED, [0, 0.005]).clip(max=1))) is None:
            continue
        column, grid = model.features.index(name), np.unique([roundest(*pair) for pair in near])
        row, rank = np.nonzero((reasons == name) & ~np.isnan(x[:, [column]]))
        decide = _deciding(model, policy, scores, x, column)
        for start in range(0, len(row), _BLOCK_ROWS):
            own, at = row[start : start + _BLOCK_ROWS], rank[start : start + _BLOCK_ROWS]
            points[own, at], others[own, at] = _nearest_turn(decide, own, x[own, column], made[own], grid)
    return points, others


def _deciding(model: FittedModel, policy: Policy, scores: Scores, x: Table, column: int) -> Decide:
    """The whole decision is made again, as the column may be in the costs too."""

    def decide(rows: Codes, values: Vector) -> Codes:
        changed = x[rows]
        changed[:, column] = values
        table, data = model.schema.decode(changed), scores.data
        if data is not None:
            data = data[[name for name in data if name not in model.features]].iloc[rows].reset_index(drop=True)
        own = replace(policy, loss=loss_of_rows(policy.loss, rows, keeps_labels=False))
        with quietly():
            belief, _ = belief_in(model, table, own, data if data is not None and len(data.columns) else None)
            chances = action_chances(belief, own)
        return np.where(chances.max(axis=1) == 1, chances.argmax(axis=1), -1)

    return decide


def _nearest_turn(decide: Decide, rows: Codes, own: Vector, made: Codes, grid: Vector) -> tuple[Vector, Codes]:
    """First on the grid, and then between that value and the last one that leaves the decision as it is."""
    tried, each = np.column_stack([np.tile(grid, (len(rows), 1)), own]), np.arange(len(rows))
    actions = decide(rows.repeat(tried.shape[1]), tried.ravel()).reshape(tried.shape)
    turns = (actions != made[:, None]) & (actions >= 0) & (actions[:, -1] == made)[:, None]
    place = np.where(turns, np.abs(tried - own[:, None]), np.inf).argmin(axis=1)
    point, other = tried[each, place], np.where(turns.any(axis=1), actions[each, place], -1)
    is_above = point > own
    neighbor = grid[(place + np.where(is_above, -1, 1)).clip(0, len(grid) - 1)]
    unturned = np.where((neighbor != point) & ((neighbor > own) == is_above), neighbor, own)
    is_whole = not (grid % 1).any()
    for _ in range(_HALVINGS):
        if not len(going := np.flatnonzero((other >= 0) & (np.abs(point - unturned) > is_whole))):
            break
        low, high = np.sort([point[going], unturned[going]], axis=0)
        middle = np.array(
            [roundest(a + (b - a) / 3, b - (b - a) / 3 + is_whole * 1e-9) for a, b in zip(low, high, strict=True)]
        )
        action = decide(rows[going], middle := middle.round() if is_whole else middle)
        turned = (action != made[going]) & (action >= 0)
        point[going[turned]], other[going[turned]], unturned[going[~turned]] = (
            middle[turned],
            action[turned],
            middle[~turned],
        )
    return np.where(other >= 0, point, np.nan), other
