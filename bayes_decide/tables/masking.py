"""Values that stand in for rows without being any row: blends of near rows, swapped cells, and synthetic rows.

These are microaggregation and data swapping, from statistical disclosure control. Each random choice follows from a
`secret`, such as the rows themselves, so that it can be repeated with them and cannot be undone without.
"""

import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_decide.core.design import redesigned
from bayes_decide.core.rows import by_weight, ranks_within, rows_by_code
from bayes_decide.core.types import Array, Codes, Mask, Table, Vector
from bayes_decide.tables.similarity import Ranks, copy_groups
from bayes_decide.tables.training import Training

FEWEST_ROWS = 3
"""A value that this many rows have, or have gone into, is no one row's."""
_NEIGHBORS = 6
_FEWEST_CASES = 20
"""Fewer groups than this are sites or the like, whose rows are different cases."""
_MOST_ROWS, _MOST_CELLS, _FEWEST_A_STATE = 10_000, 1_000_000, 100
_DRAWS_A_WEIGHTED_ROW = 4
"""With fewer, drawing the rows by their weights would add an error of its own."""
_SWAPPING_ROWS, _MOST_CLUSTERED_COLUMNS = 10, 50


def small_clusters(points: Table, part: Codes, size: int, case: Codes) -> Codes:
    """Each row's set of near rows within its part, of `size` to twice that, or the whole part if it has fewer.

    Sets are halved along their longest axis until they are that small, or until a half would be mostly one case's.
    """
    cluster = np.unique(part, return_inverse=True)[1]
    may_split, has_cases = np.ones(len(part), dtype=bool), _FEWEST_CASES <= len(np.unique(case)) < len(case)
    while (splits := may_split & ((rows := np.bincount(cluster)) >= 2 * size)[cluster]).any():
        centered = points - cluster_means(points, cluster)[cluster]
        length = np.einsum("ij,ij->i", centered, centered).astype(np.float32)
        axis = centered[np.lexsort((length, cluster))[rows.cumsum() - 1]]
        axis = cluster_means(centered * np.vecdot(centered, axis[cluster])[:, None], cluster)
        place = ranks_within(cluster, np.vecdot(centered, axis[cluster]).astype(np.float32))
        halves = 2 * cluster + (splits & (place >= (rows // (2 * size) * size)[cluster]))
        if has_cases:
            is_exposed = _is_mostly_one_case(halves, case) & ~_is_mostly_one_case(cluster, case)
            may_split &= ~np.isin(cluster, cluster[is_exposed])
        cluster = np.unique(np.where(may_split, halves, 2 * cluster), return_inverse=True)[1]
    return cluster


def _is_mostly_one_case(cluster: Codes, case: Codes) -> Mask:
    pair = np.unique(cluster * (case.max() + 1) + case, return_inverse=True)[1]
    return np.isin(cluster, cluster[2 * np.bincount(pair)[pair] > np.bincount(cluster)[cluster]])


def cluster_means(points: Table, cluster: Codes) -> Table:
    share = 1 / np.bincount(cluster)[cluster]
    return np.asarray(sparse.csr_array((share, (cluster, np.arange(len(cluster))))) @ points)


def blends(points: Table, part: Codes, case: Codes, count: int, secret: Array) -> tuple[Codes, Table]:
    """The rows and the shares of `count` blends, each of one row with two of its nearest in the same part.

    Its copies and the rows of its own case would hide nothing, so they serve only where there are no others.
    """
    from scipy.spatial.distance import cdist

    rng, base = keyed_generator(secret), np.resize(np.arange(len(points)), count)
    distances, is_beside = cdist(points[base], points).astype(np.float32), part[base, None] == part
    is_other = is_beside & (distances > 0) & (case[base, None] != case)
    is_used = np.where(is_other.any(axis=1, keepdims=True), is_other, is_beside)
    distances[~is_used] = np.inf
    distances[np.arange(count), base], is_used[np.arange(count), base] = -1, False
    others = is_used.sum(axis=1, keepdims=True).clip(0, _NEIGHBORS)
    first = rng.integers(others.clip(1))
    ranks = 1 + np.hstack([first, (first + rng.integers(1, others.clip(2))) % others.clip(1)])
    near = np.take_along_axis(np.argsort(distances, axis=1, kind="stable"), np.minimum(ranks, others), axis=1)
    shares = rng.uniform(0.2, 0.3, (count, 2))
    return np.column_stack([base, near]), np.column_stack([1 - shares.sum(axis=1), shares])


def blended(points: Table, rows: Codes, shares: Table) -> Table:
    return np.asarray(np.einsum("ij,ijk->ik", shares, points[rows]))


def swapped[Cells: Array](cells: Cells, cluster: Codes, secret: Array) -> Cells:
    """Each column shuffled within each cluster."""
    rng = keyed_generator(secret)
    result, slots = cells.copy(), np.argsort(cluster, kind="stable")
    for column in range(cells.shape[1]):
        result[slots, column] = cells[np.argsort(cluster + rng.random(len(cluster))), column]
    return result


def is_rare(values: Array, case: Codes) -> Mask:
    """Whether each row's value belongs to so few cases that it could identify one. A case's repeats count once."""
    code, distinct = pd.factorize(values, use_na_sentinel=False)
    size = max(len(distinct), 1)
    return np.asarray(np.bincount(pd.unique(case * size + code) % size)[code] < FEWEST_ROWS)


def blurred(values: Vector, case: Codes) -> Vector:
    """The column with each rare value moved onto a line through the means of such values, three at a time."""
    seen = ~np.isnan(values)
    distinct, code = np.unique(values[seen], return_inverse=True)
    rare, moved = np.unique(code[is_rare(code, case[seen])]), distinct.copy()
    if len(rare) >= FEWEST_ROWS:
        place = np.arange(len(rare))
        run = np.minimum(place // FEWEST_ROWS, len(rare) // FEWEST_ROWS - 1)
        middles, means = (np.bincount(run, of) / np.bincount(run) for of in (place, distinct[rare]))
        moved[rare] = np.interp(place, middles, means)
    elif len(common := np.delete(distinct, rare)):
        moved[rare] = common[np.abs(distinct[rare, None] - common).argmin(axis=1)]
    elif len(rare):
        moved[rare] = distinct.mean()
    result = values.copy()
    result[seen] = (moved.round() if (distinct % 1 == 0).all() else moved)[code]
    return result


def keyed_generator(secret: Array) -> np.random.Generator:
    return np.random.default_rng(list(hashlib.sha256(np.ascontiguousarray(secret)).digest()))


def synthetic_rows(rows: Training) -> Training:
    """Made-up rows for a file that is to hold no real ones. The weights restore the number of rows in each state.

    Each column keeps its distribution in each state, and the columns go together roughly as they did.
    """
    bare = redesigned(
        replace(rows, statistics=None, unlabeled=None, amount=None, censored=None, log=None),
        groups=None,
        weights=None,
        are_counts=False,
    )
    if rows.unlabeled is not None:
        alike = np.zeros(len(rows.unlabeled), dtype=np.intp)
        bare = replace(bare, unlabeled=_made_up(replace(bare, x=rows.unlabeled, state=alike))[0])
    x, state = _made_up(rows)
    weight = rows.all_counts[state] / np.bincount(state)[state]
    return redesigned(replace(bare, x=x, state=state), weights=None if (weight == 1).all() else weight)


def cases_of(rows: Training) -> Codes:
    """The case that each row belongs to. Copies are one case, even where they were fitted as separate."""
    copies = copy_groups(rows.x, rows.state) if rows.groups is None else None
    return rows.units if copies is None else copies


def _made_up(rows: Training) -> tuple[Table, Codes]:
    if not len(rows.x):
        return rows.x, rows.state
    most, rng = min(_MOST_ROWS, _MOST_CELLS // rows.x.shape[1]), np.random.default_rng(rows.seed)
    by_state, chosen = [rng.permutation(of_state) for of_state in rows_by_code(rows.state) if len(of_state)], []
    for of_state in by_state:
        size = min(
            len(of_state) * (1 if rows.weight is None else _DRAWS_A_WEIGHTED_ROW),
            max(most // len(by_state), _FEWEST_A_STATE),
        )
        chosen.append(of_state[by_weight(rows.row_weight[of_state], size)])
    x, state, unit = (part[np.concatenate(chosen)] for part in (rows.x, rows.state, cases_of(rows)))
    ranks = Ranks.of(x[:, :_MOST_CLUSTERED_COLUMNS], np.zeros(x.shape[1], dtype=bool))
    cluster = small_clusters(np.nan_to_num(ranks.place.T, nan=-0.5), state, _SWAPPING_ROWS, unit)
    secret = x.copy()
    for column in rows.numeric:
        x[:, column] = blurred(x[:, column], unit)
    order = np.argsort(cluster, kind="stable")
    return swapped(x, cluster, secret)[order], state[order]
