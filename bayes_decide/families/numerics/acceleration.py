"""Anderson's acceleration of an iteration that creeps to its fixed point (Walker and Ni, 2011)."""

from collections import deque

import numpy as np

from bayes_decide.core.types import Vector

_MOST_STEPS, _MOST_VALUES = 30, 10_000_000
_NEGLIGIBLE = 1e-10


class Extrapolation:
    """Remembers recent steps, and finds the blend of them that would move least."""

    def __init__(self, size: int) -> None:
        memory = min(_MOST_STEPS, _MOST_VALUES // size) + 1
        self._ends: deque[Vector] = deque(maxlen=memory)
        self._moves: deque[Vector] = deque(maxlen=memory)

    def after(self, start: Vector, end: Vector) -> Vector:
        """Where to begin the next step, now that one went from `start` to `end`."""
        self._ends.append(end)
        self._moves.append(end - start)
        if len(self._ends) == 1:
            return end
        shares = np.linalg.lstsq(np.diff(self._moves, axis=0).T, self._moves[-1], _NEGLIGIBLE)[0]
        return np.asarray(end - shares @ np.diff(self._ends, axis=0))

    def forget(self) -> None:
        self._ends.clear()
        self._moves.clear()
