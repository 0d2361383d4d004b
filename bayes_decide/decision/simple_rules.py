"""Rules that follow from a loss and a class prior alone, and tests on the likelihood ratio."""

from dataclasses import dataclass

import numpy as np

from bayes_decide.core.bayes import TIE, bayes_action, regret
from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior
from bayes_decide.core.labels import ByLabel, alignment, as_labels, listed, positive_position
from bayes_decide.core.loss import Loss, check_loss, cost_matrix, varies_by_row
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Label, Labels, Mask, Table, Vector
from bayes_decide.decision.rule import BayesRule, Rule, by_label, certain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PriorRule(Rule):
    """The action of least expected loss under the class prior alone, whatever the features."""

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
    """The action that would be best if the most probable state were certain."""

    loss: Loss

    @property
    def _needs_likelihoods(self) -> bool:
        return False

    @property
    def _follows_class_prior(self) -> bool:
        return True

    def _action_probability(self, scores: Scores) -> Table:
        believed = certain(scores.probability().argmax(axis=1), len(self.states))
        return certain(bayes_action(believed, scores.costs(self.loss).mean(axis=0)), len(self.actions))

    def __repr__(self) -> str:
        return f"Rule that takes the most probable state as certain, over the actions {listed(self.actions)}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ThresholdRule(Rule):
    """A rule with one threshold between two actions, as `likelihood_ratio_test` returns.

    It takes the second of its `actions` when the likelihood ratio of the second of its `states` to the first is
    above `threshold`, and the first action when it is below. A rule that was fitted on raw scores compares those
    instead. Printing the rule says if a row exactly at the threshold may get the second action.

    Examples
    --------
    >>> loss = bd.Loss.binary(positive="ill", negative="well", miss=4)
    >>> bd.likelihood_ratio_test(loss, positive="ill", class_prior={"ill": 0.1, "well": 0.9})
    Take 'ill' when the likelihood ratio of 'ill' to 'well' is above 2.25, else 'well'
      that is, when P('ill' | x) is above 0.2
    """

    cut: float
    """The threshold, as a log likelihood ratio or a raw score."""
    chance_at_cut: float = 0.0
    """The probability of the second action for a row that is exactly at the cut."""
    class_prior: ClassPrior | None = None
    """The class prior under which `probability_threshold` is stated."""

    @property
    def positive(self) -> Label:
        """The state that values above the threshold point to."""
        return self.states[1]

    @property
    def threshold(self) -> float:
        """The threshold as a likelihood ratio, or as a raw score for a rule that was fitted on those."""
        with np.errstate(over="ignore"):
            return self.cut if self._on_margins else float(np.exp(self.cut))

    @property
    def probability_threshold(self) -> float:
        """The threshold as P(positive | x), under the class prior that the rule assumes.

        A rule on raw scores, or one with no class prior, has none and raises a ValueError.
        """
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


def is_at(ratio: Vector, cut: float, on_margins: bool) -> Mask:
    """Whether each value equals the cut. Log ratios get a tolerance, as computing them rounds; raw scores do not."""
    return ratio == cut if on_margins else np.isclose(ratio, cut, rtol=TIE, atol=TIE)


def bayes_rule(loss: Loss, *, class_prior: ClassPriorLike) -> Rule:
    """Make the rule of least expected loss under a fixed class prior, whatever prior the scores assumed.

    Parameters
    ----------
    loss : Loss
        The cost of each action in each state.
    class_prior : mapping, "uniform" or ClassPrior
        Each state's probability, the same for all rows. An uncertain one is taken at its mean.

    Returns
    -------
    Rule
        To pass as `rule=`. It works on likelihoods, so `bd.decide` also needs `assumed_prior`.

    Notes
    -----
    It takes the action that minimizes Σ class_prior(state) p(x | state) loss(state, action). A tie goes to the
    action listed first.

    References
    ----------
    Duda, R. O., Hart, P. E. and Stork, D. G. (2001). Pattern Classification, 2nd edition, chapter 2. Wiley.

    Examples
    --------
    A model that was trained on equal numbers must be very sure before it names a rare state:

    >>> loss = bd.Loss.zero_one(["well", "ill"])
    >>> rule = bd.bayes_rule(loss, class_prior={"well": 0.9, "ill": 0.1})
    >>> bd.decide([0.8, 0.95], loss, positive="ill", assumed_prior="uniform", rule=rule).decision.values.tolist()
    ['well', 'ill']
    """
    prior = _fixed_prior(loss, class_prior)
    return BayesRule(
        states=loss.states, actions=loss.actions, loss=loss, log_class_priors=prior.log[None], shares=np.ones(1)
    )


def prior_rule(loss: Loss, *, class_prior: ClassPriorLike) -> Rule:
    """Make the best rule that ignores the features: the baseline that a model has to beat.

    Parameters
    ----------
    loss : Loss
        The cost of each action in each state.
    class_prior : mapping, "uniform" or ClassPrior
        Each state's probability, the same for all rows. An uncertain one is taken at its mean.

    Returns
    -------
    Rule
        To pass as `rule=`. It gives every row the same action, unless the costs differ by row.

    Notes
    -----
    It takes the action that minimizes Σ class_prior(state) loss(state, action). A tie goes to the action listed
    first.

    Examples
    --------
    >>> loss = bd.Loss.binary(positive="ill", negative="well", miss=20)
    >>> bd.prior_rule(loss, class_prior={"well": 0.9, "ill": 0.1})
    Rule that ignores the features: always 'ill', under the class prior 'well': 0.9, 'ill': 0.1
    """
    prior = _fixed_prior(loss, class_prior)
    return PriorRule(states=loss.states, actions=loss.actions, loss=loss, class_prior=prior.overall)


def most_probable_rule(loss: Loss) -> Rule:
    """Make the rule that acts as if the most probable state were certain, as an ordinary classifier does.

    Score it beside the default rule to see what weighing the costs saves.

    Parameters
    ----------
    loss : Loss
        The cost of each action in each state.

    Returns
    -------
    Rule
        To pass as `rule=`. It takes the cheapest action in the most probable state. A tie between states, or
        between actions, goes to the one listed first in the loss.

    Examples
    --------
    >>> loss = bd.Loss.binary(positive="ill", negative="well", miss=10)
    >>> bd.decide([0.3], loss, positive="ill", rule=bd.most_probable_rule(loss)).decision.item()
    'well'
    >>> bd.decide([0.3], loss, positive="ill").decision.item()
    'ill'
    """
    check_loss(loss)
    return MostProbableRule(states=loss.states, actions=loss.actions, loss=loss)


def likelihood_ratio_test(
    loss: Loss,
    *,
    positive: Label | None = None,
    class_prior: ClassPriorLike | None = None,
    threshold: float | None = None,
) -> ThresholdRule:
    """Make the rule that acts when p(x | positive) / p(x | negative) is above a threshold.

    Parameters
    ----------
    loss : Loss
        With two states and two actions, each best in one state, and the same costs for all rows. Any further
        action must be one that is never better than both.
    positive : label, optional
        The state in the numerator. Not needed for 0/1 or booleans.
    class_prior : mapping, "uniform" or ClassPrior, optional
        Each state's probability, from which the Bayes rule's threshold follows. Give this or `threshold`.
    threshold : float, optional
        The likelihood ratio itself, not its logarithm. Zero or more.

    Returns
    -------
    ThresholdRule
        With its `threshold`, and given a class prior its `probability_threshold`. It works on likelihoods, so
        `bd.decide` also needs `assumed_prior`.

    Notes
    -----
    The Bayes threshold is (regret of a false alarm / regret of a miss) × P(negative) / P(positive). A regret is
    the cost of the wrong action less that of the right one, in the same state.

    With `class_prior`, a row exactly at the threshold gets the action listed first in the loss. With `threshold`,
    it gets the action that suits the negative state.

    References
    ----------
    Duda, R. O., Hart, P. E. and Stork, D. G. (2001). Pattern Classification, 2nd edition, chapter 2. Wiley.

    Examples
    --------
    >>> loss = bd.Loss.binary(positive="ill", negative="well", miss=4)
    >>> rule = bd.likelihood_ratio_test(loss, positive="ill", class_prior={"ill": 0.1, "well": 0.9})
    >>> round(rule.threshold, 2), round(rule.probability_threshold, 2)
    (2.25, 0.2)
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
    tie_acts = float(
        loss.actions.index(actions[1]) < loss.actions.index(actions[0])
    )  # a tie goes to the action listed first
    return ThresholdRule(states=states, actions=actions, loss=loss, class_prior=prior, cut=cut, chance_at_cut=tie_acts)


def negative_then_positive(states: Labels, positive: Label | None) -> Labels:
    """The two states, with the positive one last."""
    if len(states) != 2:
        raise ValueError(f"A threshold separates two states, but here they are {listed(states)}. Use bd.minimax.")
    place = positive_position(states, positive)
    return states[1 - place], states[place]


def two_actions(loss: Loss, states: Labels) -> tuple[Labels, float, float]:
    """The actions that suit the negative and the positive state, and the regrets of a false alarm and a miss."""
    costs = cost_matrix(loss, states)
    kept = contenders(costs)
    order = kept[costs[:, kept].argmin(axis=1)]
    mistake = costs[[0, 1], order[::-1]] - costs[[0, 1], order]
    if len(kept) != 2 or not (mistake > 0).all():
        raise ValueError(f"One threshold needs two actions, each best in one state; got {listed(loss.actions)}.")
    return tuple(loss.actions[action] for action in order), float(mistake[0]), float(mistake[1])


def contenders(costs: Table) -> Codes:
    """For two states, the two actions that suit them if no other is ever better; otherwise all the actions."""
    everything = np.arange(costs.shape[1])
    ends = np.array([np.lexsort(costs[::-1])[0], np.lexsort(costs)[0]])
    mistake = costs[[0, 1], ends[::-1]] - costs[[0, 1], ends]
    if ends[0] == ends[1]:
        return everything
    # A third action that is ever better than both is so at the probability where they tie.
    at_tie = regret(mistake[None, ::-1] / mistake.sum(), costs[None])[0]
    return everything if at_tie[ends].all() else np.sort(ends)


def named_actions(states: Labels, actions: ByLabel[Label] | None) -> Labels:
    """The action that answers each state, in the states' order. By default it has the state's name."""
    if actions is None:
        return states
    alignment(as_labels(actions, "state"), states, "actions=")
    return as_labels([actions[state] for state in states], "action")


def _fixed_prior(loss: Loss, given: ClassPriorLike | None) -> ClassPrior:
    """Read a class prior that must be the same for all rows."""
    check_loss(loss)
    prior = read_class_prior(given, loss.states)
    if prior.per_row:
        raise ValueError("A rule holds one class prior for all rows. Pass per-row ones to decide(class_prior=).")
    return prior
