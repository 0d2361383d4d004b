"""A regression's actions under a loss, and what they turn out to cost."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import NotSupportedError, check_choice, quietly
from bayes_decide.core.rows import index_of, index_or_range, obs_coords
from bayes_decide.core.types import Array, Label, Labels, TableLike, Vector
from bayes_decide.decision.policy import LossLike, Policy
from bayes_decide.decision.posterior.linear_loss import LinearLoss, has_arrays
from bayes_decide.decision.posterior.samples import LossFunction, best_of_samples
from bayes_decide.fitted.regression import FittedRegression

type RegressionLoss = str | LossFunction
"""Either of the names "squared" and "absolute", a `LinearLoss`, or a function of the state and the action."""


def checked_loss(loss: LossLike | RegressionLoss) -> RegressionLoss:
    """The loss, with "absolute" as the linear loss that it is."""
    if isinstance(loss, str):
        check_choice("loss, if not a function,", loss, ("squared", "absolute"))
        return LinearLoss(1, 1) if loss == "absolute" else loss
    if isinstance(loss, Loss | Policy) or not callable(loss):
        raise TypeError(
            f"A regressor's loss is 'squared', 'absolute', a LinearLoss or a function; got a {type(loss).__name__}."
        )
    if isinstance(loss, LinearLoss) and has_arrays(loss):
        raise ValueError("A LinearLoss with arrays of costs fits one set of rows only. Pass it to decide(X, loss).")
    return loss


def needs_actions(loss: RegressionLoss) -> bool:
    """Whether the best action can only be found among candidates."""
    return not isinstance(loss, str | LinearLoss)


def best_actions(
    model: FittedRegression, X: TableLike, loss: RegressionLoss, actions: Iterable[Label] | None = None
) -> Array:
    """Each row's action of least expected loss: among `actions`, or else the predictive mean or a quantile."""
    loss = checked_loss(loss)
    if actions is not None or needs_actions(loss):
        return best_of_samples(model.predictive(X), loss, actions)["decision"].values
    return model.quantiles(X, np.array([loss.level]))[0] if isinstance(loss, LinearLoss) else model.mean(X)


def held_out_losses(
    model: FittedRegression, X: TableLike, t: Vector, loss: RegressionLoss, actions: Labels | None
) -> Vector:
    """What each row's best action costs, given its true t."""
    chosen = best_actions(model, X, loss, actions)
    if actions is None:
        return _cost(checked_loss(loss), t, chosen)
    # With the truth as the only draw, an action's expected loss is its cost.
    coords = obs_coords(index_or_range(index_of(X), len(t)))
    with quietly():
        costs = best_of_samples(xr.DataArray(t[None], coords, ("draw", "obs")), loss, actions)["expected_loss"]
    return np.asarray(costs.values[np.arange(len(t)), costs.indexes["action"].get_indexer(chosen)])


def loo_losses(model: FittedRegression, loss: RegressionLoss) -> Vector:
    """What each training row's action costs, when it is chosen without that row or its group."""
    loss, rows = _with_exact_action(loss), model.training
    if isinstance(loss, LinearLoss):
        return _cost(loss, rows.x[:, -1], model.curve.left_out_quantile(rows, loss.level, model.rng()))
    return _cost(loss, rows.x[:, -1], model.left_out().mean)


def training_losses(model: FittedRegression, loss: RegressionLoss) -> Vector:
    """What each training row's action costs, when it is chosen by the fit that saw the row."""
    loss, x, t = _with_exact_action(loss), model.training.x[:, :-1], model.training.x[:, -1]
    if isinstance(loss, LinearLoss):
        return _cost(loss, t, model.curve.quantiles(x, np.array([loss.level]), model.rng())[0])
    return _cost(loss, t, model.curve.mean(x))


def shared_loss(
    own: Iterable[RegressionLoss], given: LossLike | RegressionLoss | None, criterion: str
) -> RegressionLoss | None:
    """The one loss under which regressors' risks are compared, or None if their table is to have no risks."""
    if given is not None:
        return checked_loss(given)
    first, *others = map(checked_loss, own)
    is_shared, is_wanted = all(other == first for other in others), criterion.endswith("risk")
    if is_wanted and not is_shared:
        raise ValueError("The regressors have different losses, so their risks would not compare. Give one as loss=.")
    return first if is_shared and (is_wanted or first != "squared") else None


def _with_exact_action(loss: RegressionLoss) -> RegressionLoss:
    if needs_actions(loss):
        raise NotSupportedError("A loss function needs the actions to choose from: use bd.cross_validate(actions=).")
    return checked_loss(loss)


def _cost(loss: RegressionLoss, t: Vector, action: Vector) -> Vector:
    return np.asarray((t - action) ** 2 if isinstance(loss, str) else loss(t, action))
