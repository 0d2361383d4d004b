"""What a density may be able to do beyond `log_likelihood`, and the lookup that finds it inside any wrappers.

A density has an ability if it, or one of its `delegates`, has the protocol's members. Inherit from the protocol to have
the signatures checked, and to get any defaults. A method that takes `rows` is given the training rows, and `scope` is a
prefix for variables' names.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, NoReturn, Protocol, Self, cast, runtime_checkable

import numpy as np
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.predictive import Predictive
from bayes_decide.core.types import Codes, Floats, Label, Mask, Table, Vector
from bayes_decide.models.contract import Density, Wrapper, leaves
from bayes_decide.tables.training import Training, take_columns

type Parameters = tuple[Floats, ...]
"""A density's parameters, each with the draws along its first axis."""
type GibbsStep = Callable[[Codes, Parameters, np.random.Generator], Parameters]
"""Each chain's next parameters, from its last ones and the unlabeled rows' states by (chain, obs). -1 skips a row."""

FROM_HIERARCHY = "given effects that are drawn from the fitted hierarchy"
"""What `new_levels` says of a new group in a hierarchical model."""
NO_DRAWS = {"what": "posterior draws", "remedy": "model='gaussian', or inference='nuts'"}
NO_NORMALS = {"what": "quadratic boundary", "remedy": "model='gaussian' or 'lda', with numeric columns only"}
NO_PYMC_MODEL = {"what": "PyMC model", "remedy": "model='gaussian', 'mixture' or 'histogram'"}
NO_EVIDENCE = {"what": "evidence in closed form", "remedy": "loo()"}


@dataclass(frozen=True)
class LeftOut:
    """log p(x | state) for each training row, from a fit without that row or its group."""

    log_likelihood: Table
    pareto_k: Vector | None = None
    draws: int = 0
    """The number of draws behind `pareto_k`, which sets how high it may be."""
    predictive: Predictive | None = None
    """Set where the state is an amount."""


@dataclass(frozen=True)
class Maximum:
    """The maximized log likelihood of the training rows, and the number of parameters that were free."""

    log_likelihood: float
    parameters: int


class Completions(NamedTuple):
    """Copies of some rows, with gaps filled in. The weights of each row's copies sum to one."""

    x: Table
    source: Codes
    """The row that each came from, in rising order."""
    weight: Vector


@runtime_checkable
class Samples(Protocol):
    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        """Rows from the posterior predictive, or from the model at one posterior draw."""


@runtime_checkable
class HasDraws(Protocol):
    @property
    def draws(self) -> int:
        """The number of posterior draws, which is 0 for a point estimate."""

    def draw_log_likelihood(self, x: Table) -> Floats:
        """log p(x | state, θ) by (draw, obs, state)."""


@runtime_checkable
class HasGibbsStep(HasDraws, Protocol):
    """Its parameters can be drawn given the states of unlabeled rows. Without this, draws take EM's labels as known."""

    def gibbs_step(self, rows: Training, tuned: bool) -> GibbsStep:
        """`tuned` says that the prior was made from the rows, and not given by the user."""

    def gibbs_work(self, gaps: float) -> float:
        """Roughly what a row costs in a sweep, where one normal column costs 1, if this share of rows have gaps."""

    def initial_parameters(self, count: int) -> Parameters:
        """Draws from its own posterior, for the chains to start from."""

    def with_parameters(self, parameters: Parameters) -> Self:
        """The same predictive, with these as its draws."""


@runtime_checkable
class LeavesOut(Protocol):
    def left_out(self, rows: Training) -> LeftOut:
        """The fallback refits the family in ten folds."""


@runtime_checkable
class KeepsFolds(Protocol):
    """It was fitted in folds, and can still score any row as if one of them had not been seen."""

    def without_each_fold(self, rows: Training) -> tuple[Codes, list[Table]]:
        """Each row's fold, and for each fold, all the rows' log likelihoods up to a constant. The fallback refits."""


@runtime_checkable
class HasParameters(Protocol):
    """Its parameters can be handed to ArviZ and, if it is parametric, to PyMC."""

    title: ClassVar[str]

    @property
    def shares_parameters(self) -> bool:
        """Whether the states have parameters in common, and so make one PyMC model."""
        return False

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        """Draws by (chain, draw, ...). The caller labels the dimension `state`."""

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        """Add the variables of one state, or of all, to the open PyMC model."""
        raise lacks(self.title, **NO_PYMC_MODEL)


@runtime_checkable
class HasPrior(Protocol):
    """Its draws are from a prior times the rows' likelihood."""

    def before_data(self, rows: Training) -> Density:
        """The same model, with draws from its prior."""

    def log_prior(self, rows: Training) -> dict[str, Table]:
        """Each variable's log prior density by (draw, state), or as one column if the states share parameters."""


@runtime_checkable
class HasCriteria(Protocol):
    """It has a fixed number of parameters, and so BIC and AIC, and perhaps a marginal likelihood."""

    title: ClassVar[str]

    def maximum(self, rows: Training) -> Maximum: ...

    def log_evidence(self, rows: Training) -> float:
        """log p(x of all the rows | their states), with the parameters integrated out."""
        raise lacks(self.title, **NO_EVIDENCE)


@runtime_checkable
class HasSupport(Protocol):
    """It is not simply a proper density on the whole of each column's line. The defaults are those of one that is."""

    def discrete(self) -> Mask | bool:
        """Whether each column, or all, has a probability mass in place of a density."""
        return False

    def atoms(self) -> list[frozenset[float]] | None:
        """For each continuous column, the values that have a probability mass, such as censoring limits."""
        return None

    def limits(self) -> Table | None:
        """The lowest and the highest value of each column."""
        return None

    def check_proper(self) -> None:
        """Raise unless the density integrates to one, as comparing it with another requires."""
        return


@runtime_checkable
class HasCdf(Protocol):
    def cdf(self, values: Vector) -> Table:
        """For one feature, P(x ≤ value | state) by (value, state). The fallback is quadrature."""


@runtime_checkable
class HasNormals(Protocol):
    def normals(self) -> tuple[Table, Floats]:
        """Each state's mean and covariance, where the states are single Gaussians."""


@runtime_checkable
class Factors(Protocol):
    """It is a p(x) times a P(state | x), and each is quicker alone."""

    def conditional(self) -> Density:
        """A density whose `log_likelihood` is the same up to a constant in each row."""

    def marginal(self) -> Density:
        """Class densities that mix to the same p(x)."""

    def simulate(self, n: int, states: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Codes]:
        """Rows from p(x), each with a state from P(state | x). The fallback samples each state equally."""


@runtime_checkable
class Imputes(Protocol):
    """It integrates out a gap by filling it with likely values, and takes some gaps as evidence."""

    @property
    def is_lumpy(self) -> Mask:
        """Which columns are sampled as `completions` fills them, since their density blurs the values that recur."""

    def completions(self, x: Table, wanted: Mask, count: int) -> Completions:
        """What measuring the gaps in these columns may show, in about `count` ways, whatever the state."""

    def ignoring_gaps(self, columns: Mask) -> Density:
        """The density for rows in which these columns are blank only so as to integrate them out."""


@runtime_checkable
class Conditions(Protocol):
    """It may be conditioned on given columns, and fitted together with a class prior, which may depend on those."""

    def given(self) -> Mask: ...

    def redrawn(self, x: Table, state: int, rng: np.random.Generator, draw: int) -> Table:
        """Rows from one posterior draw, with the given columns of `x`."""

    def class_prior(self) -> ClassPrior | None:
        """If there is one, the log likelihoods include how far each row's and each draw's class prior is from it."""

    def as_sampled(self) -> Density:
        """With the mix of states that the sampler drew, even where decisions use a stated class prior."""

    def without_class_prior(self) -> Density:
        """The class densities alone."""


@runtime_checkable
class RunsUserCode(Protocol):
    """It calls the user's own function or model, which a file does not hold."""

    def prior_fingerprint(self) -> Vector:
        """Numbers that change if a prior in that code does."""

    def new_levels(self) -> Mapping[Label, str]:
        """For each column in which an unseen category is not integrated out, the words that end "so it is ..."."""


class Discriminates(Density, RunsUserCode):
    """An adopted model of P(state | x), standing in for class densities.

    Its `log_likelihood` is log P(state | x) less the log of the state's share of the training rows. By Bayes' rule that
    is log p(x | state) less log p(x), a constant in each row, which no decision depends on.
    """

    title = "an adopted model"
    block_rows = 1 << 30  # the user's code need not be safe in threads

    @property
    @abstractmethod
    def shares(self) -> Vector:
        """The class prior under which its `log_likelihood` gives the model's own probabilities."""

    def refuse(self) -> NoReturn:
        """For whatever depends on p(x)."""
        raise NotSupportedError(
            "An adopted model gives P(state | x), and has no p(x).",
            "Judge it by loo_trials() or held-out rows. For this call, fit class densities, such as model='auto'.",
        )


@dataclass(frozen=True)
class Part[Ability, Data]:
    """A density somewhere inside a model, and its view of the caller's rows."""

    density: Ability
    data: Data
    columns: Codes | slice
    """Where its columns stand among the whole model's."""
    scope: str


def ability_of[Ability](density: Density, ability: type[Ability]) -> Ability | None:
    """The density itself or the first of its delegates that has the ability. It does not look inside wrappers."""
    for supplier in (density, *density.delegates):
        if isinstance(supplier, ability):
            return supplier
    return None


def find[Ability, Data: Table | Training | None](
    density: Density, ability: type[Ability], data: Data
) -> list[Part[Ability, Data]]:
    """The parts of a model that have an ability, however deep in wrappers. `data` is carried in to each of them."""
    return [
        Part(found, part.data, part.columns, part.scope)
        for part in _walk(Part(density, data, slice(None), ""))
        if (found := ability_of(part.density, ability)) is not None
    ]


def find_leaves[Data: Table | Training | None](density: Density, data: Data) -> list[Part[Density, Data]]:
    """Every part that is not a wrapper."""
    return [part for part in _walk(Part(density, data, slice(None), "")) if not isinstance(part.density, Wrapper)]


def require[Ability, Data: Table | Training | None](
    density: Density, ability: type[Ability], data: Data, *, what: str, remedy: str
) -> list[Part[Ability, Data]]:
    """As `find`, for an ability that the model has only if all its parts do. Otherwise it has no `what`."""
    for leaf in leaves(density):
        if ability_of(leaf, ability) is None:
            raise lacks(leaf.title, what, remedy)
    return find(density, ability, data)


def all_have(density: Density, ability: type) -> bool:
    return all(ability_of(leaf, ability) is not None for leaf in leaves(density))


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
