"""Results as flat tables, for printing and for files."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_PREFIXES = {"probability": "p", "expected_loss": "loss"}
_ENDS = ("lower", "upper")


def to_frame(result: xr.Dataset) -> pd.DataFrame:
    """A result as one flat table.

    That of `decide` gets a row for each case, with `decision`, `p_<state>`, `loss_<action>` and whatever else it holds;
    so does any other result by row. That of `risk` or `detection` gets a row for each figure, with its `estimate`,
    `lower` and `upper`.
    """
    if not isinstance(result, xr.Dataset):
        raise TypeError(f"to_frame takes the result of decide, risk or detection; got {type(result).__name__}.")
    if "obs" in result.dims:
        return _by_row(result)
    if figures := [str(name) for name in result.data_vars if f"{name}_lower" in result]:
        return _by_figure(result, figures)
    raise ValueError("This result is neither by row nor a set of figures with intervals. Use its own .to_pandas().")


def decision_columns(states: Iterable[Any], actions: Iterable[Any]) -> list[str]:
    return ["decision", *(f"p_{state}" for state in states), *(f"loss_{action}" for action in actions)]


def _by_row(result: xr.Dataset) -> pd.DataFrame:
    first = [name for name in ("decision", *_PREFIXES) if name in result]
    columns = []
    for name in dict.fromkeys([*first, *map(str, result.data_vars)]):
        if "obs" in result[name].dims:
            values = result[name].transpose(..., "obs")
            for place, labels in _entries(result, values.dims[:-1]):
                column, title = values.values[place], "_".join([_PREFIXES.get(name, name), *labels])
                columns.append(pd.Series(column, dtype=column.dtype, name=title))
    return pd.concat(columns, axis=1).set_axis(result.get_index("obs"))


def _by_figure(result: xr.Dataset, figures: list[str]) -> pd.DataFrame:
    names, rows = [], []
    for name in figures:
        versions = [result[name], *(result[f"{name}_{end}"].transpose(*result[name].dims) for end in _ENDS)]
        for place, labels in _entries(result, result[name].dims):
            names.append(f"{name}[{', '.join(labels)}]" if labels else name)
            rows.append([own.values[place] for own in versions])
    return pd.DataFrame(rows, pd.Index(names, name="figure"), ["estimate", *_ENDS])


def _entries(result: xr.Dataset, dims: Sequence[Any]) -> Iterator[tuple[tuple[int, ...], list[str]]]:
    """Each position along the dimensions, and its labels as text."""
    for place in np.ndindex(*(result.sizes[dim] for dim in dims)):
        yield place, [str(result.get_index(dim)[at]) for dim, at in zip(dims, place, strict=True)]
