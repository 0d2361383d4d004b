"""What happens if the states become rarer or commoner, and the minimax policy that guards against it."""

from functools import cached_property
from typing import TYPE_CHECKING

from bayes_decide.decision.minimax import FittedRule, minimax
from bayes_decide.evaluation.curves import risk_curve
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.plots.style import picture
from bayes_decide.report.sections.base import MOST_SHOWN, Section, Text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ChangingMix(Section):
    template = """
<h2>If the mix of cases changes (class prior and minimax)</h2>
{% if picture %}
<p>The cost for each case if “{{ findings.focus }}” became rarer or commoner, and the policy were told so.</p>
<img src="{{ picture }}" alt="Cost against the share of one state">
<p>If the mix is unknown, the minimax policy guards against the worst one. On these cases it costs at most
<strong>{{ section.rule.risk | amount }}</strong> for each case, whatever the mix; the policy above could cost up to
{{ findings.risk.state_risk.max() | amount }}.
The minimax policy was tuned on these same cases, so expect somewhat more on new ones.</p>
{% else %}
<p>This needs cases of every state, and some state has none.</p>
{% endif %}
"""

    @cached_property
    def rule(self) -> FittedRule | None:
        """The minimax rule, which needs rows of every state."""
        trials = self.findings.trials
        return minimax(trials, self.findings.loss) if trials.state_weight.all() else None

    def context(self) -> dict[str, object]:
        return {"picture": None if self.rule is None else picture(self._draw)}

    def _draw(self, ax: "Axes") -> None:
        trials = self.findings.trials
        curve = risk_curve(trials, self.findings.loss, positive=self.findings.focus)
        plot_curve(curve, ax=ax, minimax=self.rule if len(trials.states) == 2 else None)

    def details(self) -> Text:
        if len(self.findings.trials.states) <= MOST_SHOWN and self.rule is not None:
            yield f"\n{self.rule!r}\n"
