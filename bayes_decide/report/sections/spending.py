"""What a smaller or a larger budget would do."""

from functools import cached_property

import xarray as xr

from bayes_decide.core.plotting import picture
from bayes_decide.decision.policy import limits_of
from bayes_decide.evaluation.spending import by_total
from bayes_decide.report.findings import INTERVAL
from bayes_decide.report.numbers import amount
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.sections import Section, Text, TextTable

_SHOWN = (0.5, 1, 1.1, 1.5, 2)
"""As multiples of the budget."""


class Spending(Section):
    template = """
<h2>What a larger budget would buy</h2>
<p>{{ section.finding }} The line is the saving of {{ curve.rows.item() | amount }} cases at each budget,
over the smallest.
{% if has_others %}It is for the first budget, and the other limits stay as they are.{% endif %}</p>
<img src="{{ picture }}" alt="The saving against the budget">
{{ table(lines) }}
"""

    @cached_property
    def curve(self) -> xr.Dataset | None:
        findings = self.findings
        decided = findings.deployed if findings.has_real_decisions else findings.decided
        limits = limits_of(decided.policy)
        return by_total(decided, findings.mix, INTERVAL) if limits is not None and limits.budgets else None

    def _at(self, factor: float) -> xr.Dataset:
        assert self.curve is not None
        return self.curve.sel(total=factor * self.curve["own_total"].item(), method="nearest")

    @property
    def finding(self) -> str:
        own, more, money = self._at(1), self._at(1.1), self.findings.money
        if not more["expected_gain"] and more["total"] > own["total"]:
            return "A slightly larger budget would change no decision."
        return (
            f"Another {amount(more['total'] - own['total'])} of budget is expected to save "
            f"{money.amount(more['expected_gain'])}. On these cases it would have saved {money.amount(more['gain'])} "
            f"({money.span(more['gain_lower'], more['gain_upper'])})."
        )

    def context(self) -> dict[str, object] | None:
        if (curve := self.curve) is None:
            return None
        money, shown = self.findings.money.cells, {at["total"].item(): at for at in map(self._at, _SHOWN)}
        rows = [
            (amount(total), *map(money.amount, (at.expected_gain, at.gain)), money.span(at.gain_lower, at.gain_upper))
            for total, at in shown.items()
        ]
        lines = TextTable(("Budget", "Expected to save, over today's", "On these cases", "90% range"), rows)
        drawn, limits = picture(lambda ax: plot_curve(curve, ax=ax)), limits_of(self.findings.deployed.policy)
        return {
            "curve": curve,
            "picture": drawn,
            "lines": lines,
            "has_others": limits and len(limits.budgets) + len(limits.limits) > 1,
        }

    def summary(self) -> Text:
        return [] if self.curve is None else [self.finding]

    def figures(self) -> dict[str, object]:
        return {} if self.curve is None else {"saving_by_budget": self.curve["saving"].to_series().to_dict()}
