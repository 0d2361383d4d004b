"""Class densities that are known and not learned: SciPy's and PyMC's distributions behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_decide.core.bayes import log, log_sum_exp
from bayes_decide.core.labels import alignment, as_labels, listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.probability import as_distributions
from bayes_decide.core.types import Array, Floats, Table, Vector
from bayes_decide.models.abilities import (
    NO_NORMALS,
    HasCdf,
    HasCriteria,
    HasNormals,
    HasSupport,
    LeavesOut,
    LeftOut,
    Maximum,
    Samples,
    lacks,
)
from bayes_decide.models.contract import Density, Family
from bayes_decide.models.ellipsoids import Ellipsoids
from bayes_decide.tables.training import Training

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

    from bayes_decide.models.inference.measure import FixedDistribution


class Law(ABC):
    """One distribution of rows, whichever library it came from."""

    width: int
    discrete: bool
    ellipsoid: Ellipsoids | None = None
    """Set for a normal or a multivariate t, whose marginals are known."""

    @property
    def atoms(self) -> list[frozenset[float]]:
        """For each continuous column, the values that have a probability mass, such as censoring limits."""
        return [frozenset()] * self.width

    def log_density(self, x: Table) -> Vector:
        if self.ellipsoid is not None:
            return self.ellipsoid.log_density(x)[:, 0]
        return self._log_density(x)

    @abstractmethod
    def _log_density(self, x: Table) -> Vector: ...

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator) -> Table: ...

    @abstractmethod
    def cdf(self, values: Vector) -> Vector: ...


class Known(Family):
    """The family behind `BayesClassifier.from_distributions`. Fitting it changes only the class prior."""

    def __init__(self, distributions: Mapping[Any, object]) -> None:
        self.distributions = distributions

    def fit(self, rows: Training) -> Density:
        laws, order = (
            as_laws(self.distributions.values()),
            alignment(as_labels(self.distributions, "state"), rows.states, "The model"),
        )
        if len(rows.numeric) != len(rows.features) or len(rows.features) != laws[0].width:
            raise ValueError(f"The distributions are over {laws[0].width} numeric columns. Give X exactly those.")
        return KnownDensity(tuple(list(self.distributions.values())[place] for place in order))


@dataclass(frozen=True, eq=False)
class KnownDensity(Density, Samples, HasSupport, LeavesOut, HasCriteria, HasNormals, HasCdf):
    distributions: tuple[object, ...]

    title = "a known distribution"
    holds_rows = False

    @cached_property
    def laws(self) -> list[Law]:
        return as_laws(self.distributions)

    @property
    def method(self) -> str:
        return "exact (known distributions)"

    def log_likelihood(self, x: Table) -> Table:
        table, has_values = np.zeros((len(x), len(self.laws))), ~np.isnan(x).all(axis=1)
        if has_values.any():
            table[has_values] = np.column_stack([law.log_density(x[has_values]) for law in self.laws])
        if np.isnan(table).any():
            raise ValueError("A distribution gave NaN. Check its parameters: a scale must be above zero, say.")
        return table

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        return self.laws[state].sample(n, rng)

    def discrete(self) -> bool:
        return self.laws[0].discrete

    def atoms(self) -> list[frozenset[float]]:
        return self.laws[0].atoms

    def left_out(self, rows: Training) -> LeftOut:
        return LeftOut(self.log_likelihood(rows.x))

    def maximum(self, rows: Training) -> Maximum:
        return Maximum(self.log_evidence(rows), 0)

    def log_evidence(self, rows: Training) -> float:
        return float(rows.at_true_state(self.log_likelihood(rows.x)).sum())

    def normals(self) -> tuple[Table, Floats]:
        shapes = [law.ellipsoid for law in self.laws if law.ellipsoid is not None and law.ellipsoid.dof is None]
        if len(shapes) < len(self.laws):
            raise lacks(self.title, **NO_NORMALS)
        return np.vstack([shape.center for shape in shapes]), np.vstack([shape.scale for shape in shapes])

    def cdf(self, values: Vector) -> Table:
        return np.column_stack([law.cdf(values) for law in self.laws])


class _Scipy(Law):
    """A frozen distribution, or one of SciPy's newer random variables."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        probe = self._draw(2, np.random.default_rng(0))
        self.width = probe.size // 2
        self.discrete = (
            probe.dtype.kind in "iu"
            or not hasattr(distribution, "logpdf")
            or any(base.__name__ == "DiscreteDistribution" for base in type(distribution).mro())
        )
        kind = getattr(getattr(distribution, "dist", None), "name", type(distribution).__name__)
        if kind in ("norm", "Normal", "StandardNormal"):
            spread = distribution.std() if kind == "norm" else distribution.standard_deviation()
            self.ellipsoid = Ellipsoids.normal(
                np.atleast_2d(distribution.mean()), np.diag(np.ravel(spread) ** 2.0)[None]
            )
        elif kind == "multivariate_normal_frozen":
            self.ellipsoid = Ellipsoids.normal(distribution.mean[None], distribution.cov[None])
        elif kind == "multivariate_t_frozen":
            self.ellipsoid = Ellipsoids(
                distribution.loc[None], distribution.shape[None], np.ones(1), np.array([distribution.df])
            )

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        if hasattr(self.distribution, "rvs"):
            shape = np.shape(self.distribution.support()[0]) if hasattr(self.distribution, "support") else ()
            return np.asarray(self.distribution.rvs(size=(n, *shape) if shape else n, random_state=rng))
        return np.asarray(self.distribution.sample(n, rng=rng))

    def _log_density(self, x: Table) -> Vector:
        _check_complete(x)
        values = self.distribution.logpmf(x) if self.discrete else self.distribution.logpdf(x)
        return np.reshape(values, (len(x), -1)).sum(axis=1)

    def sample(self, n: int, rng: np.random.Generator) -> Table:
        return np.reshape(self._draw(n, rng), (n, self.width)).astype(np.float64)

    def cdf(self, values: Vector) -> Vector:
        return np.ravel(self.distribution.cdf(values[:, None]))


class _PyMC(Law):
    """A variable from `.dist()`, with all its parameters fixed."""

    def __init__(self, distribution: "TensorVariable") -> None:
        from bayes_decide.models.inference.measure import column_count, elliptical_parts

        self.distribution, self.discrete = distribution, not distribution.dtype.startswith("float")
        self.width = column_count(distribution)
        if (parts := elliptical_parts(distribution)) is not None:
            self.ellipsoid = Ellipsoids(parts[0][None], parts[1][None], np.ones(1), parts[2])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_functions"}

    @cached_property
    def _functions(self) -> "FixedDistribution":
        from bayes_decide.models.inference.measure import FixedDistribution

        return FixedDistribution(self.distribution)

    @cached_property
    def atoms(self) -> list[frozenset[float]]:
        return self._functions.atoms(np.ones((1, self.width)))

    def _log_density(self, x: Table) -> Vector:
        _check_complete(x)
        possible = (x % 1 == 0).all(axis=1) | (not self.discrete)
        return np.where(possible, self._functions.log_density(x), -np.inf)

    def sample(self, n: int, rng: np.random.Generator) -> Table:
        return np.asarray(self._functions.sample(n, rng))

    def cdf(self, values: Vector) -> Vector:
        return np.asarray(self._functions.cdf(np.floor(values) if self.discrete else values))


class _Mixture(Law):
    """A list of (weight, distribution) pairs."""

    def __init__(self, parts: Sequence[tuple[float, object]]) -> None:
        self.weight = as_distributions(np.array([float(weight) for weight, _ in parts]), "A mixture's weight")
        self.parts = as_laws(part for _, part in parts)
        self.width, self.discrete = self.parts[0].width, self.parts[0].discrete

    @property
    def atoms(self) -> list[frozenset[float]]:
        return self.parts[0].atoms

    def _log_density(self, x: Table) -> Vector:
        return log_sum_exp(np.column_stack([part.log_density(x) for part in self.parts]) + log(self.weight))

    def sample(self, n: int, rng: np.random.Generator) -> Table:
        counts = zip(self.parts, rng.multinomial(n, self.weight), strict=True)
        return rng.permutation(np.vstack([part.sample(count, rng) for part, count in counts if count]))

    def cdf(self, values: Vector) -> Vector:
        return np.column_stack([part.cdf(values) for part in self.parts]) @ self.weight


def _as_law(distribution: object) -> Law:
    if isinstance(distribution, list | tuple) and all(isinstance(part, list | tuple) for part in distribution):
        return _Mixture(distribution)
    if hasattr(distribution, "owner"):
        return _PyMC(distribution)
    if hasattr(distribution, "logpdf") or hasattr(distribution, "logpmf"):
        return _Scipy(distribution)
    raise TypeError(
        "A distribution must be SciPy's (stats.norm(0, 1)), PyMC's (pm.Normal.dist(0, 1)), or a mixture written as "
        f"a list of (weight, distribution); got {type(distribution).__name__}."
    )


def as_laws(distributions: Iterable[object]) -> list[Law]:
    laws = [_as_law(distribution) for distribution in distributions]
    if len({(law.width, law.discrete) for law in laws}) != 1:
        raise ValueError("The distributions must share their number of dimensions, and be all discrete or none.")
    if differing := {atom for law in laws for a, b in zip(law.atoms, laws[0].atoms, strict=True) for atom in a ^ b}:
        raise ValueError(
            f"Some distributions have a probability mass at {listed(sorted(differing))}, and others a density, so the "
            "probabilities would depend on the units. Give them all the same censoring limits or hurdle."
        )
    return laws


def _check_complete(x: Table) -> None:
    if np.isnan(x).any():
        raise NotSupportedError("Missing values are integrated out of normals and t's only. Fill or drop them.")
