"""A few rules that stand in for a model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.labels import label_array, plain
from bayes_decide.core.rounding import plain_number
from bayes_decide.core.rows import as_frame, index_of, joined
from bayes_decide.core.scores import with_data
from bayes_decide.core.types import Array, Codes, FrameLike, Labels, Table, TableLike, Vector
from bayes_decide.fitted.conditions import Line, sql_literal
from bayes_decide.tables.schema import Schema, as_table

NOT_JUDGED = (
    "What these rules cost is not measured, as the model holds no training rows. To measure it, give the training "
    "table again as data= (--data)."
)


@dataclass(frozen=True, eq=False, repr=False)
class ShortRules:
    """A few rules that stand in for a model. An estimator's `simplify` makes them, and `print` shows them.

    A case follows the first rule whose conditions it meets. A gap, or a category that training never saw, meets no
    condition on its column.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"debt": rng.integers(0, 20, 2000), "job": rng.choice(["fixed", "casual"], 2000)})
    >>> y = np.where((X.debt > 10) & (X.job == "casual"), "bad", "good")
    >>> loss = bd.Loss.by_action({"lend": {"good": -1, "bad": 5}, "refuse": {"good": 0, "bad": 0}})
    >>> short = bd.BayesClassifier(loss=loss, random_state=0).fit(X, y).simplify(leaves=4)
    >>> short.predict(pd.DataFrame({"debt": [15, 15], "job": ["casual", "fixed"]})).tolist()
    ['refuse', 'lend']
    """

    _lines: tuple[Line, ...]
    _actions: Labels
    _columns: Schema
    """Those that the rules name."""
    _schema: Schema
    """The model's, for rows without column names."""
    _shares: Vector
    _figures: xr.Dataset | None
    """The result of `risk` against the full model."""

    def _figure(self, name: str, sign: float = 1) -> float:
        return np.nan if self._figures is None else sign * float(self._figures[name]) + 0.0

    @property
    def risk(self) -> float:
        """The rules' mean loss, on rows that were left out of the search for them."""
        return self._figure("risk")

    @property
    def excess_risk(self) -> float:
        """What the rules cost a row over the full model, on rows that neither saw. NaN if there are no rows."""
        return self._figure("saving", -1)

    @property
    def excess_risk_interval(self) -> tuple[float, float]:
        """The 90% interval of `excess_risk`, which covers the sampling of the rows."""
        return self._figure("saving_upper", -1), self._figure("saving_lower", -1)

    @property
    def columns(self) -> Labels:
        """The columns that the rules name."""
        return self._columns.features

    @property
    def rules(self) -> pd.DataFrame:
        """A row for each rule, in order: `when`, in words; its `action`; and the `share` of the cases that it takes."""
        last = "otherwise" if len(self._lines) > 1 else "always"
        when = [" and ".join(map(str, conditions)) or last for conditions, _ in self._lines]
        actions = label_array(self._actions)[[action for _, action in self._lines]]
        index = pd.RangeIndex(1, 1 + len(when), name="rule")
        return pd.DataFrame({"when": when, "action": actions, "share": self._shares}, index)

    def predict(self, X: TableLike, *, data: FrameLike | None = None) -> Array:
        """Decide each row by the rules.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows. A frame needs only the columns that the rules name.
        data : DataFrame or mapping, optional
            More columns, if a rule names one of the costs' that is not in `X`.

        Returns
        -------
        ndarray
            Each row's action.
        """
        table = as_table(X)
        if not (self._schema.named and isinstance(table, pd.DataFrame)):
            table = self._schema.decode(self._schema.encode(table))
        index, beside = with_data(index_of(X), len(table), data)
        rows = as_frame(joined(table, beside, index))
        x = self._columns.encode(rows) if self._columns.features else np.zeros((len(rows), 0))
        actions = np.array([action for _, action in self._lines])
        return label_array(self._actions).take(actions.take(first_met(self._lines, self._columns, x)))

    def to_sql(self) -> str:
        """Write the rules as one `CASE` expression in standard SQL.

        Returns
        -------
        str
            For `SELECT ... AS decision FROM cases`. The table must hold gaps as NULL, numbers as numbers, and each
            category as it was spelled in training. If only some actions are numbers, all are given as text.
        """
        are_alike = len({isinstance(plain(action), str) for action in self._actions}) == 1
        results = [sql_literal(action if are_alike else str(action)) for action in self._actions]
        *ruled, (_, otherwise) = self._lines
        whens = [(" AND ".join(one.to_sql() for one in conditions), action) for conditions, action in ruled]
        lines = [f"  WHEN {when} THEN {results[action]}" for when, action in whens or [("1 = 1", otherwise)]]
        return "\n".join(["CASE", *lines, f"  ELSE {results[otherwise]}", "END"])

    def _sentences(self) -> Iterator[str]:
        for number, when, action, share in self.rules.itertuples():
            opening = when.capitalize() if number == len(self.rules) else f"If {when}"
            yield f"{number}. {opening}: {action} ({plain_number(100 * share, 2 if share < 0.99 else 4)}% of cases)."
        if len(self._lines) > 1:
            yield "Follow the first rule that fits. An empty cell fits no condition."
        if self._figures is None:
            yield NOT_JUDGED
            return
        excess, lower, upper = (plain_number(value, 3) for value in (self.excess_risk, *self.excess_risk_interval))
        yield f"Extra cost over the full model, on left-out rows: {excess} a case (90% interval {lower} to {upper})."

    def __repr__(self) -> str:
        return "\n".join(self._sentences())


def first_met(lines: tuple[Line, ...], columns: Schema, x: Table) -> Codes:
    """For each row, the place of the rule that it follows."""
    met = np.ones((len(lines), len(x)), dtype=bool)
    for own, (conditions, _) in zip(met, lines, strict=True):
        for condition in conditions:
            column = columns.features.index(condition.column)
            own &= condition.holds(x[:, column], columns.levels[column])
    return np.asarray(met.argmax(axis=0))
