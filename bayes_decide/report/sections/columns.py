"""What was done with each column."""

from bayes_decide.fitted.description import column_notes
from bayes_decide.report.sections.base import Section


class ColumnNotes(Section):
    template = """
<h2>What was done with each column</h2>
<div class="scroll"><table class="words">
{% for name, note in notes.items() %}
<tr><th>{{ name }}</th><td>{{ note }}</td></tr>
{% endfor %}
</table></div>
"""

    def context(self) -> dict[str, object] | None:
        return None if self.findings.model is None else {"notes": column_notes(self.findings.model)}
