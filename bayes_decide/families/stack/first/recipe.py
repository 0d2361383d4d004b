"""Which members a stack pools. A fitted stack keeps its recipe, so that its later refits use the same ones.

A name in `MEMBERS` stands for one method for ever. To change a member, add it under a new name.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bayes_decide.families.stack.first.gaussians import fit_gaussians
from bayes_decide.families.stack.first.kernels import fit_kernel_densities, fit_kernel_discriminants
from bayes_decide.families.stack.first.members import MemberRows, Members

MEMBERS: dict[str, Callable[[MemberRows], Iterable[Members]]] = {
    "gaussians": fit_gaussians,
    "kernel densities": fit_kernel_densities,
    "kernel discriminants": fit_kernel_discriminants,
}


@dataclass(frozen=True)
class Recipe:
    members: tuple[str, ...]
    """Names in `MEMBERS`. Each is fitted on every view, and a histogram of each column stands beside them."""
    member_ridge: float
    column_ridge: float
    offset_ridge: float
    """The pool's penalties on the weights of these members and of the histograms, and on each state's offset."""

    def __post_init__(self) -> None:
        for name in self.members:
            if name not in MEMBERS:
                raise KeyError(name)  # a later release's member, which `load` reports

    def fit_members(self, rows: MemberRows) -> tuple[Members, ...]:
        return tuple(members for name in self.members for members in MEMBERS[name](rows))
