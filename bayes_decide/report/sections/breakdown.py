"""The result for each subgroup, and for each period of a backtest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import betaincinv

from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.plotting import picture
from bayes_decide.core.rows import effective_size
from bayes_decide.core.types import Vector
from bayes_decide.evaluation.resampling import DRAWS
from bayes_decide.evaluation.risk import by_subgroup, subgroups
from bayes_decide.fitted.timeline import Periods
from bayes_decide.report.findings import INTERVAL
from bayes_decide.report.numbers import count, percent, period_names, quoted
from bayes_decide.report.plots.curves import plot_curve
from bayes_decide.report.sections import Section, Text, TextTable
from bayes_decide.report.sections.answer import action_figures

_MOST_GROUPS, _MOST_NUMBERS, _MOST_ACTIONS = 15, 10, 4
_BY_CHANCE, _MATERIAL = 0.2, 0.05
"""Intervals that miss this often in all are apart by chance in under 2% of tables; and the least difference to name."""
_OTHERS = "(all others)"
_OF_A_SUBGROUP = ("risk", "risk_lower", "risk_upper", "saving", "saving_lower", "saving_upper")
_OF_A_PERIOD = ("rows", "risk", "risk_lower", "risk_upper", "promised", "baseline", "saving")


@dataclass(frozen=True)
class Rate:
    """In each subgroup, the share of some cases (`who`) to which something happened (`what`)."""

    who: str
    what: str
    part: Vector
    whole: Vector
    worth: float
    """How many separate cases one of these counts as."""

    def _ends(self, at: int, level: float = INTERVAL) -> Vector:
        """Jeffreys' interval."""
        part, rest = self.worth * self.part[at], self.worth * max(self.whole[at] - self.part[at], 0)
        ends = betaincinv(part + 0.5, rest + 0.5, interval_levels(level))
        return np.where([part > 0, rest > 0], ends, [0, 1])

    def cell(self, at: int) -> str:
        if not self.whole[at]:
            return "–"
        lower, upper = map(percent, self._ends(at))
        return f"{percent(self.part[at] / self.whole[at])} of {count(self.whole[at])} ({lower} to {upper})"

    def contrast(self, column: str, labels: list[object]) -> str | None:
        """The two subgroups that are most clearly apart, if that is beyond chance among so many, and matters."""
        if len(present := np.flatnonzero(self.whole).tolist()) < 2:
            return None
        lower, upper = np.array([self._ends(at, 1 - _BY_CHANCE / len(present)) for at in present]).T
        high, low = present[lower.argmax()], present[upper.argmin()]
        more, less = (self.part[at] / self.whole[at] for at in (high, low))
        if lower.max() <= upper.min() or more - less < _MATERIAL:
            return None
        return (
            f"Of the {self.who}, {percent(more)} {self.what} where {column} is {labels[high]}, and {percent(less)} "
            f"where it is {labels[low]}. That is too large a difference to be luck, so check that you can justify it."
        )


class Subgroups(Section):
    template = """
<h2>Subgroups</h2>
<p>The same decisions, divided up. In brackets are 90% ranges. Where two overlap widely, the difference could be chance.
{% if findings.mix is not none %}The results are for the expected mix, and the rates are of the cases as they are.
{% endif %}</p>
{% for name, (results, errors, contrasts) in tables.items() %}
<h3>By {{ name }}</h3>
{% for line in contrasts %}<p class="warning">{{ line }}</p>{% endfor %}
{{ table(results) }}
{{ table(errors) }}
{% endfor %}
"""

    @cached_property
    def results(self) -> dict[str, xr.Dataset]:
        findings, results = self.findings, {}
        for column in findings.by:
            groups, rng = subgroups(findings.trials, _banded(column).array), np.random.default_rng(0)
            results[str(column.name)] = by_subgroup(findings.decided, groups, findings.mix, INTERVAL, DRAWS, rng)
        return results

    def context(self) -> dict[str, object] | None:
        tables = {
            name: (self._outcomes(name, of), self._rates(name, of), self._contrasts(name, of))
            for name, of in self.results.items()
        }
        return {"tables": tables} if tables else None

    def summary(self) -> Text:
        for name, result in self.results.items():
            yield from (self._outcomes(name, result), self._rates(name, result))
            yield from (f"{line}\n" for line in self._contrasts(name, result))

    def figures(self) -> dict[str, object]:
        def line(group: xr.Dataset) -> dict[str, object]:
            return {
                "rows": group.rows.sum().item(),
                **{key: group[key].item() for key in _OF_A_SUBGROUP},
                **action_figures(group),
            }

        by = {name: {group.by.item(): line(group) for group in _each(of)} for name, of in self.results.items()}
        return {"by": by} if by else {}

    def _outcomes(self, name: str, result: xr.Dataset) -> TextTable:
        money = self.findings.money
        rows = [
            (group.by.item(), count(group.rows.sum()), money.result(group.risk), money.result_span(group))
            for group in _each(result)
        ]
        if self.findings.against is None:
            return TextTable((name, "Cases", money.heading, "90% range"), rows)
        savings = [
            (money.cells.amount(group.saving), money.cells.span(group.saving_lower, group.saving_upper))
            for group in _each(result)
        ]
        header = name, "Cases", money.heading, "90% range", "Saving", "Its range"
        return TextTable(header, [(*row, *saving) for row, saving in zip(rows, savings, strict=True)])

    def _rates(self, name: str, result: xr.Dataset) -> TextTable:
        rates, labels = self.rates_of(result), result["by"].values.tolist()
        rows = [(label, *(one.cell(at) for one in rates)) for at, label in enumerate(labels)]
        return TextTable((name, *(f"{one.who[0].upper()}{one.who[1:]} that {one.what}" for one in rates)), rows)

    def _contrasts(self, name: str, result: xr.Dataset) -> list[str]:
        """Among cases that turned out alike, if there are states; otherwise among all."""
        rates = self.rates_of(result)
        rates = [one for one in rates if one.who != "cases"] or rates
        return list(filter(None, (one.contrast(name, result["by"].values.tolist()) for one in rates)))

    def share_of(self, result: xr.Dataset, action: int) -> Rate:
        name = self.findings.action_name(self.findings.loss.actions[action])
        rows = result["rows"].sum([dim for dim in result["rows"].dims if dim == "state"])
        return self._rate("cases", f"got {name}", rows.isel(action=action), rows.sum("action"))

    def _rate(self, who: str, what: str, part: xr.DataArray, whole: xr.DataArray) -> Rate:
        trials = self.findings.trials
        if trials.design.are_counts and trials.groups is None:
            return Rate(who, what, part.values, whole.values, 1.0)
        # As if a group's rows were all alike, which cannot make a difference look clearer than it is.
        worth = effective_size(np.bincount(trials.design.units(len(trials)), trials.row_weight))
        return Rate(who, what, part.values, whole.values, worth / trials.row_weight.sum())

    def rates_of(self, result: xr.Dataset) -> list[Rate]:
        """Of the cases as they are, whatever mix is expected."""
        findings, states, actions = self.findings, self.findings.trials.states, self.findings.loss.actions
        rows = result["rows"].transpose("by", "state", "action")
        suited = np.array([findings.action_for(at) for at in range(len(states))])
        shown = [suited[findings.focus_code]] if len(actions) == 2 else range(len(actions))
        rates = [self.share_of(result, at) for at in shown if len(shown) <= _MOST_ACTIONS]
        if len(states) > 2:
            is_wrong = (np.arange(len(actions)) != suited[:, None]) & np.isin(np.arange(len(actions)), suited)
            wrong, whole = (own.sum(["state", "action"]) for own in (rows * is_wrong, rows))
            return [*rates, self._rate("cases", "got an action that suits another state", wrong, whole)]
        for at in findings.state_order:
            whole = rows.isel(state=at).sum("action")
            what = (
                f"got {quoted(actions[1 - suited[at]])}"
                if len(actions) == 2
                else f"did not get {quoted(actions[suited[at]])}"
            )
            rates.append(
                self._rate(f"{quoted(states[at])} cases", what, whole - rows.isel(state=at, action=suited[at]), whole)
            )
        return rates


def _each(result: xr.Dataset) -> list[xr.Dataset]:
    return [result.isel(by=place) for place in range(result.sizes["by"])]


def _banded(column: pd.Series) -> pd.Series:
    """Few enough subgroups to read: quarters of a number's range, periods of dates, or the commonest categories."""
    known = column.reset_index(drop=True).dropna()
    if column.dtype.kind == "M" and len(known):
        periods = Periods.of(known, None)
        bands = pd.Categorical.from_codes(periods.code, period_names(periods.labels))
    elif column.dtype.kind in "iuf":
        band = pd.qcut(known, 4, labels=False, duplicates="drop") if known.nunique() > _MOST_NUMBERS else known
        ends = known.groupby(band).agg(["min", "max"])
        names = [
            " to ".join(dict.fromkeys(f"{end:,.0f}" if abs(end) >= 1e5 else f"{end:.6g}" for end in pair))
            for pair in ends.to_numpy()
        ]
        bands = pd.Categorical.from_codes(ends.index.get_indexer(band), names)
    elif known.nunique() > _MOST_GROUPS:
        common = known.value_counts().index[: _MOST_GROUPS - 1]
        bands = pd.Categorical(known.astype(object).where(known.isin(common), _OTHERS), [*common, _OTHERS])
    else:
        return column
    return pd.Series(bands, known.index).reindex(range(len(column)))


class Time(Section):
    template = """
<h2>Over time</h2>
<p>Each period was decided by a model of the earlier ones. {{ section.finding }}</p>
<img src="{{ picture }}" alt="The saving in each period, beside the one that was promised">
{{ table(section.periods) }}
<p class="aside">A promise is the leave-one-out figure of the cases until then. A saving is against the constant action
that had been best until then.</p>
"""

    @property
    def result(self) -> xr.Dataset:
        assert self.findings.backtest is not None
        return self.findings.backtest

    def context(self) -> dict[str, object] | None:
        if self.findings.replay is None:
            return None
        return {"picture": picture(lambda ax: plot_curve(self.result, ax=ax))}

    def summary(self) -> Text:
        return [self.finding] if self.findings.is_backtest else []

    def details(self) -> Text:
        return [self.periods] if self.findings.is_backtest else []

    def figures(self) -> dict[str, object]:
        if self.findings.replay is None:
            return {}
        periods = self.result[list(_OF_A_PERIOD)].to_dataframe().reset_index().to_dict("records")
        return {"promised": self.result.overall_promised.item(), "periods": periods}

    @property
    def finding(self) -> str:
        result, money = self.result, self.findings.money
        promised, lost = result.overall_promised.item(), int((result.saving < 0).sum())
        beaten = f"The constant action did better in {lost} of {result.sizes['period']} periods."
        beaten += " Each period's saving is against that." * (self.findings.against is not None)
        if not self.findings.is_backtest:  # the verdict is the headline's
            return f"These are the training cases, and not those of the headline. {beaten}"
        whole = self.findings.risk
        how = "worse than" if promised < whole.risk_lower else "better than" if promised > whole.risk_upper else "near"
        return (
            f"In all, that gave {money.outcome(whole.risk)} a case, which is {how} the promise: "
            f"{money.outcome(promised)}. {beaten}{self._other_baseline}"
        )

    @property
    def _other_baseline(self) -> str:
        result, headline = self.result, self.findings.against_constant.baseline_action.item()
        if (result.baseline_action == headline).all():
            return ""
        return (
            f" These savings are against the action that looked best at each time, and come to "
            f"{self.findings.money.amount(result.overall_saving)} a case. The headline's is against "
            f"{self.findings.action_name(headline)} throughout, which was best in hindsight."
        )

    @property
    def periods(self) -> TextTable:
        money, rows = self.findings.money, []
        for place, name in enumerate(period_names(self.result.get_index("period"))):
            at = self.result.isel(period=place)
            rows.append(
                (
                    name,
                    count(at.rows),
                    money.result(at.risk),
                    money.result(at.promised),
                    money.cells.amount(at.saving),
                )
            )
        return TextTable(("Period", "Cases", money.heading, "Promised", "Saving"), rows)
