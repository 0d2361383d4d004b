"""What a higher or lower threshold would have cost."""

from typing import TYPE_CHECKING

import numpy as np

from bayes_decide.evaluation.robustness import ThresholdCurve, threshold_curve
from bayes_decide.report.numbers import percent
from bayes_decide.report.plots.style import GUIDE, axes, finish, picture, series, text
from bayes_decide.report.policy_words import typical_threshold
from bayes_decide.report.sections.base import Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 1001


class Threshold(Section):
    template = """
<h2>A higher or lower threshold</h2>
<p>Suppose that “{{ action }}” were chosen whenever the probability of “{{ findings.focus }}” is above one
threshold{{ ", with no limit on places" if findings.has_capacity }}. The best one in hindsight is {{ best | percent }},
with {{ money.outcome(least) }} a case, against {{ money.outcome(findings.risk.risk) }} for the headline.
{% if least < findings.risk.risk %}It was picked after seeing these cases, so expect less of it on new ones.{% endif %}
</p>
<img src="{{ picture }}" alt="The result against the threshold">
"""

    def context(self) -> dict[str, object] | None:
        findings, state = self.findings, self.findings.focus_code
        if len(findings.loss.actions) < 2 or not findings.trials.scores.calibrated:
            return None
        curve = threshold_curve(findings.weighed, state, action := findings.action_for(state))
        best = int(curve.risk.argmin())
        return {
            "action": findings.loss.actions[action],
            "best": curve.threshold[best : best + 2].mean(),
            "least": curve.risk[best],
            "picture": picture(lambda ax: self._draw(axes(ax), curve)),
        }

    def _draw(self, ax: "Axes", curve: ThresholdCurve) -> None:
        findings, grid = self.findings, np.linspace(0, 1, _POINTS)
        risk = curve.risk[np.searchsorted(curve.threshold, grid, side="right") - 1]
        ax.plot(grid, risk, label="One threshold for all", **series(0))
        name = "The decisions in the file" if findings.from_file else "This policy"
        ax.axhline(findings.risk.risk.item(), label=name, **series(1))
        if not np.isnan(own := typical_threshold(findings)):
            ax.axvline(own, label=f"Its threshold: {percent(own)}", **GUIDE)
        ax.xaxis.set_major_formatter("{x:.0%}")
        finish(ax, f"Threshold on the probability of {text(findings.focus)}", "")
        findings.money.label(ax)
