"""One tree with every group that ArviZ can use, whose draws are paired across the groups."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.labels import label_array, position
from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Array, Codes, Floats, Label, Table
from bayes_decide.fitted.arviz_groups import (
    KeptDraws,
    by_feature,
    by_state,
    group_names,
    tree_of_available,
    warn_if_weighted,
    with_states,
)
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.simulation import (
    drawing_density,
    random_draws,
    replicates,
    unlabeled_replicates,
    unlabeled_rows,
)
from bayes_decide.models.adopted.presampled import PresampledDensity
from bayes_decide.models.contract import Density
from bayes_decide.models.pymc.latent import dealt_to_states
from bayes_decide.models.queries import sampling, shape
from bayes_decide.models.queries.posterior import (
    check_bayesian,
    log_prior,
    posterior_draws,
    sampler_statistics,
)
from bayes_decide.models.queries.scoring import draw_log_likelihood
from bayes_decide.tables.training import Training

_UNPAIRED_DRAWS = 200
"""The number of data sets to simulate from a model that has no posterior draws to pair them with."""
_BLOCK_CELLS = 4_000_000
_NO_ROWS = "This model holds no labeled training rows."


@shows_progress("Simulating")
def arviz_tree(model: FittedModel, state: Label | None, draws: int | None, rng: np.random.Generator) -> xr.DataTree:
    """Every group that ArviZ can use and that the model has, for one state or for all."""
    code = None if state is None else position(state, model.states, "state")
    if len(model.rows.x) and (model.partial or model.rows.unlabeled is not None):
        notify(
            f"The tree holds only {'a sample of the' if model.partial else 'the labeled'} training rows, so az.loo "
            "scores those alone, and power-scaling the likelihood leaves the others as they are."
        )
    warn_if_weighted(model.rows)
    kind = _UnlabeledGroups if model.has_no_labels and code is None else _Groups
    kind = _AdoptedGroups if isinstance(model.density, PresampledDensity) else kind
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
        return self._kept.cut(by_state(self._parameters, self.model.rows, self.state))

    def sample_stats(self) -> xr.Dataset:
        statistics = with_states(sampler_statistics(self.density, self.state), self.model.rows)
        return self._kept.cut(statistics) if statistics else statistics

    def log_prior(self) -> xr.Dataset:
        self._check_prior()
        group = xr.Dataset()
        for name, table in log_prior(self.density, self.model.rows).items():
            by_run = xr.DataArray(self._kept.by_chain(table[self._kept.positions]), dims=("chain", "draw", "state"))
            is_one_run = self.state is not None or table.shape[1] == 1
            group[name] = by_run.isel(state=(self.state or 0) % table.shape[1]) if is_one_run else by_run
        return with_states(group, self.model.rows)

    def prior(self) -> xr.Dataset:
        return self._keep(self._prior_draws).cut(by_state(self._prior_draws, self.model.rows, self.state))

    def observed_data(self) -> xr.Dataset:
        return self._measured(self._rows.x.copy())

    def constant_data(self) -> xr.Dataset:
        """The given columns, which no check of the model should take for its predictions."""
        if not self.model.given.any():
            return xr.Dataset()
        group = by_feature(self._rows.x, self._rows).assign_coords(obs=self._chosen_rows).drop_vars("true_state")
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
            copies = replicates(self.density, self._rows, random_draws(self.density, count, self.rng), self.rng)
            return self._measured(copies[None])
        return self._simulated(self.density, self._kept)

    def prior_predictive(self) -> xr.Dataset:
        return self._simulated(self._before_data, self._keep(self._prior_draws))

    def _of_states(self, table: Floats, state: Codes) -> Table:
        """From log likelihoods by (draw, obs, state) to each row's own."""
        return table[:, np.arange(len(state)), state]

    def _simulated(self, density: Density, kept: KeptDraws) -> xr.Dataset:
        copies = replicates(density, self._rows, kept.positions.tolist(), self.rng)
        return self._measured(kept.by_chain(copies))

    def _measured(self, x: Floats) -> xr.Dataset:
        """As `by_feature`, less the given columns. One with gaps has its own dimension, of the rows that measured it.

        ArviZ would take a gap for a value, and give it a LOO-PIT of zero.
        """
        group = by_feature(x, self._rows).assign_coords(obs=self._chosen_rows)
        names = list(group.data_vars)
        dims = group_names([f"{name}_obs" for name in names], taken=map(str, names)).values()
        for name, dim, is_gap in zip(names, dims, np.isnan(self._rows.x).T, strict=True):
            if is_gap.any():
                group[name] = group[name].isel(obs=~is_gap).drop_vars("true_state").rename(obs=dim)
        group = group[list(compress(names, ~self.model.given))]
        return group.drop_dims([dim for dim, size in group.sizes.items() if not size])

    @property
    def _log_shares(self) -> Floats:
        """What gives each row's density the chance of its state, so that all models' trees score the same event.

        A model with P(state | given) within it has divided that by these.
        """
        inferred = shape.class_prior(self.density)
        return (self.model.class_prior if inferred is None else inferred).log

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


class _AdoptedGroups(_Groups):
    """For a model of P(state | x). What it observes and predicts is the state, as the model's own code for it."""

    density: PresampledDensity

    def observed_data(self) -> xr.Dataset:
        return self._of_response(self.density.codes[self._rows.state])

    def constant_data(self) -> xr.Dataset:
        return by_feature(self._rows.x, self._rows).assign_coords(obs=self._chosen_rows).drop_vars("true_state")

    def log_likelihood(self) -> xr.Dataset:
        return self._of_response(self._kept.by_chain(self._of_states(self._log_probability, self._rows.state)))

    def posterior_predictive(self) -> xr.Dataset:
        state = (self._log_probability + self.rng.gumbel(size=self._log_probability.shape)).argmax(axis=-1)
        return self._of_response(self._kept.by_chain(self.density.codes[state]))

    def _of_response(self, values: Array) -> xr.Dataset:
        coords = {"obs": self._chosen_rows, "true_state": ("obs", label_array(self._rows.states)[self._rows.state])}
        name = group_names([self.density.sampled.response], ("chain", "draw", *coords)).popitem()[1]
        return xr.Dataset({name: (("chain", "draw", "obs")[-values.ndim :], values)}, coords)

    @cached_property
    def _log_probability(self) -> Floats:
        return self.density.at_draws(self._rows.x, self._kept.positions)

    def _keep(self, parameters: xr.Dataset) -> KeptDraws:
        cells = len(self._chosen_rows) * (3 * len(self.model.states) + 2)
        return KeptDraws.of(parameters.sizes["chain"], parameters.sizes["draw"], self.most_draws, cells)


class _UnlabeledGroups(_Groups):
    """For a fit with no labels, in which each row's state is summed out."""

    def prior_predictive(self) -> xr.Dataset:
        raise NotSupportedError("No row has a state to draw it in.", "Use prior_checks(X, states=...).")

    def _of_states(self, table: Floats, state: Codes) -> Table:
        if shape.class_prior(self.density) is None:
            raise NotSupportedError("This file lacks the draws of the mix of states.", "Fit the model again.")
        return log_sum_exp(table, axis=-1)

    def _simulated(self, density: Density, kept: KeptDraws) -> xr.Dataset:
        copies = unlabeled_replicates(self.model, self._rows, kept.positions.tolist(), self.rng)
        return self._measured(kept.by_chain(copies))

    def _measured(self, x: Floats) -> xr.Dataset:
        return super()._measured(x).drop_vars("true_state", errors="ignore")

    @property
    def _all_rows(self) -> Training:
        return unlabeled_rows(self.model)
