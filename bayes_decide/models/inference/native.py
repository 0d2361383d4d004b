"""Machine code around a compiled PyTensor function, kept beside it in PyTensor's disk cache.

Numba cannot unpack a varying number of arrays, so each wrapper is written out for its function's inputs. PyTensor's
cache and nutpie's calling convention are not public, so pyproject.toml pins both packages.
"""

import contextlib
import hashlib
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from pytensor.compile import Function

from bayes_decide.core.types import Array, Table
from bayes_decide.models.inference.builder import ModelError
from bayes_decide.models.inference.graphs import pytensor_lock

if TYPE_CHECKING:
    from numba.core.typing import Signature


type Loop = Callable[..., bool]
"""Fills a table by (draw, obs) from a function's inputs. It gives False if a draw has another number of rows."""

_EACH_DRAW = """
def wrapper(table, {varying}, {fixed}):
    for draw in range(table.shape[0]):
        (row,) = inner({at_draw}, {fixed})
        if len(row) != table.shape[1]:
            return False
        for obs in range(len(row)):
            table[draw, obs] = row[obs]
    return True
"""


def wrap(
    function: Function,
    source: str,
    decorator: Callable[..., Any],
    signature: "Signature | tuple[numba.types.Type, ...]",
    **names: object,
) -> Any:
    """Compile the `wrapper` that `source` defines, in which `inner` is the PyTensor function."""
    from pytensor.link.numba.cache import compile_numba_function_src

    graph_key = _graph_key(function)
    # Cached code imports this module by name, so a release that kept it elsewhere must not share the key.
    key = graph_key and hashlib.sha256(f"{__name__} {graph_key} {signature} {source}".encode()).hexdigest()
    scope = {"__name__": __name__, "inner": function.vm.jit_fn, "np": np, **names}
    wrapper = compile_numba_function_src(source, "wrapper", scope, cache_key=key)
    with warnings.catch_warnings():
        # Numba warns of a graph with a large constant or a Python operation, but compiles it correctly.
        warnings.filterwarnings("ignore", ".*(Cannot cache|despite nogil)", numba.NumbaWarning)
        return decorator(signature, cache=key is not None, nogil=True)(wrapper)


def for_each_draw(function: Function, parameters: int) -> Callable[[Sequence[Array], Sequence[Array]], Table]:
    """A function of one draw's parameters and then the rows, as a function of many draws, for any thread.

    It takes the parameters by (draw, ...) and the other inputs, whose first axis is obs, and gives (draw, obs).
    """
    loop = _compiled_loop(function, parameters)
    dtypes = [variable.dtype for variable in function.maker.fgraph.inputs]

    def evaluate(draws: Sequence[Array], rows: Sequence[Array]) -> Table:
        table = np.empty((len(draws[0]), len(rows[0])))
        pairs = zip((*draws, *rows), dtypes, strict=False)  # the last inputs are the shared variables
        if not loop(table, *(_plain(value, dtype) for value, dtype in pairs)):
            raise ModelError(
                "The model does not give one log density a row for these rows. Select values with pt.where, "
                "not with a mask, which drops rows."
            )
        return table

    return evaluate


def _compiled_loop(function: Function, parameters: int) -> Loop:
    """In machine code that frees the GIL."""
    inputs = function.maker.fgraph.inputs
    names = [f"input{place}" for place in range(len(inputs))]
    source = _EACH_DRAW.format(
        varying=", ".join(names[:parameters]),
        at_draw=", ".join(f"np.asarray({name}[draw])" for name in names[:parameters]),
        fixed=", ".join(names[parameters:]),
    )
    types = [_array_type(variable.dtype, variable.ndim + (place < parameters)) for place, variable in enumerate(inputs)]
    compiled = wrap(function, source, numba.njit, (_array_type("float64", 2), *types))
    shared = [_plain(variable.get_value(), variable.dtype) for variable in function.get_shared()]
    # A graph with no key may hold an operation written in Python, which need not be safe on two threads.
    lock = pytensor_lock if _graph_key(function) is None else contextlib.nullcontext()

    def loop(table: Table, *values: Array) -> bool:
        with lock:
            return bool(compiled(table, *values, *shared))

    return loop


def _plain(values: Array, dtype: str) -> Array:
    """In the one layout that the loop is compiled for."""
    return np.require(values, dtype, ("C", "W", "A"))


def _graph_key(function: Function) -> str | None:
    """The function's key in PyTensor's disk cache; None if it cannot be cached."""
    from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

    key: str | None = CACHED_SRC_FUNCTIONS.get(function.vm.jit_fn.py_func)
    return key


def _array_type(dtype: str, ndim: int) -> numba.types.Array:
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")
