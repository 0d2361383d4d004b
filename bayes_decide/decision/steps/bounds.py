"""Two bounds on the least expected loss from one step of a process on, and the backup that tightens them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import block_diag, csr_array

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.decision.steps.actions import Action, Successors
from bayes_decide.decision.steps.mixtures import mixtures, weight_matrix

_BLOCK_CELLS = 200_000
_MOST_SWEEPS, _BACKUPS_OF_PLANS = 300, 6
_SETTLED = 1e-9


class Outlook(NamedTuple):
    """Where a backup found that the points lead. It shows which beliefs would be worth adding."""

    belief: Table
    chance: csr_array
    """Of each of those beliefs, discounted, by (action and point, belief)."""
    mixture: csr_array
    """By (belief, point of the next step)."""
    share: Table
    """By (action, point). It is zero for an action that the bounds have ruled out."""
    doubt: Vector
    """For each belief, roughly what its mixture loses."""


@dataclass(frozen=True)
class Bounds:
    """Above are ways to play on, whose costs are known. Below are mixtures of bounds at some beliefs."""

    plans: Table
    """By (plan, state), what each way to play on costs."""
    points: Table
    """The beliefs that are backed up, starting with the certainties."""
    floor: Vector | None
    """A lower bound at each. None if the plans are all that there are, so that the upper bound is exact."""
    outlook: Outlook | None = None

    def best_plan(self, belief: Table) -> Codes:
        return _least_product(belief, self.plans)

    def upper(self, belief: Table) -> Vector:
        return np.asarray(np.vecdot(belief, self.plans[self.best_plan(belief)]))

    def lower(self, belief: Table) -> Vector:
        return self.upper(belief) if self.floor is None else mixtures(belief, self.points, self.floor) @ self.floor

    def with_points(self, belief: Table) -> Self:
        """With the first few of the beliefs that it lacks. More would cost work before the others have told."""
        if self.floor is None:
            return self
        both = np.vstack([self.points, belief])
        first = np.sort(np.unique((both**0.25).round(5), axis=0, return_index=True)[1])
        if not len(new := both[first[first >= len(self.points)][: 60 + len(self.points) // 4]]):
            return self
        return replace(self, points=np.vstack([self.points, new]), floor=np.append(self.floor, self.lower(new)))

    def backed_up(self, actions: tuple[Action, ...], discount: float, following: "Bounds | None") -> Self:
        """Tightened by one step and then `following`. With None the process has no horizon, and they follow itself."""
        if self.floor is None:
            return self
        ahead, better = [None if action.moves is None else action.successors(self.points) for action in actions], self
        for _ in range(_BACKUPS_OF_PLANS if following is None else 1):
            plans = np.vstack([better.plans, *better._new_plans(actions, ahead, discount, following)])
            better = replace(better, plans=plans[np.unique(_least_product(self.points, plans))])
        return better._raised(actions, ahead, discount, following)

    def _raised(
        self, actions: tuple[Action, ...], ahead: list[Successors | None], discount: float, following: "Bounds | None"
    ) -> Self:
        assert self.floor is not None
        now, after = np.array([self.points @ action.cost for action in actions]), following or self
        belief = np.vstack([one.belief for one in ahead if one is not None])
        blocks = [
            csr_array((len(self.points), 0)) if one is None else weight_matrix(one.place, one.chance, len(one.belief))
            for one in ahead
        ]
        chance, upper = discount * block_diag(blocks, format="csr"), after.upper(belief)
        if after.floor is None:
            return replace(self, floor=(now + (chance @ upper).reshape(now.shape)).min(axis=0))
        # With the mixtures held fixed the points are the states of a plain Markov process, whose sweeps cost little.
        moves, floor = chance @ (mixture := mixtures(belief, after.points, after.floor)), self.floor
        for _ in range(_MOST_SWEEPS if following is None else 1):
            by_action = now + (moves @ (then := floor if following is None else after.floor)).reshape(now.shape)
            floor, before = np.maximum(floor, by_action.min(axis=0)), floor
            if _has_settled(before, floor):
                break
        hope = (self.upper(self.points) - by_action).clip(0) ** 4
        # The plans show how much the expected loss bends, unless too few are known; so the gap counts a little too.
        doubt = (upper - mixture @ after.upper(after.points)).clip(0) + 0.02 * (upper - mixture @ then).clip(0)
        outlook = Outlook(belief, chance, mixture, hope / (hope.sum(axis=0) + 1e-300), doubt)
        return replace(self, floor=floor, outlook=outlook)

    def _new_plans(
        self, actions: tuple[Action, ...], ahead: list[Successors | None], discount: float, following: "Bounds | None"
    ) -> list[Table]:
        """For each point, its best action with the best known plan after each reading."""
        after, (size, states) = following or self, self.points.shape
        choices = [None if one is None else after.best_plan(one.belief)[one.place] for one in ahead]
        each = np.empty((len(actions), size, states))
        for plans, action, choice in zip(each, actions, choices, strict=True):
            plans[:] = action.cost if choice is None else action.followed_by(after.plans, choice, discount)
        best = np.vecdot(each, self.points).argmin(axis=0)
        first = each[best, np.arange(size)]
        if following is not None:
            return [first]
        # Going on from the point that is nearest to each new belief makes plans that loop, and so reach far ahead.
        loops = []
        for place, action in enumerate(actions):
            if action.moves is not None and (rows := best == place).any():
                one = action.successors(self.points[rows])
                loops.append((action, rows, _least_product(np.sqrt(one.belief), -np.sqrt(self.points))[one.place]))
        looped = first.copy()
        for _ in range(_MOST_SWEEPS):
            before = looped.copy()
            for action, rows, choice in loops:
                looped[rows] = action.followed_by(before, choice, discount)
            if _has_settled(before, looped):
                break
        return [first, looped]


def _least_product(rows: Table, others: Table) -> Codes:
    """For each row, the other with which its dot product is least."""
    blocks = row_blocks(len(rows), _BLOCK_CELLS // len(others))
    return np.concatenate([(rows[block] @ others.T).argmin(axis=1) for block in blocks])


def _has_settled(before: Table, after: Table) -> bool:
    return bool((np.abs(after - before) <= _SETTLED * np.abs(after)).all())
