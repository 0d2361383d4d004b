"""The command decide."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.cli.inputs import (
    check_not_an_input,
    class_prior_option,
    cost_columns,
    load_classifier,
    loss_option,
    read_options,
)
from bayes_decide.cli.rules import rule_option
from bayes_decide.cli.streaming import decide_streamed, should_stream
from bayes_decide.cli.terminal import Options, note, show_json, visible, working
from bayes_decide.core.labels import listed
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import notify
from bayes_decide.decision.rule import Rule
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.evaluation.frames import decision_columns, to_frame
from bayes_decide.io.reading import Sheet
from bayes_decide.io.writing import write_table


@dataclass(frozen=True)
class Decider:
    clf: BayesClassifier
    loss: Loss
    rule: Rule | None = None
    class_prior: Any = None
    per: str | None = None
    seed: int = 0

    def __call__(self, sheet: Sheet, part: int = 0) -> pd.DataFrame:
        """The file's own columns, unchanged, and then the decisions."""
        x, class_prior = sheet.features(self.clf._fitted.schema), self.class_prior
        _check_scale(self.clf, x)
        if isinstance(class_prior, str) and class_prior == "estimate":
            class_prior = self.clf.estimate_class_prior(x)
            note(f"Class prior, {class_prior.source}, with 90% intervals:\n{class_prior.interval().round(3)}")
        data = cost_columns(sheet, self.loss) | ({} if self.per is None else {self.per: sheet[self.per].categories()})
        options = {
            "rule": self.rule,
            "class_prior": class_prior,
            "random_state": np.random.default_rng([self.seed, part]),
        }
        result = self.clf.decide(x, self.loss, data=pd.DataFrame(data) if data else None, **options)
        if "shadow_price" in result:
            _note_prices(result["shadow_price"])
        result["expected_loss"] = _rounded(result["expected_loss"])
        added = to_frame(result)[decision_columns(result.get_index("state"), result.get_index("action"))]
        own = sheet.cells.frame
        if clashes := [name for name in own if name in added]:
            notify(f"The input already has the column {listed(clashes)}, which is kept with the prefix 'input_'.")
        own = own.rename(columns={name: f"input_{name}" for name in clashes})
        return pd.concat([own, added.set_axis(own.index)], axis=1)


def run_decide(options: Options) -> None:
    check_not_an_input(options.output, options.data, options.loss, options.model_file)
    clf = load_classifier(options)
    states = clf._fitted.rows.states
    loss = clf._loss(loss_option(options, states))
    check_loss(loss, states)
    if options.loss is None and clf.loss is None:
        note("Note: With no --loss, every wrong label costs 1.")
    class_prior = "estimate" if options.class_prior == "estimate" else class_prior_option(options.class_prior, states)
    with working("Deciding"):
        decider = Decider(clf, loss, rule_option(clf, loss, options), class_prior, options.per, options.seed)
        if should_stream(options):
            decide_streamed(options, decider)
            return
        fit = clf._fitted
        table = decider(Sheet.read(options.data, read_options(options, fit.read_options), fit.schema.features))
    _write(table, options)


def _rounded(expected: xr.DataArray) -> xr.DataArray:
    """To 13 significant digits, so that a cost of 1 in every state is not written as 0.9999999999999999."""
    size = np.abs(expected.values)
    scale = 10 ** (12 - np.floor(np.log10(size.clip(1e-10, 1e12))))  # beyond these, the power of ten is not exact
    return expected.where((size < 1e-10) | (size > 1e12), np.round(expected.values * scale) / scale)


def _note_prices(price: xr.DataArray) -> None:
    most = price.max([dim for dim in price.dims if dim != "action"]).to_series()
    note("One more place would save up to: " + ", ".join(f"{own:.4g} for {action!r}" for action, own in most.items()))


def _write(table: pd.DataFrame, options: Options) -> None:
    if options.output == "-" and options.as_json:
        show_json(table.to_dict("records"))
        return
    if options.output == "-" and sys.stdout.isatty():
        table = table.map(lambda cell: visible(cell) if isinstance(cell, str) else cell).rename(columns=visible)
    write_table(table, options.output)
    counts = table["decision"].value_counts().to_dict()
    if options.as_json:
        show_json({"output": options.output, "rows": len(table), "decisions": counts})
    elif options.output != "-":
        note(f"Wrote {options.output}: " + ", ".join(f"{count} {action}" for action, count in counts.items()) + ".")


def _check_scale(clf: BayesClassifier, x: pd.DataFrame) -> None:
    """A column in other units, or with another decimal mark, would be decided on without a sound."""
    rows = clf._fitted.rows
    for column in rows.numeric if len(rows.x) else ():
        name, old = rows.features[column], pd.Series(rows.x[:, column])
        new = x[name].dropna()
        if len(new) >= 5 and old.nunique() > 1 and not new.between(old.min(), old.max()).mean() > 0.5:
            notify(
                f"Column {name!r} is mostly outside its training range, {old.min():g} to {old.max():g}. "
                "Check its units."
            )
        elif old.nunique() > 5 and (far := (new - old.median()).abs() > 10 * (old.max() - old.min())).any():
            notify(
                f"Row {far.idxmax()}, column {name!r}: {new[far].iloc[0]:g} is far beyond any training value. Check it."
            )
