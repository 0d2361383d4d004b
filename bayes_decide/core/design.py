"""The sampling design of some rows: how much each counts, and which belong together."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayes_decide.core.types import Codes, Mask, Vector


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """The weights and groups of training rows, of trials or of a ranking. By default each row is one separate case."""

    weights: Vector | None = None
    groups: Codes | None = None
    """Rows of one group are left out, and resampled, together. Groups are numbered from zero."""
    are_counts: bool = False
    """Whether a row stands for as many cases as it weighs. Otherwise it is one case, however much it weighs."""
    undoes_copies: bool = False
    """Whether the weights are 0 for copies and 1 for the rest, which are then real rows, as a capacity needs."""

    @property
    def cases(self) -> Vector | None:
        """How many independent cases each row is, if it can be more than one. In a group they go together."""
        return self.weights if self.are_counts and self.groups is None else None

    @property
    def has_separate_cases(self) -> bool:
        """Whether every unit of weight is one independent case, so that rows which are alike can be pooled."""
        return self.are_counts or (self.weights is None and self.groups is None)

    def row_weight(self, rows: int) -> Vector:
        return np.ones(rows) if self.weights is None else self.weights

    def units(self, rows: int) -> Codes:
        """What is left out together: each row's group, or the row alone."""
        return np.arange(rows) if self.groups is None else self.groups

    def take(self, rows: Codes | Mask) -> Self:
        groups = None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        return replace(self, weights=None if self.weights is None else self.weights[rows], groups=groups)


def redesigned[Rows: Any](rows: Rows, **changes: Any) -> Rows:
    """Training rows, trials or a ranking, with these parts of their `design` replaced."""
    return replace(rows, design=replace(rows.design, **changes))
