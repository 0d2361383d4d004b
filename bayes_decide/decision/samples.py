"""Decisions about a continuous state, from its posterior predictive draws."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayes_decide.core.bayes import TIE, extra_loss
from bayes_decide.core.labels import as_labels, label_array, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_choice
from bayes_decide.core.types import Array, Codes, Floats, Label, Labels, TableLike, Vector

_SAMPLE_DIMS = ("chain", "draw", "sample")
_FEW_DRAWS, _FEW_CASES = 100, 20

type LossFunction = Callable[[Any, Any], ArrayLike]
"""The cost of an action in each draw of the state. The user's function chooses the types of its two arguments."""


@dataclass(frozen=True)
class LinearLoss:
    """A loss for a continuous state that grows in proportion to the error, at a different rate on each side.

    It is also known as the pinball, quantile or newsvendor loss. Pass it to `decide_samples`.

    Parameters
    ----------
    under : float
        The cost of each unit by which the action falls short of the state. Above zero and finite.
    over : float
        The cost of each unit by which the action exceeds the state. Above zero and finite.

    Notes
    -----
    loss(state, action) = max(under × (state − action), over × (action − state)). The best action is the state's
    quantile at the level under / (under + over).

    Examples
    --------
    >>> loss = bd.LinearLoss(under=3, over=1)  # a lost sale costs three times as much as an unsold item
    >>> loss.level
    0.75
    >>> loss(10, np.array([8, 10, 12])).tolist()
    [6, 0, 2]
    """

    under: float
    over: float

    def __post_init__(self) -> None:
        if not (0 < self.under < np.inf and 0 < self.over < np.inf):
            raise ValueError(f"under and over must be costs above zero; got {self.under!r} and {self.over!r}.")

    @property
    def level(self) -> float:
        """The level of the state's quantile that is the best action: under / (under + over)."""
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
        return np.maximum(self.under * (state - action), self.over * (action - state))


def _squared(state: xr.DataArray, action: float | xr.DataArray) -> xr.DataArray:
    return (state - action) ** 2


def decide_samples(
    samples: xr.DataArray | TableLike, loss: str | LossFunction = "squared", *, actions: Iterable[Label] | None = None
) -> xr.Dataset:
    """Choose the action of least expected loss for a continuous state, from draws of that state.

    Parameters
    ----------
    samples : DataArray, DataFrame or array_like
        Draws of the state, such as a posterior predictive, all finite. A DataArray's `chain` and `draw` (or
        `sample`) are averaged over, and its other dimensions are kept. An array or a DataFrame is by (draw) or
        by (draw, obs). A notice says if its shape looks more like (chain, draw).
    loss : {"squared", "absolute"}, LinearLoss or callable, default "squared"
        The cost of an action in a state. A function is called as `loss(state, action)`, with a DataArray of the
        draws and one action, and gives the cost in each draw.
    actions : iterable, optional
        The actions to choose from: a grid of numbers, or any labels that the function understands. A function
        needs them. Without them the other losses give their exact optimum.

    Returns
    -------
    Dataset
        With these variables, by the dimensions that were kept:

        - `decision`: the best action.
        - `expected_loss`: its mean loss over the draws. With `actions` it is that of every action, and has a
          last dimension `action`.

    Notes
    -----
    The exact optimum is the mean for "squared", the median for "absolute", and the quantile at `level` for a
    `LinearLoss`. A quantile is not interpolated: it is the lowest draw with at least that share of the draws at
    or below it.

    Among `actions` a tie goes to the first. With more than ten numbers, a notice says if the best is an end of
    the grid other than zero, as a wider grid may hold a better one.

    References
    ----------
    Berger, J. O. (1985). Statistical Decision Theory and Bayesian Analysis, 2nd edition, chapter 4. Springer.

    Examples
    --------
    >>> demand = [12, 15, 17, 18, 20, 21, 24, 26, 30, 37]
    >>> float(bd.decide_samples(demand).decision)
    22.0
    >>> float(bd.decide_samples(demand, bd.LinearLoss(under=3, over=1)).decision)
    26.0

    Each item costs 2 and sells for 5, and they come in tens:

    >>> def net_cost(state, action):
    ...     return 2 * action - 5 * np.minimum(state, action)
    >>> result = bd.decide_samples(demand, net_cost, actions=[10, 20, 30])
    >>> int(result.decision), result.expected_loss.values.round(1).tolist()
    (20, [-30.0, -51.0, -46.5])
    """
    draws, dims = _read_draws(samples)
    if isinstance(loss, str):
        check_choice("loss, if not a function,", loss, ("squared", "absolute"))
        loss = _squared if loss == "squared" else LinearLoss(1, 1)
    if actions is not None:
        if hasattr(actions, "dims"):  # the items of a DataArray are DataArrays, which cannot be labels
            actions = np.asarray(actions)
        return _best_of(draws, dims, loss, as_labels(actions, "action"))
    if isinstance(loss, LinearLoss):
        decision = draws.quantile(loss.level, dims, method="inverted_cdf").drop_vars("quantile")
        costs = loss(draws, decision)
    elif loss is _squared:
        decision = draws.mean(dims)
        costs = _squared(draws, decision)
    else:
        raise ValueError("A loss function needs the actions to choose from, as in actions=np.linspace(0, 100, 201).")
    return xr.Dataset({"decision": decision, "expected_loss": costs.mean(dims)})


def _read_draws(samples: Any) -> tuple[xr.DataArray, list[str]]:
    """The samples as a DataArray of finite floats, and its dimensions that run over draws."""
    if isinstance(samples, xr.Dataset | xr.DataTree):
        raise TypeError("Choose one variable, as in trace.posterior_predictive['demand'].")
    if isinstance(samples, pd.DataFrame):
        if isinstance(samples.columns, pd.RangeIndex):
            _warn_if_sideways(samples.shape)
        samples = xr.DataArray(samples.to_numpy(), {"obs": samples.columns}, ("draw", "obs"))
    if not isinstance(samples, xr.DataArray):
        if np.ndim(samples) not in (1, 2):
            raise ValueError("An array of samples is by (draw) or (draw, obs). Label any other as a DataArray.")
        samples = xr.DataArray(np.asarray(samples), dims=("draw", "obs")[: np.ndim(samples)])
        _warn_if_sideways(samples.shape)
    dims = [dim for dim in _SAMPLE_DIMS if dim in samples.dims]
    if not dims:
        raise ValueError(f"The samples have the dimensions {listed(samples.dims)}. Name that of the draws 'draw'.")
    if dims == ["chain"]:
        notify(
            f"The samples have the dimensions {listed(samples.dims)}, so each decision rests on one value from each "
            f"of {samples.sizes['chain']} chain(s). Name the dimension of the draws 'draw'."
        )
    draws = samples.astype(np.float64)  # unsigned counts would wrap around when subtracted
    if not draws.size or not np.isfinite(draws.values).all():
        raise ValueError("The samples are empty, or hold NaN or infinite values. Drop those draws or rows.")
    return draws, dims


def _warn_if_sideways(shape: tuple[int, ...]) -> None:
    """Few rows and many unnamed columns are more likely (chain, draw) or (obs, draw) than (draw, obs)."""
    if len(shape) == 2 and 0 < shape[0] < _FEW_DRAWS and shape[1] > max(shape[0], _FEW_CASES):
        notify(
            f"The samples have the shape {shape}, which is read as (draw, obs): {shape[1]:,} decisions from "
            f"{shape[0]} draw(s) each. If it is (chain, draw), pass np.ravel(samples), and if (obs, draw), its "
            "transpose. A DataArray with named dimensions leaves no doubt."
        )


def _best_of(draws: xr.DataArray, dims: list[str], loss: LossFunction, actions: Labels) -> xr.Dataset:
    """The result of `decide_samples` when there is a list of actions to choose from."""
    if not actions:
        raise ValueError("actions is empty. Give at least one.")
    labels = label_array(actions)
    means, sizes = zip(*(_mean_and_size(draws, dims, loss, action) for action in actions), strict=True)
    expected = xr.concat(means, "action", join="exact").assign_coords(action=labels).transpose(..., "action")
    kept = expected.dims[:-1]

    def by_draw(place: int) -> Floats:
        return _costs(draws, loss, actions[place]).transpose(*kept, *dims).values.reshape(*expected.shape[:-1], -1)

    best = _first_best(expected.values, TIE * np.array(sizes), by_draw)
    if labels.dtype.kind in "if" and len(labels) > 10:
        # An end at zero is taken to be a natural limit, such as ordering nothing.
        stuck = [end for end in (labels.min(), labels.max()) if end and (labels[best] == end).any()]
        if stuck:
            notify(f"The best action is {listed(stuck)}, an end of the grid. A wider grid may hold a better one.")
    decision = expected.isel(action=0, drop=True).copy(data=labels[best.ravel()].reshape(best.shape))
    return xr.Dataset({"decision": decision, "expected_loss": expected})


def _first_best(expected: Floats, error: Vector, by_draw: Callable[[int], Floats]) -> Codes:
    """The first action of least mean loss. Those within their `error` of the least are compared draw by draw."""
    close = expected - error <= (expected + error).min(axis=-1, keepdims=True)
    best = np.asarray(close.argmax(axis=-1))
    close &= close.sum(axis=-1, keepdims=True) > 1
    leader = None
    for place in np.flatnonzero(close.reshape(-1, len(error)).any(axis=0)):
        costs = by_draw(int(place))
        leader = costs if leader is None else leader
        saves = extra_loss(np.ones(costs.shape[-1]), costs, leader) < 0
        best = np.where(close[..., place] & (best < place) & saves, place, best)
        leader = np.where((best == place)[..., None], costs, leader)
    return best


def _costs(draws: xr.DataArray, loss: LossFunction, action: Label) -> xr.DataArray:
    """The action's cost in each draw."""
    # If the function uses labeled costs of its own, xarray's default inner join would silently drop unmatched rows.
    with xr.set_options(arithmetic_join="exact"):  # type: ignore[no-untyped-call]
        costs = loss(draws, action)
    if not isinstance(costs, xr.DataArray):
        costs = draws.copy(data=np.broadcast_to(costs, draws.shape))
    return costs.broadcast_like(draws).astype(np.float64, copy=False)


def _mean_and_size(
    draws: xr.DataArray, dims: list[str], loss: LossFunction, action: Label
) -> tuple[xr.DataArray, float]:
    """The action's mean cost, and the largest magnitude that went into it."""
    costs = _costs(draws, loss, action)
    mean = costs.mean(dims, skipna=False)
    if not np.isfinite(mean.values).all():
        raise ValueError(f"The loss of action {action!r} is NaN or infinite for some draws. Make it finite for all.")
    return mean, max(costs.values.max(), -costs.values.min())
