"""What was done with each column."""

from bayes_decide.fitted.description import column_notes
from bayes_decide.report.sections.base import Section, TextTable


class ColumnNotes(Section):
    template = """
<h3>What was done with each column</h3>
{{ table(notes, "words") }}
"""

    def context(self) -> dict[str, object] | None:
        model = self.findings.model
        return None if model is None else {"notes": TextTable((), list(column_notes(model).items()))}
