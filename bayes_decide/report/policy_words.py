"""A policy in plain words: when each action is taken, and how often."""

from collections.abc import Mapping

import numpy as np

from bayes_decide.core.labels import is_one_label
from bayes_decide.core.loss import is_free
from bayes_decide.core.types import Floats, Vector
from bayes_decide.decision.budget import Budget
from bayes_decide.decision.capacity import CapacityRule
from bayes_decide.decision.minimax import FittedRule
from bayes_decide.decision.rule import BayesRule
from bayes_decide.decision.thresholds import stretches, sure_threshold
from bayes_decide.report.findings import Findings
from bayes_decide.report.numbers import count, percent, quoted
from bayes_decide.tables.schema import Role

_MOST_ACTIONS, _FEW_ACTIONS, _MOST_STATES = 6, 3, 3
_MOST_ROWS = 2000


def what_is_decided(findings: Findings) -> str:
    name = None if findings.model is None else findings.model.schema.name(Role.STATE)
    target, loss = "the outcome" if name is None else quoted(name), findings.loss
    choice = "a number" if is_free(loss) else _either([findings.action_name(one) for one in loss.actions], "actions")
    if findings.trials.log is not None:
        return f"The choice for each case is {choice}, and it changes {target}."
    if findings.is_of_amount:
        return f"The choice for each case is {choice}, made before {target} is known."
    states = _either([quoted(state) for state in loss.states], "states")
    if set(loss.actions) == set(loss.states):
        return f"The choice for each case is whether to take {target} as {states}."
    return f"The choice for each case is {choice}, made before {target} is known to be {states}."


def _either(names: list[str], noun: str) -> str:
    return f"one of {len(names):,} {noun}" if len(names) > _MOST_ACTIONS else _series(names, "or")


def _series(parts: list[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def by_thresholds(findings: Findings) -> str | None:
    """The whole policy in a sentence, if it is a few thresholds on one probability."""
    if findings.rule_costs is None or len(findings.trials.states) != 2 or findings.deployed.policy.novel is not None:
        return None
    focus, shares = findings.focus_code, findings.risk["action_share"].values
    lower, upper = (end[0] for end in stretches(_typical(findings.rule_costs), focus, 1 - focus))
    taken = np.argsort(lower)[: np.count_nonzero(~np.isnan(lower))].tolist()
    if not 1 < len(taken) <= _FEW_ACTIONS or shares[np.isnan(lower)].any():
        return None
    subjects, whose = [f"the probability of {quoted(findings.focus)}", "it", "it"], _whose(findings)
    parts = [
        f"{quoted(findings.loss.actions[at])} when {subject} is {_stretch(lower[at], upper[at])} "
        f"({percent(shares[at])}{f' of {whose}' * (at == taken[0])})"
        for at, subject in zip(taken, subjects, strict=False)
    ]
    return f"Choose {_series(parts)}."


def by_shares(findings: Findings, before: Vector | None = None) -> str:
    """How often the commonest actions are taken, and perhaps how often they were `before`."""
    shares, actions = findings.risk["action_share"].values, findings.loss.actions
    shown = [at for at in np.argsort(-shares, kind="stable")[:_FEW_ACTIONS].tolist() if shares[at]]
    parts = [
        f"{findings.action_name(actions[at])} for {percent(shares[at])}{f' of {_whose(findings)}' * (at == shown[0])}"
        + ("" if before is None else f" (it was {percent(before[at])})")
        for at in shown
    ]
    parts += ["other actions for the rest"] * bool(np.count_nonzero(shares) > len(shown))
    opening = "The choice was" if findings.has_real_decisions else "Follow the model case by case. It chooses"
    return f"{opening} {_series(parts)}."


def _whose(findings: Findings) -> str:
    return "cases" if findings.mix is None else "the expected mix"


def action_lines(findings: Findings) -> list[str]:
    """A line for each action, or for the commonest if there are many."""
    shares, actions = findings.risk["action_share"].values, findings.loss.actions
    shown = np.sort(np.argsort(-shares, kind="stable")[: _FEW_ACTIONS if len(actions) > _MOST_ACTIONS else None])

    def how_often(chosen: list[int]) -> str:
        share, cases = percent(shares[chosen].sum()), count(findings.risk["rows"][:, chosen].sum())
        return f"{share} of cases ({cases})" if findings.mix is None else f"{share} of the expected mix ({cases} here)"

    line = _line_of_two_states if len(findings.trials.states) == 2 else _line_of_many_states
    lines = [
        line(findings, action, how_often([action])) or f"{quoted(actions[action])}: {how_often([action])}."
        for action in shown.tolist()
    ]
    if others := len(actions) - len(shown):
        lines.append(f"The other {others} actions: {how_often(np.delete(range(len(actions)), shown).tolist())}.")
    return lines


def rule_notes(findings: Findings) -> list[str]:
    """What the lines for the actions leave unsaid."""
    rule, costs, notes = findings.rule, findings.rule_costs, []
    if isinstance(rule, CapacityRule):
        notes.append(_limits(rule, findings.is_backtest))
        if rule.batch is None and (size := batch_size(findings)) is not None:
            notes.append(f"So the figures are for batches of {size:,} cases. For another size, give batch= (--batch).")
        what = "The budget goes where it saves" if rule.budgets else "The places go where they save"
        notes += (
            []
            if findings.has_real_decisions
            else [f"{what} most{', and that sets the thresholds' * findings.has_classes}."]
        )
    elif isinstance(rule, FittedRule) and rule.name == "Minimax":
        notes.append("This is the minimax rule, which guards against the worst mix of cases.")
    if (novel := findings.deployed.policy.novel) is not None:
        notes.append(f"A case that is unlike any in training gets {quoted(novel)}, and the figures allow for that.")
    if isinstance(rule, BayesRule) and len(rule.shares) > 1:
        notes.append(f"It picks at random among {len(rule.shares)} sets of thresholds, and these are the likeliest.")
    if findings.has_real_decisions and rule is None and findings.against_constant["saving"] < 0:
        notes.append("If that action has a limit, give it as a capacity, for a fair comparison.")
    if costs is None and not isinstance(rule, CapacityRule | None) and not findings.has_real_decisions:
        notes.append(f"The rule: {' '.join(repr(rule).split())}.")
    if costs is not None and len(findings.trials.states) > 2:
        notes.append("For other cases, it weighs the probabilities of all the states by their costs.")
    if costs is not None and (varying := _varying(findings, costs)):
        notes.append(varying)
    if findings.class_prior is not None and not findings.class_prior.per_row:
        share = percent(findings.class_prior.overall[findings.focus_code])
        notes.append(f"It expects {share} of cases to be {quoted(findings.focus)}, and the figures are for that mix.")
    if findings.trials.design.undoes_copies:
        notes.append("Copies of a case are not counted.")
    elif findings.trials.weights is not None and not findings.trials.design.are_counts:
        notes.append("Every count is of weighted cases.")
    return notes


def batch_size(findings: Findings) -> int | None:
    """The number of rows that a capacity is for, where it is not for each period."""
    if not isinstance(rule := findings.rule, CapacityRule) or rule.per is not None:
        return None
    return rule.batch or (None if findings.is_backtest else int(np.count_nonzero(findings.trials.row_weight)))


def typical_threshold(findings: Findings) -> float:
    """The probability of the focus above which the action that suits it is taken, at typical costs; or NaN."""
    costs, state = findings.rule_costs, findings.focus_code
    return np.nan if costs is None else float(sure_threshold(_typical(costs), state, findings.action_for(state))[0])


def _typical(costs: Floats) -> Floats:
    return np.asarray(np.median(costs, axis=0, keepdims=True))


def _line_of_two_states(findings: Findings, action: int, how_often: str) -> str | None:
    name, focus = quoted(findings.loss.actions[action]), findings.focus_code
    if findings.has_real_decisions:
        chances = findings.decided.scores.probability()[findings.decided.chances[:, action] > 0, focus]
        if not len(chances):
            return None
        seen = f"{percent(chances.min())} to {percent(chances.max())}"
        return f"{name} went to {how_often}, at probabilities of {quoted(findings.focus)} from {seen}."
    if findings.rule_costs is None:
        return None
    lower, upper = (end[0, action] for end in stretches(_typical(findings.rule_costs), focus, 1 - focus))
    if np.isnan(lower):
        is_taken = (
            findings.risk["action_share"][action] > 0
            and findings.loss.actions[action] != findings.deployed.policy.novel
        )
        return (
            f"{name} goes to {how_often}: not typical ones, but those whose own costs call for it."
            if is_taken
            else None
        )
    if (lower, upper) == (0, 1):
        return f"{name} goes to {how_often}. A typical case gets it at any probability."
    when = f"when the probability of {quoted(findings.focus)} is {_stretch(lower, upper)}"
    return f"Choose {name} {when}. That is {how_often}."


def _line_of_many_states(findings: Findings, action: int, how_often: str) -> str | None:
    if findings.rule_costs is None:
        return None
    costs, states = _typical(findings.rule_costs), findings.trials.states
    suited = [state for state in findings.state_order if np.nanargmin(costs[0, state]) == action]
    sure = [(states[state], sure_threshold(costs, state, action)[0]) for state in suited[:_MOST_STATES]]
    when = ", or that ".join(f"of {quoted(state)} is {_stretch(end, 1)}" for state, end in sure if not np.isnan(end))
    name = quoted(findings.loss.actions[action])
    if not suited and findings.loss.actions[action] == findings.deployed.policy.novel:
        return None
    if not suited and findings.risk["action_share"][action] > 0:
        return f"{name} goes to {how_often}: those in which no state is likely enough for another action."
    probability, taken = findings.decided.scores.probability(), findings.decided.chances[:, action]
    is_described = np.any([probability[:, states.index(state)] >= end for state, end in sure], axis=0)
    if when and (taken * is_described).sum() >= taken.sum() / 2:
        return f"{name} goes to {how_often}. It is always chosen when the probability {when}."
    if not taken.any():
        return None
    state = max(suited, key=lambda state: taken @ probability[:, state])
    low, high = np.quantile(probability[:, state], [0.1, 0.9], weights=taken, method="inverted_cdf")
    return (
        f"{name} goes to {how_often}. In four of five of those, the probability of {quoted(states[state])} is from "
        f"{percent(low)} to {percent(high)}."
    )


def _stretch(lower: float, upper: float) -> str:
    if lower == 0:
        return "anything" if upper == 1 else f"below {percent(upper)}"
    return f"above {percent(lower)}" if upper == 1 else f"between {percent(lower)} and {percent(upper)}"


def _varying(findings: Findings, costs: Floats) -> str | None:
    """How far the threshold of the focus moves from case to case."""
    if not np.nan_to_num(np.ptp(costs, axis=0)).any():
        return None
    state, action = findings.focus_code, findings.action_for(findings.focus_code)
    own: Vector = sure_threshold(costs[:: 1 + len(costs) // _MOST_ROWS], state, action)
    own = np.nan_to_num(own, nan=1)
    low, high = (percent(end) for end in np.quantile(own, [0.1, 0.9]))
    if low == high:
        return "Some cases have thresholds of their own, as their costs differ." if np.ptp(own) > 0.01 else None
    return (
        f"These thresholds are for a typical case, and each case has its own. That for "
        f"{quoted(findings.loss.actions[action])} is between {low} and {high} in four cases of five."
    )


def _limits(rule: CapacityRule, by_period: bool) -> str:
    limits = [
        f"{quoted(action)} takes at most {limit:,}" if isinstance(limit, int) else f"{quoted(action)} has a set number"
        for action, limit in rule.limits
    ]
    limits += map(_budget, rule.budgets)
    if rule.batch is not None:
        where = f"of every {rule.batch:,} cases"
    elif rule.per is None:
        where = "cases in each period" if by_period else "of these cases"
    else:
        where = f"cases for each {quoted(rule.per) if is_one_label(rule.per) else 'period'}"
    if rule.budgets:
        where = where.removeprefix("cases ").replace("of ", "over ", rule.per is None)
    text = f"{' and '.join(limits)} {where}."
    return text[0].upper() + text[1:]


def _budget(budget: Budget) -> str:
    total = "a set total" if isinstance(budget.total, Mapping) else f"at most {budget.total:,.10g}"
    if isinstance(budget.uses, str):
        return f"{quoted(budget.uses)} comes to {total}"
    uses = (
        f"{quoted(action)} ({use if isinstance(use, str) else f'{use:g} each'})" for action, use in budget.uses.items()
    )
    return f"{' with '.join(uses)} uses {total}"
