"""The model beside simple ones that are fitted to the same rows."""

import contextlib

import pandas as pd

from bayes_decide.core.loss import Loss, has_row_arrays
from bayes_decide.core.notices import quietly
from bayes_decide.families.gaussian.family import AMPLE_BYTES, covariance_bytes
from bayes_decide.families.queries.shape import has_marginal
from bayes_decide.fitted.description import stack_members
from bayes_decide.fitted.fitting import fit_rival
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import has_costs_for, loo_trials
from bayes_decide.report.plots.curves import plot_comparison
from bayes_decide.report.plots.style import picture
from bayes_decide.report.sections.base import Section
from bayes_decide.selection.compare import compare_fitted

_CORRELATED = {"Gaussian, one covariance": "lda", "Gaussian, own covariances": "gaussian"}
_INDEPENDENT = {"Naive Bayes": "naive_bayes"}


class Rivals(Section):
    template = """
<h2>The models compared</h2>
<p>This model is {{ name }}. Its class prior comes from: {{ findings.model.class_prior.source }}.</p>
{% if table is not none %}
<p>Beside it are simple models of the same training cases. The score (loo) measures how well each predicts cases that
it has not seen; higher is better.</p>
<div class="scroll"><table>
<thead><tr><th>Model</th><th>Score</th><th>Chance of being best</th><th>Cost, unseen cases</th>
<th>Cost, seen cases</th></tr></thead>
{% for rival, row in table.iterrows() %}
<tr><th>{{ rival }}</th><td>{{ row.loo | amount }}</td><td>{{ row.probability_best | percent }}</td>
<td>{{ row.loo_risk | amount }}</td><td>{{ row.empirical_risk | amount }}</td></tr>
{% endfor %}
</table></div>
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
            "table": table,
            "picture": None if table is None else picture(lambda ax: plot_comparison(table, ax=ax), (5.2, 2.2)),
        }

    def _compared(self, model: FittedModel) -> pd.DataFrame:
        loss, models = self.findings.loss, {"This model": model}
        if has_row_arrays(loss) or not has_costs_for(model, loss):
            loss = Loss.zero_one(model.states)
        loo_trials(model)  # gives this model's notices now, because the comparison below silences all of them
        rivals = _INDEPENDENT if covariance_bytes(model.rows) > AMPLE_BYTES else _CORRELATED | _INDEPENDENT
        with quietly():
            for name, rival in rivals.items():
                with contextlib.suppress(ValueError):
                    models[name] = fit_rival(model, rival)
            return compare_fitted(models, "loo", loss, self.findings.class_prior, ()).table
