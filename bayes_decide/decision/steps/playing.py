"""Following a solved process: where its best action changes, and what it costs in runs."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit

from bayes_decide.core.bayes import least, log, posterior
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.decision.steps.solver import Solution, drawn

type Reader = Callable[[Codes, np.random.Generator], Table]
"""From true states to the log likelihoods of a reading that is drawn in each, by (obs, state)."""

_NEGLIGIBLE, _MOST_STEPS = 1e-3, 10_000
_HALVINGS = 30


def change_points(solution: Solution, step: int) -> Vector:
    """For two states, the probabilities of the second at which the best action changes."""

    def best(second: Vector) -> Codes:
        return least(solution.expected_loss(np.column_stack([1 - second, second]), step))

    grid = np.union1d(expit(np.linspace(-30, 30, 401)), np.linspace(0, 1, 1001)[1:-1])
    if not len(changes := np.flatnonzero(np.diff(best(grid)))):
        return np.empty(0)
    low, high, before = grid[changes], grid[changes + 1], best(grid[changes])
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_before = best(middle) == before
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    return np.asarray((low + high) / 2)


def played(
    solution: Solution, belief: Table, readers: Sequence[Reader | None], rng: np.random.Generator
) -> tuple[Vector, Table, Mask]:
    """For a run from each belief: its discounted cost, how often it took each action, and whether it ended."""
    state, belief, going = drawn(belief, rng), belief.copy(), np.arange(len(belief))
    cost, taken, worth = np.zeros(len(belief)), np.zeros((len(belief), len(readers))), 1.0
    is_going = np.ones(len(belief), dtype=bool)
    for step in range(solution.horizon or _MOST_STEPS + 1):
        expected = solution.expected_loss(belief[going], step)
        if solution.horizon is None and (worth < _NEGLIGIBLE or step == _MOST_STEPS):
            cost[going] += worth * expected.min(axis=1)
            return cost, taken, ~is_going
        choice = least(expected)
        for place in np.unique(choice).tolist():
            runs, action, reader = going[choice == place], solution.actions[place], readers[place]
            cost[runs] += worth * belief[runs] @ action.cost
            taken[runs, place] += 1
            if action.moves is None:
                is_going[runs] = False
                continue
            state[runs], belief[runs] = drawn(action.moves[state[runs]], rng), belief[runs] @ action.moves
            if reader is not None:
                belief[runs] = posterior(reader(state[runs], rng), log(belief[runs]))
        worth *= solution.discount
        if not len(going := np.flatnonzero(is_going)):
            break
    return cost, taken, np.ones(len(cost), dtype=bool)
