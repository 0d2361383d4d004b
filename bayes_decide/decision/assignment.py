"""The cheapest assignment of rows to actions, some of which have limited room.

Prices that nearly clear the limits settle most rows. A linear program assigns those near a tie, and its
duals are checked against every other row, so the result is the optimum and not an approximation.
Rows that tie share their places, so that the order of the rows favors none.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from bayes_decide.core.bayes import TIE, least
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.decision.rule import certain

_FIRST_SCREEN = 1500
_PRICE_ROUNDS = 40
_SLACK = 1e-9
_WIDEST = 1e6
"""The largest cost that the linear program is shown, in multiples of a typical one."""


def assign(cost: Table, room: Codes, rng: np.random.Generator | None = None) -> Table:
    """Each row's chance of each action. Tied rows share their places evenly, or with `rng` draw lots for whole ones.

    `room` is the most rows for each action, and must add up to at least the rows.
    """
    action = least(cost)
    if (np.bincount(action, minlength=len(room)) <= room).all():
        return certain(action, len(room))
    cost = np.asfortranarray(cost - cost.min(axis=1, keepdims=True))
    if np.count_nonzero(room < len(cost)) == 1:
        return _assign_one_limit(cost, room, rng)
    return _assign_several_limits(rounded(cost), room, rng)


def _assign_several_limits(cost: Table, room: Codes, rng: np.random.Generator | None) -> Table:
    price, size = _rough_prices(cost, room), _FIRST_SCREEN
    action = (cost + price).argmin(axis=1)
    margin = np.diff(np.partition(cost + price, 1, axis=1)[:, :2], axis=1)[:, 0]
    free = np.zeros(len(cost), dtype=bool)
    while True:
        # The `size` rows nearest a tie go to the linear program. More are added until its prices suit the rest too.
        last = min(size, len(cost)) - 1
        free |= margin <= np.partition(margin, last)[last]
        solved = _transport(cost[free], room - np.bincount(action[~free], minlength=len(room)))
        if solved is not None:
            chosen, kind, price, tolerance = solved
            priced = cost + price
            regret = priced[np.arange(len(cost)), action] - priced.min(axis=1)
            if not (regret[~free] > tolerance).any():
                chances = certain(action, len(room))
                chances[free] = shared(certain(chosen, len(room)), kind, rng)
                return chances
        size *= 3


def shadow_prices(cost: Table, action: Codes, room: Codes) -> Vector:
    """What one more place in each action would save: the best chain of moves that starts by filling it."""
    gain = np.full((len(room), len(room)), -np.inf)
    for source in np.unique(action):
        rows = cost[action == source]
        gain[source] = (rows[:, [source]] - rows).max(axis=0)
    price = np.zeros(len(room))
    for _ in room:
        price = np.maximum(price, (gain + price[:, None]).max(axis=0))
    return np.where(np.bincount(action, minlength=len(room)) < room, 0.0, price)


def _assign_one_limit(cost: Table, room: Codes, rng: np.random.Generator | None) -> Table:
    """The places go to the rows that save most by them."""
    limited = int(room.argmin())
    others = np.where(np.arange(len(room)) == limited, np.inf, cost)
    extra_cost = cost[:, limited] - others.min(axis=1)
    cut = np.partition(extra_cost, room[limited])[room[limited]]  # that of the first row to go without
    tied = np.abs(extra_cost - cut) <= TIE * abs(cut)
    placed = ((extra_cost < cut) & ~tied).astype(np.float64)[:, None]
    gets_one = np.arange(tied.sum()) < room[limited] - placed.sum()
    placed[tied] = shared(gets_one[:, None].astype(np.float64), np.zeros(len(gets_one), dtype=np.intp), rng)
    chances: Table = certain(least(others), len(room)) * (1 - placed)
    chances[:, [limited]] = placed
    return chances


def shared(taken: Table, kind: Codes, rng: np.random.Generator | None = None) -> Table:
    """What the rows of each kind have taken, spread evenly over them, or with `rng` shuffled among them."""
    if rng is None:
        return np.column_stack([np.bincount(kind, column) / np.bincount(kind) for column in taken.T])[kind]
    shuffled, order = np.empty_like(taken), rng.permutation(len(kind))
    shuffled[order[np.argsort(kind[order], kind="stable")]] = taken[np.argsort(kind, kind="stable")]
    return shuffled


def rounded(cost: Table) -> Table:
    """To 12 significant digits, so that costs which differ by rounding alone are equal."""
    fraction, exponent = np.frexp(cost)
    return np.asarray(np.ldexp(np.rint(fraction * 2.0**40), exponent - 40))


def _rough_prices(cost: Table, room: Codes) -> Vector:
    """Coordinate ascent on the dual: each price in turn is set so that its action is just full."""
    price = np.zeros(len(room))
    if len(cost) <= _FIRST_SCREEN:
        return price
    for _ in range(_PRICE_ROUNDS):
        for limited in np.flatnonzero(room < len(cost)):
            rivals = [cost[:, other] + price[other] for other in range(len(room)) if other != limited]
            extra = cost[:, limited] - np.minimum.reduce(rivals)
            price[limited] = max(0.0, -np.partition(extra, room[limited])[room[limited]])
        price -= price.min()
        excess = np.bincount(least(cost + price), minlength=len(room)) - room
        if np.where(price > 0, np.abs(excess), excess).max() < _FIRST_SCREEN / 20:
            break
    return price


def _transport(cost: Table, room: Codes) -> tuple[Codes, Codes, Vector, float] | None:
    """The exact assignment of some rows, their kinds, the prices and their precision; None if the rows do not fit."""
    if room.min() < 0 or room.sum() < len(cost):
        return None
    # Rows with equal costs are one kind, and share their variables in the program.
    distinct, kind, supply = np.unique(cost, axis=0, return_inverse=True, return_counts=True)
    kinds, actions = distinct.shape
    next_best = distinct.min(axis=1, where=distinct > 0, initial=np.inf)
    scale = float(np.median(next_best[next_best < np.inf])) if distinct.any() else 1.0
    while True:
        # Huge costs are capped, or they would drown the others. An optimum that pays no capped cost is the true one.
        taken, price = _solve_program(np.minimum(distinct, _WIDEST * scale) / scale, supply, room)
        if (dearest := distinct.ravel()[taken > 0].max()) <= _WIDEST * scale:
            break
        scale = min(1000 * scale, 2 * dearest / _WIDEST)
    action = np.empty(len(cost), dtype=np.intp)
    action[np.argsort(kind, kind="stable")] = np.repeat(np.tile(np.arange(actions), kinds), taken)
    return action, kind, price * scale, _SLACK * scale


def _solve_program(cost: Table, supply: Codes, room: Codes) -> tuple[Codes, Vector]:
    """How many rows of each kind take each action, flattened, and each action's price."""
    kinds, actions = cost.shape
    result = linprog(
        cost.ravel(),
        A_ub=sparse.kron(np.ones((1, kinds)), sparse.eye(actions)),
        b_ub=room,
        A_eq=sparse.kron(sparse.eye(kinds), np.ones((1, actions))),
        b_eq=supply,
        method="highs-ds",  # simplex ends on a vertex, which in a transport problem has whole numbers
        options={"dual_feasibility_tolerance": _SLACK, "presolve": False},
    )
    if not result.success:
        raise RuntimeError(f"The capacity program could not be solved: {result.message}")
    return np.rint(result.x).astype(np.intp), -result.ineqlin.marginals
