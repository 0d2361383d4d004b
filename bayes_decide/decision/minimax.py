"""Rules fitted to trials: minimax, and the least empirical risk."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior
from bayes_decide.core.labels import ByLabel, alignment, label_array, listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Label, Labels, Table, Vector
from bayes_decide.decision.cross_fitting import TunedRule, tuned_on
from bayes_decide.decision.game import Equilibrium, PriorRange, search
from bayes_decide.decision.problem import Problem
from bayes_decide.decision.rule import BayesRule, Rule, by_label


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedRule(BayesRule, TunedRule):
    """A mixture of Bayes rules that was chosen on trials, as `minimax` and `empirical_rule` return.

    It is a `Rule`, and is randomized if the mixture has more than one part. Its `risk` and `state_risk` are as fitted,
    and so are optimistic when rows are few. For what to expect, use `bd.risk(trials, loss, rule=rule)`: on the rule's
    own trials it judges each row by the rule refitted without it.

    Examples
    --------
    >>> trials = bd.Trials.from_proba([0.1, 0.2, 0.3, 0.6, 0.4, 0.7, 0.8, 0.9], [0, 0, 0, 0, 1, 1, 1, 1])
    >>> rule = bd.empirical_rule(trials, bd.Loss.binary(positive=1, negative=0, miss=3))
    >>> rule.state_risk.values.round(3).tolist()  # one false alarm in four, and no miss
    [0.25, 0.0]
    >>> round(rule.risk, 3)
    0.125
    """

    name: str
    _state_risk: Vector
    _least_favorable_prior: Vector
    _prior_range: Table | None = None
    """The lower and then the upper share of each state, among the class priors that it was fitted for."""
    _is_for_own_mix: bool = False
    """Whether that was simply the mix of its trials."""

    @property
    def risk(self) -> float:
        """The mean loss on the trials that chose the rule, with the states weighted by `least_favorable_prior`.

        It is as fitted, and so optimistic. `bd.risk` gives the risk to expect.
        """
        return float(self._least_favorable_prior @ self._state_risk)

    @property
    def state_risk(self) -> xr.DataArray:
        """The mean loss in each true state on the trials that chose the rule, as a DataArray by state.

        It is as fitted, and so optimistic. `bd.risk` gives the risks to expect.
        """
        return self._by_state(self._state_risk, "state_risk")

    @property
    def least_favorable_prior(self) -> xr.DataArray:
        """The class prior, among those allowed, under which no Bayes rule does better than this one.

        It is a DataArray by state. For `empirical_rule` it is the class prior that weighed the states.
        """
        return self._by_state(self._least_favorable_prior, "least_favorable_prior")

    @property
    def _can_refit(self) -> bool:
        return self._prior_range is not None

    def _refit(self, trials: Trials, rows: Codes) -> Rule:
        assert self._prior_range is not None
        allowed = PriorRange(*self._prior_range[:, alignment(self.states, trials.states, "The rule")])
        solution = search(Problem.of(trials, self.loss, self.name).take(rows), allowed)
        rule = fitted_rule(self.name, trials.states, self.loss, solution, trials.class_prior, trials.scores.favors)
        return replace(rule, _prior_range=np.array([allowed.lower, allowed.upper]))

    def _remake(self, trials: Trials) -> Rule:
        return empirical_rule(trials, self.loss) if self._is_for_own_mix else super()._remake(trials)

    def _by_state(self, values: Vector, name: str) -> xr.DataArray:
        return xr.DataArray(values, {"state": label_array(self.states)}, "state", name=name)

    def __repr__(self) -> str:
        return (
            f"{self.name} rule over the actions {listed(self.actions)}\n{self._components()}\n"
            f"  risk as fitted {self.risk:.4g}; by state {by_label(self.states, self._state_risk)}\n"
            f"  least favorable prior {by_label(self.states, self._least_favorable_prior)}"
            + ("" if self._prior_range is None else "\n  risks as fitted are optimistic; bd.risk gives those to expect")
        )


def fitted_rule(
    name: str, states: Labels, loss: Loss, solution: Equilibrium, assumed: ClassPrior, favors: Label | None
) -> FittedRule:
    """A solved game as a rule. `favors` is the state that raw scores grow towards, if it was fitted on those."""
    return FittedRule(
        name=name,
        states=states,
        actions=loss.actions,
        loss=loss,
        assumed_prior=None if assumed.per_row else assumed,
        score_favors=favors,
        log_class_priors=solution.log_class_priors,
        shares=solution.shares,
        _state_risk=solution.state_risk,
        _least_favorable_prior=solution.class_prior,
    )


@shows_progress("Finding the minimax rule")
def minimax(trials: Trials, loss: Loss, *, prior_range: ByLabel[tuple[float, float]] | None = None) -> FittedRule:
    """Find the rule whose worst risk is lowest, for when the class prior is unknown.

    Parameters
    ----------
    trials : Trials
        Scored rows with their true states, held out or left out of the fit. Every state must have rows.
    loss : Loss
        The cost of each action in each state. With raw scores it must have two actions, and no per-row costs.
    prior_range : mapping, optional
        From a state to the (low, high) bounds of its share, ends included, as in `{"case": (0.01, 0.1)}`. It
        limits the class priors to guard against. By default every share may be anything from 0 to 1.

    Returns
    -------
    FittedRule
        With its `least_favorable_prior`, and its worst-case `risk` and its `state_risk` as fitted. Those are
        optimistic, and `bd.risk` gives the ones to expect. The rule may be randomized: `bd.risk` uses its
        probabilities, and `bd.decide` samples them if given `random_state`.

    Notes
    -----
    The rule minimizes the maximum, over the allowed class priors π, of Σ π(state) R(state), where R is the mean
    loss on the trials' rows of that true state. It is chosen among the Bayes rules of all class priors and their
    mixtures. For two states the result is exact. For more it is the best that a search finds.

    References
    ----------
    Berger, J. O. (1985). Statistical Decision Theory and Bayesian Analysis, 2nd edition, chapter 5. Springer.

    Examples
    --------
    >>> trials = bd.Trials.from_proba([0.1, 0.2, 0.3, 0.6, 0.4, 0.7, 0.8, 0.9], [0, 0, 0, 0, 1, 1, 1, 1])
    >>> rule = bd.minimax(trials, bd.Loss.binary(positive=1, negative=0, miss=4))
    >>> rule.state_risk.values.round(3).tolist()  # equal, so the class prior no longer matters
    [0.2, 0.2]
    >>> rule.least_favorable_prior.values.round(3).tolist()
    [0.8, 0.2]
    """
    problem = Problem.of(trials, loss, "Minimax")
    return _fit("Minimax", trials, loss, problem, PriorRange.read(prior_range, trials.states))


@shows_progress("Tuning the rule")
def empirical_rule(trials: Trials, loss: Loss, *, class_prior: ClassPriorLike | None = None) -> FittedRule:
    """Find the Bayes rule of least mean loss on the trials, among those of all class priors.

    For two states and two actions this tunes the threshold. It helps when the scores rank well but are not
    calibrated.

    Parameters
    ----------
    trials : Trials
        Scored rows with their true states, held out or left out of the fit. Every state must have rows.
    loss : Loss
        The cost of each action in each state. With raw scores it must have two actions, and no per-row costs.
    class_prior : mapping, str or ClassPrior, optional
        Weighs the states in the mean loss. By default they count as often as they occur in the trials.

    Returns
    -------
    FittedRule
        With its `risk` and `state_risk` as fitted. Those are optimistic, and `bd.risk` gives the ones to expect.

    Notes
    -----
    For two states the result is exact. For more it is the best that a search finds.

    Examples
    --------
    These probabilities are all too low, so the usual threshold of 0.5 would miss every positive row:

    >>> loss = bd.Loss.zero_one([0, 1])
    >>> rule = bd.empirical_rule(bd.Trials.from_proba([0.05, 0.1, 0.3, 0.4], [0, 0, 1, 1]), loss)
    >>> bd.decide([0.08, 0.35], loss, rule=rule).decision.values.tolist()
    [0, 1]
    """
    problem = Problem.of(trials, loss, "Minimizing the empirical risk")
    given = "empirical" if class_prior is None else class_prior
    weights = read_class_prior(given, trials.states, trials.state_weight).overall
    return _fit(
        "Least empirical risk",
        trials,
        loss,
        problem,
        PriorRange(weights, weights),
        isinstance(given, str) and given == "empirical",
    )


def _fit(
    name: str, trials: Trials, loss: Loss, problem: Problem, allowed: PriorRange, is_for_own_mix: bool = False
) -> FittedRule:
    solution = search(problem, allowed)
    rule = fitted_rule(name, trials.states, loss, solution, trials.class_prior, trials.scores.favors)
    return tuned_on(
        replace(rule, _prior_range=np.array([allowed.lower, allowed.upper]), _is_for_own_mix=is_for_own_mix), trials
    )
