"""Times with offsets from UTC, and dates that are written as numbers."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import run

import bayes_decide as bd
from bayes_decide.fitted.timeline import Periods

MONTHS = [202309, 202310, 202311, 202312, 202401, 202402]


def fitted_on(periods, delay):
    return [int(periods.before(period, delay).sum()) for period in range(len(periods.labels))]


@pytest.mark.parametrize(
    "written",
    [
        MONTHS,
        list(map(float, MONTHS)),
        list(map(str, MONTHS)),
        [20231229, 20231230, 20231231, 20240101, 20240102, 20240103],
        [202051, 202052, 202053, 202101, 202102, 202103],
        [20232, 20233, 20234, 20241, 20242, 20243],
        pd.date_range("2023-09", periods=6, freq="MS"),
        [2019, 2020, 2021, 2022, 2023, 2024],
    ],
)
def test_a_step_of_one_is_the_next_period_across_a_new_year(written):
    periods = Periods.of(np.repeat(written, 40), 1)
    assert fitted_on(periods, 3) == [0, 0, 0, 40, 80, 120]
    assert periods.first_from(written[4]) == 4
    assert len(Periods.of(np.repeat(written, 40), 2).labels) in (3, 4)


def test_months_keep_their_labels_and_take_a_calendars_steps():
    periods = Periods.of(np.repeat(MONTHS, 40), "QS")
    assert periods.labels.tolist() == [202309, 202310, 202401]
    assert fitted_on(periods, "3 months") == [0, 0, 80]


@pytest.mark.parametrize("as_text", [True, False])
def test_summer_time_keeps_the_local_clock_and_far_zones_share_one(as_text):
    def read(*texts):
        return Periods.of(list(texts) if as_text else list(map(pd.Timestamp, texts)), "MS").time.astype(str).tolist()

    assert read("2024-03-01T00:30+01:00", "2024-04-01T00:30+02:00") == ["2024-03-01 00:30:00", "2024-04-01 00:30:00"]
    assert read("2024-03-01T08:30+09:00", "2024-02-29T20:00-05:30") == ["2024-02-29 23:30:00", "2024-03-01 01:30:00"]


@pytest.mark.parametrize("form", ["offsets", "months"])
def test_python_and_the_command_agree(form, rng, tmp_path):
    moments = pd.date_range("2023-09", periods=6, freq="MS", tz="Europe/Paris").repeat(40)
    time = moments.map(pd.Timestamp.isoformat) if form == "offsets" else np.repeat(MONTHS, 40)
    frame = pd.DataFrame({"when": time, "x": rng.normal(size=240)})
    y, loss = (frame.x + rng.normal(size=240) > 0).astype(int), bd.Loss.zero_one([0, 1])
    result = bd.backtest(bd.BayesClassifier("lda"), frame, y, loss=loss, time="when", every=1, delay=3)
    wrong = [
        bd.BayesClassifier("lda").fit(frame[["x"]][:rows], y[:rows]).predict(frame[["x"]][rows + 80 : rows + 120])
        != y[rows + 80 : rows + 120]
        for rows in (40, 80, 120)
    ]
    frame.assign(y=y).to_csv(path := tmp_path / "t.csv", index=False)
    shown = run(f"fit {path} --target y --model lda --time when --every 1 --delay 3 -o {tmp_path}/m.nc --json").stdout
    assert result.overall_risk == pytest.approx(np.mean(wrong))
    assert json.loads(shown)["risk"] == pytest.approx(np.mean(wrong))
