"""The actions that a loss function is tried on: labels, or the rows of a frame."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.labels import as_labels, label_array, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import as_frame
from bayes_decide.core.types import Array, Frame, Label, Labels, Mask

_SHORTEST_GRID = 11


class Row(dict[Label, Any]):
    """A frame's row, read by key or as attributes. A Series would change the types, and has its own `size`."""

    def __init__(self, cells: Mapping[Label, Any]) -> None:
        super().__init__(cells)
        vars(self).update({name: cell for name, cell in cells.items() if isinstance(name, str)})


@dataclass(frozen=True, eq=False)
class Candidates:
    labels: Labels
    arguments: Sequence[object]
    """What the function is given for each."""
    frame: pd.DataFrame | None = None

    @classmethod
    def read(cls, actions: Iterable[Label] | Frame) -> Self:
        if isinstance(actions, list) and actions and all(isinstance(action, Mapping) for action in actions):
            actions = pd.DataFrame(actions)
        if getattr(actions, "ndim", 1) == 2 and not hasattr(actions, "columns"):
            raise TypeError("Give actions of several parts as a frame, with a named column for each part.")
        if hasattr(actions, "columns"):
            frame = as_frame(actions)
            if not frame.index.is_unique:
                raise ValueError("The index of actions labels them, and it has repeats. Use .reset_index(drop=True).")
            result = cls(as_labels(frame.index, "action"), list(map(Row, frame.to_dict("records"))), frame)
        else:
            # The items of a DataArray are DataArrays, which cannot be labels.
            labels = as_labels(np.asarray(actions) if hasattr(actions, "dims") else actions, "action")
            result = cls(labels, labels)
        if not result.labels:
            raise ValueError("actions is empty. Give at least one.")
        return result

    def described(self, result: xr.Dataset) -> xr.Dataset:
        """The result with the frame's columns as coordinates, and a notice if a grid seems too short."""
        chosen = result.get_index("action").isin(result["decision"].values.ravel())
        if self.frame is None:
            _warn_at_an_end(label_array(self.labels), chosen, "action")
            return result
        for name, column in self.frame.items():
            _warn_at_an_end(column.to_numpy(), chosen, f"action's {name}")
        columns = {name: column for name, column in self.frame.items() if name not in {*result.variables, *result.dims}}
        return result.assign_coords({name: ("action", column.to_numpy()) for name, column in columns.items()})


def _warn_at_an_end(grid: Array, chosen: Mask, noun: str) -> None:
    if grid.dtype.kind not in "if" or len(np.unique(grid)) < _SHORTEST_GRID:
        return
    # An end at zero is taken to be a natural limit, such as ordering nothing.
    if stuck := [end for end in (grid.min(), grid.max()) if end and end in grid[chosen]]:
        notify(f"The best {noun} is {listed(stuck)}, an end of the grid. A wider grid may hold a better one.")
