"""Which columns of a file are the features, the states, the groups and the costs."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bayes_decide.api.bandit import BayesBandit
from bayes_decide.api.base import fitted_model, with_fitted
from bayes_decide.api.classifier import BayesClassifier
from bayes_decide.api.regressor import BayesRegressor
from bayes_decide.cli.inputs import Decider, check_filled, column_names, command_loss, cost_columns, read_loss_file
from bayes_decide.cli.logs import LogColumns, read_log_columns
from bayes_decide.cli.options import Amounts, Feedback, Learning
from bayes_decide.cli.times import read_times
from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.class_prior import ClassPriorLike
from bayes_decide.core.labels import factorize, listed, suggestion
from bayes_decide.core.loss import Loss, check_loss, is_free
from bayes_decide.core.notices import check_choice, notify, quietly
from bayes_decide.core.rows import joined
from bayes_decide.core.types import Label, Labels
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.amounts.family import RegressionModel
from bayes_decide.models.catalog import Model
from bayes_decide.models.feedback.family import FeedbackModel
from bayes_decide.models.polynomial import Polynomial
from bayes_decide.models.stack.family import Stack
from bayes_decide.tables.censoring import CENSORED_NOTE
from bayes_decide.tables.derived.learning import learn_derived
from bayes_decide.tables.io.columns import MISSING_NUMBER, Column
from bayes_decide.tables.io.conventions import spelling
from bayes_decide.tables.io.reading import Sheet, kind_of, typed
from bayes_decide.tables.kinds import FEATURE_KINDS
from bayes_decide.tables.schema import GROUP_NOTE, IDENTIFIER_NOTE, Role

TIME_NOTE = "left out: the time of the backtest"
_IGNORED_NOTE = "left out, as asked"
_GAP_CODE = re.compile(r"(?i)\W*|[#.{].*|-\d+|9{2,}|n/?a|none|unk(nown)?|missing|pending|refused|tbd|don.t know")
_MOST_ODD_STATES = 5
_FLAGS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class Cases:
    """A file's labeled rows, as the arguments of a fit."""

    x: pd.DataFrame
    y: pd.Series
    groups: pd.Series | None
    data: pd.DataFrame | None
    """Costs, times, and the other columns that a report may ask for."""
    loss: Loss | None
    notes: dict[str, str]
    """Why each column that is no feature is not."""
    weights: pd.Series | None = None
    weighting: str | None = None
    identifiers: pd.DataFrame | None = None
    """Columns that show the fit which rows belong together, and stay out of the model file."""
    is_separate: bool = False
    conventions: dict[str, object] | None = None
    """How the file wrote its numbers."""
    is_of_amount: bool = False
    censored: pd.Series | None = None
    log: LogColumns | None = None

    @property
    def sources(self) -> list[str]:
        """The columns of `x` that are there only for features to be derived from them."""
        return [name for name, kind in self.x.attrs["kinds"].items() if kind not in FEATURE_KINDS]

    def fit(
        self, model: Model, seed: int, class_prior: ClassPriorLike | None = None, gaps: str | None = None
    ) -> Decider:
        groups, data = False if self.is_separate else self.groups, joined(self.identifiers, self.data, self.x.index)
        if data is not None and self.identifiers is not None:
            data.attrs = {"kinds": dict.fromkeys(self.identifiers, "identifier")}
        options: dict[str, Any] = {"weighting": self.weighting, "random_state": seed}
        clf: Decider
        x = self.x if derives_features(model) else self.x.drop(columns=self.sources)
        if self.log is not None:
            clf = BayesBandit(cast(FeedbackModel, model), loss=self.loss, random_state=seed)
            clf.fit(self.x, self.y, action=self.log.action, propensity=self.log.propensity, groups=groups, data=data)
        elif self.is_of_amount:
            clf = BayesRegressor(_regression(model), loss=self.loss or "squared", **options)
            clf.fit(self.x, self.y, groups, censored=self.censored, sample_weight=self.weights, data=data)
        else:
            clf = BayesClassifier(model, loss=self.loss, class_prior=class_prior, gaps=gaps, **options)
            clf.fit(x, self.y, groups, sample_weight=self.weights, data=data)
        return with_fitted(clf, self.noted(fitted_model(clf)))

    def noted(self, model: FittedModel) -> FittedModel:
        """The model with the file's other columns in its schema, for the report and for reading test cases."""
        schema, data = model.schema, model.data
        group = schema.name(Role.GROUP) if self.groups is None else self.groups.name
        if data is not None:
            data = data[[name for name in data if self.data is not None and name in self.data]]
            data = data if len(data.columns) else None
        costs, notes = () if data is None else data.columns, self.notes | schema.notes
        model = replace(model, read_options=self.conventions)
        return replace(
            model, data=data, schema=schema.with_roles(state=self.y.name, group=group, costs=costs, notes=notes)
        )


def derives_features(model: Model) -> bool:
    return isinstance(model, Stack) or (isinstance(model, str) and model == "auto")


def _regression(model: Model) -> RegressionModel:
    if isinstance(model, str):
        check_choice("With --amount, --model", model, ("auto", "line"))
    return Polynomial() if model == "line" else cast(RegressionModel, model)


def read_cases(
    sheet: Sheet, options: Learning, decimal: str | None, time: pd.Series | None = None, *, derives: bool = False
) -> Cases:
    """The rows that have a state, with each column in the role that the options give it.

    With `derives`, the features include the dates and text from which the model will derive some.
    """
    amounts = options if isinstance(options, Amounts) else Amounts()
    log = None
    if isinstance(options, Feedback) and options.action is not None:
        loss: Loss | None
        loss = _feedback_loss(sheet, options, amounts.amount, decimal)
        y = (log := read_log_columns(sheet, options.target, options, loss)).outcome
    else:
        y = read_outcomes(sheet, options.target, AMOUNT if amounts.amount else ())
        states = AMOUNT if amounts.amount else factorize(y.to_numpy())[1]
        loss = command_loss(options.loss, amounts, decimal, states, sheet.columns)
    if amounts.censored is not None and not amounts.amount:
        raise ValueError("--censored is for an amount. Add --amount.")
    censored = None if amounts.censored is None else read_flags(sheet, amounts.censored, y.notna())
    groups, labeled = read_groups(sheet, options.group), y.notna() | (log is not None)
    if options.weighting is not None and options.weights is None:
        raise ValueError("--weighting says what the weights mean. Name their column with --weights.")
    if groups is not None and not options.groups:
        raise ValueError("--no-groups says that every row is a separate case. Drop it, or drop --group.")
    weights = read_weights(sheet, options.weights, labeled)

    roles = (
        (y, "the true state"),
        (groups, GROUP_NOTE),
        (time, TIME_NOTE),
        (weights, "weighs the rows"),
        (censored, CENSORED_NOTE),
    )
    notes = dict.fromkeys(column_names(sheet, options.ignore), _IGNORED_NOTE)
    notes |= {str(column.name): note for column, note in roles if column is not None}
    notes |= {} if log is None else log.notes
    x, left_out = _read_features(sheet, options, notes, derives and log is None)
    notes |= left_out

    names = [name for name, note in notes.items() if note == IDENTIFIER_NOTE and groups is None and options.groups]
    identifiers = {name: _identifiers(sheet[name]) for name in names}
    others = [
        name for name in notes if name not in (part.name for part in (y, weights, time, censored) if part is not None)
    ]
    data = kept_columns(sheet, [name for name in others if log is None or name not in log.notes]) | cost_columns(
        sheet, loss
    )
    if time is not None:
        check_filled(time[labeled], "--time")
        data[time.name] = time
    return Cases(
        x[labeled],
        y[labeled],
        None if groups is None else groups[labeled],
        pd.DataFrame(data)[labeled] if data else None,
        loss,
        notes,
        weights,
        options.weighting,
        pd.DataFrame(identifiers)[labeled] if identifiers else None,
        not options.groups,
        sheet.conventions,
        amounts.amount,
        None if censored is None else censored[labeled],
        log,
    )


def _feedback_loss(sheet: Sheet, options: Learning, is_amount: bool, decimal: str | None) -> Loss:
    """Its header says whether the outcome is an amount, so --amount may be left out."""
    if options.loss is None:
        raise ValueError("--action needs a --loss file, with the cost of each action for each outcome.")
    with quietly():
        found = () if is_amount else sheet[options.target].categories().dropna().unique()
    loss = read_loss_file(options.loss, decimal, AMOUNT if is_amount else found, sheet.columns)
    if is_amount:
        check_loss(loss, AMOUNT)
    return loss


def _read_features(
    sheet: Sheet, options: Learning, taken: Mapping[str, str], derives: bool
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The features among the columns that are not `taken`, and a note on why each of the rest is left out."""
    only = column_names(sheet, options.columns)
    stated = sheet.given_kinds(column_names(sheet, options.categorical), column_names(sheet, options.numeric))
    features, kinds, notes, others = {}, {}, {}, {}
    sheet.cast_ahead(name for name in only or sheet.columns if name not in taken)
    for name, column in sheet.columns.items():
        if taken.get(name) == TIME_NOTE and (name in only or not only) and kind_of(column) == "date":
            others[name] = "date"
        if name in taken:
            continue
        if only and name not in only:
            notes[name] = _IGNORED_NOTE
            continue
        kind = stated.get(name) or kind_of(column)
        if kind == "identifier" and name in only:
            kind = "number" if column.is_numeric() else "category"
        if kind in FEATURE_KINDS:
            features[name], kinds[name] = typed(sheet, name, kind), kind
        else:
            others[name] = kind
    cells = pd.DataFrame({name: sheet[name].cells for name in others if derives})
    sources = {source for one in learn_derived(cells, others) for source in one.sources}
    for name, kind in others.items():
        if name in sources:
            features[name], kinds[name] = cells[name], kind
        if name in sources or name in taken:
            continue
        notes[name] = f"left out: {kind}"
        option = "--categorical" if sheet[name].cast is None else "--numeric"
        notify(
            f"Column {name!r} is left out of the model: {kind}. It passes through to the decisions unchanged."
            + (f" To use it, add {option} {name!r}." if kind in ("identifier", "date") else "")
        )
    if not features:
        raise ValueError(f"None of the columns {listed(sheet.columns)} can be a feature. Name some with --categorical.")
    x = pd.DataFrame(features)
    x.attrs["kinds"] = kinds
    return x, notes


def _identifiers(column: Column) -> pd.Series:
    """A column of identifiers, as numbers if it can be, since row numbers give the rows an order."""
    if column.plain is not None and np.nanmax(np.abs(column.plain)) < 2**53:
        return pd.Series(column.plain, column.cells.index)
    cells = column.cells
    return cells if cells.is_unique else cells.mask(column.is_one_of(MISSING_NUMBER)[column.distinct.codes])


def read_flags(sheet: Sheet, name: str, needed: pd.Series) -> pd.Series:
    """A column of yes and no, which may be empty in the rows that are not `needed`."""
    words = sheet[name].categories().astype(object)
    flags = words.map(lambda word: _FLAGS.get(spelling(word)), na_action="ignore")
    if (wrong := flags.isna() & needed).any():
        found = "is empty" if pd.isna(word := words[wrong.idxmax()]) else f"holds {word!r}"
        raise ValueError(
            f"Row {wrong.idxmax()}, column {words.name!r} {found}, but it says which amounts are censored. Write yes "
            "or no, 1 or 0, or true or false."
        )
    return flags.eq(True)


def fitted_flags(
    sheet: Sheet, model: FittedModel, kept: pd.Series, needed: pd.Series | None = None
) -> pd.Series | None:
    """Which of the kept rows are censored, if the sheet has the column that said so at the fit."""
    names = filter(None, map(sheet.names.find, model.schema.noted(CENSORED_NOTE)))
    return next((read_flags(sheet, name, kept if needed is None else needed)[kept] for name in names), None)


def read_outcomes(sheet: Sheet, target: str, states: Labels) -> pd.Series:
    """The true states, which may be amounts."""
    if states != AMOUNT:
        return read_states(sheet, target, states)
    try:
        return _noting_gaps(sheet.numbers(sheet[target].name))
    except ValueError as error:  # an amount cannot be read as a category
        raise ValueError(re.sub(r",? or use --categorical", "", str(error))) from None


def _noting_gaps(y: pd.Series) -> pd.Series:
    if y.isna().all():
        raise ValueError(f"Column {y.name!r} is empty, but --target must hold the true states.")
    if y.isna().any():
        notify(f"{y.isna().sum()} row(s) have no {y.name!r}, first row {y.isna().idxmax()}, and are not used.")
    return y


def read_states(sheet: Sheet, target: str, known: Labels = ()) -> pd.Series:
    y = _noting_gaps(sheet[target].categories(known))
    if known and not (y.isna() | y.isin(known)).all():
        row = (y.notna() & ~y.isin(known)).idxmax()
        raise ValueError(f"Row {row}, column {y.name!r}: {y[row]!r} is none of the states {listed(known)}. Correct it.")
    if not known and y.nunique() > max(20, y.count() / 2):
        raise ValueError(
            f"Column {y.name!r} has {y.nunique()} different values. "
            "--target must hold a few states, not amounts or identifiers. For an amount, add --amount."
        )
    if not known and y.nunique() > 20 and sheet[target].is_numeric():
        notify(
            f"Each of the {y.nunique()} numbers in {y.name!r} is read as a class. If they are amounts, add --amount."
        )
    if not known:
        note_odd_states(y)
    return y


def note_odd_states(y: pd.Series, accepted: Labels = ()) -> None:
    """Give a notice of rare states that may be slips, stray headings or codes for a gap."""
    counts = y.value_counts()
    common = counts.index[counts >= 10]
    numbers_are_usual = any(map(str.isdigit, map(str, common[:1])))
    odd = []
    for state, count in counts[(counts < 0.2 * counts.sum()) & ~counts.index.isin(accepted)].items():
        hint = suggestion(state, common.drop(state, errors="ignore")) if isinstance(state, str) and count < 10 else ""
        is_unlike = str(state).isdigit() != numbers_are_usual or _GAP_CODE.fullmatch(str(state))
        if len(common) and (hint or count <= 2 or is_unlike):
            odd.append((state, hint or " If it means not known, declare it with --missing."))
    for state, advice in odd[::-1][:_MOST_ODD_STATES]:
        notify(f"Row {(y == state).idxmax()}, column {y.name!r}: {state!r} is read as a state of its own.{advice}")


def read_groups(sheet: Sheet, name: str | None) -> pd.Series | None:
    if name is None:
        return None
    check_filled(groups := sheet[name].categories(), "--group")
    return groups


def read_actions(sheet: Sheet, name: str, loss: Loss) -> pd.Series:
    return sheet.numbers(sheet[name].name) if is_free(loss) else sheet[name].categories(loss.actions)


def read_decisions(sheet: Sheet, loss: Loss, kept: pd.Series) -> pd.Series | None:
    if (name := sheet.names.find("decision")) is None:
        return None
    made = read_actions(sheet, name, loss)[kept]
    if not (known := made.notna() if is_free(loss) else made.isin(loss.actions)).all():
        notify(
            f"Row {(~known).idxmax()}, column {name!r} holds none of the loss's actions, so the column is not scored."
        )
        return None
    return made


def read_weights(sheet: Sheet, name: Label | None, kept: pd.Series) -> pd.Series | None:
    """The weights of the rows that are kept."""
    if name is None:
        return None
    weights = sheet.numbers(sheet[name].name)[kept]
    if (wrong := ~(weights >= 0)).any():
        raise ValueError(
            f"Row {wrong.idxmax()}, column {weights.name!r} is empty or negative, but it holds the weights. "
            "Correct it, or make it 0 to drop the row."
        )
    return weights


def fitted_column(sheet: Sheet, model: FittedModel, role: Role) -> str | None:
    """The column that had this role at the fit, if the sheet has it too."""
    name = model.schema.name(role)
    return None if name is None else sheet.names.find(name)


def kept_columns(sheet: Sheet, names: Iterable[str]) -> dict[str, pd.Series]:
    """Of these columns, the numbers, categories and dates, by which a report can divide the cases."""
    columns = {}
    for name in names:
        with quietly(), contextlib.suppress(ValueError):
            if (kind := kind_of(sheet[name])) in ("number", "category", "date"):
                columns[name] = read_times(sheet, name) if kind == "date" else typed(sheet, name, kind)
    return columns


def asked_columns(sheet: Sheet, names: Iterable[str]) -> dict[str, pd.Series]:
    """As `kept_columns`, with any other column read as labels."""
    names = list(names)
    kept = kept_columns(sheet, names)
    return {name: kept[name] if name in kept else sheet[name].categories() for name in names}
