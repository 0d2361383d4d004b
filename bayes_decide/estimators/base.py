"""What the classifier and the density estimator share."""

from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from bayes_decide.analysis.novelty import novelty
from bayes_decide.core.labels import position
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.options import check_count
from bayes_decide.core.rows import index_or_range, obs_coords
from bayes_decide.core.types import Label, PathLike, Seed
from bayes_decide.families.catalog.names import as_family
from bayes_decide.families.queries.diagnostics import diagnose
from bayes_decide.fitted.criteria import as_elpd, joint_evidence, joint_maximum, pointwise_loo
from bayes_decide.fitted.description import describe
from bayes_decide.fitted.model import Fit
from bayes_decide.fitted.trees import posterior_tree, predictive_tree
from bayes_decide.inference.builder import open_model


class DensityModel(BaseEstimator):  # type: ignore[misc]
    model: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `model__covariance` and the like work on a model given by name too."""
        if any(name.startswith("model__") for name in params):
            params["model"] = as_family(params.get("model", self.model))
        super().set_params(**params)
        return self

    @property
    def _fitted(self) -> Fit:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit

    def _keep(self, fit: Fit) -> Self:
        self._fit = fit
        self.n_features_in_ = len(fit.schema.features)
        self.__dict__.pop("feature_names_in_", None)
        if fit.schema.named and all(isinstance(name, str) for name in fit.schema.features):
            self.feature_names_in_ = np.array(fit.schema.features, dtype=object)
        return self

    @property
    def posterior_(self) -> xr.DataTree:
        """The posterior draws, for `az.summary` and ArviZ's plots. A point estimate is one draw."""
        return posterior_tree(self._fitted)

    def to_pymc(self, state: Label | None = None) -> Any:
        """A new `pm.Model` of the training rows, for all the states or for one.

        States that share parameters have one model between them, whichever is asked for.
        """
        fit = self._fitted
        place = None if state is None else position(state, fit.rows.states, "state")
        with open_model(fit.rows.states) as model:
            fit.density.declare(fit.training, None if fit.density.joint else place)
        return model

    def loo(self, target: str = "state") -> Any:
        """The leave-one-out log score, as an `az.ELPDDataLOO` for `az.compare`.

        `target="state"` scores p(state | x), which is what decisions need, and "joint" scores p(x, state).
        With no states both are p(x). Groups are left out, and summed, whole.
        """
        fit = self._fitted
        return as_elpd(pointwise_loo(fit, target), fit.rows.groups, fit.left_out.pareto_k, target, fit.density.draws)

    def bic(self) -> float:
        """-2 log L + d log N at the maximum of p(x, state), or with no states p(x). Smaller is better."""
        return joint_maximum(self._fitted).penalized(np.log(len(self._fitted.rows.x)))

    def aic(self) -> float:
        """-2 log L + 2 d at the maximum of p(x, state), or with no states p(x). Smaller is better."""
        return joint_maximum(self._fitted).penalized(2)

    def log_evidence(self) -> float:
        """log p(x, state) of the training rows with the parameters integrated out, for conjugate families."""
        return joint_evidence(self._fitted)

    def description_length(self) -> float:
        """The bits that the model and the rows given it take, in the two-part code: BIC / (2 log 2).

        Continuous columns add a constant for their precision, so only differences mean anything.
        """
        return float(self.bic() / np.log(4))

    @property
    def members_(self) -> pd.Series:
        """A stack's members and their weights, heaviest first. They multiply logs, and need not sum to 1."""
        try:
            return self._fitted.density.members()
        except NotSupportedError as error:
            raise AttributeError(str(error)) from None

    def __str__(self) -> str:
        return f"{self!r}\n{describe(self._fit)}" if self.__sklearn_is_fitted__() else repr(self)

    def save(self, path: PathLike, *, training_rows: bool = True) -> None:
        """Write one netCDF file that `bd.load` reads, and whose posterior ArviZ opens.

        It holds the training rows, which leave-one-out and reports need, unless `training_rows` is False.
        """
        from bayes_decide.storage.files import save

        save(self, path, training_rows)

    def novelty(self, X: Any, *, method: str = "predictive") -> xr.DataArray:
        """A p-value for each row: the chance of a row with a lower p(x). Small means unlike anything seen.

        "predictive" compares with rows simulated from the model. "loo" compares with the training rows, each
        left out; it holds even if the model is wrong, but cannot go below 1 / (rows + 1) and takes no gaps.
        """
        x, index, _ = self._fitted.read(X)
        coords = obs_coords(index_or_range(index, len(x)))
        return xr.DataArray(novelty(self._fitted, x, method), coords, "obs", name="novelty")

    def diagnostics(self) -> pd.DataFrame:
        """For each state: the worst R-hat, ESS and Pareto k, the divergences, and a verdict.

        `effective_draws` is the fewest draws that carry the density of one of the state's own rows.
        A closed form has the verdict "exact" and no figures.
        """
        fit = self._fitted
        return diagnose(fit.density, fit.rows, fit.left_out.pareto_k if fit.density.sampled else None)

    def predictive_checks(self, *, draws: int = 200, prior: bool = True, random_state: Seed = None) -> xr.DataTree:
        """`observed_data`, `posterior_predictive` and `prior_predictive`, for ArviZ's `plot_ppc_*`.

        Each feature is a variable over `obs`, with the rows' states as a coordinate; a category is its code.
        `prior=False` leaves out the prior group, which an improper prior cannot give.
        """
        check_count("draws", draws)
        return predictive_tree(self._fitted, draws, prior, self._fitted.rng(random_state))
