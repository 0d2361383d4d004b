"""What it would cost to have stated a cost wrongly."""

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import bayes_action
from bayes_decide.core.loss import Loss
from bayes_decide.core.trials import Trials


def cost_sensitivity(trials: Trials, loss: Loss, most: int = 6) -> pd.DataFrame:
    """For the costs that weigh most, halved and doubled: the share of decisions changed, and the regret."""
    probability, costs = trials.scores.probability(), trials.scores.costs(loss).mean(axis=0)
    action, weight = bayes_action(probability, costs), trials.row_weight / trials.row_weight.sum()
    exposure = np.einsum(
        "n,ns,na,nsa->sa",
        weight,
        probability,
        np.eye(len(loss.actions))[action],
        np.broadcast_to(np.abs(costs), (len(action), *costs.shape[1:])),
        optimize=len(costs) > 1,
    )
    cells = [
        cell for cell in np.argsort(-exposure, axis=None, kind="stable") if costs.reshape(len(costs), -1)[:, cell].any()
    ]
    lines, rows = [], np.arange(len(action)) % len(costs)
    for state, own in zip(*np.unravel_index(np.array(cells[:most], dtype=np.intp), exposure.shape), strict=True):
        line = {"action": loss.actions[own], "state": trials.states[state]}
        for name, factor in (("half", 0.5), ("double", 2)):
            other = costs.copy()
            other[:, state, own] *= factor
            better = bayes_action(probability, other)
            regret = (probability * (other[rows, :, action] - other[rows, :, better])).sum(axis=1)
            line |= {f"changed_{name}": weight @ (better != action), f"regret_{name}": weight @ regret}
        lines.append(line)
    return pd.DataFrame(lines)
