"""Numbers as a report shows them."""

from typing import SupportsFloat

import numpy as np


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
