"""One column of counts: a gamma-Poisson for each state."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import gammaln, xlogy

from bayes_decide.core.rows import unit_sums
from bayes_decide.core.types import Codes, Floats, Label, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import (
    Discrete,
    GibbsStep,
    HasEvidence,
    HasGibbsStep,
    HasLogPrior,
    HasMaximum,
    HasPosterior,
    HasProperPrior,
    HasPyMCModel,
    LeavesOut,
    LeftOut,
    Maximum,
    Parameters,
    Samples,
    ScalesPrior,
)
from bayes_decide.families.numerics.draws import EXACT_DRAWS, ClosedForm, as_chains
from bayes_decide.families.numerics.ellipsoids import log_gamma_ratio
from bayes_decide.inference.declaring import for_rows, state_dims

_PRIOR_SHAPE = 1.0


@dataclass(frozen=True, eq=False)
class Counts(
    ClosedForm,
    HasGibbsStep,
    Samples,
    Discrete,
    LeavesOut,
    HasPosterior,
    HasPyMCModel,
    HasProperPrior,
    HasLogPrior,
    ScalesPrior,
    HasMaximum,
    HasEvidence,
):
    """Each state's rate has an exponential prior around the column's mean, so the predictive is negative binomial."""

    feature: Label
    total: Vector
    rows: Vector
    prior_rate: float
    seed: int
    draw_count: int = EXACT_DRAWS

    title = "a count column"
    holds_rows = False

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

    def gibbs_work(self, gaps: float) -> float:
        return 2.0

    def some_parameters(self, count: int) -> Parameters:
        return (self._drawn[np.arange(count) % self.draws],)

    def with_parameters(self, parameters: Parameters) -> Self:
        return self.holding(len(parameters[0]), _drawn=parameters[0])

    def discrete(self) -> bool:
        return True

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

    @property
    def prior_variables(self) -> tuple[str, ...]:
        return ("rate",)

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
