"""What a density may be able to do beyond `log_likelihood`, and the lookup that finds it inside any wrappers.

A density has an ability if it has the protocol's methods. Built-in ones also inherit from it, so that their signatures
are checked. A method that takes `rows` is given the training rows, and `scope` is a prefix for variables' names.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, Self, cast, runtime_checkable

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Codes, Floats, Label, Mask, Table, Vector
from bayes_decide.data.training import Training, take_columns
from bayes_decide.families.contract import Density, Wrapper, leaves
from bayes_decide.inference.convergence import Convergence, RunStatistics

type Parameters = tuple[Floats, ...]
"""A density's parameters, each with the draws along its first axis."""
type GibbsStep = Callable[[Codes, Parameters, np.random.Generator], Parameters]
"""Each chain's next parameters, from its last ones and the unlabeled rows' states by (chain, obs). -1 skips a row."""

FROM_HIERARCHY = "given effects that are drawn from the fitted hierarchy"
"""What `MeetsNewLevels` says of a new group in a hierarchical model."""


@dataclass(frozen=True)
class LeftOut:
    """log p(x | state) for each training row, from a fit without that row or its group."""

    log_likelihood: Table
    pareto_k: Vector | None = None
    draws: int = 0
    """The number of draws behind `pareto_k`, which sets how high it may be."""


@dataclass(frozen=True)
class Maximum:
    """The maximized log likelihood of the training rows, and the number of parameters that were free."""

    log_likelihood: float
    parameters: int


@runtime_checkable
class Samples(Protocol):
    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        """Rows from the posterior predictive, or from the model at one posterior draw."""


@runtime_checkable
class Simulates(Protocol):
    def simulate(self, n: int, states: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Codes]:
        """Rows with their states, in whatever numbers are cheapest. The fallback samples equal numbers."""


@runtime_checkable
class HasDraws(Protocol):
    @property
    def draws(self) -> int:
        """The number of posterior draws, which is 0 for a point estimate."""

    def draw_log_likelihood(self, x: Table) -> Floats:
        """log p(x | state, θ) by (draw, obs, state)."""


@runtime_checkable
class DrawsOnDemand(Protocol):
    def with_draws(self, count: int) -> Self:
        """The same density with another number of draws."""


@runtime_checkable
class HasGibbsStep(HasDraws, Protocol):
    """Its parameters can be drawn given the states of unlabeled rows. Without this, draws take EM's labels as known."""

    def gibbs_step(self, rows: Training, tuned: bool) -> GibbsStep:
        """`tuned` says that the prior was made from the rows, and not given by the user."""

    def gibbs_work(self, gaps: float) -> float:
        """Roughly what a row costs in a sweep, where one normal column costs 1, if this share of rows have gaps."""

    def some_parameters(self, count: int) -> Parameters:
        """Draws from its own posterior."""

    def with_parameters(self, parameters: Parameters) -> Self:
        """The same predictive, with these as its draws."""


@runtime_checkable
class Sampled(Protocol):
    """Its `log_likelihood` is an average over a sampler's draws, not a closed form."""

    def batch_log_likelihood(self, x: Table) -> Floats:
        """`log_likelihood`, followed by the same from each batch of the draws, up to a constant."""

    def sample_stats(self) -> xr.Dataset: ...

    def convergence(self, rows: Training) -> list[Convergence]:
        """One record for each state."""


@runtime_checkable
class RecordsRuns(Protocol):
    def run_statistics(self) -> list[RunStatistics]:
        """All that the sampler recorded in each run: one for each state, or one for all."""


@runtime_checkable
class LeavesOut(Protocol):
    def left_out(self, rows: Training) -> LeftOut:
        """The fallback refits the family in ten folds."""


@runtime_checkable
class LeavesOutRoughly(Protocol):
    def rough_left_out(self, rows: Training) -> LeftOut:
        """A quicker `left_out`, for scores that only weigh one density against another."""


@runtime_checkable
class HasPosterior(Protocol):
    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        """Draws by (chain, draw, ...). The caller labels the dimension `state`."""


@runtime_checkable
class HasPyMCModel(Protocol):
    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        """Add the variables of one state, or of all, to the open PyMC model."""


@runtime_checkable
class HasProperPrior(Protocol):
    def before_data(self, rows: Training) -> Density:
        """The same model, with draws from its prior."""


@runtime_checkable
class HasLogPrior(Protocol):
    def log_prior(self, rows: Training) -> dict[str, Table]:
        """Each variable's log prior density by (draw, state), or as one column if the states share parameters."""


@runtime_checkable
class ScalesPrior(Protocol):
    """A power of its prior is conjugate too. The fallback, for a sampled density, reweighs draws by `log_prior`."""

    @property
    def prior_variables(self) -> tuple[str, ...]: ...

    def with_prior_powers(self, powers: Mapping[str, float]) -> Density:
        """The fit to the same rows, with each variable's prior density raised to its power."""


@runtime_checkable
class HasMaximum(Protocol):
    def maximum(self, rows: Training) -> Maximum: ...


@runtime_checkable
class HasEvidence(Protocol):
    def log_evidence(self, rows: Training) -> float:
        """log p(x of all the rows | their states), with the parameters integrated out."""


@runtime_checkable
class HasCdf(Protocol):
    def cdf(self, values: Vector) -> Table:
        """For one feature, P(x ≤ value | state) by (value, state)."""


@runtime_checkable
class HasNormals(Protocol):
    def normals(self) -> tuple[Table, Floats]:
        """Each state's mean and covariance, where the states are single Gaussians."""


@runtime_checkable
class HasComponents(Protocol):
    def components(self, x: Table) -> tuple[Table, Table]:
        """For the first state's mixture: log p(x, component) by (obs, component), and the components' centers."""


@runtime_checkable
class HasMembers(Protocol):
    def members(self) -> pd.Series:
        """The weights of a stack's members, heaviest first."""


@runtime_checkable
class Factors(Protocol):
    """It is a p(x) times a P(state | x), and each is quicker alone."""

    def conditional(self) -> Density:
        """A density whose `log_likelihood` is the same up to a constant in each row."""

    def marginal(self) -> Density:
        """Class densities that mix to the same p(x)."""


@runtime_checkable
class Discriminates(Protocol):
    """It models P(state | x) alone. Its `log_likelihood` is off by log p(x), which it does not know."""

    @property
    def shares(self) -> Vector:
        """The class prior under which its `log_likelihood` gives the model's own probabilities."""

    def check_proper(self) -> None:
        """Raise, to say that there is no p(x)."""


@runtime_checkable
class KnowsOutcomes(Protocol):
    def outcomes(self, row: Vector, column: int) -> Table:
        """What measuring a gap may show, as P(outcome | row, state) by (outcome, state). The fallback is a grid."""


@runtime_checkable
class Conditions(Protocol):
    """It may be a density of some columns only, given the others."""

    def given(self) -> Mask: ...

    def redrawn(self, x: Table, state: int, rng: np.random.Generator, draw: int) -> Table:
        """Rows from one posterior draw, with the given columns of `x`."""

    def rough_log_likelihood(self, x: Table) -> Table:
        """From a few of the draws, and up to a constant. It is enough to rank simulated rows by."""


@runtime_checkable
class MeetsNewLevels(Protocol):
    def new_levels(self) -> Mapping[Label, str]:
        """For each column in which an unseen category is not integrated out, the words that end "so it is ..."."""


@runtime_checkable
class SkipsRows(Protocol):
    def skipped(self, x: Table) -> Mask:
        """Which of the training rows had no part in its fit."""


@runtime_checkable
class SumsOutStates(Protocol):
    def as_sampled(self) -> Density:
        """With the mix of states that the sampler drew, even where decisions use a stated class prior."""


@runtime_checkable
class InfersClassPrior(Protocol):
    def class_prior(self) -> ClassPrior | None:
        """If there is one, the log likelihoods include how far each row's and each draw's class prior is from it."""

    def without_class_prior(self) -> Density:
        """The class densities alone."""


@runtime_checkable
class Discrete(Protocol):
    def discrete(self) -> Mask | bool:
        """Whether each column, or all, has a probability mass in place of a density."""


@runtime_checkable
class HasAtoms(Protocol):
    def atoms(self) -> list[frozenset[float]]:
        """For each continuous column, the values that have a probability mass, such as censoring limits."""


@runtime_checkable
class Bounded(Protocol):
    def support(self) -> Table:
        """The lower and the upper limits of each column."""


@runtime_checkable
class HasHoles(Protocol):
    def in_holes(self, x: Table) -> Mask:
        """Which rows are ordinary, and have no density in some state only because no training row is near."""


@runtime_checkable
class MayBeImproper(Protocol):
    def check_proper(self) -> None:
        """Raise unless the density integrates to one, as comparing it with another requires."""


@runtime_checkable
class KnowsRelations(Protocol):
    def contradicted(self, x: Table) -> Mask:
        """Which rows break a relation that held in every training row, and that the density does not model."""


@runtime_checkable
class ModelsGaps(Protocol):
    """Its `log_likelihood` is of which cells are gaps, and not of their values."""

    def sample_gaps(self, state: Codes, width: int, rng: np.random.Generator, draw: int | None) -> Mask:
        """The gaps of one row for each entry of `state`, by (obs, column)."""


@runtime_checkable
class ReadsGaps(Protocol):
    """It takes some gaps as evidence."""

    def ignoring_gaps(self, columns: Mask) -> Density:
        """The density for rows in which these columns are blank only so as to integrate them out."""


@runtime_checkable
class Rescales(Protocol):
    """A wrapper whose blocks see each column through a monotone map."""

    @property
    def rising(self) -> Mask:
        """Whether each column's map keeps the order of its values."""

    @property
    def fitted_parameters(self) -> int:
        """How many numbers of the maps were fitted to the rows."""

    def log_jacobian(self, x: Table) -> Table:
        """What the maps add to each row's log density, as a column."""


@runtime_checkable
class ShedsRows(Protocol):
    def without_rows(self, rows: Training) -> Density:
        """The same predictions, without what it holds only for leave-one-out. `holds_rows` is asked of the result."""


@runtime_checkable
class NamesMethod(Protocol):
    @property
    def method(self) -> str:
        """How the posterior was found. The fallback is "NUTS", "exact" or "point estimate"."""


@runtime_checkable
class MayShareParameters(Protocol):
    @property
    def shares_parameters(self) -> bool:
        """Whether the states have parameters in common, and so make one PyMC model."""


@runtime_checkable
class RunsUserCode(Protocol):
    def prior_fingerprint(self) -> Vector:
        """Numbers that change if a prior in the user's own code does."""


@dataclass(frozen=True)
class Part[Ability, Data]:
    """A density somewhere inside a model, and its view of the caller's rows."""

    density: Ability
    data: Data
    columns: Codes | slice
    """Where its columns stand among the whole model's."""
    scope: str


def find[Ability, Data: Table | Training | None](
    density: Density, ability: type[Ability], data: Data
) -> list[Part[Ability, Data]]:
    """The parts of a model that have an ability, however deep in wrappers. `data` is carried in to each of them."""
    parts = _walk(Part(density, data, slice(None), ""))
    return [cast(Part[Ability, Data], part) for part in parts if isinstance(part.density, ability)]


def find_leaves[Data: Table | Training | None](density: Density, data: Data) -> list[Part[Density, Data]]:
    """Every part that is not a wrapper."""
    return [part for part in find(density, Density, data) if not isinstance(part.density, Wrapper)]


def require[Ability, Data: Table | Training | None](
    density: Density, ability: type[Ability], data: Data, *, what: str, remedy: str
) -> list[Part[Ability, Data]]:
    """As `find`, for an ability that the model has only if all its parts do. Otherwise it has no `what`."""
    for leaf in leaves(density):
        if not isinstance(leaf, ability):
            raise lacks(leaf.title, what, remedy)
    return find(density, ability, data)


def all_have(density: Density, ability: type) -> bool:
    return all(isinstance(leaf, ability) for leaf in leaves(density))


def lacks(title: str, what: str, remedy: str) -> NotSupportedError:
    return NotSupportedError(f"{title[0].upper()}{title[1:]} has no {what}.", f"Use {remedy}.")


def _walk[Data: Table | Training | None](part: Part[Density, Data]) -> Iterator[Part[Density, Data]]:
    """The part, and then everything inside it."""
    yield part
    if isinstance(wrapper := part.density, Wrapper):
        columns = np.arange(wrapper.column_count) if isinstance(part.columns, slice) else part.columns
        for block, data in zip(wrapper.inner_blocks, _shares_of_blocks(wrapper, part.data), strict=True):
            yield from _walk(Part(block.density, cast(Data, data), columns[block.columns], part.scope + block.scope))


def _shares_of_blocks(wrapper: Wrapper, data: Table | Training | None) -> Iterator[Table | Training | None]:
    if data is None:
        return (None for _ in wrapper.inner_blocks)
    if isinstance(data, Training):
        rows = data.mapped(wrapper.inward)
        return (rows.columns(block.columns) for block in wrapper.inner_blocks)
    x = wrapper.inward(data)
    return (take_columns(x, block.columns) for block in wrapper.inner_blocks)
