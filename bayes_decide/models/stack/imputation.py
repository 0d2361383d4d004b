"""How the stack integrates out gaps: a few weighted imputations of each row.

The donors are sorted by the effect of their values on P(state | x), and cut into cells, more of them where that changes
fast. One donor stands for each cell. A gap that hardly matters gets one cell, and so costs nothing extra.

Where a value raises the probability in one row and lowers it in another, no single order serves. The donors are then
first stratified by that column, with a stratum for each value if the values are few, which makes the sum exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.numerics import distinct_rows
from bayes_decide.models.stack.columns import Binning, Bytes
from bayes_decide.models.stack.donors import Donors
from bayes_decide.models.stack.members import BinnedRows

_PROBED_ROWS, _PROBED_CELLS, _PROBED_TOGETHER = (4, 24), 2400, 32
_PROBED_QUANTILES = np.array([0, 0.02, 0.1, 0.25, 0.42, 0.58, 0.75, 0.9, 0.98, 1])
_TOLERANCE = 0.035
"""The spread of √P(state | x) that earns a cell. On this scale equal errors cost equal log loss."""
_MOST_CELLS = 8
_MOST_STRATA = 150
_FEW_VALUES, _STRATA_OF_MANY = 16, 8
_RARE_COPIES = 200
_BLOCK_ROWS = 256


class Imputations(NamedTuple):
    """Filled-in copies of some rows. The weights of each row's copies sum to one."""

    binned: BinnedRows
    source: Codes
    """The row that each came from, in rising order."""
    weight: Vector

    def mean(self, values: Floats) -> Floats:
        """From values by (imputation, ...) to their weighted means by (obs, ...)."""
        starts = np.flatnonzero(np.diff(self.source, prepend=-1))
        return np.add.reduceat((values.T * self.weight).T, starts)

    def merged(self) -> "Imputations":
        """With each row's equal copies as one."""
        keys = np.column_stack([self.source.astype(">u4")[:, None].view(np.uint8), self.binned.codes])
        _, first, like = np.unique(keys.view(f"V{keys.shape[1]}")[:, 0], return_index=True, return_inverse=True)
        return Imputations(self.binned[first], self.source[first], np.bincount(like, self.weight))

    def with_rare_levels(self, gaps: Mask, binning: Binning) -> "Imputations":
        """With each copy that stands for all of a column's rarer categories split among some of them."""
        is_rare = (np.isnan(self.binned.x) & gaps[self.source]).any(axis=1)
        if not is_rare.any():
            return self
        copies = np.where(is_rare, np.ceil(self.weight * _RARE_COPIES), 1).astype(np.intp)
        binned = self.binned[chosen := np.repeat(np.arange(len(copies)), copies)]
        place = (np.arange(len(chosen)) - (copies.cumsum() - copies)[chosen] + 0.5) / copies[chosen]
        x = np.where(gaps[self.source[chosen]], binning.spread_values(binned.codes, place[:, None]), binned.x)
        return Imputations(replace(binned, x=x), self.source[chosen], (self.weight / copies)[chosen])


class _Effect(NamedTuple):
    """What a column does to √P(state | x)."""

    spread: float
    by_code: Vector
    """Where each value lies along the main direction of that."""
    nonmonotonic: float = 0.0
    """The part of the spread that does not rise or fall along that direction in all rows alike."""


@dataclass(frozen=True, eq=False)
class Imputer:
    """Chooses the donors for each row's gaps, and caches each column's effect on the classifier."""

    donors: Donors
    probability: Callable[[BinnedRows], Table] | None
    """The classifier that the imputations are for. With None, all columns are taken to matter alike."""
    _donors_by_fold: dict[int | None, Donors] = field(default_factory=dict, init=False)
    _effects: dict[tuple[int, bool], _Effect] = field(default_factory=dict, init=False)

    def __call__(
        self,
        binned: BinnedRows,
        gaps: Mask,
        without: int | None,
        cells: int | None = None,
        ignored: tuple[int, ...] = (),
    ) -> Imputations:
        """The rows with these gaps filled, in up to `cells` ways; by default, as many as the gaps call for.

        `without` is a fold whose rows are not to be donors. In a telling column that is `ignored`, the fact of a gap is
        integrated out along with the value, so some imputations have a gap there.
        """
        whole, partial = np.flatnonzero(~gaps.any(axis=1)), np.flatnonzero(gaps.any(axis=1))
        if not len(partial):
            return Imputations(binned, whole, np.ones(len(whole)))
        if without not in self._donors_by_fold:
            self._donors_by_fold[without] = self.donors if without is None else self.donors.outside(without)
        donors, parts = self._donors_by_fold[without], [(whole, np.zeros_like(whole), np.ones(len(whole)))]
        hidden = np.zeros(gaps.shape[1], dtype=bool)
        hidden[[column for column in ignored if column in donors.telling]] = True
        for block in row_blocks(len(partial), _BLOCK_ROWS):
            rows = partial[block]
            row, donor, weight = self._chosen_donors(donors, binned.codes[rows], gaps[rows], cells, hidden)
            parts.append((rows[row], donor, weight))
        source, donor, weight = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(source, kind="stable")
        source, donor, weight = source[order], donor[order], weight[order]
        fixed = [column for column in np.flatnonzero(gaps.any(axis=0)).tolist() if self._is_enumerated(column, hidden)]
        codes = donors.imputed(binned.codes[source], gaps[source], donor, hidden, fixed)
        x = np.where(gaps[source], self.donors.binning.values(codes), binned.x[source])
        return Imputations(BinnedRows(x, codes, binned.telling), source, weight)

    def _chosen_donors(
        self, donors: Donors, codes: Bytes, gaps: Mask, cells: int | None, hidden: Mask
    ) -> tuple[Codes, Codes, Vector]:
        """For each cell, its row, its middle donor and its share of the row's weight."""
        from bayes_decide.models.stack.compiled import DONOR_BITS, KEY_BITS, cut

        needed = np.flatnonzero(gaps.any(axis=0))
        effects = self._effects_of([(column, bool(hidden[column])) for column in needed.tolist()])
        gap_variance = np.zeros(gaps.shape)
        gap_variance[:, needed] = gaps[:, needed] * np.array([effect.spread**2 + 1e-9 for effect in effects])
        wanted = np.ceil(np.sqrt(gap_variance.sum(axis=1)) / _TOLERANCE).clip(1, _MOST_CELLS)
        count = wanted.astype(np.intp) if cells is None else np.full(len(codes), cells)

        patterns, pattern = distinct_rows(gaps[:, needed])
        donated = donors.donated(hidden).T[needed]
        keys = patterns @ np.array([effect.by_code[imputed] for effect, imputed in zip(effects, donated, strict=True)])
        # The keys are whole numbers, so one sort of key and position together gives an exact and stable order.
        stratum = self._strata(needed, effects, patterns, donated)
        keys = (stratum << KEY_BITS) + (keys - keys.min()).astype(np.int64)
        ordered = np.sort((keys << DONOR_BITS) + np.arange(len(donors.codes)))
        room = count + stratum.max(axis=1)[pattern]
        donor, weight = np.zeros(room.sum(), dtype=np.intp), np.zeros(room.sum())
        cut(
            donors.similarity(codes, gap_variance, hidden), ordered, pattern, count, room.cumsum() - room, donor, weight
        )
        return np.repeat(np.arange(len(codes)), room)[weight > 0], donor[weight > 0], weight[weight > 0]

    def _strata(self, columns: Codes, effects: list[_Effect], patterns: Mask, donated: Bytes) -> Codes:
        """By (pattern of gaps, donor). The least monotonic columns split the donors first, up to a limit on strata."""
        stratum, made = np.zeros((len(patterns), donated.shape[1]), dtype=np.intp), np.ones((len(patterns), 1), int)
        for place in np.argsort([-effect.nonmonotonic for effect in effects], kind="stable"):
            if effects[place].nonmonotonic <= _TOLERANCE:
                break
            if self._has_few_values(columns[place]):
                part, most = np.unique(donated[place], return_inverse=True)[1], _MOST_STRATA
            else:  # this can never be exact, so it is not worth multiplying the strata for
                quantile = self.donors.binning.quantiles[columns[place], donated[place]]
                part, most = (quantile * _STRATA_OF_MANY).astype(np.intp), _STRATA_OF_MANY
            splits = patterns[:, place] & (made[:, 0] * (parts := part.max() + 1) <= most)
            stratum[splits] += made[splits] * part
            made[splits] *= parts
        return stratum

    def _has_few_values(self, column: int) -> bool:
        return bool(self.donors.binning.is_category[column] or self.donors.binning.sizes[column] <= _FEW_VALUES + 1)

    def _is_enumerated(self, column: int, hidden: Mask) -> bool:
        """Whether each of the column's values is tried in turn."""
        return self._has_few_values(column) and self._effects[column, bool(hidden[column])].nonmonotonic > _TOLERANCE

    def _effects_of(self, keys: list[tuple[int, bool]]) -> list[_Effect]:
        """For each column, and whether it may be a gap."""
        new, binning = [key for key in keys if key not in self._effects], self.donors.binning
        found = (
            [_Effect(1.0, binning.normal_scores[column]) for column, _ in new]
            if self.probability is None
            else self._probe(new)
        )
        for key, effect in zip(new, found, strict=True):
            # Distinct values keep distinct keys, so that a cell never has to stand for two where it need not.
            self._effects[key] = effect._replace(
                by_code=np.round(effect.by_code * 1e5) + np.arange(len(effect.by_code))
            )
        return [self._effects[key] for key in keys]

    def _probe(self, keys: list[tuple[int, bool]]) -> Iterator[_Effect]:
        """Measure the columns' effects, by putting several of each one's values into a few donors and scoring those."""
        assert self.probability is not None
        donors, count = self.donors, int(np.clip(_PROBED_CELLS // self.donors.codes.shape[1], *_PROBED_ROWS))
        for some in batched(keys, _PROBED_TOGETHER):
            values, probed = [self._tried(*key) for key in some], donors.recorded()[:count]
            parts = [probed.repeat(len(tried), axis=0) for tried, _ in values]
            for part, (column, _), (tried, _) in zip(parts, some, values, strict=True):
                part[:, column] = np.resize(tried, len(part))
            rows = np.vstack(parts)
            roots = np.sqrt(self.probability(BinnedRows(donors.binning.values(rows), rows, donors.telling)))
            for own, (tried, shares) in zip(
                np.split(roots, np.cumsum([len(part) for part in parts[:-1]], dtype=int)), values, strict=True
            ):
                yield _effect_of(own, tried, shares)

    def _tried(self, column: int, may_be_gap: bool) -> tuple[Codes, Vector]:
        """The codes to try, and every code's share of the rows."""
        donors, shares = self.donors, self.donors.binning.shares[column]
        size, codes = int(donors.binning.sizes[column]), np.arange(len(shares))
        if donors.binning.is_category[column] or size <= len(_PROBED_QUANTILES) + 1:
            tried = codes[1:size]
        else:
            tried = np.unique(1 + shares[1 : size - 1].cumsum().searchsorted(_PROBED_QUANTILES + 1e-9))
        if may_be_gap:
            chance = np.average(donors.recorded()[:, column] == 0, weights=donors.weight)
            tried, shares = np.append(0, tried), np.append(chance, (1 - chance) * shares[1:])
        return tried, shares


def _effect_of(roots: Table, tried: Codes, shares: Vector) -> _Effect:
    """From √P(state | x) of each probed donor with each tried code in turn."""
    answers, codes = roots.reshape(-1, len(tried), roots.shape[1]).swapaxes(0, 1), np.arange(len(shares))
    mass = np.array([np.interp(codes, tried, unit) @ shares for unit in np.eye(len(tried))])
    deviations = (answers - np.tensordot(mass, answers, 1)).reshape(len(tried), -1) / np.sqrt(2 * answers.shape[1])
    direction = np.linalg.svd(deviations * np.sqrt(mass)[:, None], full_matrices=False)[2][0]
    # All columns are turned the same way, towards the rarer states, so that their effects add up.
    sign = np.copysign(1, direction @ np.resize(np.sqrt(np.arange(roots.shape[1])), len(direction)))
    order = np.argsort(key := sign * deviations @ direction, kind="stable")
    nonmonotonic = _nonmonotonic_spread(deviations.reshape(answers.shape)[order], mass[order])
    return _Effect(float(np.sqrt(mass @ (deviations**2).sum(axis=1))), np.interp(codes, tried, key), nonmonotonic)


def _nonmonotonic_spread(deviations: Floats, mass: Vector) -> float:
    """How far curves by (value, obs, state) are from monotone ones that, for each state, all run the same way."""

    def misfit(curves: Floats) -> Vector:
        rising = (np.maximum.accumulate(curves) + np.minimum.accumulate(curves[::-1])[::-1]) / 2
        return np.asarray(mass @ ((curves - rising) ** 2).sum(axis=1))

    return float(np.sqrt(np.minimum(misfit(deviations), misfit(-deviations)).sum()))
