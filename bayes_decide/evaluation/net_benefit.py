"""How sure a decision curve is, by the Bayesian bootstrap."""

import numpy as np

from bayes_decide.core.intervals import interval_levels
from bayes_decide.core.ranking import Ranking
from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.evaluation.resampling import DRAWS, sampling_units, typical_weight, unit_totals

_MOST_CELLS = 4_000_000
_FEWEST_DRAWS = 500


def net_benefit_uncertainty(
    ranking: Ranking, cuts: Vector, odds: Vector, shares: Vector | None, interval: float, rng: np.random.Generator
) -> dict[str, Vector]:
    """Intervals, and the chances of beating the two constant policies, when rows that reach each cut are flagged.

    `odds` is what a false alarm costs in hits, at each cut. `shares` are draws of the prevalence, if the rows' own
    is not to be used.
    """
    flagged, total = _resampled(ranking, cuts, rng)
    unit = [typical_weight(ranking.row_weight * (ranking.is_positive == side), ranking.groups) for side in (0, 1)]
    unit = [1.0, 1.0] if ranking.weights_are_counts else unit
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
    if ranking.weights_are_counts or (ranking.weights is None and ranking.groups is None):
        # The sum of n exponential weights is a gamma, so one draw for each cell serves all its rows.
        mass = rng.gamma(np.bincount(cell, ranking.weights, 2 * bands), size=(draws, 2 * bands))
    else:
        unit = sampling_units(len(cell), ranking.groups, rng)
        totals = unit_totals(unit, cell, 2 * bands, ranking.row_weight, np.ones(len(cell)))
        mass = rng.standard_exponential((draws, len(totals))) @ totals
    at_or_above = mass.reshape(draws, 2, bands).swapaxes(0, 1)[..., ::-1].cumsum(axis=-1)[..., ::-1]
    return at_or_above[..., place + 1], at_or_above[..., :1]
