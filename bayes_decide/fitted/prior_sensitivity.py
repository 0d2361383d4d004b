"""Which decisions depend on the prior of the parameters, by power-scaling it."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.power_scaling import other_powers, warn_if_unreliable
from bayes_decide.core.types import FrameLike, TableLike
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.decide import decide_on
from bayes_decide.decision.policy import Policy, check_takes_class_prior
from bayes_decide.fitted.decisions import novel_scores
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.new_rows import warn_if_costs_are_rescaled
from bayes_decide.fitted.scores import score_rows, under
from bayes_decide.fitted.simulation import drawing_density
from bayes_decide.models.queries.posterior import power_scaled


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
    others = other_powers(powers)
    scores, x = score_rows(model, X, policy.class_prior, data, check_noise=True)
    warn_if_costs_are_rescaled(model, policy.loss, data)
    scaled = power_scaled(under(model, policy.class_prior).density, model.rows, x, others, var_names)
    if model.refuted_approximation:
        drawing_density(model)  # for its notice
    if model.sampled:
        warn_if_unreliable(others, scaled.pareto_k, scaled.effective_draws, model.draws)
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
