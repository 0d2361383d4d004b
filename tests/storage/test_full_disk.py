"""A limit on the size of files stands for a disk that fills."""

import subprocess
import sys

import pytest

pytest.importorskip("resource")

PROGRAM = """
import resource, sys
import numpy as np, pandas as pd
import bayes_decide as bd

rows = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)), columns=list("abc"))
clf = bd.BayesClassifier("lda").fit(rows, np.arange(2000) % 2)
writers = {"m.nc": clf.save, "rule.nc": bd.most_probable_rule(bd.Loss.zero_one([0, 1])).save}
writers |= dict.fromkeys(["t.csv", "t.parquet", "t.xlsx"], lambda path: bd.write_table(rows, path))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
for name, write in writers.items():
    try:
        write(name)
    except OSError as error:
        print(error)
"""
NAMES = ["m.nc", "rule.nc", "t.csv", "t.parquet", "t.xlsx"]


@pytest.mark.parametrize("limit", [100, 6000])
def test_each_writer_gives_one_error_and_leaves_the_old_file(limit, tmp_path):
    for name in NAMES:
        (tmp_path / name).write_text("old")
    done = subprocess.run(
        [sys.executable, "-B", "-c", PROGRAM, str(limit)], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    for name, line in zip(NAMES, done.stdout.splitlines(), strict=True):
        assert line.endswith(f"the old file is unchanged. Free some space, or write to another disk: '{name}'")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(NAMES, "old")
