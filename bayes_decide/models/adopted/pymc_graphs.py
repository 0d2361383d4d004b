"""The graphs of an adopted PyMC model: its likelihood at new rows, its prior, and its effects for groups."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.distributions.shape_utils import change_dist_size
from pymc.model.fgraph import fgraph_from_model, model_data, model_from_fgraph
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Array, Floats, Vector
from bayes_decide.models.inference.graphs import (
    computed_from_values,
    depends_on,
    interpreted,
    is_ordered,
    pytensor_lock,
)

_PROBED_ENTRIES = 40
_IMPROPER = type(pm.Flat.rv_op), type(pm.HalfFlat.rv_op)

type Draws = dict[str, Array]
"""Each variable's, by (draw, ...)."""


def without_minibatches(model: pm.Model) -> pm.Model:
    """With all the rows in place of each batch. A plain array becomes a pm.Data, under its batch's name."""
    if not any(isinstance(node.op, MinibatchOp) for node in toposort(model.observed_RVs)):
        return model
    bare = object.__new__(type(model))  # PyMC cannot copy a model that has starting values, which are of no use here
    vars(bare).update(vars(model), rvs_to_initial_values={})
    graph, _ = fgraph_from_model(bare)
    nodes = (node for node in graph.toposort() if isinstance(node.op, MinibatchOp))
    pairs = (pair for node in nodes for pair in zip(node.inputs[:-1], node.outputs[:-1], strict=True))  # less the rng
    whole = {
        batch: model_data(pytensor.shared(rows.data), f"minibatch.{place}") if isinstance(rows, Constant) else rows
        for place, (rows, batch) in enumerate(pairs)
    }
    unbatched = FunctionGraph(outputs=clone_replace(graph.outputs, whole, rebuild_strict=False), clone=False)
    unbatched._coords, unbatched._dim_lengths = graph._coords, graph._dim_lengths  # noqa: SLF001
    return model_from_fgraph(unbatched, mutate_fgraph=True)


def likelihood_of(observed: Variable) -> Variable:
    """The observed variable's own distribution, without the scaling that `total_size=` adds."""
    return observed.owner.inputs[0] if isinstance(observed.owner.op, MinibatchRandomVariable) else observed


def trials_of(observed: Variable, codes: int) -> tuple[Variable, Variable] | None:
    """If it counts the states of several trials: their number, and the distribution of one.

    A binomial that is given more than two states is taken as a scale of grades.
    """
    node = likelihood_of(observed).owner
    if isinstance(node.op, pm.Binomial) and codes <= 2:
        count, chance = node.op.dist_params(node)
        return count, pm.Bernoulli.dist(chance)
    if isinstance(node.op, pm.Multinomial):
        count, chances = node.op.dist_params(node)
        return count, pm.Categorical.dist(chances)
    return None


def log_probability(model: pm.Model, observed: Variable, codes: int, like: Variable | None = None) -> Variable:
    """log P(code) by (obs, code), from the observed variable's own distribution. It has as many rows as `like`."""
    # `pm.logp` may copy the random variables that it meets, so plain inputs stand in for them meanwhile.
    stand_ins = {variable: variable.type() for variable in model.basic_RVs if variable is not observed}
    one = trials[1] if (trials := trials_of(observed, codes)) else likelihood_of(observed)
    resized = one if like is None else change_dist_size(one, (like.shape[0], *[1] * (one.ndim - 1)))
    distribution = graph_replace(resized, stand_ins, strict=False)
    columns = [pt.flatten(pm.logp(distribution, np.array(code, one.dtype))) for code in range(codes)]
    originals = {stand_in: variable for variable, stand_in in stand_ins.items()}
    return graph_replace(pt.stack(columns, axis=-1), originals, strict=False)


def log_density_without(model: pm.Model, observed: Variable) -> Variable:
    """The log density that a sampler sees, less one observed variable's part, as a function of the free variables."""

    def unconstrained(variable: Variable) -> Variable:
        transform = model.rvs_to_transforms[variable]
        return variable if transform is None else transform.forward(variable, *variable.owner.inputs)

    rest = [variable for variable in [*model.basic_RVs, *model.potentials] if variable is not observed]
    values = {model.rvs_to_values[variable]: unconstrained(variable) for variable in model.free_RVs}
    return graph_replace(model.logp(rest), values, strict=False)


def log_priors(
    model: pm.Model,
    draws: Mapping[str, Array],
    inputs: Sequence[Variable] = (),
    values: Sequence[Array] = (),
    without: Collection[str] = (),
) -> dict[str, Vector]:
    """By draw, the log density of each free variable as declared, and of each potential that is no likelihood."""
    free = [variable for variable in model.free_RVs if variable.name not in without]
    if missing := [variable.name for variable in free if variable.name not in draws]:
        raise NotSupportedError(f"The trace has no draws of {listed(missing)}.", "Adopt one with every free variable.")
    parts = {}
    for variable in free:
        stand_ins = {other: other.type() for other in model.basic_RVs}
        value = stand_ins.pop(variable)
        density = pm.logp(graph_replace(variable, stand_ins, strict=False), value).sum()
        originals = {stand_in: other for other, stand_in in stand_ins.items()} | {value: variable}
        parts[variable.name] = graph_replace(density, originals, strict=False)
    parts |= {potential.name: potential.sum() for potential in model.potentials if not depends_on(potential, inputs)}
    graph = Graph(model, pt.stack(list(parts.values())))
    if any(data in graph.data and not len(rows) for data, rows in zip(inputs, values, strict=True)):
        raise NotSupportedError(
            "The prior is made from the training rows, and this model holds none.", "Save the model with them."
        )
    by_draw = ByDraw(graph, inputs, draws)
    return dict(zip(parts, by_draw.at_first(len(draws[free[0].name]), values).T, strict=True))


class Graph:
    """One variable of a model, with the free variables and the data that it is computed from."""

    def __init__(self, model: pm.Model, output: Variable) -> None:
        self.output = output
        self._random = model.basic_RVs
        found = set(ancestors([output], blockers=self._random))
        self.parameters = [variable for variable in model.free_RVs if variable in found]
        self.observed = [variable for variable in model.observed_RVs if variable in found]
        self.data = [variable for variable in model.data_vars if variable in found]
        self.constants = [variable for variable in found if isinstance(variable, Constant)]
        self.shared = [variable for variable in found if isinstance(variable, SharedVariable)]

    def is_index(self, data: Variable) -> bool:
        """Whether the data pick entries of another variable, as the codes of groups do."""
        reached = computed_from_values([data], [self.output])
        nodes = toposort([self.output], blockers=self._random)
        lookups = (node for node in nodes if isinstance(node.op, Subtensor | AdvancedSubtensor))
        return any(node.inputs[0] not in reached and not reached.isdisjoint(node.inputs[1:]) for node in lookups)


class ByDraw:
    """Evaluates a copy of a graph at each draw. Data that are no inputs keep the values that they have now."""

    def __init__(self, graph: Graph, inputs: Iterable[Variable], draws: Mapping[str, Array], seed: int = 0) -> None:
        self._data, self._parameters, self._seed = list(inputs), graph.parameters, seed
        given = {variable: variable.type(name=variable.name) for variable in [*self._data, *graph.parameters]}
        fixed = {
            variable: pt.constant(variable.get_value())
            for variable in graph.shared
            if variable not in given and isinstance(variable.type, pt.TensorType)
        }
        self._arguments, self._output = list(given.values()), clone_replace(graph.output, given | fixed)
        self._points = self._points_of(draws)

    def _points_of(self, draws: Mapping[str, Array]) -> list[tuple[Array, ...]]:
        by_variable = [
            [variable.type.filter(np.array(draw, variable.dtype, order="C")) for draw in draws[variable.name]]
            for variable in self._parameters
        ]
        return list(zip(*by_variable, strict=True)) or [()] * len(next(iter(draws.values())))

    def at(self, draws: Mapping[str, Array], values: Iterable[Array]) -> Floats:
        """For other draws than its own."""
        return self._evaluate(self._compiled, values, self._points_of(draws))

    def __call__(self, values: Iterable[Array]) -> Floats:
        """By draw, for these values of the inputs."""
        return self._evaluate(self._compiled, values, self._points)

    def at_first(self, count: int, values: Iterable[Array]) -> Floats:
        """The same for the first few draws, with no wait for the compiler."""
        return self._evaluate(self._interpreted, values, self._points[:count])

    @cached_property
    def _compiled(self) -> Any:
        with pytensor_lock:
            return pm.compile(
                self._arguments, self._output, random_seed=self._seed, on_unused_input="ignore", trust_input=True
            )

    @cached_property
    def _interpreted(self) -> Any:
        return interpreted(self._arguments, self._output)

    def _evaluate(self, function: Any, values: Iterable[Array], points: list[tuple[Array, ...]]) -> Floats:
        data = [
            variable.type.filter(np.array(value, variable.dtype, order="C"))
            for variable, value in zip(self._data, values, strict=True)
        ]
        with pytensor_lock, np.errstate(all="ignore"):
            return np.array([function(*data, *point) for point in points], dtype=np.float64)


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
