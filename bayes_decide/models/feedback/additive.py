"""A sparse additive model, by variational Bayes. One pass fits all the rows, and the rows outside each fold.

A function of the columns is a constant plus a line or a curve for each column. Each of those has a spike-and-slab
prior, and the columns learn from one another how many of them matter, and how much.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from bayes_decide.core.types import Array, Floats, Table
from bayes_decide.models.stack.columns import Binning, Bytes
from bayes_decide.models.stack.linear import column_basis

_SCALES = np.append(0, 0.005 * 2.0 ** np.arange(12))
"""The standard deviations that a term's coefficients may have, on the link's scale. The first is the spike."""
_SCALE_PRIOR_WORTH, _EXPECTED_COLUMNS = 3.0, 3.0
_LONGEST_STEP, _LEAST_NOISE = 2.0, 1e-4
_NEGLIGIBLE = 0.01
"""A change in a function, in standard errors."""


@dataclass(frozen=True, eq=False)
class Terms:
    """From binned rows to the terms of an additive function. The constant is first, as a column with one code."""

    binning: Binning

    @cached_property
    def bases(self) -> list[Table]:
        """For each column, by (code, term)."""
        columns = range(len(self.binning.sizes))
        return [np.ones((1, 1)), *(column_basis(self.binning, column, True, True) for column in columns)]

    @cached_property
    def shapes(self) -> list[Table]:
        """For each column, by (shape, term), the terms that a line and a curve use."""
        shapes = [np.ones((1, 1))]
        for column, basis in enumerate(self.bases[1:]):
            straight, used = column_basis(self.binning, column, False, False).shape[1], np.ones((2, basis.shape[1]))
            used[0, straight:-1], used[:, -1] = 0, 0.5  # the last term is for a gap
            shapes.append(used[: 1 + (not used[0].all())])
        return shapes

    def __call__(self, codes: Bytes) -> Table:
        """By (obs, term)."""
        parts = (basis[column] for basis, column in zip(self.bases[1:], codes.T, strict=True))
        return np.hstack([np.ones((len(codes), 1)), *parts])


class Column(NamedTuple):
    """One column of the training rows."""

    basis: Table
    shapes: Table
    codes: Array
    members: sparse.csc_array
    """By (code, obs)."""

    @staticmethod
    def all_of(terms: Terms, by_column: Bytes) -> "list[Column]":
        rows = by_column.shape[1]
        ones, starts = np.ones(rows), np.arange(rows + 1, dtype=np.int32)
        coded = (codes.astype(np.int32) for codes in (np.zeros(rows), *by_column))
        return [
            Column(basis, shapes, codes, sparse.csc_array((ones, codes, starts), (len(basis), rows)))
            for basis, shapes, codes in zip(terms.bases, terms.shapes, coded, strict=True)
        ]


class _Term:
    """One column's part of one function, and its posterior in each fit."""

    def __init__(self, column: Column, fits: int) -> None:
        self.column, self.is_constant = column, len(column.basis) == 1
        self.coefficients, self.values = np.zeros((fits, column.basis.shape[1])), np.zeros((len(column.basis), fits))
        self.scale_chances, self.is_active = np.zeros((fits, len(_SCALES))), True

    def weigh(self, curvature: Table, squares: Table) -> None:
        """Take each row's curvature and squared slope, by (obs, fit). The second gives a sandwich estimate of noise."""
        basis, shapes, _, members = self.column
        self.weight = members @ curvature
        total = self.weight.sum(axis=0)[:, None] + 1e-300
        # With its mean taken out, a column leaves the common effect to the constant.
        self.center = self.weight.T @ basis / total * (not self.is_constant)
        self.basis = basis - self.center[:, None]
        gram = (self.basis * self.weight.T[..., None]).mT @ self.basis
        spread = np.vecdot((members @ squares).T, np.vecdot(self.basis, self.basis))
        self.noise = np.maximum(spread / (np.trace(gram, axis1=1, axis2=2) + 1e-300), _LEAST_NOISE)[:, None]
        precision, axes = np.linalg.eigh((gram / self.noise[..., None])[:, None] * shapes[:, None] * shapes[..., None])
        self.axes = axes * shapes[..., None]
        shrinking = 1 + _SCALES[:, None] ** 2 * precision.clip(0)[:, :, None]
        self.variance, self.penalty = _SCALES[:, None] ** 2 / shrinking, np.log(shrinking).sum(axis=-1)

    def update(self, slope: Table, log_prior: Table, longest: float) -> Table:
        """Move to the posterior, given the other terms. It gives the change in the values, by (code, fit)."""
        score = (self.column.members @ slope + self.weight * self.values).T[:, None] @ self.basis
        self.along = (score / self.noise[..., None])[:, None] @ self.axes
        evidence = (np.vecdot(self.variance, self.along**2) - self.penalty) / 2 + log_prior[:, None]
        self.chances = np.exp(evidence - evidence.max(axis=(1, 2), keepdims=True))
        self.chances /= self.chances.sum(axis=(1, 2), keepdims=True)
        mean = (self.axes @ (self.chances[:, :, None] @ self.variance * self.along).mT).sum(axis=1)[..., 0]
        step = mean - self.coefficients
        reach = np.abs(step @ self.column.basis.T).max(axis=1, keepdims=True)
        self.coefficients = self.coefficients + step / np.maximum(reach / longest, 1)
        before, self.values = self.values, np.vecdot(self.basis, self.coefficients[:, None]).T
        self.scale_chances, self.offset = self.chances.sum(axis=1), -np.vecdot(self.center, self.coefficients)
        return np.asarray(self.values - before)

    def draws(self, count: int, rng: np.random.Generator) -> Table:
        """Of the last fit's coefficients, by (draw, term)."""
        chances = self.chances[-1]
        shape, scale = np.divmod(rng.choice(chances.size, count, p=chances.ravel()), len(_SCALES))
        variance = self.variance[-1, shape, scale]
        along = variance * self.along[-1, shape, 0] + np.sqrt(variance) * rng.standard_normal(variance.shape)
        drawn = np.vecdot(self.axes[-1, shape], along[:, None])
        return np.asarray(drawn - drawn.mean(axis=0) + self.coefficients[-1])


class Hierarchy:
    """Functions whose columns share a prior: the baseline alone, or the effects of all the actions."""

    def __init__(self, columns: list[Column], functions: int, fits: int, typical_scale: float) -> None:
        self.terms = [[_Term(column, fits) for column in columns] for _ in range(functions)]
        self.slab = softmax(-0.5 * (np.log(_SCALES[1:] / typical_scale) / 1.1) ** 2)
        self.counts, self.columns = np.zeros((fits, len(_SCALES))), functions * (len(columns) - 1)
        self.expected = min(_EXPECTED_COLUMNS * functions / max(self.columns, 1), 0.5)

    def _log_prior(self, term: _Term) -> Table:
        """By (fit, scale), from what the other columns have shown."""
        if term.is_constant:
            return np.log(np.append(0.25, 0.7 * self.slab + 0.05 / len(self.slab)))[None]
        others = (self.counts - term.scale_chances).clip(0)
        active = others[:, 1:].sum(axis=1, keepdims=True)
        share = (active + 1) / (others.sum(axis=1, keepdims=True) + 1 / self.expected)
        slab = (others[:, 1:] + _SCALE_PRIOR_WORTH * self.slab) / (active + _SCALE_PRIOR_WORTH)
        return np.log(np.hstack([1 - share, share * slab]))

    def sweep(
        self, function: int, slope: Table, curvature: Table, squares: Table | None, every: bool, is_linear: bool
    ) -> tuple[Table, float]:
        """Update one function's terms in turn. It gives its change by (obs, fit), and the largest in standard errors.

        Without `squares`, the curvature is as it was. Without `every`, the terms that had settled are passed over.
        """
        change, largest = np.zeros(slope.shape), 0.0
        for term in self.terms[function]:
            if not (every or term.is_active or term.is_constant):
                continue
            if squares is not None:
                term.weigh(curvature, squares)
            before = term.scale_chances
            step = term.update(slope, self._log_prior(term), np.inf if is_linear else _LONGEST_STEP)
            self.counts += (term.scale_chances - before) * (not term.is_constant)
            size = float(np.sqrt(((term.weight * step**2).sum(axis=0) / term.noise[:, 0]).max()))
            term.is_active, largest = size > 10 * _NEGLIGIBLE, max(largest, size)
            by_row = step.take(term.column.codes, axis=0)
            change += by_row
            slope -= np.multiply(by_row, curvature, out=by_row)
        return change, largest

    def coefficients(self) -> Floats:
        """By (fit, function, term), for the terms as `Terms` gives them."""
        table = np.stack([np.hstack([term.coefficients for term in terms]) for terms in self.terms], axis=1)
        table[..., 0] += np.transpose([sum(term.offset for term in terms) for terms in self.terms])
        return table

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """By (draw, function, term), from the fit to all the rows."""
        tables = []
        for terms in self.terms:
            table = np.hstack([term.draws(count, rng) for term in terms])
            table[:, 0] -= table @ np.concatenate([term.center[-1] for term in terms])
            tables.append(table)
        return np.stack(tables, axis=1)
