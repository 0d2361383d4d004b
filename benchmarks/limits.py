"""Each size in docs/limits.md, met as a user would meet it: peak memory and CPU seconds, under a cap on memory.

Every run is a child process, one at a time. A run that fails or times out shows where it was. For Linux.
"""

import argparse
import contextlib
import faulthandler
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

MODELS = ("gaussian", "lda", "naive_bayes", "kde", "knn", "histogram")
WIDE_MODELS = {"columns": ("naive_bayes", "knn"), "covariance": ("gaussian", "lda", "kde")}
NEW_ROWS = 1000
WORKBOOK_COLUMNS = 20


def table(rows, columns, states):
    """Normal features whose means differ by state, and the column "state"."""
    rng, state = np.random.default_rng(0), np.arange(rows) % states
    x = rng.standard_normal((rows, columns)) + rng.standard_normal((states, columns))[state]
    return pd.DataFrame(x.round(4)).add_prefix("x").assign(state=[f"s{code}" for code in state])


def many_categories(rows=50_000):
    codes = np.random.default_rng(1).permutation(rows) % 10_000
    return table(rows, 2, 3).assign(shop=[f"shop {code}" for code in codes])


TABLES = {
    "columns": lambda: table(200, 9_999, 2),
    "states": lambda: table(10_000, 4, 1000),
    "covariance": lambda: table(200, 3000, 2),
    "categories": many_categories,
}


@contextlib.contextmanager
def step(name):
    start = time.process_time()
    yield
    print(f"{name} {time.process_time() - start:.1f}", end=", ", flush=True)


def classify(frame, model, folder):
    import bayes_decide as bd

    x, y = frame.drop(columns="state"), frame["state"]
    with step("fit"):
        clf = bd.BayesClassifier(model, random_state=0).fit(x, y)
    with step("decide"):
        predicted = clf.predict(x[:NEW_ROWS])
        clf.decide(x[:NEW_ROWS])
    with step("loo"):
        trials = clf.loo_trials()
    with step("risk"):
        bd.risk(trials, bd.Loss.zero_one(clf.classes_))
    with step("save and load"):
        clf.save(folder / "model.nc")
        np.testing.assert_array_equal(bd.load(folder / "model.nc").predict(x[:NEW_ROWS]), predicted)


def command(*arguments):
    from bayes_decide.cli.app import app

    with step(arguments[0]), contextlib.redirect_stdout(io.StringIO()):
        if app(list(map(str, arguments)), standalone_mode=False):
            sys.exit(1)


def fit_and_decide_commands(frame, model, folder):
    frame.to_csv(folder / "past.csv", index=False)
    frame[:NEW_ROWS].drop(columns="state").to_csv(folder / "new.csv", index=False)
    command("fit", folder / "past.csv", "--target", "state", "--model", model, "-o", folder / "model.nc")
    command("decide", folder / "model.nc", folder / "new.csv", "-o", folder / "decided.csv")


def write_workbook(path, megabytes, cells):
    """A sheet that unpacks to this size. Its XML is written directly, as openpyxl would take longer than the run."""
    import openpyxl

    openpyxl.Workbook().save(empty := io.BytesIO())
    rng, sheet = np.random.default_rng(0), "xl/worksheets/sheet1.xml"
    letters = [openpyxl.utils.get_column_letter(column + 1) for column in range(WORKBOOK_COLUMNS + 1)]

    def row(number, values):
        contents = (f' t="str"><v>{value}' if isinstance(value, str) else f"><v>{value}" for value in values)
        written = (f'<c r="{letter}{number}"{text}</v></c>' for letter, text in zip(letters, contents, strict=True))
        return f'<row r="{number}">{"".join(written)}</row>'.encode()

    with zipfile.ZipFile(empty) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        for name in set(source.namelist()) - {sheet}:
            book.writestr(name, source.read(name))
        with book.open(sheet, "w", force_zip64=True) as xml:
            size = xml.write(
                b'<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>'
            )
            size += xml.write(row(number := 1, [*letters[:-1], "state"]))
            while size < megabytes * 1e6 - 100_000:  # the rest is for the other parts
                number += 1
                x = rng.standard_normal(WORKBOOK_COLUMNS) + number % 2
                values = x.round(4) if cells == "decimals" else (x + 5).astype(int)
                size += xml.write(row(number, [*values.tolist(), f"s{number % 2}"]))
            xml.write(b"</sheetData></worksheet>")


def workbook(options, folder):
    """Single digits put the most cells in a byte."""
    write_workbook(folder / "past.xlsx", options.megabytes, options.way)
    command("fit", folder / "past.xlsx", "--target", "state", "--model", options.model[0], "-o", folder / "model.nc")


def histogram_cells(options, folder):
    import bayes_decide as bd

    columns, bins = {"5 columns": (5, 8), "1 column": (1, 99_998)}[options.way]
    classify(table(200_000, columns, 3), bd.Histogram(bins, spacing="width"), folder)


def polynomial_terms(options, folder):
    import bayes_decide as bd

    columns, degree = {"degree 1": (1999, 1), "degree 2": (61, 2), "degree 61": (2, 61)}[options.way]
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (5000, columns))
    with step("fit"):
        regressor = bd.BayesRegressor(bd.Polynomial(degree)).fit(x, np.sin(3 * x[:, 0]) + rng.normal(0, 0.1, len(x)))
    with step("decide"):
        predicted = regressor.predict(x[:NEW_ROWS])
        regressor.interval(x[:NEW_ROWS])
    with step("loo"):
        regressor.loo_rms_error()
    with step("save and load"):
        regressor.save(folder / "model.nc")
        np.testing.assert_allclose(bd.load(folder / "model.nc").predict(x[:NEW_ROWS]), predicted)


def normalized_neighbors(options, folder):
    import bayes_decide as bd

    classify(table(10_000, 4, 3), bd.NearestNeighbors(domain=(-10, 10)), folder)


def from_table(options, folder):
    use = classify if options.way == "library" else fit_and_decide_commands
    use(TABLES[options.limits[0]](), options.model[0], folder)


LIMITS = {
    **dict.fromkeys(TABLES, (from_table, ("library", "command"))),
    "workbook": (workbook, ("decimals", "digits")),
    "cells": (histogram_cells, ("5 columns", "1 column")),
    "terms": (polynomial_terms, ("degree 1", "degree 2", "degree 61")),
    "neighbors": (normalized_neighbors, ("library",)),
}


def models_for(limit, chosen):
    if limit == "workbook":
        return chosen or ["gaussian"]
    if limit not in TABLES:
        return [""]
    return chosen or WIDE_MODELS.get(limit, MODELS)


def run_child(options):
    resource.setrlimit(resource.RLIMIT_DATA, (int(options.cap * 1e9),) * 2)
    faulthandler.dump_traceback_later(options.timeout, exit=True)
    warnings.simplefilter("ignore")
    LIMITS[options.limits[0]][0](options, options.child)


def measure(limit, model, way, options):
    """Print one run's figures, and return whether it worked."""
    passed_on = [f"--{name}={getattr(options, name)}" for name in ("cap", "timeout", "megabytes")]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        arguments = [limit, f"--model={model}", f"--way={way}", f"--child={folder}", *passed_on]
        print(f"{limit:11}{model:12}{way:10}", end=" ", flush=True)
        child = subprocess.Popen([sys.executable, __file__, *arguments], stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        peak, seconds = usage.ru_maxrss * 1024 / 1e9, usage.ru_utime + usage.ru_stime
        print(f"{'FAILED' if status else 'in all'} {seconds:.0f} s, {peak:.2f} GB", flush=True)
        if status:
            errors.seek(0)
            lines = errors.read().splitlines()
            print(*[line for line in lines[:-1] if "bayes_decide" in line][-16:], *lines[-1:], sep="\n", flush=True)
    return not status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("limits", nargs="*", choices=list(LIMITS), help="by default, all")
    parser.add_argument("--model", action="append", help="for the tables and the workbook; may be repeated")
    parser.add_argument("--way", help="only this way to meet the limit, such as library or command")
    parser.add_argument("--cap", type=float, default=8, help="GB of memory for each run")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each run")
    parser.add_argument("--megabytes", type=float, default=100, help="the workbook's unpacked size")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        run_child(options)
    else:
        worked = [
            measure(limit, model, way, options)
            for limit in options.limits or LIMITS
            for model in models_for(limit, options.model)
            for way in LIMITS[limit][1]
            if options.way in (None, way)
        ]
        sys.exit(not all(worked))
