"""Everything that a fit leaves behind, as one value, so that a failed fit changes nothing."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.labels import label_array
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_count
from bayes_decide.core.rows import index_of
from bayes_decide.core.types import Array, Label, Seed, Table, Vector
from bayes_decide.data.batches import Batches
from bayes_decide.data.schema import Schema, as_table
from bayes_decide.data.training import Training
from bayes_decide.families.contract import Density, Family, LeftOut
from bayes_decide.families.queries.diagnostics import warn_if_bad
from bayes_decide.families.queries.leave_out import by_refitting, warn_if_flattering

_MOST_SEARCHED = 200_000


@dataclass(frozen=True, eq=False)
class Fit:
    family: Family
    schema: Schema
    rows: Training
    density: Density
    class_prior: ClassPrior
    index: pd.Index
    data: pd.DataFrame | None = None
    """Columns beside the features, for per-row costs and `per=`."""
    unlabeled_index: pd.Index | None = None
    batches: Batches | None = None
    """Set if the fit was made in batches. `rows` is then a sample of them."""
    target: Label | None = None
    group: Label | None = None
    read_options: dict[str, Any] | None = None
    other_columns: dict[Any, str] | None = None
    """For a fit from a file: its states' and groups' columns, how it was read, and why other columns are unused."""
    folds: int | None = None
    """Set where refits are to stand in for leave-one-out."""

    @classmethod
    def of(
        cls, family: Family, schema: Schema, rows: Training, class_prior: ClassPrior, index: pd.Index, data: Any = None
    ) -> Self:
        family = copy.copy(family)  # later changes to the options must not reach the fit
        density = family.fit(rows)
        warn_if_bad(density, rows)
        return cls(family, schema, rows, density, class_prior, index, data)

    def read(self, given: Any) -> tuple[Table, pd.Index | None, pd.DataFrame | None]:
        """New rows as a matrix, with their labels and their frame if they have them."""
        if len(self.schema.features) == 1 and not hasattr(given, "columns") and np.ndim(given) == 1:
            given = (
                given.to_frame(self.schema.features[0]) if isinstance(given, pd.Series) else np.reshape(given, (-1, 1))
            )
        table = as_table(given)
        return self.schema.encode(table), index_of(given), table if isinstance(table, pd.DataFrame) else None

    def present(self, x: Table) -> pd.DataFrame | Array:
        """Rows in the form that the training rows had."""
        if self.schema.named:
            return self.schema.decode(x)
        return x if not len(self.rows.categorical) else np.asarray(self.schema.decode(x))

    def log_likelihood(self, x: Table) -> Table:
        return self.density.evaluate(x, len(self.rows.states))

    @property
    def partial(self) -> bool:
        """Whether `rows` are only some of the rows that were fitted."""
        return self.rows.statistics is not None and bool(self.rows.statistics.counts.sum() > len(self.rows.x))

    def as_batches(self) -> Batches:
        if self.batches is not None:
            return self.batches
        rows = self.training
        return Batches.of(self.family, self.present(rows.x), label_array(rows.states)[rows.state], (rows.seed, 0))

    def probe_rows(self) -> Table:
        if len(self.rows.x):
            return self.rows.x[:: 1 + len(self.rows.x) // 20]
        return self.density.simulate(4 * len(self.rows.states), len(self.rows.states), self.rng(None), None)[0]

    def fingerprint(self, probe: Table) -> Vector:
        """Numbers that change if the user's own code does."""
        return np.append(self.log_likelihood(probe), self.density.prior_fingerprint())

    @property
    def training(self) -> Training:
        if not len(self.rows.x):
            raise ValueError("This model holds no training rows. Use clf.trials(X, y) or clf.predictive_trials().")
        return self.rows

    def with_folds(self, folds: int | None) -> Self:
        if folds is None:
            return self
        check_count("folds", folds, least=2)
        return replace(self, folds=folds)

    @property
    def left_out(self) -> LeftOut:
        if self.folds is None and self.rows.unlabeled is None:
            warn_if_flattering(self.density, self.training)
        return self._left_out

    @cached_property
    def _left_out(self) -> LeftOut:
        if self.folds is not None or self.rows.unlabeled is not None:  # each label shaped the unlabeled rows' shares
            return LeftOut(by_refitting(self.family.fit, self.training, self.folds or 10))
        return self.density.left_out(replace(self.training, quiet=True))

    def warn_if_seen(self, x: Table) -> None:
        """Rows can coincide by chance, but only about as often as the training rows do among themselves."""
        if not 0 < len(self.rows.x) <= _MOST_SEARCHED:
            return
        seen = _row_hashes(x[:: 1 + len(x) // 1000]).isin(own := _row_hashes(self.rows.x))
        beyond_chance = seen.mean() > 0.05 + 3 * own.duplicated(keep=False).mean()
        if seen.sum() >= 5 and (beyond_chance or np.array_equal(x, self.rows.x, equal_nan=True)):
            notify(
                f"{seen.mean():.0%} of these rows are among the training rows, so they are not held out, and their "
                "risk will look too low. Use new rows, or leave-one-out."
            )

    def rng(self, random_state: Seed) -> np.random.Generator:
        """A generator from the caller's seed, or else from the one fixed at fit."""
        return np.random.default_rng([self.rows.seed, 1] if random_state is None else fixed_seed(random_state))


def _row_hashes(x: Table) -> pd.Series:
    return pd.util.hash_pandas_object(pd.DataFrame(x), index=False)


def fixed_seed(random_state: Seed) -> int:
    return int(np.random.default_rng(random_state).integers(2**32))
