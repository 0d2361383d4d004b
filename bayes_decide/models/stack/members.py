"""What a member of the stack supplies, the rows that it is fitted on, and distances between rows.

Rows, columns and states are all in canonical form. A metric is a matrix, or a weight for each column.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from bayes_decide.core.rows import ranks_within, unit_states
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.numerics import fair_quota
from bayes_decide.models.stack.cells import Cells
from bayes_decide.models.stack.columns import Binning, Bytes, View
from bayes_decide.tables.moments import Moments
from bayes_decide.tables.training import Training

_VIEW_ROWS = 3000
_LEAST_MEASURED = 0.4
_RARE_SHARE, _MOST_RARE_FLAGS = 0.03, 50


@dataclass(frozen=True, eq=False)
class BinnedRows:
    """Rows to score, both as values and as bin codes. The only gaps left are those that count as evidence."""

    x: Table
    codes: Bytes
    telling: Codes
    """The columns that may have them."""
    _views: dict[View, Table] = field(default_factory=dict, init=False)

    def __getitem__(self, rows: Codes | Mask | slice) -> "BinnedRows":
        return BinnedRows(self.x[rows], self.codes[rows], self.telling)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def flags(self) -> Mask:
        """By (obs, telling column), whether the cell is a gap."""
        return np.asarray(self.codes[:, self.telling] == 0)

    @property
    def flagged(self) -> Table:
        """With a further column for the gaps of each telling column."""
        return np.hstack([self.x, self.flags]) if len(self.telling) else self.x

    def seen_in(self, view: View) -> Table:
        """The rows as that view's standardized matrix, computed once."""
        if view not in self._views:
            self._views[view] = view(self.flagged)
        return self._views[view]


class Members(ABC):
    """One or more classifiers that share their work. Each can score rows as if one fold had not been seen."""

    is_flexible: ClassVar[bool] = True
    """Whether it has no fixed shape, and so is smoothed at the price of a bias that no refit shows."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        """Log likelihoods by (member, obs, state), up to a constant in each row. `without` is the fold, if any."""

    def keeping(self, kept: Mask) -> Self:
        """Only the members that are marked, of which there is at least one."""
        return self

    def masked(self, rng: np.random.Generator) -> Self:
        """The same scores for new rows, without what would give away the few rows of a state in one fold."""
        return self


@dataclass(frozen=True, eq=False)
class FoldedRows:
    """The training rows, shuffled and assigned to folds, with the summaries that several members share."""

    rows: Training
    binning: Binning
    fold: Codes
    kernel_rows: int
    monotone: Codes | None = None
    """For each column, 1 if the second state's odds must never fall as it rises, -1 for the reverse, or 0."""
    _cells: dict[int, list[Cells]] = field(default_factory=dict, init=False)

    @cached_property
    def binned(self) -> BinnedRows:
        """Every gap is left as it is, so that imputed values do not dilute what a member learns of measured ones."""
        return BinnedRows(self.rows.x, self.binning(self.rows.x), np.flatnonzero(self.rows.telling_gaps or ()))

    @cached_property
    def by_column(self) -> Bytes:
        return np.ascontiguousarray(self.binned.codes.T)

    @cached_property
    def direction(self) -> Codes:
        return np.zeros(self.rows.x.shape[1], dtype=np.intp) if self.monotone is None else self.monotone

    def cells(self, most: int) -> list[Cells]:
        if most not in self._cells:
            self._cells[most] = Cells.several(self.by_column, self.binning, most)
        return self._cells[most]

    @cached_property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def states(self) -> int:
        return len(self.rows.states)

    @cached_property
    def _rank(self) -> Codes:
        return ranks_within(self.rows.state, np.arange(len(self.fold)))

    def sample(self, most: int) -> Codes:
        """About this many rows, shared as evenly among the states as they allow."""
        return np.flatnonzero(self._rank < fair_quota(np.bincount(self.rows.state), most))

    def weight(self, chosen: Codes | Mask | slice = slice(None)) -> Vector:
        return np.ones(len(self.rows.state[chosen])) if self.rows.weight is None else self.rows.weight[chosen]

    def left_out(self, members: Members, chosen: Codes | None = None) -> Vector:
        """One member's last score of the rows, by default all, each without its own fold."""
        chosen = np.arange(len(self.fold)) if chosen is None else chosen
        table = np.empty(len(chosen))
        for fold in np.unique(self.fold[chosen]).tolist():
            held = self.fold[chosen] == fold
            table[held] = members.scores(self.binned[chosen[held]], fold)[0, :, -1]
        return table

    def moments(self, z: Table, chosen: Codes, matrix: bool) -> Moments:
        """Of `z`, which holds the chosen rows in some view."""
        weight = None if self.rows.weight is None else self.rows.weight[chosen]
        return Moments.of(z, self.rows.state[chosen], self.states, weight, matrix=matrix)

    def log_shares(self, chosen: Codes | slice = slice(None)) -> Vector:
        counts = np.bincount(self.rows.state[chosen], self.weight(chosen), self.states)
        return np.asarray(np.log(counts / counts.sum()))

    @cached_property
    def views(self) -> list[View]:
        """One of the columns as they are and, if any is numeric, one of their Yeo-Johnson transforms."""
        if self.monotone is not None:  # no member that needs one can be held to a direction
            return []
        chosen, flags = self.sample(_VIEW_ROWS), ((False, True),) * len(self.binned.telling)
        x = self.binned[chosen].flagged
        measured = (~np.isnan(x)).mean(axis=0)
        # A view puts gaps at their means, so a column that is mostly gaps would seem to have next to no spread.
        x = np.where(measured >= _LEAST_MEASURED * measured.max(), x, np.nan)
        # Very many rare flags, such as words, are far from normal, and would take most of the time.
        is_rare = self.binning.is_category & (self.binning.shares[:, 1] > 1 - _RARE_SHARE)
        if is_rare.sum() > _MOST_RARE_FLAGS:
            x[:, np.flatnonzero(is_rare)] = np.nan
        rows = replace(self.rows.rows(chosen), x=x, levels=self.rows.levels + flags)
        views = [View.fit(rows, transformed) for transformed in (False, True)[: 1 + bool(len(rows.numeric))]]
        return [view for view in views if len(view.center)]


def stratified_folds(rows: Training, folds: int) -> Codes:
    """Each row's fold. Groups stay whole, and every fold has the same mix of states."""
    _, first, unit = np.unique(rows.units, return_index=True, return_inverse=True)
    fold = np.empty(len(first), dtype=np.intp)
    fold[np.lexsort((first, unit_states(unit, rows.state)))] = np.arange(len(first)) % folds
    return fold[unit]


def as_scores(outputs: Table) -> Floats:
    """A member's scores by (1, obs, state), from its outputs. Two states have one output: the second's log odds."""
    return (np.column_stack([np.zeros(len(outputs)), outputs]) if outputs.shape[1] == 1 else outputs)[None]


def indicators(state: Codes, states: int) -> Table:
    """By (obs, output), 1 where the row is of the output's state."""
    return np.eye(states)[:, int(states == 2) :][state]


def squared_distances(points: Table, centers: Table) -> Table:
    distances: Table = points @ (-2 * centers.T)
    distances += np.einsum("ij,ij->i", points, points)[:, None]
    distances += np.einsum("ij,ij->i", centers, centers)
    return np.maximum(distances, 0, out=distances)


def project(z: Table, metric: Floats) -> Table:
    return z @ metric if metric.ndim == 2 else z * metric


def unit_metric(z: Table, metric: Floats) -> Floats:
    """The metric, scaled so that the rows' total variance is one."""
    return metric / (np.sqrt(project(z, metric).var(axis=0).sum()) or 1.0)


def relevance(moments: Moments) -> Vector:
    """A weight for each column that grows with the variance that the states explain, beyond what chance would."""
    total, (states, width) = moments.total(), moments.mean.shape
    explained = 1 - moments.squares.sum(axis=0) / np.maximum(total.squares[0], 1e-300)
    chance = (states - 1 + 2 * np.log(width)) / total.count.max()
    return np.asarray((np.maximum(explained - chance, 0) + 0.005) ** 0.25)
