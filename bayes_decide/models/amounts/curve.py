"""The default model of an amount: a pooled location on a fitted scale, and the errors about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from bayes_decide.core.blocks import fill_rows, in_parallel, row_blocks
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.predictive import LEVELS, MASSES, Predictive, place_jumps
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Array, Codes, Floats, Mask, Table, Vector
from bayes_decide.models.amounts.errors import Distributions, Errors
from bayes_decide.models.amounts.scale import Scale
from bayes_decide.models.numerics import as_unseen
from bayes_decide.models.queries.diagnostics import verdict_only
from bayes_decide.models.regression import Curve, LeftOutCurve
from bayes_decide.models.stack.columns import Canonical
from bayes_decide.models.stack.donors import Donors
from bayes_decide.models.stack.imputation import Imputer
from bayes_decide.models.stack.members import BinnedRows, Members
from bayes_decide.models.stack.reference import member_table
from bayes_decide.tables.similarity import check_bits, short_hashes
from bayes_decide.tables.training import Training

_IMPUTATIONS = 8
_BLOCK_ROWS = 2048
_CHAINS, _DRAWS = 4, 2000


@dataclass(frozen=True, eq=False)
class Pooling:
    """From columns in canonical form to each row's distribution on the scale."""

    members: tuple[Members, ...]
    weight: Vector
    offset: float
    donors: Donors
    errors: Errors

    def __call__(self, x: Table, without: int | None) -> Distributions:
        binned = BinnedRows(x, self.donors.binning(x), self.donors.telling)
        gaps = binned.codes == 0
        gaps[:, binned.telling] = False
        filled = self._imputer(binned, gaps, without, _IMPUTATIONS)
        each = self.errors(filled.binned.x, self.location(filled.binned, without), without)
        if not gaps.any():
            return each
        location = filled.mean(each.location)
        # The spread of the imputations adds to that of the errors. A logistic's variance is π²/3 of its spread squared.
        squares = filled.mean(each.spread**2 + 3 / np.pi**2 * (each.location - location[filled.source]) ** 2)
        return Distributions(location, np.sqrt(squares), filled.mean(each.levels), filled.mean(each.bent))

    def location(self, binned: BinnedRows, without: int | None) -> Vector:
        parts = (
            weight * member.scores(binned, without)[0, :, -1]
            for member, weight in zip(self.members, self.weight, strict=True)
        )
        return sum(parts, np.full(len(binned), self.offset))

    @cached_property
    def _imputer(self) -> Imputer:
        return Imputer(self.donors, self._leaning)

    def _leaning(self, binned: BinnedRows) -> Table:
        """The location as two probabilities, by which the imputer judges how much a gap matters."""
        return np.asarray(expit(np.outer(self.location(binned, None), [-1, 1])))


@dataclass(frozen=True, eq=False)
class Returning:
    """A curve for more rows of the training cases, or of the training period, and how to know such rows."""

    curve: "StackCurve"
    columns: Codes
    known: Array
    """The first and the last time; or for each case a few bits of its columns' hash, too few to give their values."""
    bits: int
    """Zero for a time."""

    @classmethod
    def of(cls, curve: "StackCurve", columns: Codes, x: Table, is_time: bool) -> Self:
        if is_time:
            return cls(curve, columns, np.nanquantile(x[:, columns], [0, 1]), 0)
        bits = check_bits(len(x))
        return cls(curve, columns, np.unique(short_hashes(x[:, columns], bits)), bits)

    def serves(self, x: Table) -> Mask:
        if self.bits:
            return np.isin(short_hashes(x[:, self.columns], self.bits), self.known)
        return np.asarray((self.known[0] <= x[:, self.columns[0]]) & (x[:, self.columns[0]] < self.known[1]))


@dataclass(frozen=True, eq=False)
class StackCurve(Curve):
    canonical: Canonical
    scale: Scale
    pooling: Pooling
    fold: Codes | None
    """Each training row's. It is dropped along with the rows."""
    reach: Table | None = None
    """After censoring: some locations, and the highest level that the rows about each were seen to reach."""
    returning: Returning | None = None

    method = "members fitted in folds, pooled"

    @property
    def draws(self) -> int:
        return _DRAWS

    @property
    def has_masses(self) -> bool:
        return self.scale.has_masses

    def without_rows(self, rows: Training) -> Self:
        return replace(self, fold=None)

    def distributions(self, x: Table, without: int | None = None) -> Distributions:
        blocks = row_blocks(len(x), _BLOCK_ROWS)
        return Distributions.joined(in_parallel(lambda rows: self.pooling(self.canonical(x[rows]), without), blocks))

    def unseen(self, rows: Training) -> Distributions:
        """Of each training row, by members that never saw its fold."""
        assert self.fold is not None
        x, parts = as_unseen(rows, self.fold)[:, : self.canonical.width], rows_by_code(self.fold)
        by_fold = [self.distributions(x[held], fold) for fold, held in enumerate(parts)]
        return Distributions.joined(by_fold).take(np.argsort(np.concatenate(parts)))

    def quantiles_of(self, rows: Distributions, levels: Floats) -> Table:
        """By (obs, level), for the same levels in every row or for each row's own."""
        size = len(rows.location), levels.shape[-1]

        def of_block(block: slice) -> Table:
            own = levels if levels.ndim == 1 else levels[block]
            return self.scale.amount(self.pooling.errors.quantiles(rows.take(block), own))

        return fill_rows(of_block, size, max(_BLOCK_ROWS * 32 // size[1], 1))

    def levels_of(self, rows: Distributions, amount: Vector) -> Vector:
        """The mass below the middle of each amount's span."""
        return self.pooling.errors.levels_of(rows, self.scale.spans(amount).middle)

    def predictive_of(self, rows: Distributions) -> Predictive:
        def mass_below(chosen: Codes, amount: Vector) -> Vector:
            return self.levels_of(rows.take(chosen), amount)

        table, reach = self.quantiles_of(rows, LEVELS), None
        for block in row_blocks(len(table), _BLOCK_ROWS):
            place_jumps(table, block, mass_below, self.scale.is_whole)
        if self.reach is not None:
            reach = self.quantiles_of(rows, np.interp(rows.location, *self.reach)[:, None])[:, 0]
        is_signed = bool(self.scale.bounds[0] < 0)
        return Predictive(
            table, table @ MASSES, self.scale.is_whole, is_signed, reach, partial(self.quantiles_of, rows)
        )

    def _parts(self, x: Table) -> list[tuple["StackCurve", Codes, Distributions]]:
        """Each curve that serves some of the rows, with their positions and distributions."""
        is_known = np.zeros(len(x), dtype=bool) if self.returning is None else self.returning.serves(x)
        parts = (self, ~is_known), *([] if self.returning is None else [(self.returning.curve, is_known)])
        return [(curve, np.flatnonzero(rows), curve.distributions(x[rows])) for curve, rows in parts if rows.any()]

    def _by_row(self, x: Table, compute: Callable[["StackCurve", Codes, Distributions], Floats]) -> Floats:
        parts = self._parts(x)
        return np.concatenate([compute(*part) for part in parts])[
            np.argsort(np.concatenate([part[1] for part in parts]))
        ]

    def predictive(self, x: Table, rng: np.random.Generator) -> Predictive:
        if self.returning is None:
            return self.predictive_of(self.distributions(x))
        parts = self._parts(x)
        together = Predictive.joined([curve.predictive_of(rows) for curve, _, rows in parts])
        return together.take(np.argsort(np.concatenate([places for _, places, _ in parts])))

    def mean(self, x: Table) -> Vector:
        def of_block(block: slice) -> Vector:
            return self._by_row(x[block], lambda curve, _, rows: curve.predictive_of(rows).mean)

        return np.concatenate(in_parallel(of_block, row_blocks(len(x), _BLOCK_ROWS)))

    def quantiles(self, x: Table, levels: Vector, rng: np.random.Generator) -> Table:
        return self._by_row(x, lambda curve, _, rows: curve.quantiles_of(rows, levels)).T

    def samples(self, x: Table, rng: np.random.Generator) -> Floats:
        levels = rng.random((len(x), _DRAWS))
        draws = self._by_row(x, lambda curve, places, rows: curve.quantiles_of(rows, levels[places]))
        return draws.T.reshape(_CHAINS, -1, len(x))

    def log_density_of(self, rows: Distributions, amount: Vector, censored: Mask | None = None) -> Vector:
        spans = self.scale.spans(amount, False if censored is None else censored)
        slope = np.where(spans.high > spans.low, 0, self.scale.log_slope(amount))
        is_possible = (amount == amount.clip(*self.scale.bounds)) & ~(self.scale.is_whole & (amount % 1 > 0))
        return np.where(is_possible, self.pooling.errors.log_likelihood(rows, spans) + slope, -np.inf)

    def log_density(self, both: Table) -> Vector:
        return self._by_row(both[:, :-1], lambda curve, places, rows: curve.log_density_of(rows, both[places, -1]))

    def left_out(self, rows: Training, rng: np.random.Generator) -> LeftOutCurve:
        if rows.groups is not None and not rows.groups.any():
            raise ValueError("All the rows are in one group, so none can be left out. Fit without groups=.")
        unseen = self.unseen(rows)
        return LeftOutCurve(self.log_density_of(unseen, rows.x[:, -1], rows.censored), self.predictive_of(unseen))

    def members(self) -> pd.Series:
        return member_table([member.names[0] for member in self.pooling.members], self.pooling.weight)

    def posterior(self, rows: Training) -> xr.Dataset:
        weights = self.members()
        names = {"member": np.array(weights.index, dtype=str)}
        return xr.Dataset({"weight": (("chain", "draw", "member"), weights.to_numpy()[None, None])}, names)

    def diagnostics(self, rows: Training) -> pd.DataFrame:
        return verdict_only(self.method, rows)

    def _refuse(self, *_: object) -> NoReturn:
        raise NotSupportedError(
            "The default model of an amount is a pool of members, with no prior or likelihood of its own.",
            "Use loo_trials() or predictive_checks(prior=False); or fit model=bd.Polynomial() or a PyMC function.",
        )

    draw_log_density = maximum = log_evidence = before_data = log_prior = declare = _refuse  # type: ignore[assignment]
