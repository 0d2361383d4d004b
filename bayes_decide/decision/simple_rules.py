"""Rules that follow from a loss and a class prior alone, and tests on the likelihood ratio."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_decide.core.bayes import TIE, bayes_action
from bayes_decide.core.class_prior import ClassPrior, read_class_prior
from bayes_decide.core.labels import alignment, as_labels, listed, positive_position
from bayes_decide.core.loss import Loss, check_loss, cost_matrix, varies_by_row
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Label, Labels, Table, Vector
from bayes_decide.decision.rule import BayesRule, Rule, by_label, certain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PriorRule(Rule):
    loss: Loss
    class_prior: Vector

    @property
    def _needs_likelihoods(self) -> bool:
        return False

    def _action_probability(self, scores: Scores) -> Table:
        probability = np.broadcast_to(self.class_prior, scores.log_likelihood.shape)
        return certain(bayes_action(probability, scores.costs(self.loss).mean(axis=0)), len(self.actions))

    def __repr__(self) -> str:
        prior = f"the class prior {by_label(self.states, self.class_prior)}"
        if varies_by_row(self.loss):
            return f"Rule that ignores the features: least expected loss at each row's costs, under {prior}"
        action = bayes_action(self.class_prior[None], cost_matrix(self.loss, self.states)[None])[0]
        return f"Rule that ignores the features: always {self.actions[action]!r}, under {prior}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MostProbableRule(Rule):
    loss: Loss

    @property
    def _needs_likelihoods(self) -> bool:
        return False

    def _action_probability(self, scores: Scores) -> Table:
        believed = certain(scores.probability().argmax(axis=1), len(self.states))
        return certain(bayes_action(believed, scores.costs(self.loss).mean(axis=0)), len(self.actions))

    def __repr__(self) -> str:
        return f"Rule that takes the most probable state as certain, over the actions {listed(self.actions)}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ThresholdRule(Rule):
    """The second action when the second state's log likelihood ratio, or its raw score, is above the `cut`."""

    cut: float
    chance_at_cut: float = 0.0
    class_prior: ClassPrior | None = None
    """The one under which `probability_threshold` is stated."""

    @property
    def positive(self) -> Label:
        return self.states[1]

    @property
    def threshold(self) -> float:
        """The cut as a likelihood ratio, or as a raw score for a rule that was fitted on those."""
        with np.errstate(over="ignore"):
            return self.cut if self._on_margins else float(np.exp(self.cut))

    @property
    def probability_threshold(self) -> float:
        """The cut as P(positive | x), under the class prior that the rule assumes."""
        if self._on_margins or self.class_prior is None:
            raise ValueError("This rule has no class prior to turn its threshold into a probability. Use .threshold.")
        log_prior = read_class_prior(self.class_prior, self.states).log
        return float(np.exp(-np.logaddexp(0, log_prior[0] - log_prior[1] - self.cut)))

    def _action_probability(self, scores: Scores) -> Table:
        ratio = scores.log_ratio(1)
        at_cut = is_at(ratio, self.cut, self._on_margins)
        chance = np.where(at_cut, self.chance_at_cut, ratio > self.cut)
        return np.column_stack([1 - chance, chance])

    def __repr__(self) -> str:
        measure = "score" if self._on_margins else f"likelihood ratio of {self.positive!r} to {self.states[0]!r}"
        lines = [f"Take {self.actions[1]!r} when the {measure} is above {self.threshold:.4g}, else {self.actions[0]!r}"]
        if not self._on_margins and self.class_prior is not None:
            lines.append(f"that is, when P({self.positive!r} | x) is above {self.probability_threshold:.4g}")
        if self.chance_at_cut:
            lines.append(f"at the threshold itself, take {self.actions[1]!r} with chance {self.chance_at_cut:.3g}")
        return "\n  ".join(lines)


def is_at(ratio: Vector, cut: float, on_margins: bool) -> Any:
    """Whether each value equals the cut. A log ratio may differ by the rounding of its way here."""
    return ratio == cut if on_margins else np.isclose(ratio, cut, rtol=TIE, atol=TIE)


def bayes_rule(loss: Loss, *, class_prior: Any) -> Rule:
    """The action of least expected loss under a fixed class prior, whatever prior the scores assumed."""
    prior = _fixed_prior(loss, class_prior)
    return BayesRule(
        states=loss.states, actions=loss.actions, loss=loss, log_class_priors=prior.log[None], shares=np.ones(1)
    )


def prior_rule(loss: Loss, *, class_prior: Any) -> Rule:
    """The best that can be done without looking at the features."""
    prior = _fixed_prior(loss, class_prior)
    return PriorRule(states=loss.states, actions=loss.actions, loss=loss, class_prior=prior.overall)


def most_probable_rule(loss: Loss) -> Rule:
    """What an ordinary classifier does: the action that is best if the most probable state is the true one."""
    check_loss(loss)
    return MostProbableRule(states=loss.states, actions=loss.actions, loss=loss)


def likelihood_ratio_test(
    loss: Loss, *, positive: Label | None = None, class_prior: Any = None, threshold: float | None = None
) -> ThresholdRule:
    """Act when p(x | positive) / p(x | negative) is above a threshold, for two states and two actions.

    With `class_prior` the threshold is the Bayes rule's: the regret of a false alarm over that of a miss,
    times the prior odds against the positive state. Or give the `threshold` itself.
    """
    check_loss(loss)
    if (class_prior is None) == (threshold is None):
        raise ValueError("Give either class_prior=, from which the threshold follows, or threshold= itself.")
    states = negative_then_positive(loss.states, positive)
    actions, false_alarm, miss = two_actions(loss, states)
    if threshold is not None:
        if not threshold >= 0:
            raise ValueError(f"threshold is a likelihood ratio, not its logarithm, so it cannot be {threshold}.")
        with np.errstate(divide="ignore"):
            return ThresholdRule(states=states, actions=actions, loss=loss, cut=float(np.log(threshold)))
    prior = read_class_prior(_fixed_prior(loss, class_prior), states)
    cut = float(np.log(false_alarm / miss) + prior.log[0] - prior.log[1])
    tie_acts = float(actions[1] == loss.actions[0])
    return ThresholdRule(states=states, actions=actions, loss=loss, class_prior=prior, cut=cut, chance_at_cut=tie_acts)


def negative_then_positive(states: Labels, positive: Label | None) -> Labels:
    if len(states) != 2:
        raise ValueError(f"A threshold separates two states, but here they are {listed(states)}. Use bd.minimax.")
    place = positive_position(states, positive)
    return states[1 - place], states[place]


def two_actions(loss: Loss, states: Labels) -> tuple[Labels, float, float]:
    """The actions that suit the negative and the positive state, and the regrets of a false alarm and a miss."""
    costs = cost_matrix(loss, states)
    order = costs.argmin(axis=1)
    regret = costs[[0, 1], order[::-1]] - costs[[0, 1], order]
    if len(loss.actions) != 2 or not (regret > 0).all():
        raise ValueError(f"One threshold needs two actions, each best in one state; got {listed(loss.actions)}.")
    return tuple(loss.actions[action] for action in order), float(regret[0]), float(regret[1])


def named_actions(states: Labels, actions: Mapping[Any, Any] | None) -> Labels:
    if actions is None:
        return states
    alignment(as_labels(actions, "state"), states, "actions=")
    return as_labels([actions[state] for state in states], "action")


def _fixed_prior(loss: Loss, given: Any) -> ClassPrior:
    check_loss(loss)
    prior = read_class_prior(given, loss.states)
    if prior.per_row:
        raise ValueError("A rule holds one class prior for all rows. Pass per-row ones to decide(class_prior=).")
    return prior
