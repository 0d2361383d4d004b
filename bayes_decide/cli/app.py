"""The commands. Each imports its work on use, so that --help is instant."""

import inspect
import sys
from collections.abc import Callable

import typer

from bayes_decide.cli.options import (
    AuditOptions,
    CompareOptions,
    DecideOptions,
    DemoOptions,
    FitOptions,
    MonitorOptions,
    ReportOptions,
    SimplifyOptions,
)
from bayes_decide.cli.terminal import reporting

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.info.help = "From a table of past cases and a sheet of costs to decisions, what they will cost, and a report."


def command[Options](run: Callable[[Options], None]) -> Callable[[Options], None]:
    """Register a function whose one argument is a dataclass. Its fields are the options, and its docstring the help."""
    options = inspect.get_annotations(run)["options"]

    def invoke(**values: object) -> None:
        with reporting():
            run(options(**values))

    # The help lists what is required, then the command's own options, and then the groups that it shares.
    fields = inspect.signature(options).parameters
    listed = [fields[name] for group in options.__mro__ for name in inspect.get_annotations(group)]
    signature = inspect.Signature(sorted(listed, key=lambda field: field.default is not field.empty))
    invoke.__signature__ = signature  # type: ignore[attr-defined]
    app.command(run.__name__, help=options.__doc__)(invoke)
    return run


@command
def fit(options: FitOptions) -> None:
    from bayes_decide.cli.fitting import run_fit

    run_fit(options)


@command
def decide(options: DecideOptions) -> None:
    from bayes_decide.cli.deciding import run_decide

    run_decide(options)


@command
def report(options: ReportOptions) -> None:
    from bayes_decide.cli.reporting import run_report

    run_report(options)


@command
def simplify(options: SimplifyOptions) -> None:
    from bayes_decide.cli.simplifying import run_simplify

    run_simplify(options)


@command
def monitor(options: MonitorOptions) -> None:
    from bayes_decide.cli.monitoring import run_monitor

    run_monitor(options)


@command
def compare(options: CompareOptions) -> None:
    from bayes_decide.cli.fitting import run_compare

    run_compare(options)


@command
def audit(options: AuditOptions) -> None:
    from bayes_decide.cli.reporting import run_audit

    run_audit(options)


@command
def demo(options: DemoOptions) -> None:
    from bayes_decide.cli.demo import run_demo

    run_demo(options)


def main() -> None:
    if "--help" not in sys.argv:
        app(prog_name="bayes-decide")
    try:
        with reporting():  # the help is output too
            app(prog_name="bayes-decide")
    except typer.Exit as stop:
        sys.exit(stop.exit_code)
