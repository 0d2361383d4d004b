"""The members of the stack. Each gives log likelihoods up to a constant in each row, by (member, obs, state)."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_decide.core.bayes import log_posterior, log_sum_exp
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.families.bins import Bins
from bayes_decide.families.ellipsoids import Ellipsoids
from bayes_decide.families.gaussian.conjugate import Form, Posterior, Prior
from bayes_decide.families.gaussian.downdate import downdated, posterior_without
from bayes_decide.families.gaussian.predictive import student_t
from bayes_decide.families.gaussian.priors import shrinkage_prior
from bayes_decide.families.gaussian.variances import Axes
from bayes_decide.families.moments import Moments
from bayes_decide.families.stack.sample import GROUP_FOLDS, Held
from bayes_decide.families.training import Training

_BINS = (3, 5, 8)
_KAPPA = 0.01


class Members(ABC):
    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def scores(self, z: Table, held: Held | None) -> Floats:
        """`held` says which training rows these are, if they are to be left out."""


def moments_by_fold(z: Table, held: Held, states: int, matrix: bool = True) -> list[Moments]:
    """One for each fold, or with no groups one in all."""
    if held.fold is None:
        return [Moments.of(z, held.state, states, matrix=matrix)]
    return [
        Moments.of(z[held.fold == f], held.state[held.fold == f], states, matrix=matrix) for f in range(GROUP_FOLDS)
    ]


@dataclass(frozen=True, eq=False)
class Gaussians(Members):
    """Student-t predictives under several priors, from one set of moments."""

    labels: tuple[str, ...]
    forms: tuple[Form, ...]
    priors: tuple[Prior, ...]
    folds: tuple[Moments, ...]
    quota: int
    """The moments hold each state's rows up to this rank."""

    @classmethod
    def panel(cls, folds: list[Moments], quota: int) -> Self:
        """From pooled to separate covariances, and from full to spherical ones."""
        moments = sum(folds[1:], folds[0])
        if not moments.is_matrix:
            return cls(
                ("independent columns",), ("diagonal",), (shrinkage_prior(moments, "diagonal"),), tuple(folds), quota
            )
        rows, variance = float(moments.count.sum()), moments.pooled_variance()
        each, sphere = rows / len(moments.mean), variance.mean() * np.eye(len(variance))
        pooled = (moments.scatter.sum(axis=0) + 0.03 * rows * np.diag(variance)) / (1.03 * rows)
        members: dict[str, tuple[Form, Prior]] = {
            "shared covariance": ("shared", shrinkage_prior(moments, "shared")),
            "shared covariance, ridge": ("shared", _towards(sphere, 0.3 * rows)),
            "own covariance": ("full", shrinkage_prior(moments, "full")),
            "own covariance, lightly pooled": ("full", _towards(pooled, 0.3 * each, 1.03 * rows)),
            "own covariance, heavily pooled": ("full", _towards(pooled, 3 * each, 1.03 * rows)),
            "own covariance, ridge": ("full", _towards(sphere, 0.5 * each)),
        }
        forms, priors = zip(*members.values(), strict=True)
        return cls(tuple(members), forms, priors, tuple(folds), quota)

    @property
    def names(self) -> list[str]:
        return list(self.labels)

    @cached_property
    def _moments(self) -> Moments:
        return sum(self.folds[1:], self.folds[0])

    @cached_property
    def _fits(self) -> list[tuple[Posterior, Ellipsoids | Axes]]:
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
    return Prior(np.zeros(len(target)), _KAPPA, strength + len(target) + 1, strength * target, strength / pooled_rows)


def relevance(moments: Moments) -> Vector:
    """A weight for each column that grows with the variance that the states explain, beyond what chance would."""
    total, (states, width) = moments.total(), moments.mean.shape
    explained = 1 - moments.squares.sum(axis=0) / np.maximum(total.squares[0], 1e-300)
    chance = (states - 1 + 2 * np.log(width)) / total.count.max()
    return np.asarray((np.maximum(explained - chance, 0) + 0.005) ** 0.25)


def squared_distances(u: Table, centers: Table) -> Table:
    distances: Table = u @ (-2 * centers.T)
    distances += np.einsum("ij,ij->i", u, u)[:, None]
    distances += np.einsum("ij,ij->i", centers, centers)
    return np.maximum(distances, 0, out=distances)


def project(z: Table, metric: Floats) -> Table:
    """`metric` is a matrix, or a weight for each column."""
    return z @ metric if metric.ndim == 2 else z * metric


def unit_metric(z: Table, metric: Floats) -> Floats:
    """The metric, scaled so that the rows' total variance is one."""
    return metric / (np.sqrt(project(z, metric).var(axis=0).sum()) or 1.0)


@dataclass(frozen=True, eq=False)
class KernelBank(Members):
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
        some = np.flatnonzero(held.rank % (1 + len(z) // 300) == 0)
        distances = bank._distances(z[some], held[some])
        sixth = np.partition(distances, min(5, len(z) - 1), axis=1)[:, min(5, len(z) - 1)]
        return replace(bank, reach=float(np.median(np.minimum(sixth, 4))) + 1e-3)

    @property
    def names(self) -> list[str]:
        return [f"{width} kernels, {self.label}" for width in ("wide", "medium", "narrow")]

    def _distances(self, z: Table, held: Held | None) -> Table:
        distances = squared_distances(project(z, self.metric), self.centers)
        if held is not None:
            distances[self._own(held)] = np.inf
        return distances

    def _own(self, held: Held) -> Mask:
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
class KernelGaussians(Members):
    """Gaussians with one covariance in a kernel's feature space: a kernel Fisher discriminant, by Nyström's method."""

    label: str
    metric: Floats
    landmarks: Table
    sharpness: float
    whitener: Table
    center: Vector
    gaussians: Gaussians | None = None

    @classmethod
    def fit(cls, label: str, z: Table, held: Held, metric: Floats, landmarks: Codes, sharpness: float) -> Self:
        metric = unit_metric(z, metric)
        points = project(z[landmarks], metric)
        gram = np.exp(-sharpness * squared_distances(points, points)) + 1e-4 * np.eye(len(points))
        bare = cls(label, metric, points, sharpness, np.linalg.inv(np.linalg.cholesky(gram)).T, np.zeros(len(points)))
        features = bare._features(z)
        center = features.mean(axis=0)
        folds = moments_by_fold(features - center, held, int(held.state.max()) + 1)
        priors = tuple(Prior(0 * center, _KAPPA, len(center) + 2, ridge * np.eye(len(center))) for ridge in (0.03, 1))
        labels = (label, f"{label}, ridge")
        gaussians = Gaussians(labels, ("shared", "shared"), priors, tuple(folds), int(held.rank.max()) + 1)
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


@dataclass(frozen=True, eq=False)
class Columns(Members):
    """One member for each column: its categories' counts, or the mean of three equal-count histograms."""

    labels: tuple[str, ...]
    bins: tuple[tuple[Bins, ...], ...]
    """Empty for a categorical column."""
    counts: tuple[tuple[Floats, ...], ...]
    """For each column and histogram, by (fold, bin, state)."""

    @classmethod
    def fit(cls, rows: Training, held: Held, sample: Table) -> Self:
        bins = tuple(
            () if levels else tuple(Bins.over(column, count, "count") for count in _BINS)
            for column, levels in zip(sample.T, rows.levels, strict=True)
        )
        fold, counts = np.zeros_like(held.state) if held.fold is None else held.fold, []
        for column, own, levels in zip(rows.x.T, bins, rows.levels, strict=True):
            seen, tables = ~np.isnan(column), []
            for place, size in _places(column[seen], own, len(levels or ())):
                shape = (int(fold.max()) + 1, size, len(rows.states))
                cell = np.ravel_multi_index((fold[seen], place, held.state[seen]), shape)
                tables.append(np.bincount(cell, minlength=math.prod(shape)).reshape(shape).astype(np.float64))
            counts.append(tuple(tables))
        return cls(tuple(f"histogram of {name!r}" for name in rows.features), bins, tuple(counts))

    @property
    def names(self) -> list[str]:
        return list(self.labels)

    def scores(self, z: Table, held: Held | None) -> Floats:
        states = self.counts[0][0].shape[-1]
        tables = np.zeros((z.shape[1], len(z), states))
        for table, column, bins, counts in zip(tables, z.T, self.bins, self.counts, strict=True):
            seen = np.flatnonzero(~np.isnan(column))
            places = _places(column[seen], bins, counts[0].shape[1])
            each = [
                _log_shares(own, place, held and held[seen]) for own, (place, _) in zip(counts, places, strict=True)
            ]
            table[seen] = log_sum_exp(np.array(each), axis=0)
        return tables


def _places(values: Vector, bins: tuple[Bins, ...], levels: int) -> list[tuple[Codes, int]]:
    """For each histogram, the values' bins and the number of bins. The tails join the outer bins."""
    return [(own.place(values).clip(1, own.size - 2) - 1, own.size - 2) for own in bins] or [
        (values.astype(np.intp), levels)
    ]


def _log_shares(counts: Floats, place: Codes, held: Held | None) -> Table:
    """The predictive of each row's bin, normalized over the states. The prior leans towards the pooled counts."""
    total = counts.sum(axis=0)
    alike, beside = total[place], np.broadcast_to(total.sum(axis=0), (len(place), total.shape[1]))
    if held is not None and held.fold is not None:
        alike, beside = alike - counts[held.fold, place], beside - counts.sum(axis=1)[held.fold]
    elif held is not None:
        own = np.eye(total.shape[1])[held.state]
        alike, beside = alike - own, beside - own
    pooled = (alike.sum(axis=1, keepdims=True) + 1) / (beside.sum(axis=1, keepdims=True) + len(total))
    return log_posterior(np.log((alike + len(total) * pooled) / (beside + len(total))), np.zeros(total.shape[1]))
