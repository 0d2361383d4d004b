"""What happens if the states become rarer or commoner, and the minimax policy that guards against it."""

from functools import cached_property
from typing import TYPE_CHECKING

from bayes_decide.decision.minimax import FittedRule, minimax
from bayes_decide.evaluation.curves import risk_curve
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.plots.style import picture, text
from bayes_decide.report.sections.base import MOST_SHOWN, Section, Text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ALL_BUT_CONSTANT = 0.95


class ChangingMix(Section):
    template = """
<h2>If the mix of cases changes</h2>
<p>The result if “{{ findings.focus }}” became rarer or commoner, and the thresholds were moved to suit.</p>
<img src="{{ picture }}" alt="The result against the share of one state">
<p>If the mix is unknown, the minimax policy guards against the worst one. On these cases it gives at worst
<strong>{{ money.outcome(section.worst) }}</strong> a case, whatever the mix. The decisions of the headline could
give {{ money.outcome(findings.risk.state_risk.max()) }}.
Where cases are few, each was judged by a minimax policy tuned without it.</p>
"""

    @cached_property
    def rule(self) -> FittedRule | None:
        """The minimax rule. It needs rows of every state, knows no capacity, and may have nothing to say."""
        findings, trials = self.findings, self.findings.trials
        if findings.has_capacity or not trials.state_weight.all():
            return None
        rule = minimax(trials, findings.loss)
        taken = findings.weighed.trials.row_weight @ findings.following(rule).chances
        return None if taken.max() >= _ALL_BUT_CONSTANT * taken.sum() else rule

    @cached_property
    def worst(self) -> float:
        return float(self.findings.judge(self.findings.following(self.rule))["state_risk"].max())

    def context(self) -> dict[str, object] | None:
        return None if self.rule is None else {"picture": picture(self._draw)}

    def _draw(self, ax: "Axes") -> None:
        findings = self.findings
        curve = risk_curve(findings.trials, findings.loss, positive=findings.focus)
        plot_curve(curve, ax=ax, minimax=self.rule if len(findings.trials.states) == 2 else None)
        ax.xaxis.set_major_formatter("{x:.0%}")
        ax.set_xlabel(f"Share of {text(findings.focus)}")
        findings.money.label(ax)

    def details(self) -> Text:
        if len(self.findings.trials.states) <= MOST_SHOWN and self.rule is not None:
            yield f"\n{self.rule!r}\n"
