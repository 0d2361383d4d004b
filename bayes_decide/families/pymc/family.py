"""The user's own PyMC model as a family."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.labels import alignment, as_labels, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Table
from bayes_decide.data.training import Training
from bayes_decide.families.compose.numeric import NumericFamily
from bayes_decide.families.compose.screening import Redundant
from bayes_decide.families.contract import Density
from bayes_decide.families.pymc.density import PyMCDensity
from bayes_decide.families.pymc.setup import ModelSetup
from bayes_decide.inference.builder import ModelError, ModelFunction, function_name, is_joint
from bayes_decide.inference.nuts import sampler_settings
from bayes_decide.inference.structure import probe_rows


class PyMCModel(NumericFamily):
    """A function that declares priors and observes `x`, sampled by nutpie.

    Parameters
    ----------
    function : function or mapping
        `f(x)` for a separate model of each state, `f(x, state)` for one model of them all, or a mapping from each
        state to its own `f(x)`. `x` holds the numeric columns; categorical ones are modeled beside it. For a
        `BayesRegressor` it is `f(x, t)`, which observes `t`.
    standardize : bool, default False
        Show the function columns of mean 0 and spread 1, and add the Jacobian to its densities.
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
    judge_densities : bool, default False
        Judge convergence on the densities of training rows. Use it for parameters that the likelihood does not
        identify, such as factor loadings. Mixtures are always judged so.
    sampler_options : mapping, optional
        Further arguments for `nutpie.sample`, which override those above. The seed is not among them: it comes
        from the estimator's `random_state`.

    Notes
    -----
    A new row's density is the mean of p(x | state, θ) over the draws of θ. It is averaged before it is normalized
    over the states.

    The function runs inside a `pm.Model` that has the dimensions `feature`, `state` and `obs`, and must observe
    each column exactly once. A model that would score new rows wrongly raises `ModelError` before sampling.
    `check_model` runs those checks alone.

    Examples
    --------
    >>> import pymc as pm
    >>> def laplace(x):
    ...     pm.Laplace("rows", mu=pm.Normal("center", 0, 5, dims="feature"), b=1, observed=x)
    >>> y = np.repeat([0, 1], 20)
    >>> X = np.random.default_rng(0).laplace(4 * y)[:, None]
    >>> clf = bd.BayesClassifier(bd.PyMCModel(laplace, progress_bar=False), random_state=0).fit(X, y)
    >>> clf.predict([[0.5], [3.5]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        function: ModelFunction | Mapping[Any, ModelFunction],
        *,
        standardize: bool = False,
        draws: int = 500,
        tune: int = 500,
        chains: int = 4,
        target_accept: float = 0.85,
        progress_bar: bool = True,
        judge_densities: bool = False,
        sampler_options: Mapping[str, object] | None = None,
    ) -> None:
        self.function = function
        self.standardize = standardize
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.target_accept = target_accept
        self.progress_bar = progress_bar
        self.judge_densities = judge_densities
        self.sampler_options = sampler_options

    def check(self, rows: Training) -> None:
        if not len(rows.numeric):
            raise ModelError("A PyMC function is given the numeric columns, and X has none. Code some as numbers.")

    def screened(self, rows: Training) -> Redundant:
        return Redundant.none()  # the function indexes the columns by position

    def fit_numeric(self, rows: Training) -> Density:
        named = {name: getattr(self, name) for name in ("draws", "tune", "chains", "target_accept", "progress_bar")}
        settings, setup = sampler_settings(self.sampler_options, **named), self.checked_setup(rows)
        runs = range(1 if setup.joint else len(rows.states))
        seeds = np.random.SeedSequence(rows.column_seed).generate_state(len(runs))
        traces = [setup.program(run).sample(*setup.sampler_rows(rows, run), settings, int(seeds[run])) for run in runs]
        return PyMCDensity(setup, tuple(traces), self.judge_densities)

    def examine(self, rows: Training) -> pd.DataFrame:
        self.check(rows)
        setup = self.checked_setup(rows.columns(rows.numeric))
        return setup.program(0).structure.describe(setup.features)

    def checked_setup(self, rows: Training) -> ModelSetup:
        """Build the models and run every check, without sampling."""
        if len(unmeasured := np.flatnonzero(np.isnan(rows.x).all(axis=0))):
            raise ValueError(
                f"Column {listed(rows.features[column] for column in unmeasured)} is never measured. Drop it."
            )
        center, spread = np.zeros(rows.x.shape[1]), np.ones(rows.x.shape[1])
        if self.standardize:
            center, spread = np.nanmean(rows.x, axis=0), np.nanstd(rows.x, axis=0)
            spread = np.where(spread > 1e-14 * np.abs(center), spread, 1.0)
        shown = (rows.x - center) / spread
        filler = np.array(
            [
                _middle(np.vstack([shown[state_rows], _middle(shown)]), len(state_rows))
                for state_rows in rows_by_code(rows.state)
            ]
        )
        filled = np.where(np.isnan(shown), filler[rows.state], shown)
        kept = np.concatenate([state_rows[probe_rows(filled[state_rows])] for state_rows in rows_by_code(rows.state)])
        functions = self._functions(rows)
        setup = ModelSetup(
            functions,
            rows.features,
            rows.states,
            np.bincount(rows.state),
            center,
            spread,
            filler,
            filled[kept],
            rows.state[kept],
        )
        structures = [setup.program(state, filled, rows.state).structure for state in range(len(functions))]
        for structure in structures:
            structure.check_rows(shown, rows.features)
            if len(differing := np.flatnonzero(structure.discrete != structures[0].discrete)):
                raise ModelError(
                    f"Column {rows.features[differing[0]]!r} is discrete in one state's model and continuous in "
                    "another's, and a probability cannot be compared with a density. Use one kind for all states."
                )
        _check_measures(setup, self.standardize)
        return setup

    def _functions(self, rows: Training) -> tuple[ModelFunction, ...]:
        if not isinstance(self.function, Mapping):
            return (self.function,) * len(rows.states)
        order = alignment(as_labels(self.function, "state"), rows.states, "The model", entry="function")
        functions = tuple(list(self.function.values())[place] for place in order)
        for function in functions:
            if not callable(function):
                raise TypeError(f"A mapping of models by state holds PyMC functions; got {function!r}.")
            if is_joint(function):
                raise ModelError(f"{function_name(function)} models all the states. Pass it alone, not in a mapping.")
        return functions


def _check_measures(setup: ModelSetup, standardized: bool) -> None:
    """Refuse likelihoods that cannot be compared between the states, and warn of those that do not total one."""
    for name, kinds in zip(setup.features, zip(*setup.measures, strict=True), strict=True):
        for state, kind in zip(setup.state_labels, kinds, strict=True):
            if (kind.atoms, kind.flat) != (kinds[0].atoms, kinds[0].flat):
                raise ModelError(
                    f"Column {name!r} has {kinds[0]} in state {setup.state_labels[0]!r} and {kind} in state {state!r}, "
                    "so the probabilities would depend on its units. Use one kind for all states, with the same "
                    "censoring limits or hurdle."
                )
        if standardized and kinds[0].atoms:
            raise ModelError(
                f"Column {name!r} has {kinds[0]}, and standardize=True moves the rows away from there. Turn it off."
            )
    if setup.improper:
        is_flat = not any(kind.unnormalized for kinds in setup.measures for kind in kinds)
        remedy = (
            "pm.Flat says nothing of the state, so the probabilities hold. For the rest, use a distribution."
            if is_flat
            else "If the missing factor depends on a parameter or the state, the probabilities are wrong too. Give the "
            "logp of pm.CustomDist its normalizing constant, and make it -inf outside its support."
        )
        notify(
            f"The likelihood of column {listed(setup.improper)} does not integrate to one, so the model has no "
            f"loo_joint, BIC, AIC or novelty. {remedy}"
        )


def _middle(x: Table, preferred: int | None = None) -> Table:
    """A measured value from the middle of each column, taken from the first `preferred` rows if they have one."""
    columns = [column[:preferred] if not np.isnan(column[:preferred]).all() else column for column in x.T]
    return np.array([np.nanquantile(column, 0.5, method="lower") for column in columns])
