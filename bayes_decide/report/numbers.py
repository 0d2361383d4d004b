"""Numbers, labels and losses as a report shows them."""

import unicodedata
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, SupportsFloat

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.plotting import text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def amount(value: SupportsFloat) -> str:
    """Three significant digits, or the whole number, and no exponent unless it is tiny."""
    value = float(value)
    return "–" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def quantity(value: SupportsFloat) -> str:
    """An amount to act on, which needs more digits than a cost."""
    return f"{float(value):,.0f}" if abs(float(value)) >= 1000 else f"{float(value):.4g}"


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


@dataclass(frozen=True)
class Money:
    unit: str = ""
    shows_gains: bool = False
    """Whether each loss is shown with the other sign, as a gain."""
    rounding: float = 0.0
    """Amounts up to this are shown as zero."""

    @property
    def noun(self) -> str:
        return "gain" if self.shows_gains else "cost"

    @property
    def heading(self) -> str:
        """Of a column of results, whose cells then go without any unit that is a word."""
        return f"{self.noun.capitalize()} a case" + (
            "" if self._is_currency_sign or not self.unit else f" ({self.unit})"
        )

    @property
    def cells(self) -> "Money":
        """For the cells under that heading."""
        return self if self._is_currency_sign else replace(self, unit="")

    @property
    def _is_currency_sign(self) -> bool:
        return 0 < len(self.unit) <= 3 and unicodedata.category(self.unit[-1]) == "Sc"

    def amount(self, value: SupportsFloat) -> str:
        """A saving or a difference, which has the same sign in either view."""
        value = float(value)
        if np.isnan(value):
            return "–"
        size = abs(value) * (abs(value) > self.rounding)
        digits = amount(size) if size >= 0.001 or not size else np.format_float_positional(size, 2, fractional=False)
        sign = "−" * bool(value < 0 and size)  # unlike a hyphen, it is never left behind at the end of a line
        if not self._is_currency_sign:
            return f"{sign}{digits} {self.unit}".rstrip()
        has_cents = 1 <= size < 100 or (0 < size < 1 and len(digits) < len("0.00"))
        return f"{sign}{self.unit}{f'{size:.2f}' if has_cents else digits}"

    def span(self, lower: SupportsFloat, upper: SupportsFloat) -> str:
        return f"{self.cells.amount(lower)} to {self.amount(upper)}"

    def total(self, value: SupportsFloat, cases: float) -> str:
        """To three significant digits, as more would claim too much."""
        return self.amount(float(f"{float(value) * cases:.3g}"))

    def signed(self, loss: SupportsFloat) -> float:
        return -float(loss) if self.shows_gains else float(loss)

    def result(self, loss: SupportsFloat) -> str:
        """A mean loss, for a column under `heading`."""
        return self.cells.amount(self.signed(loss))

    def ends(self, figures: xr.Dataset, name: str = "risk") -> list[float]:
        return sorted(self.signed(figures[f"{name}_{end}"]) for end in ("lower", "upper"))

    def result_span(self, figures: xr.Dataset, name: str = "risk") -> str:
        return self.cells.span(*self.ends(figures, name))

    def outcome(self, loss: SupportsFloat) -> str:
        """A mean loss in a sentence, such as "a gain of $73"."""
        return f"a {'gain' if float(loss) < 0 else 'cost'} of {self.amount(abs(float(loss)))}"

    def label(self, ax: "Axes") -> None:
        """Make a vertical axis of mean losses read as the tables do."""
        ax.yaxis.set_major_formatter(lambda loss, _: f"{self.signed(loss) + 0.0:,.6g}")
        ax.yaxis.set_inverted(self.shows_gains)
        ax.set_ylabel(text(self.heading + f" ({self.unit})" * self._is_currency_sign))
