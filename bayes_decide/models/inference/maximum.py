"""The maximum of a PyMC model's likelihood, for BIC and AIC."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import Function
from pytensor.tensor import TensorVariable
from scipy.optimize import minimize

from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.types import Array, Codes, Mask, Table, Vector
from bayes_decide.models.inference.graphs import depends_on, interpreted, pytensor_lock, substitute
from bayes_decide.models.inference.program import Points, Program

_STARTS, _RESTARTS = 4, 3
_SETTLED = 1e-3
"""A fresh search that gains less than this, in log likelihood, began at the top."""

type Transform = Callable[[TensorVariable, bool], TensorVariable]
"""Maps a parameter to the unconstrained space if the flag is true, and back if it is false."""


def maximize(program: Program, points: Points, x: Table, measured: Mask, state: Codes) -> tuple[float, int]:
    """The highest log likelihood near the posterior, and the number of directions in which the likelihood varies.

    That number is the rank of the rows' gradients, so hyperparameters and redundant parameters do not count.
    """
    terms, model = program.terms, program.model
    transforms = [_transform(model, variable) for variable in model.free_RVs]
    pairs = zip(transforms, terms.parameters, strict=True)
    unconstrain = interpreted(terms.parameters, [transform(parameter, True) for transform, parameter in pairs])
    shapes = [value.shape for value in unconstrain(*points.at(0))]
    complete, rows = bool(measured.all()), (x, measured, state.astype(np.int32))
    compiled = program.kept(f"maximum {complete}", lambda: _compile(program, transforms, shapes, complete))

    def function(position: Vector, weight: Vector) -> Sequence[Array]:
        with pytensor_lock:
            cost_and_gradient: Sequence[Array] = compiled(position, weight, *rows)
        return cost_and_gradient

    spaced = points[:: len(points) // _STARTS]
    starts = [np.concatenate([value.ravel() for value in unconstrain(*point)]) for point in spaced]

    def objective(position: Vector) -> tuple[float, Vector]:
        value, gradient = function(position, np.ones(len(x)))
        return (float(value), gradient) if np.isfinite(value) else (np.inf, np.zeros_like(position))

    climbs = [climb(objective, start) for start in starts]
    typical = np.mean([-objective(start)[0] for start in starts])
    # With d parameters, a posterior draw's log likelihood is about d/2 below a regular maximum.
    # A peak far higher than that is a spike, where some variance shrinks to zero.
    regular = [(highest, is_top) for highest, is_top in climbs if highest - typical < 20 + 5 * len(starts[0])]
    if not regular:
        raise NotSupportedError("The likelihood has no regular maximum near the posterior.", "Use loo().")
    highest = max(highest for highest, _ in regular)
    if not any(is_top and other > highest - 10 * _SETTLED for other, is_top in regular):
        notify("The search for the likelihood's maximum did not converge, so BIC and AIC may be too high. Use loo().")
    # Random combinations of the rows' gradients have the same rank as all of them, and far fewer are needed.
    mixes = np.random.default_rng(0).standard_normal((len(starts[0]) + 5, len(x)))
    gradients = np.array([function(starts[0], mix)[1] for mix in mixes])
    size = np.linalg.norm(gradients, axis=0)
    return highest, int(np.linalg.matrix_rank(gradients / np.where(size > 0, size, 1), rtol=1e-9))


def climb(objective: Callable[[Vector], tuple[float, Vector]], start: Vector) -> tuple[float, bool]:
    """Minus the least value found, and whether the search converged.

    BFGS also gives up where rounding hides any further gain, so a search that failed is judged by starting it again.
    """
    found = minimize(objective, start, jac=True, method="BFGS")
    for _ in range(0 if found.success else _RESTARTS):
        last, found = found, minimize(objective, found.x, jac=True, method="BFGS")
        if found.success or (last.fun - found.fun < _SETTLED and found.jac @ last.hess_inv @ found.jac < 1):
            return -float(found.fun), True
    return -float(found.fun), bool(found.success)


def _compile(program: Program, transforms: list[Transform], shapes: list[tuple[int, ...]], complete: bool) -> Function:
    """Minus the rows' weighted log likelihood and its gradient, at the unconstrained parameters as one vector."""
    terms, free, weight = program.terms, pt.vector("free"), pt.vector("weight")
    ends = itertools.pairwise(np.cumsum([0, *map(math.prod, shapes)]))
    parts = [free[start:end].reshape(shape) for (start, end), shape in zip(ends, shapes, strict=True)]
    triples = zip(terms.parameters, transforms, parts, strict=True)
    constrained = {parameter: transform(part, False) for parameter, transform, part in triples}
    measured = terms.measured()
    cost = -substitute(program.row_log_density(None if complete else measured), constrained) @ weight
    return pm.compile(
        [free, weight, terms.x, measured, terms.state], [cost, pt.grad(cost, free)], on_unused_input="ignore"
    )


def _transform(model: pm.Model, variable: TensorVariable) -> Transform:
    """PyMC's transform of a free variable. One whose bounds depend on other variables or on x is refused."""
    transform, others = model.rvs_to_transforms.get(variable), [rv for rv in model.free_RVs if rv is not variable]

    def apply(value: TensorVariable, forward: bool) -> TensorVariable:
        if transform is None:
            return value
        moved = (transform.forward if forward else transform.backward)(value, *variable.owner.inputs)
        if depends_on(moved, [*others, model["x"]]):
            raise NotSupportedError(f"The bounds of {variable.name!r} vary, so no maximum is sought.", "Use loo().")
        return moved

    return apply
