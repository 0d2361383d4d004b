"""Decisions from draws of the state, and a loss that is a function of them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.draws import Drawn, Draws, broadcast, draw_dims, in_order_of, without_draws
from bayes_decide.core.labels import ByLabel, as_labels, label_array, listed
from bayes_decide.core.notices import check_choice, check_fraction, notify
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import as_frame
from bayes_decide.core.types import Array, ColumnLike, Frame, Label, Labels, Mask, Table, TableLike, Vector
from bayes_decide.decision.budget import BudgetLike, as_budgets
from bayes_decide.decision.posterior.choice import DrawBelief
from bayes_decide.decision.posterior.continuous import best_action
from bayes_decide.decision.posterior.linear_loss import LinearLoss, best_quantity, has_arrays, matched
from bayes_decide.decision.posterior.losses import ActionLosses
from bayes_decide.decision.posterior.region import Region

_SHORTEST_GRID = 11
_FEW_DRAWS, _FEW_CASES = 100, 20
_AVERAGED = "The loss function gave no draws for any action. Return the cost in each draw, and not their mean."
_BY_NAME = (
    "A DataFrame of samples is read as (draw, obs), with a decision for each column. If its columns are variables that "
    "the loss takes by name, pass frame.rename_axis('draw').to_xarray()."
)
_MOST_REMEMBERED = 30_000_000
"""Up to this many losses are kept between the two passes over the actions. More are computed twice."""

type LossFunction = Callable[[Any, Any], ArrayLike]
"""The cost of an action in each draw of the state. The user's function chooses the types of its two arguments."""


class Row(dict[Label, Any]):
    """A frame's row, read by key or as attributes. A Series would change the types, and has its own `size`."""

    def __init__(self, cells: Mapping[Label, Any]) -> None:
        super().__init__(cells)
        vars(self).update({name: cell for name, cell in cells.items() if isinstance(name, str)})


@dataclass(frozen=True, eq=False)
class Candidates:
    labels: Labels
    arguments: Sequence[object]
    """What the function is given for each."""
    frame: pd.DataFrame | None = None

    @classmethod
    def read(cls, actions: Iterable[Label] | Frame) -> Self:
        if isinstance(actions, list) and actions and all(isinstance(action, Mapping) for action in actions):
            actions = pd.DataFrame(actions)
        if getattr(actions, "ndim", 1) == 2 and not hasattr(actions, "columns"):
            raise TypeError("Give actions of several parts as a frame, with a named column for each part.")
        if hasattr(actions, "columns"):
            frame = as_frame(actions)
            if not frame.index.is_unique:
                raise ValueError("The index of actions labels them, and it has repeats. Use .reset_index(drop=True).")
            result = cls(as_labels(frame.index, "action"), list(map(Row, frame.to_dict("records"))), frame)
        else:
            # The items of a DataArray are DataArrays, which cannot be labels.
            labels = as_labels(np.asarray(actions) if hasattr(actions, "dims") else actions, "action")
            result = cls(labels, labels)
        if not result.labels:
            raise ValueError("actions is empty. Give at least one.")
        return result

    def described(self, result: xr.Dataset) -> xr.Dataset:
        """The result with the frame's columns as coordinates, and a notice if a grid seems too short."""
        chosen = result.get_index("action").isin(result["decision"].values.ravel())
        if self.frame is None:
            _warn_at_an_end(label_array(self.labels), chosen, "action")
            return result
        for name, column in self.frame.items():
            _warn_at_an_end(column.to_numpy(), chosen, f"action's {name}")
        columns = {name: column for name, column in self.frame.items() if name not in {*result.variables, *result.dims}}
        return result.assign_coords({name: ("action", column.to_numpy()) for name, column in columns.items()})


def _warn_at_an_end(grid: Array, chosen: Mask, noun: str) -> None:
    if grid.dtype.kind not in "if" or len(np.unique(grid)) < _SHORTEST_GRID:
        return
    # An end at zero is taken to be a natural limit, such as ordering nothing.
    if stuck := [end for end in (grid.min(), grid.max()) if end and end in grid[chosen]]:
        notify(f"The best {noun} is {listed(stuck)}, an end of the grid. A wider grid may hold a better one.")


@shows_progress("Deciding")
def decide_samples(
    samples: xr.DataArray | xr.Dataset | xr.DataTree | TableLike,
    loss: str | LossFunction = "squared",
    *,
    actions: Iterable[Label] | Frame | None = None,
    bounds: ByLabel[tuple[float, float]] | None = None,
    budget: BudgetLike | None = None,
    interval: float | None = 0.9,
    tail: float | None = None,
    weights: ColumnLike | str | None = None,
) -> xr.Dataset:
    """Choose the action of least expected loss, from draws of the state and a loss that is a function of them.

    Parameters
    ----------
    samples : DataArray, Dataset, a trace's group, DataFrame or array_like
        Draws of the state, such as a posterior predictive, or of several variables, such as `trace.posterior`.
        `chain` and `draw` (or the `sample` of `az.extract`) are averaged over. A DataArray's other dimensions are
        kept; of a Dataset's, those that the loss has. An array or a DataFrame is by (draw) or by (draw, obs), and a
        notice says if its shape looks more like (chain, draw).
    loss : {"squared", "absolute"}, LinearLoss or callable, default "squared"
        The cost of an action in a state. A function is called as `loss(draws, action)`, with the DataArray or Dataset
        of all draws and one action, and gives the cost in each draw. A Dataset needs a function.
    actions : iterable or DataFrame, optional
        The actions to choose from: a grid of numbers, or any labels that the function understands. A frame has a row
        for each, whose cells the function reads as `action["price"]` or `action.price`. A function needs actions or
        bounds. Without them the other losses give their exact optimum.
    bounds : mapping, optional
        In place of `actions`, the least and the most of each of up to 50 quantities, as in `{"price": (5, 20)}`. The
        function's `action` then maps each name to a number.
    budget : Budget or list of Budget, optional
        With `bounds`, limits on formulas in the quantities, as in `bd.Budget("tv + radio", total=100)`.
    interval : float or None, default 0.9
        The probability of an equal-tailed interval on each action's loss. None leaves it out.
    tail : float, optional
        Minimize the mean of this worst share of the draws (CVaR), in place of the mean of all. It needs `actions`
        or `bounds`.
    weights : DataArray, array_like or str, optional
        Each draw's relative weight, or the name of the Dataset's variable that holds them.

    Returns
    -------
    Dataset
        With `actions`, the result of `decide_draws`. A frame's index labels the actions and its columns become
        coordinates, so `result.sel(action=result.decision)` shows the chosen row. A function that averages over
        the draws itself gives only `decision` and `expected_loss`.

        With `bounds`: the `decision` by `quantity`, and `decision_se`, how far other draws would move it. Its
        `expected_loss`, `expected_loss_se`, `loss_lower`, `loss_upper` and any `tail_loss` are on draws that did not
        choose it. `converged` says whether the search ended well, and `shadow_price` what one more unit of a budget
        would save.

        With neither: the `decision`, its `expected_loss`, the interval of its loss from `loss_lower` to `loss_upper`,
        and the `value_of_perfect_information`, by the dimensions that were kept.

    See Also
    --------
    decide_draws : The same from losses that are already computed.

    Notes
    -----
    The exact optimum is the mean for "squared", the median for "absolute", and the quantile at `level` for a
    `LinearLoss`. A quantile is not interpolated: it is the lowest draw with at least that share of the draws at
    or below it.

    Among `actions` a tie goes to the first. With more than ten numbers, a notice says if the best is an end of
    the grid other than zero, as a wider grid may hold a better one.

    Losses are computed one action at a time, so memory does not grow with the actions. The function may be called
    twice for each, and should give the same costs both times.

    References
    ----------
    Berger, J. O. (1985). Statistical Decision Theory and Bayesian Analysis, 2nd edition, chapter 4. Springer.

    Examples
    --------
    >>> demand = [12, 15, 17, 18, 20, 21, 24, 26, 30, 37]
    >>> float(bd.decide_samples(demand).decision)
    22.0
    >>> float(bd.decide_samples(demand, bd.LinearLoss(under=3, over=1)).decision)
    26.0

    Each item costs 2 and sells for 5, and they come in tens:

    >>> def net_cost(state, action):
    ...     return 2 * action - 5 * np.minimum(state, action)
    >>> result = bd.decide_samples(demand, net_cost, actions=[10, 20, 30])
    >>> int(result.decision), result.expected_loss.values.round(1).tolist()
    (20, [-30.0, -51.0, -46.5])

    With several variables, and a price to choose as well:

    >>> rng = np.random.default_rng(0)
    >>> draws = xr.Dataset({"base": ("draw", rng.normal(100, 10, 4000)), "slope": ("draw", rng.normal(10, 1, 4000))})
    >>> def net_cost(draws, action):
    ...     sold = (draws["base"] - draws["slope"] * action.price).clip(0, action.stock)
    ...     return 2 * action.stock - action.price * sold
    >>> plans = pd.DataFrame({"price": [4, 6, 8], "stock": [60, 40, 20]})
    >>> result = bd.decide_samples(draws, net_cost, actions=plans)
    >>> result.sel(action=result.decision).price.item()
    6
    """
    state = _read_samples(samples)
    if isinstance(weights, str):
        if not isinstance(state, xr.Dataset) or weights not in state:
            raise ValueError(f"The samples have no variable {weights!r}. Pass the weights themselves.")
        weights = state[weights]
    if bounds is not None:
        if actions is not None or isinstance(loss, str | LinearLoss):
            raise ValueError("bounds= takes the place of actions=, and needs a function loss(draws, action).")
        return _continuous(state, loss, Region.read(bounds, as_budgets(budget)), weights, tail, interval)
    if budget is not None:
        raise ValueError("budget= limits the quantities in bounds=. Give those, or list only the actions within it.")
    if actions is None:
        if tail is not None:
            raise ValueError("tail= needs the actions to choose from, as in actions=np.linspace(0, 100, 201).")
        return _exact_optimum(state, _read_loss(loss, state), weights, interval)
    candidates = Candidates.read(actions)
    try:
        losses = _losses(state, _read_loss(loss, state), candidates, weights)
    except (KeyError, AttributeError) as error:
        if isinstance(samples, pd.DataFrame):
            error.add_note(_BY_NAME)
        raise
    if isinstance(state, xr.Dataset):
        losses.check_several_draws()
    if not losses.are_by_draw:
        if tail is not None or weights is not None:
            raise ValueError(_AVERAGED)
        return candidates.described(DrawBelief(losses, compares=False).decide())
    return candidates.described(DrawBelief(losses, tail).decide(interval=interval))


def _continuous(
    state: Drawn, loss: LossFunction, region: Region, weights: Any, tail: float | None, interval: float | None
) -> xr.Dataset:
    def at(point: Vector) -> Candidates:
        action = dict(zip(region.names, point.tolist(), strict=True))
        return Candidates((str(action),), [Row(action)])

    layout, shared = Draws.of(state, "the samples"), _read_only(state)
    # A DataArray's other dimensions are kept unless the loss has summed over them, which a Dataset's rules allow.
    judged: LossFunction = loss
    if isinstance(state, xr.DataArray) and state.ndim > len(layout.dims):
        state, judged = state.to_dataset(name="state"), lambda draws, action: loss(draws["state"], action)
    frame = _losses(state, judged, at((region.low + region.high) / 2), weights)
    frame.check_several_draws()
    if not frame.are_by_draw:
        raise ValueError(_AVERAGED)
    if frame.cases.size > 1:
        raise ValueError(
            f"The loss varies by {listed(frame.cases.dims)}, and bounds= chooses one action. Sum the loss over those, "
            "or decide for each in turn."
        )

    def checked(point: Vector) -> Vector:
        return _losses(state, judged, at(point), weights).of(0)[:, 0]

    def costs(point: Vector) -> Vector:
        """The checks take far longer than most functions, so they are made only where something is amiss."""
        with np.errstate(all="ignore"), contextlib.suppress(ValueError, ArithmeticError):
            for nearby in (point, point + 1e-9 * (region.low + region.high - 2 * point)):  # past log(0) at a bound
                found: Any = loss(shared, at(nearby).arguments[0])
                if getattr(found, "dims", None) == layout.dims and np.isfinite(found.values).all():
                    return np.asarray(found.values, dtype=np.float64).ravel()[layout.order]
                if np.isfinite(np.asarray(found)).all():
                    return checked(nearby)
        return checked(point)

    return best_action(region, costs, frame, tail, interval)


def best_of_samples(samples: xr.DataArray, loss: str | LossFunction, actions: Iterable[Label] | None) -> xr.Dataset:
    """Only `decision` and `expected_loss`, which for many rows take a fraction of the time."""
    if actions is None:
        return decide_samples(samples, loss, interval=None)[["decision", "expected_loss"]]
    state, candidates = _read_samples(samples), Candidates.read(actions)
    losses = _losses(state, _read_loss(loss, state), candidates, None, remember=False)
    return candidates.described(DrawBelief(losses, compares=False).decide())


def _read_samples(samples: Any) -> Drawn:
    """A Dataset as it is. Anything else as a DataArray of finite floats."""
    if isinstance(samples, xr.DataTree):
        if not samples.data_vars:
            raise TypeError(f"Choose one of the groups {listed(samples.children)}, as in trace.posterior.")
        samples = samples.to_dataset()
    if isinstance(samples, xr.Dataset):
        # Narrow or unsigned counts would wrap around in arithmetic. They stay integers, as they may index.
        narrow = (name for name, part in samples.items() if part.dtype.kind in "iu" and part.dtype != np.int64)
        return samples.assign({name: samples[name].variable.astype(np.int64) for name in narrow})
    if isinstance(samples, pd.DataFrame):
        if isinstance(samples.columns, pd.RangeIndex):
            _warn_if_sideways(samples.shape)
        samples = xr.DataArray(
            samples.to_numpy(), {"obs": samples.columns.to_flat_index().rename("obs")}, ("draw", "obs")
        )
    if not isinstance(samples, xr.DataArray):
        if np.ndim(samples) not in (1, 2):
            raise ValueError(
                "An array of samples is by (draw) or (draw, obs). Label any other as a DataArray, and several "
                "variables as a Dataset."
            )
        samples = xr.DataArray(np.asarray(samples), dims=("draw", "obs")[: np.ndim(samples)])
        _warn_if_sideways(samples.shape)
    if draw_dims(samples) == ("chain",):
        notify(
            f"The samples have the dimensions {listed(samples.dims)}, so each decision rests on one value from each "
            f"of {samples.sizes['chain']} chain(s). Name the dimension of the draws 'draw'."
        )
    state: xr.DataArray = samples.astype(np.float64)
    if not state.size or not np.isfinite(state.values).all():
        raise ValueError("The samples are empty, or hold NaN or infinite values. Drop those draws or rows.")
    return state


def _warn_if_sideways(shape: tuple[int, ...]) -> None:
    """Few rows and many unnamed columns are more likely (chain, draw) or (obs, draw) than (draw, obs)."""
    if len(shape) == 2 and 0 < shape[0] < _FEW_DRAWS and shape[1] > max(shape[0], _FEW_CASES):
        notify(
            f"The samples have the shape {shape}, which is read as (draw, obs): {shape[1]:,} decisions from "
            f"{shape[0]} draw(s) each. If it is (chain, draw), pass np.ravel(samples), and if (obs, draw), its "
            "transpose. A DataArray with named dimensions leaves no doubt."
        )


def _read_loss(loss: str | LossFunction, state: Drawn) -> LossFunction:
    if isinstance(state, xr.Dataset) and isinstance(loss, str | LinearLoss):
        raise TypeError(
            f"This loss is of one variable. Choose one of {listed(state.data_vars)}, as in "
            "trace.posterior_predictive['demand'], or give a function of the Dataset and the action."
        )
    if not isinstance(loss, str):
        return loss
    check_choice("loss, if not a function,", loss, ("squared", "absolute"))
    return _squared if loss == "squared" else LinearLoss(1, 1)


def _squared(state: Any, action: Any) -> Any:
    return (state - action) ** 2


def _exact_optimum(state: Drawn, loss: LossFunction, weights: Any, interval: float | None) -> xr.Dataset:
    """The mean or a quantile, with the figures that need no list of actions."""
    if isinstance(state, xr.Dataset) or not (isinstance(loss, LinearLoss) or loss is _squared):
        raise ValueError("A loss function needs the actions to choose from, as in actions=np.linspace(0, 100, 201).")
    draws = Draws.of(state, "the samples")
    loss, flat = matched(loss, state, draws) if isinstance(loss, LinearLoss) else (loss, draws.paired(state, ""))
    frame = ActionLosses(draws, draws.weights(weights), ("best",), without_draws(flat), lambda _: flat.values)
    table = frame.of(0)

    def by_case(rate: float | xr.DataArray) -> Table:
        return broadcast(xr.DataArray(rate), flat.sizes).reshape(table.shape)

    decision: Vector
    if not isinstance(loss, LinearLoss):
        decision = table.mean(axis=0) if weights is None else frame.mean(table)
    elif has_arrays(loss):
        decision = best_quantity(table, by_case(loss.under), by_case(loss.over), frame.weight)
    else:
        decision = frame.quantiles(table, [loss.level])[0]
    costs = by_case(xr.DataArray(loss(flat, frame.labeled(decision))))
    figures = {"decision": decision, "expected_loss": frame.mean(costs)}
    figures["value_of_perfect_information"] = figures["expected_loss"]  # a known state costs nothing
    attrs = {}
    if interval is not None:
        check_fraction("interval", interval)
        lower, upper = frame.quantiles(costs, interval_levels(interval))
        figures |= {"loss_lower": lower, "loss_upper": upper}
        attrs = {"interval": interval, "covers": f"{100 * interval:g}% intervals over the draws of the decision's loss"}
    return xr.Dataset({name: frame.labeled(values) for name, values in figures.items()}, attrs=attrs)


def _losses(
    state: Drawn, loss: LossFunction, candidates: Candidates, weights: Any, remember: bool = True
) -> ActionLosses:
    """The losses that a function gives. Its answer for the first action that has draws shows their dimensions."""
    draws = layout = Draws.of(state, "the samples")
    if isinstance(loss, LinearLoss) and isinstance(state, xr.DataArray) and has_arrays(loss):
        loss, state = matched(loss, state, draws)
        layout = Draws.of(state, "the samples")

    def answer(place: int) -> xr.DataArray:
        return _costs(state, layout, loss, candidates.arguments[place], candidates.labels[place])

    shown = next((costs for costs in map(answer, range(len(candidates.labels))) if draw_dims(costs)), None)
    if isinstance(state, xr.DataArray):
        cases = without_draws((answer(0) if shown is None else shown).broadcast_like(state))
    elif shown is None:
        raise ValueError(_AVERAGED)
    else:
        cases = without_draws(shown)
    sizes = dict(zip(layout.dims, layout.shape, strict=True)) | dict(cases.sizes)

    def compute(place: int) -> Array:
        name = f"the loss of action {candidates.labels[place]!r}"
        costs = in_order_of(cases, answer(place), name)
        if extra := set(costs.dims) - set(sizes):
            raise ValueError(f"Only {name} varies by {listed(extra)}. Give every action's loss the same dimensions.")
        return broadcast(costs, sizes).reshape(len(layout), -1)[layout.order]

    if remember and len(draws) * cases.size * len(candidates.labels) <= _MOST_REMEMBERED:
        compute = functools.cache(compute)
    return ActionLosses(draws, draws.weights(weights), candidates.labels, cases, compute, shown is not None)


def _costs(state: Drawn, draws: Draws, loss: LossFunction, action: object, label: Label) -> xr.DataArray:
    """The user's function's answer for one action, with the state's own draws in their order, or with none."""
    # If the function uses labeled costs of its own, xarray's default inner join would silently drop unmatched rows.
    with xr.set_options(arithmetic_join="exact"):  # type: ignore[no-untyped-call]
        costs = _called(loss, state, action)
    name = f"the loss of action {label!r}"
    if isinstance(costs, xr.Dataset):
        raise TypeError(f"The loss function gave a Dataset. Return one array, made from {listed(costs.data_vars)}.")
    if isinstance(state, xr.DataArray):
        if isinstance(costs, xr.DataArray):
            return costs.broadcast_like(state) if draw_dims(costs) else costs
        spread = state.copy(data=np.broadcast_to(costs, state.shape))
        has_draws = not set(draws.dims).isdisjoint(state.dims[state.ndim - np.ndim(costs) :])
        return spread if has_draws else without_draws(spread)
    if not isinstance(costs, xr.DataArray):
        if np.shape(costs) not in ((), draws.shape):
            raise ValueError(
                f"The shape of {name} is {np.shape(costs)}, where the draws have {draws.shape}. Return a DataArray, "
                "whose dimensions have names: xr.where, for one, keeps them and np.where does not."
            )
        return xr.DataArray(costs, dims=draws.dims[: np.ndim(costs)])
    if (own := draw_dims(costs)) and (set(own) != set(draws.dims) or not _same_draws(costs, state, own)):
        raise ValueError(f"The draws of {name} are not those of the samples. Give one cost for each of their draws.")
    return costs


def _called(loss: LossFunction, state: Drawn, action: object) -> Any:
    """The draws are the user's, and the next action's. A function that writes to them fails, and then gets a copy."""
    with contextlib.suppress(ValueError):
        return loss(_read_only(state), action)
    return loss(state.copy(deep=True), action)


def _read_only(state: Drawn) -> Drawn:
    """`broadcast_to` gives a view that cannot be written to, and leaves the flags of the user's array alone."""
    if isinstance(state, xr.DataArray):
        return state.copy(deep=False, data=np.broadcast_to(state.data, state.shape))
    return state.copy(data={name: np.broadcast_to(part.data, part.shape) for name, part in state.items()})


def _same_draws(costs: xr.DataArray, state: Drawn, dims: Iterable[Label]) -> bool:
    return all(
        costs.sizes[dim] == state.sizes[dim]
        and (dim not in costs.indexes or costs.indexes[dim].equals(state.get_index(dim)))
        for dim in dims
    )
