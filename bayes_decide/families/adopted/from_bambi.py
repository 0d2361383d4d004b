"""A Bambi model with its trace. Bambi itself makes the predictions, and is never imported here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log
from bayes_decide.core.labels import listed, plain
from bayes_decide.core.notices import quietly
from bayes_decide.core.types import Codes, Floats, Label, Labels, Table
from bayes_decide.data.schema import Schema
from bayes_decide.families.adopted.density import library_of
from bayes_decide.families.adopted.presampled import (
    PROBED_DRAWS,
    Adoption,
    SampledModel,
    check_rowwise,
    copied,
    group_of,
    read_posterior,
    read_stats,
    state_labels,
)
from bayes_decide.inference.builder import ModelError

_LIKELIHOODS = ("Bernoulli", "Categorical", "Cumulative", "StoppingRatio")
_ROWS = "__obs__"


@dataclass(frozen=True, eq=False, repr=False)
class SampledBambi(SampledModel):
    levels: tuple[Labels | None, ...]

    def __call__(self, x: Table) -> Floats:
        try:
            return log(self.probability(x))
        except ValueError as error:
            raise ValueError(
                f"Bambi cannot score these rows. If a group or level is new, drop them. {error}"
            ) from error

    def probability(self, x: Table | None, draws: int | None = None) -> Floats:
        """By (draw, obs, code), for these rows or else the training rows. `draws` keeps only the first few."""
        posterior = xr.Dataset(self.posterior)
        trace = xr.DataTree.from_dict(
            {"posterior": posterior if draws is None else posterior.isel(chain=[0], draw=slice(draws))}
        )
        with np.errstate(all="ignore"):
            self.model.predict(trace, data=None if x is None else self._frame(x))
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
    codes = np.ravel(model.response_term.data).astype(np.intp)
    _check_same_states(trace, codes)
    with quietly():
        schema = Schema.learn(X)
    if dates := list(schema.notes):
        raise ModelError(f"Column {listed(dates)} holds dates. Convert it to numbers or categories, and fit again.")
    draws = copied(posterior, [name for name, variable in posterior.items() if _ROWS not in variable.dims])
    sampled = SampledBambi(model, draws, read_stats(trace), schema.features, schema.levels)
    try:
        expected = sampled.probability(None, PROBED_DRAWS)
    except (KeyError, ValueError) as error:
        raise ModelError(f"The draws do not fit the model's terms ({error}). Give the trace of this model.") from error
    not_rowwise = ModelError(
        f"The formula {model.formula.main!r} does not give a row the same probabilities in every batch. Use scale(x) "
        "and center(x), which remember the training rows, in place of x.mean(); an ordered category in place of "
        "C(x, levels=); and only variables that are in the data."
    )
    check_rowwise(lambda rows: sampled.probability(rows, PROBED_DRAWS), schema.encode(X), expected, not_rowwise)
    labels = state_labels(states, _own_labels(model, codes, expected.shape[-1]), codes)
    return Adoption.of(sampled, X, pd.Series(codes, name=model.response_term.name), labels)


def cost_columns(model: Any, names: Iterable[Label]) -> pd.DataFrame | None:
    """Those of these columns that the model's data has, for the rows that it was fitted on."""
    design = _main_parameter(model).design
    complete = model.data[list(design.data.columns)].notna().all(axis=1) if model.dropna else slice(None)
    found = [name for name in names if name in model.data]
    return model.data.loc[complete, found] if found else None


def _main_parameter(model: Any) -> Any:
    return model.parameters[model.family.likelihood.parent]


def _check_model(model: Any) -> None:
    if library_of(model) != "Bambi":
        remedy = " Use from_pymc." if library_of(model) else ""
        raise TypeError(f"from_bambi takes a bambi.Model and then its trace; got {type(model).__name__}.{remedy}")
    if model.family.likelihood.name not in _LIKELIHOODS:
        raise ModelError(
            f"The family {model.family.name!r} does not give each row one of several states. Use 'bernoulli', "
            "'categorical', 'cumulative' or 'sratio'."
        )
    if np.ndim(np.squeeze(model.response_term.data)) != 1:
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
