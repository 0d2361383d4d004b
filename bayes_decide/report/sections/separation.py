"""How well the scores tell the states apart: ROC curves and their areas."""

from functools import cached_property
from typing import TYPE_CHECKING

from bayes_decide.evaluation.roc import Roc, roc
from bayes_decide.report.plots.curves import plot_roc
from bayes_decide.report.plots.style import picture
from bayes_decide.report.sections.base import MOST_SHOWN, Section, Text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 4


class Separation(Section):
    template = """
<h2>Telling the states apart (ROC)</h2>
{% if picture %}
<p>Catching more cases of a state (hits) means flagging more of the others (false alarms). The area under the curve,
AUC, is 0.5 for guessing and 1 for perfect separation.
{% if section.curves | length > 4 %}The four hardest states are drawn.{% endif %}</p>
<img src="{{ picture }}" alt="Hit rate against false alarm rate">
<div class="scroll"><table>
<thead><tr><th>State, against the rest</th><th>AUC</th><th>Range</th></tr></thead>
{% for curve in section.curves %}
<tr><th>{{ curve.positive }}</th><td>{{ "%.3f" % curve.auc }}</td>
<td>{{ "%.3f to %.3f" % curve.auc_interval(0.9) }}</td></tr>
{% endfor %}
</table></div>
{% else %}
<p>These cases are all of one state, so there is nothing to tell apart.</p>
{% endif %}
"""

    @cached_property
    def curves(self) -> list[Roc]:
        """One for two states. Otherwise each state's against the rest, the weakest first."""
        trials = self.findings.trials
        weight = dict(zip(trials.states, trials.state_weight, strict=True))
        states = [self.findings.focus] if len(trials.states) == 2 else trials.states
        curves = [roc(trials, positive=state) for state in states if 0 < weight[state] < trials.state_weight.sum()]
        return sorted(curves, key=lambda curve: curve.auc)

    def context(self) -> dict[str, object]:
        return {"picture": picture(self._draw) if self.curves else None}

    def _draw(self, ax: "Axes") -> None:
        for curve in self.curves[:_MOST_DRAWN]:
            plot_roc(curve, ax=ax, band=0.9 if len(self.curves) == 1 else None)

    def details(self) -> Text:
        for curve in self.curves[:MOST_SHOWN]:
            lower, upper = curve.auc_interval(0.9)
            yield f"AUC for {curve.positive}: {curve.auc:.3f} (90% interval {lower:.3f} to {upper:.3f})"

    def figures(self) -> dict[str, object]:
        return {"auc": {str(curve.positive): curve.auc for curve in self.curves}}
