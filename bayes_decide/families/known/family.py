"""Class densities that are known, not learned."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayes_decide.core.labels import alignment, as_labels
from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import (
    Discrete,
    HasAtoms,
    HasCdf,
    HasEvidence,
    HasMaximum,
    HasNormals,
    LeavesOut,
    LeftOut,
    Maximum,
    NamesMethod,
    Samples,
    lacks,
)
from bayes_decide.families.contract import Density, Family
from bayes_decide.families.known.laws import Law, as_laws
from bayes_decide.families.queries.shape import NO_NORMALS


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
class KnownDensity(
    Density, Samples, Discrete, HasAtoms, LeavesOut, HasMaximum, HasEvidence, HasNormals, HasCdf, NamesMethod
):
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
