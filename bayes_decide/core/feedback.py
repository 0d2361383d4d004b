"""Where the action changes the outcome: what was done, what each action is believed to lead to, and what that costs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_decide.core.amount_costs import RowCosts
from bayes_decide.core.labels import factorize, label_array, listed, recode, suggestion
from bayes_decide.core.loss import Loss, amount_costs, check_loss, cost_table, is_free, varies_by_state
from bayes_decide.core.predictive import LEVELS, MASSES, Predictive
from bayes_decide.core.types import Array, Codes, Floats, Labels, Mask, Table, Vector

_FAR_LEVELS = LEVELS.searchsorted([0.01, 0.99]).tolist()
_PROHIBITIVE = 1e4
"""What an unknown cost counts as when actions are chosen, in multiples of the range of the known ones."""


@dataclass(frozen=True, eq=False)
class Log:
    """The action that each row got."""

    actions: Labels
    action: Codes
    is_seen: Mask
    """Whether the outcome was recorded. Where it was not, the first state or an amount of zero holds its place."""
    propensity: Vector
    """As the user gave it, or NaN."""
    chances: Table | None = None
    """For trials, by (obs, action): how often rows like this one got it. Zero where they as good as never did."""
    weight: Vector | None = None
    """For trials, how many rows each stands for, of those that might have got its action."""
    shared_weight: Vector | None = None
    """For trials, what each row's error weighs for every action alike. It is zero unless some rows had no lot."""

    @property
    def is_randomized(self) -> bool:
        """Whether most rows' actions were drawn by lot, as their given propensities say."""
        return bool(np.mean(self.propensity < 1) > 0.5)

    def take(self, rows: Codes | Mask) -> Self:
        columns: dict[str, Any] = {
            name: values[rows] for name, values in vars(self).items() if isinstance(values, np.ndarray)
        }
        return replace(self, **columns)

    def taken(self, loss: Loss, rows: pd.Index) -> Codes:
        """Each row's action, as a place among the loss's. The loss must be able to cost what was done."""
        taken = places_in_loss(label_array(self.actions)[self.action], loss.actions, "action", rows)
        if (lacking := ~self.is_seen & varies_by_state(loss)[taken]).any():
            problem = f"The cost of {loss.actions[taken[lacking][0]]!r} depends on the outcome, which is missing"
            refuse_rows(lacking, rows, problem, "Hold back every row until its outcome is due, and add it then.")
        return taken

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        actions = tuple(dict.fromkeys(action for part in parts for action in part.actions))
        parts = [replace(part, action=recode(part.action, part.actions, actions)) for part in parts]
        names = [name for name, values in vars(parts[0]).items() if isinstance(values, np.ndarray)]
        return cls(actions, **{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


@dataclass(frozen=True, eq=False)
class ByAction:
    """What a model believes that each action would lead to."""

    actions: Labels
    states: Labels
    mean: Floats
    """By (obs, action, state), each class's probability; or for an amount, which is one state, its mean."""
    supported: Mask
    """By (obs, action), whether rows like this one ever got the action."""
    has_outcomes: Mask
    """By action. One whose outcomes were not recorded has placeholders here."""
    predictives: tuple[Predictive, ...] = ()
    """For an amount, one for each action."""

    def take(self, rows: Codes | Mask | slice) -> Self:
        predictives = tuple(predictive.take(rows) for predictive in self.predictives)
        return replace(self, mean=self.mean[rows], supported=self.supported[rows], predictives=predictives)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        mean, supported = (np.concatenate([getattr(part, name) for part in parts]) for name in ("mean", "supported"))
        predictives = tuple(map(Predictive.joined, zip(*(part.predictives for part in parts), strict=True)))
        return replace(parts[-1], mean=mean, supported=supported, predictives=predictives)

    def with_rows(self, rows: Mask, other: Self) -> Self:
        """With the other's rows in place of these."""
        return self.joined([self, other]).take(np.where(rows, len(rows) + rows.cumsum() - 1, np.arange(len(rows))))

    def shifted(self, change: Vector) -> Self:
        """For an amount."""
        predictives = tuple(predictive.shifted(change) for predictive in self.predictives)
        return replace(self, mean=self.mean + change[:, None, None], predictives=predictives)


def places_in_loss(values: Array, labels: Labels, name: str, rows: pd.Index) -> Codes:
    """Each value's place among a loss's actions or states. A gap is -1."""
    codes, found = factorize(values)
    places = recode(codes, found, labels)
    if unknown := [label for label in found if label not in labels]:
        remedy = suggestion(unknown[0], labels).strip() or "Add it to the loss, or correct those rows."
        problem = f"The loss has costs for {listed(labels)}, but the {name} is {listed(unknown)}"
        refuse_rows((places < 0) & (codes >= 0), rows, problem, remedy)
    return places


def refuse_rows(wrong: Mask, rows: pd.Index, problem: str, remedy: str) -> None:
    if wrong.any():
        raise ValueError(f"{problem} in {wrong.sum():,} row(s): {listed(rows[wrong])}. {remedy}")


def _with_exact_mean(predictive: Predictive) -> Table:
    if predictive.is_signed:
        return np.asarray(predictive.table + (predictive.mean - predictive.table @ MASSES)[:, None])
    table = predictive.table.clip(1e-300)
    return np.asarray(table * (predictive.mean.clip(0) / (table @ MASSES))[:, None])


def check_named_actions(loss: Loss) -> None:
    if is_free(loss) or len(loss.actions) < 2:
        raise ValueError(
            "Learning from feedback needs two or more named actions. Give each its cost, as in "
            "Loss.by_action({'none': 'state', 'call': '5 + state'})."
        )


@dataclass(frozen=True, eq=False)
class ActionCosts:
    """A belief under a loss. The actions are the loss's, in its order."""

    belief: ByAction
    loss: Loss
    index: pd.Index
    data: pd.DataFrame | None

    def __post_init__(self) -> None:
        check_loss(self.loss, self.belief.states)
        check_named_actions(self.loss)

    @cached_property
    def places(self) -> Codes:
        """Each action's place among the belief's, or -1."""
        return recode(np.arange(len(self.loss.actions)), self.loss.actions, self.belief.actions)

    @cached_property
    def supported(self) -> Mask:
        return self.belief.supported[:, self.places] & (self.places >= 0)

    @cached_property
    def has_outcomes(self) -> Mask:
        return self.belief.has_outcomes[self.places] & (self.places >= 0)

    @cached_property
    def is_known(self) -> Mask:
        """By (obs, action), whether the past can tell the cost, or need not."""
        return (self.supported & self.has_outcomes) | ~varies_by_state(self.loss)

    @cached_property
    def _table(self) -> Floats:
        """For classes, by (scenario, obs, action, state)."""
        table = cost_table(self.loss, self.belief.states, self.index, self.data).swapaxes(2, 3)
        return np.broadcast_to(table, (len(table), len(self.index), *table.shape[2:]))

    @cached_property
    def _formulas(self) -> RowCosts | None:
        costs = amount_costs(self.loss)
        return None if costs is None else RowCosts(costs, self.index, self.data)

    @cached_property
    def _quantiles(self) -> list[Table]:
        """For an amount. Sampling or thinning them moves their mean by as much as a small effect, so it is put back."""
        return [_with_exact_mean(self.belief.predictives[place]) for place in self.places]

    @cached_property
    def expected(self) -> Floats:
        """By (scenario, obs, action), whether it is known or a guess."""
        if self._formulas is not None:
            return self._formulas.of_each(self._quantiles)[None]
        least = self._table.min(axis=-1)  # so that a cost which the outcome does not change stays exact
        return np.asarray(least + np.vecdot(self._table - least[..., None], self.belief.mean[:, self.places]))

    def for_choosing(self, expected: Floats) -> Floats:
        """The expected losses, with those that are unknown too high to be chosen."""
        if self.is_known.all():
            return expected
        if (stuck := ~self.is_known.any(axis=1)).any():
            raise ValueError(
                f"No case like row {listed(self.index[stuck])} ever got any of the loss's actions, "
                f"{listed(self.loss.actions)}. Put back an action that such cases did get."
            )
        known = expected[..., self.is_known]
        return np.where(self.is_known, expected, known.max() + _PROHIBITIVE * (np.ptp(known) or 1))

    @cached_property
    def slopes(self) -> Floats:
        """By (obs, action, state), how an expected loss moves with the belief's `mean`."""
        if self._formulas is None:
            table = self._table.mean(axis=0)
            return np.asarray(table - table.min(axis=-1, keepdims=True))
        tables = self._quantiles
        step = np.ptp(tables[0][:, [30, 70]], axis=1, keepdims=True) / 8 + 1e-6 * np.abs(tables[0][:, [50]]) + 1e-300
        return np.asarray((self._formulas.of_each([table + step for table in tables]) - self.expected[0]) / step)[
            ..., None
        ]

    @cached_property
    def limits(self) -> tuple[Table, Table]:
        """The least and the greatest cost that any outcome has, by (obs, action)."""
        if self._formulas is None:
            return self._table.min(axis=(0, -1)), self._table.max(axis=(0, -1))
        return np.full(self.supported.shape, -np.inf), np.full(self.supported.shape, np.inf)

    @cached_property
    def extremes(self) -> tuple[Table, Table]:
        """As `limits`, but for an amount the costs at its quantiles near 1% and 99%."""
        if self._formulas is None:
            return self.limits
        ends = [self._formulas.of_each([table[:, [level]] for table in self._quantiles]) for level in _FAR_LEVELS]
        return np.minimum(*ends), np.maximum(*ends)

    @cached_property
    def bend(self) -> Table:
        """By (obs, action), how much of an amount's expected loss is due to its spread. A linear loss has none."""
        if self._formulas is None:
            return np.zeros(self.supported.shape)
        return np.asarray(
            self.expected[0] - self._formulas.of_each([(table @ MASSES)[:, None] for table in self._quantiles])
        )

    def at_outcomes(self, state: Codes, amount: Vector | None) -> Floats:
        """By (scenario, obs, action), the costs were each action to have these outcomes."""
        if self._formulas is None or amount is None:
            return np.take_along_axis(self._table, state[None, :, None, None], axis=-1)[..., 0]
        return self._formulas.of_actions(amount[:, None])[None]

    def distribution(self, action: int) -> tuple[Table, Table]:
        """The costs that an action may have, and their probabilities, by (obs, outcome)."""
        if self._formulas is None:
            return self._table[:, :, action].mean(axis=0), self.belief.mean[:, self.places[action]]
        table = self._quantiles[action]
        costs = np.column_stack([self._formulas.of_actions(level[:, None])[:, action] for level in table.T])
        return costs, np.broadcast_to(MASSES, costs.shape)
