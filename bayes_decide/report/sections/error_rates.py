"""What the policy does with the cases of each true state."""

from bayes_decide.report.numbers import percent
from bayes_decide.report.plots.curves import plot_rates
from bayes_decide.report.plots.style import PICTURE_SIZE, picture
from bayes_decide.report.sections.base import MOST_SHOWN, Section, Text, TextTable


class ErrorRates(Section):
    template = """
<h2>Error rates</h2>
<p>What the policy does with the cases of each true state.
{% if "error_rate" in risk %}
It names the wrong state for {{ risk.error_rate | percent }} of cases ({{ risk.error_rate_lower | percent }} to
{{ risk.error_rate_upper | percent }}). Cheap mistakes are accepted in order to avoid costly ones.
{% endif %}
</p>
<img src="{{ picture }}" alt="The share of each state's cases that get each action">
<div class="scroll"><table>
<thead><tr><th>True state</th><th>Cases</th><th>Cost a case</th><th>Range</th></tr></thead>
{% for state in findings.trials.states %}
{% set line = risk.isel(state=loop.index0) %}
<tr><th>{{ state }}</th><td>{{ line.rows.sum() | amount }}</td><td>{{ line.state_risk | amount }}</td>
<td>{{ span(line.state_risk_lower, line.state_risk_upper) }}</td></tr>
{% endfor %}
</table></div>
"""

    def context(self) -> dict[str, object]:
        risk, size = self.findings.risk, (5.6, 5.6) if len(self.findings.trials.states) > 12 else PICTURE_SIZE
        return {"risk": risk, "picture": picture(lambda ax: plot_rates(risk, ax=ax), size)}

    def details(self) -> Text:
        states, actions = self.findings.trials.states, self.findings.loss.actions
        if len(actions) <= MOST_SHOWN:
            yield "Error rates, as the share of each true state that gets each action:"
            rows = zip(states, self.findings.risk.rate.values, strict=True)
            yield TextTable(
                ("True state", *map(str, actions)), [(state, *map(percent, rates)) for state, rates in rows]
            )
