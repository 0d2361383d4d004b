"""Whether the sampler converged, if one was run."""

import pandas as pd

from bayes_decide.core.notices import notify
from bayes_decide.fitted.description import diagnostics_table
from bayes_decide.fitted.trees import run_tree
from bayes_decide.report.numbers import amount
from bayes_decide.report.plots.sampler import sampler_pictures
from bayes_decide.report.sections.base import Section, TextTable


class Diagnostics(Section):
    template = """
<h3>Diagnostics</h3>
{% if checks %}
{% if findings.model.sampled %}
<p>The model was fitted by sampling, and ArviZ checked the samples.</p>
{% else %}
<p>The model was fitted by EM. Its intervals come from sampling, and ArviZ checked the samples.</p>
{% endif %}
{{ table(checks) }}
{% for verdict, states in verdicts.items() %}
<p>Verdict for {{ states | join(", ") }}: {{ verdict }}</p>
{% endfor %}
{% for name, plot in plots.items() %}
<p class="aside">{{ name }}:</p><img class="full" src="{{ plot }}" alt="{{ name }}">{% endfor %}
{% else %}
<p>Verdict: <strong>{{ verdict }}</strong>. No sampler was run, so there is no convergence to check.</p>
{% endif %}
"""

    def context(self) -> dict[str, object] | None:
        if (model := self.findings.model) is None:
            return None
        table = diagnostics_table(model)
        if table.verdict.str.startswith("bad").any():  # so that it stands beside the answer, at the top of the page
            notify("The sampler did not converge, so no figure here can be trusted yet. See Diagnostics, below.")
        return {
            "verdict": table.verdict.iloc[0],
            "verdicts": {verdict: list(states) for verdict, states in table.groupby("verdict").groups.items()},
            "checks": _in_words(table) if model.sampled or model.can_augment else None,
            "plots": sampler_pictures(run_tree(model)) if model.sampled else {},
        }


def _in_words(table: pd.DataFrame) -> TextTable:
    rows = [
        (state, f"{row.r_hat:.3f}", amount(row.ess_bulk), row.divergences, amount(round(row.pareto_k, 2)))
        for state, row in table.iterrows()
    ]
    return TextTable(("State", "R-hat", "ESS", "Divergences", "Pareto k"), rows)
