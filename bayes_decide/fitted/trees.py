"""A fit as the DataTrees that ArviZ reads."""

import numpy as np
import xarray as xr

from bayes_decide.core.class_prior import draw_class_priors
from bayes_decide.core.labels import label_array
from bayes_decide.core.types import Floats
from bayes_decide.data.training import Training
from bayes_decide.families.contract import Density
from bayes_decide.fitted.model import Fit


def posterior_tree(fit: Fit) -> xr.DataTree:
    rows, prior = fit.rows, fit.class_prior
    posterior = fit.density.posterior(rows)
    if len(rows.states) == 1:
        posterior = posterior.isel(state=0, missing_dims="ignore")
    else:
        if prior.uncertain:
            shape = posterior.sizes.get("chain", 4), posterior.sizes.get("draw", 500)
            shares = draw_class_priors(prior, shape[0] * shape[1], fit.rng(None)) if shape != (1, 1) else prior.overall
            posterior["class_prior"] = ("chain", "draw", "state"), shares.reshape(*shape, -1)
        posterior = posterior.assign_coords(state=label_array(rows.states))
    groups = {
        "posterior": posterior.assign_attrs(method=fit.density.method),
        "sample_stats": fit.density.sample_stats(),
    }
    return xr.DataTree.from_dict({name: numbered(group) for name, group in groups.items() if group.data_vars})


def predictive_tree(fit: Fit, draws: int, prior: bool, rng: np.random.Generator) -> xr.DataTree:
    rows = fit.training
    densities = {"posterior_predictive": fit.density} | (
        {"prior_predictive": fit.density.before_data(rows)} if prior else {}
    )
    groups = {name: _by_feature(_replicates(density, rows, draws, rng), rows) for name, density in densities.items()}
    return xr.DataTree.from_dict({"observed_data": _by_feature(rows.x, rows), **groups})


def _replicates(density: Density, rows: Training, draws: int, rng: np.random.Generator) -> Floats:
    """Data sets like the training rows, with the same states and the same gaps, by (chain, draw, obs, feature)."""
    replicates = np.empty((draws, *rows.x.shape))
    chosen = np.resize(rng.permutation(density.draws), draws).tolist() if density.draws else [None] * draws
    for replicate, draw in zip(replicates, chosen, strict=True):
        for state, count in enumerate(np.bincount(rows.state).tolist()):
            replicate[rows.state == state] = density.sample(state, count, rng, draw)
    return np.where(np.isnan(rows.x), np.nan, replicates)[None]


def _by_feature(x: Floats, rows: Training) -> xr.Dataset:
    dims = ("chain", "draw", "obs")[4 - x.ndim :]
    variables = {str(name).replace("/", "_"): (dims, x[..., column]) for column, name in enumerate(rows.features)}
    coords = {"obs": np.arange(len(rows.x)), "true_state": ("obs", label_array(rows.states)[rows.state])}
    return numbered(xr.Dataset(variables, coords))


def numbered(group: xr.Dataset) -> xr.Dataset:
    return group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in ("chain", "draw") if dim in group.dims})
