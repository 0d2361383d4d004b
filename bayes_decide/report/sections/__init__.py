"""The sections of the report, and what each supplies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic

from typing_extensions import TypeVar

from bayes_decide.report.findings import Findings


@dataclass(frozen=True)
class TextTable:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    is_words: bool = False


type Text = Iterable[str | TextTable]
"""What the terminal shows, in order."""


MOST_SHOWN = 8
"""The terminal leaves out what would take more rows or columns than this."""


Found = TypeVar("Found", default=Findings)


class Section(Generic[Found]):
    """One topic of the report. It needs a `template`; the rest is optional."""

    template: ClassVar[str]
    """Jinja for its part of the page.

    It sees `findings`, their `money`, `section`, what `context` gives, the page's `notices`, and the macro `table`.
    """

    def __init__(self, findings: Found) -> None:
        self.findings = findings

    def context(self) -> dict[str, object] | None:
        """The slow work behind the page, such as pictures. None leaves the section off it."""
        return {}

    def summary(self) -> Text:
        """What every command prints."""
        return ()

    def details(self) -> Text:
        """What `audit` and `fit --verbose` print as well."""
        return ()

    def figures(self) -> dict[str, object]:
        """Its keys in the JSON. Once released, they are a promise."""
        return {}
