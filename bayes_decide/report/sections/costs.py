"""The costs, and how much hangs on each being right."""

from bayes_decide.core.loss import Loss, text_table
from bayes_decide.evaluation.robustness import cost_sensitivity
from bayes_decide.report.numbers import percent, quoted
from bayes_decide.report.sections.base import MOST_SHOWN, Section, TextTable


class Costs(Section):
    template = """
<h2>The costs</h2>
{% if costs %}
<p>As given, with a row for each action and a column for each true state.
{{ "A negative cost is a gain." if has_gains }}</p>
{{ table(costs) }}
{% else %}
<p>Naming the right state costs nothing, and naming any other costs 1.</p>
{% endif %}
{% if sensitivity and sensitivity.rows %}
<p>If one cost were really half or double, this share of decisions should change. In brackets is what keeping the
policy would then waste for each case.</p>
{{ table(sensitivity) }}
{% endif %}
"""

    def context(self) -> dict[str, object]:
        findings, loss, cells = self.findings, self.findings.loss, text_table(self.findings.loss)
        goes_without_saying = len(loss.states) > MOST_SHOWN and loss == Loss.zero_one(loss.states)
        costs = TextTable(("Action", *map(str, loss.states)), list(cells.itertuples(name=None)))
        return {
            "costs": None if goes_without_saying else costs,
            "has_gains": (findings.decided.belief.costs < 0).any(),
            "sensitivity": self._sensitivity() if findings.is_plain_bayes else None,
        }

    def _sensitivity(self) -> TextTable:
        amount = self.findings.money.amount
        rows = [
            (
                f"{quoted(line['action'])} when it is {quoted(line['state'])}",
                *(f"{percent(line[f'changed_{to}'])} ({amount(line[f'regret_{to}'])})" for to in ("half", "double")),
            )
            for line in cost_sensitivity(self.findings.weighted_trials, self.findings.loss).to_dict("records")
        ]
        return TextTable(("Cost", "Half", "Double"), rows)
