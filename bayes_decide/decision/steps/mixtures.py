"""Writing a belief as a mixture of known ones.

The least expected loss is concave in the belief. So the same mixture of lower bounds on it is a lower bound too.
"""

import numpy as np
from scipy.sparse import csr_array

from bayes_decide.core.blocks import in_parallel, row_blocks
from bayes_decide.core.types import Codes, Table, Vector


def mixtures(belief: Table, points: Table, values: Vector) -> csr_array:
    """By (obs, point), the weights that make the mean of the values high. The first points are the certainties."""
    states = points.shape[1]
    if len(points) == states:
        return csr_array(belief)
    if states == 2:
        ordered, first = np.unique(points[:, 1], return_index=True)
        right = ordered.searchsorted(belief[:, 1]).clip(1, len(ordered) - 1)
        share = (belief[:, 1] - ordered[right - 1]) / np.diff(ordered)[right - 1]
        return weight_matrix(first[right[:, None] - [1, 0]], np.column_stack([1 - share, share]), len(points))
    from bayes_decide.decision.steps.compiled import best_mixtures

    belief, excess = np.ascontiguousarray(belief), values - points @ values[:states]
    parts = in_parallel(lambda rows: best_mixtures(belief[rows], points, excess), row_blocks(len(belief), 512))
    chosen, weights = map(np.concatenate, zip(*parts, strict=True))
    return weight_matrix(chosen, weights / weights.sum(axis=1, keepdims=True), len(points))


def weight_matrix(point: Codes, weight: Table, points: int) -> csr_array:
    """From the points that each row has, and their weights, both by (obs, part)."""
    starts = np.arange(len(weight) + 1) * weight.shape[1]
    return csr_array((weight.ravel(), np.broadcast_to(point, weight.shape).ravel(), starts), (len(weight), points))
