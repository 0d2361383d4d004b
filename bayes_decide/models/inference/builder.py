"""Opening a PyMC model, calling a model function inside it, and the pieces that the built-in models share."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayes_decide.core.labels import listed, suggestion
from bayes_decide.core.types import Codes, Labels, Table

if TYPE_CHECKING:
    import pymc as pm
    from pytensor.tensor import TensorVariable

type ModelFunction = Callable[..., object]

RESERVED = ("x", "state_index", "state_counts")
"""The names under which the data enter a model."""
_DIMENSIONS = ("obs", "row", "feature", "state", "chain", "draw")


class ModelError(ValueError):
    """The error for a PyMC model that cannot be scored correctly. It is a `ValueError`.

    A model must give each row a density of its own, which also holds at new rows. Most models that do not are
    refused before any sampling: for instance one that observes a fixed array in place of `x`, leaves a column out or
    counts it twice, or has a parameter for each training row. The message names the variable and the remedy.

    Examples
    --------
    This model forgets `observed=x`.

    >>> import pymc as pm
    >>> def model(x):
    ...     pm.Normal("value", pm.Normal("mean"), 1)
    >>> try:
    ...     bd.DensityEstimator(bd.PyMCModel(model)).fit([[0.1], [0.4], [0.9]])
    ... except bd.ModelError as error:
    ...     print(error)
    The model observes nothing. Give its likelihood observed=x, and do not open a new pm.Model.
    """


class UnknownColumnError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Given(dict[object, "TensorVariable"]):
    """The given columns by name."""

    def __missing__(self, name: object) -> "TensorVariable":
        raise UnknownColumnError(
            f"Column {name!r} is not given; those that are, are {listed(self)}.{suggestion(name, tuple(self))} "
            "List it in PyMCModel(given=)."
        )


@dataclass(frozen=True)
class Regression:
    """f(x, t) as a model function of rows whose last column is t. Only that column is observed."""

    function: ModelFunction
    actions: Labels = ()
    """With these, the function is f(x, action, t), and the column before t holds each row's place among them."""

    def __call__(self, *arguments: "TensorVariable") -> None:
        self.function(*arguments)

    def after_x(self, rows: "TensorVariable") -> list["TensorVariable"]:
        import pymc as pm

        if not self.actions:
            return [rows[:, -1]]
        pm.modelcontext(None).add_coord("action", coordinate(self.actions))
        return [rows[:, -2].astype("int64"), rows[:, -1]]


@dataclass(frozen=True)
class Conditioned:
    """A function that takes `given`, as a model function of rows that begin with the given columns."""

    function: ModelFunction
    names: Labels
    levels: tuple[Labels | None, ...]

    def __call__(self, *arguments: "TensorVariable", given: Given) -> None:
        self.function(*arguments, given=given)

    def columns(self, rows: "TensorVariable") -> Given:
        """A category arrives as its codes, and becomes a dimension of the open model."""
        import pymc as pm

        given = Given()
        for place, (name, levels) in enumerate(zip(self.names, self.levels, strict=True)):
            given[name] = rows[:, place] if levels is None else rows[:, place].astype("int64")
            if levels is not None:
                if str(name) in (*RESERVED, *_DIMENSIONS):
                    raise ModelError(f"The given column {name!r} would become a dimension that is taken. Rename it.")
                pm.modelcontext(None).add_coord(str(name), coordinate(levels))
        return given


def given_columns(function: ModelFunction, width: int) -> int:
    """How many leading columns the model is conditioned on, and does not observe."""
    if isinstance(function, Conditioned):
        return len(function.names)
    return width - 1 if isinstance(function, Regression) else 0


def coordinate(labels: Labels) -> Labels:
    """Labels as a PyMC coordinate. Samplers store these in typed arrays, so mixed or unusual ones become text."""
    return labels if {type(label) for label in labels} in ({str}, {int}) else tuple(map(str, labels))


def open_model(states: Labels) -> "pm.Model":
    """A new PyMC model with the dimension `state`, apart from any model that the user has open."""
    import pymc as pm
    import pytensor

    if pytensor.config.floatX != "float64":
        raise ModelError(f"PyTensor's floatX is {pytensor.config.floatX}, and densities need float64. Set it to that.")
    return pm.Model(coords={"state": coordinate(states)}, model=None)


def function_name(function: ModelFunction) -> str:
    if isinstance(function, Regression | Conditioned):
        return function_name(function.function)
    return getattr(function, "__name__", None) or repr(function)


def required_arguments(function: ModelFunction) -> int:
    """Apart from `given`, which is passed by keyword."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(function).parameters.values()
    return sum(p.kind in positional and p.default is p.empty and p.name != "given" for p in parameters)


def takes_given(function: object) -> bool:
    return callable(function) and "given" in inspect.signature(function).parameters


def is_joint(function: ModelFunction) -> bool:
    """Whether the function takes the states too, and so is one model for all of them."""
    if isinstance(function, Regression):
        return False
    function = function.function if isinstance(function, Conditioned) else function
    if (arguments := required_arguments(function)) not in (1, 2):
        raise ModelError(f"{function_name(function)} requires {arguments} arguments. Write it as f(x) or f(x, state).")
    return arguments == 2


def observe(function: ModelFunction, x: Table, state: Codes, features: Labels, feature: str = "feature") -> None:
    """Put the rows into the open model and let the function declare its variables on them."""
    import pymc as pm

    model, given = pm.modelcontext(None), given_columns(function, len(features))
    shown = slice(given - bool(function.actions)) if isinstance(function, Regression) else slice(given, None)
    # Parts of one model that have other columns, as a class prior does, keep their dimensions apart.
    feature = feature if model.coords.get(feature) in (None, coordinate(features[shown])) else model.name_for(feature)
    model.add_coord(feature, coordinate(features[shown]))
    if given:
        feature = "feature_or_t" if isinstance(function, Regression) else f"given_or_{feature}"
        model.add_coord(feature, coordinate(features))
    rows = pm.Data("x", np.zeros(x.shape), dims=("obs", feature), shape=(None, len(features)))
    rows.set_value(np.ascontiguousarray(x))  # pm.Data itself refuses NaN
    if "row" not in model.coords:
        model.add_coord("row", length=rows.shape[0])
    others = [pm.Data("state_index", state.astype(np.int32))] if is_joint(function) else []
    keywords = {"given": function.columns(rows)} if isinstance(function, Conditioned) else {}
    with with_names(rows[:, shown] if given else rows, features[shown], features[: shown.start or 0]) as named:
        call(function, [named, *(function.after_x(rows) if isinstance(function, Regression) else others)], **keywords)


def call(function: ModelFunction, arguments: list["TensorVariable"], **keywords: object) -> None:
    """Call the user's function, and turn a ValueError from it into a ModelError with a likely remedy."""
    try:
        function(*arguments, **keywords)
    except ModelError:
        raise
    except UnknownColumnError as error:
        raise ModelError(f"{function_name(function)} failed. {error}") from None
    except (KeyError, TypeError) as error:
        if "given" not in keywords:
            raise
        raise ModelError(
            f"{function_name(function)} failed: {error} A given column of text or categories arrives as integer codes, "
            "in the order of its dimension. One of numbers has no dimension: if they are ids, use .astype('category')."
        ) from error
    except ValueError as error:
        if any(f"name {name} already exists" in str(error) for name in RESERVED):
            hint = f"The names {', '.join(RESERVED)} are reserved for the data; rename the variable."
        elif "incompatible coordinate" in str(error):
            hint = "The dimensions 'obs', 'row', 'feature' and 'state' are provided; rows cannot have labels."
        else:
            hint = "x is symbolic, so use PyTensor operations on it (x.mean(axis=0)), not its values."
        raise ModelError(f"{function_name(function)} failed: {error} {hint}") from error


@contextlib.contextmanager
def with_names(x: "TensorVariable", names: Labels, given: Labels = ()) -> Iterator["TensorVariable"]:
    """Within the block, a name or a list of them selects columns of x. Afterwards it is a plain variable again."""
    plain = type(x)

    def place(name: str) -> int:
        if name in given:
            raise UnknownColumnError(f"Column {name!r} is given, so it is not modeled. Write given[{name!r}].")
        if name not in names:
            raise UnknownColumnError(
                f"x has no column {name!r}; it has the numeric columns {listed(names)}.{suggestion(name, names)} "
                "To condition on a column of text, list it in PyMCModel(given=)."
            )
        return names.index(name)

    def select(variable: "TensorVariable", key: object) -> "TensorVariable":
        if isinstance(key, str):
            key = slice(None), place(key)
        elif isinstance(key, list) and key and all(isinstance(name, str) for name in key):
            key = slice(None), [place(name) for name in key]
        return plain.__getitem__(variable, key)

    x.__class__ = type(plain.__name__, (plain,), {"__getitem__": select})
    try:
        yield x
    finally:
        x.__class__ = plain


def dimension(name: str, labels: Labels) -> str:
    """Add a labeled dimension to the open model, and give its name."""
    import pymc as pm

    pm.modelcontext(None).add_coord(name, coordinate(labels))
    return name


def state_dims(state: int | None) -> tuple[str, ...]:
    """A model of all the states has a leading dimension for them; that of one state has none."""
    return ("state",) if state is None else ()


def for_rows(parameter: "TensorVariable", row_states: Codes, state: int | None) -> "TensorVariable":
    """A parameter as rows of these states see it. In the model of one `state` they all see the same."""
    return parameter[row_states] if state is None else parameter


def feature_dim(x: "TensorVariable") -> str:
    """The name of the dimension over the columns of `x`, which differs when it is one block among several."""
    import pymc as pm

    return str(pm.modelcontext(None).named_vars_to_dims[x.name][1])


def scale_root(name: str, width: int) -> "TensorVariable":
    """A prior on the Cholesky factor of a covariance of standardized columns."""
    import pymc as pm

    # An inverse-gamma keeps a state with tied rows from collapsing to no spread at all.
    if width == 1:
        return pm.InverseGamma(name, 1.0, 0.2)[None, None]
    spreads = pm.InverseGamma.dist(1.0, 0.2, shape=width)
    packed = pm.LKJCholeskyCov(name, n=width, eta=2, sd_dist=spreads, compute_corr=False)
    return pm.math.expand_packed_triangular(width, packed)
