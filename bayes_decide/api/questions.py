"""What else a fitted classifier can be asked, beyond its decisions and trials. Each answer comes from `analysis`."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import xarray as xr

from bayes_decide.api.generative import GenerativeEstimator
from bayes_decide.api.simplifying import Simplifying
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import ColumnLike, FrameLike, Label, TableLike
from bayes_decide.decision.game import PriorRange
from bayes_decide.decision.minimax import FittedRule
from bayes_decide.decision.policy import LossLike, RuleLike
from bayes_decide.decision.regions import Boundary
from bayes_decide.fitted import boundaries, cutoffs, scores
from bayes_decide.fitted.batch_mix import estimated_class_prior
from bayes_decide.fitted.decisions import merged_policy, ready_policy
from bayes_decide.fitted.explanation import explain
from bayes_decide.fitted.information import information
from bayes_decide.fitted.model import ClassPriorOption
from bayes_decide.fitted.monitoring import LEAST_SHIFT, monitor
from bayes_decide.fitted.new_rows import expecting_gaps, warn_if_costs_are_rescaled
from bayes_decide.fitted.plan import Plan
from bayes_decide.fitted.prior_sensitivity import prior_sensitivity
from bayes_decide.models.queries.shape import check_has_marginal
from bayes_decide.tables.weights import WeightsLike


class Questions(GenerativeEstimator, Simplifying):
    @shows_progress("Estimating the class prior")
    def estimate_class_prior(self, X: TableLike) -> ClassPrior:
        """Infer the mix of states behind unlabeled rows.

        Parameters
        ----------
        X : DataFrame or array_like
            Rows of a population in which each state looks as it did in training, but may be rarer or commoner.

        Returns
        -------
        ClassPrior
            Its posterior, to pass as `class_prior=`.

        Notes
        -----
        The rows' mean probability is matched to a mix of each state's mean, as measured on the left-out training rows.
        So the posterior allows for the size of the training sample, and holds even if the model is wrong. With under
        30 rows, over 30 states, a state of under 5 training rows or none kept, it is that of `bd.estimate_class_prior`,
        which takes the model's likelihoods to be exact.
        """
        return estimated_class_prior(self._fitted, scores.score_rows(self._fitted, X)[0])

    @shows_progress("Simulating")
    def value_of_information(
        self,
        X: TableLike,
        loss: LossLike | None = None,
        *,
        prices: Mapping[Any, float] | None = None,
        class_prior: ClassPriorOption = None,
        data: FrameLike | None = None,
    ) -> xr.Dataset:
        """Say what it is worth to learn more about each row before acting.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows, with NaN for what could still be measured.
        loss : Loss or Policy, optional
            By default the classifier's own.
        prices : mapping, optional
            What measuring each feature costs, in the units of the loss.
        class_prior : str, mapping, DataArray or ClassPrior, optional
            In place of the classifier's own.
        data : DataFrame or mapping, optional
            More columns for per-row costs.

        Returns
        -------
        Dataset
            With these variables, of which the last two need `prices`:

            - `perfect` (obs): the loss that knowing the state would save.
            - `value` (obs, feature): the loss that measuring that feature alone would save; NaN if it is measured.
            - `net_value` (obs, feature): that value, less its price.
            - `measure` (obs): the priced feature of highest net value, or None if none pays.

        Notes
        -----
        A value is the least expected loss now, less its mean over what the measurement might show. A gap that
        counts as evidence still does so once it is filled. Of a policy, only the loss and the class prior count.

        References
        ----------
        Howard, R. A. (1966). Information value theory. IEEE Transactions on Systems Science and Cybernetics 2, 22-26.
        """
        model = self._fitted
        check_has_marginal(model.density)
        policy = merged_policy(model, loss, class_prior=class_prior)
        with expecting_gaps():
            scored, x = scores.score_rows(model, X, policy.class_prior, data)
        warn_if_costs_are_rescaled(model, policy.loss, data)
        return information(model, x, scored, policy.loss, prices)

    def plan(
        self, loss: LossLike | None = None, *, prices: Mapping[Any, float], class_prior: ClassPriorOption = None
    ) -> Plan:
        """Plan which measurements to buy, one after another, and when to stop and act.

        Parameters
        ----------
        loss : Loss, optional
            By default the classifier's own. Its costs may vary by row.
        prices : mapping
            What measuring each feature costs, in the units of the loss. A tuple of features is bought together.
        class_prior : str, mapping, DataArray or ClassPrior, optional
            In place of the classifier's own.

        Returns
        -------
        Plan
            Its `decide` says what to measure next, and its `replay` what the plan costs on rows that are all known.

        See Also
        --------
        value_of_information : Looks one measurement ahead.
        """
        return Plan(self._fitted, merged_policy(self._fitted, loss, class_prior=class_prior), prices)

    def explain(
        self,
        X: TableLike,
        loss: LossLike | None = None,
        *,
        top: int = 3,
        class_prior: ClassPriorOption = None,
        decision: ColumnLike | xr.Dataset | None = None,
        data: FrameLike | None = None,
        coalitions: int | None = None,
    ) -> xr.Dataset:
        """Give each feature's weight of evidence in each row, and the reasons for the row's action.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows. A row's result does not depend on the others.
        loss : Loss or Policy, optional
            By default the classifier's own. With none, the most probable state is set against the next.
        top : int, default 3
            The most reasons to give for a row.
        class_prior : str, mapping, DataFrame, DataArray or ClassPrior, optional
            In place of the classifier's own.
        decision : array_like or Dataset, optional
            The actions to give reasons for, such as the result of `decide`. By default those of the policy.
        data : DataFrame or mapping, optional
            More columns for per-row costs.
        coalitions : int, optional
            Score each row with up to this many sets of its features, for a smaller error. The default, and the
            least, is all the sets of up to 8 features, and otherwise 6 for each feature. With 2 ** features the
            result is exact.

        Returns
        -------
        Dataset
            For `bd.plot_explanation`, with these variables:

            - `evidence` (obs, feature, state): in nats. It sums over the features to log P(state | x) - log P(state).
            - `class_prior` (state) and `probability` (obs, state): P(state) and P(state | x).
            - `decision` and `runner_up` (obs): the action, and the next best of those that are cheaper in some state.
            - `stake` (obs, state): what the decision saves against the runner-up in each state.
            - `support` (obs, feature): how far the feature favors the decision over the runner-up, in nats.
            - `evidence_se` and `support_se`: standard errors from using only some sets of features; zero if exact.
            - `reasons` (obs, rank): the features of most support, from rank 1. A rank is None if no further
              feature's support is above its error.
            - `value` (obs, feature): the rows' own values, with None for a gap.
            - `turning_point` and `turns_to` (obs, rank): for a reason that is a number, the nearest round value at
              which the row, decided again, gets another action; and that action. NaN and None if the search finds
              none in the training range, or under a limit.
            - `words` (obs, rank): each reason as a sentence, or "".

        Notes
        -----
        Evidence is the Shapley value of log P(state | some features), with the others integrated out. A gap that is
        ignored has none. For naive Bayes, the difference between two states is the column's log likelihood ratio.
        A feature that rules a state out has the evidence -inf for it.

        Support is the Shapley value of log(expected saving / expected extra cost) of the decision against the
        runner-up. Where only two states have a stake, it is the difference between their evidence.

        A given column is known in every set. Its evidence is its part in a `class_prior=f(given)`, and otherwise
        zero. A model that cannot integrate a column out, such as an adopted one, is averaged over about 50 fixed
        training rows instead.

        References
        ----------
        Lundberg, S. M. and Lee, S.-I. (2017). A unified approach to interpreting model predictions. NeurIPS 30.

        Examples
        --------
        >>> X = pd.DataFrame({"marker": [1.0, 2, 3, 7, 8, 9], "cough": [False, False, True, True, True, False]})
        >>> clf = bd.BayesClassifier("naive_bayes").fit(X, ["well"] * 3 + ["ill"] * 3)
        >>> why = clf.explain(pd.DataFrame({"marker": [6.0], "cough": [False]}), top=2)
        >>> why.decision.item(), why.reasons.values.tolist()
        ('ill', [['marker', None]])
        >>> round(why.support.sel(feature="cough").item(), 2)
        -0.41
        """
        model = self._fitted
        policy = ready_policy(model, loss, class_prior=class_prior)
        return explain(model, X, policy, top=top, decision=decision, data=data, coalitions=coalitions)

    def monitor(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        *,
        loss: LossLike | None = None,
        class_prior: ClassPriorOption = None,
        rule: RuleLike | None = None,
        least_shift: float = LEAST_SHIFT,
        interval: float = 0.9,
        groups: ColumnLike | None = None,
        weights: WeightsLike | None = None,
        decision: ColumnLike | xr.Dataset | None = None,
        data: FrameLike | None = None,
    ) -> xr.Dataset:
        """Say how a new batch differs from the training rows: its columns, its mix of states, its actions and cost.

        Parameters
        ----------
        X : DataFrame or array_like
            The new rows.
        y : array_like, optional
            Their true states, to set the cost against the promise of leave-one-out. Up to 5% may be missing.
        loss : Loss or Policy, optional
            By default the rule's, then the classifier's own, and then zero-one.
        class_prior : str, mapping, DataArray or ClassPrior, optional
            The mix of states that you decide with and expect, in place of the classifier's own. If either was
            stated, the training rows are weighted to it.
        rule : Rule, str or callable, optional
            In place of the least expected loss. For a capacity, the promise is for batches like this one.
        least_shift : float, default 0.15
            The least shift that matters, in standard deviations. For a share, 0.15 is from 50% to 57.5%, from 10% to
            15%, or from none to 0.6%.
        interval : float, default 0.9
            The probability of the intervals on the class prior and the cost.
        groups : array_like, optional
            A label for each row. The cost's interval resamples rows that share one together.
        weights : array_like or str, optional
            The batch's counts or survey weights, read as in `fit`. The training rows keep those of the fit.
        decision : array_like or Dataset, optional
            The actions that were really taken, to count and to cost. If over 1% are not the rule's, there is no
            promise to compare with.
        data : DataFrame or mapping, optional
            More columns for per-row costs.

        Returns
        -------
        Dataset
            With these variables, of which the last three lines need `y`:

            - `alarm` (feature): whether the column has moved beyond chance, and by at least `least_shift`.
            - `kind`, `shift`, `p_value` (feature): its most telling move, which is of "location", "shape",
              "one value", "categories", "new categories" or "gaps"; the signed size; and the p-value, adjusted for all
              the tests.
            - `measure`, `before`, `now` (feature): a figure that shows the move, such as "mean", and its two values.
            - `gap_rate_before`, `gap_rate_now`, `new_category_rate` (feature): shares of the rows.
            - `new_categories` (feature): a tuple of up to 20 that training never saw, commonest first.
            - `class_prior_before`, `class_prior_now`, `class_prior_lower`, `class_prior_upper` (state): the mix of
              states that was expected, and the batch's, from `y` or as `estimate_class_prior` gives it.
            - `explained_by_mix`: whether there are alarms, and that change of mix would account for them all.
            - `action_share_before`, `action_share_now` (action): by leave-one-out, and in the batch.
            - `risk`, `risk_lower`, `risk_upper`: the batch's mean loss.
            - `promised`, `excess_risk`, `excess_risk_lower`, `excess_risk_upper`: the risk by leave-one-out, and
              how far the batch's is above it, with an interval that covers the error of both.
            - `cost_alarm`: whether it is so far above that chance would give that in under 2.5% of batches.

        Notes
        -----
        A batch from the training population raises any alarm at most 5% of the time, by Holm's method. Shares are
        compared by Fisher's exact test, and sized by Cohen's h. Numbers are also compared by Mann and Whitney's test.
        New categories are expected as often as Good and Turing's estimate says. Columns are tested one at a time, so
        a change in how they go together is not seen. After an alarm that the mix does not explain, the estimate of
        the class prior does not hold.

        A model that was saved without its training rows tests the batch against made-up rows that are like them.

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> X = pd.DataFrame({"age": rng.normal(50, 10, 600), "weight": rng.normal(70, 10, 600)})
        >>> clf = bd.BayesClassifier("lda").fit(X[:400], X.age[:400] + rng.normal(0, 10, 400) > 55)
        >>> in_pounds = X[400:].assign(weight=2.2 * X.weight)
        >>> clf.monitor(in_pounds).alarm.to_series().to_dict()
        {'age': False, 'weight': True}
        """
        model = self._fitted
        policy = ready_policy(model, loss, class_prior=class_prior, rule=rule)
        return monitor(
            model,
            X,
            y,
            policy,
            least_shift=least_shift,
            interval=interval,
            groups=groups,
            weights=weights,
            decision=decision,
            data=data,
            weighting=self.weighting,
        )

    @shows_progress("Scaling the prior")
    def prior_sensitivity(
        self,
        X: TableLike,
        loss: LossLike | None = None,
        *,
        powers: Iterable[float] = (0.5, 2.0),
        var_names: str | Iterable[str] | None = None,
        class_prior: ClassPriorOption = None,
        data: FrameLike | None = None,
    ) -> xr.Dataset:
        """Say which decisions change when the prior on the parameters is made weaker or stronger. Nothing is refitted.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        loss : Loss or Policy, optional
            By default the classifier's own.
        powers : iterable of float, default (0.5, 2.0)
            The prior density is raised to each of these. Below 1 weakens it. The power 1 is always included.
        var_names : str or iterable of str, optional
            Scale only these variables' priors, such as the top level of a hierarchy. By default all.
        class_prior : str, mapping, DataArray or ClassPrior, optional
            In place of the classifier's own. It is the same at every power.
        data : DataFrame or mapping, optional
            More columns for per-row costs.

        Returns
        -------
        Dataset
            With these variables:

            - `changes` (obs): whether any power gives another decision than the fit's own.
            - `regret` (obs): the most expected loss that keeping the fit's decision would add, under any power.
            - `decision`, `expected_loss` and `probability`: as from `decide`, with the dimension `power`.
            - `pareto_k` (power): of the importance weights. A notice says if it is too high. NaN for a closed form.

        Notes
        -----
        A sampled model's draws are reweighted by p(θ)^(power - 1), with ArviZ's Pareto smoothing. A power of a
        conjugate prior is conjugate, so a closed form's result is exact. No power changes a flat prior.

        References
        ----------
        Kallioinen, N., Paananen, T., Bürkner, P.-C. and Vehtari, A. Detecting and diagnosing prior and likelihood
        sensitivity with power-scaling. Statistics and Computing, doi:10.1007/s11222-023-10366-5.

        Examples
        --------
        >>> X, y = [[1.0], [2.0], [3.0], [7.0], [8.0], [9.0]], ["well"] * 3 + ["ill"] * 3
        >>> loss = bd.Loss.by_action({"treat": {"ill": 1, "well": 1}, "wait": {"ill": 50, "well": 0}})
        >>> clf = bd.BayesClassifier("gaussian", loss=loss).fit(X, y)
        >>> clf.prior_sensitivity([[4.0], [8.0]]).changes.values.tolist()
        [True, False]
        """
        return prior_sensitivity(
            self._fitted, X, ready_policy(self._fitted, loss, class_prior=class_prior), powers, var_names, data
        )

    def thresholds(
        self,
        loss: LossLike | None = None,
        *,
        class_prior: ClassPriorOption = None,
        rule: RuleLike | None = None,
        given: cutoffs.Given | None = None,
        interval: float | Literal["auto"] | None = "auto",
    ) -> xr.Dataset:
        """Find where the action changes along one numeric feature, at given values of any others.

        Parameters
        ----------
        loss : Loss or Policy, optional
            By default the rule's, and then the classifier's own.
        class_prior : str, mapping or ClassPrior, optional
            In place of the classifier's own.
        rule : Rule, str or callable, optional
            In place of the least expected loss.
        given : mapping, optional
            A value, or a list of them, for every feature but one, and for any column of the costs. A PyMC model's
            given columns default to all their levels, or to five values from across their range.
        interval : float, "auto" or None, default "auto"
            The probability of an interval on each threshold. "auto" is 0.9 if there are given columns or the model
            is adopted, provided that it has posterior draws and follows no rule.

        Returns
        -------
        Dataset
            By each list in `given`, and by `change`: each `threshold`, with the actions `below` and `above` it.
            Where there are fewer changes, the threshold is NaN, and both actions are the one that is taken last.
            `threshold_lower` and `threshold_upper` hold the threshold that known parameters would give. An end is
            infinite if the other action is not ruled out anywhere on that side.

        See Also
        --------
        plot_thresholds : Draw the result.

        Notes
        -----
        With `given` or an interval, and for an adopted model, the search covers the feature's range in the training
        rows and a quarter more at each end.

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> ill, age = rng.random(4000) < 0.5, rng.normal(50, 10, 4000)
        >>> X = pd.DataFrame({"glucose": rng.normal(100 + 40 * ill + age / 2, 15), "age": age})
        >>> cutoffs = bd.BayesClassifier("lda").fit(X, ill).thresholds(given={"age": [40, 70]})
        >>> cutoffs.threshold.values.round().tolist()
        [[140.0], [155.0]]
        """
        policy = ready_policy(self._fitted, loss, class_prior=class_prior, rule=rule)
        return cutoffs.thresholds(self._fitted, policy, given, interval)

    def boundary(
        self,
        loss: LossLike | None = None,
        *,
        class_prior: ClassPriorOption = None,
        rule: RuleLike | None = None,
        between: tuple[Label, Label] | None = None,
    ) -> Boundary:
        """Find the surface between two actions, for Gaussian states.

        Parameters
        ----------
        loss : Loss or Policy, optional
            By default the rule's, and then the classifier's own.
        class_prior : str, mapping or ClassPrior, optional
            In place of the classifier's own.
        rule : Rule, str or callable, optional
            In place of the least expected loss.
        between : pair of labels, optional
            The two actions. Needed if there are more than two states, or more than one boundary.

        Returns
        -------
        Boundary
            The surface x'Wx + w'x + w0 = 0.

        Notes
        -----
        A fitted Gaussian is taken at its posterior mean, which its Student-t predictive nears as rows grow.
        """
        return boundaries.boundary(
            self._fitted, ready_policy(self._fitted, loss, class_prior=class_prior, rule=rule), between
        )

    @shows_progress("Integrating")
    def exact_risk(
        self, loss: LossLike | None = None, *, class_prior: ClassPriorOption = None, rule: RuleLike | None = None
    ) -> xr.Dataset:
        """Integrate the model's own risk, for one feature or for two Gaussian states.

        Parameters
        ----------
        loss : Loss or Policy, optional
            By default the rule's, and then the classifier's own. With none, the risk is the Bayes error.
        class_prior : str, mapping or ClassPrior, optional
            In place of the classifier's own.
        rule : Rule, str or callable, optional
            In place of the least expected loss.

        Returns
        -------
        Dataset
            `risk`, `state_risk` (state), and `rate` (state, action), which is P(action | state).

        Notes
        -----
        This is the risk if the model is true. In several features the Gaussians are taken as in `boundary`.
        """
        return boundaries.exact_risk(self._fitted, ready_policy(self._fitted, loss, class_prior=class_prior, rule=rule))

    @shows_progress("Integrating")
    def exact_minimax(
        self, loss: LossLike | None = None, *, prior_range: Mapping[Any, tuple[float, float]] | None = None
    ) -> FittedRule:
        """Find the rule whose worst `exact_risk` is lowest, as `bd.minimax` does for trials.

        Parameters
        ----------
        loss : Loss or Policy, optional
            By default the classifier's own.
        prior_range : mapping, optional
            For some states, the (lowest, highest) share to guard against. By default any.

        Returns
        -------
        FittedRule
            The rule, with its `risk` and its `least_favorable_prior`.
        """
        model = self._fitted
        return boundaries.exact_minimax(
            model, merged_policy(model, loss).loss, PriorRange.read(prior_range, model.states)
        )
