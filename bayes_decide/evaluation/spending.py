"""What a policy saves at each size of its budget."""

import contextlib
from typing import cast

import numpy as np
import xarray as xr
from scipy.special import ndtri

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.loss import is_free
from bayes_decide.core.notices import quietly
from bayes_decide.core.types import Table, Vector
from bayes_decide.decision.budget import Budget, UnmetBudgetError, uses_of
from bayes_decide.decision.capacity import CapacityRule, batches_of, stated_batch
from bayes_decide.decision.policy import Policy, as_policy, limits_of
from bayes_decide.evaluation.decided import DecidedTrials
from bayes_decide.evaluation.mix import mix_weights
from bayes_decide.evaluation.resampling import standard_error

_POINTS = 9
_NEAR_OWN = (0.5, 1, 1.1, 1.5, 2)


def by_total(decided: DecidedTrials, mix: ClassPrior | None, interval: float) -> xr.Dataset:
    """The first budget goes from nothing to what would be used without it. Periods' totals move in proportion."""
    trials, policy, scores = decided.trials, decided.policy, decided.scores
    rule = cast(CapacityRule, limits_of(policy))
    (first, *others), batches = rule.budgets, stated_batch(rule) or batches_of(rule, scores)
    size, own = np.mean([batch.size for batch in batches]), np.mean([batch.totals[0] for batch in batches])
    weight = trials.row_weight if mix is None else mix_weights(mix, trials.codes, trials.row_weight)
    weight = weight / weight.mean()
    size = size * np.mean(weight > 0) if rule.batch is None else size
    unlimited = DecidedTrials.of(trials, Policy(policy.loss, class_prior=policy.class_prior)).chances
    uses = uses_of([first], unlimited if is_free(policy.loss) else policy.loss.actions, scores.index, scores.data)[0]
    wanted = size * np.mean(weight * (uses[:, 0] if is_free(policy.loss) else np.vecdot(uses, unlimited)))
    near = own * np.array([factor for factor in _NEAR_OWN if factor <= 1.1 or own * factor < 1.2 * wanted])
    found: dict[float, tuple[Vector, Vector]] = {}
    for total in np.union1d(np.linspace(0, 1.1 * wanted if wanted > 0 else own, _POINTS), near).tolist():
        totals = (
            {period: amount * total / own for period, amount in first.total.items()}
            if isinstance(first.total, dict) and own
            else total
        )
        with contextlib.suppress(UnmetBudgetError), quietly():
            budgets = [Budget(first.uses, totals), *others]
            each = DecidedTrials.of(trials, as_policy(policy, budget=budgets))
            found[total] = size * weight * each.losses, size * weight * each.expected_losses
    losses, expected = (np.array(tables) for tables in zip(*found.values(), strict=True))
    result, place = xr.Dataset(coords={"total": list(found)}), list(found).index(own)

    def add(name: str, start: int) -> None:
        terms: Table = losses[start] - losses
        reach = ndtri((1 + interval) / 2) * np.nan_to_num([standard_error(row, trials.groups) for row in terms])
        for end, shift in (("", 0), ("_lower", -reach), ("_upper", reach)):
            result[name + end] = "total", terms.mean(axis=1) + shift
        result[f"expected_{name}"] = "total", (expected[start] - expected).mean(axis=1)

    add("saving", 0)
    add("gain", place)
    attrs = {"curve": "budget", "interval": interval, "covers": "the sample of rows, at each total by itself"}
    return result.assign(own_total=own, rows=size).assign_attrs(attrs)
