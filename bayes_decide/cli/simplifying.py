"""The command simplify."""

from bayes_decide.cli.inputs import check_files, load_model
from bayes_decide.cli.options import SimplifyOptions
from bayes_decide.cli.policy import announced, command_policy, policy_columns
from bayes_decide.cli.reporting import with_training_file
from bayes_decide.cli.terminal import say_exactly, show_json, show_text
from bayes_decide.fitted.description import column_notes
from bayes_decide.fitted.simplify import simplify
from bayes_decide.report.numbers import Money
from bayes_decide.report.sections.short_rules import HOW_TO_READ, excess_in_words, rule_table


def run_simplify(options: SimplifyOptions) -> None:
    check_files(None, options.data, options.loss)
    model = load_model(options.model_file, options.model)
    policy = command_policy(model, options, options.decimal, map(str, column_notes(model)))
    money = Money(model.unit if policy.loss is model.loss else "")
    if options.data is not None:
        model = with_training_file(model, options.data, options, lambda sheet: policy_columns(sheet, policy))
    short = simplify(model, announced(model, policy), options.leaves)
    if options.as_json:
        lower, upper = short.excess_risk_interval
        excess = {"excess_risk": short.excess_risk, "excess_risk_lower": lower, "excess_risk_upper": upper}
        show_json({"rules": short.rules.to_dict("records"), "sql": short.to_sql(), "risk": short.risk, **excess})
    elif options.sql:
        say_exactly(short.to_sql())
    else:
        is_judged = short.excess_risk == short.excess_risk  # a notice has said if not
        cost = [excess_in_words(short.excess_risk, short.excess_risk_interval, money)] * is_judged
        show_text([HOW_TO_READ, rule_table(short), *cost])
