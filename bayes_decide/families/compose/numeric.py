"""The shape that built-in families share: a block of numeric columns, with categorical ones beside it."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from bayes_decide.core.bayes import posterior
from bayes_decide.core.blocks import serial_blas
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.types import Codes, Table
from bayes_decide.data.training import Training
from bayes_decide.families.columns.categorical import Categorical
from bayes_decide.families.compose.product import Product
from bayes_decide.families.compose.screening import Redundant, screen
from bayes_decide.families.contract import Block, Density, Family
from bayes_decide.families.queries.scoring import evaluate

_MOST_EM_ROUNDS = 200
WARM_UP_ROUNDS = 10
_SETTLED = 1e-5


class NumericFamily(Family):
    """A family supplies `fit_numeric`. Screening, categorical columns and unlabeled rows are handled here."""

    @abstractmethod
    def fit_numeric(self, rows: Training) -> Density:
        """The density of columns that are all numeric, and none of them redundant."""

    def check(self, rows: Training) -> None:
        """Refuse bad options before any work."""

    @property
    def independent_columns(self) -> bool:
        return False

    def screened(self, rows: Training) -> Redundant:
        return screen(rows, copies_only=self.independent_columns)

    def numeric_blocks(self, rows: Training, columns: Codes) -> list[Block]:
        return [Block(columns, self.fit_numeric(rows.columns(columns)))] if len(columns) else []

    def fit(self, rows: Training) -> Density:
        self.check(rows)
        with serial_blas():
            redundant = self.screened(rows)
            rows = rows.mapped(redundant.fill_gaps)
            if rows.unlabeled is None:
                return self.fit_blocks(rows, redundant)
            with quietly():
                density, settled = self._fit_by_em(rows, rows.unlabeled, redundant)
        if not settled:
            notify(f"EM over the unlabeled rows had not settled after {_MOST_EM_ROUNDS} rounds. Label more rows.")
        return density

    def fit_blocks(self, rows: Training, redundant: Redundant) -> Density:
        blocks = self.numeric_blocks(rows, np.setdiff1d(rows.numeric, redundant.columns))
        return Product.of(blocks + categorical_blocks(rows), redundant, rows)

    def em_family(self, previous: Density | None, round_: int) -> "NumericFamily":
        """The family that a round of EM fits, given the round before."""
        return self

    def _fit_by_em(self, rows: Training, unlabeled: Table, redundant: Redundant) -> tuple[Density, bool]:
        """Each unlabeled row joins every state, weighted by its class probabilities under the last fit."""
        states = len(rows.states)
        labeled = replace(rows, unlabeled=None)
        x = np.vstack([rows.x, np.repeat(unlabeled, states, axis=0)])
        state = np.concatenate([rows.state, np.tile(np.arange(states), len(unlabeled))])
        density = self.em_family(None, 0).fit_blocks(labeled, redundant)
        shares = np.zeros((len(unlabeled), states))
        for round_ in range(_MOST_EM_ROUNDS):
            previous = shares
            shares = posterior(evaluate(density, unlabeled, states), np.log(1 + rows.counts + shares.sum(axis=0)))
            everyone = replace(labeled, x=x, state=state, groups=None, weight=np.append(rows.row_weight, shares))
            family = self.em_family(density, round_)
            density = family.fit_blocks(everyone, redundant)
            if np.abs(shares - previous).mean() < _SETTLED and round_ > WARM_UP_ROUNDS:
                return density, True
        return density, False


def categorical_blocks(rows: Training) -> list[Block]:
    return [
        Block(column[None], Categorical.fit(rows.columns(column[None])), column_scope(rows, column))
        for column in rows.categorical
    ]


def column_scope(rows: Training, column: int | np.intp) -> str:
    """A prefix for one column's variables. PyMC and netCDF both reserve some characters."""
    name = str(rows.features[column])
    safe = name.replace("/", "_").replace(":", "_")
    return f"{safe}_" if safe == name else f"{safe}_{column}_"
