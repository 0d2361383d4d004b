"""The backtest: how the policy would have done in each period, beside what was promised at the time."""

import xarray as xr

from bayes_decide.report.numbers import count, period_names, quoted
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.plots.style import picture
from bayes_decide.report.sections.base import Section, Text, TextTable

_IN_JSON = ("rows", "risk", "risk_lower", "risk_upper", "promised", "baseline", "saving")


class Time(Section):
    template = """
<h2>Over time</h2>
<p>Each period was decided by a model of the earlier ones. {{ section.finding }}</p>
<img src="{{ picture }}" alt="The saving in each period, beside the one that was promised">
{{ table(section.periods) }}
<p class="aside">A promise is the leave-one-out figure of the cases until then. A saving is against the constant action
that had been best until then.</p>
"""

    @property
    def result(self) -> xr.Dataset:
        assert self.findings.backtest is not None
        return self.findings.backtest

    def context(self) -> dict[str, object] | None:
        if self.findings.replay is None:
            return None
        return {"picture": picture(lambda ax: plot_curve(self.result, ax=ax))}

    def summary(self) -> Text:
        return [self.finding, self.periods] if self.findings.is_backtest else []

    def figures(self) -> dict[str, object]:
        if self.findings.replay is None:
            return {}
        periods = self.result[list(_IN_JSON)].to_dataframe().reset_index().to_dict("records")
        return {"promised": self.result.overall_promised.item(), "periods": periods}

    @property
    def finding(self) -> str:
        result, money = self.result, self.findings.money
        promised, lost = result.overall_promised.item(), int((result.saving < 0).sum())
        beaten = f"The constant action did better in {lost} of {result.sizes['period']} periods."
        if not self.findings.is_backtest:  # the verdict is the headline's
            return f"These are the training cases, and not those of the headline. {beaten}"
        whole = self.findings.risk
        how = "worse than" if promised < whole.risk_lower else "better than" if promised > whole.risk_upper else "near"
        return (
            f"In all, that gave {money.outcome(whole.risk)} a case, which is {how} the promise: "
            f"{money.outcome(promised)}. {beaten}{self._other_baseline}"
        )

    @property
    def _other_baseline(self) -> str:
        result, headline = self.result, self.findings.against_constant.baseline_action.item()
        if (result.baseline_action == headline).all():
            return ""
        return (
            f" These savings are against the action that looked best at each time, and come to "
            f"{self.findings.money.amount(result.overall_saving)} a case. The headline's is against {quoted(headline)} "
            "throughout, which was best in hindsight."
        )

    @property
    def periods(self) -> TextTable:
        money, rows = self.findings.money, []
        for place, name in enumerate(period_names(self.result.get_index("period"))):
            at = self.result.isel(period=place)
            rows.append(
                (
                    name,
                    count(at.rows),
                    money.result(at.risk),
                    money.result(at.promised),
                    money.cells.amount(at.saving),
                )
            )
        return TextTable(("Period", "Cases", money.heading, "Promised", "Saving"), rows)
