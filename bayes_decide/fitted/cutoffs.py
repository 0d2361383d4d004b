"""Where the action changes along one feature, at given values of the others, and how sure those cutoffs are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.labels import is_one_label, label_array, listed, suggestion
from bayes_decide.core.loss import possible_columns
from bayes_decide.core.notices import NotSupportedError, quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Codes, Label, Table, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.decide import action_chances
from bayes_decide.decision.policy import Policy
from bayes_decide.decision.regions import refine_changes
from bayes_decide.fitted.boundaries import check_has_boundary, feature_thresholds
from bayes_decide.fitted.decisions import belief_in, decide_rows
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.queries.shape import has_marginal

type Given = Mapping[Any, Any]
"""From a column's name to its value, or to a list of them."""

_GRID_POINTS, _MOST_LINES = 100, 5000
_MARGIN = 0.25
"""How far the search goes beyond the training rows, as a share of their range."""
_TYPICAL = [0.05, 0.25, 0.5, 0.75, 0.95]
_RUNGS = 2.0 ** -np.arange(0, 15, 2)


@shows_progress("Finding thresholds")
def thresholds(
    model: FittedModel, policy: Policy, given: Given | None, interval: float | Literal["auto"] | None
) -> xr.Dataset:
    """The result of `BayesClassifier.thresholds`."""
    check_has_boundary(policy)
    policy = replace(policy, novel=None)
    is_exact = not given and not model.given.any() and has_marginal(model.density)
    if interval == "auto":
        interval = 0.9 if model.draws and policy.rule is None and not is_exact else None
    if is_exact and interval is None:
        return feature_thresholds(model, policy)
    if interval is not None and policy.rule is not None:
        raise NotSupportedError("A rule's thresholds are fixed, so they have no interval.", "Leave interval= out.")
    lines = _Lines.of(model, policy, given or {})
    line, cutoff, below, above, constant = lines.changes()
    names, rank = label_array(policy.loss.actions), pd.Series(line).groupby(line).cumcount().to_numpy()
    shape = len(constant), rank.max(initial=0) + 1

    def padded(values: Any, padding: Any) -> tuple[tuple[Any, ...], Any]:
        table = np.broadcast_to(padding, shape).copy()
        table[line, rank] = values
        return (*lines.layout.dims, "change"), table.reshape(*lines.layout.shape, -1)

    figures = {"threshold": padded(cutoff, np.nan)}
    figures |= {name: padded(names[at], names[constant, None]) for name, at in (("below", below), ("above", above))}
    attrs = {"feature": str(lines.feature)}
    if interval is not None:
        attrs["covers"] = lines.check_intervals(interval)
        ends = lines.intervals(line, cutoff, below, above, interval) if len(line) else np.empty((2, 0))
        figures |= {"threshold_lower": padded(ends[0], np.nan), "threshold_upper": padded(ends[1], np.nan)}
    return xr.Dataset(figures, lines.layout.coords, attrs)


@dataclass(frozen=True, eq=False)
class _Lines:
    """Each line holds the other columns at one combination of values, and runs along the feature."""

    model: FittedModel
    policy: Policy
    feature: Label
    layout: xr.DataArray
    """Has a dimension for each column with several values."""
    held: pd.DataFrame
    """By line."""
    grid: Vector
    is_whole: bool

    @classmethod
    def of(cls, model: FittedModel, policy: Policy, given: Given) -> Self:
        column, values = _free_column(model, policy, given), dict(given)
        seen = model.examples.x if len(model.examples.x) else model.examples.unlabeled
        if seen is None or not len(seen):
            raise NotSupportedError("This file has nothing to show the columns' ranges.", "Fit and save it again.")
        for place in np.flatnonzero(model.given):
            values.setdefault(model.features[place], _typical(seen[:, place], model.schema.levels[place]))
        coords: dict[Label, Any] = {
            name: value if is_one_label(value) else label_array(tuple(value)) for name, value in values.items()
        }
        sizes = {name: len(value) for name, value in coords.items() if not is_one_label(value)}
        if not 0 < (count := np.prod(list(sizes.values()))) <= _MOST_LINES:
            raise ValueError(f"That is {count:,} combinations of values. Give from 1 to {_MOST_LINES:,} with given=.")
        layout = xr.DataArray(np.zeros(list(sizes.values())), coords, list(sizes))
        for name, levels in zip(model.features, model.schema.levels, strict=True):
            if levels is not None:  # its labels may be numbers, which a plot should not join by a line
                layout[name].attrs["kind"] = "category"
        held = pd.DataFrame({name: layout[name].broadcast_like(layout).values.ravel() for name in coords})
        measured = seen[~np.isnan(seen[:, column]), column]
        is_whole = model.discrete[column] if has_marginal(model.density) else not (measured % 1).any()
        grid = _grid(measured, model.support[:, column])
        grid = np.unique(grid.round()) if is_whole else grid
        held = held.infer_objects().reindex(range(layout.size))
        return cls(model, policy, model.features[column], layout, held, grid, bool(is_whole))

    @property
    def middle(self) -> float:
        return float(self.grid[len(self.grid) // 2])

    def rows(self, values: Vector, line: Codes) -> pd.DataFrame:
        rows = self.held.iloc[line].reset_index(drop=True)
        rows[self.feature] = values
        return rows if self.model.schema.named else rows[list(self.model.features)]

    def belief(self, values: Vector, line: Codes, with_draws: bool = False) -> ClassBelief:
        with quietly():  # these rows are not the user's
            return belief_in(self.model, self.rows(values, line), self.policy, with_draws=with_draws)[0]

    def changes(self) -> tuple[Codes, Vector, Codes, Codes, Codes]:
        """Each change's line, its place, and the actions below and above it; then each line's last action."""
        count = len(self.held)
        belief_in(self.model, self.rows(np.full(count, self.middle), np.arange(count)), self.policy)  # for its notices
        grid, line = np.tile(self.grid, count), np.repeat(np.arange(count), len(self.grid))
        is_possible = self.belief(self.grid, np.zeros(len(self.grid), dtype=np.intp)).scores.log_likelihood.max(axis=1)
        kept = np.tile(is_possible > -np.inf, count)

        def action(values: Vector, line: Codes) -> Table:
            return np.asarray(action_chances(self.belief(values, line), self.policy).argmax(axis=1)[:, None])

        grid, line, table, at = refine_changes(action, grid[kept], line[kept], self.is_whole, halvings=24)
        taken, last = table[:, 0].astype(np.intp), np.searchsorted(line, np.arange(count), side="right") - 1
        return line[at], (grid[at] + grid[at + 1]) / 2, taken[at], taken[at + 1], taken[last]

    def check_intervals(self, interval: float) -> str:
        """Give the errors and notices that `decide` would, and say what the intervals cover."""
        middle = self.rows(np.array([self.middle]), np.zeros(1, dtype=np.intp))
        return str(decide_rows(self.model, middle, self.policy, interval=interval).attrs["covers"])

    def intervals(self, line: Codes, cutoff: Vector, below: Codes, above: Codes, interval: float) -> Table:
        """A draw's cutoff is above a value just if it takes an earlier action there, so no draw needs a search."""
        if self.model.refuted_approximation:
            return np.full((2, len(cutoff)), np.nan)
        is_earlier = np.zeros((len(cutoff), len(self.policy.loss.actions)), dtype=bool)
        for place, mask in enumerate(is_earlier):
            same_line = np.flatnonzero(line == line[place])
            mask[np.setdiff1d(below[same_line[same_line < place]], above[same_line[same_line >= place]])] = True
            mask[below[place]] = True

        def side(values: Vector, change: Codes) -> Table:
            """2 below the interval, 1 within it, and 0 above it."""
            chance = self.belief(values, line[change], with_draws=True).uncertainty(interval)[0]["probability_best"]
            return np.asarray(
                np.digitize((chance * is_earlier[change]).sum(axis=1), interval_levels(interval))[:, None]
            )

        steps = np.ptp(self.grid) * np.concatenate([-_RUNGS, _RUNGS[::-1]])
        ladders = (cutoff[:, None] + steps).clip(self.grid[0], self.grid[-1])
        ladders = np.where(steps < 0, np.floor(ladders), np.ceil(ladders)) if self.is_whole else ladders
        change = np.repeat(np.arange(len(cutoff)), len(steps))
        grid, change, table, _ = refine_changes(side, ladders.ravel(), change, self.is_whole, halvings=10)
        lower, upper, half = np.full(len(cutoff), -np.inf), np.full(len(cutoff), np.inf), 0.5 * self.is_whole
        is_below, is_above = (grid < cutoff[change]) & (table[:, 0] == 2), (grid > cutoff[change]) & (table[:, 0] == 0)
        np.maximum.at(lower, change[is_below], grid[is_below] + half)
        np.minimum.at(upper, change[is_above], grid[is_above] - half)
        return np.array([lower, upper])


def _free_column(model: FittedModel, policy: Policy, given: Given) -> int:
    """The one feature that is left to cut."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"given= maps each column to its values, as in {{'age': [30, 50]}}; got {type(given).__name__}."
        )
    known = [*model.features, *possible_columns(policy.loss)]
    if unknown := [name for name in given if name not in known]:
        raise ValueError(
            f"given= names {listed(unknown)}, and the columns are {listed(known)}.{suggestion(unknown[0], known)}"
        )
    free = [place for place, name in enumerate(model.features) if name not in given and not model.given[place]]
    if len(free) != 1 or model.schema.levels[free[0]] is not None:
        left = listed(model.features[place] for place in free) if free else "none"
        raise NotSupportedError(
            f"Thresholds need one numeric feature that is free to vary, and here that leaves {left}.",
            "Fix all the others with given=.",
        )
    return free[0]


def _typical(values: Vector, levels: Any) -> list[Any]:
    """Every level of a category, or a few round values from across a number's range."""
    if levels is not None:
        return list(levels)
    if len(distinct := np.unique(values)) <= 2 * len(_TYPICAL):
        return list(distinct)
    digits = 1 - int(np.floor(np.log10(np.ptp(values))))
    return list(np.unique(np.quantile(values, _TYPICAL, method="lower").round(digits)))


def _grid(measured: Vector, support: Vector) -> Vector:
    """Dense where the rows are. It stays positive if they all are."""
    low, high = measured.min(), measured.max()
    margin = _MARGIN * (high - low)
    even = np.linspace(max(low - margin, low / 2) if low >= 0 else low - margin, high + margin, _GRID_POINTS)
    grid = np.union1d(even, np.quantile(measured, np.linspace(0, 1, _GRID_POINTS)))
    return np.asarray(grid[(support[0] < grid) & (grid < support[1])])
