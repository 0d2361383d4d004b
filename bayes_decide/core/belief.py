"""What a model believes about each row's state, in the form that a decision needs: each action's expected loss."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from bayes_decide.core.labels import label_array
from bayes_decide.core.notices import check_fraction
from bayes_decide.core.types import Array, Codes, Labels, Table


class Belief(ABC):
    """Each action's expected loss for some rows, from class probabilities or from posterior or predictive draws.

    Each row gets one decision. For draws, a row is one combination of their other dimensions, such as one product.
    """

    actions: Labels

    @property
    @abstractmethod
    def expected_loss(self) -> Table:
        """By (obs, action)."""

    @property
    @abstractmethod
    def best(self) -> Codes:
        """Each row's action of least expected loss. A tie goes to the first."""

    @abstractmethod
    def uncertainty(self, interval: float | None) -> tuple[dict[str, Array], dict[str, object]]:
        """Intervals, each action's chance of being best and the like, by (obs) or (obs, action), and attributes."""

    @property
    @abstractmethod
    def layout(self) -> tuple[Mapping[Hashable, int], xr.Coordinates]:
        """The dimensions that the rows lie along in a result, and their labels."""

    def decide(self, action: Codes | None = None, interval: float | None = None, **labels: Labels) -> xr.Dataset:
        """The result of every call that decides. `action` is a policy's, if that is not simply the best."""
        if interval is not None:
            check_fraction("interval", interval)
        decision = label_array(self.actions)[self.best if action is None else action]
        figures, attrs = self.uncertainty(interval)
        return self.labeled({"decision": decision, "expected_loss": self.expected_loss, **figures}, attrs, **labels)

    def labeled(
        self, figures: Mapping[str, Array], attrs: dict[str, object] | None = None, **labels: Labels
    ) -> xr.Dataset:
        """Arrays by (obs) or by (obs, action), with their dimensions and labels. `labels` add further dimensions."""
        sizes, coords = self.layout

        def variable(values: Array) -> Any:
            dims = (*sizes, "action") if values.ndim == 2 else tuple(sizes)
            # fastpath stops xarray from inspecting, and converting, every label among the values.
            return xr.Variable(dims, values.reshape((*sizes.values(), *values.shape[1:])), fastpath=True)

        if any(values.ndim == 2 for values in figures.values()):
            labels["action"] = self.actions
        if labels:
            coords = coords.assign({name: label_array(values) for name, values in labels.items()})
        return xr.Dataset({name: variable(values) for name, values in figures.items()}, coords, attrs)
