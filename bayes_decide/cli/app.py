"""The commands and their options. The work is imported on use, so that --help is instant."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bayes_decide.cli.terminal import reporting

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.info.help = "From a table of past cases and a sheet of costs to decisions, what they will cost, and a report."

Data = Annotated[str, Argument(metavar="DATA", help="A CSV, TSV, xlsx or Parquet file, or - for standard input.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL.nc", help="A file that fit wrote.")]
Target = Annotated[str, Option(metavar="COLUMN", help="The column of true states.")]
LossFile = Annotated[
    str | None, Option(metavar="FILE", help="The costs. The first header cell is 'action' or 'state'.")
]
Code = Annotated[str | None, Option(metavar="FILE.py:FUNCTION", help="Your PyMC function again, if the fit used one.")]
Group = Annotated[
    str | None, Option(metavar="COLUMN", help="Rows that share this, as one patient's do, stay together.")
]
Seed = Annotated[int, Option(min=0, help="Fixes every random draw.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Use = Annotated[list[str] | None, Option("--columns", metavar="A,B", help="Use only these columns as features.")]
Ignore = Annotated[list[str] | None, Option(metavar="A,B", help="Leave these columns out of the model.")]
Categorical = Annotated[list[str] | None, Option(metavar="A,B", help="These columns hold codes, not quantities.")]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")]
Delimiter = Annotated[str | None, Option(metavar="CHAR", help="What separates the cells; 'tab' for a tab.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as cp1250.")]
HeaderRow = Annotated[int | None, Option(min=1, help="The row that holds the column names.")]
SheetName = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")]
Missing = Annotated[
    list[str] | None, Option(metavar="WORD", help="The words for not measured, in place of NA, ? and so on.")
]
KeepCase = Annotated[bool, Option("--keep-case", help="Labels that differ in letter case are different labels.")]
Stream = Annotated[bool | None, Option(help="Read in partitions, through Dask. The default for a folder or over 1 GB.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Stream on the Dask cluster at this address.")]
_MODELS = "auto, gaussian, lda, naive_bayes, student_t, mixture, kde, knn, histogram, or FILE.py:FUNCTION."
_PRIOR = "Each state's share, as a=0.9,b=0.1; or uniform."


@app.command()
def fit(
    context: typer.Context,
    data: Data,
    target: Target,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.nc", help="Where to save the model.")],
    model: Annotated[str, Option(metavar="NAME", help=_MODELS)] = "auto",
    loss: LossFile = None,
    group: Group = None,
    class_prior: Annotated[str | None, Option(metavar="SHARES", help=f"{_PRIOR} By default, as in DATA.")] = None,
    seed: Seed = 0,
    columns: Use = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    training_rows: Annotated[bool, Option(help="Keep the rows in the file, as reports and rules need.")] = True,
    as_json: Json = False,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    sheet: SheetName = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
    stream: Stream = None,
    scheduler: Scheduler = None,
) -> None:
    """Learn from past cases, and save the model."""
    with reporting(context.params) as options:
        from bayes_decide.cli.fitting import run_fit

        run_fit(options)


@app.command()
def decide(
    context: typer.Context,
    model_file: ModelFile,
    data: Data,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="CSV, TSV, xlsx or Parquet.")] = "-",
    loss: LossFile = None,
    class_prior: Annotated[
        str | None, Option(metavar="SHARES", help=f"{_PRIOR} 'estimate' infers them from DATA.")
    ] = None,
    rule: Annotated[str, Option(metavar="NAME", help="bayes, minimax or neyman-pearson.")] = "bayes",
    positive: Annotated[str | None, Option(metavar="STATE", help="For neyman-pearson: the state to detect.")] = None,
    false_alarm_rate: Annotated[float | None, Option(help="For neyman-pearson: the limit, such as 0.05.")] = None,
    confidence: Annotated[float | None, Option(help="For neyman-pearson: guarantee the limit this surely.")] = None,
    capacity: Annotated[
        list[str] | None, Option(metavar="ACTION=N", help="The most rows that an action may take.")
    ] = None,
    per: Annotated[str | None, Option(metavar="COLUMN", help="The capacity holds for each value of this.")] = None,
    model: Code = None,
    seed: Seed = 0,
    as_json: Json = False,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    sheet: SheetName = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
    stream: Stream = None,
    scheduler: Scheduler = None,
) -> None:
    """Write new cases with their decision, probabilities and expected losses."""
    with reporting(context.params) as options:
        from bayes_decide.cli.deciding import run_decide

        run_decide(options)


@app.command()
def report(
    context: typer.Context,
    model_file: ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="REPORT.html", help="Where to write the page.")],
    test: Annotated[str | None, Option(metavar="DATA", help="Held-out cases. By default, leave-one-out.")] = None,
    loss: LossFile = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The true states in --test, if named anew.")] = None,
    model: Code = None,
    as_json: Json = False,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    sheet: SheetName = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
) -> None:
    """Write one HTML page: the policy, its cost, and how far to trust it."""
    with reporting(context.params) as options:
        from bayes_decide.cli.judging import run_report

        run_report(options)


@app.command()
def compare(
    context: typer.Context,
    data: Data,
    target: Target,
    model: Annotated[list[str] | None, Option(metavar="NAME", help=f"Repeat for each: {_MODELS}")] = None,
    loss: LossFile = None,
    criterion: Annotated[
        str, Option(metavar="NAME", help="loo, loo_risk, loo_joint, bic, aic or log_evidence.")
    ] = "loo",
    group: Group = None,
    seed: Seed = 0,
    columns: Use = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    as_json: Json = False,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    sheet: SheetName = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
) -> None:
    """Fit several models to the same cases, and rank them."""
    with reporting(context.params) as options:
        from bayes_decide.cli.fitting import run_compare

        run_compare(options)


@app.command()
def audit(
    context: typer.Context,
    data: Annotated[str, Argument(metavar="SCORES", help="A table with the true states and p_<state> columns.")],
    target: Target,
    loss: Annotated[str, Option(metavar="FILE", help="The costs. The first header cell is 'action' or 'state'.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="REPORT.html", help="Also write the report.")
    ] = None,
    group: Group = None,
    as_json: Json = False,
    decimal: Decimal = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    sheet: SheetName = None,
    missing: Missing = None,
    keep_case: KeepCase = False,
) -> None:
    """Judge any classifier's probabilities under your costs."""
    with reporting(context.params) as options:
        from bayes_decide.cli.judging import run_audit

        run_audit(options)


@app.command()
def demo(
    context: typer.Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="Where its files go.")] = Path("bayes-decide-demo"),
    as_json: Json = False,
) -> None:
    """Treat, biopsy or discharge: the whole job on the Wisconsin breast cancer data."""
    with reporting(context.params) as options:
        from bayes_decide.cli.demo import run_demo

        run_demo(options)


def main() -> None:
    app(prog_name="bayes-decide")
