"""The most hits at a stated false alarm rate."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import bdtr

from bayes_decide.core.labels import ByLabel
from bayes_decide.core.notices import check_fraction, notify
from bayes_decide.core.trials import Trials, check_trials, tied_scores
from bayes_decide.core.types import Codes, Label, Mask, Vector
from bayes_decide.decision.cross_fitting import TunedRule, tuned_on
from bayes_decide.decision.rule import Rule, action_probability
from bayes_decide.decision.simple_rules import ThresholdRule, is_at, named_actions, negative_then_positive


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NeymanPearsonRule(ThresholdRule, TunedRule):
    """A `ThresholdRule` that limits false alarms, as `neyman_pearson` returns.

    Its rates are as fitted. For those to expect, give the rule to `bd.risk` or `bd.detection`: on its own trials they
    judge each row by the rule refitted without it.

    Attributes
    ----------
    false_alarm_rate : float
        The share of negative rows that it flags, on the trials that chose it.
    hit_rate : float
        The share of positive rows that it flags, on the same trials. NaN if there were none.
    promise : str
        What may be expected of its false alarm rate on new rows, in words.

    Examples
    --------
    >>> trials = bd.Trials.from_score([*range(100), *range(80, 130)], [0] * 100 + [1] * 50)
    >>> rule = bd.neyman_pearson(trials, false_alarm_rate=0.1, confidence=0.95)
    >>> rule.false_alarm_rate, rule.hit_rate
    (0.04, 0.68)
    >>> rule.promise
    'with 95% confidence, at most 10% false alarms on new rows'
    """

    false_alarm_rate: float
    hit_rate: float
    promise: str
    _options: tuple[float, float | None, bool] | None = None
    """The `false_alarm_rate`, `confidence` and `randomize` that it was fitted with."""

    @property
    def _can_refit(self) -> bool:
        return self._options is not None

    def _refit(self, trials: Trials, rows: Codes) -> Rule:
        assert self._options is not None
        (rate, confidence, randomize), actions = self._options, dict(zip(self.states, self.actions, strict=True))
        return neyman_pearson(
            trials[rows],
            false_alarm_rate=rate,
            positive=self.positive,
            confidence=confidence,
            actions=actions,
            randomize=randomize,
        )

    def __repr__(self) -> str:
        rates = f"on its own trials: false alarm rate {self.false_alarm_rate:.4g}, hit rate {self.hit_rate:.4g}"
        advice = "rates as fitted are optimistic; bd.risk gives those to expect"
        return f"Neyman-Pearson rule\n  {super().__repr__()}\n  {rates}\n  {advice}\n  {self.promise}"


def neyman_pearson(
    trials: Trials,
    *,
    false_alarm_rate: float,
    positive: Label | None = None,
    confidence: float | None = None,
    actions: ByLabel[Label] | None = None,
    randomize: bool = False,
) -> NeymanPearsonRule:
    """Find the threshold with the most hits that keeps false alarms within a rate.

    It is the lowest such threshold on the likelihood ratio, or on the raw score. No costs are needed.

    Parameters
    ----------
    trials : Trials
        Scored rows of two states, with their true states.
    false_alarm_rate : float
        The highest share of negative rows that may be flagged, strictly between 0 and 1.
    positive : label, optional
        The state to detect. Not needed for 0/1 or booleans, or for raw scores, which already name it.
    confidence : float, optional
        The probability, such as 0.95, with which the true rate on new rows must be within the limit. Without
        it the rate holds on these trials only, and a notice says if new rows may exceed it by over a quarter.
    actions : mapping, optional
        From each state to the action that answers it, as in `{"fraud": "block", "ok": "pass"}`. By default the
        actions are named after the states.
    randomize : bool, default False
        Spend what is left of the rate on rows that tie with the threshold, by flagging them at random.
        Not with `confidence`.

    Returns
    -------
    NeymanPearsonRule
        With its `threshold`, its `false_alarm_rate` and `hit_rate` on these trials, and its `promise`.

    Notes
    -----
    The threshold is the score of one of the n negative rows. A row is flagged if it scores strictly above it.

    With `confidence`, r negatives may lie above it, for the largest r with
    P(Binomial(n, false_alarm_rate) ≤ r) ≤ 1 − confidence. This holds for any distribution of the scores. It needs
    at least log(1 − confidence) / log(1 − false_alarm_rate) negatives. Only one of each group counts, and they
    must be equally weighted. The scores must not have been fitted on them; leave-one-out rows nearly qualify.

    References
    ----------
    Neyman, J. and Pearson, E. S. (1933). On the problem of the most efficient tests of statistical hypotheses.
    Philosophical Transactions of the Royal Society A, 231, 289–337.

    Tong, X., Feng, Y. and Li, J. J. (2018). Neyman-Pearson classification algorithms and NP receiver operating
    characteristics. Science Advances, 4(2).

    Examples
    --------
    The negative rows score from 0 to 99, and the positive ones from 80 to 129. A guarantee costs some hits:

    >>> trials = bd.Trials.from_score([*range(100), *range(80, 130)], [0] * 100 + [1] * 50)
    >>> rule = bd.neyman_pearson(trials, false_alarm_rate=0.1)
    >>> rule.threshold, rule.hit_rate
    (89.0, 0.8)
    >>> rule = bd.neyman_pearson(trials, false_alarm_rate=0.1, confidence=0.95)
    >>> rule.threshold, rule.hit_rate
    (95.0, 0.68)
    """
    check_trials(trials)
    check_fraction("false_alarm_rate", false_alarm_rate)
    states = negative_then_positive(trials.states, trials.scores.favors if positive is None else positive)
    place, on_margins = trials.states.index(states[1]), not trials.scores.calibrated
    scores, counted = tied_scores(trials), (trials.codes != place) & (trials.row_weight > 0)
    ratio = scores.log_ratio(place)
    weight = trials.row_weight
    if confidence is not None:
        counted = _one_of_each(counted, ratio, trials.groups)
    if not counted.any():
        raise ValueError(f"A false alarm rate is measured on rows of {states[0]!r}, and there are none. Add some.")
    order = np.argsort(-ratio[counted])
    score, share = ratio[counted][order], weight[counted][order] / weight[counted].sum()
    if confidence is None:
        above = int(np.searchsorted(share.cumsum()[:-1], false_alarm_rate * (1 + 1e-9), side="right"))
    else:
        above = _allowed_above(share, false_alarm_rate, confidence, randomize)
    cut = float(score[above])
    at_cut = is_at(score, cut, on_margins)
    spare = false_alarm_rate - share[(score > cut) & ~at_cut].sum()
    chance = float(np.clip(spare / share[at_cut].sum(), 0, 1)) if randomize else 0.0
    assumed = None if trials.class_prior.per_row else trials.class_prior
    worth = 1 / (share @ share)
    expected_rate = (share[:above].sum() * worth + 1 + chance) / (worth + 1)  # on new rows, from the threshold's rank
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
        promise=_promise(trials, false_alarm_rate, confidence, expected_rate),
        _options=(false_alarm_rate, confidence, randomize),
    )
    flagged = action_probability(rule, scores, rule.actions)[:, 1] * trials.row_weight
    with np.errstate(invalid="ignore"):
        rates = np.bincount(trials.codes, flagged, 2) / trials.state_weight
    return tuned_on(replace(rule, false_alarm_rate=float(rates[1 - place]), hit_rate=float(rates[place])), trials)


def _one_of_each(rows: Mask, ratio: Vector, groups: Codes | None) -> Mask:
    """One of the rows from each group, by a lot that does not depend on their order."""
    if groups is None:
        return rows
    places = np.flatnonzero(rows)
    places = places[np.argsort(pd.util.hash_array(ratio[places].astype(np.float32)))]
    return np.isin(np.arange(len(rows)), places[np.unique(groups[places], return_index=True)[1]])


def _allowed_above(share: Vector, rate: float, confidence: float, randomize: bool) -> int:
    """The most negatives that may score above the threshold.

    With r of n above it, the true rate exceeds the limit with probability at most P(Binomial(n, rate) ≤ r).
    """
    check_fraction("confidence", confidence)
    if randomize or np.ptp(share) > 0:
        raise ValueError(
            "The guarantee needs equally weighted negatives and a plain threshold. "
            "Drop weights and randomize=, or drop confidence=."
        )
    violation = bdtr(np.arange(len(share)), len(share), rate)
    if violation[0] > 1 - confidence:
        raise ValueError(
            f"A false alarm rate of at most {rate:g} with {100 * confidence:g}% confidence needs "
            f"{int(np.ceil(np.log1p(-confidence) / np.log1p(-rate)))} separate negatives, and there are {len(share)}. "
            f"These support a rate of {np.ceil(1e4 * (1 - (1 - confidence) ** (1 / len(share)))) / 1e4:g}."
        )
    return int(np.count_nonzero(violation <= 1 - confidence)) - 1


def _promise(trials: Trials, rate: float, confidence: float | None, expected: float) -> str:
    """What the rule promises of new rows, in words. A notice warns if well over `rate` is to be expected."""
    rows = "rows simulated from the model" if trials.kind == "predictive" else "new rows"
    if confidence is not None:
        return f"with {100 * confidence:g}% confidence, at most {100 * rate:g}% false alarms on {rows}"
    promise = (
        f"{100 * rate:g}% false alarms holds in the sample only; up to {100 * expected:.2g}% is expected on {rows}"
    )
    if expected > 1.25 * rate:
        notify(f"{promise}. Pass confidence= for a guarantee.")
    return promise
