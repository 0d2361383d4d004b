"""Columns that say nothing new."""

from dataclasses import dataclass, replace

import numpy as np

from bayes_decide.core.labels import listed
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.data.moments import Moments
from bayes_decide.data.training import Training, take_columns

_UNEXPLAINED = 1e-11
"""A column is redundant when the earlier ones leave less than this share of its variance."""
_GLANCE = 256
_WIDEST = 2000


@dataclass(frozen=True, eq=False)
class Derived:
    """Columns that are left out of the model, and how to rebuild them in samples."""

    columns: Codes
    sources: Codes
    intercept: Vector
    slope: Table
    """By (source, column)."""

    @classmethod
    def none(cls) -> "Derived":
        return cls(np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp), np.zeros(0), np.zeros((0, 0)))

    def contradicted(self, x: Table) -> Mask:
        """Which rows differ, beyond rounding, from what the other columns imply."""
        size = np.abs(self.intercept) + np.abs(x[:, self.sources]) @ np.abs(self.slope)
        off = np.abs(x[:, self.columns] - self.intercept - x[:, self.sources] @ self.slope)
        return np.asarray((off > 1e-4 * size).any(axis=1))

    def restore(self, x: Table) -> Table:
        """The rows, with a gap filled wherever a derived column and the other sources fix its value."""
        if not len(self.sources) or not np.isnan(x[:, self.sources]).any():
            return x
        x = x.copy()
        for column, intercept, slope in zip(self.columns, self.intercept, self.slope.T, strict=True):
            sources, slope = self.sources[slope != 0], slope[slope != 0]
            gaps = np.isnan(x[:, sources])
            row, place = np.nonzero(gaps & (gaps.sum(axis=1, keepdims=True) == 1))
            unexplained = x[row, column] - intercept - np.nan_to_num(x[row][:, sources]) @ slope
            x[row, sources[place]] = unexplained / slope[place]
        return x

    def restored(self, rows: Training) -> Training:
        unlabeled = None if rows.unlabeled is None else self.restore(rows.unlabeled)
        return replace(rows, x=self.restore(rows.x), unlabeled=unlabeled)

    def fill(self, x: Table) -> None:
        x[:, self.columns] = self.intercept + x[:, self.sources] @ self.slope


def screen(rows: Training, copies_only: bool = False) -> Derived:
    """Find the numeric columns that are constant, never measured, or linear functions of earlier ones.

    With `copies_only`, a function of several columns is kept: to a family of independent columns it is news.
    """
    numeric = rows.numeric
    x = take_columns(rows.x, numeric)
    if rows.unlabeled is not None:
        x = np.vstack([x, take_columns(rows.unlabeled, numeric)])
    if not len(numeric):
        return Derived.none()
    # What varies freely in a few rows does so in all of them, so most tables need only a glance.
    glance = x[:: max(1, len(x) // max(_GLANCE, 4 * len(numeric)))]
    found = _redundant(glance, copies_only)
    if len(found.columns) and len(glance) < len(x):
        found = _redundant(x, copies_only)
    derived = Derived(numeric[found.columns], numeric[found.sources], found.intercept, found.slope)
    announce(derived, rows)
    return derived


def announce(derived: Derived, rows: Training) -> None:
    follows = derived.slope.any(axis=0)
    reasons = {
        "is never measured": np.isnan(derived.intercept),
        "is constant": ~follows & ~np.isnan(derived.intercept),
        "is a linear function of earlier columns": follows,
    }
    for reason, chosen in reasons.items():
        if chosen.any():
            names = listed(rows.features[column] for column in derived.columns[chosen])
            rows.notify(f"Column {names} {reason} in the training rows, so it is left out of the model.")


def _redundant(x: Table, copies_only: bool) -> Derived:
    each = Moments.of(x, np.zeros(len(x), dtype=np.intp), 1, matrix=False)
    complete = x[~np.isnan(x[:, ~is_constant(each)]).any(axis=1)] if (each.count < len(x)).any() else x
    if x.shape[1] > _WIDEST:
        return redundant_columns(each, None, copies_only)
    return redundant_columns(
        each, Moments.of(np.nan_to_num(complete), np.zeros(len(complete), dtype=np.intp), 1), copies_only
    )


def is_constant(total: Moments) -> Mask:
    """Whether each column's spread is within the rounding of its own values."""
    return np.asarray(total.squares[0] <= total.count[0] * (4 * np.finfo(float).eps * total.mean[0]) ** 2)


def redundant_columns(each: Moments, together: Moments | None, copies_only: bool) -> Derived:
    """From one state's moments: of each column over its measured rows, and of the complete rows."""
    dropped = is_constant(each)
    intercept = np.where(each.count[0] > 0, each.mean[0], np.nan)
    slopes: dict[int, tuple[Codes, Vector]] = {}
    if together is not None and together.count[0, 0] > 2:
        varying = np.flatnonzero(~dropped & ~is_constant(together))
        spread = np.sqrt(together.squares[0, varying])
        correlation = together.columns(varying).scatter[0] / np.outer(spread, spread)
        for column, (sources, slope) in _dependencies(
            correlation, 0 if copies_only else int(together.count[0, 0])
        ).items():
            own, others = varying[column], varying[sources]
            slopes[own] = others, slope * spread[column] / spread[sources]
            dropped[own], intercept[own] = True, together.mean[0, own] - together.mean[0, others] @ slopes[own][1]
    columns = np.flatnonzero(dropped)
    table = np.zeros((len(dropped), len(columns)))
    for own, (others, slope) in slopes.items():
        table[others, np.searchsorted(columns, own)] = slope
    used = np.flatnonzero(table.any(axis=1))
    return Derived(columns, used, intercept[columns], table[used])


def _dependencies(correlation: Table, rows: int) -> dict[int, tuple[Codes, Vector]]:
    """Each redundant column's regression on earlier ones, by a Cholesky factorization that skips it."""
    width = len(correlation)
    root, found = np.zeros((width, width)), {}
    for column in range(width):
        residual = correlation[column:, column] - root[column:, :column] @ root[column, :column]
        if residual[0] > _UNEXPLAINED:
            root[column:, column] = residual / np.sqrt(residual[0])
            continue
        kept = np.flatnonzero(np.diagonal(root))
        slope = np.linalg.solve(root[np.ix_(kept, kept)].T, root[column, kept])
        found[column] = kept[np.abs(slope) > 1e-6], slope[np.abs(slope) > 1e-6]
    if width - len(found) < rows - 1:
        return found
    # So few rows make every further column look redundant; only a plain copy is believed.
    copies = np.tril(1 - correlation**2 <= _UNEXPLAINED, -1)
    originals = {int(column): copies[column].argmax() for column in np.flatnonzero(copies.any(axis=1))}
    return {column: (np.array([first]), correlation[column, [first]]) for column, first in originals.items()}
