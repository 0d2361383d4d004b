"""The user's own PyMC model as a family."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import posterior
from bayes_decide.core.labels import alignment, as_labels, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Label, Table
from bayes_decide.models.contract import Block, Density, Family, leaves
from bayes_decide.models.inference.builder import (
    Conditioned,
    ModelError,
    ModelFunction,
    function_name,
    is_joint,
    required_arguments,
    takes_given,
)
from bayes_decide.models.inference.class_prior_model import Pretest
from bayes_decide.models.inference.nuts import Trace, is_prior_only, sampler_settings
from bayes_decide.models.product import NumericFamily, Product, Redundant, categorical_blocks
from bayes_decide.models.pymc import latent
from bayes_decide.models.pymc.density import PyMCDensity
from bayes_decide.models.pymc.sampled import InferredPrior, ModelDraws
from bayes_decide.models.pymc.setup import (
    ModelSetup,
    check_given_numbers,
    check_skipped_rows,
    given_positions,
    warn_if_telling,
    with_known_levels,
    with_states,
)
from bayes_decide.tables.training import Training


class PyMCModel(NumericFamily):
    """A function that declares priors and observes `x`, sampled by nutpie or approximated.

    Parameters
    ----------
    function : function or mapping
        `f(x)` for a separate model of each state, `f(x, state)` for one model of them all, or a mapping from each
        state to its own `f(x)`. `x` holds the numeric columns; categorical ones are modeled beside it. For a
        `BayesRegressor` it is `f(x, t)`, which observes `t`.
    given : list of labels, optional
        Columns to condition on, and not to model. The function then also takes the keyword `given`, a mapping from
        each name to its column. A column of text or categories arrives as codes, and is a dimension of its own name.
        A new or missing level gets effects from the fitted hierarchy; a training row that lacks one is not fitted.
    method : {"nuts", "laplace", "advi", "pathfinder"}, default "nuts"
        How the posterior is found. The last three are fast approximations for many rows, and "laplace" is the fastest.
        They are corrected by importance sampling. Where its Pareto k is above 0.7, the fit gives a notice and
        intervals are withheld. They search from `chains` starting points, and keep `draws` times `chains` draws.
    standardize : bool, default False
        Show the function columns of mean 0 and spread 1, and add the Jacobian to its densities. Given columns are
        left alone.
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

    takes_unlabeled = sums_out_states = sees_state_order = True
    needs_labels = False
    _class_prior: object = None

    def __init__(
        self,
        function: ModelFunction | Mapping[Any, ModelFunction],
        *,
        given: Sequence[Label] | None = None,
        method: str = "nuts",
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
        self.given = given
        self.method = method
        self.standardize = standardize
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.target_accept = target_accept
        self.progress_bar = progress_bar
        self.judge_densities = judge_densities
        self.sampler_options = sampler_options

    def with_class_prior(self, option: object) -> Family:
        twin = copy.copy(self)
        twin._class_prior = option  # noqa: SLF001
        return twin

    def keeps_column(self, name: Label, may_index: bool) -> bool:
        return may_index or name in self.given_names

    def infers_class_prior(self, rows: Training) -> bool:
        """A class prior that is stated, or made from counts, is for decisions only."""
        if takes_given(option := self._class_prior):
            return bool(self.given_names)
        return rows.unlabeled is not None and (option is None or (callable(option) and not required_arguments(option)))

    def like(self, density: Density) -> Family:
        priors = (leaf.prior for leaf in leaves(density) if isinstance(leaf, PyMCDensity) and leaf.prior)
        return next((self.with_class_prior(prior.option) for prior in priors), self)

    def fit(self, rows: Training) -> Density:
        given, columns = self._columns(rows)
        beside = [block for block in categorical_blocks(rows) if block.columns[0] not in given]
        if beside and rows.unlabeled is not None:
            raise ModelError(
                f"Column {listed(rows.features[block.columns[0]] for block in beside)} is categorical, and so would be "
                "modeled beside the function, which cannot be done while states are unknown. Code it as numbers and "
                "observe it, or list it in given=."
            )
        blocks = [Block(columns, self._fit_columns(rows.columns(columns), len(given))), *beside]
        return Product.of(blocks, Redundant.none(), rows)  # nothing is screened, as the function may index by position

    def fit_numeric(self, rows: Training) -> Density:
        if self.given_names:
            raise ModelError("A model with given= cannot be part of another family. Pass it as model= itself.")
        return self._fit_columns(rows, 0)

    def _columns(self, rows: Training) -> tuple[Codes, Codes]:
        """The given columns; and these followed by the other numeric ones."""
        check_given_numbers(self.given_names, rows)
        given = given_positions(self.given_names, rows)
        if not len(modeled := np.setdiff1d(rows.numeric, given)):
            raise ModelError("A PyMC function is given the numeric columns, and X has none. Code some as numbers.")
        return given, np.append(given, modeled)

    def _fit_columns(self, rows: Training, given: int) -> PyMCDensity:
        named = {name: getattr(self, name) for name in ("draws", "tune", "chains", "target_accept", "progress_bar")}
        with_gaps, rows = check_skipped_rows(rows, given), with_known_levels(rows, given)
        settings, whole = sampler_settings(self.sampler_options, self.method, **named), latent.dealt_to_states(rows)
        setup, pretest = self.checked_setup(whole, given), self._pretest_setup(whole, given)
        for checked in filter(None, (setup, pretest)):
            checked.check_new_levels(with_gaps)
        read = pretest.program(0).structure.reads[-1] if pretest else np.zeros(given, dtype=bool)
        if len(rows.states) > 1:
            warn_if_telling(rows, np.flatnonzero(~read[:given]).tolist())
        if rows.unlabeled is not None and not is_prior_only():
            return self._fit_latent(setup, pretest, rows, settings)
        rows, prior = whole, None
        if pretest is not None:
            sampled = ModelDraws(pretest, _sample(pretest, with_states(rows, given), settings))
            prior = InferredPrior.of(None, sampled, rows.x)
        membership = np.eye(len(rows.states))[rows.state] if given else None
        return PyMCDensity(setup, _sample(setup, rows, settings), self.judge_densities, prior, membership)

    def _fit_latent(
        self, setup: ModelSetup, pretest: ModelSetup | None, rows: Training, settings: Mapping[str, object]
    ) -> PyMCDensity:
        option, is_inferred = self._class_prior, self.infers_class_prior(rows)
        mix = option if is_inferred and pretest is None and callable(option) else None
        traces, drawn_mix = latent.sample(setup, pretest, mix, rows, settings)
        x, state = latent.all_rows(rows)
        prior = InferredPrior.of(drawn_mix, ModelDraws(pretest, (traces.pop(),)) if pretest else None, x, mix)
        density = PyMCDensity(setup, tuple(traces), self.judge_densities, prior)
        if setup.given:
            inferred = posterior(density.log_likelihood(x), np.log(prior.overall)) + 1e-300
            density = replace(
                density, membership=np.where(state[:, None] < 0, inferred, np.eye(len(rows.states))[state])
            )
        latent.warn_if_symmetric(setup, density, mix, rows)
        return density if is_inferred else replace(density, prior=None, unused_mix=prior)

    def _pretest_setup(self, rows: Training, given: int) -> ModelSetup | None:
        if not (callable(self._class_prior) and takes_given(self._class_prior) and given):
            return None
        return PyMCModel(Pretest(self._class_prior)).checked_setup(with_states(rows, given), given)

    def examine(self, rows: Training) -> pd.DataFrame:
        given, columns = self._columns(rows)
        with_gaps = check_skipped_rows(rows := rows.columns(columns), len(given))
        setup = self.checked_setup(with_known_levels(rows, len(given)), len(given))
        setup.check_new_levels(with_gaps)
        return setup.program(0).structure.describe(setup.features)

    def checked_setup(self, rows: Training, given: int = 0) -> ModelSetup:
        """Build the models and run every check, without sampling. The first `given` columns are given."""
        from bayes_decide.models.inference.probe import probe_rows

        if len(unmeasured := np.flatnonzero(np.isnan(rows.x).all(axis=0))):
            raise ValueError(
                f"Column {listed(rows.features[column] for column in unmeasured)} is never measured. Drop it."
            )
        center, spread = np.zeros(rows.x.shape[1]), np.ones(rows.x.shape[1])
        if self.standardize:
            center, spread = np.nanmean(rows.x, axis=0), np.nanstd(rows.x, axis=0)
            spread = np.where(spread > 1e-14 * np.abs(center), spread, 1.0)
            center[:given], spread[:given] = 0, 1
        shown = (rows.x - center) / spread
        filler = np.array(
            [
                _middle(np.vstack([shown[state_rows], _middle(shown)]), len(state_rows))
                for state_rows in rows_by_code(rows.state)
            ]
        )
        filled = np.where(np.isnan(shown), filler[rows.state], shown)
        kept = np.concatenate([state_rows[probe_rows(filled[state_rows])] for state_rows in rows_by_code(rows.state)])
        functions = tuple(_conditioned(function, rows, given) for function in self._functions(rows))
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
            rows.x[:, :given] if given else None,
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


def _conditioned(function: ModelFunction, rows: Training, given: int) -> ModelFunction:
    if given and not takes_given(function):
        raise ModelError(f"{function_name(function)} must take the given columns. Write it as f(x, state, given).")
    parameter = inspect.signature(function).parameters.get("given")
    if not given and parameter is not None and parameter.default is parameter.empty:
        raise ModelError(f"{function_name(function)} takes given columns. Name them: bd.PyMCModel(f, given=[...]).")
    return Conditioned(function, rows.features[:given], rows.levels[:given]) if given else function


def _sample(setup: ModelSetup, rows: Training, settings: Mapping[str, object]) -> tuple[Trace, ...]:
    runs = range(1 if setup.joint else len(rows.states))
    seeds = np.random.SeedSequence(rows.column_seed).generate_state(len(runs))
    return tuple(setup.program(run).sample(*setup.sampler_rows(rows, run), settings, int(seeds[run])) for run in runs)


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
