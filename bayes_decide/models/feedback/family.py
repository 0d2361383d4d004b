"""A model of feedback as a family, so that all that is built on a fitted model serves it too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn, cast

import numpy as np

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.blocks import in_parallel, row_blocks, serial_blas
from bayes_decide.core.feedback import ByAction, Log
from bayes_decide.core.notices import NotSupportedError, check_choice
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Floats, Label, Labels, Mask, Table, Vector
from bayes_decide.models.abilities import Discriminates
from bayes_decide.models.amounts.family import CurveFamily, check_complete, with_amount
from bayes_decide.models.contract import Family
from bayes_decide.models.feedback.coding import Coder, Prepared
from bayes_decide.models.feedback.outcomes import AdditiveOutcomes, Outcomes, Rows, SampledOutcomes
from bayes_decide.models.feedback.propensity import PastActions, own_chances
from bayes_decide.models.inference.builder import ModelFunction
from bayes_decide.models.pymc.family import PyMCModel
from bayes_decide.models.regression import SampledCurve
from bayes_decide.tables.training import Training

type FeedbackModel = str | PyMCModel | ModelFunction

_BLOCK_ROWS = 2048
_BANDS = 4
_ACTION = "<action>"


class FeedbackFamily(Family):
    learns_gaps = True

    def __init__(self, model: FeedbackModel) -> None:
        self.model = model

    def fit(self, rows: Training) -> "FeedbackDensity":
        if isinstance(self.model, str):
            check_choice("A bandit's model, if it is a name,", self.model, ("auto",))
        log = cast(Log, rows.log)
        counts, seen = (np.bincount(log.action, weight, len(log.actions)) for weight in (None, log.is_seen))
        if not (has_outcomes := (seen == counts) & (counts > 0)).any():
            raise ValueError("No action has its outcomes recorded, so there is nothing to learn. Add rows that do.")
        outcome = rows.state if rows.amount is None else _bands(rows.amount)
        outcomes: Outcomes
        with serial_blas():
            prepared = Prepared.of(rows, log.action * (outcome.max() + 1) + outcome)
            past, chances = PastActions.fit(prepared, log)
            weighed = past.weighed(log, chances, own := own_chances(prepared, log, chances))
            if isinstance(self.model, str):
                outcomes = AdditiveOutcomes.fit(prepared, rows, log, has_outcomes, own)
        if not isinstance(self.model, str):
            curve = CurveFamily(self.model).fit(as_regression(rows, has_outcomes), log.actions).curve
            outcomes = SampledOutcomes(cast(SampledCurve, curve), len(rows.states))
        facts = has_outcomes, past.has_overlap(prepared, log, chances), rows.features, rows.states
        return FeedbackDensity(log.actions, prepared.coder, past, outcomes, *facts, prepared.fold, weighed)


def _bands(amount: Vector) -> Codes:
    return np.searchsorted(np.quantile(amount, np.arange(1, _BANDS) / _BANDS, method="lower"), amount)


def as_regression(rows: Training, has_outcomes: Mask | None = None) -> Training:
    """The rows as those of an amount, with the action as the last feature. By default, those without outcomes too."""
    action = np.zeros(0, dtype=np.intp) if rows.log is None else rows.log.action
    amount = 1.0 * rows.state if rows.amount is None else rows.amount
    columns = {"features": (*rows.features, _ACTION), "levels": (*rows.levels, None), "states": AMOUNT}
    x, state = np.column_stack([rows.x, action]), np.zeros_like(action)
    rows = replace(rows, x=x, state=state, amount=amount, log=None, **columns)  # type: ignore[arg-type]
    return rows if has_outcomes is None else rows.rows(has_outcomes[action])


class LeftOutFeedback(NamedTuple):
    belief: ByAction
    log: Log
    pareto_k: Vector | None = None
    draws: int = 0


@dataclass(frozen=True, eq=False)
class FeedbackDensity(Discriminates):
    """No state is likelier than another until an action is taken. All that the model knows is in its `belief`."""

    actions: Labels
    coder: Coder
    past: PastActions
    outcomes: Outcomes
    has_outcomes: Mask
    has_overlap: bool
    features: Labels
    states: Labels
    fold: Codes | None
    log: Log | None
    """The training rows' folds, and their log with its weights. They are dropped along with the rows."""

    title = "a model of feedback"
    is_calibrated = True

    @property
    def curve(self) -> SampledCurve | None:
        return self.outcomes.curve if isinstance(self.outcomes, SampledOutcomes) else None

    @property
    def shares(self) -> Vector:
        return np.full(len(self.states), 1 / len(self.states))

    @property
    def holds_rows(self) -> bool:
        return self.curve is not None and self.curve.holds_rows

    @property
    def method(self) -> str:
        return "sparse additive effects by variational Bayes, with trees" if self.curve is None else self.curve.method

    def log_likelihood(self, x: Table) -> Table:
        return np.zeros((len(x), len(self.states)))

    def rows(self, x: Table, without: int | None = None) -> Rows:
        if self.curve is not None:
            check_complete(x, self.features)
        coded = self.coder(x)
        return Rows(x, coded, self.past.chances(coded, without), without)

    def _in_blocks[Part](self, work: Callable[[slice], Part], rows: int) -> list[Part]:
        blocks = row_blocks(rows, _BLOCK_ROWS)
        return in_parallel(work, blocks) if self.curve is None else [work(block) for block in blocks]

    def _belief(self, rows: Rows) -> ByAction:
        mean = self.outcomes.means(rows)
        predictives = self.outcomes.predictives(rows, mean[..., 0]) if self.states == AMOUNT else ()
        return ByAction(
            self.actions, self.states, mean, self.past.supported(rows.chances), self.has_outcomes, predictives
        )

    def belief(self, x: Table) -> ByAction:
        return ByAction.joined(self._in_blocks(lambda block: self._belief(self.rows(x[block])), len(x)))

    def means(self, x: Table) -> Floats:
        return np.concatenate(self._in_blocks(lambda block: self.outcomes.means(self.rows(x[block])), len(x)))

    def chances(self, x: Table) -> Table:
        return np.concatenate(self._in_blocks(lambda block: self.rows(x[block]).chances, len(x)))

    def mean_draws(self, x: Table) -> Floats:
        return self.outcomes.draws(self.rows(x))

    def left_out(self, rows: Training) -> LeftOutFeedback:
        assert self.fold is not None
        log, log_weights, pareto_k = cast(Log, self.log), None, None
        if isinstance(self.outcomes, SampledOutcomes):
            both = with_amount(as_regression(rows))
            log_weights, pareto_k = self.outcomes.left_out_weights(both, self.has_outcomes[log.action])
        parts = [held[block] for held in rows_by_code(self.fold) for block in row_blocks(len(held), _BLOCK_ROWS)]
        beliefs = []
        for held in parts:
            unseen = self.rows(rows.x[held], int(self.fold[held[0]]))
            beliefs.append(
                self._belief(unseen._replace(log_weights=None if log_weights is None else log_weights[:, held]))
            )
        belief = ByAction.joined(beliefs).take(np.argsort(np.concatenate(parts)))
        return LeftOutFeedback(belief, log, pareto_k, self.curve.draws if self.curve else 0)

    def without_rows(self, rows: Training) -> "FeedbackDensity":
        if self.curve is None:
            return replace(self, fold=None, log=None)
        curve = self.curve.without_rows(with_amount(as_regression(rows, self.has_outcomes)))
        return replace(self, fold=None, log=None, outcomes=SampledOutcomes(curve, len(self.states)))

    def prior_fingerprint(self) -> Vector:
        return np.zeros(0) if self.curve is None else self.curve.prior_fingerprint()

    def new_levels(self) -> dict[Label, str]:
        return {}

    def refuse(self) -> NoReturn:
        raise NotSupportedError("A model of feedback has no p(x).", "Fit a bd.DensityEstimator for that.")
