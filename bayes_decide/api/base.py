"""What the estimators share, and the way from an estimator to its fitted model and back."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from bayes_decide.core.labels import factorize, label_array
from bayes_decide.core.types import PathLike
from bayes_decide.fitted import criteria
from bayes_decide.fitted.arviz_trees import posterior_tree
from bayes_decide.fitted.model import FittedModel


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Options, and once fitted, one value that holds all the rest. So a fit that fails changes nothing."""

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    @property
    def _fitted(self) -> FittedModel:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit

    def _keep(self, fitted: FittedModel) -> Self:
        self._fit = fitted
        names = fitted.schema.read_columns
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if fitted.schema.named and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    @property
    def posterior_(self) -> xr.DataTree:
        """The posterior draws, for `az.summary` and ArviZ's plots.

        A point estimate is one draw. A sampled model also has the group `sample_stats`. A polynomial's coefficients
        are those of its Legendre terms. The default model's parameters are its members' weights; a bandit's gives each
        action's mean outcome.
        """
        return posterior_tree(criteria.described(self._fitted))

    def save(self, path: PathLike, *, training_rows: bool | None = None, draws: int | None = None) -> None:
        """Write one netCDF file that `bd.load` reads, and whose posterior ArviZ opens.

        Every later release opens this file. A pickle opens only in the release that made it.

        Parameters
        ----------
        path : str or path
            The file, which is replaced whole or not at all.
        training_rows : bool, optional
            By default the file holds no case's row or identifier, unless the model is made of rows, as a kernel density
            is; a notice then says so. False refuses such a model. True keeps the rows, for refits and all else that
            needs them.
        draws : int, optional
            The most posterior draws to write for ArviZ, over all the chains; 0 writes none. Predictions never change,
            so a sampled model still holds the draws that it needs. By default a closed form's take about 1.5 MB at
            most, and a sampler's 16 MB.
        """
        from bayes_decide.storage.files import save_model  # on use, as it loads every family and HDF5

        kind = next(base.__name__ for base in type(self).__mro__ if base.__module__.startswith("bayes_decide."))
        save_model(kind, self.get_params(deep=False), self._fitted, path, training_rows, draws)

    def bic(self) -> float:
        """Compute the Bayesian information criterion.

        Returns
        -------
        float
            -2 log L + d log N. Smaller is better.

        Notes
        -----
        L is the maximized likelihood of the N training rows, and d the number of free parameters. For a classifier
        L is that of p(x, state), for a density p(x), and for a regressor p(t | x), whose noise counts in d.

        References
        ----------
        Schwarz, G. (1978). Estimating the dimension of a model. Annals of Statistics 6, 461-464.
        """
        return criteria.bic(criteria.described(self._fitted))

    def aic(self) -> float:
        """Compute Akaike's information criterion.

        Returns
        -------
        float
            -2 log L + 2 d, with L and d as in `bic`. Smaller is better.

        References
        ----------
        Akaike, H. (1974). A new look at the statistical model identification. IEEE Transactions on Automatic
        Control 19, 716-723.
        """
        return criteria.aic(criteria.described(self._fitted))

    def description_length(self) -> float:
        """Count the bits that the model, and the rows given it, take in the two-part code.

        Returns
        -------
        float
            BIC / (2 log 2). Continuous columns add a constant for their precision, so only differences mean anything.

        References
        ----------
        Rissanen, J. (1978). Modeling by shortest data description. Automatica 14, 465-471.
        """
        return criteria.description_length(criteria.described(self._fitted))

    def log_evidence(self) -> float:
        """Compute the log marginal likelihood of the training rows, for conjugate families.

        Returns
        -------
        float
            The log of ∫ p(rows | θ) p(θ) dθ. Larger is better.

        Notes
        -----
        It is of p(x, state) for a classifier, of p(x) for a density, and of p(t | x) for a regressor. A classifier's
        labels are scored under Dirichlet(1), whatever class prior it decides with.
        """
        return criteria.log_evidence(criteria.described(self._fitted))


def fitted_model(estimator: Estimator) -> FittedModel:
    """The value that the other layers work on."""
    return estimator._fitted


def settings_of(estimator: Estimator) -> Any:
    """What it takes to fit the estimator's model to other rows."""
    if not isinstance(estimator, Estimator):
        raise TypeError(f"Expected one of bayes_decide's estimators; got {type(estimator).__name__}.")
    model = fitted_model(estimator) if estimator.__sklearn_is_fitted__() else None
    if model is not None and model.states != factorize(label_array(model.states))[1]:
        return replace(estimator._settings, states=model.states)
    return estimator._settings


def with_fitted[Kind: Estimator](estimator: Kind, fitted: FittedModel) -> Kind:
    """Make the estimator hold a model that was fitted, or loaded, elsewhere."""
    return estimator._keep(fitted)
