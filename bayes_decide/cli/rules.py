"""The rule that the options of decide ask for."""

from bayes_decide.cli.inputs import (
    pairs,
)
from bayes_decide.cli.options import DecideOptions
from bayes_decide.cli.terminal import note
from bayes_decide.core.loss import Loss
from bayes_decide.core.options import check_choice
from bayes_decide.decision.capacity import capacity_rule
from bayes_decide.decision.minimax import minimax
from bayes_decide.decision.neyman_pearson import neyman_pearson
from bayes_decide.decision.rule import Rule
from bayes_decide.decision.simple_rules import negative_then_positive
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import loo_trials
from bayes_decide.io.options import require


def rule_option(model: FittedModel, loss: Loss, options: DecideOptions) -> Rule | None:
    name, states = options.rule.lower().replace("_", "-"), model.states
    check_choice("--rule", name, ("bayes", "minimax", "neyman-pearson"))
    if name != "neyman-pearson" and (options.false_alarm_rate, options.confidence, options.positive) != (None,) * 3:
        raise ValueError("--false-alarm-rate, --confidence and --positive belong to --rule neyman-pearson. Add it.")
    if name != "bayes" and (options.capacity or options.class_prior):
        raise ValueError(f"--rule {name} takes no --capacity or --class-prior: it fixes its own threshold.")
    if options.per and not options.capacity:
        raise ValueError("--per says where a --capacity holds. Give one, as in --capacity review=50.")
    if options.capacity:
        return capacity_rule(loss, pairs(",".join(options.capacity), loss.actions, "action"), per=options.per)
    if name == "bayes":
        return None
    trials = loo_trials(model)
    if name == "minimax":
        rule: Rule = minimax(trials, loss)
    elif options.false_alarm_rate is None or (options.positive is None and set(states) != {0, 1}):
        raise ValueError("--rule neyman-pearson needs --positive STATE and --false-alarm-rate, such as 0.05.")
    else:
        positive = negative_then_positive(states, options.positive and require(options.positive, states, "state"))[1]
        best = trials.scores.costs(loss).mean(axis=(0, 1)).argmin(axis=1)
        actions = {state: loss.actions[action] for state, action in zip(states, best, strict=True)}
        rule = neyman_pearson(
            trials,
            positive=positive,
            false_alarm_rate=options.false_alarm_rate,
            confidence=options.confidence,
            actions=actions,
        )
    note(repr(rule))
    return rule
