"""The density that built-in families share: a product of blocks of columns, less the redundant columns."""

import contextlib
import functools
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.bayes import posterior
from bayes_decide.core.blocks import serial_blas
from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.models.contract import Block, Density, Family, Wrapper
from bayes_decide.models.discrete import Categorical, Categories
from bayes_decide.models.draws import EXACT_DRAWS
from bayes_decide.models.gap_flags import GapFlags
from bayes_decide.models.queries.scoring import draw_count, evaluate, with_equal_draws
from bayes_decide.tables.moments import Moments
from bayes_decide.tables.training import Training, take_columns

_MOST_EM_ROUNDS = 200
WARM_UP_ROUNDS = 10
_SETTLED = 1e-5
_UNEXPLAINED = 1e-11
"""A column is redundant when the earlier ones leave less than this share of its variance."""
_CONVINCING_ROWS = 8
_PREVIEW_ROWS = 256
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

    def filled(self, rows: Training) -> Training:
        unlabeled = None if rows.unlabeled is None else self.fill_gaps(rows.unlabeled)
        return replace(rows, x=self.fill_gaps(rows.x), unlabeled=unlabeled)

    def fill_gaps(self, x: Table) -> Table:
        """The rows, with each gap filled whose value follows from a redundant column and its other sources."""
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

    def reconciled(self, x: Table, guessed: Mask) -> Table:
        """With one guessed source of each measured column changed, in place, so that their relation holds."""
        for column, slope in zip(self.columns, self.slope.T, strict=True):
            if len(sources := self.sources[slope != 0]):
                rows = np.flatnonzero(
                    guessed[:, sources].any(axis=1)
                    & ~guessed[:, column]
                    & ~np.isnan(x[:, [column, *sources]]).any(axis=1)
                )
                x[rows, sources[guessed[rows][:, sources].argmax(axis=1)]] = np.nan
                x = self.fill_gaps(x)
        return x

    def implied(self, x: Table) -> Table:
        """The values that the sources imply for the redundant columns."""
        gaps = np.isnan(sources := x[:, self.sources])
        return np.where(gaps @ (self.slope != 0), np.nan, self.intercept + np.where(gaps, 0, sources) @ self.slope)


class NumericFamily(Family):
    """A family supplies `fit_numeric`. Screening, categorical columns and unlabeled rows are handled here."""

    @abstractmethod
    def fit_numeric(self, rows: Training) -> Density:
        """The density of columns that are all numeric, and none of them redundant."""

    def check(self, rows: Training) -> None:
        """Refuse bad options before any work."""

    @property
    def independent_columns(self) -> bool:
        return False

    def screened(self, rows: Training) -> Redundant:
        return screen(rows, copies_only=self.independent_columns)

    def numeric_blocks(self, rows: Training, columns: Codes) -> list[Block]:
        return [Block(columns, self.fit_numeric(rows.columns(columns)))] if len(columns) else []

    def fit(self, rows: Training) -> Density:
        self.check(rows)
        with serial_blas():
            redundant = self.screened(rows)
            rows = redundant.filled(rows)
            if rows.unlabeled is None:
                return self.fit_blocks(rows, redundant)
            with quietly():
                density, settled = self._fit_by_em(rows, rows.unlabeled, redundant)
        if not settled:
            notify(f"EM over the unlabeled rows had not settled after {_MOST_EM_ROUNDS} rounds. Label more rows.")
        return density

    def fit_blocks(self, rows: Training, redundant: Redundant) -> Density:
        blocks = self.numeric_blocks(rows, np.setdiff1d(rows.numeric, redundant.columns))
        return Product.of(blocks + categorical_blocks(rows), redundant, rows)

    def em_family(self, previous: Density | None, round_: int) -> "NumericFamily":
        """The family that a round of EM fits, given the round before."""
        return self

    def _fit_by_em(self, rows: Training, unlabeled: Table, redundant: Redundant) -> tuple[Density, bool]:
        """Each unlabeled row joins every state, weighted by its class probabilities under the last fit."""
        states = len(rows.states)
        labeled = replace(rows, unlabeled=None)
        x = np.vstack([rows.x, np.repeat(unlabeled, states, axis=0)])
        state = np.concatenate([rows.state, np.tile(np.arange(states), len(unlabeled))])
        density = self.em_family(None, 0).fit_blocks(labeled, redundant)
        shares = np.zeros((len(unlabeled), states))
        for round_ in range(_MOST_EM_ROUNDS):
            previous = shares
            shares = posterior(evaluate(density, unlabeled, states), np.log(1 + rows.counts + shares.sum(axis=0)))
            everyone = redesigned(
                replace(labeled, x=x, state=state), groups=None, weights=np.append(rows.row_weight, shares)
            )
            family = self.em_family(density, round_)
            density = family.fit_blocks(everyone, redundant)
            if np.abs(shares - previous).mean() < _SETTLED and round_ > WARM_UP_ROUNDS:
                return density, True
        return density, False


def categorical_blocks(rows: Training) -> list[Block]:
    return [
        Block(column[None], Categorical.fit(rows.columns(column[None])), column_scope(rows, column))
        for column in rows.categorical
    ]


def column_scope(rows: Training, column: int | np.intp) -> str:
    """A prefix for one column's variables. PyMC and netCDF both reserve some characters."""
    name = str(rows.features[column])
    safe = name.replace("/", "_").replace(":", "_")
    return f"{safe}_" if safe == name else f"{safe}_{column}_"


@dataclass(frozen=True, eq=False)
class Product(Wrapper):
    """The product of its blocks' densities. Redundant columns need be in no block, as the others give them."""

    blocks: tuple[Block, ...]
    redundant: Redundant
    width: int
    states: int

    @classmethod
    def of(cls, blocks: list[Block], redundant: Redundant, rows: Training) -> Density:
        return with_equal_draws(cls(tuple(blocks), redundant, len(rows.features), len(rows.states)))

    @functools.cached_property
    def _fused(self) -> tuple[Categories | None, list[Block]]:
        plain = {int(block.columns[0]): block.density for block in self.blocks if type(block.density) is Categorical}
        return Categories.of(plain) if plain else None, [
            one for one in self.blocks if type(one.density) is not Categorical
        ]

    def log_likelihood(self, x: Table) -> Table:
        x = self.inward(x)
        categories, others = self._fused
        tables = [block.density.log_likelihood(take_columns(x, block.columns)) for block in others]
        tables += [categories.log_likelihood(x)] if categories else []
        return functools.reduce(operator.add, tables) if tables else np.zeros((len(x), self.states))

    @property
    def inner_blocks(self) -> tuple[Block, ...]:
        return self.blocks

    @property
    def column_count(self) -> int:
        return self.width

    def inward(self, x: Table) -> Table:
        x = self.redundant.fill_gaps(x)
        if len(self._sums) and np.isnan(x[:, self._sums]).any():
            return np.where(np.isnan(x), self.outward(x.copy()), x)
        return x

    @functools.cached_property
    def _sums(self) -> Codes:
        """The redundant columns that a block has all the same."""
        return np.intersect1d(
            self.redundant.columns, [column for block in self.blocks for column in block.columns]
        ).astype(np.intp)

    def outward(self, z: Table) -> Table:
        implied, columns = self.redundant.implied(z), self.redundant.columns
        z[:, columns] = np.where(np.isnan(implied), z[:, columns], implied)
        return z

    def reconciled(self, z: Table, guessed: Mask) -> Table:
        return self.redundant.reconciled(z, guessed)

    def with_densities(self, densities: Sequence[Density]) -> Self:
        pairs = zip(self.blocks, densities, strict=True)
        return replace(self, blocks=tuple(replace(block, density=density) for block, density in pairs))


def fit_screened(fit: Callable[[Training], Density], rows: Training, *, keeps_sums: bool = False) -> Density:
    """One density of all the columns that are not redundant. A column whose gaps are evidence is always kept.

    With `keeps_sums`, so is a function of several others, which still says something where two of those are gaps.
    """
    screened = np.flatnonzero(~np.array(rows.telling_gaps or [False] * len(rows.features)))
    with quietly() if keeps_sums else contextlib.nullcontext():
        found = screen(rows.columns(screened))
    dropped = screen(rows.columns(screened), copies_only=True) if keeps_sums and len(found.columns) else found
    redundant = replace(found, columns=screened[found.columns], sources=screened[found.sources])
    kept = np.setdiff1d(np.arange(len(rows.features)), screened[dropped.columns])
    with quietly():  # the notices of its parts are about things that the user did not choose
        blocks = [Block(kept, fit(redundant.filled(rows).columns(kept)))] if len(kept) else []
    return Product.of(blocks, redundant, rows)


def screen(rows: Training, copies_only: bool = False) -> Redundant:
    """Find the numeric columns that are constant, never measured, or linear functions of earlier ones.

    With `copies_only`, a function of several columns is kept, as a model of independent columns gains from it.
    """
    numeric = rows.numeric
    if not len(numeric):
        return Redundant.none()
    if (statistics := rows.statistics) is not None:
        found = _from_moments(statistics.by_column.total(), statistics.complete.total(), copies_only)
    else:
        x = take_columns(rows.x if rows.unlabeled is None else np.vstack([rows.x, rows.unlabeled]), numeric)
        # What varies freely in a few rows does so in all of them, so most tables need only a glance.
        preview = x[:: max(1, len(x) // max(_PREVIEW_ROWS, 4 * len(numeric)))]
        found = _from_rows(preview, copies_only)
        if len(found.columns) and len(preview) < len(x):
            found = _from_rows(x, copies_only)
    redundant = Redundant(numeric[found.columns], numeric[found.sources], found.intercept, found.slope)
    if not len(redundant.columns) or not np.isnan(x := rows.x).any():
        _announce(redundant, rows)
        return redundant
    redundant = _confirmed(redundant, x)
    _announce(redundant, rows)
    # A few equal values do not show that a column is constant, so another value contradicts nothing.
    is_thin = (~np.isnan(x[:, redundant.columns])).sum(axis=0) < min(_CONVINCING_ROWS, len(x))
    return replace(redundant, intercept=np.where(is_thin, np.nan, redundant.intercept))


def _confirmed(redundant: Redundant, x: Table) -> Redundant:
    """Relations are found in the complete rows, which may be few. Keep those that enough rows obey and none breaks."""
    kept = np.zeros(len(redundant.columns), dtype=bool)
    for place, slope in enumerate(redundant.slope.T):
        sources, column = redundant.sources[slope != 0], redundant.columns[[place]]
        relation = Redundant(column, sources, redundant.intercept[[place]], slope[slope != 0, None])
        checked = (~np.isnan(x[:, [*column, *sources]])).all(axis=1).sum()
        is_convincing = checked >= min(len(sources) + _CONVINCING_ROWS, len(x) - 1)
        kept[place] = not len(sources) or (is_convincing and not relation.contradicted(x).any())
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


def fit_with_gaps(family: Family, rows: Training) -> Density:
    """The family's fit, with the rows' `telling_gaps` as evidence whether or not the family itself learns them."""
    if family.learns_gaps or rows.telling_gaps is None:
        return family.fit(rows)
    values = family.fit(replace(rows, telling_gaps=None))  # or a family inside this one would count them again
    flags = GapFlags.fit(rows, np.flatnonzero(rows.telling_gaps), draw_count(values) or EXACT_DRAWS)
    return values if flags is None else WithGaps(values, flags, len(rows.features))


@dataclass(frozen=True, eq=False)
class WithGaps(Wrapper):
    """p(measured values | state) P(gaps | state). Like any density it samples whole rows; see `sampling.with_gaps`."""

    values: Density
    flags: Density
    width: int

    def log_likelihood(self, x: Table) -> Table:
        return self.values.log_likelihood(x) + self.flags.log_likelihood(x)

    @property
    def inner_blocks(self) -> tuple[Block, ...]:
        return Block(np.arange(self.width), self.values), Block(np.arange(self.width), self.flags)

    @property
    def column_count(self) -> int:
        return self.width

    def with_densities(self, densities: Sequence[Density]) -> Self:
        return replace(self, values=densities[0], flags=densities[1])
