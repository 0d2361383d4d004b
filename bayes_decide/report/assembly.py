"""The report, put together from its sections: as one HTML file that needs nothing else, as text, and as JSON."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify, recorded_notices
from bayes_decide.core.trials import Trials, check_trials
from bayes_decide.core.types import ColumnLike, PathLike, TableLike
from bayes_decide.estimators.base import fitted_model
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import loo_trials
from bayes_decide.fitted.simulation import predictive_trials
from bayes_decide.io.atomic import replacing
from bayes_decide.report.findings import Findings
from bayes_decide.report.numbers import amount, percent, span
from bayes_decide.report.sections.answer import Answer
from bayes_decide.report.sections.base import Text
from bayes_decide.report.sections.changing_mix import ChangingMix
from bayes_decide.report.sections.columns import ColumnNotes
from bayes_decide.report.sections.convergence import Diagnostics
from bayes_decide.report.sections.costs import Costs
from bayes_decide.report.sections.error_rates import ErrorRates
from bayes_decide.report.sections.reliability import Reliability
from bayes_decide.report.sections.rivals import Rivals
from bayes_decide.report.sections.sample import SampleNote
from bayes_decide.report.sections.separation import Separation

SECTIONS = (
    Answer,
    SampleNote,
    ErrorRates,
    Separation,
    Reliability,
    Costs,
    ChangingMix,
    Rivals,
    Diagnostics,
    ColumnNotes,
)
TITLE = "Decision report"
_SIMULATED_ROWS = 20_000


def write_report(
    source: BayesClassifier | Trials,
    path: PathLike,
    *,
    loss: Loss | None = None,
    test: Trials | tuple[TableLike, ColumnLike] | None = None,
    title: str = TITLE,
) -> None:
    """Write a page for someone who has never heard of Bayes: the policy, what it costs, and how far to trust that.

    Parameters
    ----------
    source : BayesClassifier or Trials
        A fitted classifier, or the trials of any classifier.
    path : str or path
        The HTML file. It holds its pictures, and works offline.
    loss : Loss, optional
        By default the classifier's own, and then zero-one.
    test : Trials or (X, y), optional
        Held-out rows to judge a classifier on. By default it is judged by leave-one-out; or, if no training row had
        a label, on rows simulated from the model, as the page then says.
    title : str, default "Decision report"
        The page's heading.

    Examples
    --------
    >>> from pathlib import Path
    >>> trials = bd.Trials.from_proba([0.1, 0.2, 0.6, 0.4, 0.8, 0.9], [0, 0, 0, 1, 1, 1])
    >>> bd.write_report(trials, "report.html", loss=bd.Loss.binary(positive=1, negative=0, miss=4))
    >>> "Choose “1” when the probability of “1” is above 20%." in Path("report.html").read_text("utf-8")
    True
    """
    if isinstance(source, BayesClassifier):
        model = fitted_model(source)
        with recorded_notices() as notices:
            trials = test if isinstance(test, Trials) else _own_trials(model) if test is None else source.trials(*test)
        findings = Findings.of(model, trials, loss, notices)
    else:
        check_trials(source)
        findings = Findings(source, Loss.zero_one(source.states) if loss is None else loss)
    Report(findings).write_page(path, title)


def _own_trials(model: FittedModel) -> Trials:
    if not model.has_no_labels:
        return loo_trials(model)
    notify(
        "No training row has a label, so the report's figures come from cases simulated by the model, and hold only "
        "if it is right. To check it, label some cases and pass them as test=(X, y)."
    )
    return predictive_trials(model, _SIMULATED_ROWS, model.rng())


class Report:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.sections = [section(findings) for section in SECTIONS]

    def write_page(self, path: PathLike, title: str = TITLE) -> None:
        environment = Environment(
            loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
        )
        environment.filters |= {"amount": amount, "percent": percent}
        with recorded_notices() as caught:  # all the work comes first, as its notices stand at the top of the page
            contexts = [section.context() for section in self.sections]
        notices = list(dict.fromkeys([*self.findings.notices, *caught]))
        parts = [
            environment.from_string(section.template).render(
                context, section=section, findings=self.findings, notices=notices, span=span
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
