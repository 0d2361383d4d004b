"""The report: one HTML file that needs nothing else."""

import base64
import contextlib
import io
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import matplotlib as mpl
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_decide.core.loss import Loss, has_row_arrays, text_table
from bayes_decide.core.notices import Notice, recorded_notices
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import PathLike
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.evaluation.calibration import calibration
from bayes_decide.evaluation.curves import risk_curve
from bayes_decide.evaluation.robustness import cost_sensitivity
from bayes_decide.families.catalog.names import as_family
from bayes_decide.fitted.description import column_notes
from bayes_decide.fitted.model import Fit
from bayes_decide.io.atomic import replacing
from bayes_decide.report.findings import Findings, findings_of
from bayes_decide.report.numbers import amount, percent
from bayes_decide.report.plots.curves import plot_comparison, plot_curve, plot_rates, plot_roc
from bayes_decide.selection.compare import ranking

_RIVALS = {"Gaussian, one covariance": "lda", "Gaussian, own covariances": "gaussian", "Naive Bayes": "naive_bayes"}
_MOST_CURVES = 4


def write_report(
    source: BayesClassifier | Trials,
    path: PathLike,
    *,
    loss: Loss | None = None,
    test: Any = None,
    title: str = "Decision report",
) -> None:
    """Write a page for someone who has never heard of Bayes: the policy, what it costs, and how far to trust that.

    `source` is a fitted classifier, judged by leave-one-out or on `test` (Trials, or a pair X, y); or the `Trials`
    of any classifier. `loss` defaults to the classifier's own, and then to zero-one.
    """
    write_page(findings_of(source, loss, test), source if isinstance(source, BayesClassifier) else None, path, title)


def write_page(findings: Findings, clf: BayesClassifier | None, path: PathLike, title: str) -> None:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"amount": amount, "percent": percent}
    with recorded_notices() as caught:
        context = _trial_sections(findings) | _model_sections(clf, findings)
    notices = list(dict.fromkeys([*findings.notices, *caught]))
    page = environment.get_template("report.html").render(
        title=title, f=findings, r=findings.risk, notices=notices, **context
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _trial_sections(findings: Findings) -> dict[str, Any]:
    trials, loss, states = findings.trials, findings.loss, findings.trials.states
    enough = findings.weighted_trials.state_weight.all() and (trials.groups is None or trials.groups.max() > 0)
    reliability = calibration(
        findings.weighted_trials, loss if enough else None, positive=findings.focus if len(states) == 2 else None
    )

    def draw_curves(ax: Axes) -> None:
        for curve in findings.curves[:_MOST_CURVES]:
            plot_roc(curve, ax=ax, band=0.9 if len(findings.curves) == 1 else None)

    def draw_risk(ax: Axes) -> None:
        plot_curve(
            risk_curve(trials, loss, positive=findings.focus),
            ax=ax,
            minimax=findings.minimax if len(states) == 2 else None,
        )

    pictures = {
        "rates": _picture(lambda ax: plot_rates(findings.risk, ax=ax), tall=len(states) > 12),
        "roc": _picture(draw_curves) if findings.curves else None,
        "reliability": _picture(lambda ax: plot_curve(reliability, ax=ax)),
        "risk": _picture(draw_risk) if findings.complete else None,
    }
    return {
        "pictures": pictures,
        "reliability": reliability,
        "sensitivity": cost_sensitivity(findings.weighted_trials, loss),
        "costs": text_table(loss),
    }


def _model_sections(clf: BayesClassifier | None, findings: Findings) -> dict[str, Any]:
    if clf is None:
        return {"model": None}
    fit = clf._fitted
    comparison = _comparison(clf, findings) if len(fit.rows.x) and not fit.partial else None
    model = {
        "name": type(fit.family).__name__,
        "class_prior": fit.class_prior,
        "members": getattr(clf, "members_", None),
        "diagnostics": clf.diagnostics(),
        "sampled": fit.density.sampled,
        "comparison": comparison,
        "picture": None if comparison is None else _picture(lambda ax: plot_comparison(comparison, ax=ax), height=2.2),
        "columns": column_notes(fit),
    }
    return {"model": model}


def _comparison(clf: BayesClassifier, findings: Findings) -> pd.DataFrame:
    """The model beside three simple ones that are fitted to the same rows."""
    loss, fit, models = findings.loss, clf._fitted, {"This model": clf}
    rows = replace(fit.rows, quiet=True)
    for name, model in _RIVALS.items():
        with contextlib.suppress(ValueError):
            models[name] = BayesClassifier(model)._keep(
                Fit.of(as_family(model), fit.schema, rows, fit.class_prior, fit.index, fit.data)
            )
    has_costs = all(name in fit.schema.features or (fit.data is not None and name in fit.data) for name in loss.columns)
    loss = loss if has_costs and not has_row_arrays(loss) else Loss.zero_one(rows.states)
    clf.loo_trials()  # for its notices, as those of the rivals are not about this model
    with warnings.catch_warnings(action="ignore", category=Notice):
        return ranking(models, "loo", loss, findings.class_prior, [])


def _picture(draw: Callable[[Axes], Any], height: float = 3.7, tall: bool = False) -> str:
    """An SVG as a data address, which a browser shows but never runs."""
    figure, buffer = Figure((5.6, 5.6) if tall else (5.2, height), layout="constrained"), io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "report"}):
        draw(figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
