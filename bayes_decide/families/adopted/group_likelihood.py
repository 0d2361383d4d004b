"""Leaving out a group that has effects of its own.

No reweighting of the draws can forget such an effect, as it was fitted to that group alone. The shared parameters can
forget the group, by weights from its likelihood with the effect integrated out.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Floats, Table
from bayes_decide.data.training import Training
from bayes_decide.families.queries.monte_carlo import BLOCK_CELLS

type Scorer = Callable[[Table], Floats]
"""From rows to log P(code) by (draw, obs, code)."""

_MOST_EFFECTS = 200
_ENOUGH_EFFECTS = 20
"""The effective number that every integral should have, at the median draw."""


def marginal_likelihood(fresh: Iterator[Scorer], rows: Training, code: Codes, columns: Codes, draws: int) -> Table:
    """The log likelihood of the rows' codes by (draw, group), averaged over `fresh` effects of these columns."""
    part = _linked(rows.x[:, columns])
    membership, blocks = _membership(part), row_blocks(len(part), BLOCK_CELLS // (draws * len(rows.states)))
    total = squares = np.full((draws, membership.shape[1]), -np.inf)
    tried = 0
    for scorer in itertools.islice(fresh, _MOST_EFFECTS):
        by_part = sum(_at_codes(scorer(rows.x[block]), code[block]) @ membership[block] for block in blocks)
        total, squares, tried = np.logaddexp(total, by_part), np.logaddexp(squares, 2 * by_part), tried + 1
        if np.median(2 * total - squares, axis=0).min() > np.log(_ENOUGH_EFFECTS):
            break
    group = rows.units[np.unique(part, return_index=True)[1]]
    return np.asarray((total - np.log(tried)) @ _membership(group))


def _at_codes(table: Floats, code: Codes) -> Table:
    return table[:, np.arange(len(code)), code]


def _linked(levels: Table) -> Codes:
    """Sets of rows that share no level with one another. Each is integrated apart, which takes far fewer effects."""
    links = sparse.hstack([_membership(np.unique(column, return_inverse=True)[1]) for column in levels.T])
    graph = sparse.block_array([[None, links], [links.T, None]])
    return np.asarray(connected_components(graph, directed=False)[1][: len(levels)], dtype=np.intp)


def _membership(codes: Codes) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
