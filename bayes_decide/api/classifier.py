"""The classifier's public face. Each method documents its arguments, and hands them to the fitted model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import pandas as pd
import xarray as xr
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from bayes_decide.api import on_dask
from bayes_decide.api.questions import Questions
from bayes_decide.core.bayes import log_posterior, posterior
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.labels import as_labels, label_array, position
from bayes_decide.core.loss import possible_columns
from bayes_decide.core.notices import check_count
from bayes_decide.core.partitions import Lazy, LazyResult, PartitionedTrials, is_lazy
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.trials import Trials, state_array
from bayes_decide.core.types import Array, ColumnLike, FrameLike, GroupsLike, Label, Seed, Table, TableLike
from bayes_decide.decision.budget import BudgetLike
from bayes_decide.decision.capacity import CapacityLike
from bayes_decide.decision.periods import PeriodsLike
from bayes_decide.decision.policy import (
    NOVELTY_LEVEL,
    LossLike,
    Policy,
    PolicyKeywords,
    RuleLike,
    as_policy,
    check_reusable,
)
from bayes_decide.fitted import decisions, fitting, scores, simulation
from bayes_decide.fitted.decisions import ready_policy
from bayes_decide.fitted.model import ClassPriorOption, FittedModel
from bayes_decide.fitted.new_rows import expecting_gaps
from bayes_decide.models.adopted.from_bambi import adopt_bambi, cost_columns
from bayes_decide.models.adopted.pymc_model import Inputs
from bayes_decide.models.catalog import Model, as_family
from bayes_decide.models.known import Known
from bayes_decide.models.queries.shape import check_has_marginal
from bayes_decide.tables.arguments import check_not_weights
from bayes_decide.tables.weights import WeightsLike

if TYPE_CHECKING:
    import pymc as pm


class _DecideKeywords(PolicyKeywords, total=False):
    interval: float | None
    data: FrameLike | None
    random_state: Seed


class BayesClassifier(ClassifierMixin, Questions):  # type: ignore[misc]
    """Learn p(x | state) and P(state) from labeled rows, and take the action of least expected loss.

    Parameters
    ----------
    model : str, family, function or classifier, default "auto"
        The model of p(x | state). "auto" is a `Stack` of closed-form models. The other names are "gaussian", "lda",
        "naive_bayes", "student_t", "mixture", "kde", "knn" and "histogram". Or give a family with its options, such as
        `bd.Gaussian("shared")`, or a PyMC function as `PyMCModel` describes. Or give any classifier that has `fit`
        and `predict_proba`, as `Adopted` describes.
    loss : Loss, optional
        What `predict`, `score` and `decide` minimize. By default every wrong label costs 1.
    policy : Policy, optional
        In place of `loss`, which is short for `bd.Policy(loss)`: the loss with a rule or a capacity, and the mix of
        states where it is used. Every call and report follows it, and the model file keeps it.
    class_prior : str, mapping, DataArray, ClassPrior or function, optional
        P(state). By default its posterior from the training counts, which is right only if the rows are a random
        sample. Or "empirical", "uniform", a mapping from states to probabilities, `{state: scipy_distribution}`, a
        DataArray of draws, or a PyMC function.
    gaps : {"ignore", "informative"}, optional
        "ignore" integrates a gap out. "informative" also takes the fact of a gap as evidence, in each column that had
        gaps in training. By default "auto" does so where the training rows show that a gap says something about the
        state; other models integrate out, and give a notice that names such columns.
    weighting : {"count", "survey"}, optional
        What `sample_weight` means in `fit`. With "count", weight 2 is the row twice. With "survey" the weights only
        say how much each row matters: they are rescaled to sum to Kish's effective sample size, (Σ w)² / Σ w², and
        a row is left out whole. By default they are counts, unless a frequency table could not have them, as with
        fractions; a notice then says so.
    random_state : int or Generator, optional
        Fixes every draw.

    Attributes
    ----------
    classes_ : ndarray
        The states, in the order of the columns of `predict_proba`.

    Notes
    -----
    P(state | x) ∝ P(state) ∫ p(x | state, θ) p(θ | rows) dθ: densities are averaged over the posterior first, and then
    normalized over the states. The action is the one that minimizes Σ P(state | x) loss(state, action).

    References
    ----------
    Duda, R. O., Hart, P. E. and Stork, D. G. (2001). Pattern Classification, 2nd edition, chapters 2 and 3. Wiley.

    Examples
    --------
    >>> X = pd.DataFrame({"marker": [1.0, 2, 3, 7, 8, 9]})
    >>> loss = bd.Loss.by_action({"treat": {"ill": 1, "well": 1}, "wait": {"ill": 50, "well": 0}})
    >>> clf = bd.BayesClassifier("gaussian", loss=loss).fit(X, ["well"] * 3 + ["ill"] * 3)
    >>> new = pd.DataFrame({"marker": [2.0, 4.5]})
    >>> clf.predict_proba(new)[:, 0].round(2).tolist()
    [0.0, 0.11]
    >>> clf.predict(new).tolist()
    ['wait', 'treat']
    """

    def __init__(
        self,
        model: Model = "auto",
        *,
        loss: LossLike | None = None,
        policy: Policy | None = None,
        class_prior: ClassPriorOption = None,
        gaps: str | None = None,
        weighting: str | None = None,
        random_state: Seed = None,
    ) -> None:
        self.model = model
        self.loss = loss
        self.policy = policy
        self.class_prior = class_prior
        self.gaps = gaps
        self.weighting = weighting
        self.random_state = random_state
        check_reusable(loss)
        check_reusable(policy)

    @property
    def _policy_option(self) -> LossLike | None:
        if self.policy is None:
            return self.loss
        if self.loss is not None:
            raise ValueError(
                "Give loss= or policy=, not both: a policy has its loss. To change that, use "
                "policy=dataclasses.replace(clf.policy, loss=...)."
            )
        return self.policy

    @property
    def _settings(self) -> fitting.Settings:
        options = self._policy_option, self.class_prior, self.gaps, self.weighting
        return fitting.Settings.of(self.model, self.random_state, *options)

    @property
    def _fitted(self) -> FittedModel:
        return super()._fitted.with_policy(self._policy_option)  # a new policy needs no refit

    def _keep(self, fitted: FittedModel) -> Self:
        if fitted.policy_option is not self._policy_option:
            fitted = decisions.with_own_policy(fitted, self._policy_option)
        self.classes_ = label_array(fitted.states)
        return super()._keep(fitted)

    @property
    def policy_(self) -> Policy:
        """The policy that decisions follow, with its rule made and with any class prior that was stated."""
        policy = ready_policy(model := self._fitted)
        return policy if policy.rule is not None else replace(policy, class_prior=decisions.stated_mix(model, policy))

    @property
    def class_prior_(self) -> ClassPrior:
        """The class prior that decisions use."""
        stated = (model := self._fitted).policy.class_prior
        return simulation.reported_class_prior(model) if stated is None else model.chosen_class_prior(stated)

    def fit(
        self,
        X: TableLike | Lazy,
        y: ColumnLike | None,
        groups: GroupsLike = None,
        *,
        sample_weight: WeightsLike | None = None,
        data: FrameLike | None = None,
        states: Iterable[Label] | None = None,
    ) -> Self:
        """Fit the class densities and the class prior.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows, in memory or in Dask. Text, category and boolean columns are categorical, and NaN is not measured.
            Identifiers are left out, with a notice. So are dates and free text, unless the model is the default, which
            derives features from them.
        y : array_like
            Each row's true state. A null is an unlabeled row, which the Gaussian, naive Bayes, the mixture and a PyMC
            function learn from. With `states`, None is no label at all.
        groups : array_like or False, optional
            A label for each row, such as its patient. Rows that share one are left out and resampled together.
            By default they are found: copies and near copies, a column that names the case, a series. A copy then
            counts once. False says that every row is a separate case.
        sample_weight : array_like or str, optional
            Each row's weight, as `weighting` reads it, or the name of the column of `X` that holds them, which is
            then no feature. Weight 0 drops the row. The stack, the Gaussian, naive Bayes and kernel densities take
            weights, as does a classifier whose own `fit` does. `loo_trials` carries them on.
        data : DataFrame or mapping, optional
            Columns that are not features, for per-row costs and `per=` on `loo_trials`.
        states : list of labels, optional
            All the states, for a PyMC function that is to learn some of them from no labeled row. Its priors must
            tell those apart. `classes_`, and the codes that the function sees, are in this order.

        Returns
        -------
        self
            The fitted classifier.
        """
        if y is None and states is None:
            raise ValueError("BayesClassifier requires y to be passed, but the target y is None.")
        declared = () if states is None else as_labels(states, "state")
        if is_lazy(X):
            return self._keep(on_dask.fit(self._settings, X, y, groups, data, declared, sample_weight))
        return self._keep(fitting.fit_rows(self._settings, X, y, groups, data, declared, sample_weight))

    @available_if(lambda self: _merges_exactly(self.model))  # type: ignore[untyped-decorator]
    def partial_fit(self, X: TableLike, y: ColumnLike, classes: Iterable[Label] | None = None) -> Self:
        """Add a batch of rows. For complete rows the result is that of one `fit` to all the batches.

        Only the Gaussian and naive Bayes families have this method. A sample of the rows is kept for `loo_trials`.
        It can follow `fit`, unless that had groups, unlabeled rows, or weights other than small whole counts.

        Parameters
        ----------
        X : DataFrame or array_like
            The new rows. A category may first appear in any batch.
        y : array_like
            Their true states, which may also first appear in any batch.
        classes : iterable, optional
            States that have no rows yet. Needed only if the first batch has a single state.

        Returns
        -------
        self
            The classifier, fitted to all the rows so far.
        """
        earlier = self._fitted if self.__sklearn_is_fitted__() else None
        declared = () if classes is None else as_labels(classes, "state")
        check_not_weights(declared)
        return self._keep(fitting.add_batch(self._settings, earlier, X, y, declared))

    @classmethod
    def from_distributions(
        cls,
        distributions: Mapping[Any, object],
        *,
        class_prior: ClassPriorOption = "uniform",
        loss: LossLike | None = None,
        random_state: Seed = None,
    ) -> Self:
        """Make a classifier that needs no fit, from each state's known distribution.

        Parameters
        ----------
        distributions : mapping
            For each state, a SciPy distribution, a PyMC one such as `pm.Normal.dist(0, 1)`, or a mixture written as a
            list of (weight, distribution).
        class_prior : str, mapping, DataArray, ClassPrior or function, default "uniform"
            P(state).
        loss : Loss or Policy, optional
            By default every wrong label costs 1.
        random_state : int or Generator, optional
            Fixes every draw.

        Returns
        -------
        BayesClassifier
            Ready to decide.

        Examples
        --------
        >>> from scipy import stats
        >>> clf = bd.BayesClassifier.from_distributions({"noise": stats.norm(0, 1), "signal": stats.norm(2, 1)})
        >>> clf.thresholds().threshold.values.round(3).tolist()
        [1.0]
        >>> round(float(clf.exact_risk().risk), 4)
        0.1587
        """
        clf = cls(Known(distributions), loss=loss, class_prior=class_prior, random_state=random_state)
        return clf._keep(fitting.fit_known(clf._settings, distributions))

    @classmethod
    @shows_progress("Reading the model")
    def from_pymc(
        cls,
        model: "pm.Model",
        trace: xr.DataTree,
        *,
        probability: str | None = None,
        inputs: Inputs | None = None,
        states: Iterable[Label] | None = None,
        loss: LossLike | None = None,
        class_prior: ClassPriorOption = None,
        groups: GroupsLike = None,
        data: FrameLike | None = None,
        random_state: Seed = None,
    ) -> Self:
        """Make a classifier of a PyMC regression that you have sampled. Nothing is sampled again, or changed.

        Parameters
        ----------
        model : pymc.Model
            It observes each row's state as a code 0, 1, ..., by a binary, categorical or ordinal likelihood; or
            it counts the states of a row's trials, by `pm.Binomial` or `pm.Multinomial`. Its predictors are `pm.Data`,
            which may go through `pm.Minibatch`. Their training rows are read from the trace if it has them, so a
            later `pm.set_data` does no harm.
        trace : DataTree
            Its posterior draws.
        probability : str, optional
            The `pm.Deterministic` of P(state | x), or with two states of the second alone. It is checked against the
            likelihood, which by default gives the probabilities itself. Needed if several variables are observed.
        inputs : mapping, optional
            From the name of each `pm.Data` that varies by row to its column, or its list of columns. By default a
            vector is the column of its own name, and a matrix has those that label its second dimension. New rows
            must be in the units that the `pm.Data` hold. An index takes codes, or if its column is named after a
            dimension that has text labels, those labels.
        states : iterable, optional
            The labels of the codes, in order. By default the codes themselves.
        loss : Loss or Policy, optional
            By default every wrong label costs 1.
        class_prior : str, mapping, DataArray, ClassPrior or function, optional
            P(state). By default the states' shares in the training rows, under which the probabilities are the
            model's own. Give another if those rows were no random sample.
        groups : array_like or False, optional
            A label for each training row, such as its site. Rows that share one are left out together, as in `fit`.
        data : DataFrame or mapping, optional
            More columns of the training rows, for per-row costs and `per=` on `loo_trials`.
        random_state : int or Generator, optional
            Fixes the draws of an uncertain class prior or loss.

        Returns
        -------
        BayesClassifier
            Ready to decide, with the mean of the draws' probabilities. Its training rows are the model's, and
            `loo_trials` leaves them out by Pareto-smoothed importance sampling. It has no p(x), and takes no gaps.

        Raises
        ------
        ModelError
            If new rows would be scored wrongly: a `pm.Data` stays at its training size, a variable has a value for
            each training row, or a row's probabilities depend on its batch.

        Examples
        --------
        >>> import pymc as pm
        >>> dose = np.linspace(-3, 3, 200)
        >>> cured = np.random.default_rng(0).logistic(2 * dose) > 0
        >>> with pm.Model() as model:
        ...     slope = pm.Normal("slope", 0, 3)
        ...     _ = pm.Bernoulli("cured", logit_p=slope * pm.Data("dose", dose), observed=cured)
        ...     trace = pm.sample(500, tune=300, chains=2, cores=1, random_seed=0, quiet=True)
        >>> clf = bd.BayesClassifier.from_pymc(model, trace, states=["no", "yes"])
        >>> clf.predict(pd.DataFrame({"dose": [-1.0, 1.0]})).tolist()
        ['no', 'yes']
        """
        from bayes_decide.models.adopted.from_pymc import adopt_pymc

        found = adopt_pymc(model, trace, probability, inputs, states)
        clf = cls(
            found.family, loss=loss, class_prior=class_prior, weighting=found.weighting, random_state=random_state
        )
        return clf.fit(**found.fit_arguments(groups, data))

    @classmethod
    @shows_progress("Reading the model")
    def from_bambi(
        cls,
        model: Any,
        trace: xr.DataTree,
        *,
        states: Iterable[Label] | None = None,
        loss: LossLike | None = None,
        class_prior: ClassPriorOption = None,
        groups: GroupsLike = None,
        data: FrameLike | None = None,
        random_state: Seed = None,
    ) -> Self:
        """Make a classifier of a Bambi model that you have fitted. Nothing is sampled again, or changed.

        Parameters
        ----------
        model : bambi.Model
            Of the family "bernoulli", "binomial", "categorical", "cumulative" or "sratio". The features are the columns
            that its formula uses.
        trace : DataTree
            What its `fit` returned.
        states : iterable, optional
            The labels of Bambi's codes, in order; for "bernoulli", failure and then success. By default the values of
            the response column. If `vote['a']` sets one value against several, they are "not a" and "a".
        loss : Loss or Policy, optional
            By default every wrong label costs 1.
        class_prior : str, mapping, DataArray, ClassPrior or function, optional
            P(state). By default the states' shares in the training rows, under which the probabilities are the
            model's own. Give another if those rows were no random sample.
        groups : array_like or False, optional
            A label for each training row, such as its site. Rows that share one are left out together, as in `fit`.
        data : DataFrame or mapping, optional
            More columns of the training rows, for per-row costs and `per=` on `loo_trials`. By default those of the
            model's own data that `loss` names.
        random_state : int or Generator, optional
            Fixes the draws of an uncertain class prior or loss.

        Returns
        -------
        BayesClassifier
            Ready to decide, with the mean of the draws' probabilities. Its training rows are the model's, and
            `loo_trials` leaves them out by Pareto-smoothed importance sampling. It has no p(x), and takes no gaps,
            except that a new or missing group gets effects from the fitted hierarchy.

        Raises
        ------
        ModelError
            If the family has no states, or a row's probabilities depend on its batch.

        Examples
        --------
        >>> import bambi as bmb
        >>> rows = pd.DataFrame({"dose": np.linspace(-3, 3, 200)})
        >>> rows["cured"] = np.where(np.random.default_rng(0).logistic(2 * rows.dose) > 0, "yes", "no")
        >>> model = bmb.Model("cured['yes'] ~ dose", rows, family="bernoulli")
        >>> trace = model.fit(500, tune=300, chains=2, cores=1, random_seed=0, progressbar=False)
        >>> bd.BayesClassifier.from_bambi(model, trace).predict(pd.DataFrame({"dose": [-1.0, 1.0]})).tolist()
        ['no', 'yes']
        """
        found = adopt_bambi(model, trace, states)
        if data is None and loss is not None:
            data = cost_columns(model, possible_columns(as_policy(loss).loss))
        clf = cls(
            found.family, loss=loss, class_prior=class_prior, weighting=found.weighting, random_state=random_state
        )
        return clf.fit(**found.fit_arguments(groups, data))

    @overload
    def predict_proba(self, X: Lazy) -> LazyResult: ...
    @overload
    def predict_proba(self, X: TableLike) -> Table: ...
    def predict_proba(self, X: TableLike | Lazy) -> Table | LazyResult:
        """Compute P(state | x).

        Parameters
        ----------
        X : DataFrame or array_like
            The rows. A frame's columns are matched by name. A gap is treated as `gaps` says, with a notice if a
            feature is empty in a whole batch of 20 rows or more.

        Returns
        -------
        ndarray
            By (obs, state), in the order of `classes_`. For Dask rows this, like every prediction, is lazy.
        """
        if is_lazy(X):
            return on_dask.predict_proba(self._fitted, X, posterior)
        return scores.probabilities(self._fitted, X, posterior)

    @overload
    def predict_log_proba(self, X: Lazy) -> LazyResult: ...
    @overload
    def predict_log_proba(self, X: TableLike) -> Table: ...
    def predict_log_proba(self, X: TableLike | Lazy) -> Table | LazyResult:
        """Compute log P(state | x), which stays finite where the probability rounds to zero.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        ndarray
            By (obs, state), in the order of `classes_`.
        """
        if is_lazy(X):
            return on_dask.predict_proba(self._fitted, X, log_posterior)
        return scores.probabilities(self._fitted, X, log_posterior)

    @overload
    def predict(self, X: Lazy) -> LazyResult: ...
    @overload
    def predict(self, X: TableLike) -> Array: ...
    def predict(self, X: TableLike | Lazy) -> Array | LazyResult:
        """Choose each row's action by the classifier's policy. With no `loss`, that is its most probable state.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows, with any columns that the loss or `per` names.

        Returns
        -------
        ndarray
            The actions. A tie goes to the one that the loss lists first.
        """
        policy = ready_policy(model := self._fitted)
        return on_dask.predict(model, X, policy) if is_lazy(X) else decisions.predict_rows(model, X, policy)

    @overload
    def decide(self, X: Lazy, loss: LossLike | None = None, **options: Unpack[_DecideKeywords]) -> LazyResult: ...
    @overload
    def decide(self, X: TableLike, loss: LossLike | None = None, **options: Unpack[_DecideKeywords]) -> xr.Dataset: ...
    def decide(
        self,
        X: TableLike | Lazy,
        loss: LossLike | None = None,
        *,
        class_prior: ClassPriorOption = None,
        rule: RuleLike | None = None,
        capacity: CapacityLike | None = None,
        budget: BudgetLike | None = None,
        per: PeriodsLike | None = None,
        batch: int | None = None,
        interval: float | None = None,
        data: FrameLike | None = None,
        novel: Label | None = None,
        novelty_level: float = NOVELTY_LEVEL,
        random_state: Seed = None,
    ) -> xr.Dataset | LazyResult:
        """Choose each row's action, and give its expected losses and probabilities. No option refits anything.

        It follows `policy_`. Each option replaces that part of it, for this call.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows. Per-row costs and `per` may name any of its columns.
        loss : Loss or Policy, optional
            By default the rule's, then the classifier's own, and then zero-one. A policy replaces all of `policy_`.
        class_prior : str, mapping, DataFrame, DataArray or ClassPrior, optional
            In place of the classifier's own. It may differ from row to row.
        rule : Rule, str or callable, optional
            Follow this rule, as in `Policy`. "bayes" is the least expected loss.
        capacity : mapping, optional
            The most rows that some actions may take, as in `{"review": 50}`. `{}` lifts every limit.
        budget : Budget or list of Budget, optional
            Totals that the actions may use, in all or in each period or batch.
        per : label, list of labels or array_like, optional
            Apply `capacity` for each value of this column, such as each day.
        batch : int, optional
            Apply `capacity` to each run of this many rows.
        interval : float, optional
            The probability, such as 0.9, of an interval on each expected loss. It covers the parameters, the class
            prior and the costs.
        data : DataFrame or mapping, optional
            More columns for per-row costs and `per`.
        novel : label, optional
            The action for rows that are unlike anything seen. It need not be one of the loss's.
        novelty_level : float, default 0.001
            A row is novel if its `novelty` is at most this. If not given, the policy's own level stands.
        random_state : int or Generator, optional
            Samples the action of a randomized rule. Without it each row gets its likeliest action.

        Returns
        -------
        Dataset
            `decision` (obs), `expected_loss` (obs, action), `probability` (obs, state), and whatever `bd.decide` adds
            for these options. With `novel`, also `novelty` (obs). For Dask rows the result is a lazy frame of
            `decision`, `p_<state>` and `loss_<action>`.
        """
        policy = ready_policy(
            model := self._fitted,
            loss,
            rule=rule,
            class_prior=class_prior,
            capacity=capacity,
            budget=budget,
            per=per,
            batch=batch,
            novel=novel,
            novelty_level=novelty_level,
        )
        if is_lazy(X):
            return on_dask.decide(model, X, policy, interval, data, random_state)
        return decisions.decide_rows(model, X, policy, interval=interval, data=data, random_state=random_state)

    def score(self, X: TableLike, y: ColumnLike, sample_weight: WeightsLike | None = None) -> float:
        """Score `predict` on labeled rows, so that scikit-learn's searches minimize the loss.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        y : array_like
            Their true states.
        sample_weight : array_like or str, optional
            Each row's weight in the mean, or the name of their column in `X`.

        Returns
        -------
        float
            Minus the mean loss, or with no `loss` the accuracy. Larger is better.
        """
        return decisions.mean_score(self._fitted, X, y, sample_weight)

    def log_likelihood(self, X: TableLike) -> xr.DataArray:
        """Compute log p(x | state), with the density averaged over the posterior.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        DataArray
            By (obs, state).
        """
        check_has_marginal(self._fitted.density)
        with expecting_gaps():
            scored, _ = scores.score_rows(self._fitted.without_class_prior, X, check_possible=False)
        return state_array(scored.log_likelihood, scored.states, scored.index, "log_likelihood")

    def discriminant(self, X: TableLike, *, class_prior: ClassPriorOption = None) -> xr.DataArray:
        """Compute the discriminant functions, log p(x | state) + log P(state).

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        class_prior : str, mapping, DataArray or ClassPrior, optional
            In place of the classifier's own.

        Returns
        -------
        DataArray
            By (obs, state). The largest in a row is its most probable state.
        """
        check_has_marginal(self._fitted.density)
        with expecting_gaps():
            class_prior = self._fitted.policy.class_prior if class_prior is None else class_prior
            scored, _ = scores.score_rows(self._fitted, X, class_prior, check_possible=False)
        return state_array(scored.log_likelihood + scored.class_prior.log, scored.states, scored.index, "discriminant")

    def effective_draws(self, X: TableLike) -> xr.DataArray:
        """Count the posterior draws that carry each density. A few dozen is too few to trust it.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        DataArray
            By (obs, state): (Σ p)² / Σ p², where p is the density under each draw. Infinite for a closed form.
        """
        return scores.effective_draws(self._fitted, X)

    @property
    def unlabeled_probability_(self) -> xr.DataArray:
        """P(state | x) for the training rows whose label was null, by (obs, state)."""
        if (probability := scores.unlabeled_probability(self._fitted)) is None:
            raise AttributeError("Every training row had a label.")
        return probability

    @overload
    def trials(self, X: Lazy, y: ColumnLike) -> PartitionedTrials: ...
    @overload
    def trials(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        groups: GroupsLike = None,
        weights: WeightsLike | None = None,
        data: FrameLike | None = None,
    ) -> Trials: ...
    def trials(
        self,
        X: TableLike | Lazy,
        y: ColumnLike,
        *,
        groups: GroupsLike = None,
        weights: WeightsLike | None = None,
        data: FrameLike | None = None,
    ) -> Trials | PartitionedTrials:
        """Score held-out rows whose true states are known.

        Parameters
        ----------
        X : DataFrame or array_like
            New rows. Any that the fit saw are scored as they were when left out, with a notice.
        y : array_like
            Their true states.
        groups : array_like or False, optional
            A label for each row. Intervals resample rows that share one together. By default they are found, as in
            `fit`.
        weights : array_like or str, optional
            Each row's relative weight, or the name of their column in `X`.
        data : DataFrame or mapping, optional
            More columns for per-row costs and `per=`.

        Returns
        -------
        Trials
            For `bd.risk`, `bd.roc`, `bd.minimax` and the rest. Those of Dask rows are lazy, and serve the first two.
        """
        model = self._fitted
        if is_lazy(X):
            return on_dask.trials(model, X, y, groups, weights, data)
        trials = scores.held_out_trials(model, X, y, groups, weights, data)
        return decisions.under_own_policy(trials, model, X)

    def loo_trials(self, *, folds: int | None = None) -> Trials:
        """Score each training row without itself or its group.

        Parameters
        ----------
        folds : int, optional
            Refit everything but the class prior this many times instead.

        Returns
        -------
        Trials
            For `bd.risk`, `bd.roc`, `bd.minimax` and the rest.

        Notes
        -----
        Closed forms take the row back out of the posterior, and sampled models use Pareto-smoothed importance
        sampling. The class prior and the hyperparameters, such as bandwidths, keep their full-sample values.
        """
        model = self._fitted.with_folds(folds)
        return decisions.under_own_policy(decisions.left_out_for(model, model.policy), model)

    def training_trials(self) -> Trials:
        """Score the training rows by the fit that saw them.

        Returns
        -------
        Trials
            Their risk is the empirical risk, which is optimistic.
        """
        return decisions.under_own_policy(scores.training_trials(self._fitted), self._fitted)

    def predictive_trials(self, n: int = 100_000, *, random_state: Seed = None) -> Trials:
        """Score rows that are simulated from the posterior.

        Parameters
        ----------
        n : int, default 100_000
            The number of rows. Rare states are oversampled, and weighted back to the class prior.
        random_state : int or Generator, optional
            By default the seed that was fixed at the fit.

        Returns
        -------
        Trials
            What the model believes of itself, which is optimistic when training rows are few.
        """
        model = self._fitted
        return decisions.under_own_policy(simulation.predictive_trials(model, n, model.rng(random_state)), model)

    def sample(self, n: int, state: Label | None = None, *, random_state: Seed = None) -> pd.DataFrame | Array:
        """Draw rows from the posterior predictive.

        Parameters
        ----------
        n : int
            The number of rows.
        state : label, optional
            Draw from this state. By default from all, in the shares of the class prior.
        random_state : int or Generator, optional
            By default the seed that was fixed at the fit, so each call gives the same rows.

        Returns
        -------
        DataFrame or ndarray
            A frame if the training rows were one. With `gaps="informative"` the rows have gaps.
        """
        model = self._fitted
        check_count("n", n)
        code = None if state is None else position(state, model.states, "state")
        return model.present(simulation.sample_recorded(model, n, code, model.rng(random_state)))


def _merges_exactly(model: Model) -> bool:
    """scikit-learn asks whether `partial_fit` exists, so a family that cannot merge must not have it."""
    family = as_family(model)
    family.check_mergeable()
    return family.merges_exactly
