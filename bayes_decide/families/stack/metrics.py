"""Distances between rows. A metric is a matrix, or a weight for each column."""

import numpy as np

from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.data.moments import Moments


def squared_distances(points: Table, centers: Table) -> Table:
    distances: Table = points @ (-2 * centers.T)
    distances += np.einsum("ij,ij->i", points, points)[:, None]
    distances += np.einsum("ij,ij->i", centers, centers)
    return np.maximum(distances, 0, out=distances)


def project(z: Table, metric: Floats) -> Table:
    return z @ metric if metric.ndim == 2 else z * metric


def unit_metric(z: Table, metric: Floats) -> Floats:
    """The metric, scaled so that the rows' total variance is one."""
    return metric / (np.sqrt(project(z, metric).var(axis=0).sum()) or 1.0)


def relevance(moments: Moments) -> Vector:
    """A weight for each column that grows with the variance that the states explain, beyond what chance would."""
    total, (states, width) = moments.total(), moments.mean.shape
    explained = 1 - moments.squares.sum(axis=0) / np.maximum(total.squares[0], 1e-300)
    chance = (states - 1 + 2 * np.log(width)) / total.count.max()
    return np.asarray((np.maximum(explained - chance, 0) + 0.005) ** 0.25)
