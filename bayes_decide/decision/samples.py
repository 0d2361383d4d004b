"""Decisions about a continuous state, from its posterior predictive draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import least
from bayes_decide.core.labels import as_labels, label_array, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_choice
from bayes_decide.core.types import Labels

_SAMPLE_DIMS = ("chain", "draw", "sample")


@dataclass(frozen=True)
class LinearLoss:
    """Each unit by which the action falls short of the state costs `under`, and each unit beyond it `over`."""

    under: float
    over: float

    def __post_init__(self) -> None:
        if not (0 < self.under < np.inf and 0 < self.over < np.inf):
            raise ValueError(f"under and over must be costs above zero; got {self.under!r} and {self.over!r}.")

    @property
    def level(self) -> float:
        """The quantile of the state that is the best action."""
        return self.under / (self.under + self.over)

    def __call__(self, state: Any, action: Any) -> Any:
        return np.maximum(self.under * (state - action), self.over * (action - state))


def _squared(state: Any, action: Any) -> Any:
    return (state - action) ** 2


def decide_samples(
    samples: Any, loss: str | Callable[[Any, Any], Any] = "squared", *, actions: Any = None
) -> xr.Dataset:
    """The action of least expected loss for a continuous state.

    `samples` is a DataArray whose `chain` and `draw` are averaged over and whose other dimensions are kept, or
    an array with draws along its first axis. `loss` is "squared", "absolute", a `LinearLoss`, or a function
    `loss(state, action)` of the draws and one action.

    With `actions`, the best of those is chosen (a tie goes to the first) and `expected_loss` has a dimension
    `action`. Without, the named losses give their exact optimum, the mean or a quantile, and its `expected_loss`.
    """
    draws, dims = _read(samples)
    if isinstance(loss, str):
        check_choice("loss, if not a function,", loss, ("squared", "absolute"))
        loss = _squared if loss == "squared" else LinearLoss(1, 1)
    if actions is not None:
        return _best_of(
            draws, dims, loss, as_labels(np.asarray(actions) if hasattr(actions, "dims") else actions, "action")
        )
    if isinstance(loss, LinearLoss):
        decision = draws.quantile(loss.level, dims, method="inverted_cdf").drop_vars("quantile")
    elif loss is _squared:
        decision = draws.mean(dims)
    else:
        raise ValueError("A loss function needs the actions to choose from, as in actions=np.linspace(0, 100, 201).")
    return xr.Dataset({"decision": decision, "expected_loss": loss(draws, decision).mean(dims)})


def _read(samples: Any) -> tuple[xr.DataArray, list[str]]:
    if isinstance(samples, xr.Dataset | xr.DataTree):
        raise TypeError("Choose one variable, as in trace.posterior_predictive['demand'].")
    if isinstance(samples, pd.DataFrame):
        samples = xr.DataArray(samples.to_numpy(), {"obs": samples.columns}, ("draw", "obs"))
    if not isinstance(samples, xr.DataArray):
        if np.ndim(samples) not in (1, 2):
            raise ValueError("An array of samples is by (draw) or (draw, obs). Label any other as a DataArray.")
        samples = xr.DataArray(np.asarray(samples), dims=("draw", "obs")[: np.ndim(samples)])
    dims = [dim for dim in _SAMPLE_DIMS if dim in samples.dims]
    if not dims:
        raise ValueError(f"The samples have the dimensions {listed(samples.dims)}. Name that of the draws 'draw'.")
    draws = samples.astype(np.float64)  # unsigned counts would wrap around when subtracted
    if not draws.size or not np.isfinite(draws.values).all():
        raise ValueError("The samples are empty, or hold NaN or infinite values. Drop those draws or rows.")
    return draws, dims


def _best_of(draws: xr.DataArray, dims: list[str], loss: Callable[[Any, Any], Any], actions: Labels) -> xr.Dataset:
    if not actions:
        raise ValueError("actions is empty. Give at least one.")
    labels = label_array(actions)
    means = [_mean_loss(draws, dims, loss, action) for action in actions]
    expected = xr.concat(means, "action", join="exact").assign_coords(action=labels).transpose(..., "action")
    best = least(expected.values)
    if labels.dtype.kind in "if" and len(labels) > 10:
        stuck = [end for end in (labels.min(), labels.max()) if end and (labels[best] == end).any()]
        if stuck:
            notify(f"The best action is {listed(stuck)}, an end of the grid. A wider grid may hold a better one.")
    decision = expected.isel(action=0, drop=True).copy(data=labels[best.ravel()].reshape(best.shape))
    return xr.Dataset({"decision": decision, "expected_loss": expected})


def _mean_loss(draws: xr.DataArray, dims: list[str], loss: Callable[[Any, Any], Any], action: Any) -> xr.DataArray:
    # An inner join with labeled costs would drop rows.
    with xr.set_options(arithmetic_join="exact"):  # type: ignore[no-untyped-call]
        costs = loss(draws, action)
    if not isinstance(costs, xr.DataArray):
        costs = draws.copy(data=np.broadcast_to(costs, draws.shape))
    mean: xr.DataArray = costs.broadcast_like(draws).mean(dims, skipna=False)
    if not np.isfinite(mean.values).all():
        raise ValueError(f"The loss of action {action!r} is NaN or infinite for some draws. Make it finite for all.")
    return mean
