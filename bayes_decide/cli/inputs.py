"""From the text of options to the library's values."""

import contextlib
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_decide.cli.terminal import Options
from bayes_decide.core.labels import listed, suggestion
from bayes_decide.core.loss import Loss
from bayes_decide.core.types import Labels
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.io.loss_file import read_loss
from bayes_decide.io.numbers import read_number
from bayes_decide.io.options import ReadOptions, find, require
from bayes_decide.io.reading import Sheet
from bayes_decide.storage.files import load


def read_options(options: Options, as_fitted: Mapping[str, Any] | None = None) -> ReadOptions:
    """What the fit was told about marks, missing words and case holds for new files too, unless given anew."""
    given = {name: getattr(options, name) for name in ("decimal", "encoding", "header_row", "sheet", "keep_case")}
    delimiter = "\t" if options.delimiter in ("tab", "\\t") else options.delimiter
    given |= {"delimiter": delimiter, "missing": options.missing}
    return ReadOptions(**{**(as_fitted or {}), **{name: value for name, value in given.items() if value}})


def loss_option(options: Options, states: Iterable[Any], columns: Iterable[Any] = ()) -> Loss | None:
    if options.loss is None:
        return None
    if options.loss == "-" == getattr(options, "data", None):
        raise ValueError("Only one file can come from standard input. Give the loss as a file.")
    if options.decimal is not None and options.loss != "-":
        with contextlib.suppress(ValueError):  # a loss file that plainly has the other mark is read with that
            return read_loss(options.loss, states=states, columns=columns, decimal=options.decimal)
    return read_loss(options.loss, states=states, columns=columns)


def cost_columns(sheet: Sheet, loss: Loss | None) -> dict[str, pd.Series]:
    """The columns that per-row costs name, as numbers with no gaps."""
    names = loss.columns if loss else ()
    if unknown := [name for name in names if find(name, sheet.columns) is None]:
        raise ValueError(
            f"The loss has the cost {unknown[0]!r}, which is neither a number nor one of the columns "
            f"{listed(sheet.columns)}.{suggestion(unknown[0], sheet.columns) or ' Correct it, or add the column.'}"
        )
    columns = {name: sheet.numbers(name) for name in names}
    for name, costs in columns.items():
        if costs.hasnans:
            raise ValueError(
                f"Row {costs.isna().idxmax()}, column {name!r} is empty, but the loss needs it. Fill it in."
            )
    return columns


def model_option(text: str | None) -> Any:
    """A model's name, or the object that FILE.py:NAME points to."""
    if text is None or ".py" not in text:
        return text
    file, _, name = text.rpartition(":")
    if not file.endswith(".py") or not Path(file).is_file():
        raise ValueError(f"--model {text} must be an existing file and a function in it, as in models.py:heavy_tails.")
    try:
        names = runpy.run_path(file)
    except Exception as error:
        raise ValueError(f"{file} failed to run: {type(error).__name__}: {error}") from error
    return names[require(name, [own for own in names if not own.startswith("__")], f"name in {file} like")]


def load_classifier(options: Options) -> BayesClassifier:
    if str(getattr(options, "data", "")).endswith(".nc") and options.model_file.suffix != ".nc":
        raise ValueError(f"The model comes first: bayes-decide decide {options.data} {options.model_file}")
    loaded = load(options.model_file, model_option(options.model))
    if not isinstance(loaded, BayesClassifier):
        raise ValueError(f"{options.model_file} holds a {type(loaded).__name__}. The command line needs a classifier.")
    if not loaded._fitted.schema.named:
        raise ValueError(
            f"{options.model_file} was fitted on an array, so its columns have no names. Fit it on a frame."
        )
    return loaded


def column_names(sheet: Sheet, given: Iterable[str] | None) -> list[str]:
    """Names may be repeated or joined by commas, unless the comma is part of a name."""
    names = [name for own in given or () for name in ([own] if find(own, sheet.columns) else own.split(","))]
    return [require(name, sheet.columns, "column") for name in names]


def pairs(text: str, labels: Labels, noun: str) -> dict[Any, float]:
    """a=0.9,b=0.1 as a mapping from labels to numbers."""
    result, label = {}, ""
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


def class_prior_option(text: str | None, states: Labels) -> Any:
    return text if text in (None, "uniform", "empirical") else pairs(str(text), states, "state")


def check_not_an_input(output: Any, *inputs: Any) -> None:
    if output is not None and any(
        own not in (None, "-") and Path(own).resolve() == Path(output).resolve() for own in inputs
    ):
        raise ValueError(f"The output {output} would overwrite an input. Choose another name.")
