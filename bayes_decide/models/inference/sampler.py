"""A PyMC model compiled for nutpie.

nutpie compiles its two C entry points anew in every process, which takes several times as long as sampling a small
model. The ones here do the same work, and come from the disk cache.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
import pandas as pd
import pymc as pm
from numba.types import CPointer, float64, int64, voidptr
from nutpie import compile_pymc
from pymc.initial_point import make_initial_point_fn
from pytensor.compile import Function, SharedVariable

from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.models.inference.native import wrap

if TYPE_CHECKING:
    from numba.core.typing import Signature


_VECTOR = CPointer(float64)
_LOG_DENSITY_TYPE = int64(int64, _VECTOR, _VECTOR, _VECTOR, voidptr)
_EXPAND_TYPE = int64(int64, int64, _VECTOR, _VECTOR, voidptr)
# The codes that are returned are nutpie's: a positive one is a divergence, and a negative one stops the sampler.
_LOG_DENSITY = """
def wrapper(size, position, gradient, log_density, user_data):
    data = carray(user_data, {words}, np.int64)
    try:
        value, slope = inner(carray(position, size), {shared})
    except Exception:
        return 1
    log_density[0] = value[()]
    for place in range(size):
        gradient[place] = slope[place]
        if not np.isfinite(slope[place]):
            return 3
    return 0 if np.isfinite(value[()]) else 4
"""
_EXPAND = """
def wrapper(size, stored_size, position, stored, user_data):
    data = carray(user_data, {words}, np.int64)
    try:
        (values,) = inner(carray(position, size), {shared})
    except Exception:
        return -2
    if len(values) != stored_size:
        return -2
    for place in range(stored_size):
        stored[place] = values[place]
    return 0
"""


def compile_sampler(model: pm.Model, names: list[str]) -> "compile_pymc.CompiledPyMCModel":
    """As `nutpie.compile_pymc_model(model, var_names=names)`, but the draws' dimensions are not labeled."""
    start = make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs), return_transformed=True)
    size, stored_size, log_density, expand, flat_start, layout, transformed = compile_pymc._make_functions(
        model,
        mode="NUMBA",
        compute_grad=True,
        join_expanded=True,
        pymc_initial_point_fn=compile_pymc._wrap_with_lock(start),
        var_names=names,
    )
    shared = dict.fromkeys([*log_density.get_shared(), *expand.get_shared()])
    keys = {variable: f"shared{place}" for place, variable in enumerate(shared)}
    values = {key: np.array(variable.get_value(), order="C") for variable, key in keys.items()}
    shapes = {name: tuple(shape) for name, _, shape in zip(*layout, strict=True)}
    # nutpie's default names for dimensions could clash with the names of variables.
    dims = {name: [f"{name}[{axis}]" for axis in range(len(shape))] for name, shape in shapes.items()}
    user_data = compile_pymc.make_user_data(keys, values)
    return compile_pymc.CompiledPyMCModel(
        compiled_logp_func=_entry_point(log_density, _LOG_DENSITY, _LOG_DENSITY_TYPE, keys, user_data.dtype),
        compiled_expand_func=_entry_point(expand, _EXPAND, _EXPAND_TYPE, keys, user_data.dtype),
        initial_point_func=flat_start,
        shared_data=values,
        shared_var_keys=keys,
        user_data=user_data,
        n_expanded=stored_size,
        shape_info=layout,
        logp_func=log_density,
        expand_func=expand,
        reparameterized_names=transformed,
        dims=dims,
        _n_dim=size,
        _shapes=shapes,
        _coords={dim: pd.RangeIndex(n) for name in shapes for dim, n in zip(dims[name], shapes[name], strict=True)},
    )


def _entry_point(
    function: Function,
    template: str,
    signature: "Signature",
    keys: Mapping[SharedVariable, str],
    record: np.dtype[np.void],
) -> Any:
    """A C function that finds each shared variable's address and shape in nutpie's record of them."""
    words, arrays = record.itemsize // 8, []
    for variable in function.get_shared():
        # Viewing 0, 1, 2, ... as such a record gives each field's offset, in 8-byte words.
        places = np.arange(words, dtype=np.int64).view(record)[0]["shared"]
        address = f"data[{places['data'][keys[variable]]}]"
        shape = "".join(f"data[{place}], " for place in places["shape"][keys[variable]])
        arrays.append(f"carray(pointer({address}), ({shape}), np.dtype({variable.dtype!r}))")
    source = template.format(words=words, shared=", ".join(arrays))
    pointer = compile_pymc.address_as_void_pointer
    return wrap(function, source, numba.cfunc, signature, carray=numba.carray, pointer=pointer)


class LogPosterior:
    """A compiled model's log density over one vector of unconstrained parameters. Any thread may call it."""

    def __init__(self, sampler: "compile_pymc.CompiledPyMCModel") -> None:
        self._sampler, self.size = sampler, int(sampler.n_dim)

    def __call__(self, position: Vector) -> tuple[float, Vector]:
        """With its gradient. Where either is not finite, they are -inf and zeros."""
        value, gradient = np.empty(1), np.empty(self.size)
        failed = self._run(self._sampler.compiled_logp_func, [self.size], position, gradient, value)
        return (-np.inf, np.zeros(self.size)) if failed else (float(value[0]), gradient)

    def start(self, seed: int) -> Vector:
        """PyMC's initial point, jittered as for a chain."""
        return np.asarray(self._sampler.initial_point_func(seed))

    def values(self, positions: Table) -> dict[str, Floats]:
        """The variables that are stored, by (draw, ...)."""
        table = np.full((len(positions), self._sampler.n_expanded), np.nan)
        for position, row in zip(positions, table, strict=True):
            self._run(self._sampler.compiled_expand_func, [self.size, len(row)], position, row)
        layout = zip(*self._sampler.shape_info, strict=True)
        return {name: table[:, place].reshape(len(table), *shape) for name, place, shape in layout}

    def _run(self, entry_point: Any, sizes: list[int], position: Vector, *results: Vector) -> int:
        vectors = map(np.ctypeslib.as_ctypes, (np.array(position, dtype=np.float64), *results))
        return int(entry_point.ctypes(*sizes, *vectors, self._sampler.user_data.ctypes.data))
