"""Arrays from ArviZ, PyMC and Bambi, with their dimensions renamed to ours."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.labels import as_labels, label_array
from bayes_decide.core.types import Labels

_DRAW_DIMS = ("chain", "draw")
_ROW_DIMS = ("obs", "__obs__")


def with_our_dims(array: xr.DataArray, states: Labels = ()) -> xr.DataArray:
    """The array with its draws in `chain` and `draw`, and its states in `state`, where it shows which those are."""
    array = with_draw_dims(array)
    if "state" in array.dims or (dim := _state_dim(array, states)) is None:
        return array
    labels = label_array(_as_states(as_labels(array.indexes[dim], "state"), states))
    return array.drop_vars([dim, "state"], errors="ignore").rename({dim: "state"}).assign_coords(state=labels)


def with_draw_dims(array: xr.DataArray) -> xr.DataArray:
    """Undo the stacking of `az.extract`. Draws that it picked at random fill no grid, and become one chain."""
    if (dim := _stacked_dim(array)) is None:
        return array
    index = array.indexes.get(dim)
    if isinstance(index, pd.MultiIndex) and _is_whole_grid(index):
        return array.unstack([dim])
    return array.drop_vars([name for name in array.coords if name in (dim, *_DRAW_DIMS)]).rename({dim: "draw"})


def _is_whole_grid(index: pd.MultiIndex) -> bool:
    cells = np.prod(index.remove_unused_levels().levshape)
    return bool(set(index.names) == set(_DRAW_DIMS) and index.is_unique and len(index) == cells)


def _as_states(levels: Labels, states: Labels) -> Labels:
    """Bambi writes levels as text, whatever their type. The `states` that are known may be only some of them."""
    by_text = {str(state): state for state in states}
    if len(by_text) == len(states) and set(levels) <= set(by_text):
        return tuple(by_text[str(level)] for level in levels)
    if set(map(type, states)) == {int} and all(str(level).removeprefix("-").isdecimal() for level in levels):
        return tuple(int(str(level)) for level in levels)
    return levels


def _stacked_dim(array: xr.DataArray) -> Hashable | None:
    if not set(_DRAW_DIMS).isdisjoint(array.dims):
        return None
    if "draw" in array.coords and array["draw"].ndim == 1:
        return array["draw"].dims[0]
    # With no draw numbers, "sample" may as well mean the rows, unless another dimension does.
    has_rows = not set(_ROW_DIMS).isdisjoint(array.dims) or array.ndim == 3
    return "sample" if "sample" in array.dims and has_rows else None


def _state_dim(array: xr.DataArray, states: Labels) -> Hashable | None:
    """The one dimension that is labeled with the states, or that Bambi named for a response's levels."""
    others = [dim for dim in array.dims if dim not in _DRAW_DIMS]

    def holds_states(dim: Hashable) -> bool:
        labels = array.indexes[dim]
        if str(dim).endswith("_dim") and len(others) == 2:
            return True
        could_number_rows = labels.dtype.kind in "iuf"
        return not could_number_rows and len(states) > 1 and sorted(map(str, labels)) == sorted(map(str, states))

    found = [dim for dim in others if dim not in _ROW_DIMS and dim in array.indexes and holds_states(dim)]
    return found[0] if len(found) == 1 else None
