"""Reading the rows, states and inputs out of a PyMC model and its trace, and checking that they belong together."""

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import extract_obs_data
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from scipy.special import xlogy

from bayes_decide.core.labels import as_labels, listed, suggestion
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Array, Floats, Label, Labels, Table, Vector
from bayes_decide.models.adopted.libraries import library_of
from bayes_decide.models.adopted.presampled import (
    PROBED_DRAWS,
    Adoption,
    Variables,
    agree,
    check_rowwise,
    copied,
    group_of,
    read_posterior,
    read_stats,
    state_labels,
    sums_to_one,
)
from bayes_decide.models.adopted.pymc_graphs import (
    ByDraw,
    Graph,
    log_density_without,
    log_probability,
    trials_of,
    without_minibatches,
)
from bayes_decide.models.adopted.pymc_model import Input, Inputs, SampledPyMC, joined_chains
from bayes_decide.models.inference.builder import ModelError
from bayes_decide.models.inference.graphs import computed_from_values, depends_on
from bayes_decide.tables.arguments import MOST_STATES
from bayes_decide.tables.schema import Schema

type Held = dict[Variable, Array]
"""What each pm.Data behind the likelihood held when it was sampled."""
_NATS = 1e-3
_RESTORE = (
    "A prediction that updates the trace overwrites its groups constant_data and observed_data. If one did, delete "
    "those two, and put the training rows back with pm.set_data."
)


def adopt_pymc(
    model: pm.Model, trace: object, probability: str | None, inputs: Inputs | None, states: Iterable[Label] | None
) -> Adoption:
    if library_of(model) != "PyMC":
        remedy = " Use from_bambi." if library_of(model) else ""
        raise TypeError(f"from_pymc takes a pm.Model and then its trace; got {type(model).__name__}.{remedy}")
    given, model = model, without_minibatches(model)
    posterior, observed = read_posterior(trace), _state_variable(model, probability)
    named = None if states is None else as_labels(states, "state")
    counts = _observed_counts(model, observed, trace, len(named or ()))
    labels = state_labels(named, tuple(range(counts.shape[1])), np.flatnonzero(counts.any(axis=0)))
    graph = Graph(model, log_probability(model, observed, len(labels)))
    held = _training_values(graph, trace)
    columns = _columns_of_inputs(model, observed, held, inputs, len(counts))
    X = _training_rows(model, graph, held, columns)
    features, x = as_labels(X.columns, "column"), Schema.learn(X).encode(X)
    read = tuple(_input(graph, data, held[data], names, features) for data, names in columns.items())
    draws = _parameter_draws(model, graph, posterior, list(columns), len(x))
    sampled = SampledPyMC(given, draws, read_stats(trace), features, observed.name, len(labels), read)

    expected = checked_probability(sampled, x, why_not_rowwise(graph, draws, list(columns), len(x)))
    sampled = _with_spare_levels(sampled, x)
    _check_unchanged(model, observed, graph, {data: value for data, value in held.items() if data not in columns})
    if probability is not None:
        check_named_probability(sampled, probability, x, expected, posterior)
    warn_if_sampled_otherwise(sampled, x, xlogy(counts, expected).sum(axis=(1, 2)))
    sampled(x[:1])  # compiled now, so that the first prediction does not have to wait
    return Adoption.of(sampled, X, counts, labels)


def _variable(model: pm.Model, name: str, among: list[Variable], kind: str) -> Variable:
    names = [variable.name for variable in among]
    if name not in names:
        raise ModelError(f"The model has no {kind} {name!r}; it has {listed(names)}.{suggestion(name, names)}")
    return model[name]


def _state_variable(model: pm.Model, probability: str | None) -> Variable:
    """The observed variable that holds the states."""
    found = [variable for variable in model.observed_RVs if not variable.dtype.startswith("float")]
    if probability is not None:
        named = _variable(model, probability, model.deterministics, "pm.Deterministic")
        # An ordinal likelihood reports its probabilities in a variable that it does not itself depend on.
        found = [variable for variable in found if depends_on(variable, [named])] or found
    if len(found) > 1:
        raise ModelError(
            f"The model observes {listed(variable.name for variable in found)}. Say which holds the states, by naming "
            "a pm.Deterministic of its probabilities as probability=."
        )
    if not found:
        raise ModelError(
            "The model observes no discrete variable, so it has no states. Give it a likelihood such as pm.Bernoulli, "
            "pm.Categorical or pm.OrderedLogistic, with observed=."
        )
    return found[0]


def _observed_counts(model: pm.Model, observed: Variable, trace: object, states: int) -> Table:
    """How often each code was observed, by (obs, code). `states` is the number that the user has named, or 0."""
    if observed.name.endswith("_observed") and f"{observed.name[:-9]}_unobserved" in model.named_vars:
        raise ModelError(f"Some of the states in {observed.name[:-9]!r} are missing. Sample it without those rows.")
    recorded = group_of(trace, "observed_data").get(observed.name)
    values = np.asarray(extract_obs_data(model.rvs_to_values[observed]) if recorded is None else recorded)
    trials = trials_of(observed, states)
    if trials and observed.ndim == 2 and trials[1].ndim < 2 and values.shape[1] > 1:
        return values
    if not values.ndim or values.size != len(values) or values.min() < 0:
        raise not_states(observed.name)
    if trials:
        return np.column_stack([_failures(model, trials[0], values, trace), values.ravel()])
    codes = values.ravel().astype(np.intp)
    outcomes = max(int(codes.max()) + 1, 2, states)
    if outcomes > MOST_STATES or (not states and len(np.unique(codes)) < outcomes):
        raise not_states(observed.name)
    return np.eye(outcomes)[codes]


def _failures(model: pm.Model, trials: Variable, successes: Array, trace: object) -> Vector:
    if (graph := Graph(model, trials)).parameters:
        raise ModelError(f"The number of trials depends on {graph.parameters[0].name!r}, and it must be known.")
    held = {data: pt.constant(value) for data, value in _training_values(graph, trace).items()}
    count = clone_replace(trials, held, rebuild_strict=False).eval(mode="FAST_COMPILE")
    if count.size not in (1, len(successes)) or (count.ravel() < successes.ravel()).any():
        raise ModelError(f"The numbers of trials are not those of the observed successes. {_RESTORE}")
    return np.asarray(count.ravel() - successes.ravel())


def _training_values(graph: Graph, trace: object) -> Held:
    """As the trace records them, if it does: `pm.set_data` may since have put other rows in the model."""
    recorded = group_of(trace, "constant_data")
    return {data: np.array(recorded.get(data.name, data.get_value()), data.dtype) for data in graph.data}


def _check_unchanged(model: pm.Model, observed: Variable, graph: Graph, held: Held) -> None:
    def matters(data: Variable) -> bool:
        """The observed states mostly give only the number of rows, which new rows replace."""
        is_observed = depends_on(model.rvs_to_values[observed], [data])
        return not is_observed or graph.output in computed_from_values([data], [graph.output])

    differing = (data for data, value in held.items() if not np.array_equal(value, data.get_value()))
    if changed := [data.name for data in differing if matters(data)]:
        raise ModelError(f"The pm.Data {listed(changed)} is not what the trace was sampled with. Set it back.")


def _columns_of_inputs(
    model: pm.Model, observed: Variable, held: Held, inputs: Inputs | None, rows: int
) -> dict[Variable, Labels]:
    """The names of the columns of each pm.Data that new rows replace."""
    predictors = [data for data in held if not depends_on(model.rvs_to_values[observed], [data])]
    if inputs is None:
        inputs = {data.name: _own_columns(model, data) for data in predictors if held[data].shape[:1] == (rows,)}
    if not inputs:
        raise ModelError(
            f"The likelihood depends on no pm.Data with a value for each of the {rows} rows, so new rows have no way "
            "in. Wrap each predictor in pm.Data, with the training rows. The trace that you have will still serve."
        )
    columns = {}
    for name, given in inputs.items():
        data = _variable(model, name, model.data_vars, "pm.Data")
        names = as_labels(given if isinstance(given, Iterable) and not isinstance(given, str) else [given], "column")
        if data not in predictors:
            raise ModelError(f"The probabilities do not depend on {name!r}, given the draws. Take it out of inputs=.")
        if (shape := held[data].shape) != (rows, len(names)) and (shape, len(names)) != ((rows,), 1):
            raise ModelError(
                f"The pm.Data {name!r} has the shape {shape}, but the model observes {rows} rows, and inputs= gives "
                f"it {len(names)} column(s). It must have the rows on its first axis, and a name for each column."
            )
        columns[data] = names
    return columns


def _own_columns(model: pm.Model, data: Variable) -> Labels:
    """A vector's own name, or the labels of a matrix's second dimension."""
    width, dims = math.prod(data.get_value().shape[1:]), list(model.named_vars_to_dims.get(data.name) or ())
    labels: Labels | None = model.coords.get(dims[1]) if len(dims) > 1 else None
    if labels is None and width > 1:
        raise ModelError(
            f"The pm.Data {data.name!r} has {width} columns with no names. Give them in order, as "
            f"inputs={{{data.name!r}: [...]}}."
        )
    return labels or (data.name,)


def _training_rows(model: pm.Model, graph: Graph, held: Held, columns: dict[Variable, Labels]) -> pd.DataFrame:
    table: dict[Label, Array | pd.Categorical] = {}
    for data, names in columns.items():
        for name, values in zip(names, held[data].reshape(-1, len(names)).T, strict=True):
            levels = model.coords.get(name) if values.dtype.kind in "iu" and graph.is_index(data) else None
            # Labels that are numbers could be mistaken for the codes, so only text stands in for them.
            if levels and all(isinstance(level, str) for level in levels):
                values = pd.Categorical.from_codes(values, as_labels(levels, "level"))
            if not np.array_equal(table.setdefault(name, values), values):
                raise ModelError(
                    f"inputs= gives column {name!r} to {data.name!r} and to another pm.Data, which hold different "
                    "values. Give each a column of its own."
                )
    return pd.DataFrame(table)


def _input(graph: Graph, data: Variable, values: Array, names: Labels, features: Labels) -> Input:
    places, whole = [features.index(name) for name in names], values.dtype.kind != "f"
    is_index = graph.is_index(data) and (whole or len(names) == 1) and not (values % 1).any()
    index_range = (float(values.min()), float(values.max())) if is_index else None
    return Input(data.name, places if data.ndim == 2 else places[0], whole, index_range)


def _with_spare_levels(sampled: SampledPyMC, x: Table) -> SampledPyMC:
    """Widen each index to the entries that the model has, as it may keep some that no training row uses."""

    def has_entry(place: int, code: float) -> bool:
        values = sampled.values(x[:1])
        values[place] = np.full_like(values[place], code)
        try:
            sampled.by_draw.at_first(1, values)  # unlike compiled code, this checks its indices
        except IndexError:
            return False
        return True

    inputs, most = list(sampled.inputs), max(draws[0, 0].size for draws in sampled.posterior.values())
    for place, data in enumerate(inputs):
        if data.index_range is not None:
            low, high = data.index_range
            above = itertools.takewhile(functools.partial(has_entry, place), high + 1 + np.arange(most))
            inputs[place] = replace(data, index_range=(low, float(max(above, default=high))))
    return replace(sampled, inputs=tuple(inputs))


def _parameter_draws(
    model: pm.Model, graph: Graph, posterior: xr.Dataset, inputs: list[Variable], rows: int
) -> Variables:
    """The draws of the free variables and the deterministics, less any by row, which would give the rows away."""
    if graph.observed:
        raise ModelError(
            f"The probabilities depend on {listed(variable.name for variable in graph.observed)}, which the model "
            "also observes. Let them depend on a pm.Data of the same values. The trace that you have will still serve."
        )
    if not graph.parameters:
        raise ModelError("The probabilities depend on no free variable, so the trace has no bearing on them.")
    if missing := [variable.name for variable in graph.parameters if variable.name not in posterior]:
        raise ModelError(
            f"The trace has no draws of {listed(missing)}. Give the trace of this model, with all its free variables."
        )
    fixed = [variable for variable in model.deterministics if not depends_on(variable, inputs, model.free_RVs)]
    drawn = [variable for variable in [*model.free_RVs, *fixed] if variable.name in posterior]
    by_row = {
        name for name, values in posterior.items() if rows in values.isel(chain=0, draw=0, missing_dims="ignore").shape
    }
    return copied(posterior, [v.name for v in drawn if v in graph.parameters or v.name not in by_row])


def not_states(name: str) -> ModelError:
    return ModelError(
        f"{name!r} must observe one state for each row, coded 0, 1 and so on, with each code occurring and no other "
        "possible. Use pm.Bernoulli, pm.Categorical or an ordinal likelihood; or for counts of independent trials, "
        "pm.Binomial or pm.Multinomial."
    )


def checked_probability(sampled: SampledPyMC, x: Table, not_rowwise: ModelError) -> Floats:
    """The training rows' probabilities at the first draws, once they are known to hold in any batch."""

    def log_table(rows: Table) -> Floats:
        return sampled.by_draw.at_first(PROBED_DRAWS, sampled.values(rows))

    try:
        expected = log_table(x)
    except (TypeError, ValueError, IndexError, AssertionError) as error:
        raise ModelError("The draws do not fit the model's variables. Give the trace of this model.") from error
    if expected.shape[1] != len(x) or not sums_to_one(expected).all():
        raise not_states(sampled.observed)
    check_rowwise(lambda rows: np.exp(log_table(rows)), x, np.exp(expected), not_rowwise)
    return np.asarray(np.exp(expected))


def why_not_rowwise(graph: Graph, draws: Variables, inputs: list[Variable], rows: int) -> ModelError:
    """The likeliest cause, should a row's probabilities turn out to depend on its batch."""
    if left := [data.name for data in graph.data if data not in inputs and rows in data.get_value().shape]:
        return ModelError(
            f"The pm.Data {listed(left)} has a value for each of the {rows} training rows, and inputs= leaves it so. "
            "New rows would be scored with those values. Add it to inputs=."
        )
    if latent := [variable.name for variable in graph.parameters if rows in draws[variable.name].shape[2:]]:
        return ModelError(
            f"{listed(latent)} has a value for each of the {rows} training rows, and the trace has none for a new row. "
            "Write the model without it (pm.gp.HSGP in place of a latent process, say). Or pass draws of the "
            "probabilities to bd.decide and bd.Trials.from_proba."
        )
    if any(rows in np.shape(fixed.data) for fixed in graph.constants):
        return ModelError(
            f"The probabilities use a plain array with a value for each of the {rows} training rows, which new rows "
            "cannot replace. Wrap it in pm.Data. The trace that you have will still serve."
        )
    return ModelError(
        f"A row's probabilities depend on the other rows in its batch, as when {listed(data.name for data in inputs)} "
        "is standardized by its own mean inside the model, or the number of rows is fixed. Use the training rows' "
        "statistics as plain numbers, and sizes such as x.shape[0]. The trace that you have will still serve."
    )


def check_named_probability(sampled: SampledPyMC, name: str, x: Table, expected: Floats, posterior: xr.Dataset) -> None:
    """The variable that the user named must be the likelihood's own probabilities, in the model and in the trace."""

    def is_expected(draws: Floats) -> bool:
        is_second_alone = sampled.outcomes == 2 and draws.size == expected[..., 1].size
        return agree(draws.reshape(expected.shape[:2]), expected[..., 1]) if is_second_alone else agree(draws, expected)

    model, draws = sampled.whole, joined_chains(sampled.posterior)
    graph, inputs = Graph(model, model[name]), sampled.containers
    computable = graph.parameters and not graph.observed and all(rv.name in draws for rv in graph.parameters)
    if not computable or not is_expected(ByDraw(graph, inputs, draws).at_first(PROBED_DRAWS, sampled.values(x))):
        raise ModelError(
            f"{name!r} is not the probability that {sampled.observed!r} gives to each state, or to the second of two. "
            "Name the variable that is, or leave probability= out to use the likelihood itself."
        )
    if name in posterior and not is_expected(joined_chains(copied(posterior, [name]))[name][:PROBED_DRAWS]):
        raise ModelError(
            f"The trace's {name!r} is not what the model computes from the same draws, so the model or its data have "
            f"changed since. {_RESTORE}"
        )


def warn_if_sampled_otherwise(sampled: SampledPyMC, x: Table, log_likelihood: Vector) -> None:
    """The sampler's log density must move from draw to draw as that of the model and its supposed training rows does.

    `log_likelihood` is that of all those rows, at the first draws.
    """
    model, draws, stats = sampled.whole, joined_chains(sampled.posterior), joined_chains(sampled.stats)
    if by_row := [potential.name for potential in model.potentials if depends_on(potential, sampled.containers)]:
        notify(
            f"The potential {listed(by_row)} uses the rows, and leave-one-out cannot take a row's part out of it, so "
            "may be optimistic. Judge the model on held-out rows."
        )
        return
    recorded = stats.get("lp", stats.get("logp"))
    # Where other steps take turns with NUTS, the record is from the middle of a turn.
    is_nuts_alone = "accept" not in stats and not model.discrete_value_vars
    if recorded is None or not is_nuts_alone or any(variable.name not in draws for variable in model.free_RVs):
        return
    rest = ByDraw(Graph(model, log_density_without(model, model[sampled.observed])), sampled.containers, draws)
    try:
        steps = np.diff([recorded[:PROBED_DRAWS], rest.at_first(PROBED_DRAWS, sampled.values(x)) + log_likelihood])
    except (ValueError, IndexError, AssertionError):  # another observed variable now holds rows of another number
        return
    if not np.allclose(np.abs(steps[0]), np.abs(steps[1]), rtol=0, atol=_NATS):  # some samplers record the negative
        notify(
            f"The trace does not seem to have been sampled from this model on these {sampled.observed!r} rows, as its "
            f"log density is not theirs. If so, leave-one-out and the default class prior are wrong. {_RESTORE}"
        )
