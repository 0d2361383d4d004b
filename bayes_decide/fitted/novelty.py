"""Rows that are unlike anything seen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc, kolmogorov, ndtri_exp, stdtr

from bayes_decide.core.bayes import log, log_sum_exp, posterior
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.notices import check_choice, notify
from bayes_decide.core.rows import ranks_within, row_keys
from bayes_decide.core.scores import Novelty
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.shifts import design_effect
from bayes_decide.fitted.simulation import sample_rows
from bayes_decide.models.abilities import find
from bayes_decide.models.numerics import by_pattern, distinct_keys
from bayes_decide.models.product import Product
from bayes_decide.models.queries import shape
from bayes_decide.models.queries.sampling import sample_like
from bayes_decide.models.queries.scoring import gap_log_likelihood, rough_log_likelihood

_REFERENCE_ROWS = 10_000
_CHECKED_PATTERNS = 8
_CHECKED_GIVEN_ROWS = 300
_DOUBTFUL = 0.05
_CLUSTERED = 2.0
"""The least design effect that is worth allowing for."""
REFUTED = 1e-4
"""The p-value of a check below which the user is told that the model is wrong."""
_DRAWS, _ROWS_A_DRAW = 100, 20
_BLOCK_ROWS = 100
_SCORED_ROWS = 5000


def novelty(model: FittedModel, x: Table, method: str) -> Vector:
    """For each row, a p-value: the share of reference rows whose density p(x) is no higher than the row's.

    The reference rows are simulated, or with the method "loo" are the training rows, each left out. Simulated rows
    are as the model imagines them, so where the training rows are otherwise, those set the scale.
    """
    check_choice("method", method, ("predictive", "loo"))
    shape.check_proper(model.density)
    model = model.marginal
    if model.given.any():
        if method == "loo":
            raise ValueError("Rows with other given columns cannot be ranked. Use method='predictive'.")
        return density_check(model).corrected(_log_tail_given(model, x))
    density = _log_density(model, model.log_likelihood(x))
    if method == "loo":
        if np.isnan(x).any() or np.isnan(model.training.x).any():
            raise ValueError("Densities of different columns cannot be ranked. With gaps, use method='predictive'.")
        return _weighted_rank(_log_density(model, model.left_out().log_likelihood), model.rows.row_weight, density)
    p_value = _p_values(model, _log_tail(model, x, density))
    return np.where(_contradicted(model, x), 1 / (len(_simulated(model)) + 1), p_value)


def _p_values(model: FittedModel, log_tail: Vector) -> Vector:
    """As the training rows bear them out. If those are worth far fewer independent ones, a normal tail is Student's."""
    p_value = density_check(model).corrected(log_tail)
    if (effect := design_effect(model)).of_parameters < _CLUSTERED:
        return p_value
    distance = -ndtri_exp(log_tail - np.log(2)) / np.sqrt(1 + 1 / effect.rows)
    return np.asarray(np.maximum(p_value, 2 * stdtr(max(effect.rows - 1, 1), -distance)))


def _contradicted(model: FittedModel, x: Table) -> Mask:
    """Which rows break a linear relation that held in every training row, and that the density does not model."""
    breaks = [part.density.redundant.contradicted(part.data) for part in find(model.density, Product, x)]
    return np.any([np.zeros(len(x), dtype=bool), *breaks], axis=0)


def left_out_novelty(model: FittedModel) -> Vector:
    """The p-values that the training rows would get if they were new."""
    x, marginal = model.training.x, model.marginal
    if marginal.given.any():  # to leave the rows out would take refits, and move them little
        return novelty(model, x, "predictive")
    return _p_values(marginal, _left_out_tail(marginal, x, marginal.left_out().log_likelihood))


def at_level(model: FittedModel, p_value: Vector, level: float) -> Novelty:
    """The p-values as a policy of this level uses them, with a notice if the training rows cannot resolve it."""
    if level < 5 / _REFERENCE_ROWS:
        raise ValueError(f"Novelty is simulated, and resolves no level below {5 / _REFERENCE_ROWS:g}. Raise it.")
    check = density_check(model.marginal)
    if check.tail_fit < REFUTED and level < check.least:
        notify(
            f"The training rows have heavier tails than the model, and {len(check.log_tail)} of them cannot resolve a "
            f"novelty level of {level:g}. Rows beyond them all are called novel, as {check.least:.2%} of ordinary rows "
            "will be. Set novelty_level to at least that, add rows, or use a model that fits the tails."
        )
    return Novelty(p_value, check.least if check.tail_fit < REFUTED else 0.0)


@dataclass(frozen=True)
class DensityCheck:
    """How novel the model finds its own training rows, left out. If it is right, their p-values are uniform."""

    log_tail: Vector
    """Sorted, for independent rows; see `_log_tail`."""

    @property
    def least(self) -> float:
        """The smallest p-value that these rows can vouch for."""
        return 1 / (len(self.log_tail) + 1)

    @cached_property
    def tail_fit(self) -> float:
        """A p-value for there being too many novel rows, from the 1st, 2nd, 4th, ... most novel."""
        rows = len(self.log_tail)
        rank = 2 ** np.arange((rows // 4).bit_length())
        # The simulated rows are a sample too, so the chance is that of the order in which the two samples mix.
        simulated = np.exp(self.log_tail[rank - 1]) * (_REFERENCE_ROWS + 1)
        chances = betainc(rank, simulated + 1e-300, rows / (rows + _REFERENCE_ROWS))
        return float(np.min(chances * len(rank), initial=1))

    @cached_property
    def overall_fit(self) -> float:
        """The p-value of Kolmogorov's test, which allows for the error of the simulated rows."""
        rows = len(self.log_tail)
        distance = np.abs(np.exp(self.log_tail) - (np.arange(rows) + 0.5) / max(rows, 1)).max(initial=0)
        return float(kolmogorov(distance * np.sqrt(rows / (1 + 5 * rows / _REFERENCE_ROWS))))

    def corrected(self, log_tail: Vector) -> Vector:
        """The model's p-values if the rows bear them out, and otherwise ranks among the rows."""
        by_model: Vector = np.exp(log_tail).clip(1 / (_REFERENCE_ROWS + 1))
        if min(self.tail_fit, self.overall_fit) > _DOUBTFUL:
            return by_model
        by_rows = _rank(self.log_tail, log_tail)
        return np.where((by_rows > self.least) | (self.tail_fit < REFUTED), by_rows, np.minimum(by_rows, by_model))


def density_check(model: FittedModel) -> DensityCheck:
    """Computed once, on one row of each group, among those with the commonest patterns of gaps."""

    def check() -> DensityCheck:
        if model.novelty_of_rows is not None:
            return DensityCheck(model.novelty_of_rows)
        if model.given.any():  # the rows are not left out, which would take refits and move them little
            x = model.rows.x[np.unique(model.rows.units, return_index=True)[1]] if len(model.rows.x) else model.rows.x
            return DensityCheck(np.sort(_log_tail_given(model, x[:: 1 + len(x) // _CHECKED_GIVEN_ROWS])))
        if (left_out := model.left_out_if_possible()) is None:
            return DensityCheck(np.empty(0))
        rows = np.unique(model.rows.units, return_index=True)[1]
        if (weight := model.rows.weight) is not None:  # keep each row by chance, which leaves a plain sample
            rows = rows[distinct_keys(model.rows)[rows] < weight[rows] / weight[rows].max()]
        if model.class_prior_is_stated:
            rows = _in_expected_mix(model, rows)
        patterns = [rows[chosen] for chosen, _ in by_pattern(model.rows.x[rows])]
        rows = np.concatenate([rows[:0], *sorted(patterns, key=len)[-_CHECKED_PATTERNS:]])
        return DensityCheck(np.sort(_left_out_tail(model, model.rows.x[rows], left_out[rows])))

    return model.cached("density check", check)


def novelty_of_rows(model: FittedModel) -> Vector | None:
    """All that novelty needs of the training rows, for a file that is to hold none of them."""
    try:
        return density_check(model.marginal).log_tail
    except ValueError:  # it cannot simulate rows, or cannot score those that it does
        return None


def _in_expected_mix(model: FittedModel, rows: Codes) -> Codes:
    """As many of these training rows as can have the states in the shares of the class prior."""
    state, shares = model.rows.state[rows], model.class_prior.overall
    size = (np.bincount(state, minlength=len(shares))[shares > 0] / shares[shares > 0]).min()
    return rows[ranks_within(state, row_keys(model.rows.x[rows])) < np.round(size * shares)[state]]


def _log_tail(model: FittedModel, x: Table, density: Vector) -> Vector:
    """The log of each row's rank among simulated rows with the same gaps. Beyond them all, it falls as the density."""
    log_tail = np.zeros(len(x))
    for rows, _ in by_pattern(x) if len(x) else ():
        reference = _reference(model, np.isnan(x[rows[0]]))
        beyond = np.subtract(density[rows], reference[0], out=np.zeros(len(rows)), where=density[rows] < reference[0])
        log_tail[rows] = np.log(_rank(reference, density[rows])) + beyond
    return log_tail


def _left_out_tail(model: FittedModel, x: Table, left_out: Table) -> Vector:
    """`_log_tail` for training rows, from their left-out log likelihoods."""
    density, fitted = _log_density(model, left_out), _log_density(model, model.log_likelihood(x))
    # Left out, a row would rank below all its simulated twins, where a new row ranks with them.
    return _log_tail(model, x, np.where(_has_twins(model, x, fitted), fitted, density))


def _has_twins(model: FittedModel, x: Table, density: Vector) -> Mask:
    """Whether simulated rows have just these densities, as they do in discrete columns."""
    has_twins = np.zeros(len(x), dtype=bool)
    for rows, _ in by_pattern(x) if len(x) else ():
        reference = _reference(model, np.isnan(x[rows[0]]))
        has_twins[rows] = _rank(reference, density[rows]) > _rank(reference, density[rows] - 2e-9)
    return has_twins


def _reference(model: FittedModel, gaps: Mask) -> Vector:
    def scored() -> Vector:
        return np.sort(_log_density(model, model.log_likelihood(np.where(gaps, np.nan, _simulated_given(model, gaps)))))

    return model.cached(("novelty", gaps.tobytes()), scored)


def _simulated(model: FittedModel) -> Table:
    count = _REFERENCE_ROWS // (5 if model.sampled else 1)
    return model.cached("simulated rows", lambda: sample_rows(model, count, None, model.rng())[0])


def _simulated_given(model: FittedModel, gaps: Mask) -> Table:
    """Rows in the mix of states that these gaps imply."""
    if (evidence := gap_log_likelihood(model.density, np.where(gaps, np.nan, 0)[None])) is None:
        return _simulated(model)
    shares = posterior(evidence, log(model.class_prior.overall))[0]
    return sample_rows(model, len(_simulated(model)), None, model.rng(), shares)[0]


def _log_density(model: FittedModel, log_likelihood: Table) -> Vector:
    return log_sum_exp(log_likelihood + model.class_prior.log)


def _weighted_rank(reference: Vector, weight: Vector, score: Vector) -> Vector:
    """As `_rank`, for a reference in any order. The weights sum to the number of rows that it is worth."""
    order = np.argsort(reference)
    below = np.cumulative_sum(weight[order], include_initial=True)
    return np.asarray((1 + below[np.searchsorted(reference[order], score + 1e-9, side="right")]) / (1 + below[-1]))


def _rank(reference: Vector, score: Vector) -> Vector:
    """The share of the sorted reference at or below each score. The score counts as one of them, so it is never 0."""
    return (1 + np.searchsorted(reference, score + 1e-9, side="right")) / (1 + len(reference))


def _log_tail_given(model: FittedModel, x: Table) -> Vector:
    """The log of each row's rank among simulated rows with its given columns. Beyond them, it falls as the density."""
    return np.concatenate(
        [np.zeros(0), *(_log_tail_of_block(model, x[block]) for block in row_blocks(len(x), _BLOCK_ROWS))]
    )


def _log_tail_of_block(model: FittedModel, x: Table) -> Vector:
    simulated = np.where(np.isnan(x), np.nan, _simulated_like(model, x)).reshape(-1, x.shape[1])
    reference, observed = _rough_log_density(model, simulated).reshape(-1, len(x)), _rough_log_density(model, x)
    lowest = reference.min(axis=0)
    beyond = np.subtract(observed, lowest, out=np.zeros(len(x)), where=observed < lowest)
    return np.asarray(np.log((1 + (reference <= observed + 1e-9).sum(axis=0)) / (1 + len(reference))) + beyond)


def _simulated_like(model: FittedModel, x: Table) -> Table:
    """By (copy, obs, feature). Each has a state from the class prior of its given columns."""
    chances = posterior(model.log_likelihood(np.where(model.given, x, np.nan)), model.class_prior.log)
    rng, copies = model.rng(), np.tile(x, (_DRAWS, _ROWS_A_DRAW, 1))
    below = np.tile(chances.cumsum(axis=1)[:, :-1], (_ROWS_A_DRAW, 1))
    for rows, draw in zip(copies, rng.integers(model.draws, size=_DRAWS).tolist(), strict=True):
        states = (below < rng.random((len(rows), 1))).sum(axis=1)
        for state in np.unique(states).tolist():
            rows[states == state] = sample_like(model.density, rows[states == state], state, rng, draw)
    return copies.reshape(-1, *x.shape)


def _rough_log_density(model: FittedModel, x: Table) -> Vector:
    tables = [rough_log_likelihood(model.density, x[block]) for block in row_blocks(len(x), _SCORED_ROWS)]
    return log_sum_exp(np.vstack(tables) + model.class_prior.log)
