"""Where a report's cases came from, and when."""

import pandas as pd

from bayes_decide.core.types import Label
from bayes_decide.data.schema import DATE_NOTE
from bayes_decide.report.findings import Findings
from bayes_decide.report.numbers import count, period_names, quoted

_CASES = {
    "loo": "training cases, each judged by a model that had not seen it",
    "held_out": "held-out cases",
    "predictive": "simulated cases",
    "training": "training cases",
}


def basis(findings: Findings) -> str:
    """Such as "4,454 held-out cases from loans.csv, dated 2024-01-02 to 2024-06-28"."""
    kind = "cases" if findings.from_file else _CASES[findings.trials.kind]
    if findings.is_backtest:
        kind = "cases, each decided by a model of earlier periods alone"
    if findings.trials.weights is not None and not findings.trials.weights_undo_copies:
        kind = f"weighted {kind}"
    noun, comma, how = kind.partition(",")
    origin = "" if findings.origin is None else f" from {findings.origin}"
    return f"{count(len(findings.trials))} {noun}{origin}{_dates(findings)}{comma}{how}{_grouping(findings)}"


def _grouping(findings: Findings) -> str:
    model, trials = findings.model, findings.trials
    if model is None or not model.signs or trials.kind != "loo" or trials.groups is None:
        return ""
    return f" or the rest of its group (there are {count(trials.groups.max() + 1)}: {', and '.join(model.signs)})"


def time_hint(findings: Findings) -> str | None:
    """For dated rows whose figures take no account of time."""
    if findings.model is None or findings.replay is not None or findings.trials.kind != "loo":
        return None
    noted = findings.model.schema.noted(DATE_NOTE)
    if not (names := [*_date_columns(findings), *noted]):
        return None
    return (
        f"These figures assume that the future is like the past. If {quoted(names[0])} says when each case was "
        "decided, test that with a backtest: fit --time COLUMN, or time= in write_report."
    )


def _date_columns(findings: Findings) -> list[Label]:
    data = findings.trials.scores.data
    return [] if data is None else [name for name, kind in data.dtypes.items() if kind.kind == "M"]


def _dates(findings: Findings) -> str:
    data, timeline = findings.trials.scores.data, findings.model and findings.model.timeline
    named = [timeline.column] if timeline and data is not None and timeline.column in data else []
    if data is None or not (names := named or _date_columns(findings)) or data[names[0]].isna().all():
        return ""
    column = data[names[0]]
    if column.dtype.kind not in "iufM":
        return ""
    ends = pd.Index([column.min(), column.max()])
    first, last = ends.strftime("%Y-%m-%d") if isinstance(ends, pd.DatetimeIndex) else period_names(ends)
    return f" ({names[0]}: {first} to {last})"
