"""One step of a process: an action costs, moves the state, and gives a reading."""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_decide.core.types import Codes, Floats, Table, Vector


class Successors(NamedTuple):
    """The beliefs that may follow some others."""

    chance: Table
    """Of each reading, by (obs, reading)."""
    belief: Table
    place: Codes
    """By (obs, reading), the row of `belief` that follows. It has one obs if that is the same for all."""

    def mean(self, values: Vector) -> Vector:
        """From a value for each `belief` to its mean after each obs."""
        return np.asarray(np.vecdot(self.chance, values[self.place]))


@dataclass(frozen=True)
class Action:
    cost: Vector
    """By state."""
    moves: Table | None
    """By (from state, to state). None if the action ends the process."""
    readings: Table | None
    """P(reading | new state) by (state, reading). None if the new state is seen."""

    def successors(self, belief: Table) -> Successors:
        assert self.moves is not None
        moved = belief @ self.moves
        if self.readings is None:
            return Successors(moved, np.eye(len(self.cost)), np.arange(len(self.cost))[None])
        joint = moved[:, None] * self.readings.T
        chance = moved @ self.readings
        joint[chance == 0] = 1  # any belief serves after a reading that cannot come
        joint /= joint.sum(axis=2, keepdims=True)
        return Successors(chance, joint.reshape(-1, len(self.cost)), np.arange(chance.size).reshape(chance.shape))

    def followed_by(self, plans: Table, choice: Codes, discount: float) -> Table:
        """By (obs, state), the cost of this action and then of the plan that `choice` gives for each reading."""
        assert self.moves is not None
        if self.readings is None:
            after: Floats = plans[choice, np.arange(len(self.cost))]
        else:
            after = np.einsum("nrs,sr->ns", plans[choice], self.readings)
        return self.cost + discount * after @ self.moves.T


def pooled_readings(readings: Table, most: int) -> Table:
    """A table by (state, reading) in which readings that say much the same are one, so that at most `most` are left.

    The pool that loses most information is halved until there are enough. On the scale of the roots of the states'
    probabilities, equal distances lose about equal information.
    """
    readings = readings[:, readings.any(axis=0)]
    if readings.shape[1] <= most:
        return readings
    weight = readings.sum(axis=0)
    roots = np.sqrt(readings / weight)

    def pool(members: Codes) -> tuple[float, int, Codes, Vector]:
        offset = roots[:, members] - np.average(roots[:, members], 1, weight[members], keepdims=True)
        spread = offset**2 @ weight[members]
        return -spread.sum(), members[0], members, offset[spread.argmax()]

    pools = [pool(np.arange(len(weight)))]
    while len(pools) < most and np.ptp(pools[0][3]) > 1e-9:
        *_, members, offset = heapq.heappop(pools)
        is_above = offset > np.clip(0, offset.min(), np.nextafter(offset.max(), -1))
        for half in (members[is_above], members[~is_above]):
            heapq.heappush(pools, pool(half))
    return np.column_stack([readings[:, members].sum(axis=1) for _, _, members, _ in pools])
