"""Drawing from a model's posterior, by nutpie or an approximation, compiled once for any number of data sets."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_decide.core.blocks import thread_count
from bayes_decide.core.notices import check_choice, check_count
from bayes_decide.core.progress import paused
from bayes_decide.core.types import Array, Floats
from bayes_decide.models.inference.builder import ModelError
from bayes_decide.models.inference.convergence import APPROXIMATIONS, Approximation, RunStatistics

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from bayes_decide.models.inference.graphs import Store

_DEFAULTS = {"draws": 500, "tune": 500, "chains": 4, "target_accept": 0.85, "progress_bar": True}
ARVIZ_NAMES = {
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}
"""The statistics that ArviZ looks for under another name than nutpie's."""

_prior_only = ContextVar("prior_only", default=False)


@dataclass(frozen=True, eq=False)
class Trace:
    """A sampler's draws of each variable, which of the draws diverged, and what else it recorded of them."""

    values: dict[str, Floats]
    """By (chain, draw, ...)."""
    diverging: Array
    statistics: RunStatistics | None = None
    """None for draws from a prior, and in a file from before these were kept."""
    approximation: Approximation | None = None
    """Set if no sampler ran. The draws are then one chain."""

    @property
    def chains(self) -> int:
        return len(self.diverging)

    def flat(self, name: str) -> Floats:
        """One variable's draws, with the chains joined along the first axis."""
        values = self.values[name]
        return values.reshape(self.diverging.size, *values.shape[2:])


def run_statistics(diverging: Array, others: RunStatistics | None) -> RunStatistics:
    """All that is known of one run, which for an early file is only which draws diverged."""
    return {"diverging": diverging, **(others or {})}


@contextlib.contextmanager
def prior_only() -> Iterator[None]:
    """Make the block's fits skip NUTS, however deep it lies in their families. Only their priors may be used."""
    token = _prior_only.set(True)
    try:
        yield
    finally:
        _prior_only.reset(token)


def is_prior_only() -> bool:
    return _prior_only.get()


def sampler_settings(options: Mapping[str, object] | None, method: str = "nuts", **named: object) -> dict[str, Any]:
    """The method, and arguments for nutpie. `options` override the named ones that are not None."""
    check_choice("method", method, ("nuts", *APPROXIMATIONS))
    if options and method != "nuts":
        raise ValueError(f"sampler_options= are for NUTS, and method={method!r} takes none. Leave them out.")
    given = {name: value for name, value in named.items() if value is not None}
    settings: dict[str, Any] = _DEFAULTS | given | dict(options or {})
    if reserved := sorted({"seed", "random_seed", "save_warmup", "blocking"} & set(settings)):
        raise ValueError(f"The sampler option {reserved[0]!r} is set by the fit. For a seed, use random_state=.")
    for name, least in (("draws", 4), ("tune", 1), ("chains", 1)):
        check_count(name, settings[name], least)
    return settings | {"method": method}


def sample_model(
    model: "pm.Model",
    names: list[str],
    settings: Mapping[str, Any],
    seed: int,
    data: Mapping[str, Array] | None = None,
    store: "Store | None" = None,
) -> Trace:
    """Draws of the named variables, with `data` in the model's containers. The compiled model is kept in `store`."""
    from bayes_decide.models.inference.graphs import compiled_for, pytensor_lock
    from bayes_decide.models.inference.sampler import compile_sampler

    store = compiled_for(model) if store is None else store
    data = data or {}
    with pytensor_lock:
        # Starting points come from the model that was compiled, so it must hold the data as well.
        owner: pm.Model = store.setdefault("owner", model)
        for name, values in data.items():
            owner[name].set_value(np.ascontiguousarray(values, dtype=owner[name].dtype))
        if "sampler" not in store:
            store["sampler"] = compile_sampler(owner, names)
        used = {variable.name for variable in store["sampler"].shared_var_keys}
        sampler = store["sampler"].with_data(**{name: values for name, values in data.items() if name in used})
        options = dict(settings)
        if (method := options.pop("method")) == "nuts":
            return _by_nuts(sampler, names, options, seed)
        return _by_approximation(sampler, names, method, options["draws"], options["chains"], seed)


def _by_approximation(sampler: Any, names: list[str], method: str, draws: int, chains: int, seed: int) -> Trace:
    from bayes_decide.models.inference.approximation import approximate
    from bayes_decide.models.inference.sampler import LogPosterior

    values, judged = approximate(LogPosterior(sampler), method, draws * chains, chains, seed)
    drawn = {name: np.ascontiguousarray(values[name][None]) for name in names}
    return Trace(drawn, np.zeros((1, draws * chains), dtype=bool), approximation=judged)


def _by_nuts(sampler: Any, names: list[str], settings: Mapping[str, object], seed: int) -> Trace:
    import nutpie

    try:
        with paused():  # nutpie has a bar of its own
            # Left to wait for itself, nutpie swallows an interrupt, and pads the unfinished chains with NaN.
            options = {"cores": thread_count(), **settings, "save_warmup": False, "blocking": False}
            tree = _finished(nutpie.sample(sampler, seed=seed, **options))
    except RuntimeError as error:
        raise ModelError(
            f"NUTS failed: {str(error).splitlines()[0]}. Check that every row is inside the likelihood's support, "
            "and that the priors suit the data's scale (PyMCModel(..., standardize=True) helps)."
        ) from error
    diverging = tree["sample_stats"]["diverging"].values
    drawn = {name: np.ascontiguousarray(tree["posterior"][name].values) for name in names}
    return Trace(drawn, diverging, _statistics(tree["sample_stats"].to_dataset().drop_vars("diverging")))


def _finished(run: Any) -> Any:
    try:
        return run.wait()
    except BaseException:
        run.cancel()
        raise


def _statistics(recorded: "xr.Dataset") -> RunStatistics:
    """Those that are one number for each draw. Counts become signed, so that their differences do not wrap around."""
    return {
        ARVIZ_NAMES.get(str(name), str(name)): values.values.astype(int if values.dtype.kind == "u" else values.dtype)
        for name, values in recorded.data_vars.items()
        if values.dims == ("chain", "draw") and values.dtype.kind in "biuf"
    }
