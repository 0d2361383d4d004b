"""Whether a decision from a trace depends on the prior, by power-scaling it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.power_scaling import check_chosen, other_powers, power_weights, warn_if_unreliable
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Frame, Label
from bayes_decide.decision.posterior.choice import decide_draws
from bayes_decide.decision.posterior.losses import LossesLike
from bayes_decide.decision.posterior.samples import LossFunction, decide_samples


@shows_progress("Deciding")
def prior_sensitivity(
    losses: LossesLike | LossFunction,
    trace: xr.DataTree,
    *,
    actions: Iterable[Label] | Frame | None = None,
    powers: Iterable[float] = (0.5, 2),
    var_names: str | Iterable[str] | None = None,
    tail: float | None = None,
) -> xr.Dataset:
    """Find whether a decision from a posterior would change under a weaker or a stronger prior.

    Parameters
    ----------
    losses : DataArray, mapping, Dataset, DataFrame or callable
        What `decide_draws` takes, from the trace's own draws. Or a function `loss(draws, action)` of its posterior,
        as for `decide_samples`.
    trace : DataTree
        It needs the group `log_prior`, which `pm.stats.compute_log_prior(trace)` adds.
    actions : iterable or DataFrame, optional
        The actions to choose from, if `losses` is a function.
    powers : iterable of float, default (0.5, 2)
        The powers to raise the prior density to. For a normal prior these multiply the variance by 2 and by 0.5.
    var_names : str or iterable of str, optional
        The variables whose priors are scaled. By default all. In a hierarchy, name the top level.
    tail : float, optional
        As in `decide_draws`.

    Returns
    -------
    Dataset
        By `power`, which includes 1: the `decision`, each action's `expected_loss` and `probability_best`, and the
        `pareto_k` of the weights. `changes` says whether any power has another decision, and `regret` is the most
        loss that keeping the present one would add.

    See Also
    --------
    BayesClassifier.prior_sensitivity : The same for each row of a table.

    References
    ----------
    Kallioinen, N., Paananen, T., Bürkner, P.-C. and Vehtari, A. (2024). Detecting and diagnosing prior and likelihood
    sensitivity with power-scaling. Statistics and Computing, 34, 57.

    Examples
    --------
    A standard normal prior and one reading of 2 leave an effect of about 1. Acting pays only above 1.2:

    >>> effect = xr.DataArray(np.random.default_rng(0).normal(1, 0.5**0.5, (4, 1000)), dims=("chain", "draw"))
    >>> trace = xr.DataTree.from_dict({"log_prior": xr.Dataset({"effect": -(effect**2) / 2})})
    >>> bd.prior_sensitivity({"wait": 0, "act": 1.2 - effect}, trace).decision.values.tolist()
    ['act', 'wait', 'wait']
    """
    if not isinstance(trace, xr.DataTree) or "log_prior" not in trace.children:
        raise ValueError(
            "The second argument must be a trace with the group 'log_prior'. Add it with "
            "pm.stats.compute_log_prior(trace, model=model), or in Bambi with model.compute_log_prior(trace)."
        )
    if callable(losses) == (actions is None):
        raise ValueError("A loss function needs actions=, and losses that are already computed take none.")
    others, group = other_powers(powers), trace["log_prior"].to_dataset()
    chosen = check_chosen(var_names, list(map(str, group.data_vars)))
    parts = (group[name].sum(set(group[name].dims) - {"chain", "draw"}, skipna=False) for name in chosen)
    log_prior = sum(parts, xr.DataArray(0.0)).transpose("chain", "draw")
    if not np.isfinite(log_prior).all():
        raise ValueError("The log prior is not finite at some draws. Leave those variables out with var_names=.")
    scaled = [power_weights(log_prior.values.reshape(-1, 1), power) for power in others]
    weights = [log_prior.copy(data=np.exp(logs).reshape(log_prior.shape)) for logs, _ in scaled]
    pareto_k = np.ravel([k for _, k in scaled])
    warn_if_unreliable(others, pareto_k, np.array([1 / (part**2).sum() for part in weights]), log_prior.size)

    def decided(weight: xr.DataArray | None) -> xr.Dataset:
        if callable(losses):
            return decide_samples(trace["posterior"], losses, actions=actions, interval=None, tail=tail, weights=weight)
        return decide_draws(losses, interval=None, tail=tail, weights=weight)

    actions = actions if actions is None or hasattr(actions, "__len__") else list(actions)
    judged = "expected_loss" if tail is None else "tail_loss"
    results = [decided(weight) for weight in (None, *weights)]
    kept = [
        name for name in dict.fromkeys(["decision", "expected_loss", judged, "probability_best"]) if name in results[0]
    ]
    result = xr.concat([part[kept] for part in results], pd.Index([1.0, *others], name="power"))
    own = results[0]["decision"]
    extra = result[judged].where(result["action"] == own).max("action") - result[judged].min("action")
    return result.assign(
        changes=(result["decision"] != own).any("power"),
        regret=extra.max("power"),
        pareto_k=("power", np.append(0, pareto_k)),
    ).sortby("power")
