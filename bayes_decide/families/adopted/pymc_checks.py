"""The checks that an adopted PyMC model scores new rows rightly, and that its trace is of its training rows."""

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.families.adopted.likelihood import ByDraw, Graph, log_density_without
from bayes_decide.families.adopted.presampled import PROBED_DRAWS, Variables, agree, check_rowwise, copied, sums_to_one
from bayes_decide.families.adopted.pymc_model import SampledPyMC, joined_chains
from bayes_decide.inference.builder import ModelError
from bayes_decide.inference.graphs import depends_on

_NATS = 1e-3
_RESTORE = (
    "A prediction that updates the trace overwrites its groups constant_data and observed_data. If one did, delete "
    "those two, and put the training rows back with pm.set_data."
)


def not_states(name: str) -> ModelError:
    return ModelError(
        f"{name!r} must observe one state for each row, coded 0, 1 and so on, with each code occurring and no other "
        "possible. Use pm.Bernoulli, pm.Categorical or an ordinal likelihood, and give counts of trials a row each."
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

    model, draws = sampled.model, joined_chains(sampled.posterior)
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
    model, draws, stats = sampled.model, joined_chains(sampled.posterior), joined_chains(sampled.stats)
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
