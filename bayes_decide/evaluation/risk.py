"""What a policy costs and how often it errs, in all and for each subgroup."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike
from bayes_decide.core.labels import as_column, factorize, is_one_label, label_array
from bayes_decide.core.notices import NotSupportedError, check_count, check_fraction, notify
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import named_column, paired_index, rows_by_code
from bayes_decide.core.trials import Trials, check_trials, with_columns
from bayes_decide.core.types import Codes, ColumnLike, FrameLike, Label, Labels, Seed
from bayes_decide.decision.budget import BudgetLike
from bayes_decide.decision.capacity import CapacityLike
from bayes_decide.decision.periods import PeriodsLike
from bayes_decide.decision.policy import (
    LossLike,
    Policy,
    RuleLike,
    as_policy,
    class_prior_for,
    effective_rule,
    has_limits,
    limits_of,
)
from bayes_decide.decision.rule import needs_likelihoods
from bayes_decide.evaluation.against import Against, chances_of
from bayes_decide.evaluation.decided import DecidedTrials, Decisions, capped_draws, partitioned_figures, weighing
from bayes_decide.evaluation.mix import state_factors, warn_if_other_mix, warn_if_other_shares
from bayes_decide.evaluation.resampling import DRAWS

GAP = "(not measured)"
_MOST_SUBGROUPS = 1000
_FEW_UNJUDGED = 0.02

type ByLike = Label | list[Label] | ColumnLike
"""The name of a column, the names of several, or one label a row."""


def subgroups(trials: Trials, by: ByLike) -> dict[Label, Codes]:
    """The rows of each subgroup that has any weight, in the order of the labels. Rows with a gap come last."""
    if isinstance(by, list) and 0 < len(by) < len(trials) and len(set(by)) == len(by):
        parts = [_coded(_column(trials, name)) for name in by]
        found, codes = np.unique([codes for codes, _ in parts], axis=1, return_inverse=True)
        labels: Labels = tuple(
            ", ".join(str(own[code]) for code, (_, own) in zip(combination, parts, strict=True))
            for combination in found.T
        )
    elif is_one_label(by):
        codes, labels = _coded(_column(trials, by))
    else:
        paired_index("by", by, trials.index, len(trials))
        codes, labels = _coded(by)
    if len(labels) > _MOST_SUBGROUPS:
        raise ValueError(
            f"by= has {len(labels):,} different values, and the limit is {_MOST_SUBGROUPS:,}. Put them in bands, as "
            "pd.qcut(column, 4) does."
        )
    weight = trials.row_weight
    return {label: rows for label, rows in zip(labels, rows_by_code(codes), strict=False) if weight[rows].any()}


def by_subgroup(
    decided: DecidedTrials,
    groups: dict[Label, Codes],
    mix: ClassPrior | None,
    interval: float,
    draws: int,
    rng: np.random.Generator,
) -> xr.Dataset:
    """The result of `risk`, with the dimension `by`. `mix` reweighs all rows together, but not their counts."""
    states, loss = decided.trials.states, decided.loss
    weighed = decided.reweighed(None if mix is None else state_factors(mix, decided.trials.state_weight))
    draws, results = capped_draws(draws, len(groups) * len(states) * len(loss.actions)), []
    for rows in groups.values():
        result = weighed.take(rows).figures(None, interval, rng, draws)
        results.append(result if mix is None else result.assign(rows=(("state", "action"), decided.take(rows).counts)))
    labels = xr.DataArray(label_array(tuple(groups)), dims="by")
    together = xr.concat(results, "by", join="exact").assign_coords(by=labels).transpose("draw", ...)
    if mix is not None:
        together.attrs["states_weighted_by"] = f"the class prior ({mix.source}), over all subgroups together"
    return together


def _column(trials: Trials, name: Label) -> pd.Series:
    named_column(trials.scores.data, name, "by=")
    assert trials.scores.data is not None
    return trials.scores.data[name]


def _coded(column: object) -> tuple[Codes, Labels]:
    """Categories keep their own order, and bands become their text."""
    if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        categories = pd.Categorical(column)
        codes = categories.codes.astype(np.intp)
        labels = tuple(str(label) if isinstance(label, pd.Interval) else label for label in categories.categories)
    else:
        codes, labels = factorize(as_column(column, "by"))
    return np.where(codes < 0, len(labels), codes), (*labels, GAP)


@shows_progress("Estimating the risk")
def risk(
    trials: Trials | PartitionedTrials,
    loss: LossLike,
    *,
    class_prior: ClassPriorLike | None = None,
    rule: RuleLike | None = None,
    capacity: CapacityLike | None = None,
    budget: BudgetLike | None = None,
    per: PeriodsLike | None = None,
    batch: int | None = None,
    decision: Decisions | None = None,
    against: Against | None = None,
    by: ByLike | None = None,
    data: FrameLike | None = None,
    interval: float = 0.9,
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Estimate the mean loss of a way of deciding, with its error rates and their intervals.

    By default it is the Bayes rule that is judged. Give a `Policy`, `rule`, `capacity` or `decision` to judge
    something else.

    Parameters
    ----------
    trials : Trials
        Scored rows with their true states, such as `clf.loo_trials()`. They may lie in Dask partitions, except with
        `capacity`, `decision`, `against`, `by` or `data`.
    loss : Loss or Policy
        The cost of each action in each state; or a policy, such as `clf.policy_`, whose parts the keywords replace.
    class_prior : mapping, str or ClassPrior, optional
        The mix of states to expect: a mapping such as `{"ill": 0.02, "well": 0.98}`, "uniform", "empirical" or
        `clf.class_prior_`. It weighs the states and also sets the Bayes rule. By default the states count as often as
        they occur in the trials. A table with a class prior for each row sets the rule, and weighs nothing.
    rule : Rule, str or callable, optional
        A rule to follow in place of the Bayes rule, as in `Policy`. One that is fitted on these very trials is
        cross-fitted; see Notes.
    capacity : mapping, optional
        The most rows that some actions may take, such as `{"review": 50}`. See `bd.capacity_rule`.
    budget : Budget or list of Budget, optional
        Totals that the actions may use, in all or in each period or batch.
    per : str, list of str or array-like, optional
        The periods within which `capacity` holds: names of columns in the trials' data, or one label a row.
    batch : int, optional
        The number of rows that `capacity` is for. By default, with no `per`, it is for all the trials together.
    decision : array-like or Dataset, optional
        Decisions already made: one action a row, or the result of `decide`.
    against : label, array-like, Dataset, Policy or fitted model, optional
        What `baseline` and `saving` compare with, row by row, in place of the best constant action: the name of a
        column of decisions, such as those of today; the decisions themselves; another policy for the same scores; or
        another model, which decides the trials' columns by its own policy. A `BayesClassifier` scores any rows that it
        was fitted on as if they were left out. All are priced by `loss`.
    by : str, list of str or array-like, optional
        Give the figures of each subgroup: names of columns in the trials' data, or one label a row. Rows with a gap
        there are the subgroup "(not measured)".
    data : DataFrame or mapping, optional
        More columns for `against`, `by`, `per` and per-row costs, with a value for each row.
    interval : float, default 0.9
        The probability of each equal-tailed interval.
    draws : int, default 4000
        The number of draws behind the intervals. Beyond 50 states by 50 actions, fewer are made and kept.
    random_state : int, Generator or None, default 0
        The seed of those draws. The estimates do not depend on it.

    Returns
    -------
    Dataset
        Losses are per row, in the units of `loss`. All but the last two variables have twins that end in `_lower`,
        `_upper` and `_draws` (with the dimension `draw` first). The attribute `covers` says what varies in them.
        With `by`, each also has the dimension `by`. With a capacity and no `per`, the attribute `batch` is the number
        of rows that it is for.

        - `risk` (scalar): the mean loss.
        - `state_risk` (state): the mean loss in each true state.
        - `rate` (state, action): P(action | state), that is, hits, misses, false alarms and correct rejections.
        - `predictive_value` (state, action): P(state | action).
        - `action_share` (action): P(action).
        - `baseline` (scalar): the risk of the best constant action, or of `against`.
        - `saving` (scalar): `baseline` minus `risk`.
        - `error_rate` (scalar): the share of rows given the name of a wrong state, if every state is an action.
        - `coverage` (scalar): the share given any state's name, if there are also other actions, such as "reject".
        - `accepted_error_rate` (scalar): the error rate among those rows. It comes with `coverage`.
        - `baseline_action` (scalar): the best constant action. It is absent with `against`.
        - `rows` (state, action): the number of rows, or their total weight.

        A bandit's trials have no figures by state. They add `logged_risk`, the cost of what was done, and
        `logged_saving`, with twins; `unsupported` (action), the share of rows in which a cost is unknown; and
        `unjudged`, the share whose decision is such an action.

    See Also
    --------
    to_frame : Show the result as a table.

    Notes
    -----
    risk = Σ P(state) × state_risk, summed over the states. A tie between actions goes to the one listed first in the
    loss. Under a capacity, the baseline is an action with room for every row, if there is one. A state with no rows
    has NaN for its `state_risk` and `rate`, and so has an action that is never taken for its `predictive_value`.

    Rows that tie for the last places of a capacity share them, so `rows` may hold fractions.

    A rule from `minimax`, `empirical_rule` or `neyman_pearson` would flatter itself on the trials that it was fitted
    on. On those, or on `trials[mask]`, each row gets the action of the rule refitted without its fold, of ten (five
    with more than two states). That is skipped on predictive trials, if every state has 2,000 independent rows, and
    if a state has too few to refit.

    Subgroups are decided together, so they share a capacity. Each has its own best constant action and its own mix of
    states: `class_prior` reweighs the rows of all before they are divided.

    On observed rows the intervals come from the Bayesian bootstrap of rows, or of groups, with pseudo-rows for
    outcomes that have not been seen yet. The upper limit of a mean adds one row with the worst outcome that the rule
    could have, and the lower limit one with the best; for an error rate that is Clopper and Pearson's interval. A share
    of the table of states by actions adds one row for it and one against. On predictive trials the intervals cover the
    parameters: the rule is fixed, and nature is one posterior draw.

    Where costs differ by row, the pseudo-row also stands for a value beyond the largest seen, which is extrapolated
    from each state's largest values with Hill's estimate of the tail's index. Long tails so get wider intervals.

    References
    ----------
    Rubin, D. B. (1981). The Bayesian bootstrap. The Annals of Statistics, 9, 130–134.

    Examples
    --------
    A miss costs three times a false alarm. The Bayes rule misses nothing here, and raises two false alarms.

    >>> probability = [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9]
    >>> trials = bd.Trials.from_proba(probability, [0, 0, 1, 0, 1, 0, 1, 1])
    >>> result = bd.risk(trials, bd.Loss.binary(positive=1, negative=0, miss=3))
    >>> result.rows.values.tolist()
    [[2.0, 2.0], [0.0, 4.0]]
    >>> float(result.risk), float(result.baseline), float(result.saving)
    (0.25, 0.5, 0.25)
    """
    check_fraction("interval", interval)
    check_count("draws", draws)
    policy = as_policy(loss, rule=rule, class_prior=class_prior, capacity=capacity, budget=budget, per=per, batch=batch)
    rng = np.random.default_rng(random_state)
    if isinstance(trials, PartitionedTrials):
        if any(option is not None for option in (decision, against, by, data)) or has_limits(policy):
            raise NotSupportedError(
                "decision= and capacity= need the rows in memory, as do against=, by= and data=.",
                "Make trials from X.compute().",
            )
        follows_mix = not needs_likelihoods(effective_rule(policy))
        result = partitioned_figures(trials, policy, interval, draws, rng)
        if policy.class_prior is None and follows_mix:
            warn_if_other_shares(trials.class_prior, result["rows"].values.sum(axis=1), result["rows"].sum().item())
        return result
    check_trials(trials, may_be_amounts=True)
    decided, mix = decided_and_mix(with_columns(trials, data), policy, decision)
    if against is not None:
        decided = replace(decided, against=chances_of(against, decided))
    if by is None:
        result = decided.figures(mix, interval, rng, draws)
    else:
        result = by_subgroup(decided, subgroups(decided.trials, by), mix, interval, draws, rng)
    if (limits := limits_of(policy)) is not None and limits.per is None:
        result.attrs["batch"] = limits.batch or int(np.count_nonzero(trials.row_weight))
    return result


def _warn_if_unjudged(decided: DecidedTrials) -> None:
    if (share := decided.estimated.unjudged(decided.chances).mean()) > _FEW_UNJUDGED:
        notify(
            f"In {share:.0%} of these rows the decision is an action that no row like it got, so its cost is unknown. "
            "Those count as what was done. To judge them, give that action to some such cases, as explore=True does."
        )


def decided_and_mix(
    trials: Trials, policy: Policy, decision: Decisions | None = None
) -> tuple[DecidedTrials, ClassPrior | None]:
    """What a policy does on the trials, and what weighs their states if their own counts do not."""
    decided = DecidedTrials.of(trials, policy, decision)
    if trials.log is not None:
        _warn_if_unjudged(decided)
    elif policy.class_prior is None and decision is None and not needs_likelihoods(effective_rule(decided.policy)):
        warn_if_other_mix(trials)
    own = trials.class_prior if trials.kind == "predictive" and not trials.is_subset else None
    return decided, weighing(class_prior_for(policy, trials), own)
