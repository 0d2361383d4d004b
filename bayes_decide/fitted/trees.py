"""A fitted model in the forms that ArviZ and PyMC work on."""

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayes_decide.core.class_prior import draw_class_priors
from bayes_decide.core.labels import label_array, position
from bayes_decide.core.options import check_count
from bayes_decide.core.types import Floats, Label
from bayes_decide.data.training import Training
from bayes_decide.families.contract import Density
from bayes_decide.families.queries import sampling
from bayes_decide.families.queries.posterior import declare, posterior_draws, sample_stats, shares_parameters
from bayes_decide.families.queries.scoring import draw_count
from bayes_decide.fitted.criteria import Fitted
from bayes_decide.fitted.draws import drawing_density, paired_class_priors
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.inference.builder import open_model
from bayes_decide.inference.class_prior_model import declare_class_prior

if TYPE_CHECKING:
    import pymc as pm

_UNFIT = re.compile(r"[/\x00\ud800-\udfff]|^\.{0,2}$")
"""What a DataTree or HDF5 would read as a path, and the characters that HDF5 cannot hold."""


def pymc_model(model: Fitted, state: Label | None) -> "pm.Model":
    """A new model of the training rows and the class prior, or of one state's rows alone."""
    code = None if state is None else position(state, model.rows.states, "state")
    with open_model(model.rows.states) as declared:
        if isinstance(model, FittedRegression):
            model.curve.declare(model.rows)
        else:
            declare(model.density, model.training, None if shares_parameters(model.density) else code)
            if state is None:
                declare_class_prior(model.class_prior_option, model.rows.all_counts)
    return declared


def posterior_tree(model: Fitted) -> xr.DataTree:
    """The draws of the parameters, and of the class prior if it is uncertain, with any sampler statistics."""
    if isinstance(model, FittedRegression):
        return xr.DataTree.from_dict({"posterior": _as_group(model.curve.posterior(model.rows))})
    rows, prior = model.rows, model.class_prior
    posterior = posterior_draws(drawing_density(model), rows)
    if len(rows.states) == 1:
        posterior = posterior.isel(state=0, missing_dims="ignore")
    else:
        if prior.uncertain:
            shape = posterior.sizes.get("chain", 4), posterior.sizes.get("draw", 500)
            if (shares := paired_class_priors(model, prior)) is None:
                shares = draw_class_priors(prior, math.prod(shape), model.rng()) if shape != (1, 1) else prior.overall
            posterior["class_prior"] = ("chain", "draw", "state"), shares.reshape(*shape, -1)
        posterior = posterior.assign_coords(state=label_array(rows.states))
    groups = {
        "posterior": posterior.assign_attrs(method=model.method),
        "sample_stats": sample_stats(model.density),
    }
    return xr.DataTree.from_dict({name: _as_group(group) for name, group in groups.items() if group.data_vars})


def predictive_tree(model: FittedModel, draws: int, prior: bool, rng: np.random.Generator) -> xr.DataTree:
    """The training rows beside `draws` simulated copies from the posterior, and with `prior` from the prior too."""
    check_count("draws", draws)
    rows = model.training
    densities = {"posterior_predictive": drawing_density(model)} | (
        {"prior_predictive": sampling.before_data(model.density, rows)} if prior else {}
    )
    groups = {name: _by_feature(_replicates(density, rows, draws, rng), rows) for name, density in densities.items()}
    return xr.DataTree.from_dict({"observed_data": _by_feature(rows.x, rows), **groups})


def _replicates(density: Density, rows: Training, draws: int, rng: np.random.Generator) -> Floats:
    """Data sets like the training rows, with the same states and the same gaps, by (chain, draw, obs, feature)."""
    replicates = np.empty((draws, *rows.x.shape))
    available = draw_count(density)
    chosen = np.resize(rng.permutation(available), draws).tolist() if available else [None] * draws
    for replicate, draw in zip(replicates, chosen, strict=True):
        for state in np.unique(rows.state).tolist():
            chosen_rows = rows.state == state
            replicate[chosen_rows] = sampling.sample_like(density, rows.x[chosen_rows], state, rng, draw)
    return np.where(np.isnan(rows.x), np.nan, replicates)[None]


def _by_feature(x: Floats, rows: Training) -> xr.Dataset:
    """One variable for each feature, from observed rows or from replicates by (chain, draw, obs, feature)."""
    dims = ("chain", "draw", "obs")[4 - x.ndim :]
    names = _group_names(rows.features, taken=("chain", "draw", "obs", "true_state"))
    variables = {names[name]: (dims, x[..., column]) for column, name in enumerate(rows.features)}
    coords = {"obs": np.arange(len(rows.x)), "true_state": ("obs", label_array(rows.states)[rows.state])}
    return _as_group(xr.Dataset(variables, coords))


def _group_names(names: Iterable[Label], taken: Iterable[str] = ()) -> dict[Label, str]:
    """For each name, a distinct one that a DataTree and a netCDF file can hold. Most stay as they are."""
    wanted = {name: _UNFIT.sub("_", str(name)) for name in names}
    used, chosen = set(taken), {}
    for name in sorted(wanted, key=lambda name: wanted[name] != name):  # a name that is fit never gives way
        text = wanted[name]
        while text in used:
            text += "_"
        used.add(text)
        chosen[name] = text
    return chosen


def _as_group(group: xr.Dataset) -> xr.Dataset:
    """With names that a DataTree can hold, and with its chains and draws numbered from zero, as ArviZ expects."""
    names = _group_names([*group.dims, *group.variables])
    group = group.rename({old: new for old, new in names.items() if old != new})
    return group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in ("chain", "draw") if dim in group.dims})
