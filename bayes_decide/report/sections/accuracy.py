"""How well the states are told apart: ROC curves, error rates and calibration."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayes_decide.core.plotting import COLORS, PICTURE_SIZE, finish, picture
from bayes_decide.evaluation.calibration import calibration
from bayes_decide.evaluation.roc import Roc, roc
from bayes_decide.report.numbers import count, percent, quoted, rate
from bayes_decide.report.plots.curves import plot_curve, plot_rates
from bayes_decide.report.sections import MOST_SHOWN, Section, Text, TextTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 4

type _Share = tuple[float, float]
"""A part, and its whole."""
_MOST_IN_A_TABLE = 4
_CLEARLY_OFF = 0.05
"""How far a probability lies outside the interval of its observed frequency."""


class Separation(Section):
    template = """
<h2>Telling the states apart (ROC)</h2>
{% if picture %}
<p>Catching more cases of a state (hits) means flagging more of the others (false alarms). {{ point }}
The area under the curve, AUC, is 0.5 for guessing and 1 for perfect separation.
{% if section.curves | length > 4 %}The four hardest states are drawn. {% endif %}
{% if section.curves | length > areas.rows | length %}
The table has the hardest {{ areas.rows | length }}.
{% endif %}</p>
<img src="{{ picture }}" alt="Hit rate against false alarm rate">
{{ table(areas) }}
{% else %}
<p>These cases are all of one state, so there is nothing to tell apart.</p>
{% endif %}
"""

    @cached_property
    def curves(self) -> list[Roc]:
        """One for two states. Otherwise each state's against the rest."""
        trials = self.findings.trials
        weight = dict(zip(trials.states, trials.state_weight, strict=True))
        states = [self.findings.focus] if len(trials.states) == 2 else self.findings.loss.states
        return [roc(trials, positive=state) for state in states if 0 < weight[state] < trials.state_weight.sum()]

    def context(self) -> dict[str, object]:
        rows = [(curve.positive, f"{curve.auc:.3f}", _auc_range(curve)) for curve in self._hardest(MOST_SHOWN)]
        return {
            "picture": picture(self._draw) if self.curves else None,
            "areas": TextTable(("State, against the rest", "AUC", "90% range"), rows),
            "point": self._point_in_words(),
        }

    def _hardest(self, most: int) -> list[Roc]:
        chosen = sorted(range(len(self.curves)), key=lambda place: self.curves[place].auc)[:most]
        return [self.curves[place] for place in sorted(chosen)]

    def _point(self, curve: Roc) -> tuple[_Share, _Share]:
        """The false alarms and the hits of the action that suits the curve's state."""
        state, counts = self.findings.trials.states.index(curve.positive), self.findings.decided.counts
        flagged, total = counts[:, self.findings.action_for(state)], counts.sum(axis=1)
        return (flagged.sum() - flagged[state], total.sum() - total[state]), (flagged[state], total[state])

    def _point_in_words(self) -> str:
        if len(self.curves) != 1:
            return "Each dot shows how often the action that suits that state is taken."
        findings, (false_alarms, hits) = self.findings, self._point(self.curves[0])
        action = findings.loss.actions[findings.action_for(findings.trials.states.index(self.curves[0].positive))]
        return (
            f"The dot is where the decisions stand: {quoted(action)} goes to {rate(*hits)} of the "
            f"{quoted(self.curves[0].positive)} cases, and to {rate(*false_alarms)} of the others."
        )

    def _draw(self, ax: "Axes") -> None:
        for number, curve in enumerate(self._hardest(_MOST_DRAWN)):
            curve.plot(ax=ax, band=0.9 if len(self.curves) == 1 else None)
            point = [part / whole for part, whole in self._point(curve)]
            label = "The decisions" if len(self.curves) == 1 else None
            ax.plot(*point, "o", color=COLORS[number], markeredgecolor="black", markersize=8, label=label, zorder=3)
        finish(ax, "False alarm rate", "Hit rate", "lower right")

    def details(self) -> Text:
        for curve in self._hardest(MOST_SHOWN):
            yield f"AUC for {curve.positive}: {curve.auc:.3f} (90% interval {_auc_range(curve)})"

    def figures(self) -> dict[str, object]:
        return {"auc": {str(curve.positive): curve.auc for curve in self.curves}}


def _auc_range(curve: Roc) -> str:
    lower, upper = curve.auc_interval(0.9)
    return f"{lower:.3f} to {upper:.3f}"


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


class Reliability(Section):
    template = """
<h2>Can the probabilities be trusted?</h2>
<p>{% if worst is none %}Yes, as far as these cases can tell.{% else %}<strong>Not all of them:</strong> of the cases
given {{ worst.predicted | percent }}, {{ worst.observed | percent }} turned out that way.{% endif %}
Of the cases given 70%, about 70% should turn out that way, so the points should follow the diagonal.
{% if worst is not none and result.get("risk_lost", 0) > 0 %}
A simple correction of the probabilities (bd.calibrate) would have saved {{ money.amount(result.risk_lost) }} a case.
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
