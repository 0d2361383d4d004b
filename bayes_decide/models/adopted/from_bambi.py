"""A Bambi model with its trace. Bambi itself makes the predictions, and is never imported here."""

import copy
import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log
from bayes_decide.core.labels import listed, plain
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.types import Array, Codes, Floats, Label, Labels, Mask, Table, Vector
from bayes_decide.models.abilities import FROM_HIERARCHY
from bayes_decide.models.adopted.libraries import library_of
from bayes_decide.models.adopted.presampled import (
    PROBED_DRAWS,
    Adoption,
    SampledModel,
    Scorer,
    Variables,
    check_rowwise,
    copied,
    group_of,
    read_posterior,
    read_stats,
    state_labels,
)
from bayes_decide.models.adopted.pymc_model import joined_chains
from bayes_decide.models.inference.builder import ModelError
from bayes_decide.models.numerics import by_flags
from bayes_decide.tables.schema import Schema

_LIKELIHOODS = ("Bernoulli", "Binomial", "Categorical", "Cumulative", "StoppingRatio")
_ROWS = "__obs__"
_GROUPS, _SLOPES = "__factor_dim", "__expr_dim"
"""How the names of a group-specific term's dimensions end."""


@dataclass(frozen=True, eq=False, repr=False)
class SampledBambi(SampledModel):
    levels: tuple[Labels | None, ...]
    _at_new_groups: dict[Labels, "SampledBambi"] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, x: Table) -> Floats:
        is_new = self._in_new_groups(x)
        # The name of any known group will do for a new one, unless it is also a number that a slope multiplies.
        only_groups = [name in self.groupings for name in self.features]
        x = np.where(is_new & only_groups, self._training_rows[0], x)
        parts, order = zip(*((self._scored(x[rows], columns), rows) for columns, rows in by_flags(is_new)), strict=True)
        return log(np.concatenate(parts, axis=1)[:, np.argsort(np.concatenate(order))])

    def at_draws(self, x: Table, draws: Codes) -> Floats:
        return log(self.probability(x, draws))

    @property
    def response(self) -> str:
        return str(self.model.response_term.name)

    @cached_property
    def groupings(self) -> Labels:
        predictors = predictor_columns(_main_parameter(self.model).design)
        return tuple(name for name in self.indices if name not in predictors)

    @property
    def indices(self) -> Labels:
        names = grouping_columns(_main_parameter(self.model).design)
        return tuple(name for name in self.features if name in names)

    def with_fresh_effects(self, x: Table, columns: Codes) -> Iterator[Scorer] | None:
        names = [self.features[column] for column in columns]
        if not set(names) <= set(self.indices):
            return None
        versions = (with_fresh_effects(self.model, self.posterior, names, version) for version in itertools.count())
        return (replace(self, posterior=posterior) for posterior in versions)

    def remedy_for_new_level(self, columns: list[Label]) -> str:
        categories = [name for name in columns if self.levels[self.features.index(name)]]
        return f"A column that enters only as (1 | {categories[0]}) takes both." if categories else ""

    def log_prior(self, x: Table) -> dict[str, Vector]:
        """Without the standard normals behind the groups' effects, which belong to the hierarchy and are not kept."""
        from bayes_decide.models.adopted.pymc_graphs import log_priors

        if not (model := self.model).built:
            (model := copy.copy(model)).build()
        built, draws = model.backend.model, _as_sampled(model, self.posterior)
        for name in draws.keys() & built.named_vars_to_dims.keys():
            draws[name] = draws[name].transpose("chain", "draw", *built.named_vars_to_dims[name], ...)
        offsets = [f"{term.alias or term.name}_offset" for term in _main_parameter(model).group_specific_terms.values()]
        return log_priors(built, joined_chains(draws), without=offsets)

    @cached_property
    def _training_rows(self) -> Table:
        return Schema.of(self.features, self.levels, named=True).encode(_predictors(_main_parameter(self.model).design))

    def _in_new_groups(self, x: Table) -> Mask:
        """Which cells name a group that has no training row, or are gaps where a group should be named."""
        is_new, columns = np.zeros(x.shape, dtype=bool), grouping_columns(_main_parameter(self.model).design)
        for column, (name, levels) in enumerate(zip(self.features, self.levels, strict=True)):
            if name in columns:
                is_new[:, column] = ~np.isin(x[:, column], self._training_rows[:, column])
                unseen = np.unique(x[is_new[:, column] & ~np.isnan(x[:, column]), column])
                if levels is None and len(unseen):  # a new category has had its notice already
                    notify(
                        f"Column {name!r} holds {listed(unseen)}, which training never saw, so it is {FROM_HIERARCHY}."
                    )
        return is_new

    def _scored(self, x: Table, is_new: Mask) -> Floats:
        """The probabilities of rows that are all of new groups in the same columns."""
        new = tuple(self.features[column] for column in np.flatnonzero(is_new))
        if new and new not in self._at_new_groups:
            self._at_new_groups[new] = replace(self, posterior=with_fresh_effects(self.model, self.posterior, new))
        try:
            if set(new) <= set(self.groupings):
                return self._at_new_groups.get(new, self).probability(x)
            with warnings.catch_warnings():  # Bambi gives them some known group's effect, which is now the fresh one
                warnings.filterwarnings("ignore", "'sample_new_groups' is deprecated")
                return self._at_new_groups[new].probability(x, sample_new_groups=True)
        except ValueError as error:
            raise ValueError(
                "Bambi cannot score these rows. If a level is new, drop them, or let the column enter only as "
                f"(1 | column). It said: {error}"
            ) from error

    def probability(self, x: Table | None, draws: Codes | None = None, **options: object) -> Floats:
        """By (draw, obs, code), for these rows or else the training rows. `draws` keeps only those."""
        posterior = xr.Dataset(self.posterior)
        if draws is not None:
            places = (xr.Variable(("chain", "draw"), place[None]) for place in np.unravel_index(draws, self.shape))
            posterior = posterior.drop_vars(["chain", "draw"], errors="ignore")
            posterior = posterior.isel(dict(zip(("chain", "draw"), places, strict=True)))
            posterior = posterior.assign_coords(chain=[0], draw=range(len(draws)))
        trace = xr.DataTree.from_dict({"posterior": posterior})
        with np.errstate(all="ignore"):
            self.model.predict(trace, data=None if x is None else self._frame(x), **options)
        parameter = _main_parameter(self.model)
        table = trace["posterior"][parameter.alias or parameter.name].transpose("chain", "draw", _ROWS, ...).values
        table = table.reshape(-1, *table.shape[2:])
        return np.stack([1 - table, table], axis=-1) if table.ndim == 2 else np.asarray(table)

    def _frame(self, x: Table) -> pd.DataFrame:
        """The rows with the types that the model's own have, by which a formula tells its categories."""
        frame = Schema.of(self.features, self.levels, named=True).decode(x)
        for name, column in frame.items():
            kind = self.model.data[name].dtype
            if isinstance(kind, pd.CategoricalDtype):  # C() refuses an ordered column unless a batch has every level
                frame[name] = column.astype(object).astype(pd.CategoricalDtype(kind.categories))
            elif kind.kind != "f" and (kind.kind not in "iu" or (column.astype(kind) == column).all()):
                frame[name] = column.astype(object).astype(kind)
        return frame


def adopt_bambi(model: Any, trace: object, states: Iterable[Label] | None) -> Adoption:
    _check_model(model)
    posterior, design = read_posterior(trace), _main_parameter(model).design
    X = _predictors(design)
    response, probed = np.reshape(model.response_term.data, (len(X), -1)).astype(np.intp), np.arange(PROBED_DRAWS)
    codes = response[:, 0]
    _check_same_states(trace, codes)
    with quietly():
        schema = Schema.learn(X)
    if dates := list(schema.notes):
        raise ModelError(f"Column {listed(dates)} holds dates. Convert it to numbers or categories, and fit again.")
    draws = copied(posterior, [name for name, variable in posterior.items() if _ROWS not in variable.dims])
    sampled = SampledBambi(model, draws, read_stats(trace), schema.features, schema.levels)
    try:
        expected = sampled.probability(None, probed)
    except (KeyError, ValueError) as error:
        raise ModelError(f"The draws do not fit the model's terms ({error}). Give the trace of this model.") from error
    not_rowwise = ModelError(
        f"The formula {model.formula.main!r} does not give a row the same probabilities in every batch. Use scale(x) "
        "and center(x), which remember the training rows, in place of x.mean(); an ordered category in place of "
        "C(x, levels=); and only variables that are in the data."
    )
    check_rowwise(lambda rows: sampled.probability(rows, probed), schema.encode(X), expected, not_rowwise)
    own: Labels
    if response.shape[1] == 2:  # successes and trials
        counts, own = np.column_stack([response[:, 1] - codes, codes]).astype(np.float64), (0, 1)
    else:
        counts, own = np.eye(expected.shape[-1])[codes], _own_labels(model, codes, expected.shape[-1])
    return Adoption.of(sampled, X, counts, state_labels(states, own, np.flatnonzero(counts.any(axis=0))))


def cost_columns(model: Any, names: Iterable[Label]) -> pd.DataFrame | None:
    """Those of these columns that the model's data has, for the rows that it was fitted on."""
    design = _main_parameter(model).design
    complete = model.data[list(design.data.columns)].notna().all(axis=1) if model.dropna else slice(None)
    found = [name for name in names if name in model.data]
    return model.data.loc[complete, found] if found else None


def _main_parameter(model: Any) -> Any:
    return model.parameters[model.family.likelihood.parent]


def _as_sampled(model: Any, posterior: Variables) -> Variables:
    """The draws with the intercept that the prior is on, which Bambi takes at the predictors' means."""
    parameter, draws = _main_parameter(model), dict(posterior)
    if parameter.intercept_term and model.center_predictors:
        intercept = parameter.intercept_term.alias or parameter.intercept_term.name
        for term in parameter.common_terms.values():
            slopes = posterior[term.alias or term.name]
            levels = [dim for dim in slopes.dims if dim not in posterior[intercept].dims]
            means = xr.DataArray(np.mean(term.data, axis=0).reshape([slopes.sizes[dim] for dim in levels]), dims=levels)
            draws[intercept] = draws[intercept] + (slopes * means).sum(levels)
    return draws


def _check_model(model: Any) -> None:
    if library_of(model) != "Bambi":
        remedy = " Use from_pymc." if library_of(model) else ""
        raise TypeError(f"from_bambi takes a bambi.Model and then its trace; got {type(model).__name__}.{remedy}")
    if model.family.likelihood.name not in _LIKELIHOODS:
        raise ModelError(
            f"The family {model.family.name!r} does not give each row one of several states. Use 'bernoulli', "
            "'binomial', 'categorical', 'cumulative' or 'sratio'."
        )
    if np.ndim(np.squeeze(model.response_term.data)) != 1 and model.family.likelihood.name != "Binomial":
        raise ModelError(f"The response {model.response_term.name!r} is more than a state. Fit the plain column.")


def _check_same_states(trace: object, codes: Codes) -> None:
    for recorded in group_of(trace, "observed_data").data_vars.values():
        if not np.array_equal(recorded.values.ravel(), codes):
            raise ModelError("The trace was sampled on other rows than the model's. Give the model that made it.")


def _predictors(design: Any) -> pd.DataFrame:
    """The columns that the right side of the formula uses, in the rows that were fitted."""
    used = {name for term in design.model.terms for name in term.var_names}
    if not (names := [name for name in design.data.columns if name in used]):
        raise ModelError("The formula uses no column of the data, so every row has the same probabilities. Add one.")
    return design.data[sorted(names)]


def _own_labels(model: Any, codes: Codes, outcomes: int) -> Labels:
    """For each code, the value of the response column that it stands for."""
    design, response = _main_parameter(model).design, model.response_term
    columns = [name for name in design.model.response.var_names if name in design.data]
    if len(columns) == 1:
        values = [design.data[columns[0]][codes == code].unique() for code in range(outcomes)]
        if all(len(found) == 1 for found in values):
            return tuple(plain(found[0]) for found in values)
    if model.family.likelihood.name != "Bernoulli":
        return tuple(map(plain, response.levels))
    return (f"not {response.success}", str(response.success)) if response.categorical else (0, 1)


def grouping_columns(design: Any) -> set[Label]:
    """The columns whose values name groups, as `site` does in (1 | site) and in (age | C(site))."""
    terms = design.group.terms.values() if design.group else ()
    parts = (part for term in terms for part in term.factor.components)
    return {name for part in parts for name in part.var_names if part.name in (name, f"C({name})")}


def predictor_columns(design: Any) -> set[Label]:
    """The columns whose values are multiplied by a coefficient, or say which coefficient applies."""
    expressions = [*design.model.common_terms, *(term.expr for term in design.model.group_terms)]
    return {name for expression in expressions for name in expression.var_names}


def with_fresh_effects(
    model: Any, posterior: Variables, columns: Collection[Label], version: int | None = None
) -> Variables:
    """The draws, in which every group of these columns has one and the same new effect. Any group is then a new one.

    With a `version`, each group has its own, and these differ from version to version.
    """
    redrawn = dict(posterior)
    for place, term in enumerate(model.parameters[model.family.likelihood.parent].group_specific_terms.values()):
        if not term.term.factor.var_names.isdisjoint(columns):
            name = term.alias or term.name
            redrawn[name] = _fresh_effect(model, term, posterior, place, version).broadcast_like(posterior[name])
    return redrawn


def _fresh_effect(model: Any, term: Any, posterior: Variables, place: int, version: int | None) -> xr.DataArray:
    import pymc as pm

    from bayes_decide.models.inference.graphs import pytensor_lock

    name, prior = term.alias or term.name, term.prior
    groups = [dim for dim in posterior[name].dims if str(dim).endswith(_GROUPS)]
    effects = posterior[name].isel(dict.fromkeys(groups, 0), drop=True)
    effects = effects.transpose("chain", "draw", *(dim for dim in effects.dims if str(dim).endswith(_SLOPES)), ...)
    template = effects if version is None else posterior[name].transpose(*groups, *effects.dims)
    seed = place if version is None else np.random.default_rng([place, version])
    try:
        parameters = _parameters(term, posterior, effects)
        is_noncentered = model.noncentered if getattr(prior, "noncentered", None) is None else prior.noncentered
        if is_noncentered:  # Bambi then multiplies a standard normal by sigma, and ignores any mu
            parameters = {"sigma": parameters["sigma"]}
        distribution = (prior.dist or getattr(pm, prior.name)).dist(**parameters, shape=template.shape)
        if distribution.owner.op.ndim_supp:
            raise ValueError("it ties the groups together")
        with pytensor_lock:
            return template.copy(data=pm.draw(distribution, random_seed=seed, mode="FAST_COMPILE"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"A row is of a new or missing group, whose effect cannot be drawn from the prior of {name!r} ({error}). "
            "Give the term a prior that is alike for all groups, such as Bambi's default, and keep the draws of its "
            "hyperparameters in the trace. Or drop those rows."
        ) from error


def _parameters(term: Any, posterior: Variables, like: xr.DataArray) -> Mapping[str, Array]:
    """Those of the term's prior, in the shape of one group's draws."""
    found = {}
    for key, value in term.prior.args.items():
        if hasattr(value, "args"):  # a hyperprior
            name = f"{term.alias or term.name}_{term.hyperprior_alias.get(key, key)}"
            value = posterior[name].broadcast_like(like).transpose(*like.dims).values
        found[key] = np.broadcast_to(value, like.shape)
    return found
