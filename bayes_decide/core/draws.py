"""Arrays of posterior draws: which of their dimensions is which, and how two are paired draw by draw."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.labels import as_labels, label_array, listed
from bayes_decide.core.types import Array, Codes, Labels, Vector

type Drawn = xr.DataArray | xr.Dataset
_DRAW_DIMS = ("chain", "draw", "sample")
_SAME_TRACE = "Take both from one trace, thinned or subset in the same way."
_CHAIN_AND_DRAW = ("chain", "draw")
_ROW_DIMS = ("obs", "__obs__")


def draw_dims(array: Drawn) -> tuple[Hashable, ...]:
    """The dimensions that run over draws: `chain` and `draw`, or the one that they were stacked into."""
    if "draw" in array.coords and array["draw"].ndim == 1 and "draw" not in array.dims:
        return array["draw"].dims
    return tuple(dim for dim in _DRAW_DIMS if dim in array.dims)


@dataclass(frozen=True, eq=False)
class Draws:
    """The draws of one array. Whatever is paired with them comes out chain by chain, in the order of sampling."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    labels: pd.Index | None
    """Each draw's (chain, draw), or its one label, in the array's own order, if the array says."""
    owner: str
    """How a message names the array."""

    @classmethod
    def of(cls, array: Drawn, owner: str) -> Self:
        if not (dims := draw_dims(array)):
            raise ValueError(
                f"There are no draws in {owner}, whose dimensions are {listed(array.dims)}. "
                "Name that of the draws 'draw'."
            )
        return cls(dims, tuple(array.sizes[dim] for dim in dims), _labels(array, dims), owner)

    def __len__(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def order(self) -> Codes | slice:
        """Undoes the shuffle of `az.extract`, which would hide autocorrelation."""
        if self.labels is None or len(self.dims) > 1 or self.labels.is_monotonic_increasing:
            return slice(None)
        if self.labels.nlevels == 1 and not self.labels.is_unique:  # chains that were joined, each numbered from zero
            return slice(None)
        return np.asarray(self.labels.argsort(kind="stable"))

    @cached_property
    def chains(self) -> int:
        """The number of chains. Those of unequal length count as one."""
        if self.labels is None or self.labels.nlevels == 1 or len(self.dims) > 1:
            return self.shape[0] if len(self.dims) > 1 else 1
        lengths = self.labels.get_level_values(0).value_counts()
        return len(lengths) if lengths.nunique() == 1 else 1

    def paired(self, other: Any, name: str) -> xr.DataArray:
        """Another array with one first dimension `draw`, in step with these draws.

        Draws are matched by their labels where both arrays have them, and otherwise by position.
        """
        array = (
            as_drawn(other) if isinstance(other, xr.DataArray | pd.Series) else self._unlabeled(np.asarray(other), name)
        )
        theirs = Draws.of(array, name)
        values = array.transpose(*theirs.dims, ...).values
        values = values.reshape(len(theirs), *values.shape[len(theirs.dims) :])[self.places_in(theirs)][self.order]
        kept = without_draws(array)
        return xr.DataArray(values, kept.coords, ("draw", *kept.dims), array.name)

    def weights(self, given: Any) -> Vector:
        """Each draw's share of the whole."""
        if given is None:
            return np.full(len(self), 1 / len(self))
        weight = self.paired(given, "the weights").astype(np.float64)
        if weight.ndim > 1:
            raise ValueError(f"The weights vary by {listed(weight.dims[1:])}. Give one weight for each draw.")
        if not (np.isfinite(weight.values).all() and weight.min() >= 0 and weight.max() > 0):
            raise ValueError(
                "The weights must be finite, zero or more, and not all zero. "
                "If they are logarithms, pass np.exp(weights - weights.max())."
            )
        shares: Vector = weight.values / weight.values.max()
        return shares / shares.sum()

    def _unlabeled(self, values: Array, name: str) -> xr.DataArray:
        if values.shape[: len(self.shape)] == self.shape:
            values = values.reshape(len(self), *values.shape[len(self.shape) :])
        if not values.ndim or len(values) != len(self):
            raise ValueError(
                f"The draws do not pair up: there are {self._described()} in {self.owner}, but the shape of {name} is "
                f"{values.shape}. Put the draws first, one value for each."
            )
        return xr.DataArray(values, dims=("draw", *(f"axis_{axis}" for axis in range(1, values.ndim))))

    def places_in(self, theirs: Self) -> Codes | slice:
        """Where each of these draws, in the array's own order, stands among the others."""
        if len(self) != len(theirs) or (len(self.dims) == len(theirs.dims) and self.shape != theirs.shape):
            raise ValueError(
                f"The draws do not pair up: there are {self._described()} in {self.owner}, but {theirs._described()} "
                f"in {theirs.owner}. {_SAME_TRACE}"
            )
        if self.labels is None or theirs.labels is None or self.labels.equals(theirs.labels):
            return slice(None)
        if self.labels.nlevels != theirs.labels.nlevels:
            if min(self.labels, theirs.labels, key=lambda labels: labels.nlevels).is_monotonic_increasing:
                return slice(None)
            raise ValueError(
                f"The draws do not pair up: of {self.owner} and {theirs.owner}, one is by chain and draw, and the "
                "other has an index that is out of order. Sort it, or index it by chain and draw."
            )
        if not (self.labels.is_unique and theirs.labels.is_unique):
            raise ValueError(
                f"The draws do not pair up: those of {self.owner} and of {theirs.owner} differ, and some have the same "
                f"number. {_SAME_TRACE}"
            )
        places: Codes = theirs.labels.get_indexer(self.labels)
        if (places < 0).any():
            lost = self.labels[int(places.argmin())]
            name = f"{lost[1]} of chain {lost[0]}" if self.labels.nlevels == 2 else listed([lost])
            raise ValueError(
                f"The draws do not pair up: draw {name} is in {self.owner}, but not in {theirs.owner}. {_SAME_TRACE}"
            )
        return places

    def _described(self) -> str:
        return f"{' × '.join(f'{size:,}' for size in self.shape)} draws"


def as_drawn(values: xr.DataArray | pd.Series) -> xr.DataArray:
    """A Series as an array whose draws are labeled by its index, as in `trace.posterior.dataset.to_dataframe()`."""
    if isinstance(values, xr.DataArray):
        return values
    index = values.index
    if set(index.names) == {"chain", "draw"}:
        coords = {name: ("sample", index.get_level_values(name)) for name in index.names}
        return xr.DataArray(values.to_numpy(), coords, ("sample",), values.name)
    if index.nlevels > 1:
        raise ValueError(f"Draws are indexed by chain and draw, not by {listed(index.names)}. Use .to_xarray().")
    return xr.DataArray(values.to_numpy(), {"draw": index.to_numpy()}, ("draw",), values.name)


def by_draw(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with any columns `chain` and `draw` as its index."""
    names = [name for name in ("chain", "draw") if name in frame.columns]
    return frame.set_index(names) if len(names) == 2 else frame


def without_draws(array: xr.DataArray) -> xr.DataArray:
    """One draw of the array, with the dimensions and labels that are left."""
    dims = draw_dims(array)
    drawn = [name for name, coord in array.coords.items() if name in _DRAW_DIMS or set(coord.dims) & set(dims)]
    return array.drop_vars(drawn).isel(dict.fromkeys(dims, 0))


def in_order_of(template: Drawn, array: xr.DataArray, name: str) -> xr.DataArray:
    """The array with the template's order of labels. Unlike xarray's alignment, it drops none and adds none."""
    for dim in (set(array.dims) & set(template.dims)) - set(draw_dims(array)):
        ours, theirs = template.get_index(dim), array.get_index(dim)
        labeled = dim in template.indexes and dim in array.indexes
        if len(ours) != len(theirs) or (labeled and set(ours) != set(theirs)):
            raise ValueError(
                f"Along {dim!r}, the labels of {name} are {listed(theirs)}, and not {listed(ours)}. Give the same ones."
            )
        if labeled and not ours.equals(theirs):
            array = array.sel({dim: ours})
    return array


def broadcast(array: xr.DataArray, sizes: Mapping[Hashable, int]) -> Array:
    """The array's numbers with exactly these dimensions, in this order. Labels must be in step already."""
    return np.asarray(array.variable.to_base_variable().set_dims(dict(sizes)).values)  # type: ignore[no-untyped-call]


def _labels(array: Drawn, dims: tuple[Hashable, ...]) -> pd.Index | None:
    if dims == ("draw",) and "chain" not in array.coords:
        return array.indexes.get("draw")
    if not {"chain", "draw"} <= set(array.coords) or len(dims) > 2:
        return None
    chain, draw = array["chain"], array["draw"]
    if {*chain.dims, *draw.dims} != set(dims):
        return None
    sizes = {dim: array.sizes[dim] for dim in dims}
    return pd.MultiIndex.from_arrays([broadcast(part, sizes).ravel() for part in (chain, draw)])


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
    return array.drop_vars([name for name in array.coords if name in (dim, *_CHAIN_AND_DRAW)]).rename({dim: "draw"})


def _is_whole_grid(index: pd.MultiIndex) -> bool:
    cells = np.prod(index.remove_unused_levels().levshape)
    return bool(set(index.names) == set(_CHAIN_AND_DRAW) and index.is_unique and len(index) == cells)


def _as_states(levels: Labels, states: Labels) -> Labels:
    """Bambi writes levels as text, whatever their type. The `states` that are known may be only some of them."""
    by_text = {str(state): state for state in states}
    if len(by_text) == len(states) and set(levels) <= set(by_text):
        return tuple(by_text[str(level)] for level in levels)
    if set(map(type, states)) == {int} and all(str(level).removeprefix("-").isdecimal() for level in levels):
        return tuple(int(str(level)) for level in levels)
    return levels


def _stacked_dim(array: xr.DataArray) -> Hashable | None:
    if not set(_CHAIN_AND_DRAW).isdisjoint(array.dims):
        return None
    if "draw" in array.coords and array["draw"].ndim == 1:
        return array["draw"].dims[0]
    # With no draw numbers, "sample" may as well mean the rows, unless another dimension does.
    has_rows = not set(_ROW_DIMS).isdisjoint(array.dims) or array.ndim == 3
    return "sample" if "sample" in array.dims and has_rows else None


def _state_dim(array: xr.DataArray, states: Labels) -> Hashable | None:
    """The one dimension that is labeled with the states, or that Bambi named for a response's levels."""
    others = [dim for dim in array.dims if dim not in _CHAIN_AND_DRAW]

    def holds_states(dim: Hashable) -> bool:
        labels = array.indexes[dim]
        if str(dim).endswith("_dim") and len(others) == 2:
            return True
        could_number_rows = labels.dtype.kind in "iuf"
        return not could_number_rows and len(states) > 1 and sorted(map(str, labels)) == sorted(map(str, states))

    found = [dim for dim in others if dim not in _ROW_DIMS and dim in array.indexes and holds_states(dim)]
    return found[0] if len(found) == 1 else None
