"""Whether the sampler converged, if one was run."""

from bayes_decide.core.notices import notify
from bayes_decide.fitted.description import diagnostics_table
from bayes_decide.report.sections.base import Section


class Diagnostics(Section):
    template = """
<h2>Diagnostics</h2>
{% if findings.model.sampled or findings.model.can_augment %}
{% if findings.model.sampled %}
<p>The model was fitted by sampling, and ArviZ checked the samples.</p>
{% else %}
<p>The model was fitted by EM. Its intervals come from sampling, and ArviZ checked the samples.</p>
{% endif %}
<div class="scroll"><table class="words">
<thead><tr><th>State</th><th>R-hat</th><th>ESS</th><th>Divergences</th><th>Pareto k</th><th>Verdict</th></tr></thead>
{% for state, row in table.iterrows() %}
<tr><th>{{ state }}</th><td>{{ "%.3f" % row.r_hat }}</td><td>{{ row.ess_bulk | amount }}</td>
<td>{{ row.divergences }}</td><td>{{ "%.2f" % row.pareto_k if row.notna().pareto_k else "none" }}</td>
<td>{{ row.verdict }}</td></tr>
{% endfor %}
</table></div>
{% else %}
<p>Verdict: <strong>{{ table.verdict.iloc[0] }}</strong>. No sampler was run, so there is no convergence to check.</p>
{% endif %}
"""

    def context(self) -> dict[str, object] | None:
        if self.findings.model is None:
            return None
        table = diagnostics_table(self.findings.model)
        if table.verdict.str.startswith("bad").any():  # so that it stands beside the answer, at the top of the page
            notify("The sampler did not converge, so no figure here can be trusted yet. See Diagnostics, below.")
        return {"table": table}
