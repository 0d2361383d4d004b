"""One action for each row, at the least total cost within budgets: the multiple-choice knapsack.

Prices on the budgets solve the linear relaxation, and settle every row that is not near a tie. The rest are searched,
by dynamic programming under one budget and by HiGHS under several. Costs are by (obs, action), and uses by (budget,
obs, action). Ties go by the order of the rows, so callers shuffle them.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, linprog, milp

from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.decision.budget import SLACK

EXACT_ROWS = 1000
EXACT, CLOSE = 1e-9, 1e-4
"""Shares of the saving at which a search may stop."""
_CORE_ROWS, _MOST_STATES, _FEW_STATES = 100, 20_000, 1000
_MOST_NODES, _FEW_NODES, _MOST_PLANS = 20_000, 50, 1000
_FAR = 100
_HUGE_PRICE = 1e7
"""On a budget's excess, where costs and uses are scaled to a range of one."""
_output_lock = threading.Lock()


class Plan(NamedTuple):
    action: Codes
    prices: Vector
    """What one more unit of each budget would save, if rows could be split."""


def _at(table: Table, action: Codes) -> Vector:
    return table[np.arange(len(action)), action]


def _least(first: Table, second: Table) -> Codes:
    """Each row's least entry of the first table, with ties settled by the second."""
    return np.asarray(np.where(first == first.min(axis=1, keepdims=True), second, np.inf).argmin(axis=1))


def within_budgets(cost: Table, use: Floats, totals: Vector, precision: float) -> Plan | None:
    """None if no choice of actions keeps within them all."""
    totals = totals + SLACK / 2 * np.abs(totals)
    if len(totals) == 1:
        return _one_budget(np.asfortranarray(cost), np.asfortranarray(use[0]), float(totals[0]), precision)
    cost, lowest = cost - cost.min(axis=1, keepdims=True), use.min(axis=2, keepdims=True)
    use, totals = use - lowest, totals - lowest.sum(axis=(1, 2))
    if (totals < 0).any():
        return None
    # A huge use or cost that stands for "not allowed" would drown the others in the solvers' tolerances.
    least = np.where(use > 0, use, np.inf).min(axis=(1, 2))
    use = np.minimum(use, _FAR * np.maximum(totals, least)[:, None, None])
    while (plan := _several_budgets(cost, use, totals, precision)) is not None:
        if not 0 < (paid := _at(cost, plan.action).sum()) < cost.max() / _FAR**2:
            return plan
        cost = np.minimum(cost, _FAR * paid)
    return None


def _one_budget(cost: Table, use: Table, total: float, precision: float) -> Plan | None:
    """A plan that spends too much and one that spends too little close in on the price, as in quickselect."""
    rich, poor = _least(cost, use), _least(use, cost)
    if (slack := total - _at(use, poor).sum()) < 0 or _at(use, rich).sum() <= total:
        return None if slack < 0 else Plan(rich, np.zeros(1))
    rows, most_saved = np.flatnonzero(rich != poor), (_at(cost, poor) - _at(cost, rich)).sum()
    while True:
        own_cost, own_use, low, high = cost[rows], use[rows], poor[rows], rich[rows]
        extra, saved = _at(own_use, high) - _at(own_use, low), _at(own_cost, low) - _at(own_cost, high)
        priced = own_cost + (price := float(saved.sum() / extra.sum())) * own_use
        middle = priced.argmin(axis=1)
        if (_at(priced, low) - _at(priced, middle)).sum() <= 1e-12 * (saved.sum() + np.abs(_at(priced, low)).sum()):
            break
        if (spent := (_at(own_use, middle) - _at(own_use, low)).sum()) > slack:
            rich[rows], rows = middle, rows[middle != low]
        else:
            poor[rows], rows, slack = middle, rows[middle != high], slack - spent
    fits = extra.cumsum() <= slack
    poor[rows[fits]] = high[fits]
    tolerance = precision * min(most_saved, price * (total - use.min(axis=1).sum()) + most_saved * precision)
    return Plan(_improved(cost, use, poor, price, total - _at(use, poor).sum(), tolerance), np.array([price]))


def _margins(reduced: Table, action: Codes) -> Vector:
    """What each row's cheapest change of action costs, at the prices."""
    others = reduced.copy(order="K")
    others[np.arange(len(action)), action] = np.inf
    return np.asarray(others.min(axis=1))


def _improved(cost: Table, use: Table, action: Codes, price: float, slack: float, tolerance: float) -> Codes:
    """The best changes to a plan of the relaxation. A state is a set of changes, and only undominated ones are kept."""
    if (gap := price * slack) <= tolerance:
        return action
    reduced = cost + price * use
    reduced -= _at(reduced, action)[:, None]
    margin, is_small = _margins(reduced, action), len(cost) <= EXACT_ROWS
    rows = np.flatnonzero(margin < gap)
    rows = rows[np.argsort(margin[rows], kind="stable")][: EXACT_ROWS if is_small else _CORE_ROWS]
    most, spent, lost = _MOST_STATES if is_small and tolerance < CLOSE * gap else _FEW_STATES, np.zeros(1), np.zeros(1)
    steps: list[tuple[Codes, Codes]] = []
    best: tuple[int, int, int] | None = None
    for row in rows:
        is_open = np.flatnonzero(lost + margin[row] < gap)
        if not len(is_open) or gap <= tolerance:
            break
        options = np.flatnonzero(reduced[row] < gap)
        parent, option = np.tile(is_open, len(options)), options.repeat(len(is_open))
        spent, lost = spent[parent] + (use[row, option] - use[row, action[row]]), lost[parent] + reduced[row, option]
        excess = lost + price * (slack - spent)  # over the relaxation's cost
        if (within := np.where(spent <= slack, excess, np.inf)).min() < gap - 1e-3 * tolerance:
            gap, best = within.min(), (len(steps), int(parent[within.argmin()]), int(option[within.argmin()]))
        kept = np.argsort(spent, kind="stable")
        kept = kept[excess[kept] < np.append(np.inf, np.minimum.accumulate(excess[kept])[:-1])]
        if len(kept) > most:
            kept = kept[np.argpartition((lost + 0.01 * price * np.abs(slack - spent))[kept], most)[:most]]
        steps.append((parent[kept], option[kept]))
        spent, lost = spent[kept], lost[kept]
    if best is not None:
        last, state, action[rows[best[0]]] = best
        for row, (parent, option) in zip(rows[:last][::-1], steps[:last][::-1], strict=True):
            action[row], state = option[state], parent[state]
    return action


def _relaxed(cost: Table, use: Floats, totals: Vector) -> tuple[Vector, float, Codes] | None:
    """By Dantzig and Wolfe's columns: the prices, the least cost, and a plan that nearly meets the totals."""
    tried: list[Vector] = []
    costs, used, prices, bound, best = [], [], np.zeros(len(totals)), -np.inf, np.zeros(len(totals))

    def plan_at(prices: Vector) -> Codes:
        return np.asarray((cost + np.tensordot(prices, use, 1)).argmin(axis=1))

    for _ in range(_MOST_PLANS):
        tried.append(prices)
        costs.append(_at(cost, plan := plan_at(prices)).sum())
        used.append([_at(table, plan).sum() for table in use])
        if (value := float(costs[-1] + prices @ (used[-1] - totals))) > bound:
            bound, best = value, prices
        excesses, mixing = -np.eye(len(totals)), [[1.0] * len(costs) + [0.0] * len(totals)]
        objective = np.append(costs, np.full(len(totals), _HUGE_PRICE))
        mix = linprog(objective, np.hstack([np.transpose(used), excesses]), totals, mixing, [1])
        if bound > 1 + 1e-6:  # more than any plan costs
            return None
        if mix.fun - bound <= 1e-7 or np.array_equal(prices, prices := -mix.ineqlin.marginals):
            break
    shares, action = mix.x[: len(costs)], np.empty(len(cost), dtype=np.intp)
    source = np.searchsorted(shares.cumsum()[:-1], (np.arange(len(cost)) + 0.5) / len(cost))
    for place in np.unique(source):
        action[source == place] = plan_at(tried[place])[source == place]
    return best, bound, action


def _several_budgets(cost: Table, use: Floats, totals: Vector, precision: float) -> Plan | None:
    """Each row's least cost and least uses are zero."""
    unit, units = cost.max(axis=1).sum() or 1.0, np.maximum(use.max(axis=2).sum(axis=1), 1e-300)
    cost, use, totals = cost / unit, use / units[:, None, None], np.minimum(totals, 2 * units) / units
    if (relaxed := _relaxed(cost, use, totals)) is None:
        return None
    prices, bound, action = relaxed
    reduced = cost + np.tensordot(prices, use, 1)
    reduced -= reduced.min(axis=1, keepdims=True)
    margin, tolerance = _margins(reduced, action) - _at(reduced, action), precision * float(prices @ totals + precision)
    order, size, gap, best = np.argsort(margin, kind="stable"), _CORE_ROWS // 2, np.inf, None
    a_row, nodes = np.median(cost.max(axis=1)), _MOST_NODES if precision <= EXACT else _FEW_NODES
    while True:
        rows = order[: min(size, max(np.count_nonzero(margin < gap), 1))]
        room = totals - [_at(table, action).sum() - _at(table[rows], action[rows]).sum() for table in use]
        is_option = reduced[rows] <= np.maximum(gap, _at(reduced[rows], action[rows])[:, None])
        if (chosen := _integer_program(cost[rows], use[:, rows], room, is_option, tolerance, nodes)) is not None:
            (plan := action.copy())[rows] = chosen
            if (excess := _at(cost, plan).sum() - bound) < gap:
                gap, best = excess, plan
        is_enough = best is not None and precision > EXACT and (gap <= a_row + 4 * tolerance or size > EXACT_ROWS)
        is_whole = size >= np.count_nonzero(margin < gap)
        if is_whole and nodes < _MOST_NODES and not (is_enough or gap <= tolerance):
            nodes = _MOST_NODES
        elif gap <= tolerance or is_enough or is_whole:
            return None if best is None else Plan(best, prices * unit / units)
        size *= 4


@contextlib.contextmanager
def _without_standard_output() -> Iterator[None]:
    """HiGHS prints a debugging line from C whatever its options say, which would land among a command's results."""
    with _output_lock, Path(os.devnull).open("w") as nowhere:
        kept = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(kept, 1)
            os.close(kept)


def _integer_program(
    cost: Table, use: Floats, room: Vector, is_option: Mask, tolerance: float, nodes: int
) -> Codes | None:
    row, option = np.nonzero(is_option)
    one_each = LinearConstraint(sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row))))), 1, 1)
    # HiGHS's tolerances are absolute, so the entries are scaled until those stand for next to nothing.
    objective, scale = cost[row, option], 1e3 / np.maximum(use[:, row, option].max(axis=1), 1e-30)
    options = {"mip_rel_gap": min(tolerance / (cost.max(axis=1).sum() + 1e-300), 0.01), "node_limit": nodes}
    for margin in (0, 1e-5, 1e-2):
        limits = LinearConstraint(use[:, row, option] * scale[:, None], ub=room * scale - margin * (room > 0))
        scaled = objective * 1e3 / (objective.max() or 1)
        with _without_standard_output():
            found = milp(scaled, constraints=[one_each, limits], integrality=1, bounds=(0, 1), options=options).x
        if found is None:
            return None
        if (use[:, row, option] @ found.round() <= room + 1e-15).all():
            return np.asarray(option[found > 0.5])
    return None
