"""Heavy-tailed class densities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayes_decide.data.training import Training
from bayes_decide.families.compose.numeric import NumericFamily
from bayes_decide.families.contract import Density
from bayes_decide.families.pymc.family import PyMCModel
from bayes_decide.inference.declaring import feature_dim, scale_root

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable


class StudentT(NumericFamily):
    """A multivariate Student-t for each state, with the weight of its tails learned, sampled by NUTS.

    Its parameters `center`, `spread` and `nu` describe the standardized columns. The options go to nutpie.
    """

    def __init__(
        self,
        *,
        draws: int = 500,
        tune: int = 500,
        chains: int = 4,
        target_accept: float = 0.85,
        progress_bar: bool = True,
        sampler_options: Mapping[str, object] | None = None,
    ) -> None:
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.target_accept = target_accept
        self.progress_bar = progress_bar
        self.sampler_options = sampler_options

    def fit_numeric(self, rows: Training) -> Density:
        return PyMCModel(StudentTFunction(), standardize=True, **self.get_params()).fit_numeric(rows)


@dataclass(frozen=True)
class StudentTFunction:
    def __call__(self, x: "TensorVariable") -> None:
        import pymc as pm

        feature = feature_dim(x)
        center = pm.Normal("center", 0, 2.5, dims=feature)
        nu = pm.Gamma("nu", 2, 0.1)
        root = scale_root("scale", x.type.shape[1])
        pm.Deterministic("spread", pm.math.sqrt((root**2).sum(axis=1)), dims=feature)
        pm.MvStudentT("rows", nu=nu, mu=center, chol=root, observed=x)
