"""Heavy-tailed class densities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayes_decide.data.training import Training
from bayes_decide.families.compose.product import NumericFamily
from bayes_decide.families.contract import Density
from bayes_decide.families.pymc.family import PyMCModel
from bayes_decide.inference.builder import feature_dim, scale_root

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable


class StudentT(NumericFamily):
    """A multivariate Student-t for each state, with the weight of its tails learned, sampled by NUTS.

    Outliers move it far less than they move a Gaussian.

    Parameters
    ----------
    draws : int, default 500
        The draws that each chain keeps, at least 4.
    tune : int, default 500
        The warm-up steps of each chain, which are discarded.
    chains : int, default 4
        The number of chains.
    target_accept : float, default 0.85
        The acceptance rate that the step size is tuned to. Raise it if draws diverge.
    progress_bar : bool, default True
        Show nutpie's progress.
    sampler_options : mapping, optional
        Further arguments for `nutpie.sample`, which override those above. The seed is not among them: it comes
        from the estimator's `random_state`.

    Notes
    -----
    The parameters `center`, `spread` and `nu` describe the standardized columns. Their priors are Normal(0, 2.5)
    for each center, inverse-gamma(1, 0.2) for each spread, and gamma with shape 2 and rate 0.1 for the degrees of
    freedom `nu`. The correlations are LKJ(2).

    References
    ----------
    Gelman, A. et al. (2013). Bayesian Data Analysis, 3rd edition, chapter 17. CRC Press.

    Examples
    --------
    One wild row pulls the mean to about 1, but the fitted density still peaks near 0:

    >>> x = np.append(np.random.default_rng(0).normal(size=30), 35)[:, None]
    >>> density = bd.DensityEstimator(bd.StudentT(progress_bar=False), random_state=0).fit(x)
    >>> int(density.score_samples([[0.0], [1.0], [2.0]]).argmax())
    0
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
