"""What might be learned before a decision, as tables of numbers by draw."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.draws import Draws, by_draw, draw_dims, in_order_of, without_draws
from bayes_decide.core.labels import listed, suggestion
from bayes_decide.core.rows import as_frame
from bayes_decide.core.types import Array, Table, TableLike

EACH = "parameter"
_MOST_QUANTITIES = 1000
_MOST_LEVELS = 50

type AboutLike = xr.DataArray | xr.Dataset | xr.DataTree | pd.Series | TableLike
"""Anything with values in each draw."""


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Variables by (draw, ...), and the entries of them that are valued apart."""

    variables: dict[str, xr.DataArray]
    entries: xr.DataArray
    """Has the dimensions that are valued apart, and their labels. Its values mean nothing."""
    ranks: bool
    """Whether each variable is an entry of its own, along the dimension `parameter`."""

    @classmethod
    def read(cls, about: AboutLike, draws: Draws, by: Hashable | list[Hashable] | None, cases: xr.DataArray) -> Self:
        variables = {name: draws.paired(values, f"`{name}`") for name, values in _variables(about).items()}
        dims = {dim for variable in variables.values() for dim in variable.dims[1:]}
        apart = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
        if unknown := [dim for dim in apart if dim not in {*dims, EACH}]:
            raise ValueError(
                f"by= names {listed(unknown)}, but beside its draws `about` has the dimensions {listed(dims)}. "
                f"Name one of those, or 'parameter' to value each alone.{suggestion(unknown[0], {*dims, EACH})}"
            )
        entries = xr.DataArray(0)
        for name, variable in variables.items():
            others = [dim for dim in variable.dims[1:] if dim not in apart]
            for template in (cases, entries):
                variable = in_order_of(template.isel(dict.fromkeys(others, 0), missing_dims="ignore"), variable, name)
            variables[name] = variable
            entries = entries.broadcast_like(without_draws(variable).isel(dict.fromkeys(others, 0), drop=True))
        if ranks := EACH in apart and EACH not in dims:
            variables = dict(part for name, variable in variables.items() for part in _scalars(name, variable, apart))
            entries = entries.expand_dims({EACH: list(variables)})
        return cls(variables, entries, ranks)

    def table(self, entry: int) -> Table:
        """One entry's quantities by (draw, quantity), without those that are the same in every draw."""
        place = dict(zip(self.entries.dims, map(int, np.unravel_index(entry, self.entries.shape)), strict=True))
        names = [list(self.variables)[place[EACH]]] if self.ranks else self.variables
        parts = [_numbers(self.variables[name].isel(place, missing_dims="ignore").values, name) for name in names]
        table = np.column_stack(parts)
        table = table[:, np.ptp(table, axis=0) > 0]
        if table.shape[1] > _MOST_QUANTITIES:
            raise ValueError(
                f"`about` holds {table.shape[1]:,} numbers in each draw, and at most {_MOST_QUANTITIES:,} can be "
                "learned together. Choose some variables, or summarize them."
            )
        return table


def _variables(about: Any) -> dict[str, Any]:
    if isinstance(about, xr.DataTree):
        if not about.data_vars:
            raise TypeError(f"Choose one of the groups {listed(about.children)}, as in trace.posterior.")
        about = about.to_dataset()
    if isinstance(about, xr.Dataset):
        about = {name: variable for name, variable in about.items() if draw_dims(variable)}
    elif isinstance(about, str | list) and _are_names(about):
        raise TypeError("`about` takes the draws themselves, and not their names: pass trace.posterior.dataset[names].")
    elif hasattr(about, "columns"):
        about = dict(by_draw(as_frame(about)).items())
    elif not isinstance(about, Mapping):
        about = {getattr(about, "name", None) or "about": about}
    if not about:
        raise ValueError("`about` has no variable with draws. Give at least one, by (chain, draw).")
    return {str(name): values for name, values in about.items()}


def _are_names(about: str | list[object]) -> bool:
    """Text by draw repeats itself, and the names of variables do not."""
    return isinstance(about, str) or (all(isinstance(item, str) for item in about) and len(set(about)) == len(about))


def _scalars(name: str, variable: xr.DataArray, apart: list[Hashable]) -> list[tuple[str, xr.DataArray]]:
    """Each element of a variable, named as in ArviZ's summary."""
    dims = [dim for dim in variable.dims[1:] if dim not in apart]
    parts = []
    for place in np.ndindex(*(variable.sizes[dim] for dim in dims)):
        labels = ", ".join(str(variable.get_index(dim)[at]) for dim, at in zip(dims, place, strict=True))
        parts.append((f"{name}[{labels}]" if dims else name, variable.isel(dict(zip(dims, place, strict=True)))))
    return parts


def _numbers(values: Array, name: str) -> Table:
    """Values by (draw, ...) as columns of floats. Text becomes a flag for each of its values."""
    columns = pd.DataFrame(values.reshape(len(values), -1)).infer_objects()
    if (gaps := columns.isna() | columns.isin([np.inf, -np.inf])).any(axis=None):
        raise ValueError(
            f"`{name}` is NaN or infinite in {gaps.any(axis=1).sum():,} of {len(columns):,} draws. Give it a value in "
            "each; a study's count is safer than its ratio or its logarithm."
        )
    text = columns.select_dtypes(exclude=["number", "bool"])
    if text.size and text.nunique().max() > _MOST_LEVELS:
        raise ValueError(f"`{name}` is not numeric, and has over {_MOST_LEVELS} values. Give it as numbers.")
    return np.asarray(pd.get_dummies(columns, columns=text.columns).to_numpy(np.float64))
