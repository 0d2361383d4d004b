"""Rules fitted to trials: minimax, and the least empirical risk."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from bayes_decide.core.class_prior import ClassPrior, read_class_prior
from bayes_decide.core.labels import label_array, listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Label, Labels, Vector
from bayes_decide.decision.game import Equilibrium, PriorRange
from bayes_decide.decision.problem import Problem
from bayes_decide.decision.rule import BayesRule, by_label
from bayes_decide.decision.search import search


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedRule(BayesRule):
    """A mixture of Bayes rules that was chosen on trials.

    Its risks are those on the same trials, and so are optimistic when rows are few. Score it on others
    with `bd.risk(trials, loss, rule=rule)`.
    """

    name: str
    _state_risk: Vector
    _least_favorable_prior: Vector

    @property
    def risk(self) -> float:
        """The risk under the least favorable prior."""
        return float(self._least_favorable_prior @ self._state_risk)

    @property
    def state_risk(self) -> xr.DataArray:
        return self._by_state(self._state_risk, "state_risk")

    @property
    def least_favorable_prior(self) -> xr.DataArray:
        """The class prior, among those allowed, under which no Bayes rule does better than this one."""
        return self._by_state(self._least_favorable_prior, "least_favorable_prior")

    def _by_state(self, values: Vector, name: str) -> xr.DataArray:
        return xr.DataArray(values, {"state": label_array(self.states)}, "state", name=name)

    def __repr__(self) -> str:
        return (
            f"{self.name} rule over the actions {listed(self.actions)}\n{self._components()}\n"
            f"  risk as fitted {self.risk:.4g}; by state {by_label(self.states, self._state_risk)}\n"
            f"  least favorable prior {by_label(self.states, self._least_favorable_prior)}"
        )


def fitted_rule(
    name: str, states: Labels, loss: Loss, solution: Equilibrium, assumed: ClassPrior, favors: Label | None
) -> FittedRule:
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


def minimax(trials: Trials, loss: Loss, *, prior_range: Mapping[Any, tuple[float, float]] | None = None) -> FittedRule:
    """The rule whose worst risk is lowest, for when the class prior is unknown.

    It is chosen among the Bayes rules of all class priors and their mixtures, with risks counted on the
    trials' true states. For two states the result is exact. For more it is the best that a search finds.

    `prior_range`, such as `{"case": (0.01, 0.1)}`, limits the class priors to guard against.
    """
    problem = Problem.of(trials, loss, "Minimax")
    return _fit("Minimax", trials, loss, problem, PriorRange.read(prior_range, trials.states))


def empirical_rule(trials: Trials, loss: Loss, *, class_prior: Any = None) -> FittedRule:
    """Among the Bayes rules of all class priors, the one of least mean loss on the trials: a tuned threshold.

    `class_prior` weighs the states; by default they count as often as they occur in the trials.
    """
    problem = Problem.of(trials, loss, "Minimizing the empirical risk")
    given = "empirical" if class_prior is None else class_prior
    weights = read_class_prior(given, trials.states, trials.state_weight).overall
    return _fit("Least empirical risk", trials, loss, problem, PriorRange(weights, weights))


def _fit(name: str, trials: Trials, loss: Loss, problem: Problem, allowed: PriorRange) -> FittedRule:
    solution = search(problem, allowed)
    return fitted_rule(name, trials.states, loss, solution, trials.class_prior, trials.scores.favors)
