"""Reading and checking the tables that describe a process."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.api.base import fitted_model
from bayes_decide.api.classifier import BayesClassifier
from bayes_decide.core.labels import alignment, as_labels, listed, position
from bayes_decide.core.types import Label, Labels, Table
from bayes_decide.decision.steps.actions import Action
from bayes_decide.decision.steps.solver import cheapest_endless_step
from bayes_decide.fitted.misfit import warn_if_refuted
from bayes_decide.fitted.readings import ModeledReadings, Readings, TabledReadings
from bayes_decide.models.queries.shape import check_has_marginal

_ROUNDING = 0.005


def by_action(given: Any, name: str, actions: Labels, final: Labels) -> dict[Label, Any]:
    """From a mapping by action, or from one value for every action that is not final."""
    if not isinstance(given, Mapping):
        return {} if given is None else {action: given for action in actions if action not in final}
    for action in given:
        position(action, actions, "action")
        if action in final:
            raise ValueError(f"{action!r} is final, so nothing follows it. Drop it from {name}=, or from final=.")
    return dict(given)


def read_transitions(given: Any, action: Label, states: Labels) -> Table:
    if given is None:
        return np.eye(len(states))
    owner = f"The table of transitions of {action!r}"
    labels, chances = _read_chances(given, owner, states, "the state that follows")
    return chances[:, alignment(labels, states, owner, entry="column")]


def read_readings(given: Any, action: Label, states: Labels) -> Readings | None:
    if given is None:
        return None
    if isinstance(given, str) and given == "state":
        return TabledReadings(states, np.eye(len(states)))
    owner = f"The readings of {action!r}"
    if isinstance(given, Mapping) and not any(isinstance(row, Mapping) for row in given.values()):
        alignment(as_labels(given, "state"), states, owner, entry="distribution")
        given = BayesClassifier.from_distributions(given, random_state=0)
    if not isinstance(given, BayesClassifier):
        return TabledReadings(*_read_chances(given, f"The table of readings of {action!r}", states, "the reading"))
    model = fitted_model(given)
    check_has_marginal(model.density)
    warn_if_refuted(model, "The process's expected losses")
    return ModeledReadings(model.without_class_prior, alignment(model.states, states, owner, entry="class"))


def _read_chances(given: Any, owner: str, states: Labels, across: str) -> tuple[Labels, Table]:
    """The labels of a frame's columns, and its rows in the order of the states."""
    if not isinstance(given, pd.DataFrame):
        raise TypeError(
            f"{owner} must be a pandas frame, with the states as its index and {across} across; got "
            f"{type(given).__name__}."
            + (" Or give 'state', a distribution for each state, or a classifier." if across == "the reading" else "")
        )
    rows = given.iloc[alignment(as_labels(given.index, "state"), states, owner, entry="row")]
    chances = rows.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (is_wrong := ~((chances >= 0) & (chances <= 1 + 1e-9))).any():
        row, column = np.argwhere(is_wrong)[0]
        raise ValueError(f"{owner} holds {rows.iloc[row, column]} in row {states[row]!r}. Each must be from 0 to 1.")
    total = chances.sum(axis=1)
    # Rounded figures may miss, but a miss is no rounding if it is large beside the smallest chance in its row.
    slack = np.minimum(2.1 * _ROUNDING, 0.1 * np.where(chances > 0, chances, 1).min(axis=1)) + 1e-6
    if (is_off := np.abs(total - 1) > slack).any():
        row, is_turned = is_off.argmax(), np.allclose(chances.sum(axis=0), 1)
        remedy = "Its columns do, so transpose it." if is_turned else f"A row holds the chances of {across}."
        raise ValueError(f"{owner} sums to {total[row]:.6g} in row {states[row]!r}, not 1. {remedy}")
    return as_labels(given.columns, "column"), chances / total[:, None]


def check_ends(actions: tuple[Action, ...], names: Labels) -> None:
    """For a process with no discount and no horizon, whose expected loss is defined only if it pays to end."""
    remedy = "Give a discount below 1, or a horizon"
    if all(action.moves is not None for action in actions):
        raise ValueError(f"This process never ends, and has no discount. {remedy}, or name the final actions.")
    if any(action.moves is not None for action in actions) and (found := cheapest_endless_step(actions))[0] <= 0:
        raise ValueError(
            f"This process need never end, and has no discount: to go on for ever with "
            f"{listed(name for name, share in zip(names, found[1], strict=True) if share > 0)} can cost nothing, or "
            f"gain. {remedy}, or give each such step a cost."
        )
