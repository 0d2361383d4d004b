"""What all three estimators share, and the way from an estimator to its fitted model and back."""

from typing import Any, Self

import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from bayes_decide.core.labels import factorize, label_array
from bayes_decide.core.types import Labels
from bayes_decide.fitted import criteria
from bayes_decide.fitted.criteria import Fitted
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.trees import posterior_tree


class Estimator[Value: Fitted](BaseEstimator):  # type: ignore[misc]
    """Options, and once fitted, one value that holds all the rest. So a fit that fails changes nothing."""

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    @property
    def _fitted(self) -> Value:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit

    def _keep(self, fitted: Value) -> Self:
        self._fit = fitted
        self.n_features_in_ = len(fitted.features)
        return self

    @property
    def posterior_(self) -> xr.DataTree:
        """The posterior draws, for `az.summary` and ArviZ's plots.

        A point estimate is one draw. A sampled model also has the group `sample_stats`. A polynomial's coefficients
        are those of its Legendre terms. The default model's parameters are its members' weights.
        """
        return posterior_tree(self._fitted)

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
        return criteria.bic(self._fitted)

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
        return criteria.aic(self._fitted)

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
        return criteria.description_length(self._fitted)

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
        return criteria.log_evidence(self._fitted)


def fitted_model[Value: Fitted](estimator: Estimator[Value]) -> Value:
    """The value that the other layers work on."""
    return estimator._fitted


def state_order(estimator: Estimator[Any]) -> dict[str, Labels]:
    """The `states=` that a refit of a fitted classifier needs, as a user's function knows the states by position."""
    if not estimator.__sklearn_is_fitted__() or not isinstance(model := fitted_model(estimator), FittedModel):
        return {}
    return {} if model.states == factorize(label_array(model.states))[1] else {"states": model.states}


def with_fitted[Kind: Estimator[Any]](estimator: Kind, fitted: Fitted) -> Kind:
    """Make the estimator hold a model that was fitted, or loaded, elsewhere."""
    return estimator._keep(fitted)
