"""What learning some parameters, or the result of a study, would be worth to a decision."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayes_decide.core.draws import Draws, by_draw, draw_dims, in_order_of, without_draws
from bayes_decide.core.labels import listed, suggestion
from bayes_decide.core.notices import notify
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import as_frame
from bayes_decide.core.types import Array, ColumnLike, Table, TableLike, Vector
from bayes_decide.decision.posterior.choice import DrawBelief
from bayes_decide.decision.posterior.losses import EACH, ActionLosses, LossesLike
from bayes_decide.decision.posterior.smoother import Smoother, originals

_MOST_QUANTITIES = 1000
_MOST_LEVELS = 50

type AboutLike = xr.DataArray | xr.Dataset | xr.DataTree | pd.Series | TableLike
"""Anything with values in each draw."""
_FEWEST_DRAWS = 50
_FEW_EFFECTIVE = 100

type StudyFigure = float | xr.DataArray | Sequence[float] | Mapping[Any, float] | Callable[[Any], Any]
"""One number for all studies, one for each, or a function of their labels."""


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Variables by (draw, ...), and the entries of them that are valued apart."""

    variables: dict[str, xr.DataArray]
    entries: xr.DataArray
    """Has the dimensions that are valued apart, and their labels. Its values mean nothing."""
    ranks: bool
    """Whether each variable is an entry of its own, along the dimension `parameter`."""

    @classmethod
    def read(cls, about: AboutLike, draws: Draws, by: Hashable | list[Hashable] | None, cases: xr.DataArray) -> Self:
        variables = {name: draws.paired(values, f"`{name}`") for name, values in _variables(about).items()}
        dims = {dim for variable in variables.values() for dim in variable.dims[1:]}
        apart = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
        if unknown := [dim for dim in apart if dim not in {*dims, EACH}]:
            raise ValueError(
                f"by= names {listed(unknown)}, but beside its draws `about` has the dimensions {listed(dims)}. "
                f"Name one of those, or 'parameter' to value each alone.{suggestion(unknown[0], {*dims, EACH})}"
            )
        entries = xr.DataArray(0)
        for name, variable in variables.items():
            others = [dim for dim in variable.dims[1:] if dim not in apart]
            for template in (cases, entries):
                variable = in_order_of(template.isel(dict.fromkeys(others, 0), missing_dims="ignore"), variable, name)
            variables[name] = variable
            entries = entries.broadcast_like(without_draws(variable).isel(dict.fromkeys(others, 0), drop=True))
        if ranks := EACH in apart and EACH not in dims:
            variables = dict(part for name, variable in variables.items() for part in _scalars(name, variable, apart))
            entries = entries.expand_dims({EACH: list(variables)})
        return cls(variables, entries, ranks)

    def table(self, entry: int) -> Table:
        """One entry's quantities by (draw, quantity), without those that are the same in every draw."""
        place = dict(zip(self.entries.dims, map(int, np.unravel_index(entry, self.entries.shape)), strict=True))
        names = [list(self.variables)[place[EACH]]] if self.ranks else self.variables
        parts = [_numbers(self.variables[name].isel(place, missing_dims="ignore").values, name) for name in names]
        table = np.column_stack(parts)
        table = table[:, np.ptp(table, axis=0) > 0]
        if table.shape[1] > _MOST_QUANTITIES:
            raise ValueError(
                f"`about` holds {table.shape[1]:,} numbers in each draw, and at most {_MOST_QUANTITIES:,} can be "
                "learned together. Choose some variables, or summarize them."
            )
        return table


def _variables(about: Any) -> dict[str, Any]:
    if isinstance(about, xr.DataTree):
        if not about.data_vars:
            raise TypeError(f"Choose one of the groups {listed(about.children)}, as in trace.posterior.")
        about = about.to_dataset()
    if isinstance(about, xr.Dataset):
        about = {name: variable for name, variable in about.items() if draw_dims(variable)}
    elif isinstance(about, str | list) and _are_names(about):
        raise TypeError("`about` takes the draws themselves, and not their names: pass trace.posterior.dataset[names].")
    elif hasattr(about, "columns"):
        about = dict(by_draw(as_frame(about)).items())
    elif not isinstance(about, Mapping):
        about = {getattr(about, "name", None) or "about": about}
    if not about:
        raise ValueError("`about` has no variable with draws. Give at least one, by (chain, draw).")
    return {str(name): values for name, values in about.items()}


def _are_names(about: str | list[object]) -> bool:
    """Text by draw repeats itself, and the names of variables do not."""
    return isinstance(about, str) or (all(isinstance(item, str) for item in about) and len(set(about)) == len(about))


def _scalars(name: str, variable: xr.DataArray, apart: list[Hashable]) -> list[tuple[str, xr.DataArray]]:
    """Each element of a variable, named as in ArviZ's summary."""
    dims = [dim for dim in variable.dims[1:] if dim not in apart]
    parts = []
    for place in np.ndindex(*(variable.sizes[dim] for dim in dims)):
        labels = ", ".join(str(variable.get_index(dim)[at]) for dim, at in zip(dims, place, strict=True))
        parts.append((f"{name}[{labels}]" if dims else name, variable.isel(dict(zip(dims, place, strict=True)))))
    return parts


def _numbers(values: Array, name: str) -> Table:
    """Values by (draw, ...) as columns of floats. Text becomes a flag for each of its values."""
    columns = pd.DataFrame(values.reshape(len(values), -1)).infer_objects()
    if (gaps := columns.isna() | columns.isin([np.inf, -np.inf])).any(axis=None):
        raise ValueError(
            f"`{name}` is NaN or infinite in {gaps.any(axis=1).sum():,} of {len(columns):,} draws. Give it a value in "
            "each; a study's count is safer than its ratio or its logarithm."
        )
    text = columns.select_dtypes(exclude=["number", "bool"])
    if text.size and text.nunique().max() > _MOST_LEVELS:
        raise ValueError(f"`{name}` is not numeric, and has over {_MOST_LEVELS} values. Give it as numbers.")
    return np.asarray(pd.get_dummies(columns, columns=text.columns).to_numpy(np.float64))


@shows_progress("Valuing information")
def value_of_information(
    losses: LossesLike,
    about: AboutLike,
    *,
    by: Hashable | list[Hashable] | None = None,
    weights: ColumnLike | None = None,
    population: StudyFigure | None = None,
    cost: StudyFigure | None = None,
) -> xr.Dataset:
    """Estimate the loss that would be saved by learning something before deciding (EVPPI and EVSI).

    Parameters
    ----------
    losses : DataArray, mapping, Dataset or DataFrame
        Each action's loss in each draw, as for `decide_draws`. Other dimensions are kept.
    about : Dataset, DataArray, mapping, DataFrame or array_like
        What would be learned, in the same draws. Parameters give the value of knowing them all exactly (EVPPI). A
        study's summary, simulated once from each draw, gives the value of that study (EVSI). It may hold text.
    by : str or list of str, optional
        Dimensions of `about` whose entries are valued apart, such as the sizes of a study. "parameter" values each
        number in `about` alone, and ranks them from the most valuable. By default all are learned together.
    weights : DataArray or array_like, optional
        Each draw's relative weight, as from importance sampling.
    population : float, DataArray, mapping, list or callable, optional
        How many times the decision will be made once the result is in. The default is 1, for losses that are totals.
    cost : float, DataArray, mapping, list or callable, optional
        What the study costs in all, in the units of the loss. This and `population` may have a value for each entry
        of `by`, or be a function of its labels, as in `lambda size: 5000 + 20 * size`.

    Returns
    -------
    Dataset
        With these variables, by the dimensions of `by` and those that the losses keep:

        - `value`: the expected loss saved, for one decision. It is never below zero, or above `perfect`.
        - `value_se`: its standard error.
        - `perfect`: the value of knowing everything (EVPI).

        A `population` or a `cost` adds:

        - `net_gain`, `net_gain_se`: population × value − cost.
        - `best`: the entry of `by` with the greatest net gain, if `by` is one dimension.
        - `worthwhile`: whether any has a net gain above zero.

    See Also
    --------
    decide_draws : The decision with what is known now.
    plot_value_of_information : Draw the values.

    Notes
    -----
    Each action's loss, less that of today's decision, is regressed on `about`. The regression has smooth terms,
    products of them, and boosted trees for what those leave. It chooses an action for each draw that it was not
    fitted on, in five folds, and the value is what those choices really save, so something irrelevant is worth
    nothing. They fall short of the best choices by about as much as the regression flatters the draws that it has seen.
    Where the effect is beyond doubt, the value is therefore halfway between the two. Nothing is random.

    The standard error allows for autocorrelation, for weights, for the noise of the regression, and for effects too
    weak to be found. It cannot allow for a strong effect that the regression misses, such as a rough function of many
    parameters, and the value is then too low. Give a study's sufficient summary, and not its raw rows.

    The decision minimizes expected loss. Time grows with the number of actions times that of the kept cases.

    References
    ----------
    Strong, M., Oakley, J. E. and Brennan, A. (2014). Estimating multiparameter partial expected value of perfect
    information from a probabilistic sensitivity analysis sample. Medical Decision Making, 34(3), 311–326.

    Strong, M., Oakley, J. E., Brennan, A. and Breeze, P. (2015). Estimating the expected value of sample information
    using the probabilistic sensitivity analysis sample. Medical Decision Making, 35(5), 570–583.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> draws = pd.DataFrame({"effect": rng.normal(1, 1, 20_000), "harm": rng.normal(0, 2, 20_000)})
    >>> losses = {"treat": draws.harm - draws.effect, "wait": 0}
    >>> bd.value_of_information(losses, draws, by="parameter").value.to_series().round(1).to_dict()
    {'harm': 0.4, 'effect': 0.1}

    A trial measures the harm with a noise of 8 in each patient. How many should it have?

    >>> size = xr.DataArray([10, 100, 1000], {"size": [10, 100, 1000]})
    >>> result = xr.DataArray(rng.normal(draws.harm, 8 / np.sqrt(size.values[:, None])), size.coords, ("size", "draw"))
    >>> study = bd.value_of_information(losses, result, by="size", population=50_000, cost=lambda size: 10 * size)
    >>> study.best.item(), study.worthwhile.item()
    (100, True)
    """
    table = ActionLosses.read(losses, weights)
    if len(table.draws) < _FEWEST_DRAWS:
        raise ValueError(f"A regression needs {_FEWEST_DRAWS} draws, and there are {len(table.draws)}. Take thousands.")
    knowledge = Knowledge.read(about, table.draws, by, table.cases)
    result = _values(table, knowledge)
    if population is not None or cost is not None:
        studies = [dim for dim in knowledge.entries.dims if dim not in table.cases.dims]
        result = _with_net_gain(result, studies, population, cost)
    if not knowledge.ranks:
        return result
    overall = result["value"].mean([dim for dim in result["value"].dims if dim != EACH])
    return result.isel({EACH: np.argsort(-overall.values, kind="stable")})


def _values(losses: ActionLosses, knowledge: Knowledge) -> xr.Dataset:
    """The value of each entry of the knowledge, in each case that it bears on."""
    leader = DrawBelief(losses, compares=False).leader
    extra = np.stack([(costs - leader.costs).T for costs in losses], axis=-1)  # by (case, draw, action)
    numbered = [part.copy(data=np.arange(part.size).reshape(part.shape)) for part in (knowledge.entries, losses.cases)]
    entry, case = xr.broadcast(*numbered)
    figures = np.zeros((3, *entry.shape))
    for number in range(knowledge.entries.size):
        x = knowledge.table(number)
        smoother = Smoother(x, losses.weight, originals(np.column_stack([x, extra[0]]))) if x.size else None
        for at in np.argwhere(entry.values == number):
            figures[:, *at] = _value(losses, extra[case.values[*at]], smoother)
    if (fewest := figures[2].min()) < _FEW_EFFECTIVE:
        notify(
            f"The draws are worth only {fewest:.0f} independent ones, so the values may be far too low and their "
            "errors are rough. Sample for longer, and check that the chains agree."
        )
    perfect = losses.labeled(np.maximum(-extra.min(axis=2) @ losses.weight, 0))
    value, value_se = (entry.copy(data=figure) for figure in figures[:2])
    return xr.Dataset({"value": value, "value_se": value_se, "perfect": perfect})


def _value(losses: ActionLosses, extra: Table, smoother: Smoother | None) -> tuple[float, float, float]:
    """The value in one case, its error, and the effective draws. `extra` is the loss beyond today's decision's."""
    extra = extra[:, (losses.weight @ (extra < 0)) > 0]  # no knowledge can favor an action that never beats today's
    if not extra.size or smoother is None:
        return 0.0, 0.0, np.inf
    gap, (gap_se, effective) = losses.mean(extra), losses.error(extra).at_most(smoother.most_effective)
    fits = [smoother.fit(column, count) for column, count in zip(extra.T, effective, strict=True)]
    saving = _savings(extra, np.column_stack([fit.held_out for fit in fits]))
    value = losses.weight @ saving
    # A regression falls short of the truth by about as much as it flatters the draws that it has seen.
    shortfall = losses.weight @ _savings(extra, np.column_stack([fit.seen for fit in fits])) - value
    # So half the difference is given back, but not for an effect that may be chance, where there is no truth to reach.
    clear = _savings(extra, np.column_stack([fit.seen if fit.is_clear else fit.held_out for fit in fits]))
    value += max(float(losses.weight @ clear - value), 0) / 2
    unfound = max(
        (_weak_effect(gap[at], gap_se[at]) for at, fit in enumerate(fits) if np.ptp(fit.held_out) < 8 * gap_se[at]),
        default=0.0,
    )
    one_draw = np.sqrt(np.mean(extra[extra < 0] ** 2)) / effective.min()  # for changes of action too rare to be drawn
    sampling = losses.error(saving[:, None]).at_most(smoother.most_effective).se[0]
    error = np.linalg.norm([sampling, max(shortfall, 0), unfound, one_draw])
    return max(float(value), 0.0), float(error), float(effective.min())


def _savings(extra: Table, estimate: Table) -> Vector:
    """What each draw saves by taking the action that is estimated to be best, if any beats today's."""
    rows, chosen = np.arange(len(extra)), estimate.argmin(axis=1)
    return np.where(estimate[rows, chosen] < 0, -extra[rows, chosen], 0.0)


def _weak_effect(gap: float, gap_se: float) -> float:
    """The value of a normal effect that is just too weak to be found, by the unit normal loss integral."""
    spread = 2 * gap_se
    return float(spread * stats.norm.pdf(gap / spread) - gap * stats.norm.sf(gap / spread))


def _with_net_gain(
    result: xr.Dataset, studies: list[Hashable], population: StudyFigure | None, cost: StudyFigure | None
) -> xr.Dataset:
    people = _by_study(result, studies, 1 if population is None else population, "population")
    gain = result["value"] * people - _by_study(result, studies, 0 if cost is None else cost, "cost")
    result = result.assign(net_gain=gain, net_gain_se=result["value_se"] * people, worthwhile=(gain > 0).any(studies))
    if len(studies) == 1:
        labels, places = gain.get_index(studies[0]), gain.reduce(np.argmax, str(studies[0]))
        result["best"] = places.copy(data=labels.to_numpy()[places.values.ravel()].reshape(places.shape))
        at_the_end = labels.dtype.kind in "iuf" and ((result["best"] == labels.max()) & result["worthwhile"]).any()
        if at_the_end and len(labels) > 2:
            notify(f"The best {studies[0]} is {labels.max():g}, the largest that was tried. A larger may gain more.")
    return result


def _by_study(result: xr.Dataset, studies: list[Hashable], given: StudyFigure, name: str) -> xr.DataArray:
    if isinstance(given, Mapping | pd.Series) and len(studies) == 1:
        given = xr.DataArray(list(dict(given).values()), {studies[0]: list(dict(given))}, studies)
    if callable(given) or isinstance(given, Mapping) or (not isinstance(given, xr.DataArray) and np.ndim(given)):
        if len(studies) != 1:
            raise ValueError(f"{name} differs between studies, so name their one dimension, as in by='size'.")
        if callable(given) and studies[0] not in result.coords:
            raise ValueError(f"{name} is a function of the labels of {studies[0]!r}, which has none. Give it labels.")
        labels = result.get_index(studies[0]).tolist()
        given = xr.DataArray(list(map(given, labels)) if callable(given) else given, dims=studies)
    array = xr.DataArray(given).astype(np.float64)
    if unknown := set(array.dims) - set(result["value"].dims):
        raise ValueError(f"{name} varies by {listed(unknown)}, but the values do not. Name that dimension in by=.")
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError(f"{name} must be finite, and zero or more.")
    return in_order_of(result, array, name)
