"""Reading tables with a column for each state, in whatever form they come."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.draws import with_draw_dims, with_our_dims
from bayes_decide.core.labels import alignment, as_labels, listed, positive_position
from bayes_decide.core.rows import as_frame, index_of
from bayes_decide.core.types import ColumnLike, Floats, Label, Labels, Table, TableLike

_ROUNDING = 0.005
"""Half a unit in the second decimal place: how far rounding may move one probability."""

type ByStateLike = TableLike | ColumnLike
"""A table with a column for each state, a mapping for one row, or one number a row for the positive state."""


@dataclass(frozen=True)
class StateTable:
    """Values by (obs, state), or by (chain, draw, obs, state)."""

    values: Floats
    states: Labels
    index: pd.Index | None

    @property
    def mean(self) -> Table:
        """The values by (obs, state), averaged over the draws if there are any."""
        return self.values if self.values.ndim == 2 else self.values.mean(axis=(0, 1))

    def ordered(self, states: Labels) -> "StateTable":
        """The same table with its columns in the order of `states`."""
        return StateTable(
            self.values[..., alignment(self.states, states, "The table", entry="column")], states, self.index
        )


def as_distributions(values: Floats, name: str) -> Floats:
    """Probabilities that sum to exactly one along the last axis. Only rounding is forgiven."""
    if not (values.min() >= 0 and values.max() <= 1 + 1e-6):
        place = tuple(np.argwhere(~((values >= 0) & (values <= 1 + 1e-6)))[0])
        raise ValueError(f"{name} holds {values[place]:g}{_in_row(place[:-1])}. Each must be a number from 0 to 1.")
    total = (values @ np.ones(values.shape[-1]))[..., None]
    off = np.abs(total - 1)
    if off.max() > min(_ROUNDING * values.shape[-1], 0.02) + 1e-9:
        place = np.unravel_index(off.argmax(), off.shape)
        raise ValueError(
            f"{name} sums to {total[place]:.6g}{_in_row(place[:-1])}, not 1. Give every state's probability, once."
        )
    return values / total


def check_not_outcomes(draws: Floats, purpose: str) -> None:
    """Refuse draws by (draw, ...) that switch between 0 and 1, for work that reads each as a probability.

    Their mean is still a probability, so nothing else needs to refuse them.
    """
    if all(((part == 0) | (part == 1)).all() for part in (draws[0], draws)) and (draws != draws[0]).any():
        raise ValueError(
            "Every draw is 0 or 1, so these are outcomes, as in a posterior predictive, and not probabilities. "
            f"{purpose} needs the draws of the probability itself, such as trace.posterior['p']."
        )


def _in_row(place: tuple[np.intp, ...]) -> str:
    return f" in row {place[-1]}" if place else ""


def read_probability(
    probability: ByStateLike, states: Iterable[Label] | None, positive: Label | None, known: Labels
) -> StateTable:
    """P(state | x). With two `known` states, it may be that of the positive one alone."""
    named = None if states is None else as_labels(states, "state")
    if isinstance(probability, xr.DataArray):
        probability = with_our_dims(probability, named or known)
    if _lacks_state_axis(probability, named, positive, known):
        table = read_two_states(probability, named or known, positive)
    else:
        table = read_state_table(probability, named, "The probability")
    return replace(table, values=as_distributions(table.values, "The probability"))


def _lacks_state_axis(probability: Any, named: Labels | None, positive: Label | None, known: Labels) -> bool:
    """Whether the input is one number a row, and not a column for each state."""
    if isinstance(probability, xr.DataArray):
        rows = set(probability.dims) - {"chain", "draw"}
        return "state" not in rows and len(rows) < 2
    if isinstance(probability, Mapping) or hasattr(probability, "columns") or np.ndim(probability) > 1:
        return False
    if isinstance(probability, pd.Series) and positive is None and set(probability.index) == set(known):
        if set(known) == {0, 1}:
            raise ValueError("A Series indexed 0 and 1 may be two rows or one. Pass positive=1, or a dict for one row.")
        return False
    return positive is not None or named is None


def read_positive(values: ByStateLike, states: Labels, positive: Label | None) -> tuple[Floats, int, pd.Index | None]:
    """Read one number a row for the positive state. Gives the numbers, that state's position, and the row labels."""
    if len(states) != 2:
        raise ValueError(
            f"One number a row can describe two states, but here they are {listed(states)}. "
            "Give a column for each state, or name the two with states=."
        )
    place = positive_position(states, positive)
    if isinstance(values, xr.DataArray):
        values = _arranged(with_draw_dims(values).expand_dims("state", axis=-1)).squeeze("state")
    return _numbers(np.atleast_1d(np.asarray(values)), "The input"), place, index_of(values)


def read_two_states(probability: ByStateLike, states: Labels, positive: Label | None) -> StateTable:
    """Both states' probabilities, from that of the positive one."""
    values, place, index = read_positive(probability, states, positive)
    columns = [1 - values, values] if place == 1 else [values, 1 - values]
    return StateTable(np.stack(columns, axis=-1), states, index)


def read_state_table(table: ByStateLike, states: Labels | None, name: str) -> StateTable:
    """A table whose columns carry the states as labels, or are in the order of `states`."""
    labels, index = None, None
    if isinstance(table, xr.DataArray):
        table = _arranged(with_our_dims(table, states or ()))
        labels, index = table.indexes.get("state"), table.indexes.get("obs")
    elif isinstance(table, pd.Series):
        labels = table.index
    elif isinstance(table, Mapping) or hasattr(table, "columns"):
        index, table = index_of(table), as_frame(table)
        labels = table.columns
    values = np.atleast_2d(_numbers(table, name))
    if values.ndim != 2 and not isinstance(table, xr.DataArray):
        raise ValueError(f"{name} has shape {values.shape}. Give draws as a DataArray with 'chain' and 'draw'.")
    if states and isinstance(labels, pd.RangeIndex) and set(states) != set(labels):
        labels = None  # pandas numbered these columns by default, so they are in the order of `states`
    if labels is not None:
        columns = as_labels(labels, "state")
        order = alignment(columns, states or columns, name, entry="column")
        return StateTable(values if states is None else values[..., order], states or columns, index)
    if states is None:
        raise ValueError(f"{name} has no labels on its columns. Name them in order, as in states=model.classes_.")
    if values.shape[-1] != len(states):
        raise ValueError(
            f"{name} has {values.shape[-1]} columns for the {len(states)} states {listed(states)}. "
            "Give one column a state, or one number a row with positive=."
        )
    return StateTable(values, states, index)


def _numbers(values: object, name: str) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers: {error}. Drop any other column, and fill gaps.") from None
    if not numbers.size:
        raise ValueError(f"{name} has no rows. Give at least one.")
    return numbers


def _arranged(array: xr.DataArray) -> xr.DataArray:
    """Dimensions renamed and ordered as (obs, state) or (chain, draw, obs, state)."""
    sampled = [name for name in ("chain", "draw") if name in array.dims]
    rows = [name for name in array.dims if name not in ("chain", "draw", "state")]
    if "state" not in array.dims or len(rows) > 1:
        raise ValueError(
            f"The dimensions {listed(rows)} do not say which runs over rows and which over states. "
            "Rename the states' dimension to 'state', and keep one for the rows."
        )
    array = array.rename({rows[0]: "obs"}) if rows and rows[0] != "obs" else array
    wanted = ["chain", "draw", "obs", "state"] if sampled else ["obs", "state"]
    return array.expand_dims([name for name in wanted if name not in array.dims]).transpose(*wanted)
