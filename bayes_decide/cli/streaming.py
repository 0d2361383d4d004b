"""Files larger than memory, through Dask."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayes_decide.cli.cases import Cases, read_cases
from bayes_decide.cli.inputs import class_prior_option, loss_option, read_options
from bayes_decide.cli.terminal import Options, note, show_json
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.partitions import tree_sum
from bayes_decide.data.batches import Batches
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.families.catalog.names import as_family
from bayes_decide.io.parts import PartedFile
from bayes_decide.io.reading import Sheet
from bayes_decide.io.writing import write_parts

if TYPE_CHECKING:
    from bayes_decide.cli.deciding import Decider

_LARGE = 1_000_000_000


def should_stream(options: Options) -> bool:
    if options.scheduler or options.stream is not None:
        return bool(options.scheduler or options.stream)
    path = Path(options.data)
    return path.is_dir() or (path.is_file() and path.stat().st_size > _LARGE)


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[int]:
    """Run Dask's work on the cluster, or else on local threads. Gives the number of tasks that can run at once."""
    try:
        import dask
        import distributed
    except ImportError:
        raise ImportError(
            "Streaming needs Dask. Install the extra: pip install '.[dask]'. Or pass --no-stream."
        ) from None
    if address is None:
        yield dask.system.CPU_COUNT
        return
    with distributed.Client(address, timeout=15) as client:
        yield max(sum(client.nthreads().values()), 1)


def fit_streamed(options: Options, model: Any) -> tuple[Cases, BayesClassifier]:
    """The first rows say what each column is; then every partition is read that way."""
    if options.group:
        raise ValueError("--group needs all the rows in memory. Add --no-stream, or fit on a sample of the groups.")
    family = as_family(model)
    family.check_mergeable()
    with _cluster(options.scheduler):
        import dask

        file = PartedFile.open(options.data, read_options(options), [options.target])
        cases = read_cases(file.head, options)
        levels = {
            name: tuple(column.cat.categories) if column.dtype == "category" else None
            for name, column in cases.x.items()
        }
        plan = (levels, str(cases.y.name), tuple(cases.y.unique()))
        batches = tree_sum(
            [
                dask.delayed(_summarize)(read, family, plan, (options.seed, place))
                for place, read in enumerate(file.parts)
            ]
        )
    states = batches.training(options.seed)[1].states
    cases = replace(cases, loss=loss_option(options, states, file.head.columns))
    clf = BayesClassifier(
        model, loss=cases.loss, class_prior=class_prior_option(options.class_prior, states), random_state=options.seed
    )
    return cases, clf._fit_batches(batches)


def _summarize(read: Callable[[], Sheet | None], family: Any, plan: Any, seed: tuple[int, int]) -> Batches | None:
    (levels, target, states), sheet = plan, read()
    if sheet is None:
        return None
    y = sheet[target].categories(states)
    x = pd.DataFrame(
        {
            name: sheet.numbers(name) if known is None else sheet[name].categories(known).astype("category")
            for name, known in levels.items()
        }
    )
    return Batches.of(family, x[y.notna()], y.dropna(), seed) if y.notna().any() else None


def decide_streamed(options: Options, decider: "Decider") -> None:
    if options.capacity or options.class_prior == "estimate":
        raise ValueError("--capacity and --class-prior estimate need all the rows at once. Add --no-stream.")
    counts: dict[Any, int] = {}
    with _cluster(options.scheduler) as width:
        import dask

        fit = decider.clf._fitted
        file = PartedFile.open(options.data, read_options(options, fit.read_options), fit.schema.features)
        shared = dask.delayed(decider, traverse=False)

        def tables() -> Iterator[pd.DataFrame]:
            for some in row_blocks(len(file.parts), width):  # only as many as run at once are ever held
                for table in dask.compute(
                    *(dask.delayed(_decide)(shared, file.parts[p], p) for p in range(some.start, some.stop))
                ):
                    if table is not None:
                        for action, count in table["decision"].value_counts().items():
                            counts[action] = counts.get(action, 0) + int(count)
                        yield table

        write_parts(tables(), options.output)
    if options.as_json and options.output != "-":
        show_json({"output": options.output, "rows": sum(counts.values()), "decisions": counts})
    else:
        note("Decided: " + ", ".join(f"{count} {action}" for action, count in counts.items()) + ".")


def _decide(decider: "Decider", read: Callable[[], Sheet | None], place: int) -> pd.DataFrame | None:
    sheet = read()
    return None if sheet is None else decider(sheet, place)
