"""A rule that was tuned on some trials, judged on those same trials by refitting it without each fold in turn."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import log_sum_exp, relative_log_joint
from bayes_decide.core.labels import label_array
from bayes_decide.core.notices import quietly
from bayes_decide.core.progress import counted
from bayes_decide.core.rows import effective_size, ranks_within
from bayes_decide.core.trials import Trials, tied_scores
from bayes_decide.core.types import Codes, Labels, Table, Vector
from bayes_decide.decision.rule import Rule, action_places, action_probability

_FOLDS, _FOLDS_OF_MANY_STATES = 10, 5
"""With more than two states each refit is a search, and takes far longer."""
_AMPLE = 2000
"""With this many independent rows of every state, tuning gains too little from chance to be worth the refits."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TunedRule(Rule):
    """A rule that was fitted on trials, and can be fitted again."""

    _digest: str | None = None
    """Of those trials. None if judging it on them needs no refits."""

    @property
    @abstractmethod
    def _can_refit(self) -> bool:
        """False for a rule that came from exact risks, or from a file that does not hold its options."""

    @abstractmethod
    def _refit(self, trials: Trials, rows: Codes) -> Rule:
        """The rule that the same options give on these rows of the trials."""

    def _remake(self, trials: Trials) -> Rule:
        """The rule that the same options give on other trials."""
        return self._refit(trials, np.arange(len(trials)))


@dataclass
class _Memory:
    """The trials that a rule was fitted on, and once they are asked for, their rows' cross-fitted chances."""

    trials: Trials
    refit: Callable[[Trials, Codes], Rule]
    digest: str
    chances: Table | None = None


_MEMORIES: WeakKeyDictionary[Rule, _Memory] = WeakKeyDictionary()
"""Kept apart from the rules, so that no saved or pickled rule holds a row."""


@dataclass(frozen=True)
class Retune:
    """Makes a tuned rule again from other trials. In a model file it stands for the function that first made it."""

    rule: TunedRule

    def __call__(self, trials: Trials) -> Rule:
        return self.rule._remake(trials)


def as_maker(rule: Rule) -> Rule | Retune:
    """What can be saved in place of the function that made this rule."""
    return Retune(rule) if isinstance(rule, TunedRule) and rule._can_refit else rule


def tuned_on[Tuned: TunedRule](rule: Tuned, trials: Trials) -> Tuned:
    """The rule, able to recognize the trials that it has just been fitted on."""
    if trials.kind == "predictive" or _is_ample(trials):
        return rule
    rule = replace(rule, _digest=(digest := _digest(trials)))
    _MEMORIES[rule] = _Memory(trials, replace(rule)._refit, digest)  # of a copy, or the rule would never be freed
    return rule


def rule_from(make: Callable[[Trials], Rule], trials: Trials) -> Rule:
    """The rule that a function makes. Whatever it does with the trials, it is not judged on those that it saw."""
    if not isinstance(rule := make(trials), Rule):
        raise TypeError(f"A function given as rule= must return a bd.Rule; got {type(rule).__name__}.")
    if isinstance(rule, TunedRule):
        return rule if rule._digest or not rule._can_refit else tuned_on(rule, trials)
    if trials.kind != "predictive" and not _is_ample(trials):
        rule = replace(rule)
        _MEMORIES[rule] = _Memory(trials, lambda trials, rows: make(trials[rows]), _digest(trials))
    return rule


def cross_fitted(rule: Rule, trials: Trials, actions: Labels) -> Table | None:
    """Each row's chances of `actions` under the rule refitted without it; None if the rule can stand as it is."""
    memory, refit, digest = _MEMORIES.get(rule), getattr(replace(rule), "_refit", None), getattr(rule, "_digest", None)
    if memory is not None:
        refit, digest = memory.refit, memory.digest
    if refit is None or digest is None or trials.kind == "predictive":
        return None
    is_whole = _digest(trials) == digest
    rows = _positions(rule, trials, memory.trials) if memory and (is_whole or trials.is_subset) else None
    if memory is None or rows is None or (is_whole and not _same_units(trials, memory.trials, rows)):
        if not is_whole:
            return None
        memory, rows = _Memory(trials, refit, digest), np.arange(len(trials))
        _MEMORIES[rule] = memory
    if memory.chances is None:
        memory.chances = _by_folds(rule, memory)
    if memory.chances is None:
        return None
    table = np.zeros((len(trials), len(actions)))
    table[:, action_places(rule, actions)] = memory.chances[rows]
    return table


def _by_folds(rule: Rule, memory: _Memory) -> Table | None:
    """The chances of the rule's own actions; None if the rows outside some fold are too few to fit it."""
    trials = memory.trials
    rank, scores = _ranks(rule, trials), tied_scores(trials)
    fold, chances = _folds(trials, rank), np.empty((len(trials), len(rule.actions)))
    for held_out in counted([fold == number for number in np.unique(fold)], "fold"):
        if not np.bincount(trials.codes, trials.row_weight * ~held_out)[np.flatnonzero(trials.state_weight)].all():
            return None
        try:
            with quietly():  # the rule's own fit gave the notices
                refit = memory.refit(trials, np.flatnonzero(~held_out))
        except ValueError:  # too few rows are left for a guarantee
            return None
        # These likelihoods are the ones that it was fitted on, so they need no move to another class prior.
        # All rows are decided, as a loss may hold an array with a cost for each.
        chances[held_out] = action_probability(replace(refit, assumed_prior=None), scores, rule.actions)[held_out]
    # Which of several identical rows went to which fold depends on their order, so they share their actions.
    return np.column_stack([np.bincount(rank, column) / np.bincount(rank) for column in chances.T])[rank]


def _folds(trials: Trials, rank: Codes) -> Codes:
    """Each row's fold. Within each state, the rows or whole groups are dealt out in order of rank."""
    unit = _units(trials)
    # A group belongs with its rarest state, as that is the one which the folds most need to share.
    stratum = pd.Series(np.bincount(trials.codes)[trials.codes] * len(trials.states) + trials.codes).groupby(unit).min()
    ranks = pd.Series(rank).groupby(unit)
    order = np.argsort(np.lexsort((ranks.sum(), ranks.min())))
    place = ranks_within(np.unique(stratum, return_inverse=True)[1], order)
    return place[unit] % (_FOLDS if len(trials.states) == 2 else _FOLDS_OF_MANY_STATES)


def _ranks(rule: Rule, trials: Trials) -> Codes:
    """Each row's rank by its score, and then by all else that a fit reads. Identical rows have the same rank."""
    rows = _described(rule, trials).assign(weight=trials.row_weight)
    return np.asarray(rows.groupby(list(rows.columns)).ngroup(), dtype=np.intp)


def _described(rule: Rule, trials: Trials) -> pd.DataFrame:
    """Each row's score, state and costs."""
    columns = [_own_log_odds(trials), trials.codes, *_rounded(_log_likelihood(trials), trials).T]
    if rule.loss is not None and len(costs := trials.scores.costs(rule.loss).mean(axis=0)) > 1:
        columns += list(costs.reshape(len(costs), -1).T)
    return pd.DataFrame(dict(enumerate(columns)))


def _positions(rule: Rule, trials: Trials, whole: Trials) -> Codes | None:
    """Where each row of the trials is in the whole; None unless all of them are there, with the same labels."""
    if trials is whole:
        return np.arange(len(whole))
    if trials.states != whole.states:
        return None
    wanted, known = (
        pd.util.hash_pandas_object(_described(rule, side).set_axis(side.index)) for side in (trials, whole)
    )
    distinct, first = np.unique(known, return_index=True)
    found = pd.Index(distinct).get_indexer(pd.Index(wanted))
    return first[found] if (found >= 0).all() else None


def _same_units(trials: Trials, whole: Trials, rows: Codes) -> bool:
    """Whether the same rows are also grouped alike, and weighted alike up to a factor."""
    if not np.allclose(trials.row_weight / trials.row_weight.mean(), whole.row_weight[rows] / whole.row_weight.mean()):
        return False
    if trials.groups is None or whole.groups is None:
        return trials.groups is whole.groups
    return np.array_equal(pd.factorize(trials.groups)[0], pd.factorize(whole.groups[rows])[0])


def _digest(trials: Trials) -> str:
    """A hash of the rows' scores and true states, whatever the order of the rows and of the states."""
    odds, digest = _own_log_odds(trials), hashlib.sha256()
    for state in np.argsort(label_array(trials.states).astype(str)):
        digest.update(np.sort(odds[trials.codes == state]).astype("<f8").tobytes() + b"|")
    return digest.hexdigest()


def _own_log_odds(trials: Trials) -> Vector:
    """How strongly each row's likelihoods point to its true state."""
    table, is_own = _log_likelihood(trials), trials.codes[:, None] == np.arange(len(trials.states))
    return _rounded(table[is_own] - log_sum_exp(np.where(is_own, -np.inf, table)), trials)


def _log_likelihood(trials: Trials) -> Table:
    return relative_log_joint(tied_scores(trials).log_likelihood)


def _rounded(scores: Table, trials: Trials) -> Table:
    """Without the last digits, which depend on the order of a model's rows. Raw scores have no scale to round to."""
    with np.errstate(over="ignore"):
        return (np.round(scores, 6) if trials.scores.calibrated else scores) + 0.0  # which turns -0 into 0


def _units(trials: Trials) -> Codes:
    return np.arange(len(trials)) if trials.groups is None else np.unique(trials.groups, return_inverse=True)[1]


def _is_ample(trials: Trials) -> bool:
    present, unit = np.flatnonzero(trials.state_weight), _units(trials)
    if trials.design.are_counts:
        return bool(trials.state_weight[present].min() >= _AMPLE)
    by_state = (np.bincount(unit, trials.row_weight * (trials.codes == state)) for state in present)
    return all(effective_size(weights) >= _AMPLE for weights in by_state)
