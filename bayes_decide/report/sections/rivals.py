"""The model beside simple ones that are fitted to the same rows."""

import contextlib
from functools import cached_property

import pandas as pd

from bayes_decide.analysis.decisions import scoring_model
from bayes_decide.core.loss import Loss, has_row_arrays
from bayes_decide.core.notices import quietly
from bayes_decide.decision.policy import Policy
from bayes_decide.families.gaussian.family import AMPLE_BYTES, covariance_bytes
from bayes_decide.families.queries.shape import has_marginal
from bayes_decide.fitted.description import stack_members
from bayes_decide.fitted.fitting import fit_rival
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import has_costs_for, loo_trials
from bayes_decide.report.numbers import amount, percent
from bayes_decide.report.plots.curves import plot_comparison
from bayes_decide.report.plots.style import picture
from bayes_decide.report.sections.base import Section, TextTable
from bayes_decide.selection.compare import compare_fitted

_CORRELATED = {"Gaussian, one covariance": "lda", "Gaussian, own covariances": "gaussian"}
_INDEPENDENT = {"Naive Bayes": "naive_bayes"}


class Rivals(Section):
    template = """
<h3>The models compared</h3>
<p>This model is {{ name }}. Its class prior comes from: {{ findings.model.class_prior.source }}.</p>
{% if rivals %}
<p>Beside it are simple models of the same training cases. The score (loo) measures how well each predicts cases that
it has not seen; higher is better. {{ section.reconciled }}</p>
{{ table(rivals) }}
<img src="{{ picture }}" alt="Each model's score relative to the best">
{% endif %}
{% if members is not none and members | length %}
<p class="aside">Its heaviest members:
{% for member, weight in members[:5].items() %}
{{ member }} ({{ weight | amount }}){{ "." if loop.last else ";" }}
{% endfor %}
</p>
{% endif %}
"""

    def context(self) -> dict[str, object] | None:
        if (model := self.findings.model) is None:
            return None
        table = self._compared(model) if len(model.rows.x) and not model.partial else None
        return {
            "name": f"a {type(model.family).__name__}" if has_marginal(model.density) else model.method,
            "members": stack_members(model),
            "rivals": None if table is None else self._in_words(table),
            "picture": None if table is None else picture(lambda ax: plot_comparison(table, ax=ax), (5.2, 2.2)),
        }

    @cached_property
    def _has_costs(self) -> bool:
        """Whether the loss applies to the training rows."""
        model, loss = self.findings.model, self.findings.loss
        return model is not None and not has_row_arrays(loss) and has_costs_for(model, loss)

    @property
    def reconciled(self) -> str:
        findings = self.findings
        if not self._has_costs:
            return "The training cases have no costs, so errors are counted instead."
        if findings.is_plain_bayes and findings.trials.kind == "loo":
            return ""
        return "Unlike the headline, these results are by leave-one-out, under the rule of least expected cost."

    def _in_words(self, table: pd.DataFrame) -> TextTable:
        money = self.findings.money
        noun, shown = (money.heading, money.result) if self._has_costs else ("Errors", percent)
        rows = [
            (name, amount(row.loo), percent(row.probability_best), shown(row.loo_risk))
            for name, row in table.iterrows()
        ]
        best = table.iloc[0]
        if (after := (amount(best.loo_after_choice), "", shown(best.loo_risk_after_choice)))[::2] != rows[0][1::2]:
            rows.append(("The first, allowing for its being picked on these cases", *after))
        header = "Model", "Score", "Chance of being best", noun
        return TextTable(header, rows)

    def _compared(self, model: FittedModel) -> pd.DataFrame:
        loss, prior = self.findings.loss if self._has_costs else Loss.zero_one(model.states), self.findings.class_prior
        models = {
            "This model": loo_trials(
                scoring_model(model, Policy(loss, class_prior=prior if prior and prior.per_row else None))
            )
        }
        rivals = _INDEPENDENT if covariance_bytes(model.rows) > AMPLE_BYTES else _CORRELATED | _INDEPENDENT
        with quietly():
            for name, rival in rivals.items():
                with contextlib.suppress(ValueError):
                    models[name] = loo_trials(fit_rival(model, rival).roughly_left_out())
            return compare_fitted(models, "loo", loss, prior, ()).table
