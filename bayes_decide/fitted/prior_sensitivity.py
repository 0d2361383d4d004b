"""Which decisions depend on the prior of the parameters, by power-scaling it."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.psis import reliable_k
from bayes_decide.core.types import FrameLike, TableLike
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.decide import decide_on
from bayes_decide.decision.policy import Policy, check_takes_class_prior
from bayes_decide.fitted.decisions import novel_scores
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.new_rows import warn_if_costs_are_rescaled
from bayes_decide.fitted.scores import score_rows, under
from bayes_decide.models.queries.posterior import PowerScaled, power_scaled

_FEW_DRAWS = 100


def prior_sensitivity(
    model: FittedModel,
    X: TableLike,
    policy: Policy,
    powers: Iterable[float],
    var_names: str | Iterable[str] | None,
    data: FrameLike | None,
) -> xr.Dataset:
    """Each row's decision under each power of the prior, beside the fit's own, which is that of the power 1."""
    if model.rows.unlabeled is not None and not model.sampled:
        raise NotSupportedError(
            "Another prior would share the unlabeled rows among the states in another way, which only EM can find.",
            "Refit with that prior, or without those rows.",
        )
    others = _other_powers(powers)
    chosen = None if var_names is None else [var_names] if isinstance(var_names, str) else list(var_names)
    scores, x = score_rows(model, X, policy.class_prior, data, check_noise=True)
    warn_if_costs_are_rescaled(model, policy.loss, data)
    scaled = power_scaled(under(model, policy.class_prior).density, model.rows, x, others, chosen)
    if model.sampled:
        _warn_if_unreliable(scaled, others, model.draws)
    check_takes_class_prior(policy)
    scores = novel_scores(scores, model, policy, x)
    tables = [scores, *(replace(scores, log_likelihood=table) for table in scaled.log_likelihood)]
    beliefs = [ClassBelief(table, policy.loss) for table in tables]
    decided = [decide_on(belief, policy)[["decision", "expected_loss", "probability"]] for belief in beliefs]
    result = xr.concat(decided, pd.Index([1.0, *others], name="power"))
    # A novel row has the same action at every power, so its place among the actions makes no difference.
    taken = [(np.arange(len(x)), result.get_index("action").get_indexer(row)) for row in result["decision"].values]
    regrets = [belief.regret[taken[0]] - belief.regret[best] for belief, best in zip(beliefs, taken, strict=True)]
    return result.assign(
        changes=(result["decision"] != result["decision"].sel(power=1, drop=True)).any("power"),
        regret=("obs", np.max(regrets, axis=0)),
        pareto_k=("power", np.append(0 if model.sampled else np.nan, scaled.pareto_k)),
    ).sortby("power")


def _other_powers(powers: Iterable[float]) -> list[float]:
    """The distinct powers other than 1, in rising order."""
    given = list(powers) if isinstance(powers, Iterable) else [powers]
    if not all(isinstance(power, Real) and 0 < float(power) < np.inf for power in given) or set(given) <= {1}:
        raise ValueError(f"powers must be numbers above zero, and not only 1, as in (0.5, 2); got {powers!r}.")
    return sorted(set(map(float, given)) - {1})


def _warn_if_unreliable(scaled: PowerScaled, powers: list[float], draws: int) -> None:
    """Give a notice of the powers at which a few draws have most of the weight, or k is unknown."""
    limit = reliable_k(draws)
    doubts = [
        f"{power:g} (Pareto k {k:.2f}, {effective:.0f} effective draws)"
        for power, k, effective in zip(powers, scaled.pareto_k, scaled.effective_draws, strict=True)
        if not k <= limit or effective < _FEW_DRAWS
    ]
    if doubts:
        notify(
            f"The importance weights are unreliable at the power {' and '.join(doubts)}, so the prior may matter more "
            f"than is shown. They need k up to {limit:.2g} and {_FEW_DRAWS} effective draws. Use powers= nearer 1, "
            "scale fewer priors with var_names=, or sample more draws."
        )
