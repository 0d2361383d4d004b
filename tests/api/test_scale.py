"""Compiled kernels, batches, and a real Dask cluster of worker processes."""

import os
import subprocess
import sys
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker
from notices import allow_saved_rows
from samples import blobs, fit, with_gaps
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

import bayes_decide as bd
from bayes_decide.cli.app import app
from bayes_decide.core.blocks import LARGE_JOB, in_parallel
from bayes_decide.fitted import streamed
from bayes_decide.tables import batches

X, STATE = blobs((900, 700, 400), features=3, gap=0.8)
Y = pd.Series(np.array(["a", "b", "c"])[STATE], name="y")  # sorted, so most partitions lack some state
FRAME = pd.DataFrame(X, columns=list("uvw")).assign(
    kind=np.where(np.arange(2000) < 1500, np.arange(2000) % 2, 2).astype(str), n=STATE + np.arange(2000) % 3
)
LOSS = bd.Loss.zero_one(["a", "b", "c"], reject=0.3)
CONJUGATE = ["gaussian", "lda", bd.NaiveBayes({"n": "count"}), bd.NaiveBayes({"n": "categorical"})]


@pytest.mark.parametrize("model", ["gaussian", "lda", "naive_bayes"])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_compiled_kernels_equal_numpy(model, offset):
    x, y = blobs((60, 50, 40), features=7)
    new = with_gaps(x, 0.05)
    new[0, :], new[1, :] = 1e30, np.nan
    large = fit(model, x + offset, y).log_likelihood(np.tile(new + offset, (LARGE_JOB // 150 + 1, 1)))[:150]
    np.testing.assert_allclose(large, fit(model, x, y).log_likelihood(new), rtol=1e-10, atol=1e-4 if offset else 1e-10)


def test_kernels_work_with_nowhere_to_cache():
    program = (
        "import numpy as np; from bayes_decide.models.compiled import products_less_one;"
        "print(1 + products_less_one(*np.ones((3, 1, 2)) * [[[3]], [[1]], [[1]]]))"
    )
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment).stdout
        == "[[25.]]\n"
    )


def test_thread_limits_are_respected():
    import threading

    def who(_):
        time.sleep(0.005)
        return threading.get_ident()

    with threadpool_limits(1):
        assert len(set(in_parallel(who, range(20)))) == 1


@pytest.mark.parametrize("model", CONJUGATE, ids=repr)
def test_partial_fit_equals_one_fit(model, monkeypatch):
    monkeypatch.setattr(batches, "SAMPLE_ROWS", 300)
    clf, whole = bd.BayesClassifier(model, random_state=0), fit(model, FRAME, Y)
    for rows in np.split(np.arange(2000), [500, 1000, 1001, 1700]):
        clf.partial_fit(FRAME.iloc[rows, ::-1] if rows[0] else FRAME.iloc[rows], Y[rows], classes=["a", "b"])
    np.testing.assert_allclose(clf.predict_proba(FRAME), whole.predict_proba(FRAME), atol=1e-10)
    sample, exact = bd.risk(clf.loo_trials(), LOSS, interval=0.99), bd.risk(whole.loo_trials(), LOSS).risk
    assert sample.risk_lower < exact < sample.risk_upper
    continued = fit(model, FRAME[::2], Y[::2]).partial_fit(FRAME[1::2], Y[1::2])
    np.testing.assert_allclose(continued.predict_proba(FRAME), whole.predict_proba(FRAME), atol=1e-10)


@allow_saved_rows
def test_batches_with_gaps_are_near_one_fit(monkeypatch, tmp_path):
    monkeypatch.setattr(batches, "SAMPLE_ROWS", 1200)
    x, clf = with_gaps(X, 0.1), bd.BayesClassifier("gaussian", random_state=0)
    with pytest.warns(bd.Notice, match="approximate"):
        clf.partial_fit(x[::2], Y[::2])
    clf.save(tmp_path / "half.nc", training_rows=True)
    with pytest.warns(bd.Notice, match="through EM on those in a sample"):
        clf = bd.load(tmp_path / "half.nc").partial_fit(x[1::2], Y[1::2])
    with pytest.warns(bd.Notice, match="have missing values"):
        whole = fit("gaussian", x, Y)
    assert np.abs(clf.predict_proba(X) - whole.predict_proba(X)).mean() < 0.01
    assert not hasattr(bd.BayesClassifier("kde"), "partial_fit")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as connected:
        yield connected


def partitioned():
    both = FRAME.assign(y=Y)
    frame = dd.from_delayed(
        [dask.delayed(both[a:b]) for a, b in ((0, 0), (0, 600), (600, 600), (600, 1550), (1550, 2000))], both[:0]
    )
    return frame.drop(columns="y"), frame["y"]


@pytest.mark.usefixtures("client")
class TestCluster:
    @pytest.mark.parametrize("model", [*CONJUGATE[::2], "auto"], ids=repr)
    def test_fit_and_predict_equal_memory(self, model):
        lazy, whole = fit(model, *partitioned()), fit(model, FRAME, Y)
        probability = lazy.predict_proba(partitioned()[0])
        assert dask.is_dask_collection(probability)
        np.testing.assert_allclose(probability.compute(), whole.predict_proba(FRAME), atol=1e-6)

    @pytest.mark.filterwarnings("ignore:The model uses:bayes_decide.Notice")
    @pytest.mark.parametrize(("has_more_to_learn", "rows_used"), [(True, 12_000), (False, 2000)])
    def test_the_default_model_takes_as_many_rows_as_help(self, has_more_to_learn, rows_used, monkeypatch):
        monkeypatch.setattr(streamed, "_SIZES", (400, 2000, 12_000))
        monkeypatch.setattr(streamed, "_LEAST_GAIN", 0.05)
        rng = np.random.default_rng(0)
        x = pd.DataFrame(rng.normal(size=(30_000, 4))).add_prefix("x")
        x["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=len(x)), "D")
        odds = 4 * np.sin(3 * x["x0"]) * np.sign(x["x1"]) * has_more_to_learn + 2 * (x["day"].dt.day_of_week > 4)
        rows = dd.from_pandas(x.assign(y=odds > rng.logistic(size=len(x))), npartitions=5)
        clf = bd.BayesClassifier().fit(rows.drop(columns="y"), rows["y"])
        assert len(clf.loo_trials()) == rows_used
        friday, saturday = (clf.predict_proba(x[:200].assign(day=day))[:, 1] for day in ("2031-01-03", "2031-01-04"))
        assert saturday.mean() > friday.mean() + 0.1

    def test_arrays(self):
        x = da.from_array(X, chunks=(300, 2))
        np.testing.assert_array_equal(
            fit("lda", x, da.from_array(STATE, 700)).predict(x).compute(), fit("lda", X, STATE).predict(X)
        )

    def test_an_array_takes_text_labels_from_memory(self):
        x, labels = da.from_array(X, chunks=(300, 2)), np.array(["a", "bb", "ccc"])[STATE]
        lazy, whole = fit("lda", x, labels), fit("lda", X, labels)
        np.testing.assert_array_equal(lazy.classes_, whole.classes_, strict=True)
        np.testing.assert_array_equal(lazy.predict(x).compute(), whole.predict(X))
        np.testing.assert_allclose(lazy.predict_proba(x).compute(), whole.predict_proba(X), atol=1e-10)

    def test_decide_risk_and_roc_equal_memory(self):
        clf = fit("gaussian", FRAME.assign(**FRAME.select_dtypes(float) + 0.01), Y, loss=LOSS)
        assert clf.decide(partitioned()[0]).compute().decision.tolist() == clf.predict(FRAME).tolist()
        lazy, whole = clf.trials(*partitioned()), clf.trials(FRAME, Y)
        ours, exact = bd.risk(lazy, LOSS), bd.risk(whole, LOSS)
        np.testing.assert_allclose(ours.rate, exact.rate)
        assert (ours.risk, ours.risk_upper) == pytest.approx((exact.risk.item(), exact.risk_upper.item()), abs=1e-3)
        curve, exact = bd.roc(lazy, positive="b"), bd.roc(whole, positive="b")
        assert abs(curve.auc - exact.auc) <= curve.auc_error_bound + 1e-12 < 1e-4
        assert curve.auc_interval() == pytest.approx(exact.auc_interval(), abs=2e-3)

    @pytest.mark.parametrize(
        ("states", "reject", "novel"),
        [("abc", 0.3, None), ((0, 1, 2), None, None), ((0, 1, 2), 0.3, None), ((0, 1, 2), None, "ask")],
        ids=["text", "numbers", "mixed", "novel"],
    )
    def test_decisions_go_to_parquet(self, states, reject, novel, tmp_path):
        loss = bd.Loss.zero_one(list(states), reject=reject)
        clf = fit("gaussian", FRAME, np.array(list(states))[STATE], loss=loss)
        lazy = clf.decide(partitioned()[0], novel=novel, novelty_level=0.05)
        expected = lazy.compute()
        assert set(expected.decision) == {*loss.actions, novel} - {None}
        lazy.to_parquet(tmp_path / "out")
        if len(set(map(type, expected.decision))) > 1:
            expected = expected.astype({"decision": "str"})
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out"), expected, check_names=False)

    def test_a_worker_lost_midway(self, tmp_path):
        def die_once(part, marker):
            if len(part) == 450 and not marker.exists() and get_worker():
                marker.touch()
                os._exit(1)
            return part

        x, y = partitioned()
        clf = fit("gaussian", x.map_partitions(die_once, tmp_path / "died", meta=x._meta), y)
        assert (tmp_path / "died").exists()
        np.testing.assert_allclose(clf.predict_proba(FRAME), fit("gaussian", FRAME, Y).predict_proba(FRAME), atol=1e-10)

    def test_a_workers_notice_reaches_the_user(self):
        lazy = fit("gaussian", FRAME, Y).predict_proba(partitioned()[0].assign(u=np.nan))

        def compute_and_wait(caught):
            lazy.compute()
            deadline = time.monotonic() + 20  # notices travel apart from results
            while sum(warning.category is bd.Notice for warning in caught) < 3 and time.monotonic() < deadline:
                time.sleep(0.05)

        with pytest.warns(bd.Notice, match="'u' is empty in this whole batch") as caught:
            compute_and_wait(caught)

    def test_families_that_need_every_row_say_so(self):
        with pytest.raises(bd.NotSupportedError, match="needs every row.*'gaussian'"):
            fit("kde", *partitioned())

    def test_the_command_line_takes_the_scheduler(self, client, tmp_path):
        FRAME.drop(columns="kind").assign(y=Y).to_parquet(data := tmp_path / "rows.parquet", row_group_size=500)
        for line in (
            f"fit {data} --target y --model lda -o {tmp_path}/m.nc",
            f"decide {tmp_path}/m.nc {data} -o {tmp_path}/out.csv",
        ):
            assert (
                CliRunner()
                .invoke(app, [*line.split(), "--scheduler", client.scheduler.address], catch_exceptions=False)
                .exit_code
                == 0
            )
        np.testing.assert_allclose(
            pd.read_csv(tmp_path / "out.csv").p_a, fit("lda", FRAME.drop(columns="kind"), Y).predict_proba(FRAME)[:, 0]
        )


def test_a_text_column_may_be_empty_in_a_batch():
    x = FRAME.assign(kind=FRAME.kind.mask(FRAME.index % 2 == 1))
    clf = bd.BayesClassifier("lda").partial_fit(x[::2], Y[::2]).partial_fit(x[1::2], Y[1::2])
    np.testing.assert_allclose(clf.predict_proba(x), fit("lda", x, Y).predict_proba(x), atol=1e-10)


def test_the_compiled_merge_equals_numpys(rng):
    truth = rng.integers(2, size=10 * LARGE_JOB)
    score = np.round(rng.standard_normal(len(truth)) + truth, 3)
    score[:4] = np.inf, -np.inf, np.inf, -np.inf
    ours, twin = bd.roc_curve(truth, score), bd.roc_curve(truth, score, weights=np.ones(len(truth)))
    for name in ("threshold", "false_alarm_rate", "hit_rate", "auc"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(twin, name))
