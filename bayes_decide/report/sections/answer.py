"""What the policy gains or costs, what it does, and whether that beats a constant action."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import ROUNDING, interval_levels
from bayes_decide.core.types import Label
from bayes_decide.decision.simple_rules import most_probable_rule
from bayes_decide.fitted.description import sample_note
from bayes_decide.report.findings import INTERVAL, Findings
from bayes_decide.report.numbers import count, period_names, quoted
from bayes_decide.report.policy_words import action_lines, batch_size, rule_notes
from bayes_decide.report.sections import Section, Text, TextTable
from bayes_decide.tables.checks import giveaway_warning
from bayes_decide.tables.schema import DATE_NOTES

_ESTIMATES = tuple(f"{name}{end}" for name in ("risk", "saving") for end in ("", "_lower", "_upper"))
_CASES = {
    "loo": "training cases, each judged by a model that had not seen it",
    "held_out": "held-out cases",
    "predictive": "simulated cases",
    "training": "training cases",
}


class Answer(Section):
    template = """
{% if section.giveaway %}<p class="warning" id="giveaway"><strong>{{ section.giveaway }}</strong></p>{% endif %}
<div class="{{ 'warning' if section.warning else 'answer' }}" id="answer">
{% if section.warning %}<p><strong>{{ section.warning }}</strong></p>{% endif %}
<p class="headline">{{ section.headline }}</p>
<p>{{ section.totals | join(" ") }}</p>
<ul>{% for line in actions %}<li>{{ line }}</li>{% endfor %}</ul>
{% if notes %}<p>{{ notes | join(" ") }}</p>{% endif %}
<p class="aside">Measured on {{ basis }}. Ranges are 90% intervals.</p>
</div>
{% for notice in notices %}<p class="warning">{{ notice }}</p>{% endfor %}
{{ table(section.policies) }}
{% if hint %}<p class="aside">{{ hint }}</p>{% endif %}
"""
    naive = "Act on the most probable class", "most_probable_risk"
    """The rival that ignores the uncertainty: its name in the table, and its key among the figures."""

    def context(self) -> dict[str, object]:
        findings = self.findings
        words = {"actions": self.action_lines(), "notes": self.notes()}
        return {**words, "basis": basis(findings), "hint": time_hint(findings)}

    def action_lines(self) -> list[str]:
        return action_lines(self.findings)

    def notes(self) -> list[str]:
        return rule_notes(self.findings)

    def summary(self) -> Text:
        yield from filter(None, [self.giveaway])
        yield " ".join([self.headline, *self.totals])
        yield "\n".join([*(f"  {line}" for line in self.action_lines()), *self.notes()])
        yield f"\nMeasured on {basis(self.findings)}:"
        yield self.policies
        yield from filter(None, [self.warning, time_hint(self.findings)])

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
            **({"giveaways": list(findings.model.giveaways)} if findings.model and self.giveaway else {}),
            **(of_file | {"decision_verdict": _verdict(findings.risk)} if findings.has_real_decisions else {}),
            **action_figures(findings.risk),
        }

    @property
    def giveaway(self) -> str | None:
        model = self.findings.model
        return giveaway_warning(model.giveaways) if model is not None and model.giveaways else None

    @property
    def headline(self) -> str:
        findings, money = self.findings, self.findings.money
        is_past = findings.has_real_decisions or findings.is_backtest
        verb = ("gained" if money.shows_gains else "cost") if is_past else f"{money.noun}s"
        subject = "These decisions" if findings.has_real_decisions else "This policy"
        verb = f"would have {verb}" if findings.is_backtest else verb
        return f"{subject} {verb} {money.amount(money.signed(findings.risk.risk))} a case."

    @property
    def totals(self) -> list[str]:
        findings, money, risk = self.findings, self.findings.money, self.findings.risk
        total = money.total(money.signed(risk.risk), findings.cases)
        over = f"Over {'the ' * (findings.mix is None)}{count(findings.cases)} cases, the {money.noun} is {total}."
        lines = [f"The range is {money.span(*money.ends(risk))}.", over * findings.counts_cases]
        lines += [] if findings.against is None else [self._saving(risk, findings.against)]
        return list(filter(None, [*lines, self._against_constant(), self._against_promise()]))

    def _against_promise(self) -> str:
        findings, promise = self.findings, self.findings.promise
        if promise is None or findings.trials.kind == "loo":
            return ""
        own = findings.risk["risk_draws"].to_numpy()
        of_promise = np.resize(np.random.default_rng(0).permutation(promise["risk_draws"].to_numpy()), len(own))
        lower, upper = np.quantile(own - of_promise, interval_levels(INTERVAL))
        how = "did worse than" if lower > 0 else "did better than" if upper < 0 else "came within chance of"
        return f"These cases {how} the promise of the training cases: {findings.money.outcome(promise.risk)}."

    def constant_name(self) -> str:
        return self.findings.action_name(self.findings.against_constant.baseline_action.item())

    def _against_constant(self) -> str:
        risk = self.findings.against_constant
        constant = f"always choosing {self.constant_name()}, the best constant action"
        if risk.baseline_lower == risk.baseline_upper == 0:
            return f"There is no gain or cost in {constant}."
        return self._saving(risk, constant)

    def _saving(self, risk: xr.Dataset, baseline: str) -> str:
        money = self.findings.money
        if _is_rounding(saving := abs(risk.saving.item()), risk):
            return f"That is the same as {baseline}."
        ends = sorted(end.item() * (1 if risk.saving > 0 else -1) for end in (risk.saving_lower, risk.saving_upper))
        in_all = f", or {money.total(saving, self.findings.cases)} in all" * self.findings.counts_cases
        return (
            f"Against {baseline}, that {'saves' if risk.saving > 0 else 'loses'} {money.amount(saving)} a case "
            f"({money.span(*ends)}){in_all}."
        )

    @property
    def warning(self) -> str | None:
        findings, subject = (
            self.findings,
            "These decisions do" if self.findings.has_real_decisions else "This policy does",
        )
        baselines = [("the constant action", ", which needs no model", findings.against_constant)]
        baselines = baselines if findings.against is None else [(findings.against, "", findings.risk), *baselines]
        for baseline, aside, risk in baselines:
            if (verdict := _verdict(risk)) == "no better":
                return f"{subject} not beat {baseline}{aside}."
            if verdict == "unclear":
                return f"{subject} not clearly beat {baseline}: the saving could be chance."
        return None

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
            (f"Always {self.constant_name()}", constant, "baseline"),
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
