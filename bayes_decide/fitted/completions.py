"""The values that a row's gaps might turn out to have, for any model that can draw rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from bayes_decide.core.bayes import log, posterior
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.numerics import by_flags
from bayes_decide.models.queries import sampling

ROWS_A_STATE = 8192
_SCORES = np.linspace(-3.7, 3.7, 149)
_MOST_LEVELS = 12
_LEAST_SPREAD = 0.05
_RIDGE = 1e-4


def imputed(model: FittedModel, x: Table, wanted: Mask, count: int) -> tuple[Floats, Floats]:
    """For a model that fills gaps itself: the values that it would fill these in with, and their chances.

    They are by (obs, completion, wanted column) and (obs, completion, state). Rows with fewer are padded.
    """
    density, states = model.conditional.density, len(model.states)
    filled, source, weight = sampling.completions(density, x, wanted, count)
    first = source.searchsorted(np.arange(len(x)))
    place = np.arange(len(source)) - first[source]
    values = filled[first, None][..., wanted].repeat(place.max() + 1, axis=1)
    log_joint = np.full((len(x), states, place.max() + 1), -np.inf)
    values[source, place] = filled[:, wanted]
    log_joint[source, :, place] = model.conditional.log_likelihood(filled) + log(weight)[:, None]
    return values, posterior(log_joint).swapaxes(1, 2)


@dataclass(frozen=True)
class Simulated:
    """Rows that were drawn from the model in one state.

    A row's gaps take the values of the simulated rows that are most like it, moved by what a regression of normal
    scores says of the remaining difference. That is exact for a Gaussian copula, and follows other models locally.
    """

    x: Table
    is_category: Mask
    is_discrete: Mask

    @classmethod
    def of(cls, model: FittedModel, state: int, rng: np.random.Generator) -> Self:
        is_category = np.array([levels is not None for levels in model.schema.levels])
        return cls(model.sample(state, ROWS_A_STATE, rng), is_category, is_category | model.discrete)

    @cached_property
    def _marks(self) -> list[Vector]:
        """For each column, its commonest categories, or its quantiles at `_SCORES`."""
        marks = []
        for values, is_category in zip(np.nan_to_num(self.x.T), self.is_category, strict=True):
            if is_category:
                levels, counts = np.unique(values, return_counts=True)
                marks.append(levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
            else:
                marks.append(np.quantile(values, ndtr(_SCORES)))
        return marks

    def _terms(self, x: Table) -> list[Table]:
        """For each column, its normal scores or a flag for each category."""
        return [
            np.nan_to_num(
                2.0 * (values[:, None] == marks) if is_category else np.interp(values, marks, _SCORES)[:, None]
            )
            for values, marks, is_category in zip(x.T, self._marks, self.is_category, strict=True)
        ]

    @cached_property
    def _own(self) -> tuple[Table, Vector, Table, Codes]:
        """The simulated rows' centered terms, their mean, their covariance, and the column that each is of."""
        parts = self._terms(self.x)
        terms, column = np.hstack(parts), np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        centered = terms - terms.mean(axis=0)
        return centered, terms.mean(axis=0), centered.T @ centered / len(terms), column

    def completions(self, x: Table, wanted: Mask, count: int) -> Floats:
        """`count` sets of values for the wanted columns, by (obs, completion, column), given the rest of each row."""
        own, mean, covariance, column = self._own
        terms, target = np.hstack(self._terms(x)) - mean, wanted[column]
        values = np.empty((len(x), count, wanted.sum()))
        for gaps, rows in by_flags(np.isnan(x)):
            known = ~gaps[column]
            cross = covariance[np.ix_(known, target)]
            slopes = np.zeros((len(known), target.sum()))
            slopes[known] = np.linalg.solve(covariance[np.ix_(known, known)] + _RIDGE * np.eye(known.sum()), cross)
            spread = np.sqrt((covariance.diagonal()[target] - np.vecdot(cross.T, slopes[known].T)).clip(0))
            theirs, ours = own @ slopes, terms[rows] @ slopes
            a, b = (side / np.maximum(spread, _LEAST_SPREAD) for side in (ours, theirs))
            near = np.sort(np.argpartition(np.vecdot(b, b) - 2 * a @ b.T, count - 1, axis=1)[:, :count], axis=1)
            for place, feature in enumerate(np.flatnonzero(wanted)):
                if self.is_discrete[feature]:
                    values[rows, :, place] = self.x[near, feature]
                    continue
                term = np.flatnonzero(column[target] == feature)[0]
                left = own[:, target][:, term] + mean[target][term] - theirs[:, term]
                values[rows, :, place] = _at_scores(self._marks[feature], left[near] + ours[:, term, None])
        return values


def _at_scores(quantiles: Vector, scores: Table) -> Table:
    """As `np.interp` from `_SCORES`, which needs no search as they are evenly spaced."""
    place = ((scores - _SCORES[0]) / (_SCORES[1] - _SCORES[0])).clip(0, len(_SCORES) - 1 - 1e-9)
    below = place.astype(np.intp)
    return np.asarray(quantiles[below] + (place - below) * np.diff(quantiles)[below])
