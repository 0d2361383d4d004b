"""What a recipe for derived features supplies."""

import itertools
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed, suggestion
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Label, Labels, Vector

_BLANKS = ("", "?", ".", "-", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "unknown", "tbd")


class Derived(ABC):
    """Some features, and how to make them from the user's columns."""

    replaces_source: ClassVar[bool] = False
    """Whether a source that is a category stops being a feature itself."""
    follows_the_clock: ClassVar[bool] = False
    """Whether a batch differs from the training rows in them just for being of one day or month."""

    @property
    @abstractmethod
    def sources(self) -> Labels: ...

    @property
    @abstractmethod
    def names(self) -> Labels: ...

    @property
    def owner(self) -> Label:
        """What a reason calls all of them."""
        return self.sources[0]

    @property
    @abstractmethod
    def in_words(self) -> str: ...

    @abstractmethod
    def columns(self, table: pd.DataFrame) -> list[pd.Categorical | Vector]: ...


def with_derived(table: pd.DataFrame, derived: tuple[Derived, ...], known: Labels = ()) -> pd.DataFrame:
    """The table with the derived features that it does not have yet. Those whose source it lacks are gaps.

    A source that seems only to be renamed is an error. `known` columns are no other's new name.
    """
    added: dict[Label, object] = {}
    for one in derived:
        if one.names[0] in table.columns:
            continue
        if missing := [source for source in one.sources if source not in table.columns]:
            if hint := suggestion(missing[0], [name for name in table.columns if name not in known]):
                raise ValueError(f"X lacks the column {listed(missing)}, which the model uses.{hint} Rename or add it.")
            notify(f"The rows lack column {listed(missing)}, which the model uses. It is treated as not measured.")
        added.update(zip(one.names, itertools.repeat(np.nan) if missing else one.columns(table), strict=False))
    return pd.concat([table, pd.DataFrame(added, table.index, copy=False)], axis=1) if added else table


def distinct_texts(column: pd.Series) -> tuple[Codes, pd.Series]:
    """Each row's place among the texts, or -1 for a blank; and those, each labeled by the first row that has it."""
    codes, values = pd.factorize(column)
    is_whole = values.dtype.kind == "f" and (values % 1 == 0).all()
    texts = pd.Series(
        np.asarray(values.astype(np.int64) if is_whole else values, dtype=object), dtype=str, name=column.name
    )
    texts = texts.str.strip(" \t\xa0'").set_axis(column.index[codes >= 0][~pd.Index(codes[codes >= 0]).duplicated()])
    is_filled = ~texts.str.lower().isin(_BLANKS).to_numpy()
    return np.append(np.where(is_filled, is_filled.cumsum() - 1, -1), -1)[codes], texts[is_filled]
