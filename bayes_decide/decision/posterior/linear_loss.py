"""The loss of a continuous state whose best action is a quantile."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import TIE
from bayes_decide.core.draws import Draws, draw_dims, in_order_of, without_draws
from bayes_decide.core.labels import listed
from bayes_decide.core.types import Array, Table, Vector

type Rate = Any
"""The cost of one unit of error: a number, a DataArray, or a formula in the rows' columns."""


@dataclass(frozen=True, eq=False)
class LinearLoss:
    """A loss for a continuous state that grows in proportion to the error, at a different rate on each side.

    It is also known as the pinball, quantile or newsvendor loss. Pass it to a `BayesRegressor` or to `decide_samples`.

    Parameters
    ----------
    under : float, str, DataArray or Series
        The cost of each unit by which the action falls short of the state. Above zero and finite. For a regressor it
        may be a column's name, or a formula in the columns such as "price - cost".
    over : float, str, DataArray or Series
        The cost of each unit by which the action exceeds the state. Above zero and finite.

    Notes
    -----
    loss(state, action) = max(under × (state − action), over × (action − state)). The best action is the state's
    quantile at the level under / (under + over).

    A cost that is an array is matched to the state by its labels, so each product may have its own. A dimension that
    the state lacks is added to the result, and costs by (chain, draw) are paired with the state's draws.

    Examples
    --------
    >>> loss = bd.LinearLoss(under=3, over=1)  # a lost sale costs three times as much as an unsold item
    >>> loss.level
    0.75
    >>> loss(10, np.array([8, 10, 12])).tolist()
    [6, 0, 2]
    """

    under: Rate
    over: Rate

    def __post_init__(self) -> None:
        for name in ("under", "over"):
            object.__setattr__(self, name, _read_rate(getattr(self, name), name))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LinearLoss) and _same(self.under, other.under) and _same(self.over, other.over)

    def __hash__(self) -> int:
        return hash(
            tuple(
                rate if isinstance(rate, str) else getattr(rate, "shape", ()) or float(rate)
                for rate in (self.under, self.over)
            )
        )

    @property
    def level(self) -> Any:
        """The level of the state's quantile that is the best action: under / (under + over)."""
        self._check_numbers()
        return self.under / (self.under + self.over)

    def __call__(self, state: float | Array | xr.DataArray, action: float | Array | xr.DataArray) -> Any:
        """Compute the cost of an action in a state.

        Parameters
        ----------
        state, action : float, ndarray or DataArray
            The true value and the chosen one. They are broadcast against each other.

        Returns
        -------
        float, ndarray or DataArray
            The cost, of the same kind as the arguments.
        """
        self._check_numbers()
        return np.maximum(self.under * (state - action), self.over * (action - state))

    def _check_numbers(self) -> None:
        if isinstance(self.under, str) or isinstance(self.over, str):
            raise TypeError("These costs come from columns, and there are no rows here. Give numbers, or a regressor.")


def has_arrays(loss: LinearLoss) -> bool:
    return isinstance(loss.under, xr.DataArray) or isinstance(loss.over, xr.DataArray)


def matched(loss: LinearLoss, state: xr.DataArray, draws: Draws) -> tuple[LinearLoss, xr.DataArray]:
    """The loss and the state with the same labels in the same order, and with the draws in one dimension."""
    state, rates = draws.paired(state, "the samples"), []
    for name, rate in (("under", loss.under), ("over", loss.over)):
        if isinstance(rate, xr.DataArray):
            rate = draws.paired(rate, f"the cost `{name}`") if draw_dims(rate) else rate
            rate = in_order_of(state, _named_like(state, rate, name), f"the cost `{name}`")
            state = state.broadcast_like(without_draws(rate)).transpose(*state.dims, ...)
        rates.append(rate)
    return LinearLoss(*rates), state


def best_quantity(state: Table, under: Table, over: Table, weight: Vector) -> Vector:
    """The lowest draw beyond which the mean loss stops falling. Each table is by (draw, case)."""
    order = np.argsort(state, axis=0)
    rise = np.take_along_axis(weight[:, None] * (under + over), order, axis=0).cumsum(axis=0)
    place = (rise[:-1] < (1 - TIE) * (weight @ under)).sum(axis=0, keepdims=True)
    return np.take_along_axis(state, np.take_along_axis(order, place, axis=0), axis=0).ravel()


def _read_rate(rate: Any, name: str) -> Rate:
    if isinstance(rate, str):
        return rate
    if isinstance(rate, pd.Series):
        dim = rate.index.name or "obs"
        rate = xr.DataArray(rate.to_numpy(np.float64, na_value=np.nan), {dim: rate.index.to_numpy()}, (dim,))
    if not isinstance(rate, xr.DataArray) and np.size(rate) != 1:
        raise TypeError(f"{name} has several costs and no labels to match them by. Give a DataArray or a Series.")
    values = np.ravel(rate)
    if values.dtype.kind in "US" or not ((values > 0) & (values < np.inf)).all():
        wrong = values if values.dtype.kind in "US" else values[~((values > 0) & (values < np.inf))]
        raise ValueError(f"under and over must be costs above zero; {name} has {listed(wrong[:3])}.")
    checked: Rate = float(rate) if isinstance(rate, xr.DataArray) and not rate.ndim else rate
    return checked


def _named_like(state: xr.DataArray, rate: xr.DataArray, name: str) -> xr.DataArray:
    """A Series rarely names its index. Left under another name, each product's cost would meet every product."""
    free = [dim for dim in state.dims if dim not in (*rate.dims, "draw")]
    for dim in set(rate.dims) - set(state.dims):
        labels = set(rate.get_index(dim))
        # Numbers may coincide by chance, unless one of the two dimensions was never given a name.
        candidates = [other for other in free if "obs" in (dim, other) or rate.get_index(dim).dtype.kind not in "iuf"]
        if len(alike := [other for other in candidates if set(state.get_index(other)) == labels]) == 1:
            rate = rate.rename({dim: alike[0]})
        elif (dim in ("obs", "dim_0") and free) or any(
            labels & set(state.indexes.get(other, ())) for other in candidates
        ):
            raise ValueError(
                f"The cost `{name}` is by {listed(rate.get_index(dim))}, which are not the labels of the samples' "
                f"{listed(free)}. Give it those labels, and name its dimension."
            )
    return rate


def _same(rate: Rate, other: Rate) -> bool:
    return xr.DataArray(rate).equals(xr.DataArray(other))
