"""A fitted regression in the forms that ArviZ works on."""

import functools
from collections.abc import Callable

import numpy as np
import xarray as xr

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.labels import label_array
from bayes_decide.core.notices import check_count
from bayes_decide.core.types import Codes, Floats, Table
from bayes_decide.fitted.arviz_groups import KeptDraws, as_group, shuffled_draws, tree_of_available
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.models.regression import Curve
from bayes_decide.tables.training import Training

_BLOCK_ROWS = 2000


def predictive_tree(model: FittedRegression, draws: int, prior: bool, rng: np.random.Generator) -> xr.DataTree:
    """The training rows beside `draws` copies of t from the posterior, and with `prior` from the prior too."""
    curves = {"posterior_predictive": model.curve} | (
        {"prior_predictive": model.curve.before_data(model.training)} if prior else {}
    )
    return xr.DataTree.from_dict(_checks(curves, model.training, draws, rng))


def prior_tree(model: FittedRegression, draws: int, rng: np.random.Generator) -> xr.DataTree:
    """The prior's draws, and the training rows beside `draws` copies of t from it. The posterior is not touched."""
    curve = model.curve.before_data(model.training)
    checks = _checks({"prior_predictive": curve}, model.training, draws, rng)
    return xr.DataTree.from_dict({"prior": as_group(curve.posterior(model.training)), **checks})


def arviz_tree(model: FittedRegression, draws: int | None, rng: np.random.Generator) -> xr.DataTree:
    """Every group that ArviZ can use and that the model has."""
    curve, rows = model.curve, model.training
    before_data = functools.cache(lambda: curve.before_data(rows))

    def kept_of(source: Curve) -> KeptDraws:
        sizes = source.posterior(rows).sizes
        return KeptDraws.of(sizes["chain"], sizes["draw"], draws, 3 * len(rows.x))

    def simulated(source: Curve) -> xr.Dataset:
        kept = kept_of(source)
        return _of_t(kept.by_chain(_simulated_t(source, rows, kept.positions, rng)))

    def log_prior() -> xr.Dataset:
        terms = curve.log_prior(rows).items()
        return xr.Dataset({name: (("chain", "draw"), kept.by_chain(values[kept.positions])) for name, values in terms})

    kept = kept_of(curve)
    return tree_of_available(
        {
            "posterior": lambda: kept.cut(curve.posterior(rows)),
            "sample_stats": lambda: kept.cut(curve.sampler_statistics()),
            "log_prior": log_prior,
            "prior": lambda: kept_of(before_data()).cut(before_data().posterior(rows)),
            "observed_data": lambda: _observed(rows),
            "constant_data": lambda: _given(rows),
            "log_likelihood": lambda: _of_t(kept.by_chain(_at_draws(curve.draw_log_density, rows.x, kept.positions))),
            "posterior_predictive": lambda: simulated(curve),
            "prior_predictive": lambda: simulated(before_data()),
        }
    )


def _checks(curves: dict[str, Curve], rows: Training, count: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    """The rows, and under each curve's name `count` copies of their t from draws taken at random."""
    check_count("draws", count)
    groups = {"observed_data": _observed(rows), "constant_data": _given(rows)}
    for name, curve in curves.items():
        copies = _simulated_t(curve, rows, shuffled_draws(curve.draws, count, rng), rng)
        groups[name] = as_group(_of_t(copies[None]))
    return groups


def _simulated_t(curve: Curve, rows: Training, draws: Codes, rng: np.random.Generator) -> Table:
    """A copy of the rows' t from each of the draws, by (draw, obs)."""
    return _at_draws(lambda x: curve.samples(x, rng).reshape(-1, len(x)), rows.x[:, :-1], draws)


def _at_draws(for_each_draw: Callable[[Table], Table], x: Table, draws: Codes) -> Table:
    """Some draws of a table by (draw, obs), which is never held whole."""
    return np.hstack([for_each_draw(x[block])[draws] for block in row_blocks(len(x), _BLOCK_ROWS)])


def _of_t(values: Floats) -> xr.Dataset:
    """A group that holds t, by (chain, draw, obs) or as it was observed."""
    return xr.Dataset({"t": (("chain", "draw", "obs")[-values.ndim :], values)}, {"obs": np.arange(values.shape[-1])})


def _observed(rows: Training) -> xr.Dataset:
    return _of_t(rows.x[:, -1].copy())


def _given(rows: Training) -> xr.Dataset:
    coords = {"obs": np.arange(len(rows.x)), "feature": label_array(rows.features[:-1])}
    return xr.Dataset({"x": (("obs", "feature"), rows.x[:, :-1].copy())}, coords)
