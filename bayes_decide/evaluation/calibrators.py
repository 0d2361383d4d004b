"""Maps from a classifier's scores to probabilities that can be trusted."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import overload

import numpy as np
import xarray as xr
from scipy.optimize import isotonic_regression, minimize

from bayes_decide.core.bayes import log_odds, log_posterior
from bayes_decide.core.class_prior import ClassPrior, uniform_class_prior
from bayes_decide.core.labels import as_labels
from bayes_decide.core.notices import check_choice, check_count
from bayes_decide.core.probability import read_probability
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.ranking import with_ties
from bayes_decide.core.rows import deal, index_or_range, rows_by_code, unit_states
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Trials, check_every_state, check_trials, state_array, tied_scores
from bayes_decide.core.types import Codes, Label, Labels, Mask, Table, TableLike, Vector

METHODS = ("logistic", "temperature", "isotonic")
_USUAL = 0.98
"""The share of each state's rows whose scores set the range of ordinary ones."""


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
    """A fitted map from a classifier's scores to calibrated probabilities, as `bd.calibrate` returns it.

    Call it on new scores of the kind that it was fitted on: `calibrator(scores, states=None, positive=None)`.
    Probabilities may come in any form that `bd.decide` takes, with `states` and `positive` as there, and raw scores
    as one number a row. The result is a DataArray of P(state | x) by (obs, state), ready for `bd.decide`.
    Called on `Trials`, it returns those trials recalibrated.

    Attributes
    ----------
    method : str
        "logistic", "temperature" or "isotonic".
    trials : Trials
        The trials that it was fitted on, each row recalibrated by a fit to the other folds.

    Examples
    --------
    Raw scores become probabilities. Four in five of the rows that scored 2 were positive.

    >>> truth = [0] * 40 + [1] * 10 + [0] * 10 + [1] * 40
    >>> calibrator = bd.calibrate(bd.Trials.from_score([-2] * 50 + [2] * 50, truth))
    >>> calibrator([-2, 0, 2]).sel(state=1).values.round(1).tolist()
    [0.2, 0.5, 0.8]
    """

    method: str
    trials: Trials
    _map: _Linear | _Isotonic
    _floor: float
    """The log score that stands in for minus infinity."""
    _lowest: float
    """Log scores below this are raised to it, so that none ranks below minus infinity."""
    _favors: Label | None
    """The state that raw scores grow towards; None if it was fitted on probabilities."""

    @overload
    def __call__(
        self, scores: Trials, *, states: Iterable[Label] | None = None, positive: Label | None = None
    ) -> Trials: ...

    @overload
    def __call__(
        self, scores: TableLike, *, states: Iterable[Label] | None = None, positive: Label | None = None
    ) -> xr.DataArray: ...

    def __call__(
        self, scores: Trials | TableLike, *, states: Iterable[Label] | None = None, positive: Label | None = None
    ) -> Trials | xr.DataArray:
        """Recalibrate new scores, of the kind that this was fitted on.

        Parameters
        ----------
        scores : array-like, DataFrame, DataArray or Trials
            Probabilities in any form that `bd.decide` takes, or one raw score a row, or `Trials` that hold either.
        states : sequence of labels, optional
            The order of the columns, for a table of probabilities that has no labels.
        positive : label, optional
            The state that one number a row speaks for. Raw scores by default favor the state that they did in the fit.

        Returns
        -------
        DataArray or Trials
            P(state | x) by (obs, state), ready for `bd.decide`. Given `Trials`, those trials recalibrated.
        """
        if isinstance(scores, Trials):
            if scores.states != self.trials.states or scores.scores.calibrated != (self._favors is None):
                raise ValueError("These trials differ in their states, or in being raw scores, from the fitted ones.")
            log_probability = self._log_probability(tied_scores(scores))
            return _with_probability(scores, log_probability, self.trials.class_prior)
        read = self._read(scores, None if states is None else as_labels(states, "state"), positive)
        log_probability = self._log_probability(read)
        return state_array(np.exp(log_probability), read.states, read.index, "probability")

    def _log_probability(self, scores: Scores) -> Table:
        return self._map(np.maximum(_log_scores(scores, self._floor), self._lowest))

    def _read(self, given: TableLike, states: Labels | None, positive: Label | None) -> Scores:
        known = self.trials.states
        if self._favors is not None:
            return Scores.read_margin(given, known, self._favors if positive is None else positive)
        table = read_probability(given, states, positive, known).ordered(known)
        values = table.mean
        return Scores.from_probability(values, uniform_class_prior(known), index_or_range(table.index, len(values)))

    def __repr__(self) -> str:
        slope = f", slope {self._map.slope:.3g}" if isinstance(self._map, _Linear) else ""
        return f"Calibrator({self.method}{slope}, fitted on {len(self.trials)} rows)"


@shows_progress("Calibrating")
def calibrate(trials: Trials, *, method: str = "logistic", folds: int = 10) -> Calibrator:
    """Fit a map that turns a classifier's probabilities or raw scores into calibrated probabilities.

    Parameters
    ----------
    trials : Trials
        Rows that the classifier was not trained on, such as held-out or leave-one-out trials. Every state must occur.
    method : {"logistic", "temperature", "isotonic"}, default "logistic"
        The kind of map.

        - "temperature" multiplies the log probabilities by one number.
        - "logistic" adds an offset for each state as well. For two states it is Platt's method.
        - "isotonic" fits any rising map, for each state against the rest. It needs about a thousand rows.
    folds : int, default 10
        The number of cross-validation folds behind the result's `trials`, at least 2. Groups stay whole.

    Returns
    -------
    Calibrator
        Call it on new scores for their probabilities, or on `Trials` to recalibrate those. Its own `trials` are
        recalibrated out of sample, so risks computed from them are not optimistic.

    See Also
    --------
    calibration : Check whether probabilities need this.

    Notes
    -----
    The logistic map is P(state | x) ∝ exp(slope × log score + offset of the state), and the temperature map has no
    offsets. The slope is never negative, so scores are never flipped. Both maps are fitted to Platt's targets, a
    little short of 0 and 1, which keeps the slope finite when the states are perfectly separated.

    A few extreme scores, right or wrong, move the map little. A row counts for less in the linear fits if its score
    is over twice as far from the median as those of 98% of the rows of every state. Its weight then falls as the
    inverse square of the distance. The weights do not depend on whether a score was right, so they add no bias.

    After the logistic and isotonic maps, the probabilities assume the mix of states in `trials`. The temperature map
    keeps the class prior that they assumed before.

    References
    ----------
    Platt, J. C. (1999). Probabilistic outputs for support vector machines and comparisons to regularized likelihood
    methods. In Advances in Large Margin Classifiers. MIT Press.

    Zadrozny, B. and Elkan, C. (2002). Transforming classifier scores into accurate multiclass probability estimates.
    Proceedings of KDD 2002, 694–699.

    Guo, C., Pleiss, G., Sun, Y. and Weinberger, K. Q. (2017). On calibration of modern neural networks. Proceedings
    of ICML 2017, 1321–1330.

    Examples
    --------
    The rows that a classifier calls 99% are positive only 80% of the time, so 0.99 becomes 0.8.

    >>> truth = [0] * 40 + [1] * 10 + [0] * 10 + [1] * 40
    >>> calibrator = bd.calibrate(bd.Trials.from_proba([0.01] * 50 + [0.99] * 50, truth))
    >>> calibrator([0.01, 0.99]).sel(state=1).values.round(1).tolist()
    [0.2, 0.8]
    """
    check_trials(trials)
    check_choice("method", method, METHODS)
    check_count("folds", folds, least=2)
    check_every_state(trials, "Calibration")
    raw = _log_scores(tied_scores(trials), -np.inf)
    weight, any_infinite = trials.row_weight / trials.row_weight.mean(), np.isneginf(raw).any()
    # A log score of minus infinity would outweigh every other row, so it is put just below the lowest finite one.
    depth = -raw.min(axis=1, where=np.isfinite(raw), initial=0)
    if any_infinite:  # one extreme score must not drag all the infinite ones along
        depth = depth[depth <= 2 * _usual_reach(depth, trials.codes, weight, _USUAL)]
    floor = min(-1.25 * float(depth.max()), -1.0 if trials.scores.calibrated else -1e-300)
    log_scores, lowest = np.maximum(raw, floor), floor if any_infinite else -np.inf

    def fit(rows: Mask | slice) -> _Linear | _Isotonic:
        if method == "isotonic":
            return _fit_isotonic(log_scores[rows], trials.codes[rows], weight[rows])
        return _fit_linear(log_scores[rows], trials.codes[rows], weight[rows], offsets=method == "logistic")

    row_fold, table = _folds(trials, folds), np.empty(log_scores.shape)
    for fold in np.unique(row_fold):
        held_out = row_fold == fold
        table[held_out] = fit(~held_out)(log_scores[held_out])
    shares = ClassPrior(trials.states, trials.state_weight / trials.state_weight.sum(), "the calibration rows")
    out_of_sample = _with_probability(trials, table, trials.class_prior if method == "temperature" else shares)
    whole = fit(slice(None))
    out_of_sample = with_ties(out_of_sample, lambda: whole(log_scores) - out_of_sample.class_prior.log)
    return Calibrator(method, out_of_sample, whole, floor, lowest, trials.scores.favors)


def _log_scores(scores: Scores, floor: float) -> Table:
    """Log probabilities, or raw scores in their place, by (obs, state), with `floor` for minus infinity."""
    table = scores.log_probability() if scores.calibrated else scores.log_likelihood
    return np.where(np.isneginf(table), floor, table)


def _with_probability(trials: Trials, log_probability: Table, assumed: ClassPrior) -> Trials:
    """The same rows with new probabilities, which hold the `assumed` class prior."""
    scores = Scores(
        trials.states,
        log_probability - assumed.log,
        assumed,
        trials.index,
        trials.scores.data,
        novelty=trials.scores.novelty,
    )
    return replace(trials, scores=scores, tied_odds=None)


def _folds(trials: Trials, folds: int) -> Codes:
    """Each row's fold. Groups stay whole, and are dealt state by state so that every fold has the same mix."""
    unit = trials.design.units(len(trials))
    state = unit_states(unit, trials.codes)
    if len(state) < 2:
        raise ValueError("Calibration needs at least two groups, so that each can be left out.")
    return deal(state, np.random.default_rng(0).random(len(state)), folds)[unit]


def _fit_linear(log_scores: Table, truth: Codes, weight: Vector, offsets: bool) -> _Linear:
    """Fit a slope, and optionally an offset for each state, by minimizing the cross-entropy.

    The targets are Platt's, a little short of 0 and 1, which keeps the slope finite when the states are separated.
    """
    states = log_scores.shape[1]
    middle = np.quantile(log_scores, 0.5, axis=0, weights=weight, method="inverted_cdf") if offsets else 0
    distance = np.ptp(log_scores - middle, axis=1)
    # A lone score far from the rest would set the slope by itself.
    usual = _fading(distance, 2 * _usual_reach(distance, truth, weight, _USUAL))
    # So would a cluster of far scores that are right, if their targets stopped short of 0 and 1.
    central = _fading(distance, 10 * _usual_reach(distance, truth, weight, 0.75))
    doubt = (central / (np.bincount(truth, weight, states)[truth] + 2))[:, None]
    is_true = np.eye(states)[truth]
    target = is_true * (1 - doubt) + (1 - is_true) * doubt / (states - 1)
    # With such a cluster, the slope may suit the scale of all the scores or that of the central ones. Try both.
    rulers = [usual, usual * central] if (central < 0.01 * usual).any() else [usual]
    fits = [_least_cross_entropy(log_scores, target, weight * usual, weight * ruler, offsets) for ruler in rulers]
    return min(fits, key=lambda fit: fit[0])[1]


def _usual_reach(distance: Vector, truth: Codes, weight: Vector, share: float) -> float:
    """The distance that holds this share of every state's rows, not counting each state's farthest or any at zero."""
    reaches = []
    for rows in rows_by_code(truth):
        if len(counted := rows[(distance[rows] > 0) & (weight[rows] > 0)]) > 1:
            within = np.quantile(distance[counted], share, weights=weight[counted], method="inverted_cdf")
            reaches.append(min(within, np.partition(distance[counted], -2)[-2]))
    return float(max(reaches, default=distance.max()))


def _fading(distance: Vector, reach: float) -> Vector:
    """1 within the reach, and falling beyond it faster than a row's pull on the slope grows."""
    fading: Vector = np.divide(reach, distance, out=np.ones(len(distance)), where=distance > reach) ** 2
    return fading


def _least_cross_entropy(
    log_scores: Table, target: Table, weight: Vector, ruler: Vector, offsets: bool
) -> tuple[float, _Linear]:
    """The least cross-entropy, and the map that has it. `ruler` weighs the rows in standardizing the scores."""
    states, share, ruler = log_scores.shape[1], weight[:, None] / weight.sum(), ruler / ruler.sum()
    # The scores are standardized, so that the optimizer's tolerances hold in any units.
    center = ruler @ log_scores * offsets
    deviation = (log_scores - center) * (share > 0)
    deviation -= deviation.mean(axis=1, keepdims=True)
    size = float(np.linalg.norm(np.sqrt(ruler)[:, None] * deviation)) or 1.0
    deviation /= size

    def objective(theta: Vector) -> tuple[float, Vector]:
        log_probability = log_posterior(theta[0] * deviation, theta[1:] * offsets)
        residual = share * (np.exp(log_probability) - target)
        gradient = np.append((residual * deviation).sum(), residual.sum(axis=0) * offsets)
        return -float((share * target * log_probability).sum()), gradient

    bounds = [(0, None)] + [(None, None)] * states
    found = minimize(objective, np.zeros(states + 1), jac=True, bounds=bounds, options={"ftol": 1e-14, "gtol": 1e-9})
    slope = found.x[0] / size
    return float(found.fun), _Linear(slope, found.x[1:] - slope * center)


def _fit_isotonic(log_scores: Table, truth: Codes, weight: Vector) -> _Isotonic:
    knots = []
    for state in range(log_scores.shape[1]):
        levels, level = np.unique(log_odds(log_scores, state), return_inverse=True)
        mass, in_state = np.bincount(level, weight), np.bincount(level, weight * (truth == state))
        # Half a row of the state at the lowest score, and half a row of another at the highest, rule out 0 and 1.
        in_state[0] += 0.5
        np.add.at(mass, [0, -1], 0.5)
        kept = mass > 0
        knots.append((levels[kept], isotonic_regression(in_state[kept] / mass[kept], weights=mass[kept]).x))
    return _Isotonic(tuple(knots))
