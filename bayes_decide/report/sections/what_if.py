"""What another threshold, other costs or another mix of states would do."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import bayes_action, expected_loss
from bayes_decide.core.loss import Loss, text_table
from bayes_decide.core.plotting import GUIDE, axes, finish, picture, series, text
from bayes_decide.core.trials import Trials, tied_scores
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.minimax import FittedRule, minimax
from bayes_decide.evaluation.curves import risk_curve
from bayes_decide.evaluation.decided import DecidedTrials
from bayes_decide.report.numbers import percent, quoted
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.policy_words import typical_threshold
from bayes_decide.report.sections import MOST_SHOWN, Section, Text, TextTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FACTORS = {"half": 0.5, "double": 2.0}
_POINTS = 1001
_ALL_BUT_CONSTANT = 0.95


def cost_sensitivity(trials: Trials, loss: Loss, most: int = 6) -> pd.DataFrame:
    """For the costs that weigh most, halved and doubled: the share of decisions changed, and the regret."""
    belief = ClassBelief(tied_scores(trials), loss)
    probability, costs, taken, weight = (
        belief.probability,
        belief.costs,
        belief.best,
        trials.row_weight / trials.row_weight.sum(),
    )
    rows, lines = np.arange(len(trials)), []
    for state, action in _by_exposure(probability, costs, taken, weight)[:most]:
        line = {"action": loss.actions[action], "state": trials.states[state]}
        for name, factor in _FACTORS.items():
            true_costs = costs.copy()
            true_costs[:, state, action] *= factor
            best, expected = bayes_action(probability, true_costs), expected_loss(probability, true_costs)
            line[f"changed_{name}"] = weight @ (best != taken)
            line[f"regret_{name}"] = weight @ (expected[rows, taken] - expected[rows, best])
        lines.append(line)
    return pd.DataFrame(lines)


def _by_exposure(probability: Table, costs: Floats, taken: Codes, weight: Vector) -> Codes:
    """The (state, action) of each cost that is not zero, the one that makes up most of the risk first."""
    incurred = weight[:, None] * probability * np.abs(costs[np.arange(len(costs)), :, taken])
    exposure = incurred.T @ np.eye(costs.shape[2])[taken]
    stated = costs.any(axis=0)
    return np.argwhere(stated)[np.argsort(-exposure[stated], kind="stable")]


class ThresholdCurve(NamedTuple):
    threshold: Vector
    """Ascending, from 0 to 1. Each risk holds from its threshold up to the next."""
    risk: Vector


def threshold_curve(decided: DecidedTrials, state: int, action: int) -> ThresholdCurve:
    """The risk of taking `action` when P(`state`) is above each threshold, and otherwise the best of the others."""
    trials, probability, costs = decided.trials, decided.belief.probability, decided.belief.costs
    expected = decided.belief.expected_loss.copy()
    expected[:, action] = np.inf
    rows, weight = np.arange(len(trials)) % len(costs), trials.row_weight / trials.row_weight.sum()
    acting, passing = (weight * costs[rows, trials.codes, taken] for taken in (action, expected.argmin(axis=1)))
    threshold, place = np.unique(np.append(probability[:, state], [0, 1]), return_inverse=True)
    extra = np.bincount(place[:-2], passing - acting, len(threshold))
    return ThresholdCurve(threshold, acting.sum() + extra.cumsum())


class Threshold(Section):
    template = """
<h2>A higher or lower threshold</h2>
<p>The picture shows what would have happened if “{{ action }}” were chosen whenever the probability of
“{{ findings.focus }}” is above one threshold{{ ", with no limit on places" if findings.has_capacity }}.
The best one in hindsight is {{ best | percent }}, with {{ money.outcome(least) }} a case, against
{{ money.outcome(findings.risk.risk) }} for the headline.
{% if least < findings.risk.risk %}That alone is no reason to change: it was picked after seeing these cases, and
owes some of its lead to luck.{% endif %}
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
        name = "The decisions in the file" if findings.has_real_decisions else "This policy"
        ax.axhline(findings.risk.risk.item(), label=name, **series(1))
        if not np.isnan(own := typical_threshold(findings)):
            ax.axvline(own, label=f"Its threshold: {percent(own)}", **GUIDE)
        ax.xaxis.set_major_formatter("{x:.0%}")
        finish(ax, f"Threshold on the probability of {text(findings.focus)}", "")
        findings.money.label(ax)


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
<p>What if you have a cost wrong? Each cell gives the share of cases that would then be getting the wrong action, and
in brackets what that would waste, averaged over all cases.</p>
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
        return TextTable(("The cost of", "If really half", "If really double"), rows)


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
        if self.rule is not None and len(self.findings.trials.states) <= MOST_SHOWN:
            outcome = self.findings.money.outcome
            yield (
                f"\nIf the mix of cases changed, this policy could give {outcome(self.findings.risk.state_risk.max())} "
                f"a case. The minimax policy gives at worst {outcome(self.worst)}, whatever the mix."
            )
