"""The stack's P(state | x), for rows as they come."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from bayes_decide.core.bayes import log_posterior
from bayes_decide.core.blocks import fill_rows, in_parallel, row_blocks
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.abilities import Completions, HasDraws, Imputes, KeepsFolds, LeavesOut, LeftOut
from bayes_decide.models.contract import Density
from bayes_decide.models.numerics import as_unseen
from bayes_decide.models.stack.columns import Canonical
from bayes_decide.models.stack.donors import Donors
from bayes_decide.models.stack.imputation import Imputations, Imputer
from bayes_decide.models.stack.lookups import Lookup, filled
from bayes_decide.models.stack.members import BinnedRows, Members
from bayes_decide.models.stack.pool import Ensemble
from bayes_decide.tables.training import Training

_SURVEYED_ROWS = 100
_COMMON_SHARE, _COMMON_ROWS = 0.15, 5
_DONOR_ERROR = 0.25
_UNRESOLVED_ROWS = 1.5, 8.5
"""Where the members surely help, and where the rows could not show whether they do."""
_BLOCK_CELLS = 400_000


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What it takes to score the training rows as if unseen."""

    fold: NDArray[np.int8]
    pooled_rows: Codes
    correction: Table
    """For the rows that the pool was fitted on; see `Ensemble.fit`."""
    unmasked: tuple[tuple[Members, ...], Members | None] | None = None
    """The members and the fallback as they were before `Members.masked`."""


@dataclass(frozen=True, eq=False)
class Predictor(Density, HasDraws, Imputes, KeepsFolds, LeavesOut):
    """Its `log_likelihood` is log P(state | x) - log P(state), and so is right up to a constant in each row."""

    canonical: Canonical
    ensemble: Ensemble
    donors: Donors
    log_shares: Vector
    """Of the states among all the training rows. Like all that is here, they are in canonical order."""
    fallback: Members | None
    fallback_share: float
    """Weights need rows, so where those are few a plain Gaussian keeps this share of the probability."""
    draw_count: int
    held_out: HeldOut | None
    ignored: tuple[int, ...] = ()
    """Telling columns whose gaps are to be integrated out all the same."""
    lookups: tuple[Lookup, ...] = ()

    title = "a stack"
    is_calibrated = True
    balances_left_out = True
    tunes_in_folds = True

    @property
    def block_rows(self) -> int:  # type: ignore[override]
        return int(np.clip(_BLOCK_CELLS // (len(self.log_shares) * 10 + len(self.canonical.columns)), 16, 2048))

    @property
    def draws(self) -> int:
        return self.draw_count

    @cached_property
    def _imputer(self) -> Imputer:
        return Imputer(self.donors, self.ensemble.probability)

    @cached_property
    def _is_integrated(self) -> Mask:
        return ~np.isin(np.arange(len(self.canonical.columns)), np.setdiff1d(self.donors.telling, self.ignored))

    @cached_property
    def _error_axes(self) -> dict[bool, Table]:
        """The principal axes of the ensemble's errors, largest first. Few draws can represent only the first well."""
        codes = self.donors.recorded()[:_SURVEYED_ROWS]
        binned, axes = BinnedRows(self.donors.binning.values(codes), codes, self.donors.telling), {}
        for by_row in (False, True):
            flat = (errors := self.ensemble.errors(binned, by_row)).reshape(len(errors), -1)
            # A fixed nudge settles the axes that the errors leave undecided, and the sum settles their signs.
            gram = flat @ flat.T
            vectors = np.linalg.eigh(gram + 1e-6 * (np.trace(gram) + 1) * np.diag(np.linspace(1, 2, len(gram))))[1]
            axes[by_row] = (vectors * np.copysign(1, np.sqrt(np.arange(len(gram)) + 1) @ vectors)).T[::-1]
        return axes

    def _binned(self, x: Table) -> BinnedRows:
        z = self.canonical(x)
        z = filled(self.lookups, z, np.isnan(z) & self._is_integrated) if self.lookups else z
        return BinnedRows(z, self.donors.binning(z), self.donors.telling)

    def _imputed(self, binned: BinnedRows, without: int | None = None) -> Imputations:
        """The rows with every gap filled that does not count as evidence."""
        gaps = (binned.codes == 0) & self._is_integrated
        gaps[gaps.all(axis=1)] = False  # see `_as_likelihood`
        return self._imputer(binned, gaps, without, ignored=self.ignored)

    def _blended(self, pooled: Floats, binned: BinnedRows, without: int | None) -> Floats:
        """log P(state | x) from the pool's scores, mixed with the fallback's if there is one."""
        log_probability = log_posterior(pooled, self.log_shares)
        if self.fallback is None:
            return log_probability
        plain = log_posterior(self.fallback.scores(binned, without)[0], self.log_shares)
        share = self.fallback_share
        return np.asarray(np.logaddexp(log_probability + np.log1p(-share), plain + np.log(share)))

    def _log_probability(
        self, binned: BinnedRows, without: int | None = None, correction: Table | None = None
    ) -> Table:
        imputations = self._imputed(binned, without)
        pooled = self.ensemble.log_likelihood(imputations.binned, without)
        if correction is not None:
            pooled += correction[imputations.source]
        return _log_mean(self._blended(pooled, imputations.binned, without), imputations)

    def _as_likelihood(self, log_probability: Floats, binned: BinnedRows) -> Floats:
        """Less the log shares, and in the caller's order of states. A row with nothing measured gets exactly zero."""
        table = log_probability - self.log_shares
        if self._is_integrated.all():
            table[..., ~binned.codes.any(axis=1), :] = 0
        return table[..., self.canonical.state_ranks]

    def log_likelihood(self, x: Table) -> Table:
        binned = self._binned(x)
        return self._as_likelihood(self._log_probability(binned), binned)

    def left_out(self, rows: Training) -> LeftOut:
        """Each training row under members and weights that never saw its fold, with its gaps treated as any row's."""
        if rows.groups is not None and not rows.groups.any():
            raise ValueError("All the rows are in one group, so none can be left out. Fit without groups=.")
        if (exact := self._unmasked()) is not self:
            return exact.left_out(rows)
        held, table = self.held_out, np.zeros((len(rows.x), len(self.log_shares)))
        assert held is not None  # it is only dropped along with the rows
        table[held.pooled_rows] = held.correction
        x = rows.x if rows.groups is None else as_unseen(rows, held.fold.astype(np.intp))

        def score(chosen: Codes) -> None:
            binned, fold = self._binned(x[chosen]), int(held.fold[chosen[0]])
            table[chosen] = self._as_likelihood(self._log_probability(binned, fold, table[chosen]), binned)

        folds = [np.flatnonzero(held.fold == fold) for fold in range(self.ensemble.folds)]
        in_parallel(score, [fold[block] for fold in folds for block in row_blocks(len(fold), self.block_rows)])
        return LeftOut(table)

    def _unmasked(self) -> Self:
        if (held := self.held_out) is None or held.unmasked is None:
            return self
        ensemble, fallback = replace(self.ensemble, members=held.unmasked[0]), held.unmasked[1]
        return replace(self, ensemble=ensemble, fallback=fallback, held_out=replace(held, unmasked=None))

    def without_each_fold(self, rows: Training) -> tuple[Codes, list[Table]]:
        if (exact := self._unmasked()) is not self:
            return exact.without_each_fold(rows)
        assert self.held_out is not None

        def scored(fold: int, block: slice) -> Table:
            return self._as_likelihood(self._log_probability(binned := self._binned(rows.x[block]), fold), binned)

        shape, folds = (len(rows.x), len(self.log_shares)), range(self.ensemble.folds)
        tables = [fill_rows(partial(scored, fold), shape, self.block_rows) for fold in folds]
        return self.held_out.fold.astype(np.intp), tables

    def draw_log_likelihood(self, x: Table) -> Floats:
        blocks = row_blocks(len(x), self.block_rows // 8)
        return np.concatenate(in_parallel(lambda block: self.drawn(x[block], slice(None)), blocks), axis=1)

    def drawn(self, x: Table, draws: slice, by_row: bool = True) -> Floats:
        """By (draw, obs, state). Each draw moves all the rows' scores by one mix of the ensemble's errors.

        With `by_row`, noise is then added to √P for what the training rows cannot resolve: a probability below about
        one in their number, and how well the donors represent a gap. It is each row's alone, so sums over rows omit it.
        """
        imputations, states = self._imputed(binned := self._binned(x)), len(self.log_shares)
        errors, pooled = (
            self.ensemble.errors(imputations.binned, by_row),
            self.ensemble.log_likelihood(imputations.binned),
        )
        mix, blur = np.hsplit(_normal_design(self.draw_count, len(errors) + states)[draws], [len(errors)])
        mix = mix @ self._error_axes[by_row]
        roots = np.exp(self._blended(pooled, imputations.binned, None) / 2)
        over_gaps = (imputations.mean(roots**2) - imputations.mean(roots) ** 2).clip(0)
        # A rare state has more than its share of the pool's rows, and so is resolved more finely.
        rows = self.ensemble.rows * np.exp(self.ensemble.log_shares - self.log_shares)
        unresolved = np.interp(self.ensemble.scale_error, (0, 1), _UNRESOLVED_ROWS)
        width = np.sqrt(unresolved / (4 * rows) + _DONOR_ERROR**2 * over_gaps)
        moved = np.exp(self._blended(pooled + np.tensordot(mix, errors, 1), imputations.binned, None))
        drawn = np.sqrt(imputations.mean(moved.swapaxes(0, 1)).swapaxes(0, 1))
        drawn = np.maximum(drawn + by_row * blur[:, None] * width, 1e-3 * drawn + 1e-100)
        return self._as_likelihood(log_posterior(2 * np.log(drawn)), binned)

    def weight_draws(self) -> Table:
        """By (draw, member), the weights that the draws pool the members with."""
        ensemble = self.ensemble
        sources = ensemble.folds + len(ensemble.pool.weight) + 1
        mix = _normal_design(self.draw_count, sources + len(self.log_shares))[:, :sources] @ self._error_axes[True]
        return ensemble.pool.weight + mix[:, ensemble.folds :] @ ensemble.weight_errors(by_row=True)

    def completions(self, x: Table, wanted: Mask, count: int) -> Completions:
        binned = self._binned(x)
        gaps = (binned.codes == 0) & wanted[self.canonical.columns]
        ways = self._imputer(binned, gaps, None, count, self.ignored).merged()
        if (left := (ways.binned.codes == 0) & gaps[ways.source]).any():  # a donor's gap is no result
            again = self._imputer(ways.binned, left, None, 1)
            ways = Imputations(again.binned, ways.source[again.source], ways.weight[again.source] * again.weight)
        ways = ways.with_rare_levels(gaps, self.donors.binning)
        values = self.canonical.inverse(filled(self.lookups, ways.binned.x, gaps[ways.source]))
        return Completions(
            np.where(wanted & np.isnan(x)[ways.source], values, x[ways.source]), ways.source, ways.weight
        )

    @cached_property
    def is_lumpy(self) -> Mask:
        """Which of the caller's columns are categories, or have many rows at or near one value."""
        binning, is_lumpy = self.donors.binning, np.zeros(self.canonical.width, dtype=bool)
        common = max(_COMMON_SHARE, _COMMON_ROWS / len(self.donors.codes))
        is_lumpy[self.canonical.columns] = binning.is_category | (binning.peak_shares > common)
        is_lumpy[self.canonical.columns[[lookup.column for lookup in self.lookups]]] = True
        return is_lumpy

    def donated(self, x: Table, state: Codes, rng: np.random.Generator) -> Table:
        """Rows whose lumpy columns are all from one donor, which is drawn from the state's that are like the rest."""
        if not (is_lumpy := self.is_lumpy[self.canonical.columns]).any():
            return x
        codes, state, chance = self._binned(x).codes, self.canonical.state_ranks[state], rng.random(len(x))
        blocks = row_blocks(len(x), self.block_rows)
        donor = np.concatenate([self.donors.drawn(codes[rows], state[rows], is_lumpy, chance[rows]) for rows in blocks])
        codes = self.donors.codes[donor]
        z = self.donors.binning.spread_values(codes, rng.random(codes.shape))
        return self.canonical.inverse(filled(self.lookups, z, codes > 0))

    def ignoring_gaps(self, columns: Mask) -> Self:
        twin = replace(self, ignored=tuple(np.flatnonzero(columns[self.canonical.columns]).tolist()))
        vars(twin)["_imputer"] = self._imputer  # it has probed each column's effect, which is slow
        return twin


def _log_mean(log_probability: Floats, imputations: Imputations) -> Floats:
    if len(imputations.source) == imputations.source[-1] + 1:
        return log_probability
    return np.log(imputations.mean(np.exp(log_probability.clip(-700))))


def _normal_design(draws: int, sources: int) -> Table:
    """Antithetic normal scores by (draw, dimension), in which neighboring dimensions are uncorrelated."""
    pairs, rng = -(-draws // 2), np.random.default_rng(0)
    directions = np.hstack([np.linalg.qr(rng.normal(size=(pairs, pairs)))[0] for _ in range(0, sources, pairs)])[
        :, :sources
    ]
    # Every dimension gets the same evenly spaced quantiles, or by chance some would count for far more than others.
    sizes = ndtri(0.5 + (np.arange(pairs) + 0.5) / (2 * pairs))
    half = np.sign(directions) * sizes[np.abs(directions).argsort(axis=0).argsort(axis=0)] / np.sqrt(np.mean(sizes**2))
    return np.stack([half, -half], axis=1).reshape(-1, sources)[:draws]
