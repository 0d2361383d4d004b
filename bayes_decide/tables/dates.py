"""Reading dates that are written as text."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

ISO = "ISO8601"
OFFSET = r"(?<=:\d\d)(\.\d+)? ?(?:Z|([+-])(\d\d):?(\d\d)?)$"
_USUAL_FORMATS = [
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d%b%Y", "%b-%Y", "%b-%y", "%b %Y", "%Ym%m"),
    *("%d. %m. %Y", "%Y年%m月%d日", "%Y年%m月", "%m/%Y", "%m-%Y", "%m.%Y", "%Y-%b-%d"),
]
_USUAL_FORMATS += [
    f"{day} {clock}"
    for day in ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
    for clock in ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")
]
"""The formats that pandas does not guess."""


def likely_formats(text: str) -> list[str]:
    """Those to try on a column that starts with this text."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = [guess_datetime_format(text, dayfirst=dayfirst) for dayfirst in (True, False)]
    usual = [form for form in found if form and not form.startswith(("%Y-%d", "%Y/%d", "%Y%d", "%Y.%d"))]
    short = [form.replace("%B", "%b") for form in usual if "%B" in form]  # May could be short or in full
    return [ISO, *usual, *short, *_USUAL_FORMATS]


def minutes_ahead(texts: pd.Series) -> pd.Series:
    """Of UTC; NaN for a time with no offset."""
    has_offset = (texts.str.replace(OFFSET, "", regex=True) != texts).to_numpy()
    _, sign, hours, minutes = (part.to_numpy() for _, part in texts[has_offset].str.extract(OFFSET).fillna("0").items())
    ahead = np.full(len(texts), np.nan)
    ahead[has_offset] = (60 * hours.astype(float) + minutes.astype(float)) * np.where(sign == "-", -1, 1)
    return pd.Series(ahead, texts.index)


def only_reading(formats: list[str], texts: pd.Series, remedy: str) -> tuple[pd.Series, str]:
    """The dates and their format, if some format reads every text, and all formats that do so agree.

    `remedy` says how to settle a doubt, and may show a `{form}`.
    """

    def read(cells: pd.Series, form: str) -> pd.Series:
        return pd.to_datetime(cells, format=form, errors="coerce")

    # A wrong format is slow on a long column, and the first rows rule out most.
    readings = {form: read(texts, form) for form in formats if not read(texts.head(100), form).hasnans}
    if not (whole := {form: dates for form, dates in readings.items() if not dates.hasnans}):
        place = min((read(texts, form).isna() for form in formats), key=pd.Series.sum).argmax()
        raise ValueError(
            f"Row {texts.index[place]}, column {texts.name!r}: {texts.iloc[place]!r} does not read as a date like the "
            f"others. Correct it, or give {remedy.format(form='%d/%m/%Y')}."
        )
    (form, dates), *others = whole.items()
    for other, other_dates in others:
        if (differs := dates != other_dates).any():
            choices = " or ".join(dict.fromkeys(remedy.format(form=one) for one in (form, other)))
            raise ValueError(
                f"Row {differs.idxmax()}, column {texts.name!r}: {texts[differs].iloc[0]!r} could be either of two "
                f"dates. Give {choices}."
            )
    return dates, form
