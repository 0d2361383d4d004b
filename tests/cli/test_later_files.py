"""A later file is read as the one that the model was fitted on."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import run

import bayes_decide as bd

COMMANDS = [
    "decide m.nc new.csv",
    "decide m.nc new.csv --stream",
    "report m.nc --test new.csv -o r.html",
    "monitor m.nc new.csv",
]
RATIO = np.random.default_rng(0).permutation(np.repeat(np.arange(5, 70), 2))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, cells, values, sep=","):
    pd.DataFrame({"ratio": cells, "y": np.where(np.array(values) > 35, "bad", "good")}).to_csv(
        name, index=False, sep=sep
    )


def fit(form, options="", sep=","):
    write("past.csv", [form(value) for value in RATIO], RATIO, sep)
    run(f"fit past.csv --target y --model lda -o m.nc {options}")


def new(cells, sep=","):
    write("new.csv", cells, [15, 50, 60], sep)


def decided(options=""):
    result = run(f"decide m.nc new.csv {options}")
    return pd.read_csv(io.StringIO(result.stdout)).decision.tolist(), result.stderr


@pytest.mark.parametrize(
    ("then", "now"), [("{}", "{}%"), ("{}%", "{}"), ("{} kg", "{} lb"), ("${}", "{} €"), ("{}:00:00", "{}")]
)
@pytest.mark.parametrize("options", ["", "--stream"])
def test_other_units_are_refused_by_every_command(then, now, options):
    fit(then.format, options)
    new([now.format(value) for value in (15, 50, 60)])
    for command in COMMANDS[: 3 if options else 4]:
        assert "Row 2, column 'ratio'" in (message := run(command, 1).stderr)
        assert "other units than the model was fitted on" in message


@pytest.mark.parametrize(
    ("then", "cells"),
    [
        ("{}%", ["15 %", "50 %", "60 %"]),
        ("{} kg", ["15", "50 kg", "60"]),
        ("${}", ["USD 15", "USD 50", "USD 60"]),
        ("{}:00:00", ["15:00:00", "2 days 02:00:00", "PT60H"]),
    ],
)
def test_the_same_unit_is_read_in_any_spelling(then, cells):
    fit(then.format)
    new(cells)
    assert decided() == (["good", "bad", "bad"], "Note: With no --loss, every wrong label costs 1.\n")


def test_shares_may_come_as_percentages_as_a_workbooks_export_has_them():
    fit(lambda value: value / 100)
    new(["15%", "50%", "60%"])
    decisions, notes = decided()
    assert decisions == ["good", "bad", "bad"]
    assert "'15%' is read as a share of 1" in notes


def test_a_model_from_python_has_no_units_to_check_and_says_so():
    bd.BayesClassifier("lda").fit(pd.DataFrame({"ratio": RATIO}), RATIO > 35, False).save("m.nc", training_rows=False)
    new(["15%", "50%", "60%"])
    assert "Check that the units agree" in decided()[1]


@pytest.mark.parametrize("sep", ["\t", ";"])
@pytest.mark.parametrize("options", ["", "--stream"])
def test_the_fitted_decimal_mark_settles_what_the_new_file_leaves_open(sep, options):
    fit(lambda value: f"{value}.000,00", sep=sep)
    new(["15.000", "50.000", "60.000"], sep)
    assert decided(options)[0] == ["good", "bad", "bad"]


@pytest.mark.parametrize("labels", [["3+", "1", "2"], ["038.11", "250.1", "250.10"], ["038.11", "250.0", "250.00"]])
def test_labels_stay_labels_where_the_new_ones_are_all_numbers(labels):
    fit(lambda value: labels[2 if value > 35 else value % 2])
    new([labels[1], labels[2], labels[2]])
    assert decided() == (["good", "bad", "bad"], "Note: With no --loss, every wrong label costs 1.\n")


def test_a_streamed_fit_keeps_to_the_units_of_its_first_rows():
    Path("parts").mkdir()
    for place, form in enumerate(["{}", "{}%"]):
        values = np.tile(RATIO, 400)
        pd.DataFrame({"ratio": [*map(form.format, values)], "y": values > 35}).to_parquet(f"parts/{place}.parquet")
    assert "other units" in run("fit parts --target y --model lda -o m.nc", 1).stderr
