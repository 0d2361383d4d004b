"""Columns that say nothing new."""

from dataclasses import dataclass, replace

import numpy as np

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.data.moments import Moments
from bayes_decide.data.training import Training, take_columns

_UNEXPLAINED = 1e-11
"""A column is redundant when the earlier ones leave less than this share of its variance."""
_CONVINCING_ROWS = 8
_GLANCE = 256
_WIDEST = 2000


@dataclass(frozen=True, eq=False)
class Redundant:
    """Columns that are left out of the model, each a linear function of some `sources` among the others."""

    columns: Codes
    sources: Codes
    intercept: Vector
    slope: Table
    """By (source, column)."""

    @classmethod
    def none(cls) -> "Redundant":
        return cls(np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp), np.zeros(0), np.zeros((0, 0)))

    def contradicted(self, x: Table) -> Mask:
        """Which rows differ, beyond rounding, from what the other columns imply."""
        size = np.abs(self.intercept) + np.abs(x[:, self.sources]) @ np.abs(self.slope)
        off = np.abs(x[:, self.columns] - self.implied(x))
        return np.asarray((off > 1e-4 * size).any(axis=1))

    def fill_gaps(self, x: Table) -> Table:
        """The rows, with a gap filled wherever a redundant column and the other sources fix its value."""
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

    def implied(self, x: Table) -> Table:
        """The values that the sources imply for the redundant columns."""
        return np.asarray(self.intercept + x[:, self.sources] @ self.slope)


def screen(rows: Training, copies_only: bool = False) -> Redundant:
    """Find the numeric columns that are constant, never measured, or linear functions of earlier ones.

    With `copies_only`, a function of several columns is kept: to a family of independent columns it is news.
    """
    numeric = rows.numeric
    if not len(numeric):
        return Redundant.none()
    if (statistics := rows.statistics) is not None:
        found = _from_moments(statistics.by_column.total(), statistics.complete.total(), copies_only)
    else:
        x = take_columns(rows.x if rows.unlabeled is None else np.vstack([rows.x, rows.unlabeled]), numeric)
        # What varies freely in a few rows does so in all of them, so most tables need only a glance.
        glance = x[:: max(1, len(x) // max(_GLANCE, 4 * len(numeric)))]
        found = _from_rows(glance, copies_only)
        if len(found.columns) and len(glance) < len(x):
            found = _from_rows(x, copies_only)
    redundant = Redundant(numeric[found.columns], numeric[found.sources], found.intercept, found.slope)
    if not len(redundant.columns) or not np.isnan(x := rows.x).any():
        _announce(redundant, rows)
        return redundant
    redundant = _borne_out(redundant, x)
    _announce(redundant, rows)
    # A few equal values do not show that a column is constant, so another value contradicts nothing.
    is_thin = (~np.isnan(x[:, redundant.columns])).sum(axis=0) < min(_CONVINCING_ROWS, len(x))
    return replace(redundant, intercept=np.where(is_thin, np.nan, redundant.intercept))


def _borne_out(redundant: Redundant, x: Table) -> Redundant:
    """Relations are found in the complete rows, which may be few. Keep those that enough rows obey, and none breaks."""
    kept = np.zeros(len(redundant.columns), dtype=bool)
    for place, slope in enumerate(redundant.slope.T):
        sources, column = redundant.sources[slope != 0], redundant.columns[[place]]
        one = Redundant(column, sources, redundant.intercept[[place]], slope[slope != 0, None])
        checked = (~np.isnan(x[:, [*column, *sources]])).all(axis=1).sum()
        is_convincing = checked >= min(len(sources) + _CONVINCING_ROWS, len(x) - 1)
        kept[place] = not len(sources) or (is_convincing and not one.contradicted(x).any())
    used = redundant.slope[:, kept].any(axis=1)
    return Redundant(
        redundant.columns[kept], redundant.sources[used], redundant.intercept[kept], redundant.slope[np.ix_(used, kept)]
    )


def _announce(redundant: Redundant, rows: Training) -> None:
    follows = redundant.slope.any(axis=0)
    reasons = {
        "is never measured": np.isnan(redundant.intercept),
        "is constant": ~follows & ~np.isnan(redundant.intercept),
        "is a linear function of earlier columns": follows,
    }
    for reason, chosen in reasons.items():
        if chosen.any():
            names = listed(rows.features[column] for column in redundant.columns[chosen])
            notify(f"Column {names} {reason} in the training rows, so it is left out of the model.")


def _from_rows(x: Table, copies_only: bool) -> Redundant:
    by_column = Moments.of(x, np.zeros(len(x), dtype=np.intp), 1, matrix=False)
    complete = x[~np.isnan(x[:, ~by_column.is_constant()]).any(axis=1)] if (by_column.count < len(x)).any() else x
    if x.shape[1] > _WIDEST:
        return _from_moments(by_column, None, copies_only)
    return _from_moments(
        by_column, Moments.of(np.nan_to_num(complete), np.zeros(len(complete), dtype=np.intp), 1), copies_only
    )


def _from_moments(by_column: Moments, joint: Moments | None, copies_only: bool) -> Redundant:
    """From one state's moments: of each column over its measured rows, and of the complete rows."""
    dropped = by_column.is_constant()
    intercept = np.where(by_column.count[0] > 0, by_column.mean[0], np.nan)
    slopes: dict[int, tuple[Codes, Vector]] = {}
    if joint is not None and joint.count[0, 0] > 2:
        varying = np.flatnonzero(~dropped & ~joint.is_constant())
        spread = np.sqrt(joint.squares[0, varying])
        correlation = joint.columns(varying).scatter[0] / np.outer(spread, spread)
        for column, (sources, slope) in _dependencies(
            correlation, 0 if copies_only else int(joint.count[0, 0])
        ).items():
            dependent, others = varying[column], varying[sources]
            slopes[dependent] = others, slope * spread[column] / spread[sources]
            dropped[dependent], intercept[dependent] = (
                True,
                joint.mean[0, dependent] - joint.mean[0, others] @ slopes[dependent][1],
            )
    columns = np.flatnonzero(dropped)
    table = np.zeros((len(dropped), len(columns)))
    for dependent, (others, slope) in slopes.items():
        table[others, np.searchsorted(columns, dependent)] = slope
    used = np.flatnonzero(table.any(axis=1))
    return Redundant(columns, used, intercept[columns], table[used])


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
