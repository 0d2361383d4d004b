"""What a regression supplies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import Maximum
from bayes_decide.families.queries.diagnostics import verdict_only
from bayes_decide.inference.convergence import Convergence


@dataclass(frozen=True)
class LeftOutCurve:
    log_density: Vector
    mean: Vector
    pareto_k: Vector | None = None
    draws: int = 0
    """The number of draws behind `pareto_k`, which sets how high it may be."""


class Curve(ABC):
    """A fitted p(t | x). In training rows, and wherever both are given, t is the last column."""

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

    @abstractmethod
    def log_density(self, both: Table) -> Vector: ...

    @abstractmethod
    def draw_log_density(self, both: Table) -> Table:
        """log p(t | x, θ) by (draw, obs)."""

    @abstractmethod
    def left_out(self, rows: Training) -> LeftOutCurve: ...

    @abstractmethod
    def left_out_quantile(self, rows: Training, level: float, rng: np.random.Generator) -> Vector:
        """For each training row, a quantile of the predictive without that row or its group."""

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

    @abstractmethod
    def declare(self, rows: Training) -> None: ...
