"""The quadrature by which the stack integrates out a gap."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.families.abilities import HasNormals, find
from bayes_decide.families.contract import Density
from bayes_decide.families.ellipsoids import Ellipsoids
from bayes_decide.families.stack.reference import Ranked

_DONORS = 48
_NEGLIGIBLE = 0.003


@dataclass(frozen=True, eq=False)
class FirstDonors:
    """A few training rows of each state. Each lends its values to a gap, moved by regression on what is measured."""

    rows: tuple[Table, ...]
    numeric: Codes
    covariance: Floats
    limits: Table

    @classmethod
    def fit(cls, ranked: Ranked, gaussian: Density) -> Self:
        rows, numeric = ranked.rows, ranked.rows.numeric
        chosen = rows.rows(ranked.first(max(4, _DONORS // len(rows.states))))
        donors = tuple(chosen.x[chosen.state == state] for state in range(len(rows.states)))
        if not len(numeric):
            return cls(donors, numeric, np.zeros((0, 0, 0)), np.zeros((2, 0)))
        mean, covariance = find(gaussian, HasNormals, None)[0].density.normals()
        for state, state_rows in enumerate(donors):
            if np.isnan(state_rows[:, numeric]).any():
                state_rows[:, numeric] = (
                    Ellipsoids.normal(mean, covariance)
                    .member(state)
                    .completed(state_rows[:, numeric], np.zeros(len(state_rows)))[0]
                )
        limits = np.array([np.nanmin(rows.x, axis=0, initial=np.inf), np.nanmax(rows.x, axis=0, initial=-np.inf)])
        return cls(donors, numeric, np.array(covariance), limits[:, numeric])

    def fill(self, x: Table, probability: Table) -> tuple[Table, Codes, Vector]:
        """Completed copies of the rows, the row that each came from, and its weight."""
        parts = []
        for state, donors in enumerate(self.rows):
            source = np.repeat(np.flatnonzero(probability[:, state] > _NEGLIGIBLE / len(self.rows)), len(donors))
            lent = np.resize(donors, (len(source), x.shape[1]))
            if len(self.numeric) and len(source):
                normal = Ellipsoids.normal(np.zeros((1, len(self.numeric))), self.covariance[[state]])
                moves = normal.completed((x[source] - lent)[:, self.numeric], np.zeros(len(source)))[0]
                lent[:, self.numeric] = (lent[:, self.numeric] + moves).clip(*self.limits)
            parts.append(
                (np.where(np.isnan(x[source]), lent, x[source]), source, probability[source, state] / len(donors))
            )
        filled, source, weight = map(np.concatenate, zip(*parts, strict=True))
        return filled, source, weight
