"""Histograms: a Dirichlet-multinomial over cells, with a tail beyond each end of each column."""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayes_decide.core.bayes import log
from bayes_decide.core.labels import alignment, as_labels
from bayes_decide.core.notices import NotSupportedError, check_choice, check_count, notify, quietly
from bayes_decide.core.rows import unit_sums
from bayes_decide.core.types import Codes, Floats, Label, Table, Vector
from bayes_decide.models.abilities import HasCriteria, HasParameters, HasPrior, LeavesOut, LeftOut, Maximum, Samples
from bayes_decide.models.contract import Density
from bayes_decide.models.discrete import (
    dirichlet_draws,
    dirichlet_log_density,
    dirichlet_log_evidence,
    multinomial_maximum,
)
from bayes_decide.models.draws import ClosedForm, affordable_draws, as_chains
from bayes_decide.models.inference.builder import dimension, state_dims
from bayes_decide.models.numerics import assign_folds, by_pattern, sample_positions
from bayes_decide.models.product import NumericFamily, Redundant
from bayes_decide.tables.training import Training

_ON_EDGE = 1e-6
"""A value this near an edge, in bin widths, is on it: a change of units must not move it across."""
_CANDIDATES = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 80, 100)
MOST_CELLS = 100_000
_EM_ROUNDS = 30
_FOLDS = 10


@dataclass(frozen=True, eq=False)
class Bins:
    """Bins that hold their lower edge, the last its upper edge too, and a tail on each side.

    At a distance d into a tail the density is w / (w + d)², where w is the mean width of a bin.
    """

    edges: Vector

    @classmethod
    def given(cls, edges: ArrayLike, feature: Label) -> Self:
        values = np.asarray(edges, dtype=np.float64)
        if values.ndim != 1 or len(values) < 2 or not np.isfinite(values).all() or not (np.diff(values) > 0).all():
            raise ValueError(f"The bins of column {feature!r} must be two or more finite edges, in rising order.")
        return cls(values)

    @classmethod
    def over(cls, column: Vector, count: int, spacing: str) -> Self:
        values, times = np.unique(column[~np.isnan(column)], return_counts=True)
        if len(values) < 2:
            return cls(np.sum(values) + np.array([-0.5, 0.5]))
        # The outer edges lie half a mean gap beyond the extremes, so no training row is on the brink of a tail.
        low, high = values[[0, -1]] + np.array([-0.5, 0.5]) * np.ptp(values) / (len(values) - 1)
        if spacing == "width":
            return cls(np.linspace(low, high, count + 1))
        # Inner edges fall between distinct values, so ties stay together and no bin is empty or of no width.
        after = np.searchsorted(times.cumsum() * count, times.sum() * np.arange(1, count))
        after = np.unique(after.clip(max=len(values) - 2))
        return cls(np.concatenate([[low], (values[after] + values[after + 1]) / 2, [high]]))

    @property
    def size(self) -> int:
        return len(self.edges) + 1

    @property
    def pseudo_rows(self) -> Vector:
        return np.pad(np.ones(self.size - 2), 1, constant_values=0.5)

    @property
    def _tail(self) -> float:
        return float(np.diff(self.edges).mean())

    def place(self, values: Vector) -> Codes:
        widths = np.diff(self.edges)
        return np.searchsorted(self.edges + _ON_EDGE * np.append(-widths, widths[-1]), values, side="right")

    def log_density_within(self, values: Vector) -> Vector:
        """Given the bin; 0 for NaN."""
        beyond = np.maximum(np.maximum(self.edges[0] - values, values - self.edges[-1]), 0)
        place, widths = self.place(values), np.pad(np.diff(self.edges), 1, constant_values=self._tail)
        return np.where(np.isnan(values), 0, -np.log(widths[place]) - 2 * np.log1p(beyond / self._tail))

    def sample(self, place: Codes, rng: np.random.Generator) -> Vector:
        uniform, inner = rng.random(len(place)), place.clip(1, self.size - 2)
        beyond = self._tail * uniform / (1 - uniform)
        within = self.edges[inner - 1] + uniform * np.diff(self.edges)[inner - 1]
        return np.asarray(
            np.where(place == inner, within, np.where(place == 0, self.edges[0] - beyond, self.edges[-1] + beyond))
        )

    def labels(self) -> list[str]:
        return [f"{low:.12g}..{high:.12g}" for low, high in itertools.pairwise([-np.inf, *self.edges, np.inf])]


class Histogram(NumericFamily):
    """Joint bins over the numeric columns, shared by the states.

    Parameters
    ----------
    bins : "loo", int, array_like or mapping, default "loo"
        "loo" picks one number of bins for all the columns, by leave-one-out likelihood. Or give that number. Or
        give rising edges: one list for all the columns, a list for each, or a mapping from every column to a list.
    spacing : {"count", "width"}, default "count"
        Whether a column's bins have equal numbers of rows or equal widths. Not used if edges are given.

    Notes
    -----
    Each state's cell probabilities have a Dirichlet prior, so an empty bin is unlikely, not impossible. A cell
    with n of the state's N rows has the probability (n + a) / (N + A), where a is its prior count and A is the sum
    of those. In one column a is 1 for a bin and 1/2 for a tail. More columns share the same total.

    A bin holds its lower edge, and the last its upper edge too. The density is constant within a bin. Beyond each
    end is a tail, in which it falls as w / (w + d)² at a distance d, where w is the mean width of a bin.

    Counting the two tails of each column there may be at most 100,000 cells, and so 8 columns. For more, use
    `NaiveBayes(default=Histogram())`.

    Examples
    --------
    Three of four rows are in the first bin and none is in the second, so they get (3 + 1) / 8 and (0 + 1) / 8:

    >>> density = bd.DensityEstimator(bd.Histogram([0, 1, 2, 3])).fit([[0.2], [0.5], [0.7], [2.5]])
    >>> np.exp(density.score_samples([[0.5], [1.5]])).round(3).tolist()
    [0.5, 0.125]
    """

    def __init__(
        self,
        bins: Literal["loo"] | int | ArrayLike | Mapping[Any, ArrayLike] = "loo",
        *,
        spacing: Literal["count", "width"] = "count",
    ) -> None:
        self.bins: Any = bins  # its forms are told apart by `np.isscalar`, which a type checker cannot follow
        self.spacing = spacing

    def check(self, rows: Training) -> None:
        check_choice("spacing", self.spacing, ("count", "width"))
        if isinstance(self.bins, str):
            check_choice("bins, if not a number or edges,", self.bins, ("loo",))
        elif np.isscalar(self.bins):
            check_count("bins", self.bins)

    def screened(self, rows: Training) -> Redundant:
        return super().screened(rows) if np.isscalar(self.bins) else Redundant.none()

    def fit_numeric(self, rows: Training) -> Density:
        if not np.isscalar(self.bins):
            edges = self._given_edges(rows)
            return HistogramDensity.fit(
                tuple(Bins.given(column_edges, name) for column_edges, name in zip(edges, rows.features, strict=True)),
                rows,
            )
        count = self._choose(rows.rows(sample_positions(rows, 20_000))) if self.bins == "loo" else int(self.bins)  # type: ignore[arg-type]
        return HistogramDensity.fit(self._axes(rows, count), rows)

    def _axes(self, rows: Training, count: int) -> tuple[Bins, ...]:
        return tuple(Bins.over(column, count, self.spacing) for column in rows.x.T)

    def _given_edges(self, rows: Training) -> list[ArrayLike]:
        if isinstance(self.bins, Mapping):
            alignment(as_labels(self.bins, "column"), rows.features, "bins=", noun="column")
            return [self.bins[name] for name in rows.features]
        if len(self.bins) and np.ndim(self.bins[0]) and len(self.bins) == len(rows.features):
            return list(self.bins)
        return [self.bins] * len(rows.features)

    def _choose(self, rows: Training) -> int:
        def score(count: int) -> float:
            left_out = HistogramDensity.fit(self._axes(rows, count), rows).left_out(rows)
            return round(float(rows.at_true_state(left_out.log_likelihood).sum()), 3)

        # Tied values would reward ever narrower bins, so there are no more bins than distinct values.
        most = min(max(len(np.unique(column)) for column in rows.x.T), 2 * np.sqrt(len(rows.x)))
        width = rows.x.shape[1]
        return max(
            [count for count in _CANDIDATES if count <= most and (count + 2) ** width <= MOST_CELLS] or [2], key=score
        )


@dataclass(frozen=True, eq=False)
class HistogramDensity(ClosedForm, Samples, LeavesOut, HasParameters, HasPrior, HasCriteria):
    axes: tuple[Bins, ...]
    counts: Floats
    """By (state, bin of the first column, bin of the second, ...)."""
    seed: int
    draw_count: int
    incomplete: bool = False

    title = "a histogram"
    holds_rows = False

    @classmethod
    def fit(cls, axes: tuple[Bins, ...], rows: Training) -> Self:
        shape = (len(rows.states), *(axis.size for axis in axes))
        if (cells := np.prod(shape[1:], dtype=float)) > MOST_CELLS:
            raise ValueError(
                f"{len(axes)} columns make {cells:.3g} joint cells, and the limit is {MOST_CELLS}. Use fewer bins, or "
                "one histogram for each column: bd.NaiveBayes(default=bd.Histogram())."
            )
        draws = affordable_draws(math.prod(shape))
        fitted = cls(axes, np.zeros(shape), rows.column_seed, draws)
        seen = []
        for chosen, columns in by_pattern(rows.x):
            marginal_shape = [size if place - 1 in columns or not place else 1 for place, size in enumerate(shape)]
            cell = rows.state[chosen] * np.prod(marginal_shape[1:]) + fitted.cells(rows.x[chosen], columns)
            seen.append((columns, np.bincount(cell, minlength=np.prod(marginal_shape)).reshape(marginal_shape)))
        incomplete = any(len(columns) < len(axes) for columns, _ in seen)
        for _ in range(_EM_ROUNDS if incomplete else 1):  # a row with gaps is shared among the cells that it may be in
            mass = fitted.counts + fitted.concentration
            shared = (
                count * mass / mass.sum(axis=fitted.other_axes(columns), keepdims=True) for columns, count in seen
            )
            fitted = replace(fitted, counts=sum(shared, np.zeros(shape)), incomplete=incomplete)
        if incomplete:
            notify("Rows with missing values are shared among the cells by EM, so the posterior is approximate.")
        return fitted

    @cached_property
    def concentration(self) -> Floats:
        """In one column, a row for each bin and half a row for each tail. More columns share the same total."""
        shares = functools.reduce(np.multiply.outer, (axis.pseudo_rows / axis.pseudo_rows.sum() for axis in self.axes))
        return np.asarray(shares * max(axis.pseudo_rows.sum() for axis in self.axes))

    @cached_property
    def _probability(self) -> Floats:
        mass = self.counts + self.concentration
        return np.asarray(mass / mass.sum(axis=tuple(range(1, mass.ndim)), keepdims=True))

    @property
    def cells_a_draw(self) -> int:
        return self.counts.size

    @cached_property
    def _drawn(self) -> Floats:
        return dirichlet_draws(self.counts + self.concentration, self.draw_count, self.seed)

    def other_axes(self, columns: Codes) -> tuple[int, ...]:
        return tuple(column - len(self.axes) for column in range(len(self.axes)) if column not in columns)

    def cells(self, x: Table, columns: Codes) -> Codes:
        places = [self.axes[column].place(x[:, column]) for column in columns]
        return np.asarray(np.ravel_multi_index(places, [self.axes[column].size for column in columns]))

    def _at(self, table: Floats, x: Table, columns: Codes) -> Floats:
        """The table's marginal at each row's cell, by (..., obs, state)."""
        marginal = table.sum(axis=self.other_axes(columns))
        return marginal.reshape(*marginal.shape[: -len(columns)], -1)[..., self.cells(x, columns)].swapaxes(-1, -2)

    def _within(self, x: Table) -> Table:
        """Each row's log density given its cell, as a column."""
        by_column = [axis.log_density_within(column) for axis, column in zip(self.axes, x.T, strict=True)]
        return np.column_stack(by_column).sum(axis=1, keepdims=True)

    def _log_density(self, probability: Floats, x: Table) -> Floats:
        *leading, states = probability.shape[: -len(self.axes)]
        table = np.zeros((*leading, len(x), states))
        for rows, columns in by_pattern(x):
            table[..., rows, :] = log(self._at(probability, x[rows], columns))
        return table + self._within(x)

    def log_likelihood(self, x: Table) -> Table:
        return self._log_density(self._probability, x)

    def draw_log_likelihood(self, x: Table) -> Floats:
        return self._log_density(self._drawn, x)

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        shares = (self._probability if draw is None else self._drawn[draw])[state]
        places = np.unravel_index(rng.choice(shares.size, n, p=shares.ravel()), shares.shape)
        return np.column_stack([axis.sample(place, rng) for axis, place in zip(self.axes, places, strict=True)])

    @property
    def method(self) -> str:
        return "approximate (EM over missing values)" if self.incomplete else "exact"

    def _left_out_by_folds(self, rows: Training) -> Table:
        """A row draws those with gaps into its own cell, so taking away its count is not enough to forget it."""
        fold, table = assign_folds(rows, _FOLDS), np.empty((len(rows.x), len(rows.states)))
        with quietly():
            for held in np.unique(fold):
                table[fold == held] = self.fit(self.axes, rows.rows(fold != held)).log_likelihood(rows.x[fold == held])
        return table

    def left_out(self, rows: Training) -> LeftOut:
        if self.incomplete:
            return LeftOut(self._left_out_by_folds(rows))
        membership = np.eye(len(self.counts))[rows.state] * ~np.isnan(rows.x).all(axis=1, keepdims=True)
        totals = self.counts.reshape(len(self.counts), -1).sum(axis=1) + self.concentration.sum()
        totals, table = (
            totals - (membership if rows.groups is None else unit_sums(rows.groups, membership)),
            np.zeros(membership.shape),
        )
        for chosen, columns in by_pattern(rows.x):
            x, removed = rows.x[chosen], membership[chosen]
            if rows.groups is not None:  # the group's rows in this cell, among those with these columns measured
                full = np.flatnonzero(~np.isnan(rows.x[:, columns]).any(axis=1))
                sums = unit_sums(rows.groups[full] * MOST_CELLS + self.cells(rows.x[full], columns), membership[full])
                removed = sums[np.searchsorted(full, chosen)]
            left = np.maximum(self._at(self.counts, x, columns) - removed, 0)
            table[chosen] = np.log((left + self._at(self.concentration[None], x, columns)) / totals[chosen])
        return LeftOut(table + self._within(rows.x))

    def _bin_labels(self) -> tuple[Label, ...]:
        return tuple(map(" ".join, itertools.product(*(axis.labels() for axis in self.axes))))

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        draws = as_chains(("state", f"{scope}cell"), self._drawn.reshape(self.draws, len(self.counts), -1))
        return xr.Dataset({f"{scope}probability": draws}, {f"{scope}cell": list(self._bin_labels())})

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        """The cells' counts are observed. The density within a cell is fixed, and so is left out."""
        import pymc as pm

        rows = rows if state is None else rows.only(state)
        dims = (*state_dims(state), dimension(f"{scope}cell", self._bin_labels()))
        shares = pm.Dirichlet(f"{scope}probability", self.concentration.ravel(), dims=dims)
        grid = shares.reshape((len(rows.states), *self.concentration.shape))
        for number, (chosen, columns) in enumerate(by_pattern(rows.x)):
            marginal = grid.sum(axis=self.other_axes(columns)).reshape((len(rows.states), -1))
            counts = np.zeros(
                (len(rows.states), int(np.prod([self.axes[column].size for column in columns]))), dtype=np.int64
            )
            np.add.at(counts, (rows.state[chosen], self.cells(rows.x[chosen], columns)), 1)
            pm.Multinomial(f"{scope}counts_{number}", n=counts.sum(axis=1), p=marginal, observed=counts)

    def before_data(self, rows: Training) -> Self:
        return replace(self, counts=0 * self.counts)

    def log_prior(self, rows: Training) -> dict[str, Table]:
        shares = self._drawn.reshape(self.draws, len(self.counts), -1)
        return {"probability": dirichlet_log_density(shares, self.concentration.ravel())}

    def _flat_counts(self) -> Table:
        if self.incomplete:
            raise NotSupportedError("A histogram of rows with missing values has no BIC or evidence.", "Use loo().")
        return self.counts.reshape(len(self.counts), -1)

    def maximum(self, rows: Training) -> Maximum:
        """Every inner cell is a parameter, and a cell in a tail only if some row is there."""
        counts = self._flat_counts()
        is_parameter = self.counts.any(axis=0)
        is_parameter[(slice(1, -1),) * len(self.axes)] = True
        log_likelihood = multinomial_maximum(counts) + float(self._within(rows.x).sum())
        return Maximum(log_likelihood, len(counts) * (int(is_parameter.sum()) - 1))

    def log_evidence(self, rows: Training) -> float:
        of_cells = dirichlet_log_evidence(self._flat_counts(), self.concentration.ravel())
        return of_cells + float(self._within(rows.x).sum())
