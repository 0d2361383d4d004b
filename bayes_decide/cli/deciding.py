"""The command decide: from a file of new cases to the same file with decisions."""

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.cli.cases import fitted_column, read_weights
from bayes_decide.cli.inputs import check_files, load_model, output_style, read_options
from bayes_decide.cli.options import DecideOptions
from bayes_decide.cli.policy import announced, command_policy, default_loss_note, policy_columns
from bayes_decide.cli.prices import read_prices
from bayes_decide.cli.streaming import decide_streamed, should_stream
from bayes_decide.cli.terminal import note, show_json, visible
from bayes_decide.core.labels import listed
from bayes_decide.core.loss import is_free
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.progress import paused, working
from bayes_decide.core.types import Label, Vector
from bayes_decide.decision.policy import Policy, has_limits, limits_of, period_columns
from bayes_decide.evaluation.frames import decision_columns, to_frame
from bayes_decide.fitted.batch_mix import estimated_class_prior
from bayes_decide.fitted.decisions import decide_rows
from bayes_decide.fitted.explanation import explain
from bayes_decide.fitted.feedback import explore
from bayes_decide.fitted.model import FittedModel, fixed_seed
from bayes_decide.fitted.new_rows import expecting_gaps
from bayes_decide.fitted.plan import Plan, planning_model
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.fitted.scores import score_rows
from bayes_decide.report.sentences import reasons_in_words
from bayes_decide.tables.io.conventions import ReadOptions
from bayes_decide.tables.io.reading import Sheet
from bayes_decide.tables.io.writing import write_parts
from bayes_decide.tables.schema import Role
from bayes_decide.tables.training import Training

_MOST_CASES = 5_000_000
_OF_FEEDBACK = ("decision", "expected_loss", "supported", "propensity")
_NO_RIVAL = "no case like it ever got another action"


def run_decide(options: DecideOptions) -> None:
    check_files(options.output, options.data, options.loss, options.model_file, options.prices)
    if options.data.endswith(".nc") and options.model_file.suffix != ".nc":
        raise ValueError(f"The model comes first: bayes-decide decide {options.data} {options.model_file}")
    model = load_model(options.model_file, options.model)
    if options.explore and not model.is_of_feedback:
        raise ValueError("--explore is for a model that was fitted with --action. Drop it.")
    if options.seed is None:  # with one seed, each day's first rows would draw the same lots
        options = replace(options, seed=fixed_seed(None) if options.explore else 0)
    estimates = options.class_prior == "estimate"  # from each sheet, and until then any mix stands for it
    policy = command_policy(
        model, replace(options, class_prior="uniform") if estimates else options, options.decimal, ()
    )
    if options.loss is None and options.under is None and model.policy_option in (None, "squared"):
        note(default_loss_note(model))
    plan = None if options.prices is None else _plan(model, policy, options)
    with working("Deciding"):
        ready = announced(model, policy)
        on_sheet = partial(decided_sheet, model) if plan is None else partial(_planned_sheet, plan)
        decide = partial(on_sheet, ready, options)
        if should_stream(options.data, options):
            if has_limits(policy) or estimates:
                raise ValueError(
                    "A --capacity or --budget, or one that the model file holds, and --class-prior estimate need "
                    "all the rows at once. Add --no-stream."
                )
            _note_streamed(decide_streamed(options, model, decide, partial(_tally, policy)), options)
            return
        sheet = Sheet.read(options.data, read_options(options, model.read_options), model.schema.read_columns)
        table = decide(sheet)
    _write(table, _tally(policy, table), options, output_style(sheet, options))


def _plan(model: FittedModel, policy: Policy, options: DecideOptions) -> Plan:
    if not model.has_classes or options.class_prior == "estimate":
        raise ValueError("--prices is for a model of classes, whose class prior is not to be estimated. Drop it.")
    return Plan(model, policy, read_prices(str(options.prices), model.schema.inputs, options.decimal))


def _tally(policy: Policy, table: pd.DataFrame) -> dict[Label, int]:
    return {"amounts": len(table)} if is_free(policy.loss) else table["decision"].value_counts().to_dict()


def _note_streamed(counts: Counter[Label], options: DecideOptions) -> None:
    if options.as_json and options.output != "-":
        show_json({"output": options.output, "rows": counts.total(), "decisions": counts})
    else:
        note(f"Decided: {_in_words(counts)}.")


def _in_words(counts: Mapping[Label, int]) -> str:
    return ", ".join(f"{count} {action}" for action, count in counts.items())


def _write(table: pd.DataFrame, counts: dict[Label, int], options: DecideOptions, style: ReadOptions) -> None:
    if options.output == "-" and options.as_json:
        show_json(table.to_dict("records"))
        return
    if options.output == "-" and sys.stdout.isatty():
        table = table.map(lambda cell: visible(cell) if isinstance(cell, str) else cell).rename(columns=visible)
    with paused() if options.output == "-" else working("Writing"):
        write_parts([table], options.output, style)
    if options.as_json:
        show_json({"output": options.output, "rows": len(table), "decisions": counts})
    elif options.output != "-":
        note(f"Wrote {options.output}: {_in_words(counts)}.")


def decided_sheet(
    model: FittedModel, policy: Policy, options: DecideOptions, sheet: Sheet, part: int = 0, plan: Plan | None = None
) -> pd.DataFrame:
    """The file's own columns, unchanged, and then the decisions. `part` is the sheet's place in a streamed file."""
    x = sheet.features(model.schema)
    _check_scale(model.examples, x)
    if options.class_prior == "estimate":
        class_prior = estimated_class_prior(model, score_rows(model, x)[0])
        note(f"Class prior, {class_prior.source}, with 90% intervals:\n{class_prior.interval().round(3)}")
        policy = replace(policy, class_prior=class_prior)
    data, rng = policy_columns(sheet, policy), np.random.default_rng([options.seed or 0, part])
    beside = pd.DataFrame(data) if data else None
    if options.explore:
        result = explore(model, x, policy, None, beside, rng)
    elif (weights := fitted_column(sheet, model, Role.WEIGHT)) is None or not has_limits(policy):
        result = decide_rows(model, x, policy, data=beside, random_state=rng)
    else:
        counts = read_weights(sheet, weights, pd.Series(True, x.index))
        result = _decide_counted(model, x, policy, np.asarray(counts), beside, rng)
    for name in filter(result.__contains__, ("shadow_price", "capacity_price")):
        _note_prices(result[name])
    result["expected_loss"] = _rounded(result["expected_loss"])
    if model.is_of_feedback:
        added = to_frame(result[[name for name in _OF_FEEDBACK if name in result]])
    elif model.is_of_amount:
        added = _amount_columns(model, x, result)
    else:
        added = to_frame(result)[decision_columns(result.get_index("state"), result.get_index("action"))]
    if plan is not None:
        with quietly():  # the rows' notices were given already
            planned = plan.decide(x, data=beside)
        added.insert(0, "measure", planned["measure"].values)
        added["expected_loss_of_plan"] = _rounded(planned["expected_loss"]).values
    if options.reasons:
        with quietly():  # the rows' notices were given already
            is_priced = policy.novel is None or policy.novel in policy.loss.actions
            explanation = explain(
                model, x, policy, top=options.reasons, decision=result if is_priced else None, data=beside
            )
        reasons = _with_overriding_reason(reasons_in_words(explanation), result, policy, options.explore)
        if model.is_of_feedback:
            reasons.loc[explanation["saving"].isnull().values & (reasons["reason_1"] == ""), "reason_1"] = _NO_RIVAL
        added = added.join(reasons)
    original = sheet.cells.frame
    if clashes := [name for name in original if name in added]:
        notify(f"The input already has the column {listed(clashes)}, which is kept with the prefix 'input_'.")
    original = original.rename(columns={name: f"input_{name}" for name in clashes})
    return pd.concat([original, added.set_axis(original.index)], axis=1)


def _planned_sheet(plan: Plan, policy: Policy, options: DecideOptions, sheet: Sheet, part: int = 0) -> pd.DataFrame:
    """As `decided_sheet`, whose decision is then the one to take if nothing more is measured."""
    with expecting_gaps():
        return decided_sheet(planning_model(plan), policy, options, sheet, part, plan)


def _amount_columns(model: FittedModel, x: pd.DataFrame, result: xr.Dataset) -> pd.DataFrame:
    """The decision, what it is expected to cost, and the amount's median and 90% interval."""
    with quietly():  # the rows' notices were given already
        ends = FittedRegression(model).interval(x, 0.9)
    if "action" in result.dims:
        result = result.sel(action=result["decision"]).drop_vars("action")
    columns = {name: result[name].values for name in ("decision", "expected_loss", "supported") if name in result}
    return pd.DataFrame(columns | {f"predicted_{name}": values.values for name, values in ends.items()}, x.index)


def _with_overriding_reason(reasons: pd.DataFrame, result: xr.Dataset, policy: Policy, explores: bool) -> pd.DataFrame:
    """For a row that a limit, a lot or its novelty kept from its best action, that is the first reason."""
    if is_free(policy.loss) or not (has_limits(policy) or policy.novel is not None or explores):
        return reasons
    expected = pd.DataFrame(result["expected_loss"].to_pandas())
    taken = expected.columns.get_indexer(result["decision"].values)
    is_moved = (taken < 0) | (expected.to_numpy()[np.arange(len(expected)), taken] > expected.min(axis=1).to_numpy())
    if explores:
        first, is_moved = (
            ["drawn at random, to learn"] * len(taken),
            is_moved | expected.isna().to_numpy()[np.arange(len(taken)), taken],
        )
    elif policy.novel is None:
        first = [f"no {'budget' if policy.budget else 'place'} was left for {best}" for best in expected.idxmin(axis=1)]
    else:
        first, is_moved = (
            ["unlike any training case"] * len(taken),
            is_moved & (result["decision"].values == policy.novel),
        )
    return reasons.mask(pd.Series(is_moved, reasons.index), reasons.shift(axis=1).assign(reason_1=first), axis=0)


def _decide_counted(
    model: FittedModel,
    x: pd.DataFrame,
    policy: Policy,
    counts: Vector,
    data: pd.DataFrame | None,
    rng: np.random.Generator,
) -> xr.Dataset:
    """Decide under a capacity where each row stands for several cases.

    The places go to cases. A row has one action, so one whose cases differ gets them only if all its cases fit.
    """
    rule = limits_of(policy)
    assert rule is not None
    if rule.budgets:
        raise ValueError(
            "A budget is spent row by row, and these rows have weights. Give each case a row, or drop that column."
        )
    is_free = ~pd.Index(policy.loss.actions).isin([action for action, _ in rule.limits])
    if (counts % 1).any() or not 0 < counts.sum() <= _MOST_CASES or not is_free.any():
        raise ValueError(
            f"A capacity counts cases, so the weights must be whole numbers, up to {_MOST_CASES:,} in all, and one "
            "action must have no limit. Or give each case a row, and drop the column of weights."
        )
    if rule.batch is not None:  # counted cases are in no order of arrival, so all the batches' places are pooled
        batches = max(int(counts.sum()) // rule.batch, 1)
        policy = replace(
            policy, batch=None, capacity={action: batches * cast(int, limit) for action, limit in rule.limits}
        )
    row = np.repeat(np.arange(len(x)), counts.astype(np.intp))
    cases, beside = x.iloc[row].reset_index(drop=True), None if data is None else data.iloc[row].reset_index(drop=True)
    by_case = decide_rows(model, cases, policy, data=beside, random_state=rng)
    result = decide_rows(model, x, Policy(policy.loss, class_prior=policy.class_prior), data=data)
    given = np.zeros(result["expected_loss"].shape)
    np.add.at(given, (row, result.get_index("action").get_indexer(by_case["decision"].values)), 1)
    fallback = np.where(is_free, result["expected_loss"], np.inf).argmin(axis=1)
    is_whole = (given.max(axis=1) == counts) & (counts > 0)
    action = np.where(is_whole, given.argmax(axis=1), fallback)
    period = np.zeros(len(x))
    if data is not None and (names := period_columns(policy)):
        period = data.groupby(list(names)).ngroup().to_numpy()
    for parted in pd.Series(np.flatnonzero(~is_whole)).groupby(period[~is_whole]).agg(list):
        room = given[parted].sum(axis=0) * ~is_free
        for place in parted:
            if (fitting := np.where(room >= counts[place], given[place], 0)).any():
                action[place] = fitting.argmax()
                room[action[place]] -= counts[place]
    limited = np.flatnonzero(~is_free)
    if (unfilled := given[:, limited].sum() - counts[np.isin(action, limited)].sum()) > 0:
        notify(f"A row's cases all get one action, so {unfilled:,.0f} place(s) stay empty. Split rows to fill them.")
    return result.assign(decision=("obs", result["action"].values[action]), shadow_price=by_case["shadow_price"])


def _rounded(expected: xr.DataArray) -> xr.DataArray:
    """To 13 significant digits, so that a cost of 1 in every state is not written as 0.9999999999999999."""
    size = np.abs(expected.values)
    scale = 10 ** (12 - np.floor(np.log10(size.clip(1e-10, 1e12))))  # beyond these, the power of ten is not exact
    return expected.where((size < 1e-10) | (size > 1e12), np.round(expected.values * scale) / scale)


def _note_prices(price: xr.DataArray) -> None:
    if "action" not in price.dims:
        each = np.atleast_1d(price.max([dim for dim in price.dims if dim != "budget"]))
        note(
            f"One more unit of {'budget' if len(each) == 1 else 'each budget, in order,'} would save up to: "
            f"{', '.join(f'{saving:.4g}' for saving in each)}"
        )
        return
    most = price.max([dim for dim in price.dims if dim != "action"]).to_series()
    note(
        "One more place would save up to: "
        + ", ".join(f"{saving:.4g} for {action!r}" for action, saving in most.items())
    )


def _check_scale(rows: Training, x: pd.DataFrame) -> None:
    """A column in other units, or with another decimal mark, would be decided on without a sound."""
    for column in rows.numeric if len(rows.x) else ():
        name, old = rows.features[column], pd.Series(rows.x[:, column])
        new = x[name].dropna()
        # Even one row shows a mistaken thousands separator, by being far smaller than any training value.
        is_telling = len(new) >= 5 or (len(new) > 0 and 0 < new.min() <= new.max() < old.min() / 10)
        if is_telling and old.nunique() > 1 and not new.between(old.min(), old.max()).mean() > 0.5:
            notify(
                f"Column {name!r} is mostly outside its training range, {old.min():g} to {old.max():g}. "
                "Check its units."
            )
        elif old.nunique() > 5 and (far := (new - old.median()).abs() > 10 * (old.max() - old.min())).any():
            notify(
                f"Row {far.idxmax()}, column {name!r}: {new[far].iloc[0]:g} is far beyond any training value. Check it."
            )
