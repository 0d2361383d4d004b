"""Whether the probabilities can be taken at face value."""

import numpy as np

from bayes_decide.evaluation.calibration import calibration
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.plots.style import picture
from bayes_decide.report.sections.base import Section

_CLEARLY_OFF = 0.05
"""How far a probability lies outside the interval of its observed frequency."""


class Reliability(Section):
    template = """
<h2>Can the probabilities be trusted?</h2>
<p>Of the cases given 70%, about 70% should turn out that way, so the points should follow the diagonal.
{% if worst is not none %}
<strong>Some do not:</strong> of those given {{ worst.predicted | percent }}, {{ worst.observed | percent }} did.
{% endif %}
{% if result.get("risk_lost", 0) > 0 %}
A simple correction of the probabilities would have saved {{ money.amount(result.risk_lost) }} a case.
{% endif %}
</p>
<img src="{{ picture }}" alt="Observed frequency against predicted probability">
<p class="aside">Log loss is {{ result.log_loss | amount }} and the Brier score {{ result.brier | amount }}; lower is
better.</p>
"""

    def context(self) -> dict[str, object] | None:
        if self.findings.trials.kind == "predictive":  # a model is always calibrated on its own simulations
            return None
        findings, trials = self.findings, self.findings.weighted_trials
        can_recalibrate = trials.state_weight.all() and (trials.groups is None or trials.groups.max() > 0)
        positive = findings.focus if len(trials.states) == 2 else None
        result = calibration(
            trials, findings.loss if can_recalibrate and findings.is_plain_bayes else None, positive=positive
        )
        beyond = np.maximum(result.lower - result.predicted, result.predicted - result.upper)
        worst = result.isel(beyond.argmax(...)) if beyond.max() > _CLEARLY_OFF else None
        return {"result": result, "worst": worst, "picture": picture(lambda ax: plot_curve(result, ax=ax))}
