"""The members that work on distances. Each kernel sits on a blend of three near rows, so that none is a row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.stack.columns import View
from bayes_decide.models.stack.members import (
    BinnedRows,
    FoldedRows,
    Members,
    project,
    relevance,
    squared_distances,
    unit_metric,
)
from bayes_decide.models.stack.trees import MOST_STATES
from bayes_decide.tables.masking import blended, blends

_LANDMARKS, _FEW_ROWS, _DISCRIMINANT_ROWS = 250, 500, (2500, 10_000)
_MANY_ROWS = 1500
"""From here on the trees learn what a second view of the columns would add."""
_WIDTHS = ("wide", "medium", "narrow")
_RIDGES = {"": 0.03, ", ridge": 1.0}
_BLOCK_CELLS = 60_000


@dataclass(frozen=True, eq=False)
class KernelDensities(Members):
    """Gaussian kernels at three bandwidths that all the states share, from one table of distances."""

    label: str
    view: View
    metric: Floats
    centers: Table
    state: Codes
    fold: Codes
    """Those of the rows that went into each center, by (row of the blend, center)."""
    reach: float
    """The typical squared distance to the sixth nearest row."""
    widths: Codes
    """The members' places among the bandwidths."""
    weight: Vector | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.view.prefix}{_WIDTHS[width]} kernels, {self.label}" for width in self.widths)

    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        points = project(binned.seen_in(self.view), self.metric)
        used = np.atleast_2d(self.fold != without).all(axis=0)
        centers, membership = self.centers[used], np.eye(self.state.max() + 1)[self.state[used]]
        if self.weight is not None:
            membership *= self.weight[used, None]
        sums = np.empty((len(_WIDTHS), len(points), membership.shape[1]))
        for block in row_blocks(len(points), _BLOCK_CELLS // max(len(centers), 1)):
            values = squared_distances(points[block], centers)
            values -= values.min(axis=1, keepdims=True, initial=1e300)
            values *= -1 / self.reach
            np.exp(np.maximum(values, -40, out=values), out=values)  # the floor keeps denormals out of the powers
            sums[0, block] = values @ membership
            for width in range(1, self.widths[-1] + 1):  # each fourth power halves the bandwidth
                sums[width, block] = np.square(np.square(values, out=values), out=values) @ membership
        totals = membership.sum(axis=0)
        return np.asarray(np.log(sums[self.widths] / np.where(totals > 0, totals, 1) + 1e-15))

    def keeping(self, kept: Mask) -> Self:
        return replace(self, widths=self.widths[kept])


def fit_kernel_densities(folded: FoldedRows) -> Iterator[Members]:
    """Tried only where the states are too many for trees. There are three metrics, which coincide for one column."""
    chosen = folded.sample(folded.kernel_rows)
    state, fold = folded.rows.state[chosen], folded.fold[chosen]
    weight = None if folded.rows.weight is None else folded.weight(chosen)
    for view in folded.views if folded.kernel_rows and folded.states > MOST_STATES else ():
        z = folded.binned[chosen].seen_in(view)
        metrics = {"equal columns": np.ones(z.shape[1]), "relevant columns": _relevance(z, chosen, folded)}
        if view.normal is not None:
            metrics["whitened"] = view.normal.whitener[0].T
        for label, metric in metrics.items() if z.shape[1] > 1 else [("one column", np.ones(1))]:
            metric = unit_metric(z, metric)
            points = project(z, metric)
            distances = np.where(fold[:200, None] == fold, np.inf, squared_distances(points[:200], points))
            sixth = np.partition(distances, min(5, len(z) - 1), axis=1)[:, min(5, len(z) - 1)]
            reach = float(np.median(np.minimum(sixth, 4))) + 1e-3
            rows, shares = blends(points, state, folded.rows.units[chosen], len(points), folded.binned.codes[chosen])
            centers, widths = blended(points, rows, shares), np.arange(len(_WIDTHS))
            yield KernelDensities(label, view, metric, centers, state, fold[rows.T], reach, widths, weight)


@dataclass(frozen=True, eq=False)
class KernelDiscriminants(Members):
    """Gaussians with one covariance in a kernel's feature space: a kernel Fisher discriminant, by Nyström's method."""

    labels: tuple[str, ...]
    view: View
    metric: Floats
    landmarks: Table
    slopes: Floats
    """By (fold left out and then none, member, landmark, state)."""
    offsets: Floats
    """By (fold left out and then none, member, 1, state)."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.view.prefix + label for label in self.labels)

    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        place = -1 if without is None else without
        similarity = similarity_to(project(binned.seen_in(self.view), self.metric), self.landmarks)
        return np.asarray(similarity @ self.slopes[place] + self.offsets[place])

    def keeping(self, kept: Mask) -> Self:
        labels = tuple(label for label, keep in zip(self.labels, kept, strict=True) if keep)
        return replace(self, labels=labels, slopes=self.slopes[:, kept], offsets=self.offsets[:, kept])


def fit_kernel_discriminants(folded: FoldedRows) -> Iterator[Members]:
    chosen = folded.sample(int(np.clip(len(folded.fold) // 3, *_DISCRIMINANT_ROWS)))
    views = folded.views if len(chosen) < _MANY_ROWS or folded.states > MOST_STATES else folded.views[-1:]
    for view in views if folded.kernel_rows and folded.states <= _LANDMARKS / 2 else ():
        z = folded.binned[chosen].seen_in(view)
        metric = unit_metric(z, _relevance(z, chosen, folded))
        points = project(z, metric)
        landmarks = landmarks_of(points, chosen, folded)
        for label, scale in (("smooth kernel Gaussian", 0.3**0.5), ("sharp kernel Gaussian", 1.5**0.5)):
            similarity, gram = (similarity_to(scale * side, scale * landmarks) for side in (points, landmarks))
            labels = tuple(label + suffix for suffix in _RIDGES)
            fitted = _discriminants(similarity, gram, chosen, folded)
            yield KernelDiscriminants(labels, view, scale * metric, scale * landmarks, *fitted)


def landmarks_of(points: Table, chosen: Codes, folded: FoldedRows) -> Table:
    """Blends of some of the points, which are those of the chosen rows."""
    behind = chosen.searchsorted(folded.sample(min(_LANDMARKS, folded.kernel_rows)))
    # Blends span less than their rows did, which more of them make up for where trees are weak and time is ample.
    count = min(2 * _LANDMARKS if len(chosen) <= _FEW_ROWS else _LANDMARKS, 3 * len(behind))
    near, case = points[behind], folded.rows.units[chosen[behind]]
    return blended(near, *blends(near, np.zeros_like(behind), case, count, folded.binned.codes[chosen]))


def _discriminants(similarity: Table, gram: Table, chosen: Codes, folded: FoldedRows) -> tuple[Floats, Floats]:
    """The ridge is on the norm in feature space, which among the landmarks' similarities is their Gram matrix."""
    gram, center = gram + 1e-4 * np.eye(similarity.shape[1]), similarity.mean(axis=0)
    centered, membership = similarity - center, np.eye(folded.states)[folded.rows.state[chosen]]
    fold, scaled = folded.fold[chosen], centered
    if folded.rows.weight is not None:
        weight = folded.weight(chosen)[:, None]
        scaled, membership = centered * np.sqrt(weight), membership * weight
    parts = [held.T @ held for held in (scaled[fold == place] for place in range(folded.folds))]
    whole, slopes, offsets = sum(parts), [], []
    for without, part in enumerate([*parts, 0]):
        seen = membership * (fold != without)[:, None]
        counts = seen.sum(axis=0)
        means = centered.T @ seen / (counts + 0.01)
        scatter = whole - part - (means * counts) @ means.T
        factors = (cho_factor(scatter + ridge * gram, check_finite=False) for ridge in _RIDGES.values())
        slopes.append(counts.sum() * np.array([cho_solve(factor, means, check_finite=False) for factor in factors]))
        offsets.append(-(slopes[-1] * (center[:, None] + means / 2)).sum(axis=1, keepdims=True))
    return np.array(slopes), np.array(offsets)


def similarity_to(points: Table, landmarks: Table) -> Table:
    from bayes_decide.models.stack.compiled import similarities

    return similarities(points @ (2 * landmarks.T), np.vecdot(points, points), np.vecdot(landmarks, landmarks))


def _relevance(z: Table, chosen: Codes, folded: FoldedRows) -> Vector:
    return relevance(folded.moments(z, chosen, matrix=False))
