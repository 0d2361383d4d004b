"""The report of a decision from a posterior: the choice, how sure it is, and what more information is worth."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_decide.core.plotting import picture
from bayes_decide.report.numbers import Money, count, percent, quoted
from bayes_decide.report.plots.posterior import action_names, label_name, plot_acceptability, plot_losses
from bayes_decide.report.sections import Section, TextTable

_MOST_ACTIONS, _MOST_CASES = 12, 200


@dataclass(frozen=True, eq=False)
class Choice:
    """The findings: a result of `decide_draws` or `decide_samples`, in the reader's unit."""

    result: xr.Dataset
    unit: str

    def __post_init__(self) -> None:
        if "quantity" in self.result.dims:
            raise TypeError(
                "The report compares listed actions. Give decide_samples this one and its rivals as actions=."
            )
        if not {"decision", "expected_loss"} <= set(self.result) or "probability" in self.result:
            raise TypeError(
                "Of Datasets, write_report takes the result of bd.decide_draws or bd.decide_samples. For a "
                "classifier's decisions, give the classifier or its trials."
            )

    @cached_property
    def chosen(self) -> xr.Dataset:
        """The figures of the decision alone."""
        has_actions = "action" in self.result.dims
        return self.result.sel(action=self.result["decision"]) if has_actions else self.result

    @cached_property
    def money(self) -> Money:
        loss = self.chosen["expected_loss"]
        return Money(self.unit, bool(loss.mean() < 0), 1e-12 * float(abs(loss).max()))

    @property
    def is_single(self) -> bool:
        return self.result["decision"].size == 1

    @cached_property
    def _names(self) -> dict[object, str]:
        return dict(zip(self.result.get_index("action"), action_names(self.result), strict=True))

    def name(self, decision: xr.DataArray) -> str:
        if "action" not in self.result.dims:
            value = decision.item()
            if not isinstance(value, float):
                return str(value)
            return f"{value:,.0f}" if abs(value) >= 1e6 else f"{value:,.7g}"
        return self._names[decision.item()]

    def table(self, corner: str, rows: list[tuple[str, xr.Dataset]], **more: list[str]) -> TextTable:
        """A line of figures for each named action or case, with those columns that the result has."""
        money, attrs, cells = self.money, self.result.attrs, self.money.cells
        noun = money.noun + (f" ({self.unit})" if cells.unit != self.unit else "")
        columns: dict[str, tuple[str, Callable[[xr.Dataset], str]]] = {
            "expected_loss": (f"Expected {noun}", lambda row: money.result(row.expected_loss)),
            "loss_lower": (f"{100 * attrs.get('interval', 0):g}% range", lambda row: money.result_span(row, "loss")),
            "tail_loss": (f"In the worst {100 * attrs.get('tail', 0):g}%", lambda row: money.result(row.tail_loss)),
            "probability_best": ("Chance of being best", lambda row: percent(row.probability_best)),
            "regret": ("Expected regret", lambda row: cells.amount(row.regret)),
            "value_of_perfect_information": (
                "Information is worth at most",
                lambda row: cells.amount(row.value_of_perfect_information),
            ),
        }
        shown = [column for name, column in columns.items() if name in rows[0][1]]
        lines = [
            (label, *(values[place] for values in more.values()), *(cell(row) for _, cell in shown))
            for place, (label, row) in enumerate(rows)
        ]
        return TextTable((corner, *more, *(heading for heading, _ in shown)), lines)


class ChoiceAnswer(Section[Choice]):
    template = """
<div class="{{ 'warning' if doubt else 'answer' }}" id="answer">
{% if doubt %}<p><strong>{{ doubt }}</strong></p>{% endif %}
<p class="headline">{{ headline }}</p>
<ul>{% for line in lines %}<li>{{ line }}</li>{% endfor %}</ul>
<p class="aside">These figures are the model's own, and have not been checked against outcomes.</p>
</div>
{% for notice in notices %}<p class="warning">{{ notice }}</p>{% endfor %}
"""

    def context(self) -> dict[str, object]:
        choice, result = self.findings, self.findings.result
        unstable = int(result["unstable"].sum()) if "unstable" in result else 0
        where = "" if choice.is_single else f" in {count(unstable)} of these"
        doubt = f"Another run of the sampler could choose otherwise{where}. Take more draws, if the difference matters."
        if choice.is_single:
            name = choice.name(result["decision"])
            headline, lines = f"Choose {quoted(name) if 'action' in result.dims else name}.", self._of_one()
        else:
            headline = f"There are {count(result['decision'].size)} decisions, one for each line of the table below."
            lines = []
        if "tail" in result.attrs:
            lines.append(f"The choice goes by the mean of the worst {100 * result.attrs['tail']:g}% of outcomes.")
        return {"headline": headline, "lines": lines, "doubt": doubt if unstable else None}

    def _of_one(self) -> list[str]:
        chosen, money = self.findings.chosen.squeeze(), self.findings.money
        lines = [f"Its expected {money.noun} is {money.amount(money.signed(chosen.expected_loss))}."]
        if "loss_lower" in chosen:
            lines[0] += f" The {100 * chosen.attrs['interval']:g}% range is {money.span(*money.ends(chosen, 'loss'))}."
        if (result := self.findings.result).sizes.get("action", 0) > 1 and "tail" not in result.attrs:
            rivals = (
                result["expected_loss"]
                .drop_sel(action=chosen["action"].values.reshape(1))
                .squeeze(result["decision"].dims)
            )
            second = rivals.isel(action=int(rivals.values.argmin()))
            name, lead = quoted(self.findings.name(second["action"])), money.amount(second - chosen.expected_loss)
            lines.insert(0, f"It is expected to do better than the next best, {name}, by {lead}.")
        if "probability_best" in chosen:
            chance, regret = float(chosen.probability_best), float(chosen.regret)
            lines.append(f"Its chance of being the best action is {percent(chance)}.")
            lines.append(
                f"If it is not the best, it falls short by {money.amount(regret / (1 - chance))} on average."
                if regret > money.rounding and chance < 1
                else "No other action does better in any of the draws."
            )
        if "value_of_perfect_information" in chosen:
            worth = money.amount(chosen.value_of_perfect_information)
            judged = "Judged by the worst outcomes, knowing" if "tail" in chosen.attrs else "Knowing"
            lines.append(f"{judged} everything first would be worth {worth}, so no study is worth more than that.")
        return lines


class Alternatives(Section[Choice]):
    template = """
<h2>{{ heading }}</h2>
{% if note %}<p class="aside">{{ note }}</p>{% endif %}
{{ table(lines) }}
{% for name, plot in plots.items() %}<p class="aside">{{ name }}:</p><img src="{{ plot }}" alt="{{ name }}">{% endfor %}
"""

    def context(self) -> dict[str, object] | None:
        result = self.findings.result
        if not self.findings.is_single:
            return self._cases(result)
        return self._actions(result.squeeze(result["decision"].dims)) if "action" in result.dims else None

    def _actions(self, result: xr.Dataset) -> dict[str, object]:
        order, names = (
            result.get("tail_loss", result["expected_loss"]).values.argsort(kind="stable"),
            action_names(result),
        )
        by_action = result.drop_vars("value_of_perfect_information", errors="ignore")
        rows = [(names[place], by_action.isel(action=place)) for place in order[:_MOST_ACTIONS]]
        return {
            "heading": "The actions compared",
            "note": f"The {len(rows)} best of {count(len(order))}." if len(rows) < len(order) else None,
            "lines": self.findings.table("Action", rows),
            "plots": {
                "Each action's loss, in which a gain is negative": picture(lambda ax: plot_losses(result, ax=ax))
            },
        }

    def _cases(self, result: xr.Dataset) -> dict[str, object]:
        choice, decision = self.findings, result["decision"]
        places = itertools.islice(np.ndindex(decision.shape), _MOST_CASES)
        cases = [dict(zip(decision.dims, place, strict=True)) for place in places]
        labels = (", ".join(label_name(result.get_index(dim)[at]) for dim, at in case.items()) for case in cases)
        by_case = choice.chosen.drop_vars("regret", errors="ignore")
        rows = [(label, by_case.isel(case)) for label, case in zip(labels, cases, strict=True)]
        plots = {}
        if "probability_best" in result and "action" in result.dims and decision.squeeze().ndim == 1:
            plots["Each action's chance of being best"] = picture(lambda ax: plot_acceptability(result, ax=ax))
        names = [choice.name(decision.isel(case)) for case in cases]
        return {
            "heading": "The decisions",
            "note": f"The first {len(rows)} of {count(decision.size)}." if len(rows) < decision.size else None,
            "lines": choice.table(", ".join(map(str, decision.dims)), rows, Decision=names),
            "plots": plots,
        }


class ChoiceMethod(Section[Choice]):
    template = """
<h2 id="specialist">For the specialist</h2>
<p>Each figure is a mean or a quantile over the posterior's draws. Actions that tie in a draw share it. Regret is the
loss beyond that of the draw's best action. The most that information is worth is the expected value of perfect
information, for one decision; multiply it by the number of times that the choice will be applied.</p>
{% if draws %}<p>The closest comparison rests on {{ draws }} effective draws. The value of information has a Monte Carlo
error of up to {{ error }}.</p>{% endif %}
"""

    def context(self) -> dict[str, object]:
        if "effective_draws" not in (result := self.findings.result):
            return {"draws": None}
        error = self.findings.money.amount(result["value_of_perfect_information_se"].max())
        return {"draws": count(result["effective_draws"].min()), "error": error}
