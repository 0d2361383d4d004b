"""For a fit in batches, what rests on a sample of the rows."""

from bayes_decide.fitted.description import sample_note
from bayes_decide.report.sections.base import Section, Text


class SampleNote(Section):
    template = """
<p class="aside">{{ section.note }}</p>
"""

    @property
    def note(self) -> str | None:
        return None if self.findings.model is None else sample_note(self.findings.model)

    def context(self) -> dict[str, object] | None:
        return {} if self.note else None

    def summary(self) -> Text:
        return [self.note] if self.note else []

    def figures(self) -> dict[str, object]:
        return {"sample": self.note} if self.note else {}
