"""A fitted model in the forms that ArviZ and PyMC work on."""

import math
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayes_decide.core.class_prior import draw_class_priors
from bayes_decide.core.labels import label_array, position
from bayes_decide.core.notices import NotSupportedError, check_count
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Label
from bayes_decide.fitted.arviz_groups import (
    as_group,
    by_feature,
    by_state,
    shuffled_draws,
    tree_of_available,
    warn_if_weighted,
)
from bayes_decide.fitted.criteria import Fitted
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.fitted.simulation import (
    drawing_density,
    paired_class_priors,
    random_draws,
    replicates,
    unlabeled_replicates,
    unlabeled_rows,
)
from bayes_decide.models.contract import Density
from bayes_decide.models.inference.builder import open_model
from bayes_decide.models.inference.class_prior_model import declare_class_prior
from bayes_decide.models.pymc.latent import dealt_to_states
from bayes_decide.models.queries import sampling, shape
from bayes_decide.models.queries.posterior import (
    declare,
    posterior_draws,
    sample_stats,
    sampler_statistics,
    shares_parameters,
)
from bayes_decide.tables.training import Training

if TYPE_CHECKING:
    import pymc as pm

_MOST_AVERAGED = 2000


def pymc_model(model: Fitted, state: Label | None) -> "pm.Model":
    """A new model of the training rows and the class prior, or of one state's rows alone."""
    code = None if state is None else position(state, model.rows.states, "state")
    with open_model(model.rows.states) as declared:
        if isinstance(model, FittedRegression):
            model.curve.declare(model.rows)
        else:
            is_latent = model.rows.unlabeled is not None and model.family.sums_out_states
            rows = model.rows if is_latent else model.training
            declare(model.density, rows, None if shares_parameters(model.density) else code)
            if state is None and not is_latent and shape.class_prior(model.density) is None:
                declare_class_prior(model.class_prior_option, model.rows.all_counts)
    return declared


def posterior_tree(model: Fitted) -> xr.DataTree:
    """The draws of the parameters, and of the class prior if it is uncertain, with any sampler statistics."""
    if isinstance(model, FittedRegression):
        return xr.DataTree.from_dict({"posterior": as_group(model.curve.posterior(model.rows))})
    if model.is_of_feedback:
        return xr.DataTree.from_dict({"posterior": as_group(_mean_outcomes(model))})
    rows, prior = model.rows, model.class_prior
    posterior = posterior_draws(drawing_density(model), rows)
    if len(rows.states) == 1:
        posterior = posterior.isel(state=0, missing_dims="ignore")
    else:
        if prior.uncertain:
            sizes = posterior.sizes.get("chain", 4), posterior.sizes.get("draw", 500)
            if (shares := paired_class_priors(model, prior)) is None:
                shares = draw_class_priors(prior, math.prod(sizes), model.rng()) if sizes != (1, 1) else prior.overall
            posterior["class_prior"] = ("chain", "draw", "state"), shares.reshape(*sizes, -1)
        posterior = posterior.assign_coords(state=label_array(rows.states))
    groups = {
        "posterior": posterior.assign_attrs(method=model.method),
        "sample_stats": sample_stats(model.density),
    }
    return xr.DataTree.from_dict({name: as_group(group) for name, group in groups.items() if group.data_vars})


def _mean_outcomes(model: FittedModel) -> xr.Dataset:
    """Draws of each action's mean outcome, over a sample of the training rows on which every action is supported."""
    density, x = model.feedback, model.examples.x
    x = x[np.random.default_rng(0).permutation(len(x))[:_MOST_AVERAGED]]
    is_shown = density.has_outcomes & (supported := density.belief(x).supported).any(axis=0)
    if not (is_shared := supported[:, is_shown].all(axis=1)).any():
        raise NotSupportedError("No row supports every action, so their mean outcomes do not compare.", "Use decide.")
    draws = density.mean_draws(x[is_shared]).mean(axis=1)[None, :, is_shown]
    coords = {"action": label_array(density.actions)[is_shown], "state": label_array(model.states)}
    means = xr.DataArray(draws, coords, ("chain", "draw", "action", "state"))
    return xr.Dataset({"probability": means} if len(model.states) > 1 else {"mean": means.isel(state=0, drop=True)})


@shows_progress("Simulating")
def predictive_tree(model: FittedModel, draws: int, prior: bool, rng: np.random.Generator) -> xr.DataTree:
    """The training rows beside `draws` simulated copies from the posterior, and with `prior` from the prior too."""
    if model.has_no_labels:
        return _unlabeled_tree(model, draws, rng)
    rows = model.training
    warn_if_weighted(rows)
    densities = {"posterior_predictive": drawing_density(model)} | (
        {"prior_predictive": sampling.before_data(model.density, rows)} if prior else {}
    )
    return xr.DataTree.from_dict(_checks(densities, rows, draws, rng))


def run_tree(model: FittedModel) -> xr.DataTree:
    """The draws and all of the sampler's statistics, which show how a run went and take no simulation."""
    density = shape.as_sampled(drawing_density(model))
    return tree_of_available(
        {
            "posterior": lambda: by_state(posterior_draws(density, model.rows), model.rows, None),
            "sample_stats": lambda: sampler_statistics(density, None),
        }
    )


def _unlabeled_tree(model: FittedModel, count: int, rng: np.random.Generator) -> xr.DataTree:
    check_count("draws", count)
    rows = unlabeled_rows(model)
    copies = unlabeled_replicates(model, rows, shuffled_draws(model.draws, count, rng).tolist(), rng)
    groups = {"observed_data": rows.x, "posterior_predictive": copies[None]}
    return xr.DataTree.from_dict({name: by_feature(of, rows).drop_vars("true_state") for name, of in groups.items()})


@shows_progress("Simulating")
def prior_tree(model: FittedModel, draws: int, rng: np.random.Generator) -> xr.DataTree:
    """The prior's draws, and the training rows beside `draws` copies from it. The posterior is not touched."""
    rows = dealt_to_states(model.rows) if model.family.sums_out_states else model.training
    density = sampling.before_data(model.density, rows)
    prior = as_group(by_state(posterior_draws(density, rows), rows, None))
    return xr.DataTree.from_dict({"prior": prior, **_checks({"prior_predictive": density}, rows, draws, rng)})


def _checks(
    densities: dict[str, Density], rows: Training, count: int, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The rows as `observed_data`, and under each density's name `count` data sets from draws taken at random."""
    check_count("draws", count)
    groups = {"observed_data": by_feature(rows.x, rows)}
    for name, density in densities.items():
        groups[name] = by_feature(replicates(density, rows, random_draws(density, count, rng), rng)[None], rows)
    return groups
