"""A file's columns of past actions, their chances and their outcomes."""

from typing import NamedTuple

import pandas as pd

from bayes_decide.cli.options import Feedback
from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.loss import Loss
from bayes_decide.fitted.model import FittedModel
from bayes_decide.tables.io.reading import Sheet
from bayes_decide.tables.logs import ACTION_NOTE, PROPENSITY_NOTE


class LogColumns(NamedTuple):
    outcome: pd.Series
    action: pd.Series
    propensity: pd.Series | None

    @property
    def notes(self) -> dict[str, str]:
        roles = (self.action, ACTION_NOTE), (self.propensity, PROPENSITY_NOTE)
        return {str(column.name): note for column, note in roles if column is not None}


def read_log_columns(
    sheet: Sheet, target: str, options: Feedback, loss: Loss, model: FittedModel | None = None
) -> LogColumns:
    """After a fit, the columns are by default those of the fit, or else those that decide --explore writes."""
    action, propensity = options.action, options.propensity
    if model is not None and action is None:
        pairs = [(model.schema.noted(ACTION_NOTE), model.schema.noted(PROPENSITY_NOTE))]
        pairs.append((("decision",), ("propensity",)))
        found = [[next(filter(None, map(sheet.names.find, names)), None) for names in pair] for pair in pairs]
        action, fitted = next((pair for pair in found if pair[0]), [None, None])
        propensity = propensity or fitted
    if action is None:
        raise ValueError("An outcome says nothing without the action that led to it. Name its column with --action.")
    outcome = sheet.numbers(sheet[target].name) if loss.states == AMOUNT else sheet[target].categories(loss.states)
    chances = None if propensity is None else sheet.numbers(sheet[propensity].name)
    return LogColumns(outcome, sheet[action].categories(loss.actions), chances)


def check_no_log(options: Feedback) -> None:
    if options.action is not None or options.propensity is not None:
        raise ValueError(
            "--action and --propensity are for feedback, which needs fit --action COLUMN. Add that, or drop them."
        )
