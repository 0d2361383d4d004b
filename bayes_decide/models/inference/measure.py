"""What kind of number a likelihood gives: a density, a mass at certain values, or something with no total of one.

Numbers of different kinds cannot be compared. Their ratio depends on the column's units, or on an arbitrary constant.
PyMC distributions with fixed parameters, which are measured in the same way, are evaluated here too.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.multivariate import MvStudentTRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import rvs_in_graph
from pytensor.compile import Function
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import LogicalComparison
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV, NormalRV
from pytensor.tensor.random.op import RandomVariable

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Array, Codes, Table, Vector
from bayes_decide.models.inference.graphs import computed_from_values, interpreted, is_custom, made_by, pytensor_lock

type LogDensity = Callable[[Vector], Vector]
"""Of one column, with the parameters and the other columns held fixed."""

_USUAL_ENDS = (-np.inf, -np.pi, 0.0, 1.0, np.pi, 2 * np.pi, np.inf)
"""A hand-written density often takes its support for granted, so it may total one between any two of these."""
_OFFSETS = np.geomspace(1e-30, 1e15, 4000)
_LARGEST_COUNT = 20_000
_TOLERANCE = 0.05
_MOST_LIMITS = 8
_CELLS_A_ROW = 64
"""Every column is evaluated to integrate one, so fewer are integrated in a wide table."""


@dataclass(frozen=True)
class Measure:
    """The kind of one column's likelihood. The default is a plain density, or a plain mass function."""

    atoms: frozenset[float] = frozenset()
    """The values at which a continuous column has a probability mass, such as its censoring limits."""
    flat: bool = False
    unnormalized: bool = False

    def __str__(self) -> str:
        if self.flat:
            return "a flat likelihood"
        values = " and ".join(f"{atom:.15g}" for atom in sorted(self.atoms))
        return f"a probability mass at {values}" if values else "a density throughout"


@dataclass(frozen=True)
class Likelihood:
    """One observed variable with a factor for each column, as a graph of the rows that are `scored`."""

    variable: TensorVariable
    value: TensorVariable
    columns: Codes
    scored: TensorVariable
    parameters: Sequence[TensorVariable] = ()
    given: Sequence[TensorVariable] = ()
    """Further inputs that have an entry for each row."""

    def measures(self, rows: Table, points: Sequence[Sequence[Array]], given: Sequence[Array] = ()) -> list[Measure]:
        """For each column, found by varying it in the first of some typical rows, at some values of the parameters."""
        plain = [Measure()] * len(self.columns)
        if any(made_by(part, FlatRV | HalfFlatRV) for part in ancestors([self.variable])):
            return [Measure(flat=True)] * len(self.columns)
        if made_by(self.variable, RandomVariable) and not is_custom(self.variable):
            return plain
        with pytensor_lock, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                return self._measured(rows, points, given)
            except Exception:  # the user's density need not take values that no data would hold
                return plain

    def _measured(self, rows: Table, points: Sequence[Sequence[Array]], given: Sequence[Array]) -> list[Measure]:
        graph, inputs = pm.logp(self.variable, self.value), [*self.parameters, *self.given, self.scored]
        function = interpreted(inputs, graph)

        def repeated(count: int) -> list[Array]:
            return [np.repeat(values[:1], count, axis=0) for values in (*given, rows)]

        def of_column(place: int, point: Sequence[Array]) -> LogDensity:
            def log_density(values: Vector) -> Vector:
                arguments = repeated(len(values))
                arguments[-1][:, self.columns[place]] = values
                return np.asarray(function(*point, *arguments)).reshape(len(values), len(self.columns))[:, place]

            return log_density

        limits, bounds = (
            interpreted(inputs, outputs)(*points[0], *repeated(1)) for outputs in self._limits_and_bounds(graph)
        )
        limits = np.unique(np.concatenate([[0.0], *map(np.ravel, limits)]))
        limits = limits[np.isfinite(limits)]
        discrete, measures = not self.variable.dtype.startswith("float"), []
        for place, column in enumerate(self.columns):
            censored = np.array([np.ravel(bound)[place] for bound in bounds], dtype=np.float64)
            atoms = frozenset() if discrete else _atoms(of_column(place, points[0]), limits, censored)
            tried = points if place * rows.shape[1] < _CELLS_A_ROW and is_custom(self.variable) else []
            wrong = [_misses_one(of_column(place, point), rows[:, column], limits, atoms, discrete) for point in tried]
            measures.append(Measure(atoms, unnormalized=sum(wrong) >= max(len(wrong) / 2, 1)))
        return measures

    def _limits_and_bounds(self, graph: TensorVariable) -> tuple[list[TensorVariable], list[TensorVariable]]:
        """Whatever the density compares a value with, and its bounds if it is censored.

        Those that depend on a parameter are left out, as no row will equal them.
        """
        varying = computed_from_values([self.scored, *self.parameters], [graph, self.variable])
        tests = [part.owner.inputs for part in ancestors([graph]) if made_by(part, LogicalComparison)]
        limits = [side for sides in tests if not varying.isdisjoint(sides) for side in sides if side not in varying]
        bounds = self.variable.owner.inputs[1:] if made_by(self.variable, CensoredRV) else []
        return limits, [pt.broadcast_to(bound, self.value.shape) for bound in bounds if bound not in varying]


def _atoms(log_density: LogDensity, limits: Vector, bounds: Vector) -> frozenset[float]:
    """The censoring bounds, and the limits at which the density stands apart from its values on both sides."""
    at = log_density(limits)
    near, far = np.maximum(4 * np.spacing(np.abs(limits)), 1e-300), 1e6 * (1 + np.abs(limits))
    jumps = np.array([~np.isclose(log_density(limits + step), at, rtol=1e-9, atol=1e-6) for step in (-near, near)])
    # Hand-written censoring gives the limit's mass to every value beyond it.
    stays = np.array([log_density(limits + step) == at for step in (-far, far)])
    is_atom = np.isfinite(at) & jumps.any(axis=0) & (jumps | stays).all(axis=0)
    is_empty = (bounds == 0) & np.isneginf(at[limits == 0])  # a positive variable has nothing below zero to censor
    return frozenset([*limits[is_atom].tolist(), *bounds[np.isfinite(bounds) & ~is_empty].tolist()])


def _misses_one(log_density: LogDensity, seen: Vector, limits: Vector, atoms: frozenset[float], discrete: bool) -> bool:
    """Whether the total is clearly not one, over every support that could be meant and holds the `seen` values."""
    if discrete:
        counts = np.arange(-_LARGEST_COUNT, _LARGEST_COUNT + 1.0)
        mass = np.nan_to_num(np.exp(log_density(counts)), posinf=np.inf)
        if mass.sum() < 1 and (mass[-1] > 1e-9 or np.abs(seen).max() > _LARGEST_COUNT / 2):
            return False  # the rest may lie further out
        cells = [(counts, mass)]
    else:
        edges = _edges(log_density, seen)
        cells = [_cells(log_density, edges), _cells(log_density, edges[::2])]
    in_atoms = np.exp(log_density(np.array(sorted(atoms)))).sum() if atoms else 0.0
    ends = np.union1d(_USUAL_ENDS, limits[:_MOST_LIMITS])
    totals = in_atoms + np.array(
        [
            [mass[(low <= middle) & (middle <= high)].sum() for middle, mass in cells]
            for low in ends[ends <= seen.min()]
            for high in ends[ends >= seen.max()]
        ]
    )
    is_settled = np.isclose(totals[:, 0], totals[:, -1], rtol=_TOLERANCE) | (totals.min(axis=1) > 2)
    return bool(totals.any() and is_settled.all() and (np.abs(totals - 1) > _TOLERANCE).all())


def _edges(log_density: LogDensity, seen: Vector) -> Vector:
    """A grid of every scale, around the usual limits, the data, and the density's peak."""
    around = np.concatenate([-_OFFSETS, [0], _OFFSETS])
    edges = np.unique(np.add.outer([0, 1, np.median(seen)], around))
    for _ in range(2):
        peak = edges[np.nan_to_num(log_density(edges), nan=-np.inf).argmax()]
        edges = np.union1d(edges, peak + around)
    return edges


def _cells(log_density: LogDensity, edges: Vector) -> tuple[Vector, Vector]:
    """The middle of each cell, and its mass by the midpoint rule."""
    middle = (edges[1:] + edges[:-1]) / 2
    height = np.exp(log_density(middle))
    at_a_pole = np.isinf(height) & (np.diff(edges) <= 4 * np.spacing(np.abs(middle)))
    return middle, np.where(np.isnan(height) | at_a_pole, 0, height * np.diff(edges))


def column_count(distribution: TensorVariable) -> int:
    """The number of columns in one draw. A distribution with random parameters is refused."""
    if distribution.ndim > 1 or rvs_in_graph(pm.logp(distribution, distribution.type(), warn_rvs=False)):
        raise ValueError("A known distribution is of one row, with fixed parameters, as in pm.Normal.dist(0, 1).")
    return int(np.size(pm.draw(distribution, mode="FAST_COMPILE", random_seed=0)))


def elliptical_parts(distribution: TensorVariable) -> tuple[Vector, Table, Vector | None] | None:
    """The center, scale matrix and degrees of freedom of a normal or a multivariate t."""
    op = distribution.owner.op
    if not isinstance(op, NormalRV | MvNormalRV | MvStudentTRV):
        return None
    parameters = interpreted([], op.dist_params(distribution.owner))()
    *tails, center, scale = (np.asarray(value, float) for value in parameters)
    ones = np.ones(column_count(distribution))
    scale = np.diag((scale * ones) ** 2) if isinstance(op, NormalRV) else scale
    return center * ones, scale, np.ravel(tails[0]) if tails else None


class FixedDistribution:
    """A fixed distribution's density, cdf and sampler, as functions of NumPy arrays."""

    def __init__(self, distribution: TensorVariable) -> None:
        self.distribution = distribution
        self.x = pt.matrix("x")
        self.value = (self.x if distribution.ndim else self.x[:, 0]).astype(distribution.dtype)

    @cached_property
    def _log_density(self) -> Function:
        return interpreted([self.x], pm.logp(self.distribution, self.value))

    @cached_property
    def _log_cdf(self) -> Function:
        try:
            return interpreted([self.x], pm.logcdf(self.distribution, self.value))
        except NotImplementedError:
            raise NotSupportedError("PyMC has no cdf for this distribution.", "Use predictive_trials().") from None

    def atoms(self, row: Table) -> list[frozenset[float]]:
        """For each column, the values that have a probability mass although it is continuous."""
        likelihood = Likelihood(self.distribution, self.value, np.arange(row.shape[1]), self.x)
        return [measure.atoms for measure in likelihood.measures(row, [()])]

    def log_density(self, x: Table) -> Vector:
        with pytensor_lock, np.errstate(all="ignore"):
            return np.asarray(np.reshape(self._log_density(x), (len(x), -1)).sum(axis=1))

    def cdf(self, values: Vector) -> Vector:
        with pytensor_lock, np.errstate(all="ignore"):
            return np.asarray(np.exp(self._log_cdf(values[:, None]))).ravel()

    def sample(self, n: int, rng: np.random.Generator) -> Table:
        many = change_dist_size(self.distribution, n, expand=True)
        return np.reshape(pm.draw(many, mode="FAST_COMPILE", random_seed=rng), (n, -1)).astype(np.float64)
