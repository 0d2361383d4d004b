"""Each action's loss in each draw, from whatever form the user gives it in."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import fft

from bayes_decide.core.draws import Draws, as_drawn, broadcast, by_draw, draw_dims, in_order_of, without_draws
from bayes_decide.core.labels import ByLabel, as_labels, listed
from bayes_decide.core.rows import as_frame
from bayes_decide.core.types import Array, Floats, Frame, Label, Labels, Table, Vector

EACH = "parameter"
_MOST_BATCHES = 1000
_SHORTEST_RUN = 4

type LossesLike = xr.DataArray | xr.Dataset | Frame | ByLabel[Any]
"""An array with the dimension `action`, or else a variable, a column or an entry for each action."""
_EMPTY = "The losses are empty. Give at least one action, with its loss in each draw."


class MeanError(NamedTuple):
    se: Vector
    effective_draws: Vector
    """How many independent, equally weighted draws would give that error. Never more than there are."""

    def at_most(self, draws: float) -> "MeanError":
        """The error if the draws are known to be worth no more than this many."""
        effective = np.minimum(self.effective_draws, draws)
        return MeanError(self.se * np.sqrt(self.effective_draws / effective), effective)


def mean_error(values: Table, weight: Vector, chains: int) -> MeanError:
    """For each column of values by (draw, series), whose chains follow one another. The weights sum to one."""
    deviation = values - weight @ values
    variance = np.einsum("d,ds,ds->s", weight, deviation, deviation)
    deviation *= weight[:, None]
    squared_error = _variance_of_sum(deviation, chains)
    most = 1 / (weight @ weight)
    varies = (squared_error > 0) & (variance > 0)
    effective = np.minimum(np.divide(variance, squared_error, out=np.full(len(variance), most), where=varies), most)
    return MeanError(np.sqrt(variance / effective), effective)


def _variance_of_sum(terms: Table, chains: int) -> Vector:
    """By Geyer's initial monotone sequence, over chains that are split in two to show any drift."""
    half = len(terms) // chains // 2
    # Summing neighbors leaves the total as it is, and shortens the transform.
    batch = max(min(-(-len(terms) // _MOST_BATCHES), half // _SHORTEST_RUN), 1)
    length = half // batch
    if length < _SHORTEST_RUN:
        return np.asarray(np.einsum("ds,ds->s", terms, terms))
    used = terms.reshape(chains, -1, terms.shape[1])[:, : 2 * length * batch]
    runs = used.reshape(2 * chains, length, batch, -1).sum(axis=2)
    within, between = _autocovariance(runs), runs.mean(axis=1).var(axis=0, ddof=1)
    covariance = within + between
    covariance[1:] -= within[0] / (length - 1)  # `between` holds this much even if the runs agree
    pairs = covariance[: length - length % 2].reshape(length // 2, 2, -1).sum(axis=1)
    long_run = 2 * np.minimum.accumulate(pairs).clip(0).sum(axis=0) - covariance[0]
    return np.asarray(long_run * len(terms) / batch)


def _autocovariance(runs: Floats) -> Table:
    """By (lag, series), averaged over runs by (run, step, series)."""
    length = runs.shape[1]
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(runs - runs.mean(axis=1, keepdims=True), padded, axis=1)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    return np.asarray(fft.irfft(power, padded, axis=0)[:length] / length)


@dataclass(frozen=True, eq=False)
class ActionLosses:
    """Losses that are made one action at a time, as all of them together may not fit in memory.

    A case is one combination of the dimensions that are kept, such as one product at one price.
    """

    draws: Draws
    weight: Vector
    """By draw, with a sum of one."""
    actions: Labels
    cases: xr.DataArray
    """Has the kept dimensions and their labels. Its values mean nothing."""
    compute: Callable[[int], Array]
    """From an action's position to its losses by (draw, ...)."""
    are_by_draw: bool = True
    """False if a user's function gave only their means."""

    @classmethod
    def read(cls, losses: LossesLike, weights: Any) -> Self:
        if isinstance(losses, xr.DataArray):
            draws, actions, cases, compute = _from_array(losses)
        else:
            draws, actions, cases, compute = _from_columns(_columns(losses))
        if not cases.size:
            raise ValueError(_EMPTY)
        result = cls(draws, draws.weights(weights), actions, cases, compute)
        result.check_several_draws()
        return result

    def check_several_draws(self) -> None:
        if np.count_nonzero(self.weight) < 2:
            cause = "All the weight is on a single draw" if len(self.draws) > 1 else "There is a single draw"
            raise ValueError(
                f"{cause}, which says nothing of uncertainty. Give all the posterior's draws, and not their mean."
            )

    def of(self, place: int) -> Table:
        """One action's losses by (draw, case), all finite."""
        values = self.compute(place)
        if values.dtype.kind not in "biuf":
            values = _numbers(values, self.actions[place])
        table = values.astype(np.float64, copy=False).reshape(len(self.draws), -1)
        if not np.isfinite(table.sum()) and (bad := ~np.isfinite(table)).any():
            case = int(bad.any(axis=0).argmax())
            raise ValueError(
                f"The loss of action {self.actions[place]!r} is NaN or infinite in {bad[:, case].sum():,} of "
                f"{len(table):,} draws{self._naming(case)}. Make it finite for all; a large loss rules an action out."
            )
        return table

    def __iter__(self) -> Iterator[Table]:
        return map(self.of, range(len(self.actions)))

    def mean(self, values: Table) -> Vector:
        return self.weight @ values

    def error(self, values: Table) -> MeanError:
        return mean_error(values, self.weight, self.draws.chains)

    def quantiles(self, values: Table, levels: list[float]) -> Table:
        """By (level, case): the lowest draw with at least that share of the weight at or below it."""
        weights = None if self._equally_weighted else self.weight
        return np.asarray(np.quantile(np.asfortranarray(values), levels, 0, method="inverted_cdf", weights=weights))

    def labeled(self, values: Array) -> xr.DataArray:
        """One value for each case, with the kept dimensions."""
        return self.cases.copy(data=values.reshape(self.cases.shape)).rename(None).drop_attrs()

    @cached_property
    def _equally_weighted(self) -> bool:
        return bool((self.weight == self.weight[0]).all())

    def _naming(self, case: int) -> str:
        places = zip(self.cases.dims, np.unravel_index(case, self.cases.shape), strict=True)
        return "".join(f", for {dim} {listed([self.cases.get_index(dim)[place]])}" for dim, place in places)


type _Parts = tuple[Draws, Labels, xr.DataArray, Callable[[int], Array]]


def _from_array(losses: xr.DataArray) -> _Parts:
    if "action" not in losses.dims:
        raise ValueError(
            f"The losses have the dimensions {listed(losses.dims)}. Name that of the actions 'action', as in "
            "losses.rename(variant='action'), or give a mapping from each action to its losses."
        )
    draws = Draws.of(losses, "the losses")
    if not losses.size:
        raise ValueError(_EMPTY)
    actions, cases = as_labels(losses.get_index("action"), "action"), without_draws(losses).isel(action=0, drop=True)

    def compute(place: int) -> Array:
        return losses.isel(action=place).transpose(*draws.dims, ...).values.reshape(len(draws), -1)[draws.order]

    return draws, actions, cases, compute


def _columns(losses: object) -> dict[Label, Any]:
    """The losses of each action, as a number or a DataArray."""
    if isinstance(losses, xr.DataTree) or not (isinstance(losses, Mapping) or hasattr(losses, "columns")):
        raise TypeError(
            f"The losses must say which draws belong to which action; got a {type(losses).__name__}. Give a DataArray "
            "by (chain, draw, action), or a mapping such as {'ship': -trace.posterior['gain'], 'keep': 0}."
        )
    if isinstance(losses, xr.Dataset) and "action" in losses.dims:
        raise TypeError(f"Choose the variable that holds the losses, from {listed(losses.data_vars)}.")
    items = list((losses if isinstance(losses, Mapping) else by_draw(as_frame(losses))).items())
    columns = dict(zip(as_labels([action for action, _ in items], "action"), (loss for _, loss in items), strict=True))
    for action, loss in columns.items():
        if not isinstance(loss, xr.DataArray) and np.ndim(loss) > 1:
            raise ValueError(
                f"The losses of action {action!r} have the shape {np.shape(loss)}. Give one for each draw, or name "
                "the dimensions in a DataArray."
            )
    return {action: _as_array(loss) for action, loss in columns.items()}


def _as_array(loss: Any) -> xr.DataArray:
    if isinstance(loss, xr.DataArray | pd.Series):
        return as_drawn(loss)
    return xr.DataArray(np.asarray(loss), dims=("draw",)[: np.ndim(loss)])


def _from_columns(columns: dict[Label, xr.DataArray]) -> _Parts:
    drawn = {action: loss for action, loss in columns.items() if draw_dims(loss)}
    if not drawn:
        raise ValueError("No action's loss has draws. Give arrays by (chain, draw), and not their means.")
    first = max(drawn, key=lambda action: len({"chain", "draw"} & set(drawn[action].coords)))
    draws = Draws.of(drawn[first], f"the losses of {first!r}")
    if not len(draws):
        raise ValueError(_EMPTY)
    cases, aligned = xr.DataArray(0.0), []
    for action, loss in columns.items():
        name = f"the losses of {action!r}"
        aligned.append(in_order_of(cases, draws.paired(loss, name) if action in drawn else loss, name))
        cases = xr.broadcast(cases, without_draws(aligned[-1]))[0]
    sizes = {"draw": len(draws), **cases.sizes}
    return draws, tuple(columns), cases, lambda place: broadcast(aligned[place], sizes)


def _numbers(values: Array, action: Label) -> Array:
    try:
        return np.where(pd.isna(values), np.nan, values.astype(object)).astype(np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"The losses of action {action!r} are not numbers. Give only the actions' losses.") from None
