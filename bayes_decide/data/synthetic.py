"""Made-up rows that are distributed as the training rows are, for a file that is to hold none of those."""

from dataclasses import replace

import numpy as np

from bayes_decide.core.rows import by_weight, rows_by_code
from bayes_decide.core.types import Codes, Table
from bayes_decide.data.copies import copy_groups
from bayes_decide.data.masking import blurred, small_clusters, swapped
from bayes_decide.data.ranks import Ranks
from bayes_decide.data.training import Training

_MOST_ROWS, _MOST_CELLS, _FEWEST_A_STATE = 10_000, 1_000_000, 100
_DRAWS_A_WEIGHTED_ROW = 4
"""With fewer, drawing the rows by their weights would add an error of its own."""
_SWAPPING_ROWS, _MOST_CLUSTERED_COLUMNS = 10, 50


def synthetic_rows(rows: Training) -> Training:
    """Each column keeps its distribution in each state, and the columns go together roughly as they did.

    The weights restore the number of rows in each state.
    """
    bare = replace(rows, groups=None, weight=None, statistics=None, weights_are_counts=False, unlabeled=None)
    if rows.unlabeled is not None:
        alike = np.zeros(len(rows.unlabeled), dtype=np.intp)
        bare = replace(bare, unlabeled=_made_up(replace(bare, x=rows.unlabeled, state=alike))[0])
    x, state = _made_up(rows)
    weight = rows.all_counts[state] / np.bincount(state)[state]
    return replace(bare, x=x, state=state, weight=None if (weight == 1).all() else weight)


def cases_of(rows: Training) -> Codes:
    """Whose values each row has. Copies are one case's, even where they were fitted as separate."""
    copies = copy_groups(rows.x, rows.state) if rows.groups is None else None
    return rows.units if copies is None else copies


def _made_up(rows: Training) -> tuple[Table, Codes]:
    if not len(rows.x):
        return rows.x, rows.state
    most, rng = min(_MOST_ROWS, _MOST_CELLS // rows.x.shape[1]), np.random.default_rng(rows.seed)
    by_state, chosen = [rng.permutation(own) for own in rows_by_code(rows.state) if len(own)], []
    for own in by_state:
        size = min(
            len(own) * (1 if rows.weight is None else _DRAWS_A_WEIGHTED_ROW),
            max(most // len(by_state), _FEWEST_A_STATE),
        )
        chosen.append(own[by_weight(rows.row_weight[own], size)])
    x, state, unit = (part[np.concatenate(chosen)] for part in (rows.x, rows.state, cases_of(rows)))
    ranks = Ranks.of(x[:, :_MOST_CLUSTERED_COLUMNS], np.zeros(x.shape[1], dtype=bool))
    cluster = small_clusters(np.nan_to_num(ranks.place.T, nan=-0.5), state, _SWAPPING_ROWS, unit)
    secret = x.copy()
    for column in rows.numeric:
        x[:, column] = blurred(x[:, column], unit)
    order = np.argsort(cluster, kind="stable")
    return swapped(x, cluster, secret)[order], state[order]
