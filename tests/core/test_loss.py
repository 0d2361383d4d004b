import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decide as bd

RED_LIGHT = bd.Loss.by_action({"run": {"police": 15, "other": 0}, "wait": {"police": 10, "other": 10}})


def test_every_constructor_gives_the_same_loss():
    states, actions = ["police", "other"], ["run", "wait"]
    matrix = np.array([[15, 10], [0, 10]])
    for loss in (
        bd.Loss.by_state({"other": {"run": 0, "wait": 10}, "police": {"wait": 10, "run": 15}}),
        bd.Loss.from_matrix(matrix, rows="state", states=states, actions=actions),
        bd.Loss.from_matrix(matrix.T, rows="action", states=states, actions=actions),
        bd.Loss.from_matrix(pd.DataFrame(matrix.T, actions, states), rows="action"),
        bd.Loss(xr.DataArray(matrix.T, {"action": actions, "state": states})),
    ):
        assert loss == RED_LIGHT
    assert bd.Loss.from_matrix(matrix, rows="action", states=states, actions=actions) != RED_LIGHT


def test_binary_charges_a_miss_in_the_positive_state():
    costs = bd.Loss.binary(positive="Yes", negative="No", miss=5, false_alarm=1).to_xarray()
    assert costs.sel(state="Yes", action="No") == 5
    assert costs.sel(state="No", action="Yes") == 1


def test_labels_keep_their_types():
    decision = bd.decide(
        np.array([[0.9, 0.1], [0.5, 0.5]]), bd.Loss.zero_one([0, 1], reject=0.2), states=[0, 1]
    ).decision
    assert [(value, type(value)) for value in decision.values] == [(0, int), ("reject", str)]


def test_the_printed_table_names_both_axes():
    assert str(RED_LIGHT).split()[-10:] == ["state", "police", "other", "action", "run", "15", "0", "wait", "10", "10"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bd.Loss.by_action({"run": {"a": np.nan, "b": 0}}), "action 'run' in state 'a' is nan"),
        (lambda: bd.Loss.by_action({"run": {"a": None, "b": 0}}), "action 'run' in state 'a' is nan"),
        (lambda: bd.Loss.by_action({"run": {"a": 1, "b": 0}, "wait": {"a": 1}}), "'wait' has no cost for state 'b'"),
        (lambda: bd.Loss.from_matrix([[0, 1, 2], [1, 0, 2]], rows="state", states="ab"), "list of labels"),
        (lambda: bd.Loss.from_matrix([[0, 1, 2], [1, 0, 2]], rows="state", states=["a", "b"]), "2 rows of 2"),
        (lambda: bd.Loss.from_matrix([[0, 1], [1, 0]], rows="truth", states=["a", "b"]), "rows must be one of"),
        (lambda: bd.Loss.zero_one(["a", "reject"], reject=0.1), "more than once"),
        (lambda: bd.Loss(np.eye(2)), "Loss.by_action"),
        (lambda: bd.Loss(xr.DataArray(np.eye(2), dims=("state", "action"))), "each with labels"),
    ],
)
def test_bad_losses_name_the_culprit(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
