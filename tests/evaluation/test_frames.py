import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import CLINIC, blobs, fit

import bayes_decide as bd


def test_decisions_have_a_row_for_each_case():
    probability = pd.DataFrame({"ill": [0.01, 0.5], "well": [0.99, 0.5]}, ["ann", "bob"])
    expected = probability.add_prefix("p_").assign(loss_treat=[19.8, 10], loss_biopsy=3.0, loss_discharge=[1.0, 50])
    frame = bd.to_frame(bd.decide(probability, CLINIC))
    assert (frame.columns[0], frame.pop("decision").tolist()) == ("decision", ["discharge", "biopsy"])
    pd.testing.assert_frame_equal(frame, expected.rename_axis("obs"))
    assert bd.to_frame(bd.decide(probability, CLINIC).isel(obs=[])).shape == (0, 6)


def test_labels_keep_their_types_and_further_variables_follow():
    clf = fit("lda", *blobs((20, 20), features=2), loss=bd.Loss.zero_one([0, 1], reject=0.01))
    result = clf.decide(np.array([[np.nan, np.nan], [30, -30]]), interval=0.9, capacity={"reject": 1})
    frame = bd.to_frame(result)
    assert frame.decision.tolist() == result.decision.values.tolist()
    assert {type(label) for label in frame.decision} == {str, int}
    assert frame.expected_loss_upper_1.tolist() == result.expected_loss_upper.values[:, 1].tolist()
    assert bd.to_frame(clf.value_of_information([[0, 0]], prices={0: 1})).measure.tolist() == [None]


def test_figures_have_a_row_each():
    risk = bd.risk(
        bd.Trials.from_proba([0.9, 0.2, 0.6, 0.1], [1, 1, 0, 0]), bd.Loss.binary(positive=1, negative=0, miss=3)
    )
    frame = bd.to_frame(risk)
    assert frame.estimate[["risk", "state_risk[1]", "rate[0, 1]"]].tolist() == [1, 1.5, 0.5]
    assert frame.loc["rate[1, 0]", "upper"] == risk.rate_upper.sel(state=1, action=0)
    counted = bd.to_frame(bd.detection(hits=[8, 5], misses=2, false_alarms=1, correct_rejections=9))
    assert counted.estimate["hit_rate[0]"] == 0.8
    with pytest.raises(TypeError, match="result of decide"):
        bd.to_frame(risk.risk)


def test_a_loss_is_shown_as_its_constructor_and_printed_as_a_table():
    assert eval(repr(CLINIC), vars(bd)) == CLINIC
    assert "\n" not in repr(CLINIC)
    assert str(CLINIC).splitlines()[-1].split() == ["discharge", "100", "0"]


@pytest.mark.parametrize("dims", [(), ("cut",), ("cut", "state")])
def test_the_advice_for_other_results_works(dims):
    result = xr.Dataset({"value": (dims, np.ones((2,) * len(dims)))})
    with pytest.raises(ValueError, match="Use its own") as caught:
        bd.to_frame(result)
    assert len(getattr(result, re.search(r"\.(\w+)\(\)", str(caught.value))[1])())
