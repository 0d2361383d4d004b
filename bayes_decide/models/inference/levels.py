"""A level that training never saw: its effects are drawn afresh from the fitted hierarchy, for each posterior draw."""

from collections.abc import Sequence

import numpy as np

from bayes_decide.core.labels import listed
from bayes_decide.core.types import Array, Table
from bayes_decide.models.inference.builder import ModelError
from bayes_decide.models.inference.graphs import is_ordered, pytensor_lock, substitute
from bayes_decide.models.inference.program import Points, Program, random_function

_CHECKED_DRAWS = 3


def with_new_levels(
    program: Program, points: Points, columns: Sequence[int], probe: Table, seed: int | list[int]
) -> Points:
    """The draws, with every variable over these given columns' dimensions redrawn. Any code is then a new level."""
    dims, terms = [str(program.features[column]) for column in columns], program.terms
    redrawn = [place for place in range(len(program.free)) if any(_axes(program, place, dim) for dim in dims)]
    for column, dim in zip(columns, dims, strict=True):
        _check_independent(program, dim)
        _check_exchangeable(program, points[:_CHECKED_DRAWS], column, dim, probe)
    if not redrawn:
        return points
    variables = [program.model.free_RVs[place] for place in redrawn]
    held = {old: new for old, new in terms.replacements.items() if old not in variables}
    rng, state = np.random.default_rng(seed), np.zeros(len(probe), dtype=np.int32)
    with pytensor_lock:
        draw = random_function([*terms.parameters, terms.x, terms.state], substitute(variables, held))
        fresh = zip(*(draw(rng, *point, probe, state) for point in points), strict=True)
    values = list(points.values)
    for place, drawn in zip(redrawn, fresh, strict=True):
        values[place] = np.array(drawn)
    return Points(values)


def _axes(program: Program, place: int, dim: str) -> list[int]:
    """Those of one free variable that run over the dimension."""
    return [
        axis for axis, name in enumerate(program.model.named_vars_to_dims.get(program.free[place], ())) if name == dim
    ]


def _refusal(dim: str, cause: str) -> ModelError:
    return ModelError(
        f"Column {dim!r} has a new or missing level, whose effect cannot be drawn: {cause}. Give each level an "
        f"independent effect, as in pm.Normal('effect', 0, between, dims={dim!r}). Or make the column a category "
        "that already lists the new level when you fit, and fill gaps with a label such as 'unknown'."
    )


def _check_independent(program: Program, dim: str) -> None:
    for place, variable in enumerate(program.model.free_RVs):
        axes = _axes(program, place, dim)
        if axes and (
            axes[-1] >= variable.ndim - variable.owner.op.ndim_supp or is_ordered(program.model, variable.name)
        ):
            raise _refusal(dim, f"the prior of {variable.name!r} ties the levels together, as a zero sum does")


def _check_exchangeable(program: Program, points: Points, column: int, dim: str, probe: Table) -> None:
    """A level must be no more than its entries in the variables over `dim`, whichever place these have."""
    levels = len(program.model.coords[dim])
    if levels < 2:
        return

    def rearranged(order: Array) -> Points:
        values = list(points.values)
        for place in range(len(values)):
            for axis in _axes(program, place, dim):
                values[place] = values[place].take(order, axis=1 + axis)
        return Points(values)

    def densities(at: Points, codes: Array) -> Array:
        x = probe.copy()
        x[:, column] = codes
        states = range(len(program.states) if program.joint else 1)
        return np.array([program.log_density(at, x, np.ones(x.shape, dtype=bool), state) for state in states])

    codes = np.arange(max(len(probe), levels)) % levels
    probe = np.resize(probe, (len(codes), probe.shape[1]))
    moved = rearranged(np.roll(np.arange(levels), 1))
    if not np.allclose(densities(moved, (codes + 1) % levels), densities(points, codes), rtol=1e-8, equal_nan=True):
        raise _refusal(dim, f"the model tells the levels apart by more than its variables that have dims={dim!r}")
    if not np.allclose(program.log_prior(moved), program.log_prior(points), rtol=1e-8, equal_nan=True):
        names = [name for place, name in enumerate(program.free) if _axes(program, place, dim)]
        raise _refusal(dim, f"the prior of {listed(names)} differs from level to level")
    alone = rearranged(np.zeros(levels, dtype=np.intp))
    if not np.allclose(densities(alone, 0 * codes), densities(points, 0 * codes), rtol=1e-8, equal_nan=True):
        raise _refusal(dim, "one level's effect depends on the others', as when their mean is taken off")
