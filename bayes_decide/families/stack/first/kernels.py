"""The stack's members that work on distances between rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.families.gaussian.conjugate import Prior
from bayes_decide.families.stack.first.gaussians import KAPPA, GaussianMembers
from bayes_decide.families.stack.first.members import MemberRows, Members, moments_by_fold
from bayes_decide.families.stack.members import project, squared_distances, unit_metric
from bayes_decide.families.stack.reference import Held

_LANDMARKS = 250


def fit_kernel_densities(rows: MemberRows) -> Iterator[Members]:
    """In each of three metrics, which with one column are all the same."""
    width, centers = len(rows.view.center), rows.first(rows.kernel_rows)
    metrics = {"equal columns": np.ones(width), "relevant columns": rows.relevance}
    if rows.view.normal is not None:
        metrics["whitened"] = rows.view.normal.whitener[0].T
    for label, metric in metrics.items() if width > 1 else [("one column", rows.relevance)]:
        yield KernelDensityMembers.fit(label, rows.z[centers], rows.held[centers], metric)


def fit_kernel_discriminants(rows: MemberRows) -> Iterator[Members]:
    for label, sharpness in (("smooth kernel Gaussian", 0.3), ("sharp kernel Gaussian", 1.5)):
        yield KernelDiscriminantMembers.fit(label, rows.z, rows.held, rows.relevance, rows.first(_LANDMARKS), sharpness)


@dataclass(frozen=True, eq=False)
class KernelDensityMembers(Members):
    """Gaussian kernel densities at three bandwidths that all the states share, from one table of distances."""

    label: str
    metric: Floats
    centers: Table
    held: Held
    reach: float
    """The typical squared distance to the sixth nearest row."""

    @classmethod
    def fit(cls, label: str, z: Table, held: Held, metric: Floats) -> Self:
        metric = unit_metric(z, metric)
        bank = cls(label, metric, project(z, metric), held, 1.0)
        probes = np.flatnonzero(held.rank % (1 + len(z) // 300) == 0)
        distances = bank._distances(z[probes], held[probes])
        sixth = np.partition(distances, min(5, len(z) - 1), axis=1)[:, min(5, len(z) - 1)]
        return replace(bank, reach=float(np.median(np.minimum(sixth, 4))) + 1e-3)

    @property
    def names(self) -> list[str]:
        return [f"{width} kernels, {self.label}" for width in ("wide", "medium", "narrow")]

    def _distances(self, z: Table, held: Held | None) -> Table:
        distances = squared_distances(project(z, self.metric), self.centers)
        if held is not None:
            distances[self._excluded(held)] = np.inf
        return distances

    def _excluded(self, held: Held) -> Mask:
        if held.fold is not None:
            return np.asarray(held.fold[:, None] == self.held.fold)
        states = self.held.state.max() + 1
        return np.asarray((held.rank * states + held.state)[:, None] == self.held.rank * states + self.held.state)

    def scores(self, z: Table, held: Held | None) -> Floats:
        membership, values = np.eye(self.held.state.max() + 1)[self.held.state], self._distances(z, held)
        counts = membership.sum(axis=0) if held is None else np.isfinite(values) @ membership
        values -= np.minimum(values.min(axis=1, keepdims=True), 1e300)
        values *= -1 / self.reach
        np.exp(np.maximum(values, -40, out=values), out=values)  # the floor keeps denormal numbers out of the powers
        tables = [values @ membership]
        for _ in range(2):  # each fourth power halves the bandwidth
            np.square(np.square(values, out=values), out=values)
            tables.append(values @ membership)
        return np.log(np.array(tables) / np.maximum(counts, 1) + 1e-15)


@dataclass(frozen=True, eq=False)
class KernelDiscriminantMembers(Members):
    """Gaussians with one covariance in a kernel's feature space: a kernel Fisher discriminant, by Nyström's method."""

    label: str
    metric: Floats
    landmarks: Table
    sharpness: float
    whitener: Table
    center: Vector
    gaussians: GaussianMembers | None = None

    @classmethod
    def fit(cls, label: str, z: Table, held: Held, metric: Floats, landmarks: Codes, sharpness: float) -> Self:
        metric = unit_metric(z, metric)
        points = project(z[landmarks], metric)
        gram = np.exp(-sharpness * squared_distances(points, points)) + 1e-4 * np.eye(len(points))
        bare = cls(label, metric, points, sharpness, np.linalg.inv(np.linalg.cholesky(gram)).T, np.zeros(len(points)))
        features = bare._features(z)
        center = features.mean(axis=0)
        folds = moments_by_fold(features - center, held, int(held.state.max()) + 1)
        priors = tuple(Prior(0 * center, KAPPA, len(center) + 2, ridge * np.eye(len(center))) for ridge in (0.03, 1))
        labels = (label, f"{label}, ridge")
        gaussians = GaussianMembers(labels, ("shared", "shared"), priors, tuple(folds), int(held.rank.max()) + 1)
        return replace(bare, center=center, gaussians=gaussians)

    def _features(self, z: Table) -> Table:
        similarity = np.exp(
            np.maximum(-self.sharpness * squared_distances(project(z, self.metric), self.landmarks), -100)
        )
        return similarity @ self.whitener - self.center

    @property
    def names(self) -> list[str]:
        assert self.gaussians is not None
        return self.gaussians.names

    def scores(self, z: Table, held: Held | None) -> Floats:
        assert self.gaussians is not None
        return self.gaussians.scores(self._features(z), held)
