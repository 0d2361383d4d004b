"""The sections of the report that differ where the state is an amount."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_decide.core.amount_costs import SQUARED
from bayes_decide.core.loss import amount_costs, is_free
from bayes_decide.core.plotting import picture
from bayes_decide.core.predictive import Predictive
from bayes_decide.core.types import Vector
from bayes_decide.decision.amounts import is_supported
from bayes_decide.decision.policy import Policy
from bayes_decide.evaluation.amounts import Realized, quantile_calibration
from bayes_decide.evaluation.decided import DecidedTrials
from bayes_decide.report.findings import INTERVAL, Findings
from bayes_decide.report.numbers import amount, count, percent, quantity
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.policy_words import by_shares
from bayes_decide.report.sections import Section, Text, TextTable
from bayes_decide.report.sections.answer import Answer
from bayes_decide.report.sections.breakdown import Rate, Subgroups

_MOST_ACTIONS = 6
_SERVICE_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
_MATERIAL_MISS = 0.02
"""How far the share below a quantile must be from its level, beyond chance, to be called out."""


def _belief(findings: Findings) -> Predictive:
    assert findings.trials.scores.predictive is not None
    return findings.trials.scores.predictive


def _numbers(findings: Findings) -> Vector | None:
    """Each row's action, if the actions are numbers."""
    chances, actions = findings.decided.chances, np.array(findings.loss.actions)
    return chances[:, 0] if is_free(findings.loss) else chances @ actions if actions.dtype.kind in "iuf" else None


class AmountAnswer(Answer):
    naive = "Assume the average forecast", "point_forecast_risk"

    @cached_property
    def most_probable(self) -> xr.Dataset | None:
        findings, belief, costs = self.findings, _belief(self.findings), amount_costs(self.findings.loss)
        if costs is None or costs.formulas == (SQUARED,):
            return None
        sure = Predictive(
            np.broadcast_to(belief.mean[:, None], belief.table.shape), belief.mean, False, belief.is_signed
        )
        trials = replace(findings.trials, scores=replace(findings.trials.scores, predictive=sure))
        try:
            chances = DecidedTrials.of(trials, Policy(findings.loss)).chances
        except ValueError:  # some losses have no minimum at a known amount
            return None
        return findings.judge(replace(findings.following(None), chances=chances))

    def instruction(self) -> str:
        return by_shares(self.findings) if _numbers(self.findings) is None else self._lines[0]

    def action_lines(self) -> list[str]:
        return [] if _numbers(self.findings) is None else self._lines[1:]

    @cached_property
    def _lines(self) -> list[str]:
        findings, numbers, costs = self.findings, _numbers(self.findings), amount_costs(self.findings.loss)
        assert numbers is not None
        weight = findings.trials.row_weight
        low, high = np.quantile(numbers, [0.1, 0.9], weights=weight, method="inverted_cdf")
        mean = amount(np.average(numbers, weights=weight))
        chosen = f"is usually from {quantity(low)} to {quantity(high)}, and {mean} on average."
        predicted = f"The predicted amount averages {amount(np.average(_belief(findings).mean, weights=weight))}."
        if costs is None or not costs.rates or findings.has_real_decisions or findings.has_capacity:
            how = "The choice" if findings.has_real_decisions else "Use the model's number for each case. It"
            return [f"{how} {chosen}", predicted]
        rates = findings.trials.scores.row_costs(findings.loss).columns
        levels = dict.fromkeys(map(percent, np.quantile(rates["under"] / (rates["under"] + rates["over"]), [0.1, 0.9])))
        enough = f"For each case, choose the amount that will be enough {' to '.join(levels)} of the time."
        return [f"{enough} That {chosen}", predicted]

    def notes(self) -> list[str]:
        trials, notes = self.findings.trials, super().notes()
        if trials.censored is not None and trials.censored.any():
            notes.append(
                f"{percent(self.findings.risk['censored'])} of the amounts are known only to be at least what was "
                "recorded. Their costs are the model's estimate, and the ranges allow for that."
            )
        if (
            _belief(self.findings).reach is not None
            and not (known := is_supported(trials.scores, self.findings.loss)).all()
        ):
            notes.append(
                f"In {percent(np.average(~known, weights=trials.weights))} of cases the action rests on amounts that "
                "such cases hardly ever showed. Only letting some of them run higher would check it."
            )
        return notes


class AmountSubgroups(Subgroups):
    def _rates(self, name: str, result: xr.Dataset) -> TextTable:
        if "action" in result.dims:
            return super()._rates(name, result)
        means = zip(result["by"].values.tolist(), map(amount, result["mean_action"]), strict=True)
        return TextTable((name, "Mean action"), list(means))

    def rates_of(self, result: xr.Dataset) -> list[Rate]:
        if "action" not in result.dims:
            return []
        shown = np.sort(np.argsort(-result["rows"].sum("by").values, kind="stable")[:_MOST_ACTIONS])
        return [self.share_of(result, at) for at in shown[-1:].tolist() if len(shown) == 2] or [
            self.share_of(result, at) for at in shown.tolist()
        ]


class Quantiles(Section):
    template = """
<h2>Can the forecasts be trusted?</h2>
<p>What is forecast to be enough 90% of the time should be so in 90% of cases, and likewise at every level.
{{ section.verdict }}{% if is_censored %} A censored amount counts by the model's own belief about it.{% endif %}</p>
{% if findings.trials.kind == "loo" %}<p class="aside">The default model learns the shape of its errors from these same
cases, so held-out cases or a backtest are a stricter check.</p>{% endif %}
<img src="{{ picture }}" alt="The share of the amounts below each predicted quantile, less its level">
"""

    @cached_property
    def result(self) -> xr.Dataset:
        return quantile_calibration(self.findings.trials, INTERVAL)

    @property
    def verdict(self) -> str:
        result = self.result
        beyond = np.maximum(result["observed_lower"] - result["level"], result["level"] - result["observed_upper"])
        worst = result.isel(level=int(np.argmax(np.asarray(beyond))))
        if beyond.max() <= _MATERIAL_MISS:
            miss = float(abs(result["observed"] - result["level"]).max())
            return (
                "The forecasts are enough about as often as they say. The largest miss, "
                f"{100 * miss:.1f} percentage points, is small or could be luck."
            )
        return (
            f"The forecasts are off: one that should be enough in {percent(worst['level'])} of cases was so in "
            f"{percent(worst['observed'])}. Fit again on recent cases, or with columns that explain the change."
        )

    def context(self) -> dict[str, object]:
        is_censored = bool(self.findings.risk.get("censored", 0))
        return {"picture": picture(lambda ax: plot_curve(self.result, ax=ax)), "is_censored": is_censored}

    def summary(self) -> Text:
        return [self.verdict]

    def figures(self) -> dict[str, object]:
        return {"quantiles": self.result["observed"].to_series().to_dict()}


class ServiceLevels(Section):
    template = """
<h2>What a service level costs</h2>
<p>Each line provides, in each of the {{ cases }} cases, the least that is enough with that probability.</p>
{{ table(lines) }}
"""

    @cached_property
    def _is_priced(self) -> bool:
        """Whether the action is itself an amount to provide, and not a price or a name."""
        numbers, belief = _numbers(self.findings), _belief(self.findings)
        low, high = (belief.quantile(level).mean() for level in (1e-3, 1 - 1e-3))
        return numbers is not None and bool(low <= numbers.mean() <= high)

    @cached_property
    def _realized(self) -> Realized:
        return Realized(self.findings.trials, self.findings.loss)

    def _line(self, label: str, provided: Vector) -> tuple[str, ...]:
        findings, trials, belief = self.findings, self.findings.trials, _belief(self.findings)
        assert trials.amount is not None
        served = 1.0 * (trials.amount <= provided)
        if trials.censored is not None:
            below, within = belief.levels_of(trials.amount)[0], belief.levels_of(provided)[1]
            served *= np.where(trials.censored, (within - below).clip(0) / np.maximum(1 - below, 1e-12), 1)
        line = (
            label,
            percent(np.average(served, weights=trials.weights)),
            amount(np.average(provided, weights=trials.weights)),
        )
        if not self._is_priced:
            return line
        cost = np.average(self._realized.of_numbers(provided).mean(axis=0), weights=trials.weights)
        return *line, findings.money.result(cost), findings.money.cells.amount(cost - findings.risk["risk"].item())

    def _provided(self, level: float) -> Vector:
        enough = _belief(self.findings).quantile(level)
        if is_free(self.findings.loss) or not self._is_priced:
            return enough
        sizes = np.sort(np.array(self.findings.loss.actions, dtype=np.float64))
        return np.asarray(sizes[sizes.searchsorted(enough).clip(max=len(sizes) - 1)])

    def context(self) -> dict[str, object]:
        findings, lines = (
            self.findings,
            [self._line(f"{level:.0%}", self._provided(level)) for level in _SERVICE_LEVELS],
        )
        header = "Service level", "Was enough in", "Mean amount"
        if self._is_priced and (own := _numbers(findings)) is not None:
            lines.insert(0, self._line("These decisions" if findings.has_real_decisions else "This policy", own))
        priced = (findings.money.heading, "Given up") if self._is_priced else ()
        return {"lines": TextTable((*header, *priced), lines), "cases": count(len(findings.trials))}
