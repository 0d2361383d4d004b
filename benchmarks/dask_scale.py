"""Fit and judge many rows of Parquet on two workers of 1 GB each: uv run python benchmarks/dask_scale.py [--auto]"""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import expit
from sklearn.metrics import log_loss

import bayes_decide as bd

FILES, ROWS_A_FILE, FEATURES, STATES = 200, 250_000, 10, 3


def write(path, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(STATES, size=ROWS_A_FILE)
    x = rng.standard_normal((ROWS_A_FILE, FEATURES)) + 2 * np.eye(STATES, FEATURES)[y]
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_parquet(path, use_dictionary=["y"], compression=None)


def timed(name, work):
    start = time.perf_counter()
    result = work()
    print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
    return result


def interactions(seed):
    """Rows whose log odds take many rows to learn, and their true chances."""
    rng = np.random.default_rng(seed)
    a, b, c, d, e, f, *_ = (x := rng.standard_normal((ROWS_A_FILE, FEATURES))).T
    chance = expit(2.5 * np.sin(2 * a) * np.sign(b) + 2 * (c > 0.5) * (d > 0) - 2 * (e * f > 0.3))
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.random(len(x)) < chance), chance


def write_interactions(path, seed):
    interactions(seed)[0].to_parquet(path)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def default_model(folder, client):
    paths, (new, chance) = [Path(folder, f"{part}.parquet") for part in range(120)], interactions(1000)
    client.gather(client.map(write_interactions, paths, range(len(paths))))
    truth, few = new.pop("y"), interactions(0)[0][:20_000]
    small = bd.BayesClassifier().fit(few.drop(columns="y"), few["y"])
    losses = log_loss(truth, chance), log_loss(truth, small.predict_proba(new))
    print("log loss of the truth {:.4f}; of 20,000 rows {:.4f}".format(*losses))
    for files in (40, 120):
        rows = dd.read_parquet(paths[:files])
        fit = partial(bd.BayesClassifier().fit, rows.drop(columns="y"), rows["y"])
        clf = timed(f"{files * ROWS_A_FILE:,} rows", fit)
        print(f"log loss {log_loss(truth, clf.predict_proba(new)):.4f}")
        print(
            f"peak memory {peak_megabytes():.0f} MB, and of a worker {max(client.run(peak_megabytes).values()):.0f} MB"
        )
        del fit, clf


def gaussian(folder, client):
    client.gather(client.map(write, [Path(folder, f"{part}.parquet") for part in range(FILES)], range(FILES)))
    rows, loss = dd.read_parquet(folder), bd.Loss.zero_one(range(STATES))
    x, y = rows.drop(columns="y"), rows["y"]
    timed("reading alone", lambda: rows.map_partitions(len).compute())
    clf = timed("fit", lambda: bd.BayesClassifier("gaussian").fit(x, y))
    risk = timed("risk", lambda: bd.risk(clf.trials(x, y), loss))
    curve = timed("ROC", lambda: bd.roc(clf.trials(x, y), positive=0))
    peaks = client.run(peak_megabytes)
    best = np.random.default_rng(0).normal([2, 0, 0], size=(10_000_000, STATES)).argmax(axis=1)
    print(f"{risk.rows.sum():,.0f} rows: risk {risk.risk:.4f}; the true rule's is {(best > 0).mean():.4f}")
    print(
        f"AUC {curve.auc:.5f}, within {curve.auc_error_bound:.0e}; peak memory of a worker {max(peaks.values()):.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--auto", action="store_true", help="the default model, in place of the Gaussian")
    run = default_model if parser.parse_args().auto else gaussian
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(host="127.0.0.1", **options) as cluster,
        Client(cluster) as connected,
    ):
        run(scratch, connected)
