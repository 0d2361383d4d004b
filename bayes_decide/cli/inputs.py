"""From the text of options to the library's values."""

import codecs
import contextlib
import re
import runpy
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, cast

import pandas as pd

from bayes_decide.api.bandit import BayesBandit
from bayes_decide.api.base import fitted_model
from bayes_decide.api.classifier import BayesClassifier
from bayes_decide.api.loading import load
from bayes_decide.api.regressor import BayesRegressor
from bayes_decide.cli.options import DecideOptions, Rates, Reading
from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.class_prior import ClassPriorLike
from bayes_decide.core.labels import listed, suggestion
from bayes_decide.core.loss import Loss, possible_columns
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Label, Labels
from bayes_decide.decision.budget import Budget
from bayes_decide.decision.policy import Policy, loss_of, named_columns
from bayes_decide.decision.posterior.linear_loss import LinearLoss
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.catalog import Model
from bayes_decide.tables.io.conventions import Names, ReadOptions, read_number, require
from bayes_decide.tables.io.loss_file import read_cost, read_loss
from bayes_decide.tables.io.reading import Sheet

type Decider = BayesClassifier | BayesRegressor | BayesBandit


def read_options(options: Reading, as_fitted: Mapping[str, Any] | None = None) -> ReadOptions:
    """What the fit was told about marks, missing words and case holds for new files too, unless given anew."""
    given = {option.name: getattr(options, option.name) for option in fields(Reading)}
    given["delimiter"] = "\t" if options.delimiter in ("tab", "\\t") else options.delimiter
    return ReadOptions(**{**(as_fitted or {}), **{name: value for name, value in given.items() if value}})


def output_style(sheet: Sheet, options: DecideOptions) -> ReadOptions:
    """How to write CSV: plainly, as scripts expect, or with --like-input so that it opens as the input did."""
    delimiter, ending = sheet.cells.delimiter, Path(options.output).suffix.lower()
    if delimiter is None or ending in (".xlsx", ".parquet", ".pq") or (options.as_json and options.output == "-"):
        return ReadOptions()
    decimal = sheet.decimal or ("," if delimiter == ";" else ".")
    encoding = codecs.lookup(sheet.cells.encoding or "utf-8").name
    if options.like_input:
        return ReadOptions(delimiter=None if ending == ".tsv" else delimiter, decimal=decimal, encoding=encoding)
    if delimiter not in ",\t" or decimal != "." or encoding != "utf-8":
        notify(
            f"The input has the delimiter {delimiter!r}, the decimal mark {decimal!r} and the encoding {encoding}, "
            "but the output is plain. Add --like-input to write it so that it opens as the input does."
        )
    return ReadOptions()


def loss_option(
    path: str | None, decimal: str | None, states: Iterable[Label], columns: Iterable[str] = ()
) -> Loss | None:
    return None if path is None else read_loss_file(path, decimal, states, columns)


def command_loss(
    path: str | None, rates: Rates, decimal: str | None, states: Labels, columns: Iterable[str]
) -> Loss | None:
    """That of --loss, or of --under and --over."""
    if rates.under is None and rates.over is None:
        return loss_option(path, decimal, states, columns)
    if states != AMOUNT:
        raise ValueError("--under and --over are for an amount. Fit with --amount; or for classes, give a --loss file.")
    if rates.under is None or rates.over is None or path is not None:
        raise ValueError("Give both --under and --over, or else a --loss file.")
    names = Names(columns)
    return loss_of(LinearLoss(*(read_cost(text, names, decimal) for text in (rates.under, rates.over))))


def read_loss_file(path: str, decimal: str | None, states: Iterable[Label], columns: Iterable[str] = ()) -> Loss:
    if decimal is not None and path != "-":
        with contextlib.suppress(ValueError):  # a loss file that plainly has the other mark is read with that
            return read_loss(path, states=states, columns=columns, decimal=decimal)
    return read_loss(path, states=states, columns=columns)


def check_filled(column: pd.Series, user: str) -> None:
    if column.hasnans:
        row = column.isna().idxmax()
        raise ValueError(f"Row {row}, column {column.name!r} is empty, but {user} needs it. Fill it in.")


def cost_columns(sheet: Sheet, loss: Loss | Policy | None, *, allow_gaps: bool = False) -> dict[str, pd.Series]:
    """The columns that per-row costs and budgets name, as numbers."""
    names = named_columns(loss, lambda name: sheet.names.find(name) is not None) if loss else ()
    if unknown := [name for name in names if sheet.names.find(name) is None]:
        is_of_loss = unknown[0] in possible_columns(cast(Loss, loss_of(loss)))
        raise ValueError(
            f"The {'loss takes a cost' if is_of_loss else 'budget takes an amount'} from {unknown[0]!r}, which is "
            "neither a number nor one of the columns "
            f"{listed(sheet.columns)}.{suggestion(unknown[0], sheet.columns) or ' Correct it, or add the column.'}"
        )
    columns = {name: sheet.numbers(name) for name in names}
    for costs in () if allow_gaps else columns.values():
        check_filled(costs, "the loss or the budget" if getattr(loss, "budget", None) else "the loss")
    return columns


def model_option(text: str) -> Model:
    """A model's name, or the object that FILE.py:NAME points to."""
    if ".py" not in text:
        return text
    file, _, name = text.rpartition(":")
    if not file.endswith(".py") or not Path(file).is_file():
        raise ValueError(f"--model {text} must be an existing file and a function in it, as in models.py:heavy_tails.")
    try:
        names = runpy.run_path(file)
    except Exception as error:
        raise ValueError(f"{file} failed to run: {type(error).__name__}: {error}") from error
    defined = [key for key in names if not key.startswith("__")]
    return cast(Model, names[require(name, defined, f"name in {file} like")])


def load_model(path: Path, code: str | None) -> FittedModel:
    return fitted_model(load_decider(path, code))


def load_decider(path: Path, code: str | None) -> Decider:
    loaded = load(path, None if code is None else model_option(code))
    if not isinstance(loaded, BayesClassifier | BayesRegressor | BayesBandit):
        raise ValueError(
            f"{path} holds a {type(loaded).__name__}. The command line needs a classifier, a regressor or a bandit."
        )
    if not fitted_model(loaded).schema.named:
        raise ValueError(f"{path} was fitted on an array, so its columns have no names. Fit it on a frame.")
    return loaded


def column_names(sheet: Sheet, given: Iterable[str] | None) -> list[str]:
    """The columns that an option lists, by repeating it or with commas. A comma may also be part of a name."""
    names = [name for text in given or () for name in ([text] if sheet.names.find(text) else text.split(","))]
    return [sheet.names.require(name, "column") for name in names]


def pairs(text: str, labels: Labels, noun: str) -> dict[Label, float]:
    """a=0.9,b=0.1 as a mapping from labels to numbers."""
    result: dict[Label, float] = {}
    label = ""
    for piece in text.split(","):
        label += piece
        if "=" not in piece:  # the comma belonged to the label
            label += ","
            continue
        name, _, value = label.rpartition("=")
        if "." not in (readings := read_number(value).readings):
            break
        result[require(name, labels, noun)], label = readings["."], ""
    if label or not result:
        raise ValueError(f"Cannot read {text!r}. Write {noun}=number, as in {labels[0]}=1, with commas between pairs.")
    return result


def budget_option(text: str, loss: Loss, columns: Iterable[str], decimal: str | None) -> Budget:
    """lend=amount,renew=50:1000000, or for actions that are numbers, cost * action:5000."""
    uses, colon, written = text.rpartition(":")
    if not colon or isinstance(total := read_cost(written, Names(()), decimal), str):
        raise ValueError(f"Cannot read --budget {text!r}. Write ACTION=FORMULA:TOTAL, as in lend=amount:1000000.")
    if decimal is None and re.fullmatch(r"\D*[1-9]\d{0,2}\.\d{3}\D*", written):
        raise ValueError(f"The total of --budget, {written!r}, can be read in two ways. Write it with no separator.")
    if "=" not in uses:
        return Budget(str(read_cost(uses, Names(columns), decimal)), total)
    parts = [part.partition("=") for part in re.split(r",(?=[^,()]*=)", uses)]
    names = Names(columns)
    return Budget(
        {require(name, loss.actions, "action"): read_cost(use.strip(), names, decimal) for name, _, use in parts}, total
    )


def class_prior_option(text: str | None, states: Labels) -> ClassPriorLike | None:
    return text if text in (None, "uniform", "empirical") else pairs(str(text), states, "state")


def file_name(path: str) -> str | None:
    """For a report's readers, who need not see the folders."""
    return None if path == "-" else Path(path).name


def check_files(output: str | Path | None, *inputs: str | Path | None) -> None:
    """Refuse, before any work, what would lose an input."""
    if inputs.count("-") > 1:
        raise ValueError("Only one file can come from standard input. Give the loss as a file.")
    files = [Path(name).resolve() for name in inputs if name is not None and name != "-"]
    if output is not None and Path(output).resolve() in files:
        raise ValueError(f"The output {output} would overwrite an input. Choose another name.")
