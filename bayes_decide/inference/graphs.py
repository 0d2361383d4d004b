"""PyTensor graphs: recognizing one that is already compiled, and evaluating one without compiling."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from types import UnionType
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.transforms import Ordered
from pymc.logprob.transforms import ChainedTransform
from pytensor.compile import Function, SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.shape import Shape, Shape_i
from scipy import sparse

from bayes_decide.inference.builder import RESERVED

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
