"""Student-t Gaussians, from pooled to separate covariances and from full to spherical ones."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field, replace
from typing import Self

import numpy as np

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Floats, Mask, Table
from bayes_decide.models.ellipsoids import Ellipsoids, Independent
from bayes_decide.models.gaussian.conjugate import Form, Posterior, Prior, student_t
from bayes_decide.models.gaussian.priors import shrinkage_prior
from bayes_decide.models.stack.columns import WIDEST_COVARIANCE, View
from bayes_decide.models.stack.members import BinnedRows, FoldedRows, Members
from bayes_decide.tables.masking import FEWEST_ROWS
from bayes_decide.tables.moments import Moments

_PRIOR_MEAN_ROWS = 0.01
_MOST_ROWS, _MOST_CELLS = 100_000, 5_000_000
_PLAIN: dict[str, Form] = {"independent columns": "diagonal", "shared covariance": "shared", "own covariance": "full"}
_POOLED = {"own covariance, lightly pooled": 0.3, "own covariance, heavily pooled": 3.0}
_WEAK: dict[str, Form] = {"shared covariance, weak prior": "shared", "own covariance, weak prior": "full"}
_LABELS = ("shared covariance", "shared covariance, ridge", "own covariance", *_POOLED, "own covariance, ridge")
_LABELS_OF_MANY_ROWS = (*_WEAK, "shared covariance, ridge", "own covariance, heavily pooled", "own covariance, ridge")
_MANY_ROWS, _MANY_ROWS_A_COLUMN = 700, 10
"""With that many, the prior's strength hardly matters, and to tune it would take most of the time."""


@dataclass(frozen=True, eq=False)
class Gaussians(Members):
    """Gaussian classifiers under several priors, all from the same moments of each fold."""

    view: View
    labels: tuple[str, ...]
    folds: tuple[Moments, ...]
    _fits: dict[int | None, list[Ellipsoids | Independent]] = field(default_factory=dict, init=False)

    is_flexible = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.view.prefix + label for label in self.labels)

    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        if without not in self._fits:
            moments = Moments.merged([part for fold, part in enumerate(self.folds) if fold != without])
            priors = (_prior(label, moments) for label in self.labels)
            self._fits[without] = [student_t(Posterior.of(prior, moments, form)) for form, prior in priors]
        return np.array([predictive.log_density(binned.seen_in(self.view)) for predictive in self._fits[without]])

    def keeping(self, kept: Mask) -> Self:
        return replace(self, labels=tuple(label for label, keep in zip(self.labels, kept, strict=True) if keep))

    def masked(self, rng: np.random.Generator) -> Self:
        """Hide any fold's moments that rest on a row or two, keeping their total and their spread over the folds."""
        count, mean, scatter = (np.array(part) for part in zip(*map(astuple, self.folds), strict=True))
        total = Moments.merged(self.folds)
        for state in range(len(total.mean)):
            size = count[:, state, 0]
            root, used = np.sqrt(size[size > 0]), size > 0
            if size[used].min() >= FEWEST_ROWS:
                continue
            # A random rotation of the folds' deviations, about the axis that their total lies on.
            first, second = (np.linalg.qr(np.column_stack([root, rng.normal(size=(len(root),) * 2)]))[0] for _ in "12")
            deviations = first[:, 1:] @ second[:, 1:].T @ (root[:, None] * (mean[used, state] - total.mean[state]))
            mean[used, state] = total.mean[state] + deviations / root[:, None]
            scatter[:, state] = np.multiply.outer(size / size.sum(), scatter[:, state].sum(axis=0))
        return replace(self, folds=tuple(map(Moments, count, mean, scatter)))


def fit_gaussians(folded: FoldedRows) -> Iterator[Members]:
    chosen = folded.sample(_MOST_ROWS)
    for view in folded.views:
        width = len(view.center)
        full = width <= WIDEST_COVARIANCE and folded.states * width**2 <= _MOST_CELLS / folded.folds
        folds = []
        for fold in range(folded.folds):
            rows = chosen[folded.fold[chosen] == fold]
            parts = [
                folded.moments(folded.binned[part].seen_in(view), part, matrix=full)
                for part in [rows[block] for block in row_blocks(len(rows), 10_000)] or [rows]
            ]
            folds.append(Moments.merged(parts))
        labels = _LABELS_OF_MANY_ROWS if len(chosen) >= max(_MANY_ROWS, _MANY_ROWS_A_COLUMN * width) else _LABELS
        yield Gaussians(view, labels if full else ("independent columns",), tuple(folds))


def plain_gaussian(members: Iterable[Members]) -> Members | None:
    """The Gaussian member on the untransformed columns, with a covariance for each state if it has room for them."""
    for found in members:
        if isinstance(found, Gaussians):
            return replace(found, labels=("own covariance",) if len(found.labels) > 1 else found.labels)
    return None


def _prior(label: str, moments: Moments) -> tuple[Form, Prior]:
    if label in _PLAIN:
        return _PLAIN[label], shrinkage_prior(moments, _PLAIN[label])
    rows, variance = float(moments.count.sum()), moments.pooled_variance()
    rows_a_state, sphere = rows / len(moments.mean), variance.mean() * np.eye(len(variance))
    pooled = (moments.scatter.sum(axis=0) + 0.03 * rows * np.diag(variance)) / (1.03 * rows)
    if label in _WEAK:
        return _WEAK[label], _prior_towards(pooled if _WEAK[label] == "full" else np.diag(variance), len(variance))
    if label in _POOLED:
        return "full", _prior_towards(pooled, _POOLED[label] * rows_a_state)
    shared = label == "shared covariance, ridge"
    return (
        ("shared", _prior_towards(sphere, 0.3 * rows))
        if shared
        else ("full", _prior_towards(sphere, 0.5 * rows_a_state))
    )


def _prior_towards(target: Table, strength: float) -> Prior:
    return Prior(np.zeros(len(target)), _PRIOR_MEAN_ROWS, strength + len(target) + 1, strength * target)
