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
from bayes_decide.core.rows import index_of
from bayes_decide.core.types import Array, Label, Seed, Table, Vector
from bayes_decide.estimators.batches import Batches
from bayes_decide.families.base import Density, Family, LeftOut
from bayes_decide.families.diagnostics import warn_if_bad
from bayes_decide.families.leave_out import by_refitting, too_wide
from bayes_decide.families.training import Training
from bayes_decide.tables.schema import Schema, as_table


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

    @cached_property
    def left_out(self) -> LeftOut:
        if self.rows.unlabeled is not None:  # each label has shaped the unlabeled rows' shares
            return LeftOut(by_refitting(self.family.fit, self.training, 10))
        if too_wide(self.training) and not self.density.balances_left_out:
            notify(
                "There are more features than rows in a state, so leaving one row out can itself give its state away, "
                "and the result may be far too good. Use loo_trials(folds=10), or model='auto'."
            )
        return self.density.left_out(replace(self.training, quiet=True))

    def rng(self, random_state: Seed) -> np.random.Generator:
        """A generator from the caller's seed, or else from the one fixed at fit."""
        return np.random.default_rng([self.rows.seed, 1] if random_state is None else fixed_seed(random_state))


def fixed_seed(random_state: Seed) -> int:
    return int(np.random.default_rng(random_state).integers(2**32))
