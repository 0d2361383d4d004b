"""What a fitted regression supplies, and the user's PyMC function as one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.predictive import LEVELS, Predictive
from bayes_decide.core.psis import leave_out_weights
from bayes_decide.core.types import Floats, Labels, Table, Vector
from bayes_decide.models.abilities import Maximum
from bayes_decide.models.inference.builder import ModelError, Regression, required_arguments
from bayes_decide.models.inference.convergence import Approximation, Convergence
from bayes_decide.models.pymc.density import PyMCDensity
from bayes_decide.models.pymc.family import PyMCModel
from bayes_decide.models.queries import diagnostics, posterior
from bayes_decide.models.queries.diagnostics import verdict_only
from bayes_decide.models.queries.posterior import log_prior
from bayes_decide.tables.training import Training

_BLOCK_ROWS = 2000


@dataclass(frozen=True)
class LeftOutCurve:
    log_density: Vector
    predictive: Predictive
    pareto_k: Vector | None = None
    draws: int = 0
    """The number of draws behind `pareto_k`, which sets how high it may be."""


class Curve(ABC):
    """A fitted p(t | x). In training rows, and wherever both are given, t is the last column."""

    method = "exact"
    """How the posterior was found."""

    @property
    def has_masses(self) -> bool:
        """Whether its log densities are probabilities at some amounts only, and so have no one unit."""
        return False

    @property
    @abstractmethod
    def draws(self) -> int: ...

    @property
    def holds_rows(self) -> bool:
        return False

    def without_rows(self, rows: Training) -> "Curve":
        """The same predictions, from no training row if that is possible."""
        return self

    @abstractmethod
    def mean(self, x: Table) -> Vector: ...

    @abstractmethod
    def samples(self, x: Table, rng: np.random.Generator) -> Floats:
        """Posterior predictive draws by (chain, draw, obs)."""

    def quantiles(self, x: Table, levels: Vector, rng: np.random.Generator) -> Table:
        """By (level, obs)."""
        return np.quantile(self.samples(x, rng), levels, axis=(0, 1))

    def predictive(self, x: Table, rng: np.random.Generator) -> Predictive:
        return of_draws(self.samples(x, rng).reshape(-1, len(x)), self.mean(x))

    @abstractmethod
    def log_density(self, both: Table) -> Vector: ...

    @abstractmethod
    def draw_log_density(self, both: Table) -> Table:
        """log p(t | x, θ) by (draw, obs)."""

    @abstractmethod
    def left_out(self, rows: Training, rng: np.random.Generator) -> LeftOutCurve:
        """Each training row's predictive without that row or its group."""

    @abstractmethod
    def maximum(self, rows: Training) -> Maximum: ...

    def log_evidence(self, rows: Training) -> float:
        raise NotSupportedError("A sampled regression has no evidence in closed form.", "Use loo().")

    def structural_risk(self, rows: Training) -> float:
        raise NotSupportedError("Structural risk needs a VC dimension, which only a Polynomial has.")

    @abstractmethod
    def posterior(self, rows: Training) -> xr.Dataset: ...

    @abstractmethod
    def before_data(self, rows: Training) -> "Curve":
        """The same model, with draws from its prior."""

    @abstractmethod
    def log_prior(self, rows: Training) -> dict[str, Vector]:
        """Each variable's log prior density, by draw."""

    def sampler_statistics(self) -> xr.Dataset:
        return xr.Dataset()

    def diagnostics(self, rows: Training) -> pd.DataFrame:
        return verdict_only("exact", rows)

    def prior_fingerprint(self) -> Vector:
        return np.zeros(0)

    def convergence(self, rows: Training) -> list[Convergence]:
        return []

    @property
    def approximation(self) -> Approximation | None:
        return None

    @abstractmethod
    def declare(self, rows: Training) -> None: ...


def of_draws(draws: Table, mean: Vector, weights: Table | None = None) -> Predictive:
    """From draws by (draw, obs)."""
    table = np.quantile(draws, LEVELS, axis=0, weights=weights, method="linear" if weights is None else "inverted_cdf")
    return Predictive(table.T, mean, is_whole=not (draws[:20] % 1).any())


def fit_sampled(model: PyMCModel, rows: Training, actions: Labels = ()) -> "SampledCurve":
    if not callable(model.function) or required_arguments(model.function) != 2 + bool(actions):
        raise ModelError(
            "A bandit's function is f(x, action, outcome): it declares priors, and observes the outcome."
            if actions
            else "A regression's function is f(x, t): it declares priors, and observes t given the columns of x."
        )
    if actions and model.standardize:
        raise ModelError("standardize=True would rescale the action and the outcome too. Scale the columns yourself.")
    options = model.get_params(deep=False) | {"function": Regression(model.function, actions)}
    density = PyMCModel(**options).fit_numeric(rows)
    assert isinstance(density, PyMCDensity)
    return SampledCurve(density)


@dataclass(frozen=True, eq=False)
class SampledCurve(Curve):
    density: PyMCDensity

    @property
    def method(self) -> str:  # type: ignore[override]
        return posterior.method(self.density)

    @property
    def draws(self) -> int:
        return self.density.draws

    @property
    def holds_rows(self) -> bool:
        return self.density.holds_rows

    def without_rows(self, rows: Training) -> "SampledCurve":
        return SampledCurve(self.density.without_rows(rows))

    def each_draw(self, x: Table, rng: np.random.Generator | None) -> Table:
        """By (draw, obs): a sample of t, or with no generator its mean."""
        setup, points = self.density.setup, self.density.parameters.draws.points(0)
        program, (shown, _) = setup.program(0), setup.present(np.column_stack([x, np.full(len(x), np.nan)]), 0)
        program.lookups.check(points.at(0), shown, np.zeros(len(x), dtype=np.intp))
        means = None if rng else program.means(points, shown)
        if means is None:
            rng = rng or np.random.default_rng(0)
            means = np.array([program.draw_rows(point, shown, 0, len(x), rng)[:, -1] for point in points])
        return np.asarray(setup.center[-1] + setup.spread[-1] * means)

    def mean(self, x: Table) -> Vector:
        return np.concatenate([self.each_draw(x[rows], None).mean(axis=0) for rows in row_blocks(len(x), _BLOCK_ROWS)])

    def samples(self, x: Table, rng: np.random.Generator) -> Floats:
        return self.each_draw(x, rng).reshape(self.density.traces[0].chains, -1, len(x))

    def log_density(self, both: Table) -> Vector:
        return self.density.log_likelihood(both)[:, 0]

    def draw_log_density(self, both: Table) -> Table:
        return self.density.draw_log_likelihood(both)[..., 0]

    def predictive(self, x: Table, rng: np.random.Generator) -> Predictive:
        return Predictive.joined([Curve.predictive(self, x[rows], rng) for rows in row_blocks(len(x), _BLOCK_ROWS)])

    def left_out(self, rows: Training, rng: np.random.Generator) -> LeftOutCurve:
        drawn, x = self.draw_log_density(rows.x), rows.x[:, :-1]
        log_weights, pareto_k = leave_out_weights(drawn, rows.units)
        weights = np.exp(log_weights)
        predictive = of_draws(self.each_draw(x, rng), (weights * self.each_draw(x, None)).sum(axis=0), weights)
        return LeftOutCurve(log_sum_exp(drawn + log_weights, axis=0), predictive, pareto_k, self.draws)

    def maximum(self, rows: Training) -> Maximum:
        return self.density.parameters.maximum(rows)

    def posterior(self, rows: Training) -> xr.Dataset:
        return self.density.parameters.posterior(rows, "").isel(state=0)

    def before_data(self, rows: Training) -> Curve:
        density = self.density.before_data(rows)
        assert isinstance(density, PyMCDensity)
        return SampledCurve(density)

    def log_prior(self, rows: Training) -> dict[str, Vector]:
        return {name: table[:, 0] for name, table in log_prior(self.density, rows).items()}

    def sampler_statistics(self) -> xr.Dataset:
        return posterior.sampler_statistics(self.density, None)

    def diagnostics(self, rows: Training) -> pd.DataFrame:
        left_out = self.density.left_out(rows) if len(rows.x) else None
        return diagnostics.diagnose(self.density, rows, left_out, "use bd.cross_validate")

    def prior_fingerprint(self) -> Vector:
        return self.density.parameters.prior_fingerprint()

    def convergence(self, rows: Training) -> list[Convergence]:
        return diagnostics.convergence(self.density, rows)

    @property
    def approximation(self) -> Approximation | None:
        return self.density.approximation

    def declare(self, rows: Training) -> None:
        self.density.parameters.declare(rows, 0, "")
