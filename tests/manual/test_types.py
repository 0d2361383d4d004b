"""A user's program gets real types from a type checker."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
from typing import assert_type

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import bayes_decide as bd

x, y = np.zeros((4, 2)), ["a", "a", "b", "b"]
loss = bd.Loss.by_action({"act": {"a": 0, "b": 1.5}, "wait": {"a": "amount", "b": 0}})
clf = bd.BayesClassifier(bd.Transformed(bd.Gaussian("shared"), {0: "log"}), loss=loss, class_prior={"a": 0.9, "b": 0.1})
assert_type(clf.fit(x, y), bd.BayesClassifier)
assert_type(clf.predict_proba([[1.0, "text"]]), NDArray[np.float64])
assert_type(clf.decide(x, capacity={"act": 1}, interval=0.9), xr.Dataset)
assert_type(clf.trials(x, y), bd.Trials)
assert_type(bd.risk(clf.loo_trials(), loss), xr.Dataset)
loaded = bd.load("model.nc")
assert_type(loaded, bd.BayesClassifier | bd.BayesRegressor | bd.BayesBandit | bd.DensityEstimator | bd.Rule | bd.Trials)
clf.decide(x, interval="wide")  # type: ignore[call-overload]
bd.risk(x, loss)  # type: ignore[arg-type]
"""


def test_ordinary_calls_check_and_mistakes_do_not(tmp_path):
    """Under strict checking an ignore that is not needed is an error, so the last two lines must be refused."""
    (program := tmp_path / "program.py").write_text(PROGRAM)
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", program], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout
