"""What the policy does with the cases of each true state."""

from bayes_decide.report.numbers import count, percent
from bayes_decide.report.plots.curves import plot_rates
from bayes_decide.report.plots.style import PICTURE_SIZE, picture
from bayes_decide.report.sections.base import MOST_SHOWN, Section, Text, TextTable

_MOST_IN_A_TABLE = 4


class ErrorRates(Section):
    template = """
<h2>Error rates</h2>
<p>What happens to the cases of each true state.
{% if "error_rate" in risk %}
The wrong state is named for {{ risk.error_rate | percent }} of cases ({{ errors }}the range is
{{ risk.error_rate_lower | percent }} to {{ risk.error_rate_upper | percent }}).
{% endif %}
</p>
{% if picture %}
<img src="{{ picture }}" alt="The share of each state's cases that get each action">
{% else %}
{{ table(section.rates) }}
{% endif %}
{{ table(section.by_state) }}
"""

    def context(self) -> dict[str, object]:
        findings, risk = self.findings, self.findings.risk
        size = (5.6, 5.6) if len(findings.trials.states) > 12 else PICTURE_SIZE
        wrong = risk.get("error_rate", 0) * findings.cases
        return {
            "risk": risk,
            "errors": "" if findings.mix is not None else f"{count(wrong)} of {count(findings.cases)}; ",
            "picture": picture(lambda ax: plot_rates(risk, ax=ax), size) if self._is_drawn else None,
        }

    def details(self) -> Text:
        if len(self.findings.loss.actions) <= MOST_SHOWN:
            yield "Error rates, as the share of each true state that gets each action:"
            yield self.rates

    @property
    def _is_drawn(self) -> bool:
        return len(self.findings.loss.actions) > _MOST_IN_A_TABLE

    @property
    def rates(self) -> TextTable:
        loss, risk = self.findings.loss, self.findings.risk
        rows = [
            (state, *(f"{percent(share)} ({count(cases)})" for share, cases in zip(shares, counts, strict=True)))
            for state, shares, counts in zip(loss.states, risk.rate.values, risk.rows.values, strict=True)
        ]
        return TextTable(("True state", *map(str, loss.actions)), rows)

    @property
    def by_state(self) -> TextTable:
        findings, money, rows = self.findings, self.findings.money, []
        for place, state in enumerate(findings.loss.states):
            line, suited = findings.risk.isel(state=place), findings.action_for(findings.state_order[place])
            missed = f"{percent(1 - line.rate[suited])} ({count(line.rows.sum() - line.rows[suited])})"
            result = money.result(line.state_risk), money.result_span(line, "state_risk")
            rows.append((state, count(line.rows.sum()), *[missed] * self._is_drawn, *result))
        return TextTable(("True state", "Cases", *["Missed"] * self._is_drawn, money.heading, "90% range"), rows)
