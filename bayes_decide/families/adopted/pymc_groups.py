"""The effects that a PyMC model gives to groups: finding them, and drawing them afresh from their prior."""

from collections.abc import Callable, Iterator

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bayes_decide.core.types import Array, Floats, Vector
from bayes_decide.families.adopted.likelihood import ByDraw, Graph
from bayes_decide.inference.graphs import depends_on, is_ordered

_PROBED_ENTRIES = 40
_IMPROPER = type(pm.Flat.rv_op), type(pm.HalfFlat.rv_op)

type Draws = dict[str, Array]
"""Each variable's, by (draw, ...)."""


def group_effects(
    model: pm.Model, observed: str, draws: Draws, table: Callable[[Draws], Floats], level: Vector
) -> list[Variable]:
    """The free variables of which each entry bears on the rows of one level alone, centered or not.

    `table` gives the rows' log probabilities, and `level` is each row's.
    """
    first = {name: values[:1] for name, values in draws.items()}
    plain = table(first)

    def is_local(variable: Variable) -> bool:
        moved = (table(first | {variable.name: nudged}) for nudged in _nudged(variable, draws[variable.name]))
        reach = [len(np.unique(level[(other != plain).any(axis=(0, 2))])) for other in moved]
        return max(reach) == 1

    return [v for v in model.free_RVs if v.name in draws and _stands_alone(model, v, observed) and is_local(v)]


def _nudged(variable: Variable, draws: Array) -> Iterator[Array]:
    """The first draw, with each of some independent entries in turn taken from the last draw."""
    entries = list(np.ndindex(draws.shape[1 : draws.ndim - variable.owner.op.ndim_supp]))
    for entry in entries[:: 1 + len(entries) // _PROBED_ENTRIES]:
        nudged = draws[:1].copy()
        nudged[0, *entry] = draws[-1, *entry]
        yield nudged


def _stands_alone(model: pm.Model, variable: Variable, observed: str) -> bool:
    """Whether nothing but its own prior and the states says anything of it."""
    others = [other for other in model.basic_RVs if other is not variable and other.name != observed]
    dependents = [*model.potentials, *(part for other in others for part in other.owner.inputs)]
    is_used = any(depends_on(part, [variable], model.basic_RVs) for part in dependents)
    return not is_used and not is_ordered(model, variable.name) and not isinstance(variable.owner.op, _IMPROPER)


def fresh_draws(model: pm.Model, effects: list[Variable], draws: Draws) -> Iterator[Draws]:
    """Endless versions of the draws, each with these variables drawn from their prior, given the other variables."""
    priors = {
        effect.name: ByDraw(Graph(model, effect.owner.clone().outputs[effect.index]), (), draws, seed)
        for seed, effect in enumerate(effects)
    }
    while True:
        yield draws | {name: prior(()) for name, prior in priors.items()}
