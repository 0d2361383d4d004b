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
    """A family fitted to transformed columns, with densities that stay in the original units.

    Parameters
    ----------
    family : str, family or function, default "gaussian"
        Anything that `model=` takes.
    transform : {"yeo-johnson", "log", "logit"}, function or mapping, default "yeo-johnson"
        "yeo-johnson" takes any number, and its power is fitted, from 0 to 2. "log" needs values above 0, and
        "logit" values strictly between 0 and 1. A function takes an array, and must be strictly monotone. A
        mapping gives one of these for some numeric columns, and leaves the others as they are.

    Notes
    -----
    With z = g(x), the Jacobian is added: log p(x) = log p(z) + Σ log |g'(xⱼ)|, over the continuous columns j that
    were measured. The slope and the inverse of your own function are found numerically.

    `posterior_` and `to_pymc()` describe the transformed columns.

    Examples
    --------
    On skewed rows, a Gaussian of the logarithm has a lower log loss than a Gaussian. The two can be compared, as
    both are densities of x:

    >>> x = np.random.default_rng(0).lognormal(size=(200, 1))
    >>> models = [bd.Gaussian(), bd.Transformed("gaussian", "log")]
    >>> [round(bd.DensityEstimator(model).fit(x[:100]).log_loss(x[100:]), 1) for model in models]
    [1.7, 1.3]
    """

    def __init__(
        self, family: Model = "gaussian", transform: MapChoice | Mapping[Any, MapChoice] = "yeo-johnson"
    ) -> None:
        self.family = family
        self.transform = transform

    def check(self, rows: Training) -> None:
        if as_family(self.family).given_names:
            raise ValueError("Transformed would change the given columns too. Use pm.LogNormal, or standardize=True.")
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
