"""Each command's options, declared once: Typer reads the annotations, and the commands get the typed values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_MODELS = "auto, gaussian, lda, naive_bayes, student_t, mixture, kde, knn, histogram, or FILE.py:FUNCTION."
_SHARES = "Each state's share, as a=0.9,b=0.1; or uniform."
_LOSS = Option(metavar="FILE", help="The costs. The first header cell is 'action' or 'state'.")

DataFile = Annotated[str, Argument(metavar="DATA", help="CSV, TSV, a workbook or Parquet; - for standard input.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL.nc", help="A file that fit wrote.")]
TargetColumn = Annotated[str, Option(metavar="COLUMN", help="The column of true states or amounts.")]
LossFile = Annotated[str | None, _LOSS]
UserCode = Annotated[
    str | None, Option(metavar="FILE.py:FUNCTION", help="Your PyMC function again, if the fit used one.")
]
GroupColumn = Annotated[
    str | None, Option(metavar="COLUMN", help="Rows that share this, as one patient's do, stay together.")
]
Unit = Annotated[str, Option(metavar="TEXT", help="That of the costs, such as $ or hours.")]
RandomSeed = Annotated[int, Option(min=0, help="Fixes every random draw.")]


@dataclass(frozen=True, kw_only=True)
class Printing:
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a data file leaves ambiguous."""

    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None
    delimiter: Annotated[str | None, Option(metavar="CHAR", help="What separates the cells; 'tab' for a tab.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as cp1250.")] = None
    header_row: Annotated[int | None, Option(min=1, help="The row that holds the column names.")] = None
    data_row: Annotated[int | None, Option(min=2, help="The first row of cases, if more headings come first.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")] = None
    missing: Annotated[
        list[str] | None, Option(metavar="WORD", help="The words for not measured, in place of NA, ? and so on.")
    ] = None
    keep_case: Annotated[
        bool, Option("--keep-case", help="Labels that differ in letter case are different labels.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class Streaming:
    stream: Annotated[
        bool | None, Option(help="Read in partitions, through Dask. The default for a folder or over 1 GB.")
    ] = None
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Stream on the Dask cluster at this address.")] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    capacity: Annotated[
        list[str] | None, Option(metavar="ACTION=N", help="The most rows that an action may take; 'none' for no limit.")
    ] = None
    budget: Annotated[
        list[str] | None,
        Option(metavar="ACTION=FORMULA:TOTAL", help="What an action uses, and the most in all; 'none' for no budget."),
    ] = None
    per: Annotated[str | None, Option(metavar="COLUMN", help="The limits hold for each value of this.")] = None
    batch: Annotated[int | None, Option(min=1, metavar="N", help="The limits hold for every N rows.")] = None


@dataclass(frozen=True, kw_only=True)
class RuleOptions(LimitOptions):
    rule: Annotated[str | None, Option(metavar="NAME", help="bayes, minimax or neyman-pearson.")] = None
    positive: Annotated[str | None, Option(metavar="STATE", help="For neyman-pearson: the state to detect.")] = None
    false_alarm_rate: Annotated[float | None, Option(help="For neyman-pearson: the limit, such as 0.05.")] = None
    confidence: Annotated[float | None, Option(help="For neyman-pearson: guarantee the limit this surely.")] = None


@dataclass(frozen=True, kw_only=True)
class Rates:
    """A linear loss for an amount."""

    under: Annotated[str | None, Option(metavar="COST", help="Of each unit too few: a number, column or formula.")] = (
        None
    )
    over: Annotated[str | None, Option(metavar="COST", help="Of each unit too many: a number, column or formula.")] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class Amounts(Rates):
    amount: Annotated[bool, Option("--amount", help="The target is an amount, and not a class.")] = False
    censored: Annotated[
        str | None, Option(metavar="COLUMN", help="Says yes where the amount was at least the target, as if sold out.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Feedback:
    """What was done in each case."""

    action: Annotated[
        str | None, Option(metavar="COLUMN", help="The action that each case got, where that changes the outcome.")
    ] = None
    propensity: Annotated[
        str | None, Option(metavar="COLUMN", help="The chance that this action had. By default it is estimated.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class PolicyOptions(RuleOptions, Rates):
    """Each replaces a part of the policy that the model file holds."""

    loss: LossFile = None
    class_prior: Annotated[
        str | None, Option(metavar="SHARES", help=f"{_SHARES} In decide, 'estimate' infers them from DATA.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Presenting:
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Give the figures of each subgroup. Repeat it for more.")
    ] = None
    unit: Unit = ""


@dataclass(frozen=True, kw_only=True)
class Backtesting:
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="When each case was decided. Judge by a backtest over it.")
    ] = None
    every: Annotated[
        str | None, Option(metavar="PERIOD", help="day, week, month, quarter or year; a number, if the times are.")
    ] = None
    start: Annotated[str | None, Option(metavar="DATE", help="The backtest decides only from here on.")] = None
    delay: Annotated[
        str | None, Option(metavar="DURATION", help="How long a true state takes to be known, such as 90D.")
    ] = None
    date_format: Annotated[str | None, Option(metavar="FORMAT", help="That of --time, such as %d/%m/%Y.")] = None


@dataclass(frozen=True, kw_only=True)
class Learning:
    """The past cases, and the role of each of their columns."""

    data: DataFile
    target: TargetColumn
    loss: LossFile = None
    group: GroupColumn = None
    groups: Annotated[bool, Option(help="Find rows that belong together, and leave them out together.")] = True
    weights: Annotated[str | None, Option(metavar="COLUMN", help="How many cases each row stands for.")] = None
    weighting: Annotated[
        str | None, Option(metavar="count|survey", help="A survey's weights say only how much each row matters.")
    ] = None
    seed: RandomSeed = 0
    columns: Annotated[
        list[str] | None, Option("--columns", metavar="A,B", help="Use only these columns as features.")
    ] = None
    ignore: Annotated[list[str] | None, Option(metavar="A,B", help="Leave these columns out of the model.")] = None
    categorical: Annotated[
        list[str] | None, Option(metavar="A,B", help="These columns hold codes, not quantities.")
    ] = None
    numeric: Annotated[
        list[str] | None, Option(metavar="A,B", help="These columns hold quantities, not codes or dates.")
    ] = None
    gaps: Annotated[
        str | None, Option(metavar="ignore|informative", help="Whether an empty cell is itself evidence of the state.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class FitOptions(Learning, Amounts, Feedback, RuleOptions, Backtesting, Printing, Reading, Streaming):
    """Learn from past cases, and save the model with its policy."""

    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.nc", help="Where to save the model.")]
    model: Annotated[str, Option(metavar="NAME", help=f"{_MODELS} With --amount: auto, line or your own.")] = "auto"
    class_prior: Annotated[str | None, Option(metavar="SHARES", help=f"{_SHARES} By default, as in DATA.")] = None
    training_rows: Annotated[
        bool | None,
        Option(help="Keep the rows in the file. By default it holds none, unless the model is made of them."),
    ] = None
    unit: Unit = ""
    verbose: Annotated[bool, Option("--verbose", help="Also print how each column was read, and more figures.")] = False


@dataclass(frozen=True, kw_only=True)
class DecideOptions(PolicyOptions, Printing, Reading, Streaming):
    """Write new cases with their decision, probabilities and expected losses."""

    model_file: ModelFile
    data: DataFile
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="CSV, TSV, xlsx or Parquet.")] = "-"
    like_input: Annotated[
        bool, Option("--like-input", help="Write CSV with the delimiter, decimal mark and encoding of DATA.")
    ] = False
    reasons: Annotated[
        int, Option(min=0, metavar="N", help="Add the N facts that most favor each decision, as reason_1 and so on.")
    ] = 0
    explore: Annotated[
        bool, Option("--explore", help="After a fit with --action: draw actions so as to learn, and add propensities.")
    ] = False
    prices: Annotated[
        str | None,
        Option(metavar="FILE", help="A table of measure and price. Add what to measure next, where those are empty."),
    ] = None
    model: UserCode = None
    seed: Annotated[
        int | None, Option(min=0, help="Fixes every random draw. By default it is 0, but --explore draws afresh.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ReportOptions(PolicyOptions, Feedback, Presenting, Printing, Reading):
    """Write one HTML page: the policy, its cost, and how far to trust it."""

    model_file: ModelFile
    output: Annotated[Path, Option("--output", "-o", metavar="REPORT.html", help="Where to write the page.")]
    test: Annotated[str | None, Option(metavar="DATA", help="Held-out cases. By default, leave-one-out.")] = None
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="The training file again, for the columns that other options name."),
    ] = None
    against: Annotated[
        str | None, Option(metavar="COLUMN|OLD.nc", help="Give the saving against these decisions, or this model's.")
    ] = None
    target: Annotated[str | None, Option(metavar="COLUMN", help="The true states in --test, if named anew.")] = None
    model: UserCode = None


@dataclass(frozen=True, kw_only=True)
class SimplifyOptions(PolicyOptions, Printing, Reading):
    """Find a few rules that stand in for the model, in words or as SQL."""

    model_file: ModelFile
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="The training file again, to measure what the rules cost.")
    ] = None
    leaves: Annotated[int, Option(min=1, metavar="N", help="The most rules.")] = 8
    sql: Annotated[bool, Option("--sql", help="Print the rules as one CASE expression.")] = False
    model: UserCode = None


@dataclass(frozen=True, kw_only=True)
class MonitorOptions(PolicyOptions, Feedback, Printing, Reading):
    """Say how a new batch differs from the training cases. Exit with 3 on an alarm."""

    model_file: ModelFile
    data: DataFile
    target: Annotated[str | None, Option(metavar="COLUMN", help="The true states, if known and named anew.")] = None
    least_shift: Annotated[
        float | None, Option(min=0, help="The smallest shift that matters, in standard deviations.")
    ] = None
    model: UserCode = None


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Learning, Printing, Reading):
    """Fit several models to the same cases, and rank them."""

    model: Annotated[list[str] | None, Option(metavar="NAME", help=f"Repeat for each: {_MODELS}")] = None
    criterion: Annotated[str, Option(metavar="NAME", help="loo, loo_risk, loo_joint, bic, aic or log_evidence.")] = (
        "loo"
    )


@dataclass(frozen=True, kw_only=True)
class AuditOptions(LimitOptions, Presenting, Printing, Reading):
    """Judge any classifier's probabilities under your costs."""

    data: Annotated[str, Argument(metavar="SCORES", help="A table with the true states and p_<state> columns.")]
    target: TargetColumn
    loss: Annotated[str, _LOSS]
    output: Annotated[Path | None, Option("--output", "-o", metavar="REPORT.html", help="Also write the report.")] = (
        None
    )
    group: GroupColumn = None


@dataclass(frozen=True, kw_only=True)
class DemoOptions(Printing):
    """Lend or refuse: the whole job on simulated loans."""

    folder: Annotated[Path, Argument(metavar="DIR", help="Where its files go.")] = Path("bayes-decide-demo")
