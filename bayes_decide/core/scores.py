"""The seam between modeling and decision theory: log likelihoods by (obs, state)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from bayes_decide.core.amount_costs import AMOUNT, RowCosts
from bayes_decide.core.bayes import log, log_posterior, posterior
from bayes_decide.core.class_prior import (
    ClassPrior,
    averages_given,
    check_prior_rows,
    prior_of_rows,
    uniform_class_prior,
)
from bayes_decide.core.feedback import ActionCosts, ByAction
from bayes_decide.core.labels import as_column, listed
from bayes_decide.core.loss import Loss, amount_costs, check_loss, cost_table
from bayes_decide.core.predictive import Predictive
from bayes_decide.core.probability import ByStateLike, read_positive
from bayes_decide.core.rows import as_frame, check_length, check_same_index, index_of, index_or_range, joined
from bayes_decide.core.types import Codes, Floats, FrameLike, Label, Labels, Table, Vector


@dataclass(frozen=True, eq=False)
class Novelty:
    """How unlike the training rows each row is."""

    p_value: Vector
    least_level: float
    """Rows up to this p-value count as novel at any level, as the training rows cannot resolve a smaller one."""


@dataclass(frozen=True, eq=False)
class Scores:
    """log p(x | state) for some rows, up to a constant in each row, and the class prior to apply.

    Raw margins are not `calibrated`: they rank the rows, and say nothing of probabilities.
    """

    states: Labels
    log_likelihood: Table
    class_prior: ClassPrior
    index: pd.Index
    data: pd.DataFrame | None = None
    calibrated: bool = True
    given_probability: Table | None = None
    """The probabilities that the scores were made from, kept because a trip through logarithms would round them."""
    scored_under: ClassPrior | None = None
    """The class prior that the scores came with, once another is applied."""
    favors: Label | None = None
    """The state that a raw margin grows towards."""
    novelty: Novelty | None = None
    """Set where a policy has an action for novel rows."""
    predictive: Predictive | None = None
    """Set where the state is an amount. There is then one state, and a row's `costs` are its expected losses."""
    by_action: ByAction | None = None
    """Set where the action changes the outcome. A row's `costs` are then its expected losses, in every state."""

    def __post_init__(self) -> None:
        check_prior_rows(self.class_prior, self.index)

    @classmethod
    def from_probability(
        cls, probability: Table, assumed: ClassPrior, index: pd.Index, data: pd.DataFrame | None = None
    ) -> Self:
        """From P(state | x), by dividing out the class prior that it assumed."""
        check_prior_rows(assumed, index)
        if not assumed.probability.all():
            raise ValueError(
                "The assumed class prior gives a state no probability, so it cannot be divided out of the "
                "probabilities. Give every state a share above zero."
            )
        return cls(assumed.states, log(probability) - assumed.log, assumed, index, data, given_probability=probability)

    @classmethod
    def read_margin(
        cls, given: ByStateLike, states: Labels, positive: Label | None, data: FrameLike | None = None
    ) -> Self:
        """From a user's raw scores, which assume no class prior."""
        margin, place, index = read_positive(given, states, positive)
        margin = as_column(margin, "The score")
        return cls.from_margin(margin, place, uniform_class_prior(states), *with_data(index, len(margin), data))

    @classmethod
    def from_margin(
        cls, margin: Vector, positive: int, assumed: ClassPrior, index: pd.Index, data: pd.DataFrame | None = None
    ) -> Self:
        """From raw scores that grow towards the state at position `positive`."""
        check_no_nan(margin, "The score")
        columns = [np.minimum(-margin, 0), np.minimum(margin, 0)]  # their difference is the margin, even if infinite
        table = np.column_stack(columns if positive == 1 else columns[::-1])
        return cls(assumed.states, table, assumed, index, data, calibrated=False, favors=assumed.states[positive])

    def under(self, class_prior: ClassPrior) -> Self:
        """The same likelihoods under another class prior."""
        original = self.scored_under or self.class_prior
        if class_prior.per_row and averages_given(original):
            raise ValueError(
                "These scores already hold a class prior for each row, from the model's class_prior=f(given), so "
                "another would count the given columns twice. Give one mix for all rows; or replace the model's own, "
                "with clf.decide(X, class_prior=...) or on bd.Trials.from_log_likelihood(clf.log_likelihood(X), y)."
            )
        return replace(self, class_prior=class_prior, given_probability=None, scored_under=original)

    def take(self, rows: Codes) -> Self:
        """The scores of the rows at these positions."""
        return replace(
            self,
            log_likelihood=self.log_likelihood[rows],
            class_prior=prior_of_rows(self.class_prior, rows),
            index=self.index[rows],
            data=None if self.data is None else self.data.iloc[rows],
            given_probability=None if self.given_probability is None else self.given_probability[rows],
            predictive=self.predictive and self.predictive.take(rows),
            by_action=self.by_action and self.by_action.take(rows),
            novelty=self.novelty and replace(self.novelty, p_value=self.novelty.p_value[rows]),
            scored_under=None if self.scored_under is None else prior_of_rows(self.scored_under, rows),
        )

    def with_columns(self, data: FrameLike | None) -> Self:
        """With more columns beside the rows, which replace any of the same name."""
        if data is None:
            return self
        check_same_order(self.data, more := with_data(self.index, len(self.index), data)[1])
        return replace(self, data=joined(self.data, more, self.index))

    def probability(self) -> Table:
        if self.given_probability is not None:
            return self.given_probability
        self.check_calibrated()
        return posterior(self.log_likelihood, self.class_prior.log)

    def log_probability(self) -> Table:
        self.check_calibrated()
        return log_posterior(self.log_likelihood, self.class_prior.log)

    def log_ratio(self, positive: int) -> Vector:
        """The log likelihood ratio of one of two states. A row that both find impossible gets 0."""
        if len(self.states) != 2:
            raise ValueError(f"A likelihood ratio compares two states, but here they are {listed(self.states)}.")
        numerator, denominator = self.log_likelihood[:, positive], self.log_likelihood[:, 1 - positive]
        ratio: Vector = np.subtract(
            numerator, denominator, out=np.zeros(len(numerator)), where=numerator != denominator
        )
        return ratio

    def costs(self, loss: Loss) -> Floats:
        """The loss's costs for these rows, by (scenario, obs, state, action)."""
        if self.by_action is not None:
            priced = self.action_costs(loss)
            return np.repeat(priced.for_choosing(priced.expected)[:, :, None], len(self.states), axis=2)
        if self.predictive is None:
            return cost_table(loss, self.states, self.index, self.data)
        return self.row_costs(loss).of_actions(self.predictive.table)[None, :, None]

    def check_costs(self, loss: Loss) -> None:
        """Raise if the loss refuses these rows."""
        self.costs(loss) if self.predictive is None else self.row_costs(loss)

    def action_costs(self, loss: Loss) -> ActionCosts:
        """For feedback."""
        assert self.by_action is not None
        return ActionCosts(self.by_action, loss, self.index, self.data)

    def row_costs(self, loss: Loss) -> RowCosts:
        """For an amount."""
        check_loss(loss, self.states)
        costs = amount_costs(loss)
        assert costs is not None
        return RowCosts(costs, self.index, self.data)

    def check_calibrated(self) -> None:
        if not self.calibrated:
            raise ValueError(
                "Raw scores rank the rows but are not probabilities. Calibrate them with bd.calibrate, "
                "or use a rule that needs only their order, which is one threshold between two actions."
            )


@dataclass(frozen=True)
class DrawScores:
    """The log likelihoods under each posterior draw, made on demand for a block of rows."""

    log_likelihood: Callable[[slice], Floats]
    """Gives (draw, obs, state)."""
    count: int
    exact: bool
    """Whether the averaged scores come from a closed form, and so carry no Monte Carlo error."""
    class_priors: Table | None = None
    """By (draw, state), where the class prior was inferred together with the parameters."""
    design_effects: tuple[float, float] = (1.0, 1.0)
    """How many times an interval must multiply the variance of these draws, and that of a counted class prior."""
    are_refuted: bool = False
    """Whether they are known not to be the posterior's, so that no interval is to be made from them."""


def certain_scores(index: pd.Index, data: pd.DataFrame | None = None) -> Scores:
    """For rows whose costs are known, so that one state serves for all."""
    return Scores(AMOUNT, np.zeros((len(index), 1)), uniform_class_prior(AMOUNT), index, data)


def check_same_order(own: pd.DataFrame | None, more: pd.DataFrame | None) -> None:
    """Refuse more columns for the same rows, if one that the rows have already shows that they were shuffled."""
    if own is None or more is None:
        return
    for name in own.select_dtypes("float").columns.intersection(more.select_dtypes("number").columns):
        ours, theirs = (frame[name].to_numpy(np.float64, na_value=np.nan) for frame in (own, more))
        is_same = partial(np.array_equal, equal_nan=True)
        if not is_same(ours, theirs) and is_same(np.sort(ours), np.sort(theirs)):
            raise ValueError(
                f"data= has the rows' own values of column {name!r}, but in another order. Give the rows as they were."
            )


def check_no_nan(values: Floats, name: str) -> None:
    if np.isnan(values.min()):
        rows = np.flatnonzero(np.isnan(values).reshape(len(values), -1).any(axis=1))
        raise ValueError(f"{name} is NaN in {len(rows)} row(s), first at position {rows[0]}. Score or drop them.")


def with_data(index: pd.Index | None, rows: int, data: FrameLike | None) -> tuple[pd.Index, pd.DataFrame | None]:
    """The rows' labels and their extra columns. Rows without labels take those of the data."""
    if data is None:
        return index_or_range(index, rows), None
    frame = as_frame(data)
    check_length("data", len(frame), rows)
    index = frame.index if index is None else index
    check_same_index("data", index_of(data), index)
    return index, frame.set_axis(index)
