"""The policy, what it costs, and whether that beats a constant action."""

import itertools
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import ROUNDING, bayes_action
from bayes_decide.core.loss import cost_matrix, varies_by_row
from bayes_decide.core.types import Vector
from bayes_decide.decision.regions import find_regions
from bayes_decide.decision.rule import certain
from bayes_decide.decision.simple_rules import most_probable_rule
from bayes_decide.evaluation.risk import risk
from bayes_decide.report.numbers import amount, percent, span
from bayes_decide.report.sections.base import Section, Text, TextTable

_CASES = {
    "loo": "training cases, each judged by a model that had not seen it",
    "held_out": "held-out cases",
    "predictive": "simulated cases",
    "training": "training cases",
}
_WARNINGS = {
    "no better": "The model does not beat the constant action.",
    "unclear": "The model does not clearly beat the constant action: the saving could be chance.",
}


class Answer(Section):
    template = """
{% set constant = risk.baseline_action.item() %}
{% set lead = section.most_probable.risk - risk.risk %}
<div class="{{ 'answer' if section.verdict == 'better' else 'warning' }}" id="answer">
{% if section.verdict == "no better" %}
<p><strong>This model does not beat the constant action.</strong> Always choosing “{{ constant }}” costs no more, and
needs no model.</p>
{% elif section.verdict == "unclear" %}
<p><strong>This model does not clearly beat the constant action.</strong> Its saving over always choosing
“{{ constant }}” could be chance.</p>
{% endif %}
<p><strong>The policy.</strong> {{ section.policy() | join(" ") }}</p>
<p><strong>It costs {{ risk.risk | amount }} for each case</strong> on average
({{ span(risk.risk_lower, risk.risk_upper) }}).</p>
<p>That is {{ risk.saving | abs | amount }} {{ "less" if risk.saving >= 0 else "more" }} than always choosing
“{{ constant }}”, the best constant action (a saving of {{ span(risk.saving_lower, risk.saving_upper) }}), and
{% if lead == 0 %}the same as{% else %}{{ lead | abs | amount }} {{ "less" if lead > 0 else "more" }} than{% endif %}
 acting on the most probable class.</p>
</div>
<div class="scroll"><table>
<thead><tr><th>Policy</th><th>Cost a case</th><th>Range</th></tr></thead>
{% for name, cost, range in section.policies() %}
<tr><th>{{ name }}</th><td>{{ cost }}</td><td>{{ range }}</td></tr>
{% endfor %}
</table></div>
<p class="aside">Measured on {{ section.basis }}. Ranges are 90% intervals, and cover {{ risk.covers }}. States are
weighted by {{ risk.states_weighted_by }}.</p>
{% for notice in notices %}<p class="warning">{{ notice }}</p>{% endfor %}
"""

    def context(self) -> dict[str, object]:
        return {"risk": self.findings.risk}

    def summary(self) -> Text:
        yield "\n".join(self.policy())
        yield f"\nRisk, the mean cost of a case, on {self.basis}:"
        yield TextTable(("Policy", "Risk", "90% interval"), self.policies())
        if self.verdict in _WARNINGS:
            yield _WARNINGS[self.verdict]

    def figures(self) -> dict[str, object]:
        names = [f"{name}{end}" for name in ("risk", "saving") for end in ("", "_lower", "_upper")]
        return {
            "rows": len(self.findings.trials),
            "trials": self.findings.trials.kind,
            **{name: self.findings.risk[name].item() for name in (*names, "baseline", "baseline_action")},
            "most_probable_risk": self.most_probable.risk.item(),
            **({} if self.as_decided is None else {"decision_risk": self.as_decided.risk.item()}),
            "verdict": self.verdict,
        }

    @cached_property
    def most_probable(self) -> xr.Dataset:
        findings = self.findings
        return risk(
            findings.trials, findings.loss, class_prior=findings.class_prior, rule=most_probable_rule(findings.loss)
        )

    @cached_property
    def as_decided(self) -> xr.Dataset | None:
        """The risk of the decisions that were really made, if they are known."""
        findings = self.findings
        if findings.decision is None:
            return None
        return risk(findings.trials, findings.loss, class_prior=findings.class_prior, decision=findings.decision)

    @property
    def basis(self) -> str:
        return f"{len(self.findings.trials):,} {_CASES[self.findings.trials.kind]}"

    @property
    def verdict(self) -> str:
        """Against the best constant action: "better", "unclear" or "no better"."""
        result = self.findings.risk
        if result.saving <= 16 * ROUNDING * abs(result.baseline):
            return "no better"
        return "better" if result.saving_lower > 0 else "unclear"

    def policy(self) -> list[str]:
        """The Bayes rule in words."""
        states, loss = self.findings.trials.states, self.findings.loss
        if len(states) > 2 or varies_by_row(loss):
            whose = ", using that case's own costs" if varies_by_row(loss) else ""
            return [
                f"For each case, take the action whose cost, averaged over what the case might be, is lowest{whose}."
            ]
        focus = self.findings.focus
        costs = cost_matrix(loss, (next(state for state in states if state != focus), focus))[None]
        regions = find_regions(
            lambda p: certain(bayes_action(np.column_stack([1 - p, p]), costs), costs.shape[2]),
            np.array([1e-15, 1 - 1e-15]),
            False,
        )
        return [
            f"Choose “{loss.actions[action]}” when the probability of “{focus}” is {stretch}."
            for action, stretch in zip(regions.chances.argmax(axis=1), _stretches(regions.edges), strict=True)
        ]

    def policies(self) -> list[tuple[str, str, str]]:
        """The policy and its rivals, each with its mean cost and the 90% interval on that."""
        best = self.findings.risk
        rivals = [
            ("Least expected cost", best, "risk"),
            ("Act on the most probable class", self.most_probable, "risk"),
            (f"Always “{best.baseline_action.item()}”", best, "baseline"),
            ("The decisions in the file", self.as_decided, "risk"),
        ]
        return [
            (label, amount(result[name]), span(result[f"{name}_lower"], result[f"{name}_upper"]))
            for label, result, name in rivals
            if result is not None
        ]


def _stretches(edges: Vector) -> list[str]:
    """The stretches into which the edges cut the probabilities, in words."""
    if not (ends := [percent(edge) for edge in edges]):
        return ["anything"]
    return [f"below {ends[0]}", *(f"between {a} and {b}" for a, b in itertools.pairwise(ends)), f"above {ends[-1]}"]
