"""Machine code around a compiled PyTensor function, kept beside it in PyTensor's disk cache.

Numba cannot unpack a varying number of arrays, so each wrapper is written out for its function's inputs.
"""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src

from bayes_decide.core.types import Array, Table

_EACH_DRAW = """
def wrapper(table, {varying}, {fixed}):
    for draw in range(table.shape[0]):
        (row,) = inner({at_draw}, {fixed})
        for obs in range(table.shape[1]):
            table[draw, obs] = row[obs]
"""


def wrap(function: Any, source: str, decorator: Any, signature: Any, **names: Any) -> Any:
    """Compile the `wrapper` that `source` defines, in which `inner` is the PyTensor function."""
    inner = function.vm.jit_fn
    graph_key = CACHED_SRC_FUNCTIONS.get(inner.py_func)
    key = graph_key and hashlib.sha256(f"{graph_key} {signature} {source}".encode()).hexdigest()
    scope = {"__name__": __name__, "inner": inner, "np": np, **names}
    wrapper = compile_numba_function_src(source, "wrapper", scope, cache_key=key)
    with warnings.catch_warnings():
        # A graph with a large constant or a Python operation is compiled all the same.
        warnings.filterwarnings("ignore", ".*(Cannot cache|despite nogil)", numba.NumbaWarning)
        return decorator(signature, cache=key is not None, nogil=True)(wrapper)


def for_each_draw(function: Any, parameters: int) -> Callable[[Sequence[Array], Sequence[Array]], Table]:
    """A function of one draw's parameters and then the rows, as a function of many draws that frees the GIL.

    It takes the parameters by (draw, ...) and the other inputs, whose first axis is obs, and gives (draw, obs).
    """
    inputs = function.maker.fgraph.inputs
    names = [f"input{place}" for place in range(len(inputs))]
    source = _EACH_DRAW.format(
        varying=", ".join(names[:parameters]),
        at_draw=", ".join(f"np.asarray({name}[draw])" for name in names[:parameters]),
        fixed=", ".join(names[parameters:]),
    )
    types = [_array_type(own.dtype, own.ndim + (place < parameters)) for place, own in enumerate(inputs)]
    loop = wrap(function, source, numba.njit, (_array_type("float64", 2), *types))

    def evaluate(draws: Sequence[Array], rows: Sequence[Array]) -> Table:
        table = np.empty((len(draws[0]), len(rows[0])))
        values = (*draws, *rows, *(own.get_value(borrow=True) for own in function.get_shared()))
        loop(table, *(np.require(value, own.dtype, ("C", "W", "A")) for value, own in zip(values, inputs, strict=True)))
        return table

    return evaluate


def _array_type(dtype: str, ndim: int) -> Any:
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")
