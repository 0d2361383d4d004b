"""Maps from a classifier's scores to probabilities that can be trusted."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression, minimize

from bayes_decide.core.bayes import log_odds, log_posterior
from bayes_decide.core.class_prior import ClassPrior, uniform_class_prior
from bayes_decide.core.labels import as_labels
from bayes_decide.core.options import check_choice, check_count
from bayes_decide.core.probability import read_probability
from bayes_decide.core.rows import deal, index_or_range, unit_states
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Trials, check_every_state, check_trials, state_array
from bayes_decide.core.types import Codes, Label, Labels, Table, Vector

METHODS = ("logistic", "temperature", "isotonic")


@dataclass(frozen=True)
class _Linear:
    """softmax(slope × log scores + offset)."""

    slope: float
    offset: Vector

    def __call__(self, log_scores: Table) -> Table:
        return log_posterior(self.slope * log_scores, self.offset)


@dataclass(frozen=True)
class _Isotonic:
    """For each state, a rising map from its log odds against the rest to its probability."""

    knots: tuple[tuple[Vector, Vector], ...]

    def __call__(self, log_scores: Table) -> Table:
        columns = [np.interp(log_odds(log_scores, state), *knots) for state, knots in enumerate(self.knots)]
        return log_posterior(np.log(np.column_stack(columns)))


@dataclass(frozen=True, eq=False, repr=False)
class Calibrator:
    """A fitted recalibration. Call it on new scores, of the kind that it was fitted on, for their probabilities."""

    method: str
    trials: Trials
    """The trials that it was fitted on, each recalibrated by a fit to the other folds."""
    _map: _Linear | _Isotonic
    _floor: float
    _favors: Label | None

    def __call__(self, scores: Any, *, states: Iterable[Any] | None = None, positive: Label | None = None) -> Any:
        """A DataArray of P(state | x) for `decide`; or, given `Trials`, those trials recalibrated."""
        if isinstance(scores, Trials):
            if scores.states != self.trials.states or scores.scores.calibrated != (self._favors is None):
                raise ValueError("These trials differ in their states, or in being raw scores, from the fitted ones.")
            return _with_probability(
                scores, self._map(_log_scores(scores.scores, self._floor)), self.trials.class_prior
            )
        own = self._read(scores, None if states is None else as_labels(states, "state"), positive)
        return state_array(np.exp(self._map(_log_scores(own, self._floor))), own.states, own.index, "probability")

    def _read(self, given: Any, states: Labels | None, positive: Label | None) -> Scores:
        known = self.trials.states
        if self._favors is not None:
            return Scores.read_margin(given, known, self._favors if positive is None else positive)
        table = read_probability(given, states, positive, known).ordered(known)
        values = table.mean
        return Scores.from_probability(values, uniform_class_prior(known), index_or_range(table.index, len(values)))

    def __repr__(self) -> str:
        slope = f", slope {self._map.slope:.3g}" if isinstance(self._map, _Linear) else ""
        return f"Calibrator({self.method}{slope}, fitted on {len(self.trials)} rows)"


def calibrate(trials: Trials, *, method: str = "logistic", folds: int = 10) -> Calibrator:
    """Recalibrate probabilities or raw scores on trials that the classifier was not trained on.

    - "temperature" multiplies the log probabilities by one number.
    - "logistic" adds an offset for each state as well; for two states it is Platt's method.
    - "isotonic" fits any rising map, for each state against the rest. It needs about a thousand rows.

    Call the result on new scores for their probabilities, or on `Trials` to recalibrate those. Its own `trials` are
    out of sample, so risks computed from them are honest. Scores are never flipped.
    """
    check_trials(trials)
    check_choice("method", method, METHODS)
    check_count("folds", folds, least=2)
    check_every_state(trials, "Calibration")
    raw = _log_scores(trials.scores, -np.inf)
    # Certainty is put just beyond the surest finite score, as it would otherwise outweigh every other row.
    floor = min(float(raw[np.isfinite(raw)].min()) * 1.25, -1e-300 if not trials.scores.calibrated else -1.0)
    log_scores, weight = np.maximum(raw, floor), trials.row_weight / trials.row_weight.mean()
    fit: Any = _fit_isotonic if method == "isotonic" else functools.partial(_fit_linear, offsets=method == "logistic")
    fold, table = _folds(trials, folds), np.empty(log_scores.shape)
    for held in np.unique(fold):
        rest = fold != held
        table[~rest] = fit(log_scores[rest], trials.codes[rest], weight[rest])(log_scores[~rest])
    shares = ClassPrior(trials.states, trials.state_weight / trials.state_weight.sum(), "the calibration rows")
    honest = _with_probability(trials, table, trials.class_prior if method == "temperature" else shares)
    return Calibrator(method, honest, fit(log_scores, trials.codes, weight), floor, trials.scores.favors)


def _log_scores(scores: Scores, floor: float) -> Table:
    table = scores.log_probability() if scores.calibrated else scores.log_likelihood
    return np.where(np.isneginf(table), floor, table)


def _with_probability(trials: Trials, log_probability: Table, assumed: ClassPrior) -> Trials:
    scores = Scores(trials.states, log_probability - assumed.log, assumed, trials.index, trials.scores.data)
    return replace(trials, scores=scores)


def _folds(trials: Trials, folds: int) -> Codes:
    """Whole groups, dealt state by state so that every fold has the same mix."""
    unit = np.arange(len(trials)) if trials.groups is None else trials.groups
    state = unit_states(unit, trials.codes)
    if len(state) < 2:
        raise ValueError("Calibration needs at least two groups, so that each can be left out.")
    return deal(state, np.random.default_rng(0).random(len(state)), folds)[unit]


def _fit_linear(log_scores: Table, truth: Codes, weight: Vector, offsets: bool) -> _Linear:
    """Platt's targets, one pseudo-row for each state, keep the slope finite when the states are separated."""
    states = log_scores.shape[1]
    doubt = 1 / (np.bincount(truth, weight, states)[truth, None] + 2)
    own = np.eye(states)[truth]
    target, share = own * (1 - doubt) + (1 - own) * doubt / (states - 1), weight[:, None] / weight.sum()
    center = (share * log_scores).sum(axis=0) * offsets
    deviation = log_scores - center
    deviation -= deviation.mean(axis=1, keepdims=True)
    size = float(np.sqrt((share * deviation**2).sum())) or 1.0
    deviation /= size

    def objective(theta: Vector) -> tuple[float, Vector]:
        log_probability = log_posterior(theta[0] * deviation, theta[1:] * offsets)
        residual = share * (np.exp(log_probability) - target)
        gradient = np.append((residual * deviation).sum(), residual.sum(axis=0) * offsets)
        return -float((share * target * log_probability).sum()), gradient

    bounds = [(0, None)] + [(None, None)] * states
    theta = minimize(objective, np.zeros(states + 1), jac=True, bounds=bounds, options={"ftol": 1e-14, "gtol": 1e-9}).x
    return _Linear(theta[0] / size, theta[1:] - theta[0] / size * center)


def _fit_isotonic(log_scores: Table, truth: Codes, weight: Vector) -> _Isotonic:
    knots = []
    for state in range(log_scores.shape[1]):
        levels, level = np.unique(log_odds(log_scores, state), return_inverse=True)
        mass, own = np.bincount(level, weight), np.bincount(level, weight * (truth == state))
        # Half a contrary row at each end keeps every probability inside (0, 1).
        own[0] += 0.5
        np.add.at(mass, [0, -1], 0.5)
        kept = mass > 0
        knots.append((levels[kept], isotonic_regression(own[kept] / mass[kept], weights=mass[kept]).x))
    return _Isotonic(tuple(knots))
