"""How well the scores tell the states apart: ROC curves and their areas, and where the policy stands on them."""

from functools import cached_property
from typing import TYPE_CHECKING

from bayes_decide.evaluation.roc import Roc, roc
from bayes_decide.report.numbers import quoted, rate
from bayes_decide.report.plots.curves import plot_roc
from bayes_decide.report.plots.style import COLORS, finish, picture
from bayes_decide.report.sections.base import MOST_SHOWN, Section, Text, TextTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 4

type _Share = tuple[float, float]
"""A part, and its whole."""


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
            plot_roc(curve, ax=ax, band=0.9 if len(self.curves) == 1 else None)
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
