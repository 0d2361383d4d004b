"""What the classifier and the density estimator share, as both have a p(x)."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import xarray as xr
from sklearn.base import clone
from sklearn.utils import Tags

from bayes_decide.api.base import Estimator, fitted_model, settings_of
from bayes_decide.core.notices import NotSupportedError, quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import index_or_range, obs_coords
from bayes_decide.core.types import ColumnLike, Label, Seed, TableLike
from bayes_decide.fitted import criteria
from bayes_decide.fitted.arviz_export import arviz_tree
from bayes_decide.fitted.arviz_trees import predictive_tree, prior_tree, pymc_model
from bayes_decide.fitted.description import describe, diagnostics_table
from bayes_decide.fitted.new_rows import read_batch
from bayes_decide.fitted.novelty import novelty
from bayes_decide.models.catalog import Model, as_family
from bayes_decide.models.contract import snapshot
from bayes_decide.models.inference.nuts import prior_only
from bayes_decide.models.stack.density import member_weights

if TYPE_CHECKING:
    import pymc as pm
    from arviz_stats.utils import ELPDDataLOO


class GenerativeEstimator(Estimator):
    model: Model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_clone__(self) -> Any:
        try:
            return super().__sklearn_clone__()
        except RuntimeError:  # an adopted classifier that scikit-learn cannot clone
            return type(self)(**snapshot(self.get_params(deep=False)))

    def __str__(self) -> str:
        return f"{self!r}\n{describe(self._fitted)}" if self.__sklearn_is_fitted__() else repr(self)

    def set_params(self, **params: Any) -> Self:
        """Change options, as in scikit-learn. A finished fit stays as it is, but follows a new `loss` or `policy`.

        Parameters
        ----------
        **params
            The options by name. `model__covariance` and the like work on a model that was given by name too.

        Returns
        -------
        self
            The estimator itself.
        """
        if any(name.startswith("model__") for name in params):
            params["model"] = as_family(params.get("model", self.model))
        super().set_params(**params)
        return self

    @property
    def members_(self) -> pd.Series:
        """A stack's members and their weights, heaviest first.

        The weights multiply log probabilities, and need not sum to 1.
        """
        try:
            return member_weights(self._fitted.density)
        except NotSupportedError as error:
            raise AttributeError(str(error)) from None

    def to_pymc(self, state: Label | None = None) -> "pm.Model":
        """Build the PyMC model of the training rows.

        Parameters
        ----------
        state : label, optional
            Model this state's rows alone. By default the model is of all the states and of their class prior.
            States that share parameters have one model between them, whichever is asked for.

        Returns
        -------
        pymc.Model
            A new model, which may be sampled or changed without touching the fit.
        """
        return pymc_model(self._fitted, state)

    def loo(self, target: str = "state") -> "ELPDDataLOO":
        """Compute the leave-one-out log score.

        Parameters
        ----------
        target : {"state", "joint"}, default "state"
            Score p(state | x), which is what decisions need, or p(x, state). With no states both are p(x).

        Returns
        -------
        arviz.ELPDDataLOO
            The sum of the rows' log scores and its standard error, for `az.compare`. Larger is better. Groups are
            left out, and summed, whole.

        References
        ----------
        Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using leave-one-out
        cross-validation and WAIC. Statistics and Computing 27, 1413-1432.
        """
        return criteria.elpd(self._fitted, target)

    @shows_progress("Scoring")
    def novelty(self, X: TableLike, *, method: str = "predictive") -> xr.DataArray:
        """Say how unlike anything seen each row is.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        method : {"predictive", "loo"}, default "predictive"
            What the rows are compared with. "predictive" simulates rows from the model, with each row's own gaps.
            "loo" takes the training rows, each left out; it holds even if the model is wrong, but cannot go below
            1 / (rows + 1), and takes no gaps.

        Returns
        -------
        DataArray
            A p-value by `obs`: the chance of a row with a lower p(x). Small means novel.

        Notes
        -----
        With n reference rows, of which k have a p(x) no higher than the row's, the p-value is (1 + k) / (1 + n).
        Where the left-out training rows show that the simulated p-values are not uniform, those are ranked among the
        training rows' own.
        """
        x, index, _ = read_batch(self._fitted, X)
        coords = obs_coords(index_or_range(index, len(x)))
        return xr.DataArray(novelty(self._fitted, x, method), coords, "obs", name="novelty")

    def diagnostics(self) -> pd.DataFrame:
        """Say whether the sampler's draws can be trusted.

        Returns
        -------
        DataFrame
            For each state, the worst `r_hat`, `ess_bulk`, `ess_tail` and `pareto_k`, the `divergences`, and a
            `verdict` with its remedy. `effective_draws` is the fewest draws that carry the density of one of the
            state's own rows. A closed form has the verdict "exact" and no figures, and an adopted trace that is not
            from MCMC has "unchecked". `pareto_k` is NaN with under 25
            draws, and where refits stand in for importance sampling. With unlabeled rows, the figures are those of
            the Gibbs sampler that makes the draws. `bfmi` is the lowest of any chain, and `at_max_depth` counts the
            draws that reached the limit on tree depth; both are NaN for a file that lacks the sampler's statistics.
        """
        return diagnostics_table(self._fitted)

    def predictive_checks(self, *, draws: int = 200, prior: bool = True, random_state: Seed = None) -> xr.DataTree:
        """Simulate data sets like the training rows, for ArviZ's `plot_ppc_*`.

        Parameters
        ----------
        draws : int, default 200
            The number of data sets. Each has the training rows' states and gaps.
        prior : bool, default True
            Whether to simulate from the prior too, which an improper prior cannot do.
        random_state : int or Generator, optional
            By default the seed that was fixed at the fit.

        Returns
        -------
        DataTree
            The groups `observed_data`, `posterior_predictive` and `prior_predictive`. Each feature is a variable
            over `obs`, with the coordinate `true_state`. A category is its code.
        """
        return predictive_tree(self._fitted, draws, prior, self._fitted.rng(random_state))

    def prior_checks(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        *,
        states: Iterable[Label] | None = None,
        draws: int = 200,
        random_state: Seed = None,
    ) -> xr.DataTree:
        """Simulate data sets from the prior alone. This needs no fit, and samples no posterior.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows that would be fitted. The built-in priors, and any that read `x`, are made from them.
        y : array_like, optional
            Their true states, which a classifier needs.
        states : list of labels, optional
            As in a classifier's `fit`, and by default as they were there. Unlabeled rows are dealt to them evenly.
        draws : int, default 200
            The number of data sets. Each has the rows' states and gaps.
        random_state : int or Generator, optional
            By default the estimator's own.

        Returns
        -------
        DataTree
            The groups `prior`, `prior_predictive` and `observed_data`, the last two as in `predictive_checks`.

        Examples
        --------
        This prior expects heights near zero, and would be better found out before sampling:

        >>> import pymc as pm
        >>> def heights(x):
        ...     pm.Normal("rows", pm.Normal("center", 0, 10), 7, observed=x)
        >>> X, y = pd.DataFrame({"cm": [158.0, 166, 171, 175, 180, 188]}), list("fffmmm")
        >>> tree = bd.BayesClassifier(heights, random_state=0).prior_checks(X, y)
        >>> bool(tree.prior_predictive["cm"].max() < tree.observed_data["cm"].min())
        True
        """
        # The rows' states are taken as they are, and no row is decided.
        unfitted, order = clone(self), settings_of(self).states if states is None else states
        if "class_prior" in unfitted.get_params(deep=False):
            unfitted.set_params(class_prior=None, loss=settings_of(self).loss, policy=None)
        with prior_only(), quietly():
            model = fitted_model(unfitted.fit(X, y, **({"states": order} if order else {})))
        return prior_tree(model, draws, model.rng(random_state))

    def to_arviz(
        self, state: Label | None = None, *, draws: int | None = None, random_state: Seed = None
    ) -> xr.DataTree:
        """Gather all that ArviZ can use of the model of p(x | state).

        Parameters
        ----------
        state : label, optional
            Keep this state's parameters, rows and run of the sampler alone. By default all the states'.
        draws : int, optional
            The most draws to keep, over all the chains. By default all, unless the tree would take over 4 GB.
        random_state : int or Generator, optional
            Seeds the predictive groups. By default the seed that was fixed at the fit.

        Returns
        -------
        DataTree
            The groups `posterior`, `sample_stats`, `log_prior`, `prior`, `observed_data`, `log_likelihood`,
            `posterior_predictive` and `prior_predictive`. If the model lacks any, `attrs["left_out"]` says why.

        Notes
        -----
        Each feature is a variable, as in `predictive_checks`. The log likelihood is that of a whole row and its true
        state, so `az.loo` is `loo("joint")` with no account of groups; `loo()` scores the decisions. A class prior
        that is counted or stated enters it as a constant, and its draws are in `posterior_`.

        With no labels at all the log likelihood is that of the row, summed over the states. For an adopted PyMC or
        Bambi model it is that of the state, given the row.

        Examples
        --------
        >>> import arviz as az
        >>> y = np.repeat(["a", "b"], 30)
        >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["u", "v"])
        >>> tree = bd.BayesClassifier("gaussian", random_state=0).fit(X, y).to_arviz("a")
        >>> dict(tree.posterior_predictive["u"].sizes)
        {'chain': 4, 'draw': 500, 'obs': 30}
        >>> int(az.loo(tree).n_data_points)
        30
        """
        return arviz_tree(self._fitted, state, draws, self._fitted.rng(random_state))
