"""Which members a stack tries. A fitted stack keeps their names, so that its later refits use the same ones.

A name stands for one method for ever. To change a member, add it under a new name.
"""

from collections.abc import Callable, Iterable

from bayes_decide.families.stack.gaussians import fit_gaussians
from bayes_decide.families.stack.kernels import fit_kernel_densities, fit_kernel_discriminants
from bayes_decide.families.stack.linear import fit_additive, fit_levels, fit_linear
from bayes_decide.families.stack.members import Lesson, Members
from bayes_decide.families.stack.trees import fit_deep_boosting, fit_forest, fit_shallow_boosting

MEMBERS: dict[str, Callable[[Lesson], Iterable[Members]]] = {
    "gaussians": fit_gaussians,
    "kernel densities": fit_kernel_densities,
    "kernel discriminants": fit_kernel_discriminants,
    "linear": fit_linear,
    "additive": fit_additive,
    "levels": fit_levels,
    "forest": fit_forest,
    "shallow boosting": fit_shallow_boosting,
    "deep boosting": fit_deep_boosting,
}
DEFAULT_RECIPE = tuple(MEMBERS)


def check_recipe(recipe: tuple[str, ...]) -> None:
    for name in recipe:
        if name not in MEMBERS:
            raise KeyError(name)  # a later release's member, which `load` reports
