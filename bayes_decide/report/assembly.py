"""The report, put together from its sections: as one HTML file that needs nothing else, as text, and as JSON."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bayes_decide.core.files import replacing
from bayes_decide.core.notices import recorded_notices
from bayes_decide.core.progress import counted
from bayes_decide.core.types import PathLike
from bayes_decide.report.findings import Findings
from bayes_decide.report.numbers import amount, percent
from bayes_decide.report.sections import Section, Text
from bayes_decide.report.sections.accuracy import ErrorRates, Reliability, Separation
from bayes_decide.report.sections.amounts import AmountAnswer, AmountSubgroups, Quantiles, ServiceLevels
from bayes_decide.report.sections.answer import Answer, SampleNote
from bayes_decide.report.sections.breakdown import Subgroups, Time
from bayes_decide.report.sections.choice import Alternatives, Choice, ChoiceAnswer, ChoiceMethod
from bayes_decide.report.sections.drivers import Drivers
from bayes_decide.report.sections.feedback import Acting, Assumption, FeedbackAnswer
from bayes_decide.report.sections.short_rules import Card
from bayes_decide.report.sections.specialist import ColumnNotes, Diagnostics, Method, Rivals
from bayes_decide.report.sections.spending import Spending
from bayes_decide.report.sections.what_if import ChangingMix, Costs, Threshold

SECTIONS = (
    Answer,
    SampleNote,
    Spending,
    Subgroups,
    Drivers,
    Card,
    Time,
    Threshold,
    Separation,
    ErrorRates,
    Reliability,
    Costs,
    ChangingMix,
    Method,
    Rivals,
    Diagnostics,
    ColumnNotes,
)
AMOUNT_SECTIONS = (
    AmountAnswer,
    Spending,
    AmountSubgroups,
    Drivers,
    Card,
    Time,
    Quantiles,
    ServiceLevels,
    Method,
    Rivals,
    Diagnostics,
    ColumnNotes,
)
FEEDBACK_SECTIONS = (
    FeedbackAnswer,
    Spending,
    Acting,
    Assumption,
    AmountSubgroups,
    Drivers,
    Card,
    Time,
    Method,
    Diagnostics,
    ColumnNotes,
)
CHOICE_SECTIONS = (ChoiceAnswer, Alternatives, ChoiceMethod)
TITLE = "Decision report"


class Report:
    def __init__(self, findings: Findings | Choice, notices: Sequence[str] = ()) -> None:
        """The notices are those that were given on the way to the findings."""
        self.findings, self.notices = findings, notices
        kinds: Sequence[type[Section[Any]]] = CHOICE_SECTIONS
        if isinstance(findings, Findings):
            kinds = (
                SECTIONS if findings.has_classes else AMOUNT_SECTIONS if findings.is_of_amount else FEEDBACK_SECTIONS
            )
        self.sections = [section(findings) for section in kinds]

    def write_page(self, path: PathLike, title: str = TITLE) -> None:
        environment = Environment(
            loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
        )
        environment.filters |= {"amount": amount, "percent": percent}
        environment.globals["table"] = environment.get_template("parts.html").module.table  # type: ignore[attr-defined]
        with recorded_notices() as caught:  # all the work comes first, as its notices stand at the top of the page
            contexts = [section.context() for section in counted(self.sections, "section")]
        notices = list(dict.fromkeys([*self.notices, *caught]))
        parts = [
            environment.from_string(section.template).render(
                context, section=section, findings=self.findings, money=self.findings.money, notices=notices
            )
            for section, context in zip(self.sections, contexts, strict=True)
            if context is not None
        ]
        page = environment.get_template("page.html").render(title=title, sections=parts)
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8")

    def text(self, *, details: bool = False) -> Text:
        for section in self.sections:
            yield from section.summary()
            yield from section.details() if details else ()

    def figures(self) -> dict[str, object]:
        return {key: value for section in self.sections for key, value in section.figures().items()}
