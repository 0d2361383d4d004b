"""Which test to buy next: backward induction over sets of tests, on the values that they might show."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from bayes_decide.core.types import Codes, Floats, Table, Vector

type Tests = frozenset[int]
type Foreseen = Callable[[Tests], tuple[Floats, Codes | None]]
"""What some tests would show: P(state | all that is then known) by (obs, completion, state), and if their results are
few, a code for each completion's. A completion is one set of results that all the tests might have."""

_COMPLETIONS_A_CELL, _MOST_CELLS = 24, 16


def all_sets(tests: Sequence[int]) -> set[Tests]:
    return {frozenset(chosen) for size in range(len(tests) + 1) for chosen in combinations(tests, size)}


def promising_sets(tests: Sequence[int], partner: Codes, in_any_order: int) -> set[Tests]:
    """The sets to look ahead to, of `tests` that are listed best first.

    The first few may come in any order, and the rest after them in turn. Every test also comes alone, and with the
    partner that adds most to it.
    """
    chains = {frozenset(tests[:size]) for size in range(len(tests) + 1)}
    pairs = {frozenset({test, int(partner[test])}.intersection(tests)) for test in tests}
    return all_sets(tests[:in_any_order]) | chains | pairs | {frozenset({test}) for test in tests}


def net_values(
    sets: set[Tests], prices: Vector, weight: Table, costs: Floats, foreseen: Foreseen, is_exact: bool
) -> Table:
    """By (obs, test), what buying it first saves over acting now, after all prices; -inf for a test not in `sets`.

    `weight` is the chance of each completion, by (obs, completion), and `costs` are by (obs, state, action). Every
    action is costed as if all the tests were in, so that two ways which end in the same action differ by prices alone.
    """
    to_come, if_all_known = dict[Tests, Table](), None
    first = np.arange(weight.size).reshape(weight.shape) * costs.shape[2]
    for done in sorted(sets, key=len, reverse=True):
        probability, result = foreseen(done)
        best = (expected := probability @ costs).argmin(axis=2)
        regret = expected - expected.take(first + best)[..., None]
        if_all_known = regret if if_all_known is None else if_all_known
        tests = [test for test in range(len(prices)) if test not in done and done | {test} in sets]
        options = np.array(
            [if_all_known.take(first + best), *(prices[test] + to_come[done | {test}] for test in tests)]
        )
        to_come[done] = options[0]  # to stop
        if done and tests:
            to_come[done] = _chosen(
                options, weight, _by_closeness(regret, best) if result is None else result, is_exact
            )
    values = np.full((len(weight), len(prices)), -np.inf)
    values[:, tests] = np.vecdot(options[0] - options[1:], weight).T
    return values


def _chosen(options: Floats, weight: Table, cell: Codes, is_exact: bool) -> Table:
    """The cost of the option that is best on average in each cell, since the plan cannot tell its completions apart.

    Among sampled completions, to choose with a completion flatters it, and to choose without it does the opposite.
    """
    cell, weighted = cell + (cell.max() + 1) * np.arange(len(weight))[:, None], options * weight
    totals = np.array([np.bincount(cell.ravel(), option.ravel()) for option in weighted])
    choices = [totals.argmin(axis=0)[cell], *([] if is_exact else [(totals[:, cell] - weighted).argmin(axis=0)])]
    return np.asarray(np.take_along_axis(options, np.array(choices), axis=0).mean(axis=0))


def _by_closeness(regret: Floats, best: Codes) -> Codes:
    """Cells of completions that have the same best action, and a like lead over the next best."""
    lead = np.sort(regret, axis=2)[..., 1] if regret.shape[2] > 2 else regret.sum(axis=2)
    key = best + lead / (2 * lead.max(axis=1, keepdims=True) + 1e-300)
    size = max(_COMPLETIONS_A_CELL, key.shape[1] // _MOST_CELLS)
    cell = best.copy()
    for edge in np.sort(key, axis=1)[:, size - 1 : -size : size].T:
        cell += regret.shape[2] * (key > edge[:, None])
    return cell
