"""A file's column of dates, and the options of a backtest."""

import pandas as pd
from pandas.api.types import infer_dtype

from bayes_decide.api.base import Estimator, settings_of
from bayes_decide.cli.options import FitOptions
from bayes_decide.core.notices import quietly
from bayes_decide.fitted.backtest import History
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.timeline import Step, Timeline, without_offsets
from bayes_decide.tables.dates import likely_formats, only_reading
from bayes_decide.tables.io.columns import ALWAYS_MISSING, as_text
from bayes_decide.tables.io.reading import Sheet, kind_of

_STEPS = {"hour": "h", "day": "D", "week": "W", "month": "MS", "quarter": "QS", "year": "YS"}
_YEAR_AND_MONTH = r"((19|20)\d\d(0[1-9]|1[0-2]))?"


def read_times(sheet: Sheet, name: str, date_format: str | None = None) -> pd.Series:
    """Dates in local time; or numbers, such as years, if that is what the column holds."""
    column = sheet[name]
    with quietly():
        is_numeric = date_format is None and column.is_numeric()
        if is_numeric and as_text(column.cells).str.fullmatch(_YEAR_AND_MONTH).all():
            is_numeric, date_format = False, "%Y%m"
        if is_numeric and (kind_of(column) != "date" or 13 < sheet.numbers(name).max() < 10**7):
            return sheet.numbers(name).rename(column.name)
    if infer_dtype(column.cells) in ("datetime64", "datetime", "date"):
        return pd.to_datetime(column.cells).dt.tz_localize(None)
    texts, ahead = without_offsets(as_text(column.cells).str.strip(" \t\xa0'"))
    filled = texts[texts.notna() & ~texts.str.lower().isin({"", *ALWAYS_MISSING})]
    if filled.empty:
        raise ValueError(f"Column {column.name!r} is empty, but it must hold dates.")
    formats = [date_format.removesuffix("%z").strip()] if date_format else likely_formats(filled.iloc[0])
    if date_format is None and filled.str.fullmatch(r"\d{4}-?[Qq][1-4]").all():
        dates = pd.Series(pd.PeriodIndex(filled, freq="Q").start_time, filled.index)
    else:
        dates = only_reading(formats, filled, "--date-format {form}")[0]
    return (dates.reindex(texts.index) - ahead).rename(column.name)


def check_time_options(options: FitOptions) -> None:
    if options.time is None and (options.every, options.start, options.delay, options.date_format) != (None,) * 4:
        raise ValueError("--every, --start, --delay and --date-format belong to a backtest. Add --time COLUMN.")


def backtest_of(clf: Estimator, model: FittedModel, time: pd.Series, options: FitOptions) -> Timeline:
    every, delay = (_number_or_text(text) for text in (options.every, options.delay))
    start = _start(options) if time.dtype.kind == "M" else _number_or_text(options.start)
    if time.dtype.kind != "M" and isinstance(start, str):
        raise ValueError(f"The times are numbers, so --start is a number too; got {start!r}.")
    return History.of(model, time, _STEPS.get(str(every).lower(), every)).timeline(
        settings_of(clf), model.policy, start, delay
    )


def _start(options: FitOptions) -> pd.Timestamp | str | None:
    """The option --start, which may be written as the column's dates are."""
    if options.start is None or options.date_format is None:
        return options.start
    start = pd.to_datetime(options.start, format=options.date_format, errors="coerce")
    return options.start if pd.isna(start) else start


def _number_or_text(text: str | None) -> Step | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text
