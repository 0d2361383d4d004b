"""The costs, and how much hangs on each being right."""

from bayes_decide.core.loss import text_table
from bayes_decide.evaluation.robustness import cost_sensitivity
from bayes_decide.report.sections.base import Section


class Costs(Section):
    template = """
<h2>Sensitivity to the costs</h2>
<p>The costs as given, with a row for each action and a column for each true state:</p>
<div class="scroll"><table{% if costs.columns | length > 10 %} class="wide"{% endif %}>
<thead><tr><th>Action</th>{% for state in costs.columns %}<th>{{ state }}</th>{% endfor %}</tr></thead>
{% for action, row in costs.iterrows() %}
<tr><th>{{ action }}</th>{% for cost in row %}<td>{{ cost }}</td>{% endfor %}</tr>
{% endfor %}
</table></div>
<p>If one cost were really half or double, this share of decisions should change. In brackets is what keeping the
policy would then waste for each case.</p>
<div class="scroll"><table>
<thead><tr><th>Cost</th><th>Half</th><th>Double</th></tr></thead>
{% for row in sensitivity.itertuples() %}
<tr><th>“{{ row.action }}” when it is “{{ row.state }}”</th>
<td>{{ row.changed_half | percent }} ({{ row.regret_half | amount }})</td>
<td>{{ row.changed_double | percent }} ({{ row.regret_double | amount }})</td></tr>
{% endfor %}
</table></div>
"""

    def context(self) -> dict[str, object]:
        loss = self.findings.loss
        return {"costs": text_table(loss), "sensitivity": cost_sensitivity(self.findings.weighted_trials, loss)}
