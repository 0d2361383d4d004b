"""Reading and writing tables, against pandas and Dask in one run, and the memory that reading takes.

uv run python benchmarks/tables.py
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import bayes_decide as bd
from bayes_decide.core.partitions import task
from bayes_decide.tables.io.conventions import ReadOptions
from bayes_decide.tables.io.parts import PartedFile, ReadPart
from bayes_decide.tables.io.reading import kind_of, typed

# Linux keeps each process's peak memory in this file. Arrow's allocations are hidden from tracemalloc.
PEAK = """
import re, sys, pandas as pd, bayes_decide as bd
read = {"ours": bd.read_table, "pandas": pd.read_csv}[sys.argv[1]]
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000
before = peak()
read(sys.argv[2])
print(peak() - before)
"""


def table(rows: int) -> pd.DataFrame:
    """An identifier, a date, floats long and short, integers and categories, with gaps in some of each."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "customer_id": [f"C{number:08d}" for number in rng.permutation(rows)],
            "joined": (np.datetime64("2015-01-01") + rng.integers(0, 3650, rows)).astype(str),
            "score": rng.normal(size=rows),
            "ratio": rng.random(rows).round(4),
            "balance": rng.lognormal(7, 1, rows).round(2),
            "weight": rng.normal(75, 12, rows).round(1),
            "age": rng.integers(18, 90, rows),
            "visits": pd.array(rng.poisson(3, rows), "Int64"),
            "income": rng.integers(10_000, 400_000, rows),
            "city": rng.choice(["Köln", "Paris", "São Paulo", "Oslo", "Portland, OR"], rows),
            "plan": rng.choice(["basic", "plus", "family"], rows),
            "outcome": rng.choice(["stayed", "left"], rows),
        }
    )
    return frame.assign(**{name: frame[name].mask(rng.random(rows) < 0.05) for name in ("weight", "visits", "plan")})


def streamed(path: Path) -> pd.DataFrame:
    """Every column of every part, read as the first rows settle, as the command line does."""
    file = PartedFile.open(str(path), ReadOptions(), ())
    kinds = {name: kind_of(column) for name, column in file.head.columns.items()}

    def frame(read: ReadPart) -> pd.DataFrame:
        sheet = read()
        return pd.DataFrame({name: typed(sheet, name, kind) for name, kind in kinds.items()})

    return pd.concat(dask.compute(*(task(frame, part) for part in file.parts)))


def race(name: str, ours: Callable[[], object], theirs: Callable[[], object], repeats: int = 5) -> None:
    """Print the best CPU time of each over alternating runs, and the ratios of CPU and of wall time."""
    times = np.empty((repeats, 2, 2))
    for repeat, side in np.ndindex(repeats, 2):
        start = np.array([time.process_time(), time.perf_counter()])
        (ours, theirs)[side]()
        times[repeat, side] = [time.process_time(), time.perf_counter()] - start
    best = times.min(axis=0)
    cpu, wall = best[0] / best[1]
    print(f"{name:<38} {best[0, 0]:6.2f} s {best[1, 0]:6.2f} s   CPU ratio {cpu:5.2f}   wall ratio {wall:5.2f}")


def main(rows: int, folder: Path) -> None:
    frame, path, other = table(rows), folder / "plain.csv", folder / "other.csv"
    frame.to_csv(path, index=False)
    numbers = frame.select_dtypes("number").astype(float)
    for ours in (bd.read_table(path), streamed(path)):
        np.testing.assert_array_equal(ours[numbers.columns], numbers)
    bd.write_table(frame, other)
    assert other.read_bytes() == path.read_bytes()

    race("read_table, pd.read_csv", lambda: bd.read_table(path), lambda: pd.read_csv(path))
    race("write_table, to_csv", lambda: bd.write_table(frame, other), lambda: frame.to_csv(other, index=False), 3)
    race("streamed, dd.read_csv", lambda: streamed(path), lambda: dd.read_csv(path, blocksize="16MB").compute())
    frame.to_csv(other, index=False, sep=";", decimal=",")
    race("with decimal commas", lambda: bd.read_table(other), lambda: pd.read_csv(other, sep=";", decimal=","), 3)
    frame.assign(balance=frame.balance.map("{:,.2f}".format)).to_csv(other, index=False)
    race("with a column like 1,234.50", lambda: bd.read_table(other), lambda: pd.read_csv(other, thousands=","), 2)

    for size in (rows, 4 * rows) if sys.platform == "linux" else ():
        bd.write_table(table(size), path)
        ours, theirs = (
            float(subprocess.check_output([sys.executable, "-c", PEAK, side, path])) for side in ("ours", "pandas")
        )
        print(f"{size:,} rows, {path.stat().st_size / 1e6:.0f} MB: peak {ours:.0f} MB, and pandas {theirs:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().rows, Path(scratch))
