"""What to do, what that saves over the best simple alternative, and whether the saving is clear."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import ROUNDING, interval_levels
from bayes_decide.core.types import Label
from bayes_decide.decision.simple_rules import most_probable_rule
from bayes_decide.fitted.description import sample_note
from bayes_decide.report.findings import INTERVAL, Findings
from bayes_decide.report.numbers import count, period_names, quoted
from bayes_decide.report.policy_words import (
    action_lines,
    batch_size,
    by_shares,
    by_thresholds,
    rule_notes,
    what_is_decided,
)
from bayes_decide.report.sections import Section, Text, TextTable
from bayes_decide.tables.checks import giveaway_warning
from bayes_decide.tables.schema import DATE_NOTES

_ESTIMATES = tuple(f"{name}{end}" for name in ("risk", "saving") for end in ("", "_lower", "_upper"))
_BY_LOT = "handing out the same actions at random"
_CASES = {
    "loo": "training cases, each judged by a model that had not seen it",
    "held_out": "held-out cases",
    "predictive": "simulated cases",
    "training": "training cases",
}


class Alternative(NamedTuple):
    """Another way to decide."""

    name: str
    risk: xr.Dataset
    """With the policy's saving over it."""


class Answer(Section):
    template = """
{% if section.giveaway %}<p class="warning" id="giveaway"><strong>{{ section.giveaway }}</strong></p>{% endif %}
<div class="{{ 'answer' if section.is_clear else 'warning' }}" id="answer">
{% for label, line in section.lead %}<p class="headline"><strong>{{ label }}</strong> {{ line }}</p>{% endfor %}
</div>
<div id="details">
<p>{{ section.context_lines | join(" ") }}</p>
{% if actions %}<ul>{% for line in actions %}<li>{{ line }}</li>{% endfor %}</ul>{% endif %}
{% if notes %}<p>{{ notes | join(" ") }}</p>{% endif %}
<p class="aside">Measured on {{ basis }}. Ranges are 90% intervals.
{% if findings.against is none and findings.model %}To compare with what is done today, give those decisions with
--against.{% endif %}</p>
</div>
{% for notice in notices %}<p class="warning">{{ notice }}</p>{% endfor %}
{{ table(section.policies) }}
{% if hint %}<p class="aside">{{ hint }}</p>{% endif %}
"""
    naive = "Assume the likeliest outcome", "most_probable_risk"
    """The rival that ignores the uncertainty: its name in the table, and its key among the figures."""

    def context(self) -> dict[str, object]:
        findings = self.findings
        words = {"actions": self.action_lines(), "notes": self.notes()}
        return {**words, "basis": basis(findings), "hint": time_hint(findings)}

    def instruction(self) -> str:
        return by_thresholds(self.findings) or by_shares(self.findings)

    def action_lines(self) -> list[str]:
        """What the instruction leaves unsaid of each action."""
        return [] if by_thresholds(self.findings) else action_lines(self.findings)

    def notes(self) -> list[str]:
        return rule_notes(self.findings)

    def summary(self) -> Text:
        yield from filter(None, [self.giveaway])
        yield "\n".join(f"{label} {line}" for label, line in self.lead)
        lines = " ".join(self.context_lines), *(f"  {line}" for line in self.action_lines()), " ".join(self.notes())
        yield "\n".join(["", *filter(None, lines), f"Measured on {basis(self.findings)}:"])
        yield self.policies
        yield from filter(None, [time_hint(self.findings)])

    def figures(self) -> dict[str, object]:
        """`risk` is that of the rule. The decisions in a file have keys of their own."""
        findings, by_rule = self.findings, self.by_rule if self.findings.has_real_decisions else self.findings.risk
        of_file = {f"decision_{name}": findings.risk[name].item() for name in _ESTIMATES}
        return {
            "rows": len(findings.trials),
            "trials": "backtest" if findings.is_backtest else findings.trials.kind,
            **{name: by_rule[name].item() for name in (*_ESTIMATES, "baseline", "baseline_action") if name in by_rule},
            **({} if findings.against is None else {"against": findings.against}),
            **({} if (batch := batch_size(findings)) is None else {"batch": batch}),
            **({} if self.most_probable is None else {self.naive[1]: self.most_probable.risk.item()}),
            "verdict": _verdict(by_rule),
            "summary": [" ".join(line) for line in self.lead],
            **({"giveaways": list(findings.model.giveaways)} if findings.model and self.giveaway else {}),
            **(of_file | {"decision_verdict": _verdict(findings.risk)} if findings.has_real_decisions else {}),
            **action_figures(findings.risk),
        }

    @property
    def giveaway(self) -> str | None:
        model = self.findings.model
        return giveaway_warning(model.giveaways) if model is not None and model.giveaways else None

    def simple_alternatives(self) -> list[Alternative]:
        """Those that need no model, and keep the policy's limits."""
        findings = self.findings
        constant = Alternative(f"always choosing {self.constant_name()}", findings.against_constant)
        if (lots := findings.against_lots) is None:
            return [constant]
        return [constant] * bool(findings.decided.allowed.any()) + [Alternative(_BY_LOT, lots)]

    @cached_property
    def alternatives(self) -> list[Alternative]:
        """The first is the one to beat: that which was asked for, or else the best."""
        asked = [] if self.findings.against is None else [Alternative(self.findings.against, self.findings.risk)]
        return asked + sorted(self.simple_alternatives(), key=lambda one: one.risk["saving"].item())

    @property
    def is_clear(self) -> bool:
        return all(_verdict(one.risk) == "better" for one in self.alternatives)

    @property
    def lead(self) -> list[tuple[str, str]]:
        findings, best = self.findings, self.alternatives[0]
        is_for_cost = not findings.has_real_decisions and (findings.is_plain_bayes or findings.has_capacity)
        is_in_vain, advice = is_for_cost and _verdict(best.risk) == "no better", self.instruction()
        if is_in_vain:
            is_sure = best.risk.saving_upper < 0 or _is_rounding(abs(best.risk.saving.item()), best.risk)
            sure = f"Keep to {best.name}: deciding by the model does no better."
            advice = sure if is_sure else f"These cases give no reason to prefer the model to {best.name}."
        return [
            ("What was done:" if findings.has_real_decisions else "What to do:", advice),
            (f"What {'the model' if is_in_vain else 'that'} saves:", self._saving(best)),
            ("Is the saving clear?", self._clarity()),
        ]

    def _saving(self, best: Alternative) -> str:
        findings, money, size = self.findings, self.findings.money, abs(best.risk.saving.item())
        rival = best.name + ", the best simple alternative" * (findings.against is None)
        if _is_rounding(size, best.risk):
            return f"Nothing. It comes to the same as {rival}."
        cases = f"{'these ' * (findings.mix is None)}{count(findings.cases)} cases"
        in_all = f", or {money.total(size, findings.cases)} over {cases}" * findings.counts_cases
        opening = "Nothing. It loses " * (best.risk.saving.item() < 0)
        return f"{opening}{money.amount(size)} a case{in_all}, compared with {rival}."

    def _clarity(self) -> str:
        (best, *others), money = self.alternatives, self.findings.money
        answer = {"better": "Yes.", "unclear": "No, it could be chance.", "no better": "No."}[_verdict(best.risk)]
        if not _is_rounding(abs(best.risk.saving.item()), best.risk):
            if best.risk.saving < 0:
                answer = "No, but the loss is." if best.risk.saving_upper < 0 else "No, it could go either way."
            answer += f" Its 90% range is {money.span(best.risk.saving_lower, best.risk.saving_upper)} a case."
        unbeaten = [one for one in others if _verdict(one.risk) != "better" and _verdict(best.risk) == "better"]
        return answer + "".join(f" But it does not clearly beat {one.name}." for one in unbeaten)

    @property
    def context_lines(self) -> list[str]:
        findings, money = self.findings, self.findings.money
        is_past = findings.has_real_decisions or findings.is_backtest
        verb = ("gained" if money.shows_gains else "cost") if is_past else f"{money.noun}s"
        subject = "These decisions" if findings.has_real_decisions else "This policy"
        verb = f"would have {verb}" if findings.is_backtest else verb
        result = f"{subject} {verb} {money.amount(money.signed(findings.risk.risk))} a case."
        others = map(self._compared, self.alternatives[1:])
        return list(filter(None, [what_is_decided(findings), result, *others, self._against_promise()]))

    def _against_promise(self) -> str:
        findings, promise = self.findings, self.findings.promise
        if promise is None or findings.trials.kind == "loo":
            return ""
        own = findings.risk["risk_draws"].to_numpy()
        of_promise = np.resize(np.random.default_rng(0).permutation(promise["risk_draws"].to_numpy()), len(own))
        lower, upper = np.quantile(own - of_promise, interval_levels(INTERVAL))
        how = "did worse than" if lower > 0 else "did better than" if upper < 0 else "did about as well as"
        return f"These cases {how} the training cases had promised, which was {findings.money.outcome(promise.risk)}."

    def constant_name(self) -> str:
        return self.findings.action_name(self.findings.against_constant.baseline_action.item())

    def _compared(self, other: Alternative) -> str:
        money, risk = self.findings.money, other.risk
        if _is_rounding(saving := abs(risk.saving.item()), risk):
            return f"That is the same as {other.name}."
        ends = sorted(end.item() * (1 if risk.saving > 0 else -1) for end in (risk.saving_lower, risk.saving_upper))
        verb = "saves" if risk.saving > 0 else "loses"
        return f"Against {other.name}, that {verb} {money.amount(saving)} a case ({money.span(*ends)})."

    @cached_property
    def most_probable(self) -> xr.Dataset | None:
        return self.findings.judge(self.findings.following(most_probable_rule(self.findings.loss)))

    @cached_property
    def by_rule(self) -> xr.Dataset:
        """What the rule would have done, in place of a file's decisions."""
        return self.least_cost if self.findings.rule is None else self.findings.judge(self.findings.deployed)

    @cached_property
    def least_cost(self) -> xr.Dataset:
        return self.findings.judge(self.findings.following(None))

    @cached_property
    def policies(self) -> TextTable:
        """The policy and its rivals, on the same cases."""
        findings, money, risk = self.findings, self.findings.money, self.findings.risk
        free, constant = ", with no limit" * findings.has_capacity, findings.against_constant
        rivals = [
            ("The decisions in the file" if findings.has_real_decisions else "This policy", risk, "risk"),
            *([(findings.against[0].upper() + findings.against[1:], risk, "baseline")] if findings.against else []),
            *([("By the rule", self.by_rule, "risk")] if findings.has_real_decisions and findings.rule else []),
            *([] if findings.is_plain_bayes else [(f"Least expected cost{free}", self.least_cost, "risk")]),
            *([] if self.most_probable is None else [(f"{self.naive[0]}{free}", self.most_probable, "risk")]),
            *([] if findings.against_lots is None else [(_BY_LOT.capitalize(), findings.against_lots, "baseline")]),
            (f"Always {self.constant_name()}{free * (not findings.decided.allowed.any())}", constant, "baseline"),
        ]
        rows = [(label, money.result(of[name]), money.result_span(of, name)) for label, of, name in rivals]
        if findings.is_backtest and findings.backtest is not None:
            rows.insert(1, ("As promised by leave-one-out", money.result(findings.backtest.overall_promised), ""))
        return TextTable(("Policy", money.heading, "90% range"), rows)


def action_figures(risk: xr.Dataset) -> dict[str, object]:
    if "action" not in risk.dims:
        return {"mean_action": risk["mean_action"].item()}
    return {"action_share": risk["action_share"].to_series().to_dict()}


def _is_rounding(saving: float, risk: xr.Dataset) -> bool:
    return bool(saving <= 16 * ROUNDING * abs(risk.baseline))


def _verdict(risk: xr.Dataset) -> str:
    """Against the baseline: "better", "unclear" or "no better"."""
    if _is_rounding(risk.saving.item(), risk):
        return "no better"
    return "better" if risk.saving_lower > 0 else "unclear"


class SampleNote(Section):
    template = """
<p class="aside">{{ section.note }}</p>
"""

    @property
    def note(self) -> str | None:
        return None if self.findings.model is None else sample_note(self.findings.model)

    def context(self) -> dict[str, object] | None:
        return {} if self.note else None

    def summary(self) -> Text:
        return [self.note] if self.note else []

    def figures(self) -> dict[str, object]:
        return {"sample": self.note} if self.note else {}


def basis(findings: Findings) -> str:
    """Such as "4,454 held-out cases from loans.csv, dated 2024-01-02 to 2024-06-28"."""
    kind = "cases" if findings.has_real_decisions else _CASES[findings.trials.kind]
    if findings.is_backtest:
        kind = "cases, each decided by a model of earlier periods alone"
    if findings.trials.weights is not None and not findings.trials.design.undoes_copies:
        kind = f"weighted {kind}"
    noun, comma, how = kind.partition(",")
    origin = "" if findings.origin is None else f" from {findings.origin}"
    return f"{count(len(findings.trials))} {noun}{origin}{_dates(findings)}{comma}{how}{_grouping(findings)}"


def _grouping(findings: Findings) -> str:
    model, trials = findings.model, findings.trials
    if model is None or not model.signs or trials.kind != "loo" or trials.groups is None:
        return ""
    return f" or the rest of its group (there are {count(trials.groups.max() + 1)}: {', and '.join(model.signs)})"


def time_hint(findings: Findings) -> str | None:
    """For dated rows whose figures take no account of time."""
    if findings.model is None or findings.replay is not None or findings.trials.kind != "loo":
        return None
    noted = findings.model.schema.noted(*DATE_NOTES)
    if not (names := [*_date_columns(findings), *noted]):
        return None
    return (
        f"These figures assume that the future is like the past. If {quoted(names[0])} says when each case was "
        "decided, test that with a backtest: fit --time COLUMN, or time= in write_report."
    )


def _date_columns(findings: Findings) -> list[Label]:
    data = findings.trials.scores.data
    return [] if data is None else [name for name, kind in data.dtypes.items() if kind.kind == "M"]


def _dates(findings: Findings) -> str:
    data, timeline = findings.trials.scores.data, findings.model and findings.model.timeline
    named = [timeline.column] if timeline and data is not None and timeline.column in data else []
    if data is None or not (names := named or _date_columns(findings)) or data[names[0]].isna().all():
        return ""
    column = data[names[0]]
    if column.dtype.kind not in "iufM":
        return ""
    ends = pd.Index([column.min(), column.max()])
    first, last = ends.strftime("%Y-%m-%d") if isinstance(ends, pd.DatetimeIndex) else period_names(ends)
    return f" ({names[0]}: {first} to {last})"
