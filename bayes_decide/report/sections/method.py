"""How the figures were made. It opens the part of the page that is for the specialist."""

from bayes_decide.report.sections.base import Section


class Method(Section):
    template = """
<h2 id="specialist">For the specialist</h2>
<p>The intervals cover {{ findings.risk.covers }}. States are weighted by {{ findings.risk.states_weighted_by }}.
{% if findings.is_backtest %}They do not cover how the next period may differ from these.{% endif %}</p>
{% if findings.rule is not none %}<pre>{{ findings.rule }}</pre>{% endif %}
"""
