"""The most hits at a stated false alarm rate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import bdtr

from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_fraction
from bayes_decide.core.trials import Trials, check_trials
from bayes_decide.core.types import Label, Vector
from bayes_decide.decision.rule import action_probability
from bayes_decide.decision.simple_rules import ThresholdRule, is_at, named_actions, negative_then_positive


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NeymanPearsonRule(ThresholdRule):
    """A `ThresholdRule`, with its rates on the trials that chose it and what it promises of new rows."""

    false_alarm_rate: float
    hit_rate: float
    promise: str

    def __repr__(self) -> str:
        rates = f"on its own trials: false alarm rate {self.false_alarm_rate:.4g}, hit rate {self.hit_rate:.4g}"
        return f"Neyman-Pearson rule\n  {super().__repr__()}\n  {rates}\n  {self.promise}"


def neyman_pearson(
    trials: Trials,
    *,
    false_alarm_rate: float,
    positive: Label | None = None,
    confidence: float | None = None,
    actions: Mapping[Any, Any] | None = None,
    randomize: bool = False,
) -> NeymanPearsonRule:
    """The lowest threshold on the likelihood ratio (or raw score) that keeps false alarms within a rate.

    Without `confidence` the rate holds on the trials only. With it, the threshold is the order statistic of
    the negatives' scores whose true rate is within the limit with that probability, for any distribution.
    That needs independent negatives that the scores were not fitted on; leave-one-out rows nearly are.

    `actions` maps each state to the action that answers it; by default actions are named as the states.
    `randomize` spends what is left of the rate on rows that tie with the threshold.
    """
    check_trials(trials)
    check_fraction("false_alarm_rate", false_alarm_rate)
    states = negative_then_positive(trials.states, trials.scores.favors if positive is None else positive)
    place, on_margins = trials.states.index(states[1]), not trials.scores.calibrated
    ratio, is_negative = trials.scores.log_ratio(place), trials.codes != place
    counted = is_negative & (trials.row_weight > 0)
    if not counted.any():
        raise ValueError(f"A false alarm rate is measured on rows of {states[0]!r}, and there are none. Add some.")
    order = np.argsort(-ratio[counted])
    score, share = ratio[counted][order], trials.row_weight[counted][order] / trials.row_weight[counted].sum()
    if confidence is None:
        above = int(np.searchsorted(share.cumsum()[:-1], false_alarm_rate * (1 + 1e-9), side="right"))
    else:
        above = _allowed_above(trials, share, false_alarm_rate, confidence, randomize)
    cut = float(score[above])
    at_cut = is_at(score, cut, on_margins)
    spare = false_alarm_rate - share[(score > cut) & ~at_cut].sum()
    chance = float(np.clip(spare / share[at_cut].sum(), 0, 1)) if randomize else 0.0
    assumed = None if trials.class_prior.per_row else trials.class_prior
    rule = NeymanPearsonRule(
        states=states,
        actions=named_actions(states, actions),
        assumed_prior=assumed,
        class_prior=assumed,
        score_favors=trials.scores.favors,
        cut=cut,
        chance_at_cut=chance,
        false_alarm_rate=np.nan,
        hit_rate=np.nan,
        promise=_promise(trials, false_alarm_rate, confidence, (above + 1 + chance) / (len(score) + 1)),
    )
    flagged = action_probability(rule, trials.scores, rule.actions)[:, 1] * trials.row_weight
    with np.errstate(invalid="ignore"):
        rates = np.bincount(trials.codes, flagged, 2) / trials.state_weight
    return replace(rule, false_alarm_rate=float(rates[1 - place]), hit_rate=float(rates[place]))


def _allowed_above(trials: Trials, share: Vector, rate: float, confidence: float, randomize: bool) -> int:
    """The most negatives that may score above the threshold.

    With r of n above it, the true rate exceeds the limit with probability at most P(Binomial(n, rate) ≤ r).
    """
    check_fraction("confidence", confidence)
    grouped = trials.groups is not None and len(np.unique(trials.groups)) < len(trials)
    if randomize or grouped or np.ptp(share) > 0:
        raise ValueError(
            "The guarantee needs independent, equally weighted negatives and a plain threshold. "
            "Keep one row of each group, and drop weights and randomize=; or drop confidence=."
        )
    violation = bdtr(np.arange(len(share)), len(share), rate)
    if violation[0] > 1 - confidence:
        raise ValueError(
            f"A false alarm rate of at most {rate:g} with {100 * confidence:g}% confidence needs "
            f"{int(np.ceil(np.log1p(-confidence) / np.log1p(-rate)))} negatives, and there are {len(share)}. "
            f"These support a rate of {np.ceil(1e4 * (1 - (1 - confidence) ** (1 / len(share)))) / 1e4:g}."
        )
    return int(np.count_nonzero(violation <= 1 - confidence)) - 1


def _promise(trials: Trials, rate: float, confidence: float | None, expected: float) -> str:
    rows = "rows simulated from the model" if trials.kind == "predictive" else "new rows"
    if confidence is not None:
        return f"with {100 * confidence:g}% confidence, at most {100 * rate:g}% false alarms on {rows}"
    promise = (
        f"{100 * rate:g}% false alarms holds in the sample only; up to {100 * expected:.2g}% is expected on {rows}"
    )
    if expected > 1.25 * rate:
        notify(f"{promise}. Pass confidence= for a guarantee.")
    return promise
