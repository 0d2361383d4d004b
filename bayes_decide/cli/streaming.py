"""Files larger than memory, read part by part."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import pandas as pd

from bayes_decide.cli.cases import Cases, note_odd_states, read_cases
from bayes_decide.cli.inputs import loss_option, output_style, read_options
from bayes_decide.cli.options import DecideOptions, FitOptions, Streaming
from bayes_decide.core.partitions import Task, cluster, in_turn, shared, task, tree_sum
from bayes_decide.core.progress import paused, working
from bayes_decide.core.types import Label, Labels
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.streamed import Summaries, as_first, deriving_schema
from bayes_decide.models.contract import Family
from bayes_decide.tables.batches import Batches, Counted, Sampling
from bayes_decide.tables.io.parts import PartedFile, ReadPart
from bayes_decide.tables.io.reading import Sheet
from bayes_decide.tables.io.writing import write_parts
from bayes_decide.tables.schema import Schema

_LARGE = 1_000_000_000


def should_stream(data: str, options: Streaming) -> bool:
    if options.scheduler or options.stream is not None:
        return bool(options.scheduler or options.stream)
    path = Path(data)
    return path.is_dir() or (path.is_file() and path.stat().st_size > _LARGE)


@contextlib.contextmanager
def summarized(options: FitOptions, family: Family) -> Iterator[tuple[Cases, Schema | None, Batches, Summaries]]:
    """The file's first cases, and their `deriving_schema`; all its rows' statistics; and a way to sample more."""
    if options.group:
        raise ValueError("--group needs all the rows in memory. Add --no-stream, or fit on a sample of the groups.")
    if options.time or options.weights:
        raise ValueError(
            "--time and --weights need all the rows in memory. Add --no-stream, or fit on a sample of the rows."
        )
    family.check_mergeable()
    with cluster(options.scheduler):
        file = PartedFile.open(options.data, read_options(options), [options.target])
        head = read_cases(file.head, options, options.decimal, derives=family.derives_features)
        first = deriving_schema(family, head.x, head.y)
        levels = {
            name: tuple(column.cat.categories) if column.dtype == "category" else None
            for name, column in head.x.drop(columns=head.sources).items()
        }
        units, states = file.head.conventions["units"], tuple(head.y.unique())
        reader = shared(_PartReader(levels, units, str(head.y.name), states, family.counted_columns, first))

        def summaries(sampling: Sampling | None) -> list[Task[Batches | None]]:
            parts = enumerate(file.parts)
            return [task(_PartReader.summarize, reader, part, (options.seed, at), sampling) for at, part in parts]

        batches = cast(Batches, tree_sum(summaries(None)))  # the head has labeled rows
        loss = loss_option(options.loss, options.decimal, batches.states(), file.head.columns)
        yield replace(head, loss=loss), first, batches, summaries


@dataclass(frozen=True)
class _PartReader:
    levels: dict[str, Labels | None]
    """Each feature's categories so far, or None for a number."""
    units: dict[str, str]
    target: str
    states: Labels
    counted: Counted
    first: Schema | None

    def summarize(self, read: ReadPart, seed: tuple[int, int], sampling: Sampling | None) -> Batches | None:
        if (sheet := read()) is None:
            return None
        y = sheet[self.target].categories(self.states)
        note_odd_states(y, self.states)
        columns = {
            name: sheet.numbers(name, self.units.get(name))
            if levels is None
            else sheet[name].categories(levels, "category")
            for name, levels in self.levels.items()
        }
        if y.isna().all():
            return None
        if self.first is not None:
            columns |= {str(name): sheet[name].cells for name in self.first.read_columns if name not in columns}
        x = as_first(self.first, pd.DataFrame(columns)[y.notna()])
        return Batches.of(x, y.dropna(), self.counted, seed, sampling=sampling)


def decide_streamed(
    options: DecideOptions,
    model: FittedModel,
    decide: Callable[[Sheet, int], pd.DataFrame],
    tally: Callable[[pd.DataFrame], dict[Label, int]],
) -> Counter[Label]:
    """Write the decisions, and give the number of each."""
    counts: Counter[Label] = Counter()

    def counted(tables: Iterable[pd.DataFrame | None]) -> Iterator[pd.DataFrame]:
        for table in tables:
            if table is not None:
                counts.update(tally(table))
                yield table

    with cluster(options.scheduler) as at_once:
        sent_once = shared(decide)
        file = PartedFile.open(options.data, read_options(options, model.read_options), model.schema.read_columns)
        tasks = [task(_decide, sent_once, part, place) for place, part in enumerate(file.parts)]
        style = output_style(file.head, options)
        with paused() if options.output == "-" and sys.stdout.isatty() else working():
            write_parts(counted(in_turn(tasks, at_once)), options.output, style)
    return counts


def _decide(decide: Callable[[Sheet, int], pd.DataFrame], read: ReadPart, place: int) -> pd.DataFrame | None:
    sheet = read()
    return None if sheet is None else decide(sheet, place)
