"""The scales on which effects add up: the outcome itself, its log, or its log odds."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.special import logit

from bayes_decide.core.types import Floats, Vector

type LinkName = Literal["identity", "log", "logit"]
_FARTHEST = 20.0


@dataclass(frozen=True)
class Link:
    """A canonical link, so the fitted mean is consistent whatever the outcome's distribution."""

    name: LinkName
    start: float
    """The target's mean, on the link's scale."""
    unit: float = 1.0
    """What the target is divided by."""

    @classmethod
    def of(cls, name: LinkName, target: Vector) -> Self:
        if name == "logit":
            return cls(name, float(logit((target.sum() + 0.5) / (len(target) + 1))))
        if name == "log":
            return cls(name, 0.0, float(target.mean()))
        unit = float(target.std() or np.abs(target).max() or 1)
        return cls(name, float(target.mean()) / unit, unit)

    def mean(self, total: Floats) -> Floats:
        """In units of `unit`."""
        if self.name == "identity":
            return total + self.start
        odds = np.exp(total.clip(-_FARTHEST, _FARTHEST) + self.start)
        return np.asarray(odds if self.name == "log" else odds / (1 + odds))

    def slope(self, mean: Floats) -> Floats:
        """Of the mean along the link's scale. It is also the curvature of the loss."""
        return np.ones_like(mean) if self.name == "identity" else mean if self.name == "log" else mean * (1 - mean)

    def losses(self, target: Vector, total: Vector) -> Vector:
        """Minus the log likelihood, up to a constant. `target` is in units of `unit`."""
        if self.name == "identity":
            return (target - self.mean(total)) ** 2 / 2
        level = total.clip(-_FARTHEST, _FARTHEST) + self.start
        return np.asarray((np.exp(level) if self.name == "log" else np.logaddexp(0, level)) - target * level)
