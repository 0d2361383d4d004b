"""The command decide."""

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

from bayes_decide.cli.decided_sheet import decided_sheet
from bayes_decide.cli.inputs import check_files, load_model, output_style, read_options
from bayes_decide.cli.options import DecideOptions
from bayes_decide.cli.policy import announced, command_policy
from bayes_decide.cli.streaming import decide_streamed, should_stream
from bayes_decide.cli.terminal import note, show_json, visible
from bayes_decide.core.progress import paused, working
from bayes_decide.core.types import Label
from bayes_decide.decision.policy import has_limits
from bayes_decide.io.conventions import ReadOptions
from bayes_decide.io.reading import Sheet
from bayes_decide.io.writing import write_parts


def run_decide(options: DecideOptions) -> None:
    check_files(options.output, options.data, options.loss, options.model_file)
    if options.data.endswith(".nc") and options.model_file.suffix != ".nc":
        raise ValueError(f"The model comes first: bayes-decide decide {options.data} {options.model_file}")
    model = load_model(options.model_file, options.model)
    estimates = options.class_prior == "estimate"  # from each sheet, and until then any mix stands for it
    policy = command_policy(
        model, replace(options, class_prior="uniform") if estimates else options, options.decimal, ()
    )
    if options.loss is None and model.loss is None:
        note("Note: With no --loss, every wrong label costs 1.")
    with working("Deciding"):
        decide = partial(decided_sheet, model, announced(model, policy), options)
        if should_stream(options.data, options):
            if has_limits(policy) or estimates:
                raise ValueError("--capacity and --class-prior estimate need all the rows at once. Add --no-stream.")
            _note_streamed(decide_streamed(options, model, decide), options)
            return
        sheet = Sheet.read(options.data, read_options(options, model.read_options), model.features)
        table = decide(sheet)
    _write(table, options, output_style(sheet, options))


def _note_streamed(counts: Counter[Label], options: DecideOptions) -> None:
    if options.as_json and options.output != "-":
        show_json({"output": options.output, "rows": counts.total(), "decisions": counts})
    else:
        note(f"Decided: {_in_words(counts)}.")


def _in_words(counts: Mapping[Label, int]) -> str:
    return ", ".join(f"{count} {action}" for action, count in counts.items())


def _write(table: pd.DataFrame, options: DecideOptions, style: ReadOptions) -> None:
    if options.output == "-" and options.as_json:
        show_json(table.to_dict("records"))
        return
    if options.output == "-" and sys.stdout.isatty():
        table = table.map(lambda cell: visible(cell) if isinstance(cell, str) else cell).rename(columns=visible)
    with paused() if options.output == "-" else working("Writing"):
        write_parts([table], options.output, style)
    counts = table["decision"].value_counts().to_dict()
    if options.as_json:
        show_json({"output": options.output, "rows": len(table), "decisions": counts})
    elif options.output != "-":
        note(f"Wrote {options.output}: {_in_words(counts)}.")
