"""Which columns the decisions turn on."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.loss import has_row_arrays, loss_columns
from bayes_decide.core.notices import quietly
from bayes_decide.core.types import Label, Labels
from bayes_decide.decision.policy import Policy, as_policy
from bayes_decide.fitted.explanation import evaluations_a_row, explain
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.reasons import column_name
from bayes_decide.report.numbers import quoted
from bayes_decide.report.sections import Section

_MOST_SHOWN = 8
_EVALUATIONS, _FEWEST_ROWS, _MOST_ROWS = 8000, 30, 200
_CLEAR_TREND = 0.5
"""A rank correlation between a column and its evidence."""
_FEWEST_ALIKE = 3


class _Driver(NamedTuple):
    name: str
    share: float
    """Of all the columns' weight of evidence."""
    direction: str


class Drivers(Section):
    template = """
<h2>What drives the decisions</h2>
<p>Each column's share of the evidence behind {{ rows }} {{ whose }}{{ shortened }}.
This is what the model leans on, which need not be a cause.
{% if cost_columns %}Each case's costs also count, and they follow from {{ cost_columns | join(", ") }}.{% endif %}</p>
<table class="words drivers">
{% for driver in drivers %}
<tr><th>{{ driver.name }}</th><td>
<span class="bar" style="width: {{ (80 * driver.share / drivers[0].share) | round(1) }}%"></span>
{{ driver.share | percent }}{% if driver.direction %}<br><span class="aside">{{ driver.direction }}</span>{% endif %}
</td></tr>
{% endfor %}
</table>
"""

    def context(self) -> dict[str, object] | None:
        model, loss = self.findings.model, self.findings.loss
        if model is None or len(model.schema.inputs) < 2 or (explanation := self._explained(model)) is None:
            return None
        support = np.abs(explanation["support" if model.has_classes else "contribution"].values)
        weight = support.clip(max=support[np.isfinite(support)].max(initial=0) or 1).mean(axis=0)
        if not weight.any():
            return None
        drivers = [
            _Driver(
                column_name(model.schema.inputs[at]), weight[at] / weight.sum(), self._direction(model, explanation, at)
            )
            for at in np.argsort(-weight, kind="stable")[:_MOST_SHOWN].tolist()
            if weight[at] > 0.001 * weight.sum()
        ]
        data = self.findings.trials.scores.data
        is_real = model.summary is None or (data is not None and all(name in data for name in model.features))
        return {
            "drivers": drivers,
            "whose": "of the decisions" if is_real else "decisions on made-up cases like the training ones",
            "rows": explanation.sizes["obs"],
            "shortened": f", for the leading {len(drivers)} of {len(weight)}" if len(drivers) < len(weight) else "",
            "cost_columns": [] if data is None else [quoted(name) for name in loss_columns(loss, data.__contains__)],
        }

    def _explained(self, model: FittedModel) -> xr.Dataset | None:
        """A sample of the headline's rows, if they came with their features, and otherwise of the training rows."""
        findings, data, loss = self.findings, self.findings.trials.scores.data, self.findings.loss
        weight = findings.weighed.trials.row_weight
        if data is None or not all(name in data for name in model.features):
            data, weight = model.schema.decode(model.examples.x), model.examples.row_weight
        has_costs = not has_row_arrays(loss) and all(name in data for name in loss_columns(loss, data.__contains__))
        if not len(data) or (model.is_of_feedback and not has_costs):
            return None
        size = min(len(data), int(np.clip(_EVALUATIONS // evaluations_a_row(model), _FEWEST_ROWS, _MOST_ROWS)))
        # Even steps through the weights, in a fixed random order, sample the rows as the figures weigh them.
        order = np.random.default_rng(0).permutation(len(data))
        reached = weight[order].cumsum()
        sample = data.iloc[order[np.searchsorted(reached, (np.arange(size) + 0.5) / size * reached[-1])]]
        sample = sample.reset_index(drop=True)
        prior = None if findings.class_prior is None or findings.class_prior.per_row else findings.class_prior
        policy = (
            Policy(loss, class_prior=prior) if has_costs else as_policy(None, None, model.states, class_prior=prior)
        )
        features = sample[list(model.features)]
        with quietly():
            return explain(
                model, features if model.schema.named else features.to_numpy(), policy, data=sample, in_words=False
            )

    def _direction(self, model: FittedModel, explanation: xr.Dataset, column: int) -> str:
        if (name := model.schema.inputs[column]) not in model.features:
            return ""
        values, levels = (
            pd.Series(explanation["value"].values[:, column]),
            model.schema.levels[model.features.index(name)],
        )
        if model.is_of_feedback:
            return _favored(values, explanation.isel(feature=column), levels)
        if model.is_of_amount:
            return _effect(values, pd.Series(explanation["contribution"].values[:, column]), levels)
        evidence = pd.DataFrame(explanation["evidence"].values[:, column]).replace([np.inf, -np.inf], [1e6, -1e6])
        focus = model.states.index(self.findings.focus)
        if levels is not None:
            return _telling_level(values, evidence[focus], self.findings.focus)
        ranks = evidence[values.notna()].rank()
        ranks = ranks.loc[:, ranks.nunique() > 1]
        if values.nunique() < 2 or ranks.empty:
            return ""
        trend = ranks.corrwith(values.dropna().astype(float).rank())
        if len(model.states) == 2:
            trend = trend.reindex([focus]).fillna(0)
        ends = [("higher", trend.idxmax(), trend.max()), ("lower", trend.idxmin(), -trend.min())]
        clear = [f"{end} points to {quoted(model.states[state])}" for end, state, size in ends if size > _CLEAR_TREND]
        return ", ".join(clear)


def _effect(values: pd.Series, contribution: pd.Series, levels: Labels | None) -> str:
    """On an amount."""
    if levels is not None:
        by_level = contribution.groupby(values).agg(["median", "size"]).query(f"size >= {_FEWEST_ALIKE}")["median"]
        is_clear = len(by_level) > 1 and by_level.max() > by_level.min()
        return f"most for {quoted(by_level.idxmax())}, least for {quoted(by_level.idxmin())}" * bool(is_clear)
    if values.nunique() < 2 or contribution[values.notna()].nunique() < 2:
        return ""
    trend = contribution.corr(values.astype(float), "spearman")
    return f"higher means {'more' if trend > 0 else 'less'}" * bool(abs(trend) > _CLEAR_TREND)


def _favored(values: pd.Series, explanation: xr.Dataset, levels: Labels | None) -> str:
    """The action that the column speaks for most clearly, from the rows where that action is one of the best two."""
    decision, rival, found = explanation["decision"].values, explanation["runner_up"].values, []
    for action in pd.unique(decision):
        side = 1.0 * (decision == action) - (rival == action)
        own, favor = values[side != 0], pd.Series(side * explanation["contribution"].values)[side != 0]
        if levels is not None:
            found.append((favor.groupby(own).median().max(), _telling_level(own, favor, action)))
        elif own.nunique() > 1 and favor[own.notna()].nunique() > 1:
            trend = favor.corr(own.astype(float), "spearman")
            found.append((trend, f"higher points to {quoted(action)}" * bool(trend > _CLEAR_TREND)))
    return max(found, default=(0, ""))[1]


def _telling_level(values: pd.Series, evidence: pd.Series, state: Label) -> str:
    by_level = evidence.groupby(values, sort=False).agg(["median", "size"]).query(f"size >= {_FEWEST_ALIKE}")["median"]
    return f"{quoted(by_level.idxmax())} points to {quoted(state)}" if len(by_level) and by_level.max() > 0 else ""
