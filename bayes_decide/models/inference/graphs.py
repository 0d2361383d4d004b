"""PyTensor graphs: a model's likelihood as functions of its parameters and rows, and the cache of compiled ones."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.multivariate import MvStudentTRV
from pymc.distributions.transforms import Ordered
from pymc.logprob.transforms import ChainedTransform
from pytensor.compile import Function, SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV
from pytensor.tensor.shape import Shape, Shape_i
from scipy import sparse

from bayes_decide.models.inference.builder import RESERVED

type Store = dict[str, Any]
"""What has been compiled from one graph, by name: functions, a sampler, and the model that holds its data."""

_MOST_MODELS = 32
_compiled: OrderedDict[Hashable, Store] = OrderedDict()

pytensor_lock = threading.RLock()
"""Compiled functions keep their arguments in shared storage, so one thread uses them at a time."""


def compiled_for(model: pm.Model) -> Store:
    """A store for whatever is compiled from this model, shared with every model of the same graph.

    The key is the graph and not the function that made it, so a changed global cannot bring back a stale model.
    """
    outputs = [*model.logp(sum=False), *model.replace_rvs_by_values(model.deterministics)]
    starts = _value_key(list(model.rvs_to_initial_values.values()))
    key = (_graph_key(outputs), tuple(model.named_vars), tuple(model.named_vars_to_dims.items()), starts)
    with pytensor_lock:
        _compiled[key] = _compiled.pop(key, {})
        if len(_compiled) > _MOST_MODELS:
            _compiled.popitem(last=False)
        return _compiled[key]


def _graph_key(outputs: Sequence[Variable]) -> Hashable:
    """A key that is equal for graphs with the same operations, wiring and constants."""
    numbers: dict[Variable, int] = {}
    steps: list[object] = []

    def number(variable: Variable) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            steps.append(_leaf_key(variable) if variable.owner is None else None)
        return numbers[variable]

    for node in toposort(outputs):
        inner = getattr(node.op, "inner_outputs", None)
        op = node.op if inner is None or hasattr(node.op, "info") else (type(node.op), _graph_key(inner))
        steps.append((op, tuple(map(number, node.inputs)), tuple(map(number, node.outputs))))
    return tuple(map(number, outputs)), tuple(steps)


def _leaf_key(variable: Variable) -> Hashable:
    value = leaf_value(variable)
    if isinstance(value, np.ndarray | np.generic) or sparse.issparse(value):
        return variable.type, _value_key(value)
    return variable.type, variable.name, getattr(variable, "id", None), _value_key(value)


def _value_key(value: Any) -> Hashable:
    """An array's repr rounds, skips the middle of a long one, and shows nothing of a sparse one."""
    if sparse.issparse(value):
        cells = value.tocoo()
        return value.shape, _value_key([*cells.coords, cells.data])
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
    return tuple(map(_value_key, value)) if isinstance(value, list | tuple) else repr(value)


def leaf_value(variable: Variable) -> object:
    """What a constant or a user's own pm.Data holds; None for an input or for the rows."""
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable) and variable.name not in RESERVED:
        value = variable.get_value(borrow=True)
        return None if isinstance(value, np.random.Generator) else value
    return None


def interpreted(inputs: Sequence[Variable], outputs: Variable | Sequence[Variable], **options: object) -> Function:
    """A function that runs the graph in Python: slow for each call, but ready at once."""
    return pm.compile(list(inputs), outputs, mode="FAST_COMPILE", on_unused_input="ignore", **options)


def depends_on(variable: Variable, inputs: Sequence[Variable], blockers: Sequence[Variable] = ()) -> bool:
    """Whether the variable is computed from any of the inputs, by a path that avoids the blockers."""
    return not set(inputs).isdisjoint(ancestors([variable], blockers=blockers))


def computed_from_values(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> set[Variable]:
    """The variables behind the outputs that depend on the inputs' values, and not just on their shapes."""
    reached = set(inputs)
    for node in toposort(outputs):
        if not isinstance(node.op, Shape | Shape_i) and not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def made_by(variable: Variable, kind: type | UnionType) -> bool:
    """Whether the variable comes from such an operation, which may be applied elementwise."""
    op = variable.owner and variable.owner.op
    return isinstance(getattr(op, "scalar_op", op), kind)


def is_custom(variable: Variable) -> bool:
    """Whether a random variable is, or is built on, a `pm.CustomDist`."""
    return any(made_by(part, CustomDistRV | CustomSymbolicDistRV) for part in ancestors([variable]))


def is_ordered(model: pm.Model, name: str) -> bool:
    """Whether a transform keeps the variable's entries in order, which neither its density nor its draws show."""
    transform = model.rvs_to_transforms[model[name]]
    chain = transform.transform_list if isinstance(transform, ChainedTransform) else [transform]
    return any(isinstance(link, Ordered) for link in chain)


@dataclass(frozen=True)
class Terms:
    """Each observed variable, conditioned on the inputs, and the part of x that it observes.

    The rows enter twice: as `x` wherever a parameter reads them, and as `scored` where they are observed.
    """

    parameters: list[TensorVariable]
    x: TensorVariable
    scored: TensorVariable
    state: TensorVariable
    variables: list[TensorVariable]
    values: list[TensorVariable]
    replacements: dict[TensorVariable, TensorVariable]

    @classmethod
    def of(cls, model: pm.Model) -> Self:
        rows = model["x"]
        x, scored, state = rows.type("x"), rows.type("scored"), pt.ivector("state_index")
        parameters = [variable.type(variable.name) for variable in model.free_RVs]
        inputs = {rows: x, **dict(zip(model.free_RVs, parameters, strict=True))} | _shared_copies(model)
        if "state_index" in model.named_vars:
            inputs[model["state_index"]] = state
        given = {rv: substitute(model.rvs_to_values[rv], inputs) for rv in model.observed_RVs}
        variables = []
        for rv in given:  # each is conditioned on the values of the other observed variables
            others = {other: value for other, value in given.items() if other is not rv}
            variables.append(substitute(rv, inputs | others))
        values = [substitute(value, {x: scored}) for value in given.values()]
        return cls(parameters, x, scored, state, variables, values, inputs | given)

    def measured(self) -> TensorVariable:
        """A new input that says which cells of x were measured."""
        return pt.matrix("measured", dtype="bool", shape=self.x.type.shape)

    def log_densities(self) -> list[TensorVariable]:
        return [pm.logp(variable, value) for variable, value in zip(self.variables, self.values, strict=True)]


def _shared_copies(model: pm.Model) -> dict[TensorVariable, TensorVariable]:
    """The user's shared data as they are now, so that a later change cannot reach a fit that was made with them."""
    leaves = ancestors([*model.basic_RVs, *model.potentials, *model.deterministics])
    return {
        leaf: type(leaf)(type=leaf.type, value=leaf.get_value(), strict=False, name=leaf.name)
        for leaf in leaves
        if isinstance(leaf, SharedVariable) and leaf_value(leaf) is not None
    }


def substitute[Graph: (TensorVariable, list[TensorVariable])](
    variable: Graph, replacements: dict[TensorVariable, TensorVariable]
) -> Graph:
    """A variable, or a list of them, with some ancestors replaced."""
    if not isinstance(variable, list) and variable in replacements:
        return replacements[variable]
    replaced: Graph = graph_replace(variable, replacements, strict=False)
    return replaced


def by_row(log_density: TensorVariable) -> TensorVariable:
    """Sum a log density over every axis but the rows."""
    return log_density.sum(axis=tuple(range(1, log_density.ndim)))


def is_elliptical(variable: TensorVariable) -> bool:
    """Whether it is a multivariate normal or t, or a mixture of them, whose marginals are known."""
    if isinstance(variable.owner.op, MixtureRV):
        return all(map(is_elliptical, variable.owner.inputs[2:]))
    return isinstance(variable.owner.op, MvNormalRV | MvStudentTRV)


def marginal_log_density(variable: TensorVariable, value: TensorVariable, measured: TensorVariable) -> TensorVariable:
    """The log density of the measured entries. A joint variable that is not elliptical needs all of them or none."""
    if is_elliptical(variable):
        return _elliptical(variable, value, measured)
    whole = pm.logp(variable, value, warn_rvs=False)
    return pt.switch(measured.all(axis=tuple(range(whole.ndim, value.ndim))), whole, 0.0)


def _elliptical(variable: TensorVariable, value: TensorVariable, measured: TensorVariable) -> TensorVariable:
    """The marginal log density of a multivariate normal or t, or of a mixture of them."""
    op = variable.owner.op
    if isinstance(op, MixtureRV):
        _, weights, *components = variable.owner.inputs
        if len(components) == 1:
            by_component = _elliptical(components[0], value[..., None, :], measured[..., None, :])
        else:
            by_component = pt.stack([_elliptical(component, value, measured) for component in components], axis=-1)
        return pt.logsumexp(pt.log(weights) + by_component, axis=-1)
    *tails, center, scale = op.dist_params(variable.owner)
    # A missing feature is given unit variance, no correlation and no deviation, so it adds nothing to the distance
    # or the determinant.
    both = measured[..., :, None] & measured[..., None, :]
    root = pt.linalg.cholesky(pt.switch(both, scale, pt.eye(value.shape[-1])))
    white = pt.linalg.solve_triangular(root, pt.switch(measured, value - center, 0.0), lower=True, b_ndim=1)
    distance, count = (white**2).sum(axis=-1), measured.astype("float64").sum(axis=-1)
    half_log_det = pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
    if not tails:
        return -0.5 * (distance + count * np.log(2 * np.pi)) - half_log_det
    nu = tails[0].astype("float64")
    constant = pt.gammaln((nu + count) / 2) - pt.gammaln(nu / 2) - count / 2 * pt.log(nu * np.pi)
    return constant - half_log_det - (nu + count) / 2 * pt.log1p(distance / nu)
