"""How a classifier does across class priors, costs and reject rates."""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logit

from bayes_decide.core.bayes import ROUNDING, TIE, interval_levels, log
from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, draw_class_priors, read_class_prior
from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import label_array, positive_position
from bayes_decide.core.notices import check_count, check_fraction
from bayes_decide.core.ranking import Ranking
from bayes_decide.core.trials import Trials, check_trials, tied_scores
from bayes_decide.core.types import Floats, Label, Seed, Table, Vector
from bayes_decide.decision.policy import LossLike, plain_loss
from bayes_decide.decision.problem import Problem
from bayes_decide.evaluation.resampling import COVERS_SAMPLE, DRAWS, sampling_units, typical_weight, unit_totals
from bayes_decide.evaluation.roc import Roc, roc

_NEAR_TIE = 1e-6
"""Log odds this close to a change of action may be a tie that rounding has moved."""
_MOST_CELLS = 4_000_000
_FEWEST_DRAWS = 500


def risk_curve(
    trials: Trials, loss: LossLike, *, positive: Label | None = None, class_priors: ArrayLike | None = None
) -> xr.Dataset:
    """Trace the risk as the class prior of one state runs from 0 to 1.

    The other states keep their proportions. The curve shows how much depends on knowing the class prior.

    Parameters
    ----------
    trials : Trials
        Scored rows with their true states. Every state must occur.
    loss : Loss or Policy
        The cost of each action in each state. Raw scores need two actions, and the same costs in every row.
    positive : label, optional
        The state whose class prior varies. It may be left out for states that are 0 and 1 or booleans, and for
        raw scores.
    class_priors : array-like of float, optional
        The probabilities of that state to evaluate, from 0 to 1. The default is 0, 0.01, ..., 1.

    Returns
    -------
    Dataset
        For `bd.plot_curve`. Raw scores have no Bayes rule, so they give only `least_risk` and `baseline`.

        - `risk` (class_prior): the risk of each class prior's Bayes rule, judged on the true states.
        - `state_risk` (class_prior, state): that rule's mean loss in each true state.
        - `least_risk` (class_prior): the risk of the best rule along the curve, chosen in hindsight.
        - `baseline` (class_prior): the risk of the best constant action.

    Notes
    -----
    risk = Σ P(state) × state_risk, summed over the states. If the model is right, `risk` and `least_risk` agree, are
    concave, and with two states peak at the minimax risk.

    Examples
    --------
    >>> probability = [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9]
    >>> trials = bd.Trials.from_proba(probability, [0, 0, 1, 0, 1, 0, 1, 1])
    >>> curve = bd.risk_curve(trials, bd.Loss.zero_one([0, 1]), class_priors=[0.05, 0.5, 0.95])
    >>> curve.risk.values.round(3).tolist()
    [0.05, 0.25, 0.05]
    >>> curve.baseline.values.round(3).tolist()
    [0.05, 0.5, 0.05]
    """
    problem = Problem.of(trials, loss := plain_loss(loss, "A risk curve"), "A risk curve")
    place = positive_position(trials.states, trials.scores.favors if positive is None else positive)
    grid = _grid(class_priors, "class_priors", np.linspace(0, 1, 101))
    others = np.where(np.arange(problem.states) == place, 0, np.maximum(trials.class_prior.overall, 1e-300))
    others /= others.sum()
    mixes = np.outer(1 - grid, others) + np.outer(grid, np.eye(problem.states)[place])
    sweep = problem.sweep(log(others), place)
    state_risk = sweep.state_risk[np.searchsorted(sweep.breakpoints, logit(grid))]
    actions = np.arange(len(loss.actions))
    constant = np.array([problem.state_risk_of(np.full(len(trials), action)) for action in actions])
    # The sweep says nothing of infinite log odds, nor of which action takes a tie, so those are worked out directly.
    below, above = (np.searchsorted(sweep.breakpoints, logit(grid) + step) for step in (-_NEAR_TIE, _NEAR_TIE))
    for point in np.flatnonzero((grid == 0) | (grid == 1) | (below != above)):
        state_risk[point] = problem.state_risk(log(mixes[point]))
    candidates = np.vstack([sweep.state_risk, state_risk])
    curves = {
        "least_risk": np.array([(candidates @ class_prior).min() for class_prior in mixes]),
        "baseline": (mixes @ constant.T).min(axis=1),
    }
    if trials.scores.calibrated:
        curves["risk"] = (mixes * state_risk).sum(axis=1)
    result = _along("class_prior", grid, curves, "risk", trials.states[place])
    if trials.scores.calibrated:
        result["state_risk"] = xr.DataArray(state_risk, {"state": label_array(trials.states)}, ("class_prior", "state"))
    return result


def cost_curve(trials: Trials, *, positive: Label | None = None, points: int = 101) -> xr.Dataset:
    """Trace the cost curve, which covers every two-action loss and every class prior at once.

    Parameters
    ----------
    trials : Trials
        Scored rows with their true states. With more than two states, `positive` is set against the rest.
    positive : label, optional
        The state to detect. It may be left out for states that are 0 and 1 or booleans, and for raw scores.
    points : int, default 101
        The number of evenly spaced values of `probability_cost`, from 0 to 1.

    Returns
    -------
    Dataset
        For `bd.plot_curve`. Costs are normalized: 1 is the cost of getting every row wrong.

        - `cost` (probability_cost): at the threshold that the probabilities imply. It is absent for raw scores.
        - `least_cost` (probability_cost): at the best threshold in hindsight.
        - `baseline` (probability_cost): of the better constant action.

    Notes
    -----
    The probability cost is the positive state's share of class prior × cost. If that state has the class prior π,

        PC = π × cost of a miss / (π × cost of a miss + (1 − π) × cost of a false alarm)
        normalized cost = PC × miss rate + (1 − PC) × false alarm rate

    For `cost`, a row is flagged if its likelihood ratio is strictly above (1 − PC) / PC. At PC = 1 every row is.

    References
    ----------
    Drummond, C. and Holte, R. C. (2006). Cost curves: an improved method for visualizing classifier performance.
    Machine Learning, 65, 95–130.

    Examples
    --------
    >>> probability = [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9]
    >>> trials = bd.Trials.from_proba(probability, [0, 0, 1, 0, 1, 0, 1, 1])
    >>> curve = bd.cost_curve(trials, points=5)
    >>> curve.least_cost.values.round(3).tolist()
    [0.0, 0.125, 0.25, 0.125, 0.0]
    >>> curve.baseline.values.tolist()
    [0.0, 0.25, 0.5, 0.25, 0.0]
    """
    check_count("points", points)
    curve, grid = roc(trials, positive=positive), np.linspace(0, 1, points)
    hull = curve.hull()
    curves = {
        "least_cost": (np.outer(grid, 1 - hull.hit_rate) + np.outer(1 - grid, hull.false_alarm_rate)).min(axis=1),
        "baseline": np.minimum(grid, 1 - grid),
    }
    if trials.scores.calibrated:
        false_alarms, hits = _rates_above(curve, logit(trials.class_prior[curve.positive]) - logit(grid))
        curves["cost"] = np.where(grid == 1, 0, grid * (1 - hits) + (1 - grid) * false_alarms)
    return _along("probability_cost", grid, curves, "cost", curve.positive)


def decision_curve(
    trials: Trials,
    *,
    positive: Label | None = None,
    thresholds: ArrayLike | None = None,
    class_prior: ClassPriorLike | None = None,
    interval: float | None = 0.9,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Trace the net benefit of acting on the probabilities, against the threshold at which one would act.

    Parameters
    ----------
    trials : Trials
        Rows with probabilities and true states. With more than two states, `positive` is set against the rest.
    positive : label, optional
        The state that calls for action. It may be left out only if the states are 0 and 1, or booleans.
    thresholds : array-like of float, optional
        The probabilities at or above which one would act, from 0 to below 1. The default is 0.01, 0.02, ..., 0.99.
    class_prior : mapping, str or ClassPrior, optional
        The mix of states to expect, such as `{"ill": 0.02, "well": 0.98}`. It moves both the probabilities and
        the prevalence. By default the prevalence is that in the trials.
    interval : float or None, default 0.9
        The probability of an equal-tailed interval at each threshold. None leaves out the intervals and chances.
    random_state : int, Generator or None, default 0
        Fixes the bootstrap.

    Returns
    -------
    Dataset
        For `bd.plot_curve`. The unit is hits per row, and acting on nobody has a net benefit of 0.

        - `net_benefit` (threshold): that of acting on the rows whose probability reaches the threshold.
        - `act_on_all` (threshold): that of acting on everyone.
        - `net_benefit_lower`, `net_benefit_upper`, `act_on_all_lower`, `act_on_all_upper`: their intervals.
        - `probability_beats_all`, `probability_beats_none`: the chance that the model's true net benefit is above
          that of acting on everyone, and of acting on nobody.
        - `probability_useful`: the chance that it is above both.

    Notes
    -----
    To act at the threshold t is to value a false alarm at t / (1 − t) of a hit. With the prevalence π,

        net benefit = π × hit rate − (1 − π) × false alarm rate × t / (1 − t)

    The intervals cover the sample of rows and an uncertain `class_prior`, at each threshold apart. They come from the
    Bayesian bootstrap, with the rows of a group kept together. The chances imagine two more rows that are
    flagged and two that are not, each positive with a probability equal to the threshold, so that they favor no
    policy. A model that flags every row, or none, is that constant policy and cannot beat it.

    References
    ----------
    Vickers, A. J. and Elkin, E. B. (2006). Decision curve analysis: a novel method for evaluating prediction models.
    Medical Decision Making, 26, 565–574.

    Cruz, G. N. F. and Korthauer, K. (2024). Bayesian decision curve analysis with bayesDCA. Statistics in Medicine,
    43(30), 6042–6058.

    Examples
    --------
    At a threshold of 0.5 there are three hits and one false alarm in eight rows.

    >>> probability = [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9]
    >>> trials = bd.Trials.from_proba(probability, [0, 0, 1, 0, 1, 0, 1, 1])
    >>> curve = bd.decision_curve(trials, thresholds=[0.5])
    >>> curve.net_benefit.values.tolist(), curve.act_on_all.values.tolist()
    ([0.25], [0.0])
    """
    check_trials(trials)
    trials.scores.check_calibrated()
    grid = _grid(thresholds, "thresholds", np.linspace(0.01, 0.99, 99))
    if grid.max() == 1:
        raise ValueError("thresholds must be below 1, where a false alarm costs infinitely many hits. Stop at 0.99.")
    mix = read_class_prior("empirical" if class_prior is None else class_prior, trials.states, trials.state_weight)
    moved = trials if class_prior is None else _under(trials, mix)
    curve = roc(moved, positive=positive)
    share, odds = mix[curve.positive], grid / (1 - grid)
    false_alarms, hits = _rates_above(curve, logit(grid) - TIE, or_at=True)
    curves = {"net_benefit": share * hits - (1 - share) * false_alarms * odds, "act_on_all": share - (1 - share) * odds}
    if interval is None:
        return _along("threshold", grid, curves, "decision", curve.positive)
    check_fraction("interval", interval)
    rng, is_own = np.random.default_rng(random_state), class_prior is None or str(class_prior) == "empirical"
    shares = None if is_own else draw_class_priors(mix, DRAWS, rng)[:, trials.states.index(curve.positive)]
    curves |= net_benefit_uncertainty(curve.ranking, logit(grid) - TIE, odds, shares, interval, rng)
    covers = "simulation noise only" if trials.kind == "predictive" else COVERS_SAMPLE
    return _along("threshold", grid, curves, "decision", curve.positive).assign_attrs(interval=interval, covers=covers)


def _under(trials: Trials, mix: ClassPrior) -> Trials:
    """The trials under another class prior, which also changes the mix of states among the negatives."""
    moved = replace(trials, scores=trials.scores.under(mix))
    if len(trials.states) == 2 or mix.per_row:
        return moved
    scale = mix.overall / np.maximum(trials.state_weight, 1e-300)
    return redesigned(moved, weights=trials.row_weight * np.maximum(scale, 1e-300)[trials.codes], are_counts=False)


def reject_curve(trials: Trials) -> xr.Dataset:
    """Trace the error rate against the share of rows rejected, as the least sure rows are rejected first.

    Parameters
    ----------
    trials : Trials
        Rows with probabilities and true states, of any number of states.

    Returns
    -------
    Dataset
        For `bd.plot_curve`. The coordinate `reject_rate` rises from 0, and stops before the surest rows are rejected.

        - `error_rate` (reject_rate): the share of the accepted rows whose most probable state is not the true one.
        - `threshold` (reject_rate): a row is accepted when its highest probability is at least this.

    Notes
    -----
    Rows that are equally sure, apart from rounding, are rejected together. Of states that are equally probable, the
    first is taken. Rows within 1e-12 of certainty are still told apart, though their `threshold` may round to 1.

    References
    ----------
    Chow, C. K. (1970). On optimum recognition error and reject tradeoff. IEEE Transactions on Information Theory,
    16, 41–46.

    Examples
    --------
    The one mistake is on the least sure row, so rejecting a quarter of the rows leaves none.

    >>> curve = bd.reject_curve(bd.Trials.from_proba([0.05, 0.6, 0.2, 0.9], [0, 0, 0, 1]))
    >>> curve.reject_rate.values.tolist(), curve.error_rate.values.tolist()
    ([0.0, 0.25, 0.5, 0.75], [0.25, 0.0, 0.0, 0.0])
    """
    check_trials(trials)
    counted = trials.row_weight > 0
    probability, weight = tied_scores(trials).probability()[counted], trials.row_weight[counted]
    ordered = np.sort(probability, axis=1)
    # The sum of the other probabilities still ranks very sure rows, where 1 - max would round to zero.
    doubts, level = np.unique(ordered[:, :-1].sum(axis=1), return_inverse=True)
    # 1 - 0.8 is not quite 0.2, and is off by the rounding of a number near 1.
    distinct = np.diff(doubts) > TIE * doubts[1:] + ROUNDING * (doubts[1:] > TIE)
    level = np.append(0, distinct.cumsum())[level]
    threshold = np.ones(level.max() + 1)
    np.minimum.at(threshold, level, ordered[:, -1])
    accepted = np.bincount(level, weight).cumsum()[::-1]
    errors = np.bincount(level, weight * (probability.argmax(axis=1) != trials.codes[counted])).cumsum()[::-1]
    curves = {"error_rate": errors / accepted, "threshold": threshold[::-1]}
    return _along("reject_rate", 1 - accepted / accepted[0], curves, "reject", None)


def _rates_above(curve: Roc, cuts: Vector, *, or_at: bool = False) -> Table:
    """The false alarm rates and the hit rates when rows that score above each cut, `or_at` it, are flagged."""
    point = np.searchsorted(-curve.threshold[1:], -cuts, side="right" if or_at else "left")
    return np.array([curve.false_alarm_rate[point], curve.hit_rate[point]])


def _grid(given: ArrayLike | None, name: str, default: Vector) -> Vector:
    """The probabilities to evaluate a curve at, checked."""
    grid = default if given is None else np.atleast_1d(np.asarray(given, dtype=np.float64))
    if grid.ndim != 1 or not grid.size or not ((grid >= 0) & (grid <= 1)).all():
        raise ValueError(f"{name} must be a list of probabilities from 0 to 1, with at least one in it.")
    return grid


def _along(dim: str, grid: Vector, curves: dict[str, Vector], kind: str, positive: Label | None) -> xr.Dataset:
    """The curves as a Dataset over one dimension, with the attributes that `plot_curve` reads."""
    attrs = {"curve": kind} | ({} if positive is None else {"positive": str(positive)})
    return xr.Dataset({name: (dim, values) for name, values in curves.items()}, {dim: grid}, attrs)


def net_benefit_uncertainty(
    ranking: Ranking, cuts: Vector, odds: Vector, shares: Vector | None, interval: float, rng: np.random.Generator
) -> dict[str, Vector]:
    """Intervals, and the chances of beating the two constant policies, when rows that reach each cut are flagged.

    `odds` is what a false alarm costs in hits, at each cut. `shares` are draws of the prevalence, if the rows' own
    is not to be used.
    """
    flagged, total = _resampled(ranking, cuts, rng)
    unit = [
        typical_weight(ranking.row_weight * (ranking.is_positive == side), ranking.design.groups) for side in (0, 1)
    ]
    unit = [1.0, 1.0] if ranking.design.are_counts else unit
    # Imagined rows, by (flagged or not, side, draw), keep possible the outcomes that the sample happens to lack.
    imagined = rng.standard_exponential((2, 2, len(total[0]), 1)) * np.reshape(unit, (2, 1, 1))

    def benefits(added: Floats) -> tuple[Table, Table]:
        """That of the model and that of acting on all, by (draw, cut)."""
        sides = total + added.sum(axis=0)
        false_alarm_rate, hit_rate = (flagged + added[0]) / sides
        prevalence = sides[1] / sides.sum(axis=0) if shares is None else shares[: len(hit_rate), None]
        return prevalence * hit_rate - (1 - prevalence) * false_alarm_rate * odds, prevalence - (1 - prevalence) * odds

    def end(level: float, policy: int, cells: list[list[int]]) -> Vector:
        return np.asarray(np.quantile(benefits(imagined * np.reshape(cells, (2, 2, 1, 1)))[policy], level, axis=0))

    low, high = interval_levels(interval)
    # For the chances, imagined rows break even at the threshold. Even odds would make any flag pay at a low one.
    neutral = rng.gamma(2 * np.array([np.ones_like(odds), odds])[:, None] / (1 + odds), size=(2, *flagged.shape))
    model, on_all = benefits(neutral * np.reshape(unit, (2, 1, 1)))
    some, not_all = flagged[:, 0].any(axis=0), (flagged < total)[:, 0].any(axis=0)
    beats_all, beats_none = (model > on_all) & not_all, (model > 0) & some
    # The lower end imagines only errors, and the upper end only right calls, as Clopper and Pearson's interval does.
    return {
        "net_benefit_lower": end(low, 0, [[1, 0], [0, 1]]),
        "net_benefit_upper": end(high, 0, [[0, 1], [1, 0]]),
        "act_on_all_lower": end(low, 1, [[1, 0], [0, 0]]),
        "act_on_all_upper": end(high, 1, [[0, 1], [0, 0]]),
        "probability_beats_all": beats_all.mean(axis=0),
        "probability_beats_none": beats_none.mean(axis=0),
        "probability_useful": (beats_all & beats_none).mean(axis=0),
    }


def _resampled(ranking: Ranking, cuts: Vector, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The weight of the flagged rows by (side, draw, cut), and of all rows by (side, draw, 1). Negatives come first."""
    ordered, place = np.unique(cuts, return_inverse=True)
    bands, draws = len(ordered) + 1, min(DRAWS, max(_MOST_CELLS // len(cuts), _FEWEST_DRAWS))
    cell = ranking.is_positive * bands + np.searchsorted(ordered, ranking.score, side="right")
    if ranking.design.has_separate_cases:
        # The sum of n exponential weights is a gamma, so one draw for each cell serves all its rows.
        mass = rng.gamma(np.bincount(cell, ranking.design.weights, 2 * bands), size=(draws, 2 * bands))
    else:
        unit = sampling_units(len(cell), ranking.design.groups, rng)
        totals = unit_totals(unit, cell, 2 * bands, ranking.row_weight, np.ones(len(cell)))
        mass = rng.standard_exponential((draws, len(totals))) @ totals
    at_or_above = mass.reshape(draws, 2, bands).swapaxes(0, 1)[..., ::-1].cumsum(axis=-1)[..., ::-1]
    return at_or_above[..., place + 1], at_or_above[..., :1]
