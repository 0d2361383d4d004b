"""The maximum of a PyMC model's likelihood, for BIC and AIC."""

import itertools
import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.optimize import minimize

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.inference.graphs import depends_on, interpreted, pytensor_lock
from bayes_decide.inference.program import Points, Program
from bayes_decide.inference.terms import substitute

_STARTS = 4


def maximize(program: Program, points: Points, x: Table, measured: Mask, state: Codes) -> tuple[float, int]:
    """The highest log likelihood near the posterior, and the number of directions in which the likelihood varies.

    That number is the rank of the rows' gradients, so hyperparameters and redundant parameters do not count.
    """
    terms, model = program.terms, program.model
    transforms = [_transform(model, variable) for variable in model.free_RVs]
    unconstrain = interpreted(terms.parameters, [t(p, True) for t, p in zip(transforms, terms.parameters, strict=True)])
    shapes = [value.shape for value in unconstrain(*points.at(0))]
    complete, rows = bool(measured.all()), (x, measured, state.astype(np.int32))
    compiled = program.kept(f"maximum {complete}", lambda: _compile(program, transforms, shapes, complete))

    def function(position: Vector, weight: Vector) -> Any:
        with pytensor_lock:
            return compiled(position, weight, *rows)

    starts = [np.concatenate([v.ravel() for v in unconstrain(*p)]) for p in points[:: len(points) // _STARTS]]

    def objective(position: Vector) -> tuple[float, Vector]:
        value, gradient = function(position, np.ones(len(x)))
        return (float(value), gradient) if np.isfinite(value) else (np.inf, np.zeros_like(position))

    heights = [-minimize(objective, start, jac=True, method="BFGS").fun for start in starts]
    typical = np.mean([-objective(start)[0] for start in starts])
    # A posterior draw lies about d/2 below a regular maximum; far more means a spike of vanishing variance.
    regular = [height for height in heights if height - typical < 20 + 5 * len(starts[0])]
    if not regular:
        raise NotSupportedError("The likelihood has no regular maximum near the posterior.", "Use loo().")
    mixes = np.random.default_rng(0).standard_normal((len(starts[0]) + 5, len(x)))
    gradients = np.array([function(starts[0], mix)[1] for mix in mixes])
    size = np.linalg.norm(gradients, axis=0)
    return float(max(regular)), int(np.linalg.matrix_rank(gradients / np.where(size > 0, size, 1), rtol=1e-9))


def _compile(program: Program, transforms: list[Any], shapes: list[tuple[int, ...]], complete: bool) -> Any:
    """Minus the rows' weighted log likelihood and its gradient, at the unconstrained parameters as one vector."""
    terms, free, weight = program.terms, pt.vector("free"), pt.vector("weight")
    ends = itertools.pairwise(np.cumsum([0, *map(math.prod, shapes)]))
    parts = [free[start:end].reshape(shape) for (start, end), shape in zip(ends, shapes, strict=True)]
    constrained = {p: t(part, False) for p, t, part in zip(terms.parameters, transforms, parts, strict=True)}
    measured = terms.measured()
    cost = -substitute(program.row_log_density(None if complete else measured), constrained) @ weight
    return pm.compile(
        [free, weight, terms.x, measured, terms.state], [cost, pt.grad(cost, free)], on_unused_input="ignore"
    )


def _transform(model: Any, variable: Any) -> Any:
    transform, others = model.rvs_to_transforms.get(variable), [rv for rv in model.free_RVs if rv is not variable]

    def apply(value: Any, forward: bool) -> Any:
        if transform is None:
            return value
        moved = (transform.forward if forward else transform.backward)(value, *variable.owner.inputs)
        if depends_on(moved, [*others, model["x"]]):
            raise NotSupportedError(f"The bounds of {variable.name!r} vary, so no maximum is sought.", "Use loo().")
        return moved

    return apply
