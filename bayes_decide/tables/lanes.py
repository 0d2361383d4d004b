"""Several floats that a Numba kernel treats as one value, with an exponential and a logarithm for them.

Numba vectorizes only an innermost loop, and none that calls `exp` or `log`. With `Lanes` a kernel says itself what
stays in vector registers, and LLVM finds the instructions on any processor. Each lane is computed on its own.
"""

import math
import operator
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

from bayes_decide.core.compiled import kernel
from bayes_decide.core.types import Table

type Lanes = Any
"""It exists only inside a kernel. It has +, -, * and /, with other lanes or with a float."""


def lane_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` that uses this module. Numba notices a change only in a kernel's own file, or in its name."""
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    return kernel(function)


def _has_wide_registers() -> bool:
    """Of the processor that Numba compiles for, which is also the one that its cache is keyed by."""
    features = numba.config.CPU_FEATURES
    try:
        return "+avx512f" in (binding.get_host_cpu_features().flatten() if features is None else features)
    except RuntimeError:
        return False


_CHECKSUM = zlib.crc32(Path(__file__).read_bytes())
LANES = 16 if _has_wide_registers() else 8
"""Two registers on x86, so that four running sums keep its multipliers busy and still fit."""

_FLOATS, _BITS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(64), LANES)
_ROUNDER = 1.5 * 2.0**52 + 1023
"""Adding this rounds a float to an integer k, and leaves the exponent field of 2^k in the lowest bits."""
_ZERO_POWER = -1023.0
"""Its exponent field is that of zero."""
_EXP2_TAYLOR = Polynomial([math.log(2) ** power / math.factorial(power) for power in range(16)])
_EXP2_SERIES = tuple(_EXP2_TAYLOR.convert([-0.5, 0.5], Chebyshev).cutdeg(10).convert(kind=Polynomial).coef.tolist())
"""Cut off as a Chebyshev series, it needs three terms fewer than Taylor's for an error of 3e-16."""
_ATANH_SERIES = tuple(2 / (2 * power + 1) for power in range(11))


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"Lanes{LANES}")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _FLOATS)


def _vector(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Lanes as they are, or a float in every lane."""
    if value.type == _FLOATS:
        return value
    first = builder.insert_element(_FLOATS(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    pairs = [(_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)]
    type_callable(symbol)(lambda _: lambda left, right: _lanes if (left, right) in pairs else None)

    def generate(_: Any, builder: ir.IRBuilder, __: Any, values: list[ir.Value]) -> ir.Value:
        return getattr(builder, instruction)(*(_vector(builder, value) for value in values), flags=["contract"])

    for pair in pairs:
        lower_builtin(symbol, *pair)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _operation(generate: Callable[..., ir.Value], *operands: types.Type) -> Any:
    """For an intrinsic: lanes that are made by `generate(builder, *vectors)` from lanes or floats."""
    if not all(operand in (_lanes, types.float64) for operand in operands):
        return None
    return _lanes(*operands), lambda _, builder, __, values: generate(builder, *(_vector(builder, v) for v in values))


def _address(context: Any, builder: ir.IRBuilder, kinds: Sequence[Any], values: Sequence[ir.Value]) -> ir.Value:
    """Of the element that the first two arguments name: an array and a tuple of indices."""
    (array, index), (array_type, index_type) = values[:2], kinds[:2]
    places = cgutils.unpack_tuple(builder, index)
    places = [context.cast(builder, place, kind, types.intp) for place, kind in zip(places, index_type, strict=True)]
    return cgutils.get_item_pointer(
        context, builder, array_type, context.make_array(array_type)(context, builder, array), places
    )


def _read(builder: ir.IRBuilder, address: ir.Value, kind: ir.VectorType) -> ir.Value:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=8)


def _write(builder: ir.IRBuilder, address: ir.Value, vector: ir.Value) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=8)


def _is_addressable(array: Any, index: Any) -> bool:
    return bool(array.dtype == types.float64 and array.layout == "C" and len(index) == array.ndim)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The floats from a tuple of indices on, along the last axis. The caller must see that there are enough."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        return _read(builder, _address(context, builder, signature.args, values), _FLOATS)

    return (_lanes(array, index), generate) if _is_addressable(array, index) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes where `load` would read them."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        _write(builder, _address(context, builder, signature.args, values), values[2])

    return (types.void(array, index, _lanes), generate) if _is_addressable(array, index) else None


@intrinsic
def add_floats(_: Any, target: Any, place: Any, source: Any, index: Any, like: Any) -> Any:
    """Add as many floats as the tuple `like` has entries, each array's from a tuple of indices on."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        kind = ir.VectorType(ir.DoubleType(), len(like))
        to, origin = (_address(context, builder, signature.args[at:], values[at:]) for at in (0, 2))
        _write(builder, to, builder.fadd(_read(builder, to, kind), _read(builder, origin, kind)))

    is_valid = _is_addressable(target, place) and _is_addressable(source, index)
    return (types.void(target, place, source, index, like), generate) if is_valid else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an element into the cache, and do not wait for it. An index past the end does no harm."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        address = builder.bitcast(_address(context, builder, signature.args, values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        for_reading, second_level, as_data = map(cgutils.int32_t, (0, 2, 1))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, second_level, as_data])

    return (types.void(array, index), generate) if _is_addressable(array, index) else None


@intrinsic
def transpose_four(_: Any, source: Any, rows: Any, column: Any, target: Any, place: Any) -> Any:
    """target[column : column + 4, place : place + 4] = source[rows, column : column + 4].T, for a tuple of 4 rows."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        def address(array: int, *index: ir.Value) -> ir.Value:
            pair = types.UniTuple(types.intp, 2)
            packed = context.make_tuple(builder, pair, index)
            return _address(context, builder, (signature.args[array], pair), (values[array], packed))

        def shuffle(left: ir.Value, right: ir.Value, *picks: int) -> ir.Value:
            return builder.shuffle_vector(left, right, ir.VectorType(cgutils.int32_t, 4)(picks))

        four, first = ir.VectorType(ir.DoubleType(), 4), values[2]
        a, b, c, d = (_read(builder, address(0, row, first), four) for row in cgutils.unpack_tuple(builder, values[1]))
        for odd in (0, 1):
            upper, lower = (shuffle(*pair, odd, odd + 4, odd + 2, odd + 6) for pair in ((a, b), (c, d)))
            for half in (0, 2):
                line = builder.add(first, first.type(odd + half))
                _write(builder, address(3, line, values[4]), shuffle(upper, lower, half, half + 1, half + 4, half + 5))

    signature = types.void(source, types.UniTuple(types.intp, 4), types.intp, target, types.intp)
    return (signature, generate) if _is_addressable(source, (0, 0)) and _is_addressable(target, (0, 0)) else None


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    """A float in every lane."""
    return _operation(lambda _, vector: vector, value)


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """As `np.where(left < right, then, otherwise)`."""

    def generate(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered("<", *vectors[:2]), *vectors[2:])

    return _operation(generate, left, right, then, otherwise)


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2^k from k + _ROUNDER, for k from -1022 to 1023, and 0 for -1023."""

    def generate(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        return builder.bitcast(builder.shl(builder.bitcast(vector, _BITS), _BITS([52] * LANES)), _FLOATS)

    return _operation(generate, rounded)


@intrinsic
def _binary_exponent(_: Any, positive: Any) -> Any:
    """floor(log2(positive)) + _ROUNDER."""

    def generate(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        biased = builder.lshr(builder.bitcast(vector, _BITS), _BITS([52] * LANES))
        offset = int(np.float64(_ROUNDER).view(np.int64)) - 1023
        return builder.bitcast(builder.add(biased, _BITS([offset] * LANES)), _FLOATS)

    return _operation(generate, positive)


def _series(coefficients: tuple[float, ...]) -> Any:
    """An intrinsic for Σ coefficient × value^power, by Horner's rule."""

    def generate(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        total = _FLOATS([coefficients[-1]] * LANES)
        for coefficient in coefficients[-2::-1]:
            product = builder.fmul(total, value, flags=["contract"])
            total = builder.fadd(product, _FLOATS([coefficient] * LANES), flags=["contract"])
        return total

    return intrinsic(lambda _, value: _operation(generate, value))


_exp2_series, _atanh_series = _series(_EXP2_SERIES), _series(_ATANH_SERIES)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into each kernel that calls it, as one that takes or gives lanes must be."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    options["_nrt"] = False  # it makes no array, and to count references would take longer than its work
    return numba.njit(**options)(function)  # type: ignore[no-any-return]


@inlined
def exp2(value: Lanes) -> Lanes:
    """2^value for values up to 1023, within a relative 6e-16. Below -1022.5, near where floats end, it is 0."""
    value = if_less(value, _ZERO_POWER, _ZERO_POWER, value)
    rounded = value + _ROUNDER
    return _exp2_series(value - (rounded - _ROUNDER)) * _power_of_two(rounded)


@inlined
def exp(value: Lanes) -> Lanes:
    """For values up to 709, within a relative 2e-16 × (4 + |value|). Below -708.8 it is 0."""
    return exp2(value * (1 / math.log(2)))


@inlined
def log1p(value: Lanes) -> Lanes:
    """log(1 + value) for values from 0 to infinity, within a few units in the last place."""
    # With 2^k nearest to 1 + value, the rest is 2 atanh(ratio). Quarters keep the largest floats from overflowing.
    quarter = value * 0.25
    rounded = _binary_exponent((quarter + 0.25) * math.sqrt(2))
    power = _power_of_two(rounded)
    ratio = (quarter + (0.25 - power)) / (quarter + (0.25 + power))
    result = (rounded - (_ROUNDER - 2)) * math.log(2) + ratio * _atanh_series(ratio * ratio)
    return if_less(value, np.inf, result, value)


@kernel
def aligned_zeros(rows: int, columns: int) -> Table:
    """A table that begins a cache line, as loading lanes across two lines takes twice as long."""
    spare = np.zeros(rows * columns + 8)
    start = (-np.intp(spare.ctypes.data) % 64) // 8
    return spare[start : start + rows * columns].reshape(rows, columns)
