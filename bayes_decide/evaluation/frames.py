"""Results as flat tables, for printing and for files."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.types import Label

_PREFIXES = {"probability": "p", "expected_loss": "loss"}
_ENDS = ("lower", "upper")


def to_frame(result: xr.Dataset) -> pd.DataFrame:
    """Flatten a result into one pandas table, for printing or for a file.

    Parameters
    ----------
    result : Dataset
        What `decide`, `bd.risk` or `bd.detection` returned, or any other result that has the dimension `obs`.

    Returns
    -------
    DataFrame
        A result by `obs`, such as that of `decide`, keeps a row for each case. Its columns are `decision`,
        `p_<state>`, `loss_<action>` and whatever else it holds by row. A result of `risk` or `detection` gets a row
        for each figure, named like `risk` or `rate[<state>, <action>]`, with its `estimate`, `lower` and `upper`.

    Raises
    ------
    ValueError
        If the result is neither by row nor a set of figures with intervals. The message names xarray's own way.

    Examples
    --------
    >>> loss = bd.Loss.binary(positive="ill", negative="well", miss=5)
    >>> bd.to_frame(bd.decide([0.1, 0.4], loss, positive="ill"))
        decision  p_well  p_ill  loss_well  loss_ill
    obs
    0       well     0.9    0.1        0.5       0.9
    1        ill     0.6    0.4        2.0       0.6
    """
    if not isinstance(result, xr.Dataset):
        raise TypeError(f"to_frame takes the result of decide, risk or detection; got {type(result).__name__}.")
    if "obs" in result.dims:
        return _by_row(result)
    if figures := [str(name) for name in result.data_vars if f"{name}_lower" in result]:
        return _by_figure(result, figures)
    # xarray's to_pandas takes at most one dimension, and its to_dataframe at least one.
    method = "to_pandas" if len(result.dims) < 2 else "to_dataframe"
    raise ValueError(f"This result is neither by row nor a set of figures with intervals. Use its own .{method}().")


def decision_columns(states: Iterable[Label], actions: Iterable[Label]) -> list[str]:
    """The names of the columns that `to_frame` makes of a plain result of `decide`."""
    return ["decision", *(f"p_{state}" for state in states), *(f"loss_{action}" for action in actions)]


def _by_row(result: xr.Dataset) -> pd.DataFrame:
    """A row for each obs, and a column for each variable and each label of its other dimensions."""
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
    """A row for each figure and each label of its dimensions, with the estimate and its interval."""
    names, rows = [], []
    for name in figures:
        versions = [result[name], *(result[f"{name}_{end}"].transpose(*result[name].dims) for end in _ENDS)]
        for place, labels in _entries(result, result[name].dims):
            names.append(f"{name}[{', '.join(labels)}]" if labels else name)
            rows.append([version.values[place] for version in versions])
    return pd.DataFrame(rows, pd.Index(names, name="figure"), ["estimate", *_ENDS])


def _entries(result: xr.Dataset, dims: Sequence[Hashable]) -> Iterator[tuple[tuple[int, ...], list[str]]]:
    """Each position along the dimensions, and its labels as text."""
    for place in np.ndindex(*(result.sizes[dim] for dim in dims)):
        yield place, [str(result.get_index(dim)[at]) for dim, at in zip(dims, place, strict=True)]
