"""A fitted model in the forms that ArviZ and PyMC work on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.class_prior import draw_class_priors
from bayes_decide.core.labels import label_array, position
from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.options import check_count
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Codes, Floats, Label, Table
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import Discriminates, find
from bayes_decide.families.contract import Density
from bayes_decide.families.pymc.latent import dealt_to_states
from bayes_decide.families.queries import sampling, shape
from bayes_decide.families.queries.posterior import (
    declare,
    posterior_draws,
    sample_stats,
    sampler_statistics,
    shares_parameters,
)
from bayes_decide.families.queries.priors import check_bayesian, log_prior
from bayes_decide.families.queries.scoring import draw_count, draw_log_likelihood
from bayes_decide.fitted.criteria import Fitted
from bayes_decide.fitted.draws import drawing_density, paired_class_priors
from bayes_decide.fitted.groups import KeptDraws, as_group, group_names, shuffled_draws, tree_of_available
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.inference.builder import open_model
from bayes_decide.inference.class_prior_model import declare_class_prior

if TYPE_CHECKING:
    import pymc as pm

_UNPAIRED_DRAWS = 200
"""The number of data sets to simulate from a model that has no posterior draws to pair them with."""
_BLOCK_CELLS = 4_000_000
_NO_ROWS = "This model holds no labeled training rows."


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


@shows_progress("Simulating")
def predictive_tree(model: FittedModel, draws: int, prior: bool, rng: np.random.Generator) -> xr.DataTree:
    """The training rows beside `draws` simulated copies from the posterior, and with `prior` from the prior too."""
    if model.has_no_labels:
        return _unlabeled_tree(model, draws, rng)
    rows = model.training
    _warn_if_weighted(rows)
    densities = {"posterior_predictive": drawing_density(model)} | (
        {"prior_predictive": sampling.before_data(model.density, rows)} if prior else {}
    )
    return xr.DataTree.from_dict(_checks(densities, rows, draws, rng))


def _warn_if_weighted(rows: Training) -> None:
    if rows.weight is not None and len(rows.x):
        notify(
            "The fit was weighted, but ArviZ counts each training row in this tree once, so its checks may show a "
            "misfit that is not there. For weighted figures use loo(), or bd.calibration(clf.loo_trials())."
        )


def run_tree(model: FittedModel) -> xr.DataTree:
    """The draws and all of the sampler's statistics, which show how a run went and take no simulation."""
    density = shape.as_sampled(drawing_density(model))
    return tree_of_available(
        {
            "posterior": lambda: _by_state(posterior_draws(density, model.rows), model.rows, None),
            "sample_stats": lambda: sampler_statistics(density, None),
        }
    )


def _unlabeled_tree(model: FittedModel, count: int, rng: np.random.Generator) -> xr.DataTree:
    check_count("draws", count)
    rows = _unlabeled_rows(model)
    copies = _unlabeled_replicates(model, rows, shuffled_draws(model.draws, count, rng).tolist(), rng)
    groups = {"observed_data": rows.x, "posterior_predictive": copies[None]}
    return xr.DataTree.from_dict({name: _by_feature(of, rows).drop_vars("true_state") for name, of in groups.items()})


def _unlabeled_rows(model: FittedModel) -> Training:
    """The rows of a fit with no labels. Their states are placeholders."""
    x = model.rows.unlabeled
    assert x is not None
    return replace(model.rows, x=x, state=np.zeros(len(x), dtype=np.intp), groups=None)


def _unlabeled_replicates(model: FittedModel, rows: Training, draws: list[int], rng: np.random.Generator) -> Floats:
    """As `_replicates`, but each copy first draws the rows' states from its own draw of their mix."""
    density, copies = shape.as_sampled(model.density), []
    mix = shape.class_prior(density) or model.class_prior
    log_chances = draw_log_likelihood(density, np.where(model.given, rows.x, np.nan)) + mix.log
    for draw in draws:
        state = (log_chances[draw] + rng.gumbel(size=log_chances[draw].shape)).argmax(axis=1)
        copies.append(_replicates(density, replace(rows, state=state), [draw], rng))
    return np.concatenate(copies)


@shows_progress("Simulating")
def prior_tree(model: FittedModel, draws: int, rng: np.random.Generator) -> xr.DataTree:
    """The prior's draws, and the training rows beside `draws` copies from it. The posterior is not touched."""
    rows = dealt_to_states(model.rows) if model.family.sums_out_states else model.training
    density = sampling.before_data(model.density, rows)
    prior = as_group(_by_state(posterior_draws(density, rows), rows, None))
    return xr.DataTree.from_dict({"prior": prior, **_checks({"prior_predictive": density}, rows, draws, rng)})


@shows_progress("Simulating")
def arviz_tree(model: FittedModel, state: Label | None, draws: int | None, rng: np.random.Generator) -> xr.DataTree:
    """Every group that ArviZ can use and that the model has, for one state or for all."""
    code = None if state is None else position(state, model.states, "state")
    if len(model.rows.x) and (model.partial or model.rows.unlabeled is not None):
        notify(
            f"The tree holds only {'a sample of the' if model.partial else 'the labeled'} training rows, so az.loo "
            "scores those alone, and power-scaling the likelihood leaves the others as they are."
        )
    _warn_if_weighted(model.rows)
    kind = _UnlabeledGroups if model.has_no_labels and code is None else _Groups
    groups = kind(model, shape.as_sampled(drawing_density(model)), code, draws, rng)
    tree = tree_of_available({name: getattr(groups, name) for name in _Groups.NAMES})
    tree.attrs["method"] = model.method
    return tree


@dataclass(frozen=True)
class _Groups:
    """A method for each group of `arviz_tree`. In those of the posterior, a draw is the same draw throughout."""

    NAMES = (
        "posterior",
        "sample_stats",
        "log_prior",
        "prior",
        "observed_data",
        "constant_data",
        "log_likelihood",
        "posterior_predictive",
        "prior_predictive",
    )

    model: FittedModel
    density: Density
    state: int | None
    most_draws: int | None
    rng: np.random.Generator

    def posterior(self) -> xr.Dataset:
        return self._kept.cut(_by_state(self._parameters, self.model.rows, self.state))

    def sample_stats(self) -> xr.Dataset:
        statistics = _with_states(sampler_statistics(self.density, self.state), self.model.rows)
        return self._kept.cut(statistics) if statistics else statistics

    def log_prior(self) -> xr.Dataset:
        self._check_prior()
        group = xr.Dataset()
        for name, table in log_prior(self.density, self.model.rows).items():
            by_run = xr.DataArray(self._kept.by_chain(table[self._kept.positions]), dims=("chain", "draw", "state"))
            is_one_run = self.state is not None or table.shape[1] == 1
            group[name] = by_run.isel(state=(self.state or 0) % table.shape[1]) if is_one_run else by_run
        return _with_states(group, self.model.rows)

    def prior(self) -> xr.Dataset:
        return self._keep(self._prior_draws).cut(_by_state(self._prior_draws, self.model.rows, self.state))

    def observed_data(self) -> xr.Dataset:
        return self._measured(self._rows.x.copy())

    def constant_data(self) -> xr.Dataset:
        """The given columns, which no check of the model should take for its predictions."""
        if not self.model.given.any():
            return xr.Dataset()
        group = _by_feature(self._rows.x, self._rows).assign_coords(obs=self._chosen_rows).drop_vars("true_state")
        return group[list(compress(group.data_vars, self.model.given))]

    def log_likelihood(self) -> xr.Dataset:
        """One variable, of whole rows, which is what `az.loo` and power-scaling read.

        `az.loo_pit` looks a likelihood up by each observed variable's name. As coordinates, views of the same
        array answer to those names without being counted again. So a feature's whole row is left out.
        """
        check_bayesian(self.density)
        rows, blocks = self._rows, []
        for block in row_blocks(len(rows.x), _BLOCK_CELLS // (self.model.draws * len(rows.states))):
            table = draw_log_likelihood(self.density, rows.x[block])[self._kept.positions]
            blocks.append(self._of_states(table + self._log_shares, rows.state[block]))
        of_rows = self._kept.by_chain(np.hstack(blocks))
        by_name = self._measured(np.broadcast_to(of_rows[..., None], (*of_rows.shape, len(rows.features))))
        if len(by_name.data_vars) == 1:
            return by_name
        name = group_names(["rows"], taken=map(str, by_name.variables))["rows"]
        return by_name.set_coords(list(by_name.data_vars)).assign({name: (("chain", "draw", "obs"), of_rows)})

    def posterior_predictive(self) -> xr.Dataset:
        try:
            check_bayesian(self.density)
        except NotSupportedError:  # there is no log likelihood for its draws to be paired with
            count = KeptDraws.of(1, _UNPAIRED_DRAWS, self.most_draws, self._rows.x.size).length
            copies = _replicates(self.density, self._rows, _random_draws(self.density, count, self.rng), self.rng)
            return self._measured(copies[None])
        return self._simulated(self.density, self._kept)

    def prior_predictive(self) -> xr.Dataset:
        return self._simulated(self._before_data, self._keep(self._prior_draws))

    def _of_states(self, table: Floats, state: Codes) -> Table:
        """From log likelihoods by (draw, obs, state) to each row's own."""
        return table[:, np.arange(len(state)), state]

    def _simulated(self, density: Density, kept: KeptDraws) -> xr.Dataset:
        copies = _replicates(density, self._rows, kept.positions.tolist(), self.rng)
        return self._measured(kept.by_chain(copies))

    def _measured(self, x: Floats) -> xr.Dataset:
        """As `_by_feature`, less the given columns. One with gaps has its own dimension, of the rows that measured it.

        ArviZ would take a gap for a value, and give it a LOO-PIT of zero.
        """
        group = _by_feature(x, self._rows).assign_coords(obs=self._chosen_rows)
        names = list(group.data_vars)
        dims = group_names([f"{name}_obs" for name in names], taken=map(str, names)).values()
        for name, dim, is_gap in zip(names, dims, np.isnan(self._rows.x).T, strict=True):
            if is_gap.any():
                group[name] = group[name].isel(obs=~is_gap).drop_vars("true_state").rename(obs=dim)
        group = group[list(compress(names, ~self.model.given))]
        return group.drop_dims([dim for dim, size in group.sizes.items() if not size])

    @property
    def _log_shares(self) -> Floats:
        """A model with P(state | ...) within it divides that by these, which are no part of its likelihood."""
        if adopted := find(self.density, Discriminates, None):
            return np.log(adopted[0].density.shares)
        inferred = shape.class_prior(self.density)
        return np.zeros(len(self.model.states)) if inferred is None else inferred.log

    def _check_prior(self) -> None:
        check_bayesian(self.density)
        if self.model.can_augment:
            raise NotSupportedError("The sampler of the unlabeled rows' states has a prior of its own.")

    @cached_property
    def _parameters(self) -> xr.Dataset:
        return posterior_draws(self.density, self.model.rows)

    @cached_property
    def _before_data(self) -> Density:
        self._check_prior()
        rows = dealt_to_states(self.model.rows) if self.model.family.sums_out_states else self.model.rows
        if not len(rows.x):  # a prior may be made from them
            raise NotSupportedError(_NO_ROWS)
        return sampling.before_data(self.model.density, self.model.rows)

    @cached_property
    def _prior_draws(self) -> xr.Dataset:
        return posterior_draws(self._before_data, self.model.rows)

    @cached_property
    def _chosen_rows(self) -> Codes:
        """The fitted rows, less any with nothing measured: ArviZ refuses a likelihood that no draw changes."""
        rows = self._all_rows
        is_kept = ~np.isnan(rows.x[:, ~self.model.given]).all(axis=1) & ~shape.skipped(self.density, rows.x)
        return np.flatnonzero(is_kept if self.state is None else is_kept & (rows.state == self.state))

    @property
    def _all_rows(self) -> Training:
        return self.model.rows

    @cached_property
    def _rows(self) -> Training:
        if not len(self._chosen_rows):
            raise NotSupportedError(_NO_ROWS)
        return self._all_rows.rows(self._chosen_rows)

    @cached_property
    def _kept(self) -> KeptDraws:
        return self._keep(self._parameters)

    def _keep(self, parameters: xr.Dataset) -> KeptDraws:
        cells = len(self._chosen_rows) * (2 * len(self.model.features) + 1)
        return KeptDraws.of(parameters.sizes.get("chain", 1), parameters.sizes.get("draw", 1), self.most_draws, cells)


class _UnlabeledGroups(_Groups):
    """For a fit with no labels, in which each row's state is summed out."""

    def prior_predictive(self) -> xr.Dataset:
        raise NotSupportedError("No row has a state to draw it in.", "Use prior_checks(X, states=...).")

    def _of_states(self, table: Floats, state: Codes) -> Table:
        if shape.class_prior(self.density) is None:
            raise NotSupportedError("This file lacks the draws of the mix of states.", "Fit the model again.")
        return log_sum_exp(table, axis=-1)

    def _simulated(self, density: Density, kept: KeptDraws) -> xr.Dataset:
        copies = _unlabeled_replicates(self.model, self._rows, kept.positions.tolist(), self.rng)
        return self._measured(kept.by_chain(copies))

    def _measured(self, x: Floats) -> xr.Dataset:
        return super()._measured(x).drop_vars("true_state", errors="ignore")

    @property
    def _all_rows(self) -> Training:
        return _unlabeled_rows(self.model)


def _by_state(parameters: xr.Dataset, rows: Training, state: int | None) -> xr.Dataset:
    """One state's parameters, or those of all.

    ArviZ cannot take NaN, so a variable that only some states' functions declare becomes one variable for each of them.
    """
    if state is not None or len(rows.states) == 1:
        chosen = parameters.isel(state=state or 0, missing_dims="ignore")
        return chosen.drop_vars([name for name, values in chosen.data_vars.items() if values.isnull().all()])
    for name, values in dict(parameters.data_vars).items():
        if "state" in values.dims and (lacking := values.isnull().all(set(values.dims) - {"state"})).any():
            own = {f"{name}_{rows.states[code]}": values.isel(state=code) for code in np.flatnonzero(~lacking)}
            parameters = parameters.drop_vars([name]).assign(own)
    return _with_states(parameters, rows)


def _with_states(group: xr.Dataset, rows: Training) -> xr.Dataset:
    return group.assign_coords(state=label_array(rows.states)) if "state" in group.dims else group


def _checks(
    densities: dict[str, Density], rows: Training, count: int, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """The rows as `observed_data`, and under each density's name `count` data sets from draws taken at random."""
    check_count("draws", count)
    groups = {"observed_data": _by_feature(rows.x, rows)}
    for name, density in densities.items():
        groups[name] = _by_feature(_replicates(density, rows, _random_draws(density, count, rng), rng)[None], rows)
    return groups


def _random_draws(density: Density, count: int, rng: np.random.Generator) -> Sequence[int | None]:
    """None stands for the one set of parameters that a point estimate has."""
    available = draw_count(density)
    return shuffled_draws(available, count, rng).tolist() if available else [None] * count


def _replicates(density: Density, rows: Training, draws: Sequence[int | None], rng: np.random.Generator) -> Floats:
    """A data set from each of the draws, with the rows' own states and gaps, by (draw, obs, feature)."""
    replicates = np.empty((len(draws), *rows.x.shape))
    of_state = {state: rows.state == state for state in np.unique(rows.state).tolist()}
    for replicate, draw in zip(replicates, draws, strict=True):
        for state, chosen in of_state.items():
            replicate[chosen] = sampling.sample_like(density, rows.x[chosen], state, rng, draw)
    replicates[:, np.isnan(rows.x)] = np.nan
    return replicates


def _by_feature(x: Floats, rows: Training) -> xr.Dataset:
    """One variable for each feature, from observed rows or from replicates by (chain, draw, obs, feature)."""
    dims = ("chain", "draw", "obs")[4 - x.ndim :]
    names = group_names(rows.features, taken=("chain", "draw", "obs", "true_state"))
    variables = {names[name]: (dims, x[..., column]) for column, name in enumerate(rows.features)}
    coords = {"obs": np.arange(len(rows.x)), "true_state": ("obs", label_array(rows.states)[rows.state])}
    return as_group(xr.Dataset(variables, coords))
