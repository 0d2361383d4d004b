"""The one loop of the solver that NumPy cannot run quickly: very many small linear programs."""

import numpy as np

from bayes_decide.core.compiled import kernel
from bayes_decide.core.types import Codes, Table, Vector

_SHORTLIST = 24
_LEAST_PIVOT = 1e-7


@kernel
def best_mixtures(belief: Table, points: Table, excess: Vector) -> tuple[Codes, Table]:
    """For each belief, the points and the weights of the mixture that equals it and has the most `excess`.

    This is the simplex method, from the certainties, which are the first points and have no excess. Every step is a
    valid mixture, so to stop early only loosens the bound.
    """
    states, by_state, enough = belief.shape[1], np.ascontiguousarray(points.T), 1e-6 * excess.max()
    chosen, weights = np.empty(belief.shape, np.intp), belief.copy()
    gain, shortlist = np.empty(len(points)), np.empty(min(_SHORTLIST, len(points)), np.intp)
    for row in range(len(belief)):
        chosen[row], inverse, prices, allowed = np.arange(states), np.eye(states), np.zeros(states), excess.copy()
        for absent in np.flatnonzero(belief[row] == 0):
            allowed[by_state[absent] > 0] = -np.inf
        for _ in range(12 + states):
            gain[:] = allowed
            for state in range(states):
                price, shares = prices[state], by_state[state]
                for point in range(len(gain)):
                    gain[point] -= price * shares[point]
            # To price every point is the slow part, so the best of each stride then take several steps.
            for place in range(len(shortlist)):
                shortlist[place] = place + len(shortlist) * gain[place :: len(shortlist)].argmax()
            if not _pivoted(points, allowed, shortlist, enough, inverse, prices, chosen[row], weights[row]):
                break
    return chosen, weights


@kernel
def _pivoted(
    points: Table,
    excess: Vector,
    shortlist: Codes,
    enough: float,
    inverse: Table,
    prices: Vector,
    chosen: Codes,
    weights: Vector,
) -> int:
    """Bring in points while any gains enough, updating the last four arguments. Gives the number of steps."""
    states, direction = len(prices), np.empty(len(prices))
    for step in range(states):
        entering, most = -1, enough
        for point in shortlist:
            gain = excess[point]
            for state in range(states):
                gain -= prices[state] * points[point, state]
            if gain > most:
                entering, most = point, gain
        if entering < 0:
            return step
        leaving, share = -1, np.inf
        for place in range(states):
            along = 0.0
            for state in range(states):
                along += inverse[place, state] * points[entering, state]
            direction[place] = along
            if along > 1e-13 and weights[place] < share * along:
                leaving, share = place, weights[place] / along
        if leaving < 0 or direction[leaving] < _LEAST_PIVOT:  # a step on so small a pivot would lose all precision
            excess[entering] = -np.inf
            continue
        for state in range(states):
            inverse[leaving, state] /= direction[leaving]
            prices[state] += most * inverse[leaving, state]
        for place in range(states):
            if place != leaving:
                weights[place] = max(weights[place] - share * direction[place], 0.0)
                for state in range(states):
                    inverse[place, state] -= direction[place] * inverse[leaving, state]
        chosen[leaving], weights[leaving] = entering, share
    return states
