"""Losses in the reader's terms: in their unit, and as gains where the policy makes money."""

import unicodedata
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, SupportsFloat

import numpy as np
import xarray as xr

from bayes_decide.report.numbers import amount
from bayes_decide.report.plots.style import text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Ledger:
    unit: str = ""
    shows_gains: bool = False
    """Whether each loss is shown with the other sign, as a gain."""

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
    def cells(self) -> "Ledger":
        """For the cells under that heading."""
        return self if self._is_currency_sign else replace(self, unit="")

    @property
    def _is_currency_sign(self) -> bool:
        return 0 < len(self.unit) <= 3 and unicodedata.category(self.unit[-1]) == "Sc"

    def money(self, value: SupportsFloat) -> str:
        """A saving or a difference, which has the same sign in either view."""
        value = float(value) + 0.0
        if np.isnan(value):
            return "–"
        if not self._is_currency_sign:
            return f"{amount(value)} {self.unit}".rstrip()
        digits = f"{abs(value):.2f}" if 1 <= abs(value) < 100 else amount(abs(value))
        return f"{'-' * (value < 0)}{self.unit}{digits}"

    def money_span(self, lower: SupportsFloat, upper: SupportsFloat) -> str:
        first = self.money(lower) if self._is_currency_sign else amount(float(lower) + 0.0)
        return f"{first} to {self.money(upper)}"

    def total(self, value: SupportsFloat, cases: float) -> str:
        """To three significant digits, as more would claim too much."""
        return self.money(float(f"{float(value) * cases:.3g}"))

    def signed(self, loss: SupportsFloat) -> float:
        return -float(loss) if self.shows_gains else float(loss)

    def result(self, loss: SupportsFloat) -> str:
        """A mean loss, for a column under `heading`."""
        return self.cells.money(self.signed(loss))

    def ends(self, figures: xr.Dataset, name: str = "risk") -> list[float]:
        return sorted(self.signed(figures[f"{name}_{end}"]) for end in ("lower", "upper"))

    def result_span(self, figures: xr.Dataset, name: str = "risk") -> str:
        return self.cells.money_span(*self.ends(figures, name))

    def outcome(self, loss: SupportsFloat) -> str:
        """A mean loss in a sentence, such as "a gain of $73"."""
        return f"a {'gain' if float(loss) < 0 else 'cost'} of {self.money(abs(float(loss)))}"

    def label(self, ax: "Axes") -> None:
        """Make a vertical axis of mean losses read as the tables do."""
        ax.yaxis.set_major_formatter(lambda loss, _: f"{self.signed(loss) + 0.0:,.6g}")
        ax.yaxis.set_inverted(self.shows_gains)
        ax.set_ylabel(text(self.heading + f" ({self.unit})" * self._is_currency_sign))
