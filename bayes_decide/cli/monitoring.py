"""The command monitor."""

import pandas as pd
import typer
import xarray as xr

from bayes_decide.api.base import fitted_model
from bayes_decide.cli.cases import fitted_column, fitted_flags, read_decisions, read_groups, read_outcomes, read_weights
from bayes_decide.cli.inputs import (
    check_files,
    load_decider,
    read_options,
)
from bayes_decide.cli.logs import check_no_log, read_log_columns
from bayes_decide.cli.options import MonitorOptions
from bayes_decide.cli.policy import announced, command_policy, policy_columns
from bayes_decide.cli.terminal import say, show_json
from bayes_decide.core.notices import quietly
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.monitoring import LEAST_SHIFT, NO_ROWS, monitor
from bayes_decide.report.sentences import monitor_findings
from bayes_decide.tables.io.reading import Sheet
from bayes_decide.tables.logs import read_log
from bayes_decide.tables.schema import Role

ALARM = 3
"""The exit code. Errors have 1 and 2."""


def run_monitor(options: MonitorOptions) -> None:
    check_files(None, options.data, options.loss)
    clf = load_decider(options.model_file, options.model)
    model = fitted_model(clf)
    if not len(model.examples.x) and not model.has_no_labels:
        raise ValueError(NO_ROWS)  # a script would take silence for "no alarm"
    sheet = Sheet.read(options.data, read_options(options, model.read_options), model.schema.read_columns)
    result = watch(model, sheet, options, getattr(clf, "weighting", None))
    unit = model.unit * (options.loss is None and options.under is None)
    if options.as_json:
        show_json(_figures(result, unit))
    else:
        say("\n".join(monitor_findings(result, unit)))
    if _is_alarm(result):
        raise typer.Exit(ALARM)


def _is_alarm(result: xr.Dataset) -> bool:
    return bool(result["alarm"].any() or result.get("cost_alarm", False))


def watch(model: FittedModel, sheet: Sheet, options: MonitorOptions, weighting: str | None = None) -> xr.Dataset:
    policy = announced(model, command_policy(model, options, options.decimal, sheet.columns))
    costs = policy_columns(sheet, policy, allow_gaps=True)
    every_row = pd.Series(True, sheet.cells.frame.index)
    x, log, name = sheet.features(model.schema), None, options.target or fitted_column(sheet, model, Role.STATE)
    if not model.is_of_feedback:
        check_no_log(options)
        y = _true_states(model, sheet, options.target)
    elif name is None or (options.target is None and sheet[name].categories().isna().all()):
        y = None
    else:
        _, y, log, _ = read_log(x, *read_log_columns(sheet, name, options, policy.loss, model), policy.loss)
    return monitor(
        model,
        x,
        y,
        policy,
        least_shift=LEAST_SHIFT if options.least_shift is None else options.least_shift,
        groups=read_groups(sheet, fitted_column(sheet, model, Role.GROUP)),
        weights=read_weights(sheet, fitted_column(sheet, model, Role.WEIGHT), every_row),
        decision=None if model.is_of_feedback else read_decisions(sheet, policy.loss, every_row),
        data=pd.DataFrame(costs) if costs else None,
        weighting=weighting,
        censored=None if y is None else fitted_flags(sheet, model, every_row, y.notna()),
        log=log,
    )


def _true_states(model: FittedModel, sheet: Sheet, target: str | None) -> pd.Series | None:
    if (name := target or fitted_column(sheet, model, Role.STATE)) is None:
        return None
    if (states := sheet[name].categories(() if model.is_of_amount else model.states)).isna().all():
        return None if target is None else states
    with quietly():  # monitoring says what it does with the gaps
        return read_outcomes(sheet, name, model.states)


def _figures(result: xr.Dataset, unit: str) -> dict[str, object]:
    def along(*dims: str) -> xr.Dataset:
        return result[[name for name, values in result.data_vars.items() if values.dims == dims]]

    tables = {"columns": "feature", "states": "state", "actions": "action"}
    return {
        "alarm": _is_alarm(result),
        "rows": result.attrs["rows"],
        "findings": monitor_findings(result, unit),
        **{key: along(dim).to_dataframe().to_dict("index") for key, dim in tables.items() if dim in result.dims},
        **{str(name): values.item() for name, values in along().data_vars.items()},
    }
