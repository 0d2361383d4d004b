"""Conjugate models of one discrete column: a Dirichlet-categorical or a gamma-Poisson for each state."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import gammaln, xlogy

from bayes_decide.core.bayes import log
from bayes_decide.core.labels import label_array, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import unit_sums
from bayes_decide.core.types import Codes, Floats, Label, Labels, Table, Vector
from bayes_decide.models.abilities import (
    GibbsStep,
    HasGibbsStep,
    HasSupport,
    LeftOut,
    Maximum,
    Parameters,
    Samples,
)
from bayes_decide.models.draws import EXACT_DRAWS, Conjugate, as_chains
from bayes_decide.models.ellipsoids import log_gamma_ratio
from bayes_decide.models.inference.builder import dimension, for_rows, state_dims
from bayes_decide.models.numerics import is_flag
from bayes_decide.tables.training import Training

_PRIOR_SHAPE = 1.0


class _DiscreteColumn(Conjugate, HasGibbsStep, HasSupport, Samples):
    """One column with a probability mass, and one array of parameters."""

    @property
    @abstractmethod
    def _drawn(self) -> Floats:
        """The parameters by (draw, state, ...). A subclass caches them."""

    def discrete(self) -> bool:
        return True

    def gibbs_work(self, gaps: float) -> float:
        return 2.0

    def initial_parameters(self, count: int) -> Parameters:
        return (self._drawn[np.arange(count) % self.draws],)

    def with_parameters(self, parameters: Parameters) -> Self:
        return self.holding(len(parameters[0]), _drawn=parameters[0])


@dataclass(frozen=True, eq=False)
class Categorical(_DiscreteColumn):
    counts: Table
    """By (state, level)."""
    concentration: Vector
    """The prior's pseudo-count for each level."""
    seed: int
    draw_count: int = EXACT_DRAWS

    title = "a categorical column"
    prior_variables = ("probability",)
    block_rows = 4096

    @classmethod
    def fit(cls, rows: Training) -> "Categorical":
        levels, merged = rows.levels[0] or (), rows.statistics
        counts = rows.count_levels(rows.x[:, 0], len(levels)) if merged is None else merged.table(0, levels)
        return Categorical(counts, np.ones(len(levels)), rows.column_seed)

    def codes(self, x: Table) -> Vector:
        """Each row's level, or NaN."""
        return x[:, 0]

    def level_labels(self, rows: Training) -> Labels:
        return rows.levels[0] or ()

    def _lookup(self, log_probability: Floats, x: Table) -> Floats:
        """From (..., state, level) to (..., obs, state); a missing level contributes nothing."""
        padded = np.concatenate([log_probability, np.zeros((*log_probability.shape[:-1], 1))], axis=-1)
        return padded[..., np.nan_to_num(self.codes(x), nan=-1).astype(np.intp)].swapaxes(-1, -2)

    @cached_property
    def probability(self) -> Table:
        smoothed = self.counts + self.concentration
        return smoothed / smoothed.sum(axis=1, keepdims=True)

    @property
    def cells_a_draw(self) -> int:
        return self.counts.size

    @cached_property
    def _drawn(self) -> Floats:
        return dirichlet_draws(self.counts + self.concentration, self.draw_count, self.seed)

    def log_likelihood(self, x: Table) -> Table:
        return self._lookup(np.log(self.probability), x)

    def draw_log_likelihood(self, x: Table) -> Floats:
        return self._lookup(log(self._drawn), x)

    def sample_codes(self, state: int, n: int, rng: np.random.Generator, draw: int | None) -> Codes:
        return rng.choice(
            len(self.concentration), n, p=(self.probability if draw is None else self._drawn[draw])[state]
        )

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        return self.sample_codes(state, n, rng, draw)[:, None].astype(np.float64)

    def gibbs_step(self, rows: Training, tuned: bool) -> GibbsStep:
        assert rows.unlabeled is not None
        known = self.concentration + rows.count_levels(self.codes(rows.x), len(self.concentration))
        codes = self.codes(rows.unlabeled)
        seen, level = ~np.isnan(codes), np.nan_to_num(codes).astype(np.intp)

        def step(state: Codes, previous: Parameters, rng: np.random.Generator) -> Parameters:
            cell = (np.arange(len(state))[:, None] * len(known) + state) * known.shape[1] + level
            counts = np.bincount(cell[seen & (state >= 0)], minlength=len(state) * known.size)
            mass = rng.standard_gamma(known + counts.reshape(-1, *known.shape))
            return (mass / mass.sum(axis=-1, keepdims=True),)

        return step

    def left_out(self, rows: Training) -> LeftOut:
        codes = self.codes(rows.x)
        seen = ~np.isnan(codes)
        level, membership = codes[seen].astype(np.intp), np.eye(len(self.counts))[rows.state[seen]]
        membership *= rows.left_weight[seen, None]
        removed_from_level = (
            membership
            if rows.groups is None
            else unit_sums(rows.groups[seen] * len(self.concentration) + level, membership)
        )
        removed_from_state = membership if rows.groups is None else unit_sums(rows.groups[seen], membership)
        smoothed, table = self.counts + self.concentration, np.zeros((len(codes), len(self.counts)))
        table[seen] = np.log((smoothed.T[level] - removed_from_level) / (smoothed.sum(axis=1) - removed_from_state))
        if not is_flag(self.level_labels(rows)):  # a level that goes with its rows is a new one, and so a gap
            had = self.counts.sum(axis=0)[level]
            table[np.flatnonzero(seen)[removed_from_level.sum(axis=1) > (1 - 1e-9) * had]] = 0
        return LeftOut(table)

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        level = f"{scope}level"
        shares = as_chains(("state", level), self._drawn)
        return xr.Dataset({f"{scope}probability": shares}, {level: label_array(self.level_labels(rows))})

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        import pymc as pm

        if len(self.concentration) < 2:
            return
        rows = rows if state is None else rows.only(state)
        dims = (*state_dims(state), dimension(f"{scope}level", self.level_labels(rows)))
        shares = pm.Dirichlet(f"{scope}probability", self.concentration, dims=dims)
        codes = self.codes(rows.x)
        seen = ~np.isnan(codes)
        pm.Categorical(f"{scope}rows", for_rows(shares, rows.state[seen], state), observed=codes[seen].astype(np.int64))

    def before_data(self, rows: Training) -> Self:
        return replace(self, counts=0 * self.counts)

    def log_prior(self, rows: Training) -> dict[str, Table]:
        return {"probability": dirichlet_log_density(self._drawn, self.concentration)}

    def with_prior_powers(self, powers: Mapping[str, float]) -> Self:
        return replace(self, concentration=1 + powers["probability"] * (self.concentration - 1))

    def maximum(self, rows: Training) -> Maximum:
        return Maximum(multinomial_maximum(self.counts), self.counts.size - len(self.counts))

    def log_evidence(self, rows: Training) -> float:
        return dirichlet_log_evidence(self.counts, self.concentration)


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberCoded(Categorical):
    """A numeric column whose values are codes. A Bernoulli column is one whose codes are 0 and 1."""

    values: Vector
    feature: Label

    @classmethod
    def over(cls, values: Vector, rows: Training) -> Self:
        empty = cls(np.zeros(0), np.ones(len(values)), rows.column_seed, values=values, feature=rows.features[0])
        if rows.statistics is not None:
            return replace(empty, counts=rows.statistics.table(0, tuple(values.tolist())))
        return replace(empty, counts=rows.count_levels(empty.codes(rows.x), len(values)))

    def codes(self, x: Table) -> Vector:
        place = np.searchsorted(self.values, x[:, 0]).clip(max=len(self.values) - 1)
        known = self.values[place] == x[:, 0]
        if len(unseen := np.unique(x[~known & ~np.isnan(x[:, 0]), 0])):
            notify(f"Column {self.feature!r} holds {listed(unseen)}, which is none of its codes, so it is not used.")
        return np.where(known, place, np.nan)

    def level_labels(self, rows: Training) -> Labels:
        return tuple(self.values.tolist())

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        return self.values[self.sample_codes(state, n, rng, draw), None]


def multinomial_maximum(counts: Floats) -> float:
    """The log likelihood of the counts along the last axis, at their own shares."""
    total = np.maximum(counts.sum(axis=-1, keepdims=True), np.finfo(float).tiny)
    return float(xlogy(counts, counts / total).sum())


def dirichlet_draws(concentration: Floats, count: int, seed: int) -> Floats:
    """From concentrations by (state, cell, ...) to shares by (draw, state, cell, ...)."""
    rng = np.random.default_rng(seed)
    draws = np.stack([rng.dirichlet(of_state.ravel(), count) for of_state in concentration], axis=1)
    return draws.reshape(count, *concentration.shape)


def dirichlet_log_density(shares: Floats, concentration: Floats) -> Floats:
    """The log density of the shares along the last axis."""
    normalizer = gammaln(concentration.sum(axis=-1)) - gammaln(concentration).sum(axis=-1)
    return np.asarray(normalizer + xlogy(concentration - 1, shares).sum(axis=-1))


def dirichlet_log_evidence(counts: Table, concentration: Vector) -> float:
    by_level = gammaln(counts + concentration) - gammaln(concentration)
    totals = gammaln(counts.sum(axis=-1) + concentration.sum()) - gammaln(concentration.sum())
    return float(by_level.sum() - np.sum(totals))


@dataclass(frozen=True, eq=False)
class Counts(_DiscreteColumn):
    """Each state's rate has an exponential prior around the column's mean, so the predictive is negative binomial."""

    feature: Label
    total: Vector
    rows: Vector
    prior_rate: float
    seed: int
    draw_count: int = EXACT_DRAWS

    title = "a count column"
    prior_variables = ("rate",)

    @classmethod
    def fit(cls, rows: Training) -> Self:
        count, seen = _checked(rows.x, rows.features[0])
        total, number = (
            np.bincount(rows.state, rows.row_weight * values, len(rows.states)) for values in (count, seen)
        )
        if rows.statistics is not None:
            moments = rows.statistics.by_column
            total, number = np.round(moments.count * moments.mean)[:, 0], moments.count[:, 0]
        prior_rate = _PRIOR_SHAPE * (number.sum() + 1) / (total.sum() + 1)
        return cls(rows.features[0], total.astype(float), number.astype(float), float(prior_rate), rows.column_seed)

    @property
    def _gamma(self) -> tuple[Vector, Vector]:
        return _PRIOR_SHAPE + self.total, self.prior_rate + self.rows

    @cached_property
    def _drawn(self) -> Table:
        shape, rate = self._gamma
        return np.random.default_rng(self.seed).gamma(shape, 1 / rate, (self.draw_count, len(shape)))

    def log_likelihood(self, x: Table) -> Table:
        return self._negative_binomial(x, *self._gamma)

    def _negative_binomial(self, x: Table, shape: Floats, rate: Floats) -> Table:
        count, seen = (column[:, None] for column in _checked(x, self.feature))
        mass = log_gamma_ratio(shape, count) - gammaln(count + 1) - shape * np.log1p(1 / rate) - count * np.log1p(rate)
        return np.where(seen, mass, 0)

    def draw_log_likelihood(self, x: Table) -> Floats:
        count, seen = (column[:, None] for column in _checked(x, self.feature))
        return np.where(seen, _poisson(count, self._drawn[:, None]), 0)

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        shape, rate = self._gamma
        mean = rng.gamma(shape[state], 1 / rate[state], n) if draw is None else self._drawn[draw, state]
        return rng.poisson(mean, n)[:, None].astype(np.float64)

    def gibbs_step(self, rows: Training, tuned: bool) -> GibbsStep:
        assert rows.unlabeled is not None
        labeled, unlabeled = Counts.fit(rows), np.column_stack(_checked(rows.unlabeled, self.feature))

        def step(state: Codes, previous: Parameters, rng: np.random.Generator) -> Parameters:
            total, number = np.array([(state == code) @ unlabeled for code in range(len(self.total))]).T
            return (rng.gamma(_PRIOR_SHAPE + labeled.total + total, 1 / (self.prior_rate + labeled.rows + number)),)

        return step

    def left_out(self, rows: Training) -> LeftOut:
        membership, (shape, rate) = np.eye(len(self.total))[rows.state], self._gamma
        membership *= rows.left_weight[:, None]
        count, seen = (unit_sums(rows.units, membership * column[:, None]) for column in _checked(rows.x, self.feature))
        return LeftOut(self._negative_binomial(rows.x, shape - count, rate - seen))

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        return xr.Dataset({f"{scope}rate": as_chains(("state",), self._drawn)})

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        import pymc as pm

        rows = rows if state is None else rows.only(state)
        rate = pm.Gamma(f"{scope}rate", _PRIOR_SHAPE, self.prior_rate, dims=state_dims(state))
        seen = ~np.isnan(rows.x[:, 0])
        pm.Poisson(f"{scope}rows", for_rows(rate, rows.state[seen], state), observed=rows.x[seen, 0].astype(np.int64))

    def before_data(self, rows: Training) -> Self:
        return replace(self, total=0 * self.total, rows=0 * self.rows)

    def log_prior(self, rows: Training) -> dict[str, Table]:
        return {"rate": np.log(self.prior_rate) - self.prior_rate * self._drawn}

    def with_prior_powers(self, powers: Mapping[str, float]) -> Self:
        return replace(self, prior_rate=powers["rate"] * self.prior_rate)

    def maximum(self, rows: Training) -> Maximum:
        count, seen = _checked(rows.x, self.feature)
        rate = self.total / np.where(self.rows > 0, self.rows, 1)
        return Maximum(float(_poisson(count, rate[rows.state]) @ (rows.row_weight * seen)), len(rate))

    def log_evidence(self, rows: Training) -> float:
        shape, rate = self._gamma
        by_state = (
            gammaln(shape) - shape * np.log(rate) - gammaln(_PRIOR_SHAPE) + _PRIOR_SHAPE * np.log(self.prior_rate)
        )
        return float(by_state.sum() - rows.row_weight @ gammaln(_checked(rows.x, self.feature)[0] + 1))


def _poisson(count: Floats, rate: Floats) -> Floats:
    mass: Floats = xlogy(count, rate) - rate - gammaln(count + 1)
    return mass


def _checked(x: Table, feature: Label) -> tuple[Vector, Vector]:
    """The counts, with 0 in gaps, and 1 where a count was measured."""
    count = np.nan_to_num(x[:, 0])
    if len(wrong := count[(count < 0) | (count % 1 != 0)]):
        raise ValueError(f"Column {feature!r} is a count, but holds {wrong[0]:g}. Correct it, or make it 'normal'.")
    return count, 1.0 - np.isnan(x[:, 0])


@dataclass(frozen=True, eq=False)
class Categories:
    """Several categorical columns as one table to look up, which is far quicker than each in turn."""

    columns: Codes
    starts: Codes
    """Where each column's levels begin in the table. The place before is that of a gap."""
    log_probability: Table
    """By (state, place)."""

    @classmethod
    def of(cls, densities: Mapping[int, Categorical]) -> "Categories":
        parts = [np.pad(np.log(one.probability), ((0, 0), (1, 0))) for one in densities.values()]
        return cls(np.array([*densities]), np.cumsum([1, *(part.shape[1] for part in parts[:-1])]), np.hstack(parts))

    def log_likelihood(self, x: Table) -> Table:
        places = np.fmax(x.take(self.columns, axis=1), -1).astype(np.intp)
        places += self.starts
        return np.array([own.take(places).sum(axis=1) for own in self.log_probability]).T
