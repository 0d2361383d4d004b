"""The policy that the options of a command ask for."""

from collections.abc import Iterable

import pandas as pd

from bayes_decide.cli.inputs import budget_option, class_prior_option, command_loss, cost_columns, pairs
from bayes_decide.cli.options import LimitOptions, PolicyOptions, RuleOptions
from bayes_decide.cli.terminal import note
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import check_choice
from bayes_decide.core.trials import Trials
from bayes_decide.decision.neyman_pearson import neyman_pearson
from bayes_decide.decision.policy import Policy, PolicyKeywords, RuleLike, has_limits, period_columns
from bayes_decide.decision.rule import Rule
from bayes_decide.decision.simple_rules import negative_then_positive
from bayes_decide.fitted.decisions import merged_policy, ready_policy
from bayes_decide.fitted.model import FittedModel
from bayes_decide.tables.io.conventions import require
from bayes_decide.tables.io.reading import Sheet


def command_policy(model: FittedModel, options: PolicyOptions, decimal: str | None, columns: Iterable[str]) -> Policy:
    """The model's own, with the command's options in place. `columns` are those that a loss file may name."""
    columns = list(columns)
    loss = command_loss(options.loss, options, decimal, model.states, columns) or model.policy.loss
    check_loss(loss, model.states)
    keywords = rule_keywords(loss, options, options.class_prior, columns, model.policy)
    keywords["class_prior"] = class_prior_option(options.class_prior, model.states)
    return merged_policy(model, loss, **keywords)


def default_loss_note(model: FittedModel) -> str:
    if model.is_of_amount:
        return "Note: With no --under and --over, or --loss, the action is the predicted mean, and errors are squared."
    return "Note: With no --loss, every wrong label costs 1."


def announced(model: FittedModel, policy: Policy) -> Policy:
    """The policy, ready to decide by. A rule that had to be fitted is printed."""
    ready = ready_policy(model, policy)
    if ready.rule is not policy.rule:
        note(repr(ready.rule))
    return ready


def limit_keywords(
    loss: Loss, options: LimitOptions, columns: Iterable[str], own: Policy | None = None
) -> PolicyKeywords:
    """`own` is the policy of a model file, whose capacity stands if the options give none."""
    if (options.per or options.batch) and not (options.capacity or options.budget) and not (own and has_limits(own)):
        name = "--per says where" if options.per else "--batch says for how many rows"
        raise ValueError(f"{name} a --capacity holds. Give one, as in --capacity review=50.")
    text = ",".join(options.capacity or ())
    capacity = None if not text else {} if text.lower() == "none" else pairs(text, loss.actions, "action")
    texts, decimal = (
        [text for text in options.budget or () if text.lower() != "none"],
        getattr(options, "decimal", None),
    )
    budget = [budget_option(text, loss, columns, decimal) for text in texts] if options.budget else None
    return {"capacity": capacity, "budget": budget, "per": options.per, "batch": options.batch}


def rule_keywords(
    loss: Loss, options: RuleOptions, class_prior: str | None, columns: Iterable[str], own: Policy | None = None
) -> PolicyKeywords:
    keywords = limit_keywords(loss, options, columns, own)
    name = None if options.rule is None else options.rule.lower().replace("_", "-")
    if name is not None:
        check_choice("--rule", name, ("bayes", "minimax", "neyman-pearson"))
    if name != "neyman-pearson" and (options.false_alarm_rate, options.confidence, options.positive) != (None,) * 3:
        raise ValueError("--false-alarm-rate, --confidence and --positive belong to --rule neyman-pearson. Add it.")
    if name not in (None, "bayes") and (keywords["capacity"] or keywords["budget"] or class_prior):
        raise ValueError(f"--rule {name} takes no --capacity, --budget or --class-prior: it fixes its own threshold.")
    return keywords | {"rule": _detector(loss, options) if name == "neyman-pearson" else name}


def _detector(loss: Loss, options: RuleOptions) -> RuleLike:
    """How to make the Neyman-Pearson rule from left-out trials."""
    states = loss.states
    if (limit := options.false_alarm_rate) is None or (options.positive is None and set(states) != {0, 1}):
        raise ValueError("--rule neyman-pearson needs --positive STATE and --false-alarm-rate, such as 0.05.")
    positive = negative_then_positive(states, options.positive and require(options.positive, states, "state"))[1]

    def make(trials: Trials) -> Rule:
        best = trials.scores.costs(loss).mean(axis=(0, 1)).argmin(axis=1)
        actions = {state: loss.actions[action] for state, action in zip(trials.states, best, strict=True)}
        return neyman_pearson(
            trials, positive=positive, false_alarm_rate=limit, confidence=options.confidence, actions=actions
        )

    return make


def policy_columns(sheet: Sheet, policy: Policy, *, allow_gaps: bool = False) -> dict[str, pd.Series]:
    """Those of the costs, and those within whose values a capacity holds."""
    periods = {str(name): sheet[str(name)].categories() for name in period_columns(policy)}
    return periods | cost_columns(sheet, policy, allow_gaps=allow_gaps)
