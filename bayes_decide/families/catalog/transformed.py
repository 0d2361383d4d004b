"""Any family, on transformed columns."""

from collections.abc import Mapping
from typing import Any

from bayes_decide.core.labels import position
from bayes_decide.core.options import check_choice
from bayes_decide.core.types import Label, Labels
from bayes_decide.data.training import Training
from bayes_decide.families.catalog.names import Model, as_family
from bayes_decide.families.compose.monotone import MAP_NAMES, MapChoice
from bayes_decide.families.compose.numeric import NumericFamily
from bayes_decide.families.compose.transformed import fit_transformed
from bayes_decide.families.contract import Density, Family


class Transformed(NumericFamily):
    """A family fitted to transformed columns. The Jacobian is added, so densities stay in the original units.

    `family` is anything that `model=` takes. `transform` is "log", "logit", "yeo-johnson" (its power is fitted), a
    strictly monotone function of an array, or a mapping from some columns to those. `posterior_` and `to_pymc()`
    describe the transformed columns.
    """

    def __init__(
        self, family: Model = "gaussian", transform: MapChoice | Mapping[Any, MapChoice] = "yeo-johnson"
    ) -> None:
        self.family = family
        self.transform = transform

    def check(self, rows: Training) -> None:
        numeric = tuple(rows.features[column] for column in rows.numeric)
        for name, choice in self._choices(numeric).items():
            position(name, numeric, "numeric column")
            if not callable(choice):
                check_choice("transform, if not a function,", choice, MAP_NAMES)

    def fit_numeric(self, rows: Training) -> Density:
        return fit_transformed(as_family(self.family), self._choices(rows.features), rows)

    def like(self, density: Density) -> Family:
        return Transformed(as_family(self.family).like(density), self.transform)

    def _choices(self, features: Labels) -> Mapping[Label, MapChoice]:
        return self.transform if isinstance(self.transform, Mapping) else dict.fromkeys(features, self.transform)
