"""What a family supplies. A fitted density needs two methods; the rest are abilities that it may add."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator

from bayes_decide.core.blocks import LARGE_BLOCK, LARGE_JOB, fill_rows
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Codes, Floats, Labels, Mask, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.inference.convergence import Convergence

EXACT_DRAWS = 2000
_MOST_DRAWN_CELLS = 20_000_000
CHAINS = 4
"""Independent draws are dealt into chains, as ArviZ's diagnostics expect several."""


@dataclass(frozen=True)
class LeftOut:
    """log p(x | state) for each training row, from a fit without that row or its group."""

    log_likelihood: Table
    pareto_k: Vector | None = None


@dataclass(frozen=True)
class Maximum:
    """The maximized log likelihood of the training rows, and the number of parameters that were free."""

    log_likelihood: float
    parameters: int

    def penalized(self, cost: float) -> float:
        """-2 log L, plus a cost for each parameter."""
        return float(cost * self.parameters - 2 * self.log_likelihood)


class Density(ABC):
    """The fitted p(x | state), for every state. Methods that take `rows` are given the training rows."""

    title: ClassVar[str]
    """What messages call it."""
    block_rows: ClassVar[int] = 2048
    balances_left_out: ClassVar[bool] = False
    """Whether, on wide data, it leaves out rows of every state together."""
    holds_rows: ClassVar[bool] = False
    """Whether some training rows are part of the fitted density itself."""

    @abstractmethod
    def log_likelihood(self, x: Table) -> Table:
        """The log posterior predictive density by (obs, state), with missing features integrated out."""

    @abstractmethod
    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        """Rows from the posterior predictive, or from the model at one posterior draw."""

    def simulate(self, n: int, states: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Codes]:
        """Rows with their states, in whatever numbers are cheap; by default equal ones."""
        state = np.sort(np.arange(n) % states)
        return np.vstack(
            [self.sample(own, size, rng, draw) for own, size in enumerate(np.bincount(state).tolist())]
        ), state

    def evaluate(self, x: Table, states: int, then: Callable[[Table], Table] | None = None) -> Table:
        """`log_likelihood` in blocks on all cores. `then` works on each block while it is in the cache."""

        def work(rows: slice) -> Table:
            table = self.log_likelihood(x[rows])
            return table if then is None else then(table)

        large = len(x) >= LARGE_JOB and self.block_rows >= Density.block_rows
        return fill_rows(work, (len(x), states), max(self.block_rows, LARGE_BLOCK) if large else self.block_rows)

    @property
    def draws(self) -> int:
        """The number of posterior draws; 0 for a point estimate."""
        return 0

    @property
    def sampled(self) -> bool:
        """Whether `log_likelihood` is a Monte Carlo average, not a closed form."""
        return False

    @property
    def joint(self) -> bool:
        """Whether the states share parameters, and so make one PyMC model."""
        return False

    @property
    def method(self) -> str:
        """How the posterior was found, in a word or a phrase."""
        return "NUTS" if self.sampled else "exact" if self.draws else "point estimate"

    def with_draws(self, count: int) -> Self:
        """The same density with another number of draws, if they are made on demand."""
        return self

    def discrete(self, columns: int) -> Mask:
        """Which columns have a probability mass, not a density."""
        return np.zeros(columns, dtype=bool)

    def support(self, columns: int) -> Table:
        """The lower and the upper limits of each column."""
        return np.repeat([[-np.inf], [np.inf]], columns, axis=1)

    def contradicted(self, x: Table) -> Mask:
        """Which rows break something that held in every training row, and that the density does not model."""
        return np.zeros(len(x), dtype=bool)

    @property
    def has_cdf(self) -> bool:
        return False

    def cdf(self, values: Vector) -> Table:
        """For one feature, P(x ≤ value | state) by (value, state)."""
        raise self.lacks("distribution function", "predictive_trials()")

    def check_proper(self) -> None:
        """Raise unless the density integrates to one, as comparing it with another requires."""
        return

    def modeled(self, columns: int) -> Codes:
        """The columns that the density is over."""
        return np.arange(columns)

    def draw_log_likelihood(self, x: Table) -> Floats:
        """log p(x | state, θ) by (draw, obs, state)."""
        raise self.lacks("posterior draws", "model='gaussian', or inference='nuts'")

    def with_batches(self, x: Table) -> Floats:
        """`log_likelihood`, and after it the same from each batch of a sampler's draws, up to a constant."""
        return self.log_likelihood(x)[None]

    def left_out(self, rows: Training) -> LeftOut:
        raise self.lacks("leave-one-out scores", "held-out rows")

    def posterior(self, rows: Training) -> xr.Dataset:
        """Draws by (chain, draw, ...). The caller labels the dimension `state`."""
        raise self.lacks("parameters", "model='gaussian'")

    def sample_stats(self) -> xr.Dataset:
        return xr.Dataset()

    def convergence(self, rows: Training) -> list[Convergence]:
        """One record a state, if a sampler was run."""
        return []

    def declare(self, rows: Training, state: int | None) -> None:
        """Add the variables of one state, or of all, to the open PyMC model."""
        raise self.lacks("PyMC model", "model='gaussian', 'mixture' or 'histogram'")

    def before_data(self, rows: Training) -> "Density":
        """The same model with draws from its prior."""
        raise self.lacks("proper prior to draw from", "model='gaussian'")

    def maximum(self, rows: Training) -> Maximum:
        raise self.lacks("fixed number of parameters, and so no BIC or AIC", "loo()")

    def log_evidence(self, rows: Training) -> float:
        """log p(x of all the rows | their states), with the parameters integrated out."""
        raise self.lacks("evidence in closed form", "loo()")

    def normals(self) -> tuple[Table, Floats]:
        """Each state's mean and covariance, if the states are single Gaussians."""
        raise self.lacks("quadratic boundary", "model='gaussian' or 'lda', with numeric columns only")

    def components(self, x: Table) -> tuple[Table, Table]:
        """For the first state's mixture: log p(x, component) by (obs, component), and the components' centers."""
        raise self.lacks("fixed components", "model='mixture', fitted by EM")

    def prior_fingerprint(self) -> Vector:
        """Numbers that change if a prior in the user's own code does."""
        return np.zeros(0)

    def members(self) -> pd.Series:
        """The weights of a stack's members."""
        raise self.lacks("members", "model='auto'")

    def lacks(self, what: str, remedy: str) -> NotSupportedError:
        return NotSupportedError(f"{self.title[0].upper()}{self.title[1:]} has no {what}. Use {remedy}.")


class DrawnOnDemand(Density):
    """A dataclass with a closed form, whose `draw_count` independent draws are made on first use."""

    draw_count: int

    @property
    def draws(self) -> int:
        return self.draw_count

    def with_draws(self, count: int) -> Self:
        return replace(self, draw_count=count) if self.draws else self  # type: ignore[type-var]


def affordable_draws(cells: int) -> int:
    """How many independent draws to make, if each holds this many numbers."""
    return CHAINS * int(np.clip(_MOST_DRAWN_CELLS // cells // CHAINS, 25, EXACT_DRAWS // CHAINS))


class Family(BaseEstimator, ABC):  # type: ignore[misc]
    """A choice of model for p(x | state). It holds options only, so it can be cloned and searched over."""

    takes_unlabeled: ClassVar[bool] = False
    merges_exactly: ClassVar[bool] = False
    """Whether statistics alone, with no sample of rows, give the same fit."""

    @abstractmethod
    def fit(self, rows: Training) -> Density: ...

    def check_mergeable(self) -> None:
        """Raise unless `fit` can work from `rows.statistics` and a sample."""
        raise NotSupportedError(
            f"{self!r} needs every row at once, so it cannot be fitted in batches. Use model='auto', 'gaussian', "
            "'lda' or 'naive_bayes', or fit it on a sample."
        )

    def examine(self, rows: Training) -> pd.DataFrame:
        """Check the user's own code without fitting, and say how it observes each column."""
        raise TypeError(f"check_model is for PyMC functions; {type(self).__name__} is built in, and needs no check.")

    def counted_columns(self, features: Labels) -> tuple[bool, ...]:
        """Which numeric columns' statistics are tallies of their values."""
        return (False,) * len(features)


def as_chains(dims: tuple[str, ...], draws: Floats, chains: int = CHAINS) -> Any:
    """Draws along the first axis as a variable by (chain, draw, *dims)."""
    chains = chains if len(draws) % chains == 0 else 1
    return xr.Variable(("chain", "draw", *dims), draws.reshape(chains, -1, *draws.shape[1:]))
