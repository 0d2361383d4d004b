"""Numbers and labels as a report shows them."""

from typing import SupportsFloat

import numpy as np
import pandas as pd


def amount(value: SupportsFloat) -> str:
    """Three significant digits, or the whole number, and no exponent unless it is tiny."""
    value = float(value)
    return "–" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def span(lower: SupportsFloat, upper: SupportsFloat) -> str:
    return f"{amount(lower)} to {amount(upper)}"


def percent(value: SupportsFloat) -> str:
    """With as many digits as it takes not to round to 0% or 100%."""
    value = float(value)
    if np.isnan(value) or 0.9999 < value < 1 - 1e-12:
        return "–" if np.isnan(value) else ">99.99%"
    nearest_end = min(value, 1 - value)
    digits = 0 if nearest_end < 1e-12 or nearest_end >= 0.1 else max(1, int(-np.log10(nearest_end)) - 1)
    return f"{100 * value:.{digits}f}%"


def period_names(periods: pd.Index) -> list[str]:
    """Dates with no more parts than tell them apart."""
    if not isinstance(periods, pd.DatetimeIndex):
        return [f"{period:g}" if abs(period) < 1e5 else f"{period:.0f}" for period in periods]
    if (periods != periods.normalize()).any():
        return list(periods.strftime("%Y-%m-%d %H:%M"))
    whole_years = periods.is_year_start.all() and len(periods) > 1
    return list(periods.strftime("%Y" if whole_years else "%b %Y" if (periods.day == 1).all() else "%Y-%m-%d"))


def count(cases: SupportsFloat) -> str:
    """Weights and randomized rules make fractions of cases, which are rounded."""
    return f"{float(cases):,.0f}"


def rate(part: float, whole: float) -> str:
    """A share with its counts, such as "12% (30 of 250)"."""
    return f"{percent(part / whole)} ({count(part)} of {count(whole)})" if whole else "–"


def quoted(label: object) -> str:
    return f"“{label}”"
