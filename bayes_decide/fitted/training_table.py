"""The training table, given again to a fitted model for the columns that it did not keep."""

from dataclasses import replace

import pandas as pd

from bayes_decide.core.notices import quietly
from bayes_decide.core.rows import as_frame, joined
from bayes_decide.core.scores import check_same_order, with_data
from bayes_decide.core.types import FrameLike
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import training_columns
from bayes_decide.fitted.seen import are_training_rows


def with_training_table(model: FittedModel, data: FrameLike | None) -> FittedModel:
    """The model with more columns beside its rows. For a file without rows, they may be the features too."""
    if data is None:
        return model
    beside = with_data(model.index, len(model.index), for_kept_rows(model, as_frame(data), data))[1]
    assert beside is not None
    has_features = set(model.schema.read_columns) <= set(beside.columns)
    if model.summary is not None and model.summary.trials is not None and has_features:
        with quietly():
            beside = model.schema.expanded(beside)
            is_same = are_training_rows(model, model.read(beside)[0], model.summary.trials.codes)
        if not is_same:
            raise ValueError(
                "data= does not hold the rows that the model was fitted on, in their order. Give that table "
                "unchanged; or to judge the model on these rows, use test=."
            )
    if model.summary is None:
        check_same_order(training_columns(model), beside)
    return replace(model, data=joined(model.data, beside, model.index))


def for_kept_rows[Given](model: FittedModel, table: pd.DataFrame | pd.Series, given: Given) -> pd.DataFrame | Given:
    """A fit drops rows with no label or no weight, and repeats those with counts. Their labels say which."""
    is_other = len(table) != len(model.index) and table.index.is_unique and model.index.isin(table.index).all()
    return table.loc[model.index] if is_other else given
