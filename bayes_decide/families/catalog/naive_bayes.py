"""Columns that are independent given the state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayes_decide.core.labels import position
from bayes_decide.core.options import check_choice
from bayes_decide.core.types import Codes, Labels
from bayes_decide.data.training import Training
from bayes_decide.families.columns.categorical import NumberCoded
from bayes_decide.families.columns.counts import Counts
from bayes_decide.families.compose.numeric import NumericFamily, column_scope
from bayes_decide.families.contract import Block, Density, Family
from bayes_decide.families.gaussian.family import Gaussian
from bayes_decide.families.pymc.family import PyMCModel
from bayes_decide.inference.builder import ModelFunction

type ColumnKind = str | Family | ModelFunction
_KINDS = ("normal", "categorical", "bernoulli", "count")


class NaiveBayes(NumericFamily):
    """Columns that are independent given the state, each with a model of its own.

    The named kinds of column are conjugate, and have exact posteriors. Text, category and boolean columns are
    always categorical.

    Parameters
    ----------
    columns : mapping, optional
        From a numeric column's name (or position, in an array) to its kind: "normal", "count" (Poisson),
        "bernoulli" (0 or 1), "categorical" (number codes), any family such as `bd.StudentT()`, or a PyMC function.
    default : str, family or function, default "normal"
        The kind of the numeric columns that `columns` does not name.

    Notes
    -----
    p(x | state) = Π p(xⱼ | state), over the columns j that were measured.

    The "normal" columns are `Gaussian("diagonal")`. A count's rate has an exponential prior around the column's
    mean, so its predictive is negative binomial. Categorical and Bernoulli columns have a uniform Dirichlet prior,
    which adds one row to each level.

    Examples
    --------
    >>> X = pd.DataFrame({"links": [0, 1, 0, 4, 6, 5], "known_sender": [True, True, False, False, False, False]})
    >>> y = ["ham", "ham", "ham", "spam", "spam", "spam"]
    >>> clf = bd.BayesClassifier(bd.NaiveBayes({"links": "count"})).fit(X, y)
    >>> clf.predict(pd.DataFrame({"links": [2, 2], "known_sender": [True, False]})).tolist()
    ['ham', 'spam']
    """

    takes_unlabeled = True
    merges_exactly = True

    def __init__(self, columns: Mapping[Any, ColumnKind] | None = None, *, default: ColumnKind = "normal") -> None:
        self.columns = columns
        self.default = default

    @property
    def independent_columns(self) -> bool:
        return True

    def check(self, rows: Training) -> None:
        for name, kind in (self.columns or {}).items():
            if rows.levels[position(name, rows.features, "column")] is not None and kind not in _KINDS[1:3]:
                raise ValueError(f"Column {name!r} is categorical, so it cannot be {kind!r}. Convert it to numbers.")
        for kind in [self.default, *(self.columns or {}).values()]:
            if not isinstance(kind, Family) and not callable(kind):
                check_choice("A column's kind, if not a family or a function,", kind, _KINDS)
            if rows.unlabeled is not None and not getattr(kind, "takes_unlabeled", isinstance(kind, str)):
                raise ValueError(f"{kind!r} cannot learn from unlabeled rows. Drop them, or use a conjugate kind.")

    def like(self, density: Density) -> Family:
        def same(kind: ColumnKind) -> ColumnKind:
            return kind.like(density) if isinstance(kind, Family) else kind

        return NaiveBayes({name: same(kind) for name, kind in (self.columns or {}).items()}, default=same(self.default))

    def tunes_prior(self, features: Labels) -> bool:
        kind = (self.columns or {}).get(features[0], self.default)
        return not isinstance(kind, Family) or kind.tunes_prior(features)

    def check_mergeable(self) -> None:
        if not all(isinstance(kind, str) for kind in [self.default, *(self.columns or {}).values()]):
            super().check_mergeable()

    def check_takes_weights(self) -> None:
        for kind in [self.default, *(self.columns or {}).values()]:
            if isinstance(kind, Family):
                kind.check_takes_weights()
            elif callable(kind):
                PyMCModel(kind).check_takes_weights()

    def counted_columns(self, features: Labels) -> tuple[bool, ...]:
        return tuple((self.columns or {}).get(name, self.default) in ("categorical", "bernoulli") for name in features)

    def fit_numeric(self, rows: Training) -> Density:
        return Gaussian("diagonal").fit_numeric(rows)

    def numeric_blocks(self, rows: Training, columns: Codes) -> list[Block]:
        kinds = {column: (self.columns or {}).get(rows.features[column], self.default) for column in columns}
        normal = np.array([column for column, kind in kinds.items() if kind == "normal"], dtype=np.intp)
        blocks = super().numeric_blocks(rows, normal)
        for column in np.setdiff1d(columns, normal):
            density = _fit_column(kinds[column], rows.columns(column[None]))
            blocks.append(Block(column[None], density, column_scope(rows, column)))
        return blocks


def _fit_column(kind: ColumnKind, rows: Training) -> Density:
    if not isinstance(kind, str):
        return (kind if isinstance(kind, Family) else PyMCModel(kind)).fit(rows)
    if kind == "count":
        return Counts.fit(rows)
    values = np.unique(
        rows.x[~np.isnan(rows.x)] if rows.statistics is None else np.array(list(rows.statistics.tallies[0] or ()))
    )
    if kind == "bernoulli" and len(wrong := np.setdiff1d(values, [0, 1])):
        raise ValueError(f"Column {rows.features[0]!r} is Bernoulli, but holds {wrong[0]:g}. Use 'categorical'.")
    return NumberCoded.over(np.array([0.0, 1.0]) if kind == "bernoulli" else values, rows)
