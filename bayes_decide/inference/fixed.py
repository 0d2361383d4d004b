"""PyMC distributions whose parameters are all fixed."""

from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import MvStudentTRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import rvs_in_graph
from pytensor.compile import Function
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Table, Vector
from bayes_decide.inference.graphs import interpreted, pytensor_lock
from bayes_decide.inference.measure import Likelihood


def width(distribution: TensorVariable) -> int:
    """The number of columns in one draw. A distribution with random parameters is refused."""
    if distribution.ndim > 1 or rvs_in_graph(pm.logp(distribution, distribution.type(), warn_rvs=False)):
        raise ValueError("A known distribution is of one row, with fixed parameters, as in pm.Normal.dist(0, 1).")
    return int(np.size(pm.draw(distribution, mode="FAST_COMPILE", random_seed=0)))


def elliptical_parts(distribution: TensorVariable) -> tuple[Vector, Table, Vector | None] | None:
    """The center, scale matrix and degrees of freedom of a normal or a multivariate t."""
    op = distribution.owner.op
    if not isinstance(op, NormalRV | MvNormalRV | MvStudentTRV):
        return None
    parameters = interpreted([], op.dist_params(distribution.owner))()
    *tails, center, scale = (np.asarray(value, float) for value in parameters)
    ones = np.ones(width(distribution))
    scale = np.diag((scale * ones) ** 2) if isinstance(op, NormalRV) else scale
    return center * ones, scale, np.ravel(tails[0]) if tails else None


class Functions:
    """A fixed distribution's density, cdf and sampler, as functions of NumPy arrays."""

    def __init__(self, distribution: TensorVariable) -> None:
        self.distribution = distribution
        self.x = pt.matrix("x")
        self.value = (self.x if distribution.ndim else self.x[:, 0]).astype(distribution.dtype)

    @cached_property
    def _log_density(self) -> Function:
        return interpreted([self.x], pm.logp(self.distribution, self.value))

    @cached_property
    def _log_cdf(self) -> Function:
        try:
            return interpreted([self.x], pm.logcdf(self.distribution, self.value))
        except NotImplementedError:
            raise NotSupportedError("PyMC has no cdf for this distribution.", "Use predictive_trials().") from None

    def atoms(self, row: Table) -> list[frozenset[float]]:
        """For each column, the values that have a probability mass although it is continuous."""
        likelihood = Likelihood(self.distribution, self.value, np.arange(row.shape[1]), self.x)
        return [measure.atoms for measure in likelihood.measures(row, [()])]

    def log_density(self, x: Table) -> Vector:
        with pytensor_lock, np.errstate(all="ignore"):
            return np.asarray(np.reshape(self._log_density(x), (len(x), -1)).sum(axis=1))

    def cdf(self, values: Vector) -> Vector:
        with pytensor_lock, np.errstate(all="ignore"):
            return np.asarray(np.exp(self._log_cdf(values[:, None]))).ravel()

    def sample(self, n: int, rng: np.random.Generator) -> Table:
        many = change_dist_size(self.distribution, n, expand=True)
        return np.reshape(pm.draw(many, mode="FAST_COMPILE", random_seed=rng), (n, -1)).astype(np.float64)
