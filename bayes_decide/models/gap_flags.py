"""Which of a row's cells are gaps: a Beta-Bernoulli for each state, and for each set of columns that go missing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import xlogy

from bayes_decide.core.bayes import log
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.labels import label_array
from bayes_decide.core.rows import unit_sums
from bayes_decide.core.types import Codes, Floats, Labels, Mask, Table, Vector
from bayes_decide.models.abilities import LeftOut, Maximum
from bayes_decide.models.discrete import dirichlet_log_density, dirichlet_log_evidence, multinomial_maximum
from bayes_decide.models.draws import Conjugate, as_chains
from bayes_decide.models.inference.builder import dimension, state_dims
from bayes_decide.tables.checks import gap_counts
from bayes_decide.tables.training import Training

_BLOCK_ROWS = 8192


@dataclass(frozen=True, eq=False)
class GapFlags(Conjugate):
    """P(a row's gaps | state). Columns that were always missing together share one flag.

    A flag that mostly goes with another is conditioned on that one, its parent, so that one cause of gaps is one piece
    of evidence. There is a Bernoulli for each flag and each value of its parent, called a condition here. A flag with
    no parent uses its first condition only.
    """

    sets: tuple[Codes, ...]
    """Each flag's columns."""
    parents: Codes
    """For each flag, an earlier one, or -1."""
    counts: Floats
    """By (flag, parent is a gap, state, is a gap)."""
    pooled: Floats
    """The counts of all the states together, which set the prior."""
    seed: int
    draw_count: int

    title = "the model of gaps"
    block_rows = _BLOCK_ROWS
    prior_variables = ("chance_of_gap",)
    balances_left_out = True

    @classmethod
    def fit(cls, rows: Training, columns: Codes, draw_count: int) -> Self | None:
        """None if each of the columns is always or never measured."""
        totals, sizes, is_gap = gap_counts(rows), rows.all_counts, np.isnan(rows.x)
        together: dict[tuple[bytes, bytes], list[int]] = {}
        for column in columns:
            if totals[:, column].any() and not np.allclose(totals[:, column], sizes, rtol=1e-12, atol=0):
                key = np.packbits(is_gap[:, column]).tobytes(), totals[:, column].tobytes()
                together.setdefault(key, []).append(column)
        if not together:
            return None
        found = [np.array(members, dtype=np.intp) for members in together.values()]
        order, parents = _forest(is_gap[:, [members[0] for members in found]], rows)
        sets, counts = tuple(found[flag] for flag in order), np.zeros((len(order), 2, len(sizes), 2))
        for flag, (members, parent) in enumerate(zip(sets, parents, strict=True)):
            if parent < 0:  # these counts are of all the rows, even where `rows` are a sample
                counts[flag, 0] = np.column_stack([sizes - totals[:, members[0]], totals[:, members[0]]])
            else:
                cell = 2.0 * is_gap[:, sets[parent][0]] + is_gap[:, members[0]]
                counts[flag] = rows.count_levels(cell, 4).reshape(-1, 2, 2).swapaxes(0, 1)
        seed = int(np.random.SeedSequence([rows.column_seed, 1]).generate_state(1)[0])  # not the values' own stream
        return cls(sets, parents, counts, counts.sum(axis=2), seed, draw_count)

    @cached_property
    def _varies(self) -> Mask:
        """The conditions under which training saw both gaps and values. The others are no evidence in a new row."""
        return np.asarray((self.pooled > 0).all(axis=-1))

    @cached_property
    def _prior(self) -> Table:
        """By (varying condition, is a gap)."""
        return _pseudo_counts(self.pooled[self._varies])

    @cached_property
    def _smoothed(self) -> Floats:
        """The Beta posteriors, by (varying condition, state, is a gap)."""
        return np.asarray(self.counts[self._varies] + self._prior[:, None])

    @cached_property
    def _mean(self) -> Floats:
        return self._smoothed / self._smoothed.sum(axis=-1, keepdims=True)

    @cached_property
    def _drawn(self) -> Floats:
        shape = self.draw_count, *self._smoothed.shape
        mass = np.random.default_rng(self.seed).standard_gamma(self._smoothed, shape)
        return mass / mass.sum(axis=-1, keepdims=True)

    def _outcomes(self, x: Table) -> Table:
        """By (obs, varying condition): 1 for a gap, 0 for a value, and NaN if the row's parent flag is otherwise.

        Columns that always went together may differ in a new row. The majority then decides, and a tie is unknown.
        """
        is_gap, flags = np.isnan(x), np.zeros((len(x), len(self.sets) + 1))  # the last stands for no parent
        for flag, members in enumerate(self.sets):
            share = is_gap[:, members].mean(axis=1)
            flags[:, flag] = np.where(share == 0.5, np.nan, share > 0.5)
        varying, given = np.nonzero(self._varies)
        return np.where(flags[:, self.parents[varying]] == given, flags[:, varying], np.nan)

    def _summed(self, probability: Floats, x: Table) -> Floats:
        """From probabilities by (..., varying condition, state, is a gap) to log likelihoods by (..., obs, state)."""
        outcomes, logs = self._outcomes(x), log(probability)
        return np.asarray((outcomes == 0) @ logs[..., 0] + (outcomes == 1) @ logs[..., 1])

    def log_likelihood(self, x: Table) -> Table:
        return self._summed(self._mean, x)

    def draw_log_likelihood(self, x: Table) -> Floats:
        return self._summed(self._drawn, x)

    def sample_gaps(self, state: Codes, width: int, rng: np.random.Generator, draw: int | None) -> Mask:
        """The gaps of one row for each entry of `state`, by (obs, column)."""
        chance = np.repeat((self.pooled[..., 1:] > 0).astype(np.float64), self.counts.shape[2], axis=-1)
        chance[self._varies] = (self._mean if draw is None else self._drawn[draw])[..., 1]
        is_gap = np.zeros((len(state), width), dtype=bool)
        for flag, (members, parent) in enumerate(zip(self.sets, self.parents, strict=True)):
            given = 0 if parent < 0 else is_gap[:, self.sets[parent][0]].astype(np.intp)
            is_gap[:, members] = (rng.random(len(state)) < chance[flag, given, state])[:, None]
        return is_gap

    def ignoring_gaps(self, columns: Mask) -> Self:
        """Without the flags of these columns."""
        sets = [members[~columns[members]] for members in self.sets]
        kept = np.flatnonzero([len(members) for members in sets])
        parents, counts = self.parents[kept], self.counts[kept]
        orphans = ~np.isin(parents, kept)
        counts[orphans, 0], counts[orphans, 1] = counts[orphans].sum(axis=1), 0
        parents = np.where(orphans, -1, np.searchsorted(kept, parents))
        sets = [sets[flag] for flag in kept]
        return replace(self, sets=tuple(sets), parents=parents, counts=counts, pooled=counts.sum(axis=2))

    def left_out(self, rows: Training) -> LeftOut:
        """The prior loses the row too, so a column's only gap is integrated out, as it would be in a new row."""
        table = np.zeros((len(rows.x), len(rows.states)))
        for outcome, counts in zip(self._outcomes(rows.x).T, self.counts[self._varies], strict=True):
            seen = np.flatnonzero(~np.isnan(outcome))
            row, is_gap = np.arange(len(seen)), outcome[seen].astype(np.intp)
            removed = np.zeros((len(seen), *counts.shape))
            removed[row, rows.state[seen], is_gap] = rows.left_weight[seen]
            if rows.groups is not None:
                removed = unit_sums(rows.groups[seen], removed.reshape(-1, counts.size)).reshape(removed.shape)
            rest = counts - removed
            pooled = rest.sum(axis=1)
            varies = (pooled > 1e-12 * counts.sum()).all(axis=1)
            smoothed = rest + _pseudo_counts(np.where(varies[:, None], pooled, 1))[:, None]
            table[seen[varies]] += np.log(smoothed[row, :, is_gap] / smoothed.sum(axis=2))[varies]
        return LeftOut(table)

    def _labels(self, rows: Training) -> Labels:
        """A name for each varying condition."""
        names = [" & ".join(str(rows.features[column]) for column in members) for members in self.sets]
        return tuple(
            names[flag] + ("" if parent < 0 else f" if {names[parent]} {'missing' if given else 'measured'}")
            for (flag, given), parent in zip(
                np.argwhere(self._varies), self.parents[self._varies.nonzero()[0]], strict=True
            )
        )

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        chance = as_chains(("state", f"{scope}gap_in"), self._drawn[..., 1].swapaxes(1, 2))
        return xr.Dataset({f"{scope}chance_of_gap": chance}, {f"{scope}gap_in": label_array(self._labels(rows))})

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        import pymc as pm

        rows = rows if state is None else rows.only(state)
        dims = (*state_dims(state), dimension(f"{scope}gap_in", self._labels(rows)))
        chance = pm.Beta(f"{scope}chance_of_gap", self._prior[:, 1], self._prior[:, 0], dims=dims)
        outcomes = self._outcomes(rows.x)
        row, condition = np.nonzero(~np.isnan(outcomes))
        of_cell = chance[rows.state[row], condition] if state is None else chance[condition]
        pm.Bernoulli(f"{scope}is_gap", of_cell, observed=outcomes[row, condition].astype(np.int64))

    def before_data(self, rows: Training) -> Self:
        return replace(self, counts=0 * self.counts)

    def log_prior(self, rows: Training) -> dict[str, Table]:
        return {"chance_of_gap": dirichlet_log_density(self._drawn, self._prior[:, None]).sum(axis=1)}

    def with_prior_powers(self, powers: Mapping[str, float]) -> Self:
        """The prior follows from `pooled`, so what the power adds to its pseudo-counts goes into the counts."""
        counts = self.counts.copy()
        counts[self._varies] += (powers["chance_of_gap"] - 1) * (self._prior[:, None] - 1)
        return replace(self, counts=counts)

    def maximum(self, rows: Training) -> Maximum:
        counts = self.counts[self._varies]
        return Maximum(multinomial_maximum(counts), counts.size // 2)

    def log_evidence(self, rows: Training) -> float:
        return sum(map(dirichlet_log_evidence, self.counts[self._varies], self._prior))


def _pseudo_counts(pooled: Table) -> Table:
    """A prior at the rate of all the states together, worth one row of the rarer outcome.

    A flat prior would make any rare gap strong evidence for the state that has the fewest rows.
    """
    return np.asarray(pooled / pooled.min(axis=-1, keepdims=True))


def _forest(flags: Mask, rows: Training) -> tuple[Codes, Codes]:
    """Chow and Liu's tree of the flags, with only the links that pay for their parameters by BIC.

    Gives an order in which parents come first, and in that order each flag's parent or -1.
    """
    gain, count = _dependence(flags, rows), flags.shape[1]
    price = (len(rows.states) * np.log(max(rows.counts.sum(), 2)) / 2) + np.log(count)
    # Ties are settled by the flags' own figures, so that the order of the columns plays no part.
    waiting = np.lexsort((gain.sum(axis=1), [rows.row_weight[flag].sum() for flag in flags.T]))[::-1]
    best, link, order = np.full(count, price), np.full(count, -1), list[int]()
    while len(waiting):
        flag = waiting[best[waiting].argmax()]
        waiting = waiting[waiting != flag]
        closer = waiting[gain[flag, waiting] > best[waiting]]
        best[closer], link[closer] = gain[flag, closer], len(order)
        order.append(flag)
    return np.array(order), link[order]


def _dependence(flags: Mask, rows: Training) -> Table:
    """For each pair of flags, the log likelihood that is gained by letting them depend on each other in each state."""
    gain = np.zeros((flags.shape[1],) * 2)
    for state in np.flatnonzero(rows.counts):
        chosen, both, size = np.flatnonzero(rows.state == state), np.zeros_like(gain), rows.counts[state]
        weight: Vector = rows.row_weight[chosen]
        for block in row_blocks(len(chosen), _BLOCK_ROWS):
            both += (flags[chosen[block]].T * weight[block]) @ flags[chosen[block]]
        totals = np.diagonal(both)
        first_only, alone = _x_log_x(totals[:, None] - both), _x_log_x(totals) + _x_log_x(size - totals)
        joint = _x_log_x(both) + (first_only + first_only.T) + _x_log_x(size - (totals[:, None] + totals) + both)
        gain += joint - (alone[:, None] + alone) + xlogy(size, size)
    return gain.round(6)


def _x_log_x(counts: Floats) -> Floats:
    return np.asarray(xlogy(counts, counts.clip(np.finfo(float).tiny)))
