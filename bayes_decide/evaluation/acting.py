"""What acting on the most promising share of the rows saves."""

import numpy as np
import xarray as xr
from scipy.special import ndtri

from bayes_decide.core.labels import position
from bayes_decide.core.loss import is_free, varies_by_state
from bayes_decide.core.notices import check_fraction
from bayes_decide.core.trials import Trials, check_trials, with_columns
from bayes_decide.core.types import FrameLike, Label, Mask, Table, Vector
from bayes_decide.decision.budget import BudgetLike
from bayes_decide.decision.policy import LossLike, Policy, as_policy, limits_of
from bayes_decide.evaluation.decided import DecidedTrials
from bayes_decide.evaluation.resampling import standard_error
from bayes_decide.evaluation.risk import decided_and_mix
from bayes_decide.evaluation.spending import by_total

_SHARES = np.linspace(0, 1, 41)


def saving_curve(
    trials: Trials,
    loss: LossLike,
    *,
    budget: BudgetLike | None = None,
    default: Label | None = None,
    data: FrameLike | None = None,
    interval: float = 0.9,
) -> xr.Dataset:
    """Estimate the saving at each size of a budget, or else at each share of the rows that are acted on.

    Parameters
    ----------
    trials : Trials
        Left-out or held-out rows, of classes, amounts or feedback.
    loss : Loss or Policy
        The costs. Without a budget, the actions must have names.
    budget : Budget or list of Budget, optional
        By default the policy's. The first one varies, and the other limits stay.
    default : label, optional
        The action that counts as not acting. If none is named, then for feedback it is one whose cost no outcome
        changes, or else the one that costs least at the same outcome; and for other trials, the commonest decision.
    data : DataFrame, optional
        More columns, for costs by row.
    interval : float, default 0.9
        The probability of the interval at each point.

    Returns
    -------
    xarray.Dataset
        With a budget, by `total`: the `saving` over the smallest total and the `gain` over the budget's `own_total`,
        each with twins that end in `_lower` and `_upper`; and the model's own `expected_saving` and `expected_gain`.
        They are sums over the `rows` that share one budget. Under `per`, totals and sums are a mean period's.

        Otherwise, by `share`: the `saving` a row over the default action, with `saving_lower` and `saving_upper`; and
        `saving_by_risk`, from acting first on the rows that would cost most if left alone. `acted` is the share on
        which acting is expected to pay. The curve ends where the rows that support another action do.

    Examples
    --------
    >>> trials = bd.Trials.from_proba([0.1, 0.2, 0.6, 0.9], [0, 0, 1, 1])
    >>> loss = bd.Loss.by_action({"wait": {0: 0, 1: 10}, "fix": {0: 2, 1: 2}})
    >>> bd.saving_curve(trials, loss, default="wait").saving.sel(share=[0.5, 1]).values.tolist()
    [4.0, 3.0]
    """
    check_trials(trials, may_be_amounts=True)
    check_fraction("interval", interval)
    policy = as_policy(loss, budget=budget)
    if (limits := limits_of(policy)) is not None and limits.budgets:
        return by_total(*decided_and_mix(with_columns(trials, data), policy), interval)
    if is_free(policy.loss) or len(policy.loss.actions) < 2:
        raise ValueError("A share of rows to act on needs two or more named actions. List them in the loss.")
    decided = DecidedTrials.of(with_columns(trials, data), Policy(policy.loss, class_prior=policy.class_prior))
    return by_share(
        decided,
        default_action(decided) if default is None else position(default, policy.loss.actions, "action"),
        interval,
    )


def default_action(decided: DecidedTrials) -> int:
    trials, loss = decided.trials, decided.loss
    if trials.log is None:
        return int(np.argmax(decided.counts.sum(axis=0)))
    costs = trials.scores.action_costs(loss).at_outcomes(trials.codes, trials.amount)[:, trials.log.is_seen]
    return int(np.lexsort((costs.mean(axis=(0, 1)), varies_by_state(loss)))[0])


def by_share(decided: DecidedTrials, default: int, interval: float) -> xr.Dataset:
    (costs, is_known), expected, rows = (
        decided.each_action(),
        decided.belief.expected_loss,
        np.arange(len(decided.trials)),
    )
    rivals = np.where(is_known & (np.arange(costs.shape[1]) != default), expected, np.inf)
    action, weight = rivals.argmin(axis=1), decided.trials.row_weight / decided.trials.row_weight.mean()
    is_open = is_known[:, default] & np.isfinite(rivals[rows, action])
    saved = np.where(is_open, costs[:, default] - costs[rows, action], 0) * weight
    reach = float(np.mean(weight * is_open))
    shares, promise = np.unique(_SHARES.clip(max=reach).round(12)), expected[:, default] - rivals[rows, action]

    def terms(priority: Vector) -> Table:
        return saved * _acted(priority, is_open, weight, shares)

    ours = terms(promise)
    saving, errors = ours.mean(axis=1), [standard_error(row, decided.trials.groups) for row in ours]
    width = ndtri((1 + interval) / 2) * np.nan_to_num(errors)
    curves = {"saving": saving, "saving_lower": saving - width, "saving_upper": saving + width}
    curves["saving_by_risk"] = terms(expected[:, default]).mean(axis=1)
    attrs = {"curve": "saving", "interval": interval, "covers": "the sample of rows, at each share by itself"}
    result = xr.Dataset({name: ("share", values) for name, values in curves.items()}, {"share": shares}, attrs)
    return result.assign(acted=np.mean(weight * is_open * (promise > 0)), default=decided.loss.actions[default])


def _acted(priority: Vector, is_open: Mask, weight: Vector, shares: Vector) -> Table:
    """By (share, obs), how much of each row is acted on. Rows of equal priority share their places."""
    rank = np.unique(np.where(is_open, -priority, np.inf), return_inverse=True)[1]
    size = np.bincount(rank, weight) / weight.sum()
    return np.asarray(((shares[:, None] - (size.cumsum() - size)) / size.clip(1e-300)).clip(0, 1)[:, rank])
