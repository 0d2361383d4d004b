"""The few rules that could stand in for the model, and what they would cost."""

from functools import cached_property

from bayes_decide.core.labels import encode
from bayes_decide.core.notices import quietly
from bayes_decide.fitted.short_rules import ShortRules
from bayes_decide.fitted.simplify import against_model, has_cases, simplify
from bayes_decide.report.numbers import Money, percent
from bayes_decide.report.sections import Section, TextTable

HOW_TO_READ = "Follow the first rule that fits. An empty cell fits no condition."


def rule_table(short: ShortRules) -> TextTable:
    rows = [(number, when, action, percent(share)) for number, when, action, share in short.rules.itertuples()]
    return TextTable(("Rule", "If", "Choose", "Cases"), rows, is_words=True)


def excess_in_words(excess: float, interval: tuple[float, float], money: Money) -> str:
    """`excess` is what the rules cost a case over the full model."""
    if excess != excess:
        return "To measure what these rules cost, run simplify with the training cases."
    if not excess and not any(interval):
        return "These rules decide just as the full model does."
    how = f"{money.amount(abs(excess))} a case {'worse' if excess >= 0 else 'better'}"
    ends = interval if excess >= 0 else (-interval[1], -interval[0])
    if interval[0] <= 0 <= interval[1]:
        return f"On new cases these rules cannot be told from the full model: {how} (90% range {money.span(*ends)})."
    return f"On new cases these rules do {how} than the full model (90% range {money.span(*ends)})."


class Card(Section):
    template = """
<h2>A few rules in place of the model</h2>
<p>For a database, or a card on the wall. {{ how }}</p>
{{ table(rules, "words") }}
<p>{{ cost }}{% if findings.has_capacity %} They keep the limits only on average.{% endif %}</p>
{% if is_made_up %}<p class="aside">They were found on made-up cases like the training ones. Given the training file
again (--data), the rules may differ.</p>{% endif %}
"""

    @cached_property
    def short(self) -> ShortRules | None:
        """None if the action is any number, or if there are no cases with their costs."""
        findings = self.findings
        if findings.model is None or not (findings.is_plain_bayes or findings.has_capacity):
            return None
        # Test cases will judge the rules, and the refits of an amount or a sampler would take longer than the report.
        is_quick = findings.model.has_classes and not findings.model.sampled and findings.trials.kind == "loo"
        try:
            with quietly():
                return simplify(findings.model, findings.deployed.policy, is_judged=is_quick)
        except ValueError:
            return None

    def context(self) -> dict[str, object] | None:
        if self.short is None:
            return None
        cost = excess_in_words(*self._excess(self.short), self.findings.money)
        is_made_up = self.findings.model is not None and not has_cases(self.findings.model)
        return {"rules": rule_table(self.short), "how": HOW_TO_READ, "cost": cost, "is_made_up": is_made_up}

    def _excess(self, short: ShortRules) -> tuple[float, tuple[float, float]]:
        """On the test cases, if there are any."""
        findings, cases = self.findings, self.findings.trials.scores.data
        assert findings.model is not None
        is_test = findings.trials.kind == "held_out" and not findings.is_backtest
        if not is_test or cases is None or not findings.model.schema.named or not set(short.columns) <= set(cases):
            return short.excess_risk, short.excess_risk_interval
        with quietly():
            action = encode(short.predict(cases), findings.loss.actions, "The rules", "action")
        excess = -against_model(findings.decided, action, findings.mix)[["saving", "saving_upper", "saving_lower"]]
        return excess["saving"].item(), (excess["saving_upper"].item(), excess["saving_lower"].item())
