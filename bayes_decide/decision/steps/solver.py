"""Solving a process: point-based value iteration, at the beliefs where its two bounds are furthest apart.

A belief is added for how often play would reach it, times what is lost there by mixing others (Munos and Moore, 2002).
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self, cast

import numpy as np
from scipy.special import expit

from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.decision.steps.actions import Action
from bayes_decide.decision.steps.bounds import Bounds, Outlook
from bayes_decide.decision.steps.mixtures import mixtures

MOST_WORK = 3.5e10
"""In multiplications. Unlike a limit on time, this gives one result on every machine."""
_AIMS = ((0.025, 0.001), (0.15, 0.1), (np.inf, 1))
"""Until it has done the first share of its work, the search aims at the second share of the tolerance."""
_LEAST_WORK_A_STEP = 1e7
_MOST_ROOTS, _STEPS_FOLLOWED = 400, 60
_OTHER_ACTIONS = 0.2
"""How much the search cares for a first action that is not the best, whose expected loss is reported too."""


@dataclass(frozen=True)
class Solution:
    actions: tuple[Action, ...]
    discount: float
    horizon: int | None
    bounds: tuple[Bounds, ...]
    """From each step on. Without a horizon one serves for all."""
    if_seen: Table
    """By (step, state), the least expected loss if the state were always seen."""

    @classmethod
    def first(cls, actions: tuple[Action, ...], discount: float, horizon: int | None, points: Table) -> Self:
        """With the bounds that need no search. `points` start with the certainties."""
        if horizon is None:
            by_action = _solved_if_seen(actions, discount)
            seen = by_action.min(axis=0)
            if all(action.moves is None or action.readings is None for action in actions):
                return cls(actions, discount, None, (Bounds(by_action, points, None),), seen[None])
            plans = np.array([_for_ever(one, discount) for one in actions if one.moves is None or discount < 1])
            return cls(actions, discount, None, (Bounds(plans, points, points @ seen),), seen[None])
        last = np.array([action.cost for action in actions if _may_come_last(action, actions)])
        bounds, if_seen = [Bounds(last, points, None)], [last.min(axis=0)]
        for _ in range(horizon - 1):
            if_seen.append(_if_seen(actions, discount, if_seen[-1]).min(axis=0))
            plans = _if_seen(actions, discount, bounds[-1].plans[0])
            bounds.append(Bounds(plans, points, points @ if_seen[-1]))
        return cls(actions, discount, horizon, tuple(bounds[::-1]), np.array(if_seen[::-1]))

    def _after(self, step: int) -> Bounds | None:
        return self.bounds[0] if self.horizon is None else self.bounds[step + 1] if step + 1 < self.horizon else None

    def expected_loss(self, belief: Table, step: int = 0, *, lower: bool = False) -> Table:
        """By (obs, action), with the best known play afterwards; or a bound below that of any play."""
        table, after = belief @ np.array([action.cost for action in self.actions]).T, self._after(step)
        for column, action in zip(table.T, self.actions, strict=True):
            if after is None:
                column += 0 if _may_come_last(action, self.actions) else np.inf
            elif action.moves is not None:
                ahead = action.successors(belief)
                column += self.discount * ahead.mean((after.lower if lower else after.upper)(ahead.belief))
        return table

    def gaps(self, belief: Table, step: int = 0) -> tuple[Vector, Table]:
        """How far apart the bounds are, as a share of the expected loss: for the best action, and for each."""
        upper, lower = (np.nan_to_num(self.expected_loss(belief, step, lower=side)) for side in (False, True))
        least = upper.min(axis=1)
        # What it costs not to see the state stands in where the expected loss is near zero, or is mostly an offset.
        unseen = least - belief @ self.if_seen[self._place(step)]
        scale = np.maximum(np.abs(least).clip(0.01 * unseen, 10 * unseen), 1e-6 * np.abs(least) + 1e-300)
        return (least - lower.min(axis=1)) / scale, (upper - lower) / scale[:, None]

    def doubt(self, belief: Table, step: int = 0) -> Vector:
        """The gap that the search narrows."""
        overall, by_action = self.gaps(belief, step)
        return np.maximum(overall, _OTHER_ACTIONS * by_action.max(axis=1))

    def refined(self, roots: Table, step: int, tolerance: float, most_work: float, enough: float = 0) -> Self:
        """With bounds that meet at these beliefs, or whose gap is small `enough`, if the work allows."""
        solution, work, roots = self, 0.0, roots[:: 1 + len(roots) // _MOST_ROOTS]
        while work < most_work:
            aim = max(enough, next(tolerance * finer for share, finer in _AIMS if work < share * most_work))
            if (doubt := solution.doubt(roots, step)).max() <= aim:
                break
            solution = solution._backed_up(solution._wanted(roots, step, doubt * (doubt > aim)))
            work += solution._work(step, len(roots))
        return solution

    def _place(self, step: int) -> int:
        return min(step, len(self.bounds) - 1)

    def _wanted(self, roots: Table, step: int, doubt: Vector) -> dict[int, Table]:
        """By step, the beliefs to add, the most useful first."""
        start = self.bounds[first := self._place(step)]
        wanted = {first: roots[np.argsort(-doubt, kind="stable")[: min(np.count_nonzero(doubt), 20)]]}
        if start.outlook is None or start.floor is None:
            return wanted
        taken = (start.outlook.share + _OTHER_ACTIONS**2) * (doubt @ mixtures(roots, start.points, start.floor))
        reached = dict[int, Vector]()
        for now in range(step, self.horizon or step + _STEPS_FOLLOWED):
            outlook = self.bounds[self._place(now)].outlook
            if outlook is None:
                break
            flow = taken.ravel() @ outlook.chance
            reached[self._place(now)] = flow + reached.get(self._place(now), 0)
            if (following := self.bounds[self._place(now + 1)].outlook) is not None:
                taken = following.share * (flow @ outlook.mixture)
        for place, flow in reached.items():
            outlook, following_place = cast(Outlook, self.bounds[place].outlook), self._place(place + 1)
            worth = flow * outlook.doubt
            # A draw in proportion to the worth spreads out, where the few worthiest would be much alike.
            order = np.argsort(
                np.random.default_rng(0).exponential(size=len(worth)) / (worth / (worth.max() or 1) + 1e-100)
            )
            found = outlook.belief[order[: min(np.count_nonzero(worth), len(self.bounds[place].points) + 200)]]
            wanted[following_place] = np.vstack([wanted.get(following_place, found[:0]), found])
        return wanted

    def _backed_up(self, wanted: dict[int, Table]) -> Self:
        bounds = list(self.bounds)
        for place in reversed(range(min(wanted), len(bounds))):
            own = bounds[place].with_points(wanted[place]) if place in wanted else bounds[place]
            following = None if self.horizon is None else bounds[self._place(place + 1)]
            bounds[place] = own.backed_up(self.actions, self.discount, following)
        return replace(self, bounds=tuple(bounds))

    def _work(self, step: int, roots: int) -> float:
        """Roughly that of one round."""
        states, work = len(self.actions[0].cost), 0.0
        readings = sum(
            1 if one.readings is None else one.readings.shape[1] for one in self.actions if one.moves is not None
        )
        for bounds in self.bounds[self._place(step) :]:
            a_belief = (len(bounds.plans) + len(bounds.points) + 500) * (states + 8) + 10 * states**3
            work += _LEAST_WORK_A_STEP + readings * (len(bounds.points) + roots / len(self.bounds)) * a_belief
        return work


def drawn(weight: Table, rng: np.random.Generator) -> Codes:
    """A column for each row, in proportion to its weight."""
    total = weight.cumsum(axis=1)
    return np.asarray((total[:, :-1] < (1 - rng.random((len(total), 1))) * total[:, -1:]).sum(axis=1))


def spread_beliefs(states: int) -> Table:
    """The certainties and then others: all over if there are few states, and otherwise the even one."""
    if states == 2:
        second = np.union1d(
            expit(np.append(np.linspace(-14, 14, 141), np.arange(-30, 31))), np.linspace(0, 1, 101)[1:-1]
        )
        others = np.column_stack([1 - second, second])
    elif states == 3:
        others = np.array([(a, b, 24 - a - b) for a, b in product(range(24), repeat=2) if 0 < a + b <= 24]) / 24
    else:
        others = np.full((1, states), 1 / states)
    return np.vstack([np.eye(states), others]) if states > 1 else others


def _may_come_last(action: Action, actions: tuple[Action, ...]) -> bool:
    """Where there are final actions the last step is one of them, or to stall would escape their cost."""
    return action.moves is None or all(other.moves is not None for other in actions)


def _for_ever(action: Action, discount: float) -> Vector:
    if action.moves is None:
        return action.cost
    return np.asarray(np.linalg.solve(np.eye(len(action.cost)) - discount * action.moves, action.cost))


def _if_seen(actions: tuple[Action, ...], discount: float, then: Vector) -> Table:
    """By (action, state), the cost of one step and then of what the new state costs."""
    return np.array([one.cost + (0 if one.moves is None else discount * one.moves @ then) for one in actions])


def _solved_if_seen(actions: tuple[Action, ...], discount: float) -> Table:
    """By (action, state), by policy iteration. It starts from stopping at once, if there is a way to."""
    states = np.arange(len(actions[0].cost))
    costs = np.array([action.cost for action in actions])
    moves = np.array([np.zeros((len(states),) * 2) if action.moves is None else action.moves for action in actions])
    policy = np.full(len(states), np.argmax([action.moves is None for action in actions]))
    while True:
        value = _for_ever(Action(costs[policy, states], moves[policy, states], None), discount)
        by_action = _if_seen(actions, discount, value)
        is_beaten = by_action.min(axis=0) < by_action[policy, states] - 1e-11 * np.abs(value).max()
        if not is_beaten.any():
            return by_action
        policy = np.where(is_beaten, by_action.argmin(axis=0), policy)


def cheapest_endless_step(actions: tuple[Action, ...]) -> tuple[float, Vector]:
    """The least mean cost a step of never taking a final action, and each action's share of those steps."""
    from scipy.optimize import linprog

    going = np.array([action.moves is not None for action in actions])
    costs, shares = np.concatenate([one.cost for one in actions if one.moves is not None]), np.zeros(len(actions))
    if (costs > 0).all():
        return float(costs.min()), shares
    balance = np.hstack([one.moves.T - np.eye(len(one.cost)) for one in actions if one.moves is not None])
    flows, scale = np.vstack([balance, np.ones(len(costs))]), np.abs(costs).max() or 1
    share = linprog(costs / scale, A_eq=flows, b_eq=np.append(np.zeros(len(balance)), 1)).x
    shares[going] = share.reshape(going.sum(), -1).sum(axis=1)
    return float(costs @ share - 1e-9 * np.abs(costs) @ share), shares
