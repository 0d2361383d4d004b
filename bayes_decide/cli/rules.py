"""The rule that the options of a command ask for."""

from bayes_decide.cli.inputs import pairs
from bayes_decide.cli.options import Limiting, Ruling
from bayes_decide.cli.terminal import note
from bayes_decide.core.loss import Loss
from bayes_decide.core.options import check_choice
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Label
from bayes_decide.decision.capacity import capacity_rule
from bayes_decide.decision.minimax import minimax
from bayes_decide.decision.neyman_pearson import neyman_pearson
from bayes_decide.decision.rule import Rule
from bayes_decide.decision.simple_rules import negative_then_positive
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import loo_trials
from bayes_decide.io.conventions import require
from bayes_decide.selection.replay import RuleMaker


def capacity_option(loss: Loss, options: Limiting, per: Label | None) -> Rule | None:
    if options.capacity:
        return capacity_rule(loss, pairs(",".join(options.capacity), loss.actions, "action"), per=per)
    if options.per:
        raise ValueError("--per says where a --capacity holds. Give one, as in --capacity review=50.")
    return None


def model_rule(model: FittedModel, loss: Loss, options: Ruling) -> Rule | None:
    """The rule to decide by. One that has to be fitted is printed."""
    if callable(rule := rule_option(loss, options, options.per)):
        note(repr(rule := rule(loo_trials(model))))
    return rule


def rule_option(loss: Loss, options: Ruling, per: Label | None) -> RuleMaker:
    """The rule, or how to make it from leave-one-out trials. `per` is the column that --per names."""
    name, states = options.rule.lower().replace("_", "-"), loss.states
    check_choice("--rule", name, ("bayes", "minimax", "neyman-pearson"))
    if name != "neyman-pearson" and (options.false_alarm_rate, options.confidence, options.positive) != (None,) * 3:
        raise ValueError("--false-alarm-rate, --confidence and --positive belong to --rule neyman-pearson. Add it.")
    if name != "bayes" and (options.capacity or options.class_prior):
        raise ValueError(f"--rule {name} takes no --capacity or --class-prior: it fixes its own threshold.")
    if (limits := capacity_option(loss, options, per)) or name == "bayes":
        return limits
    if name == "minimax":
        return lambda trials: minimax(trials, loss)
    if (limit := options.false_alarm_rate) is None or (options.positive is None and set(states) != {0, 1}):
        raise ValueError("--rule neyman-pearson needs --positive STATE and --false-alarm-rate, such as 0.05.")
    positive = negative_then_positive(states, options.positive and require(options.positive, states, "state"))[1]

    def detector(trials: Trials) -> Rule:
        best = trials.scores.costs(loss).mean(axis=(0, 1)).argmin(axis=1)
        actions = {state: loss.actions[action] for state, action in zip(trials.states, best, strict=True)}
        return neyman_pearson(
            trials, positive=positive, false_alarm_rate=limit, confidence=options.confidence, actions=actions
        )

    return detector
