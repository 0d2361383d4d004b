"""A polynomial's terms, in a basis that stays well conditioned."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from bayes_decide.core.types import Codes, Table, Vector

MOST_TERMS = 2000


@dataclass(frozen=True, eq=False)
class Basis:
    """Products of Legendre polynomials, with the training range of each column mapped to -1..1."""

    middle: Vector
    half_range: Vector
    powers: Codes
    """By (term, column)."""

    @classmethod
    def over(cls, x: Table, degree: int) -> "Basis":
        varying = np.flatnonzero(np.ptp(x, axis=0))
        if (terms := math.comb(len(varying) + degree, degree)) > MOST_TERMS:
            raise ValueError(f"Degree {degree} in {len(varying)} columns has {terms} terms; the limit is {MOST_TERMS}.")
        chosen = (
            factors
            for order in range(degree + 1)
            for factors in itertools.combinations_with_replacement(varying, order)
        )
        powers = np.array([np.bincount(np.array(factors, dtype=np.intp), minlength=x.shape[1]) for factors in chosen])
        half_range = np.ptp(x, axis=0) / 2
        return cls(x.min(axis=0) + half_range, np.where(half_range > 0, half_range, 1), powers)

    def __call__(self, x: Table) -> Table:
        design = np.ones((len(x), len(self.powers)))
        for column, power in zip(((x - self.middle) / self.half_range).T, self.powers.T, strict=True):
            terms = np.flatnonzero(power)  # among many columns, each is in few terms
            design[:, terms] *= legvander(column, int(power.max()))[:, power[terms]]
        return design
