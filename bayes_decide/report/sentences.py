"""Reasons and the findings of monitoring, in words. They are plain text, which a page or a terminal must escape."""

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.labels import listed, plain
from bayes_decide.fitted.monitoring import NO_ROWS
from bayes_decide.fitted.shifts import Kind
from bayes_decide.report.numbers import Money, amount, percent, span

_MOST_STATES, _MOST_ACTIONS, _MOST_NEW_CATEGORIES = 3, 6, 5


def reasons_in_words(explanation: xr.Dataset) -> pd.DataFrame:
    """From the result of `explain`, the columns `reason_1`, `reason_2` and so on. An empty rank is an empty text."""
    names = [f"reason_{rank}" for rank in explanation["rank"].values]
    return pd.DataFrame(explanation["words"].values, explanation.get_index("obs"), names)


def monitor_findings(result: xr.Dataset, unit: str = "") -> list[str]:
    """From the result of `monitor`: the verdict, each alarm from the largest, and then states, actions and cost."""
    alarming = result.isel(feature=result["alarm"].values)
    alarming = alarming.isel(feature=np.argsort(-np.abs(alarming["shift"].values), kind="stable"))
    columns = [_alarm(alarming.isel(feature=place)) for place in range(alarming.sizes["feature"])]
    if not result.attrs["training_rows"]:
        columns = [_untested(result.isel(feature=place)) for place in range(result.sizes["feature"])]
    outcomes = (
        _states(result)
        if "state" in result.dims
        else _amounts(result)
        if "predicted_now" in result
        else _support(result)
    )
    return list(filter(None, [_verdict(result), *columns, *outcomes, _actions(result), *_costs(result, unit)]))


def _verdict(result: xr.Dataset) -> str:
    if not result.attrs["training_rows"]:
        return NO_ROWS
    rows, alarms, width = result.attrs["rows"], int(result["alarm"].sum()), result.sizes["feature"]
    batch = f"these {rows:,} rows" if rows > 1 else "this one row"
    if result.get("cost_alarm", False):
        columns = f", and {alarms} of {width} columns {'differ' if alarms > 1 else 'differs'} from training" * (
            alarms > 0
        )
        return f"Alarm: {batch} did clearly worse than promised{columns}."
    if not alarms:
        cost = " The cost is not checked." if np.isnan(result.get("promised", np.nan)) else ""
        return f"No alarm: in {batch}, no column differs from training beyond chance and by enough to matter.{cost}"
    return f"Alarm: in {batch}, {alarms} of {width} columns {'differ' if alarms > 1 else 'differs'} from training."


def _alarm(column: xr.Dataset) -> str:
    name, kind, before, now = (column[key].item() for key in ("feature", "kind", "before", "now"))
    if kind == Kind.GAPS:
        return f"Column {name!r} is empty in {percent(now)} of the rows, against {percent(before)} in training."
    if kind == Kind.NEW_CATEGORIES:
        return f"Column {name!r} {_new_categories(column)}."
    if kind == Kind.LOCATION:
        shift = column["shift"].item()
        size = "over 3" if abs(shift) > 3 else f"{abs(shift):.2f}"
        return (
            f"Column {name!r} is {'higher' if shift > 0 else 'lower'} than in training, by {size} standard deviations. "
            f"Its mean went from {_apart(before, now)}."
        )
    return f"In column {name!r}, the {column['measure'].item()} went from {percent(before)} to {percent(now)}."


def _apart(before: float, now: float) -> str:
    """Two numbers, with more digits than usual if it takes them to tell the two apart."""
    if amount(before) != amount(now):
        return span(before, now)
    digits = next((digits for digits in range(4, 16) if f"{before:.{digits}g}" != f"{now:.{digits}g}"), 3)
    return f"{before:,.{digits + 1}g} to {now:,.{digits + 1}g}"


def _new_categories(column: xr.Dataset) -> str:
    names, share = column["new_categories"].item(), percent(column["new_category_rate"].item())
    examples = f"{'such as ' if len(names) > _MOST_NEW_CATEGORIES else ''}{listed(names[:_MOST_NEW_CATEGORIES])}"
    return f"holds {examples}, which training never saw, in {share} of the rows; the model takes those as not measured"


def _untested(column: xr.Dataset) -> str:
    gaps = column["gap_rate_now"].item()
    found = [f"is empty in {percent(gaps)} of the rows"] if gaps else []
    found += [_new_categories(column)] if column["new_category_rate"] else []
    return f"Column {column['feature'].item()!r} {', and '.join(found)}." if found else ""


def _states(result: xr.Dataset) -> list[str]:
    before, now, lower, upper = (result[f"class_prior_{part}"].values for part in ("before", "now", "lower", "upper"))
    if np.isnan(now).any():
        return ["The model cannot score this batch, so its actions are unknown."]
    shown = [before.argmin()] if len(now) == 2 else np.argsort(-np.abs(now - before), kind="stable")[:_MOST_STATES]
    is_labeled, level = "risk" in result, f"{100 * result.attrs['interval']:g}%"
    shares = [
        f"{plain(result['state'].values[state])!r} is about {percent(now[state])} "
        f"({level} interval {percent(lower[state])} to {percent(upper[state])}), "
        f"against {percent(before[state])} expected"
        for state in shown
    ]
    found = [f"{'By the outcomes' if is_labeled else 'Estimated from the columns'}, the share of {'; '.join(shares)}."]
    if result["explained_by_mix"]:
        found.append(
            "That change in the mix of states would explain every alarm, with each state looking as it did. If it is "
            "real, decide with the new class prior."
        )
    elif result["alarm"].any() and not is_labeled:
        found.append("No change in the mix of states explains the alarms, so that estimate may be far off.")
    return found


def _amounts(result: xr.Dataset) -> list[str]:
    if np.isnan(result["predicted_now"]):
        return ["The model cannot score this batch, so its actions are unknown."]
    found = [_mean_of("predicted amount", result, "predicted")]
    if "below_interval" in result:
        below, above, level = result["below_interval"], result["above_interval"], result.attrs["interval"]
        found.append(
            f"{percent(below)} of the amounts fell below their {100 * level:g}% interval and {percent(above)} above, "
            f"where {percent((1 - level) / 2)} of each were expected."
        )
    return found


def _support(result: xr.Dataset) -> list[str]:
    before, now = (result[f"unsupported_{when}"].to_series() for when in ("before", "now"))
    if now.hasnans:
        return ["The model cannot score this batch, so its actions are unknown."]
    return [
        f"No training case like {percent(share)} of these rows ever got {action!r} (was {percent(before[action])})."
        for action, share in now[now > 0.01].items()
    ]


def _mean_of(noun: str, result: xr.Dataset, name: str) -> str:
    before, now = (result[f"{name}_{when}"].item() for when in ("before", "now"))
    return (
        "" if np.isnan(now) else f"The mean {noun} is {amount(now)}{f' (was {amount(before)})' * (before == before)}."
    )


def _actions(result: xr.Dataset) -> str:
    if "action" not in result.dims:
        return _mean_of("action", result, "mean_action")
    before, now = result["action_share_before"].values, result["action_share_now"].values
    shown = np.sort(np.argsort(-np.abs(now - np.nan_to_num(before)), kind="stable")[:_MOST_ACTIONS])
    shares = [
        f"{plain(action)!r} {percent(new)}" + ("" if np.isnan(old) else f" (was {percent(old)})")
        for action, old, new in zip(result["action"].values[shown], before[shown], now[shown], strict=True)
    ]
    others = f", and {len(now) - len(shown)} others" if len(shown) < len(now) else ""
    return "" if np.isnan(now).any() else f"The decisions: {', '.join(shares)}{others}."


def _costs(result: xr.Dataset, unit: str) -> list[str]:
    """As gains, if the promise was one."""
    if "risk" not in result:
        return []
    promised, level = result["promised"].item(), f"{100 * result.attrs['interval']:g}% range"
    money = Money(unit, shows_gains=bool((result["risk"] if np.isnan(promised) else promised) < 0))
    logged = (
        [f"The actions that were really taken gave {money.outcome(result['logged_risk'])} a case."]
        if "logged_risk" in result
        else []
    )
    met = f"The policy {'would have given' if logged else 'gave'} {money.outcome(result['risk'])} a case"
    if np.isnan(promised):
        return [*logged, f"{met} ({level} {money.span(*money.ends(result))})."]
    excess, lower, upper = (result[f"excess_risk{end}"].item() for end in ("", "_lower", "_upper"))
    verdict = (
        "it could still be luck" if lower > 0 else "better than promised" if upper < 0 else "small enough to be luck"
    )
    verdict = "worse than promised" if result["cost_alarm"] else verdict
    ends = (lower, upper) if excess >= 0 else (-upper, -lower)
    how = f"{money.amount(abs(excess))} {'worse' if excess >= 0 else 'better'} ({level} {money.span(*ends)})"
    return [*logged, f"{met}, against {money.outcome(promised)} promised. That is {how}: {verdict}."]
