"""The sections of the report that differ where the action changes the outcome."""

from functools import cached_property

import numpy as np
import xarray as xr

from bayes_decide.core.plotting import picture
from bayes_decide.core.types import Vector
from bayes_decide.decision.rule import certain
from bayes_decide.evaluation.acting import by_share, default_action
from bayes_decide.evaluation.feedback import STRONGEST_CAUSE
from bayes_decide.report.findings import INTERVAL
from bayes_decide.report.numbers import percent, quoted
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.policy_words import by_shares
from bayes_decide.report.sections import Section, Text, TextTable
from bayes_decide.report.sections.answer import Alternative, Answer

_LOGGED = tuple(f"logged_{name}{end}" for name in ("risk", "saving") for end in ("", "_lower", "_upper"))
_FEW, _WEAK = 0.005, 2
_SHOWN_SHARES = (0.1, 0.25, 0.5, 0.75, 1.0)


class FeedbackAnswer(Answer):
    most_probable = None

    @cached_property
    def _past_shares(self) -> Vector:
        decided = self.findings.decided
        return np.bincount(decided.estimated.taken, minlength=len(decided.loss.actions)) / len(decided.trials)

    def instruction(self) -> str:
        return by_shares(self.findings, self._past_shares)

    def action_lines(self) -> list[str]:
        return []

    def simple_alternatives(self) -> list[Alternative]:
        """To go on as before needs no model either. Under limits it may not be allowed, so it is only in the table."""
        risk = self.findings.risk
        past = risk.assign({f"saving{end}": risk[f"logged_saving{end}"] for end in ("", "_lower", "_upper")})
        return super().simple_alternatives() + [Alternative("what was done", past)] * (not self.findings.has_capacity)

    def notes(self) -> list[str]:
        risk, notes = self.findings.risk, super().notes()
        for action, share in risk["unsupported"].to_series().items():
            if share > _FEW:
                cases = "No case" if share == 1 else f"No case like {percent(share)} of these"
                notes.append(f"{cases} ever got {quoted(action)}, so there it is neither chosen nor promised on.")
        if risk["unjudged"] > _FEW:
            notes.append(
                f"In {percent(risk['unjudged'])} of cases these rows cannot judge the decision, so it "
                "counts as what was done."
            )
        return notes

    def constant_name(self) -> str:
        risk = self.findings.against_constant
        is_partial = risk["unsupported"].sel(action=risk["baseline_action"]) > _FEW
        return super().constant_name() + " wherever it was tried" * bool(is_partial)

    @cached_property
    def policies(self) -> TextTable:
        table, money, risk = super().policies, self.findings.money, self.findings.risk
        past = "What was done", money.result(risk["logged_risk"]), money.result_span(risk, "logged_risk")
        return TextTable(table.header, [*table.rows, past])

    def figures(self) -> dict[str, object]:
        risk = self.findings.risk
        logged = {name: risk[name].item() for name in _LOGGED}
        return super().figures() | logged | {"unsupported": risk["unsupported"].to_series().to_dict()}


class Assumption(Section):
    template = """
<h2>What this rests on</h2>
{% for line in section.lines %}<p>{{ line }}</p>{% endfor %}
"""

    @cached_property
    def _causes(self) -> dict[str, float]:
        """The strength that would undo the saving, and the one that would leave it unclear."""
        decided, risk = self.findings.decided, self.findings.against_constant
        constant = decided.constants[:, decided.loss.actions.index(risk["baseline_action"].item())]
        change = certain(constant, len(decided.loss.actions)) - decided.chances
        savings = {"undoing_cause": risk["saving"], "unsettling_cause": risk["saving_lower"]}
        return {name: decided.estimated.undoing_cause(change, saving.item()) for name, saving in savings.items()}

    @property
    def lines(self) -> list[str]:
        log, (undoing, unsettling) = self.findings.trials.log, self._causes.values()
        assert log is not None
        how = (
            "That holds if the actions were really drawn at random, with the chances that were given."
            if log.is_randomized
            else "The rows cannot check that; only a trial with actions drawn at random can."
        )
        lines = [f"The figures assume that past actions were not chosen on some unrecorded sign of the outcome. {how}"]
        if undoing > 1:
            size = f"over {STRONGEST_CAUSE:g}" if undoing >= STRONGEST_CAUSE else f"{undoing:.3g}"
            unclear = f" ({unsettling:.3g} would leave it unclear)" * (1 < unsettling < undoing)
            advice = " That is not much, so try the policy on some cases first." * (
                undoing < _WEAK and not log.is_randomized
            )
            lines.append(
                f"Such a sign would wipe out the saving if it changed the odds of getting an action by a factor of "
                f"{size}{unclear}.{advice}"
            )
        return lines

    def summary(self) -> Text:
        return [" ".join(self.lines)]

    def figures(self) -> dict[str, object]:
        return dict(self._causes)


class Acting(Section):
    template = """
<h2>How many to act on</h2>
<p>Cases are taken in order of what acting is expected to save, and the rest get {{ default }}.
Acting is expected to pay in {{ curve.acted.item() | percent }} of them{{ ", with no limit" * findings.has_capacity }}.
The other line takes first the cases that would cost most if left alone.</p>
<img src="{{ picture }}" alt="The saving against the share of cases that are acted on">
{{ table(lines) }}
"""

    @cached_property
    def curve(self) -> xr.Dataset:
        return by_share(self.findings.decided, default_action(self.findings.decided), INTERVAL)

    def context(self) -> dict[str, object] | None:
        curve, money = self.curve, self.findings.money.cells
        if curve.sizes["share"] < 2:
            return None
        shown = curve.sel(share=list(_SHOWN_SHARES), method="nearest").drop_duplicates("share")
        rows = [
            (
                percent(at.share),
                money.amount(at.saving),
                money.span(at.saving_lower, at.saving_upper),
                money.amount(at.saving_by_risk),
            )
            for at in (shown.isel(share=place) for place in range(shown.sizes["share"]))
        ]
        header = "Cases acted on", "Saving a case, over all cases", "90% range", "If ranked by risk"
        drawn = picture(lambda ax: plot_curve(curve, ax=ax))
        return {
            "curve": curve,
            "default": quoted(curve["default"].item()),
            "picture": drawn,
            "lines": TextTable(header, rows),
        }

    def figures(self) -> dict[str, object]:
        return {"saving_by_share": self.curve["saving"].to_series().to_dict()}
