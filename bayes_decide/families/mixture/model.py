"""The Gaussian mixture as a PyMC model of standardized columns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayes_decide.families.gaussian.conjugate import Form
from bayes_decide.inference.declaring import feature_dim, scale_root

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable


@dataclass(frozen=True)
class MixtureFunction:
    """A model function. Two with the same options are equal, so their states share one compiled model."""

    components: int
    form: Form
    relative_spread: tuple[float, ...]
    """What makes a sphere in the data's own units, for each standardized column."""

    def __call__(self, x: "TensorVariable") -> None:
        import pymc as pm

        width, count = x.type.shape[1], self.components
        pm.modelcontext(None).add_coord("component", range(count))
        centers = pm.Normal("center", 0, 2, dims=("component", feature_dim(x)))
        if self.form == "full":
            roots = [scale_root(f"scale_{component}", width) for component in range(count)]
        elif self.form == "shared":
            roots = [scale_root("scale", width)] * count
        else:
            spread = pm.InverseGamma("spread", 1.0, 0.2, shape=(count, width if self.form == "diagonal" else 1))
            roots = [spread[component] * np.diag(self.relative_spread) for component in range(count)]
        if count == 1:
            pm.MvNormal("rows", centers[0], chol=roots[0], observed=x)
            return
        normals = [pm.MvNormal.dist(centers[component], chol=root) for component, root in enumerate(roots)]
        pm.Mixture("rows", pm.Dirichlet("weight", np.full(count, 2.0)), normals, observed=x)
