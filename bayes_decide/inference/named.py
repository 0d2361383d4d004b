"""Letting a model function write `x["name"]`."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bayes_decide.core.labels import listed, suggestion
from bayes_decide.core.types import Labels

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable


class UnknownColumnError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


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


class Given(dict[object, "TensorVariable"]):
    """The given columns by name."""

    def __missing__(self, name: object) -> "TensorVariable":
        raise UnknownColumnError(
            f"Column {name!r} is not given; those that are, are {listed(self)}.{suggestion(name, tuple(self))} "
            "List it in PyMCModel(given=)."
        )
