"""Rules: immutable, labeled maps from log likelihoods to action probabilities."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace

import numpy as np

from bayes_decide.core.bayes import bayes_action, posterior
from bayes_decide.core.class_prior import ClassPrior, read_class_prior
from bayes_decide.core.files import save_value
from bayes_decide.core.labels import alignment, listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Floats, Label, Labels, PathLike, Table, Vector


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rule(ABC):
    """A fixed way to choose an action for a row, given its log likelihoods.

    Rules come from `bayes_rule`, `likelihood_ratio_test`, `prior_rule`, `most_probable_rule`, `empirical_rule`,
    `minimax`, `neyman_pearson` and `capacity_rule`. Pass one as `rule=` to `decide` to apply it, or to `risk` to
    score it. A rule cannot be changed. Printing it says what it does.

    Attributes
    ----------
    states : tuple
        The states that it knows. They are matched to the data by label.
    actions : tuple
        The actions that it may take.
    loss : Loss or None
        The loss that it was made for, if any.

    Examples
    --------
    >>> rule = bd.bayes_rule(bd.Loss.zero_one(["a", "b"]), class_prior={"a": 0.9, "b": 0.1})
    >>> rule.save("rule.nc")
    >>> bd.load("rule.nc")
    Bayes rule over the actions 'a' and 'b'
      least expected loss under the class prior 'a': 0.9, 'b': 0.1
    """

    states: Labels
    actions: Labels
    loss: Loss | None = None
    """The loss that the rule was made for, if any."""
    assumed_prior: ClassPrior | None = None
    """The class prior behind the probabilities that the rule was fitted on."""
    score_favors: Label | None = None
    """For a rule that was fitted on raw scores, and so applies to those alone, the state that they grow towards."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), np.ndarray):
                value.flags.writeable = False

    @abstractmethod
    def _action_probability(self, scores: Scores) -> Table:
        """By (obs, action), with states and actions in the rule's own order."""

    @property
    def _on_margins(self) -> bool:
        """Whether the rule takes raw scores, and not probabilities or likelihoods."""
        return self.score_favors is not None

    @property
    def _needs_likelihoods(self) -> bool:
        """Whether the class prior must be divided out of probabilities before the rule can apply."""
        return True

    @property
    def _follows_class_prior(self) -> bool:
        """Whether its actions move with the scores' class prior. Most rules hold their own, or a threshold."""
        return False

    def _main_log_class_prior(self, states: Labels) -> Vector:
        """The log class prior of the Bayes rule that has the largest share in this rule."""
        raise ValueError("This rule is not the Bayes rule of a class prior. Use bd.bayes_rule or bd.minimax.")

    def save(self, path: PathLike) -> None:
        """Write the rule to one netCDF file, which `bd.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced whole or not at all.
        """
        save_value(path, "rule", self)

    def _aligned_scores(self, scores: Scores) -> Scores:
        """The scores with their states in the rule's order, and on the scale that the rule was fitted on."""
        alignment(self.states, scores.states, "The rule")
        if (shift := self._shift(scores)) is not None:
            scores = replace(scores, log_likelihood=scores.log_likelihood + shift)
        if scores.states == self.states:
            return scores
        order = alignment(scores.states, self.states, "The table of scores")
        reordered = scores.under(read_class_prior(scores.class_prior, self.states))
        return replace(reordered, states=self.states, log_likelihood=scores.log_likelihood[:, order])

    def _shift(self, scores: Scores) -> Floats | None:
        """What to add to the log likelihoods, if anything.

        Likelihoods that rest on a guessed class prior are not comparable, but the probabilities are. So the
        probabilities are divided by the same class prior as when the rule was fitted.
        """
        scores_prior, rule_prior = scores.scored_under or scores.class_prior, self.assumed_prior
        if rule_prior is None or self._on_margins or not (rule_prior.guessed or scores_prior.guessed):
            return None
        return scores_prior.log - read_class_prior(rule_prior, scores.states).log


def action_probability(rule: Rule, scores: Scores, actions: Labels) -> Table:
    """The probability of each of `actions`, for each row."""
    if rule._needs_likelihoods and rule._on_margins == scores.calibrated:
        fitted, given = ("raw scores", "probabilities") if rule._on_margins else ("probabilities", "raw scores")
        raise ValueError(f"This rule works on {fitted}, and was given {given}. Make a rule from the same kind.")
    table, places = np.zeros((len(scores.index), len(actions))), action_places(rule, actions)
    table[:, places] = rule._action_probability(rule._aligned_scores(scores))
    return table


def action_places(rule: Rule, actions: Labels) -> Codes:
    """The position of each of the rule's actions among a loss's `actions`."""
    if unknown := [action for action in rule.actions if action not in actions]:
        raise ValueError(
            f"The rule takes the action {listed(unknown)}, but the loss has costs for {listed(actions)}. "
            "Make the rule with the loss's actions."
        )
    return np.array([actions.index(action) for action in rule.actions])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BayesRule(Rule):
    """The action of least expected loss under one class prior, or under one picked at random from several."""

    loss: Loss
    log_class_priors: Table
    shares: Vector

    def _action_probability(self, scores: Scores) -> Table:
        costs = scores.costs(self.loss).mean(axis=0)
        table = np.zeros((len(scores.index), len(self.actions)))
        for log_class_prior, share in zip(self.log_class_priors, self.shares, strict=True):
            action = bayes_action(posterior(scores.log_likelihood, log_class_prior), costs)
            table[np.arange(len(table)), action] += share
        return table

    def _main_log_class_prior(self, states: Labels) -> Vector:
        return np.asarray(self.log_class_priors[self.shares.argmax(), alignment(self.states, states, "The rule")])

    def _components(self) -> str:
        """A line of text for each Bayes rule in the mixture."""
        class_priors = posterior(self.log_class_priors)
        chances = [""] if len(self.shares) == 1 else [f"with chance {share:.3g}, " for share in self.shares]
        return "\n".join(
            f"  {chance}least expected loss under the class prior {by_label(self.states, class_prior)}"
            for chance, class_prior in zip(chances, class_priors, strict=True)
        )

    def __repr__(self) -> str:
        return f"Bayes rule over the actions {listed(self.actions)}\n{self._components()}"


def needs_likelihoods(rule: Rule | None) -> bool:
    """Whether the class prior must be divided out of probabilities before the rule can apply."""
    return rule is not None and rule._needs_likelihoods


def main_log_class_prior(rule: Rule, states: Labels) -> Vector:
    """The log class prior of the Bayes rule that has the largest share in this rule."""
    return rule._main_log_class_prior(states)


def certain(action: Codes, actions: int) -> Table:
    """Actions as a table of action probabilities."""
    return np.eye(actions).take(action, axis=0)


def by_label(labels: Labels, values: Vector) -> str:
    """The values as text, such as `'a': 0.25, 'b': 0.75`."""
    return ", ".join(f"{label!r}: {value:.4g}" for label, value in zip(labels, values, strict=True))
