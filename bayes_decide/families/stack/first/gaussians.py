"""The stack's Gaussian members."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayes_decide.core.types import Floats, Table
from bayes_decide.data.moments import Moments
from bayes_decide.families.ellipsoids import Ellipsoids, Independent
from bayes_decide.families.gaussian.conjugate import Form, Posterior, Prior, student_t
from bayes_decide.families.gaussian.downdate import downdated, posterior_without
from bayes_decide.families.gaussian.priors import shrinkage_prior
from bayes_decide.families.stack.first.members import MemberRows, Members
from bayes_decide.families.stack.reference import Held

KAPPA = 0.01
"""The prior mean's worth in rows."""


def fit_gaussians(rows: MemberRows) -> Iterator[Members]:
    yield GaussianMembers.under_several_priors(rows.fold_moments, len(rows.ranked.rows.x))


@dataclass(frozen=True, eq=False)
class GaussianMembers(Members):
    """Student-t predictives under several priors, from one set of moments."""

    labels: tuple[str, ...]
    forms: tuple[Form, ...]
    priors: tuple[Prior, ...]
    folds: tuple[Moments, ...]
    quota: int
    """The moments hold each state's rows up to this rank."""

    @classmethod
    def under_several_priors(cls, folds: list[Moments], quota: int) -> Self:
        """From pooled to separate covariances, and from full to spherical ones."""
        moments = Moments.merged(folds)
        if not moments.is_matrix:
            return cls(
                ("independent columns",), ("diagonal",), (shrinkage_prior(moments, "diagonal"),), tuple(folds), quota
            )
        rows, variance = float(moments.count.sum()), moments.pooled_variance()
        rows_per_state, sphere = rows / len(moments.mean), variance.mean() * np.eye(len(variance))
        pooled = (moments.scatter.sum(axis=0) + 0.03 * rows * np.diag(variance)) / (1.03 * rows)
        members: dict[str, tuple[Form, Prior]] = {
            "shared covariance": ("shared", shrinkage_prior(moments, "shared")),
            "shared covariance, ridge": ("shared", _towards(sphere, 0.3 * rows)),
            "own covariance": ("full", shrinkage_prior(moments, "full")),
            "own covariance, lightly pooled": ("full", _towards(pooled, 0.3 * rows_per_state, 1.03 * rows)),
            "own covariance, heavily pooled": ("full", _towards(pooled, 3 * rows_per_state, 1.03 * rows)),
            "own covariance, ridge": ("full", _towards(sphere, 0.5 * rows_per_state)),
        }
        forms, priors = zip(*members.values(), strict=True)
        return cls(tuple(members), forms, priors, tuple(folds), quota)

    @property
    def names(self) -> list[str]:
        return list(self.labels)

    @cached_property
    def _moments(self) -> Moments:
        return Moments.merged(self.folds)

    @cached_property
    def _fits(self) -> list[tuple[Posterior, Ellipsoids | Independent]]:
        posteriors = [
            Posterior.of(prior, self._moments, form) for prior, form in zip(self.priors, self.forms, strict=True)
        ]
        return [(posterior, student_t(posterior)) for posterior in posteriors]

    def scores(self, z: Table, held: Held | None) -> Floats:
        tables = np.empty((len(self.priors), len(z), len(self._moments.mean)))
        for table, (posterior, predictive) in zip(tables, self._fits, strict=True):
            if held is not None and held.fold is not None:
                for fold in np.unique(held.fold):
                    without = posterior_without(posterior, self._moments, self._moments - self.folds[fold])
                    table[held.fold == fold] = student_t(without).log_density(z[held.fold == fold])
                continue
            inside = np.zeros(len(z), dtype=bool) if held is None else held.rank < self.quota
            if not inside.all():
                table[~inside] = predictive.log_density(z[~inside])
            if held is not None and inside.any():  # a row too extreme to take back out gives no evidence
                left = downdated(posterior, self._moments, predictive, z[inside], held.state[inside], plugin=False)
                table[inside] = np.where(np.isfinite(left).all(axis=1, keepdims=True), left, 0)
        return tables


def _towards(target: Table, strength: float, pooled_rows: float = np.inf) -> Prior:
    return Prior(np.zeros(len(target)), KAPPA, strength + len(target) + 1, strength * target, strength / pooled_rows)
