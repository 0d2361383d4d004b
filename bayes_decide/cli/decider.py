"""From a sheet of new cases to the same sheet with decisions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.analysis.decisions import Policy, decide_rows
from bayes_decide.analysis.explanation import explain
from bayes_decide.analysis.prevalence import estimated_class_prior
from bayes_decide.cli.cases import fitted_column, read_weights
from bayes_decide.cli.counted import decide_counted
from bayes_decide.cli.inputs import policy_columns
from bayes_decide.cli.terminal import note
from bayes_decide.core.class_prior import ClassPriorLike
from bayes_decide.core.labels import listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify, quietly
from bayes_decide.data.schema import Role
from bayes_decide.data.training import Training
from bayes_decide.decision.rule import Rule, is_rowwise
from bayes_decide.evaluation.frames import decision_columns, to_frame
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import score_rows
from bayes_decide.io.reading import Sheet
from bayes_decide.report.sentences import reasons_in_words


@dataclass(frozen=True)
class Decider:
    model: FittedModel
    loss: Loss
    rule: Rule | None = None
    class_prior: ClassPriorLike | None = None
    """Or "estimate", to infer it from each sheet."""
    per: str | None = None
    seed: int = 0
    reasons: int = 0
    """How many to give for each row."""

    def __call__(self, sheet: Sheet, part: int = 0) -> pd.DataFrame:
        """The file's own columns, unchanged, and then the decisions."""
        x, class_prior = sheet.features(self.model.schema), self.class_prior
        _check_scale(self.model.examples, x)
        if isinstance(class_prior, str) and class_prior == "estimate":
            class_prior = estimated_class_prior(self.model, score_rows(self.model, x)[0])
            note(f"Class prior, {class_prior.source}, with 90% intervals:\n{class_prior.interval().round(3)}")
        data = policy_columns(sheet, self.loss, self.per)
        policy, rng = Policy.of(self.model, self.loss, class_prior, self.rule), np.random.default_rng([self.seed, part])
        beside = pd.DataFrame(data) if data else None
        weights = fitted_column(sheet, self.model, Role.WEIGHT)
        if weights is None or is_rowwise(self.rule):
            result = decide_rows(self.model, x, policy, data=beside, random_state=rng)
        else:
            counts = read_weights(sheet, weights, pd.Series(True, x.index))
            result = decide_counted(self.model, x, policy, np.asarray(counts), beside, rng)
        if "shadow_price" in result:
            _note_prices(result["shadow_price"])
        result["expected_loss"] = _rounded(result["expected_loss"])
        added = to_frame(result)[decision_columns(result.get_index("state"), result.get_index("action"))]
        if self.reasons:
            with quietly():  # the rows have had their notices
                explanation = explain(self.model, x, policy, top=self.reasons, decision=result, data=beside)
            reasons = reasons_in_words(explanation)
            added = added.join(_with_full_places(reasons, result) if "shadow_price" in result else reasons)
        original = sheet.cells.frame
        if clashes := [name for name in original if name in added]:
            notify(f"The input already has the column {listed(clashes)}, which is kept with the prefix 'input_'.")
        original = original.rename(columns={name: f"input_{name}" for name in clashes})
        return pd.concat([original, added.set_axis(original.index)], axis=1)


def _with_full_places(reasons: pd.DataFrame, result: xr.Dataset) -> pd.DataFrame:
    """For a row that was kept from its best action by a capacity, that is the first reason."""
    expected = pd.DataFrame(result["expected_loss"].to_pandas())
    paid = expected.to_numpy()[np.arange(len(expected)), expected.columns.get_indexer(result["decision"].values)]
    moved = reasons.shift(axis=1).assign(reason_1=[f"no place was left for {best}" for best in expected.idxmin(axis=1)])
    return reasons.mask(pd.Series(paid, reasons.index) > expected.min(axis=1), moved, axis=0)


def _rounded(expected: xr.DataArray) -> xr.DataArray:
    """To 13 significant digits, so that a cost of 1 in every state is not written as 0.9999999999999999."""
    size = np.abs(expected.values)
    scale = 10 ** (12 - np.floor(np.log10(size.clip(1e-10, 1e12))))  # beyond these, the power of ten is not exact
    return expected.where((size < 1e-10) | (size > 1e12), np.round(expected.values * scale) / scale)


def _note_prices(price: xr.DataArray) -> None:
    most = price.max([dim for dim in price.dims if dim != "action"]).to_series()
    note(
        "One more place would save up to: "
        + ", ".join(f"{saving:.4g} for {action!r}" for action, saving in most.items())
    )


def _check_scale(rows: Training, x: pd.DataFrame) -> None:
    """A column in other units, or with another decimal mark, would be decided on without a sound."""
    for column in rows.numeric if len(rows.x) else ():
        name, old = rows.features[column], pd.Series(rows.x[:, column])
        new = x[name].dropna()
        # Even one row shows a mistaken thousands separator, by being far smaller than any training value.
        is_telling = len(new) >= 5 or (len(new) > 0 and 0 < new.min() <= new.max() < old.min() / 10)
        if is_telling and old.nunique() > 1 and not new.between(old.min(), old.max()).mean() > 0.5:
            notify(
                f"Column {name!r} is mostly outside its training range, {old.min():g} to {old.max():g}. "
                "Check its units."
            )
        elif old.nunique() > 5 and (far := (new - old.median()).abs() > 10 * (old.max() - old.min())).any():
            notify(
                f"Row {far.idxmax()}, column {name!r}: {new[far].iloc[0]:g} is far beyond any training value. Check it."
            )
