"""Whether the probabilities can be taken at face value."""

from bayes_decide.evaluation.calibration import calibration
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.plots.style import picture
from bayes_decide.report.sections.base import Section


class Reliability(Section):
    template = """
<h2>Can the probabilities be trusted?</h2>
<p>Of the cases given 70%, about 70% should turn out that way, so the points should follow the diagonal.
{% if "risk_lost" in result %}
Correcting the probabilities would have saved
{{ ledger.money(result.risk_lost) ~ " a case" if result.risk_lost > 0 else "nothing" }}.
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
        return {"result": result, "picture": picture(lambda ax: plot_curve(result, ax=ax))}
