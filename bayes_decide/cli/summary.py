"""Findings, as the terminal shows them."""

from bayes_decide.cli.terminal import say, show_table
from bayes_decide.report.findings import Findings
from bayes_decide.report.numbers import amount, percent

_MOST_SHOWN = 8
_VERDICTS = {
    "no better": "The model does not beat the constant action.",
    "unclear": "The model does not clearly beat the constant action: the saving could be chance.",
}


def show_costs(findings: Findings) -> None:
    say("\n".join(findings.policy()))
    say(f"\nRisk, the mean cost of a case, on {findings.basis}:")
    rows = [
        (name, amount(risk), f"{amount(lower)} to {amount(upper)}")
        for name, risk, lower, upper in findings.policies().itertuples()
    ]
    show_table(("Policy", "Risk", "90% interval"), rows)
    if findings.verdict in _VERDICTS:
        say(_VERDICTS[findings.verdict])


def show_details(findings: Findings) -> None:
    if len(findings.loss.actions) <= _MOST_SHOWN:
        say("Error rates, as the share of each true state that gets each action:")
        rows = [
            (state, *map(percent, rates))
            for state, rates in zip(findings.trials.states, findings.risk.rate.values, strict=True)
        ]
        show_table(("True state", *map(str, findings.loss.actions)), rows)
    for curve in findings.curves[:_MOST_SHOWN]:
        lower, upper = curve.auc_interval(0.9)
        say(f"AUC for {curve.positive}: {curve.auc:.3f} (90% interval {lower:.3f} to {upper:.3f})")
    if findings.minimax is not None and len(findings.trials.states) <= _MOST_SHOWN:
        say(f"\n{findings.minimax!r}\n")
