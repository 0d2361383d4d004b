"""Fit and judge 50,000,000 rows of Parquet on two workers of 1 GB each: uv run python benchmarks/dask_scale.py"""

import resource
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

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


def main():
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        client.gather(client.map(write, [Path(folder, f"{part}.parquet") for part in range(FILES)], range(FILES)))
        rows, loss = dd.read_parquet(folder), bd.Loss.zero_one(range(STATES))
        x, y = rows.drop(columns="y"), rows["y"]
        timed("reading alone", lambda: rows.map_partitions(len).compute())
        clf = timed("fit", lambda: bd.BayesClassifier("gaussian").fit(x, y))
        risk = timed("risk", lambda: bd.risk(clf.trials(x, y), loss))
        curve = timed("ROC", lambda: bd.roc(clf.trials(x, y), positive=0))
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
    best = np.random.default_rng(0).normal([2, 0, 0], size=(10_000_000, STATES)).argmax(axis=1)
    print(f"{risk.rows.sum():,.0f} rows: risk {risk.risk:.4f}; the true rule's is {(best > 0).mean():.4f}")
    print(
        f"AUC {curve.auc:.5f}, within {curve.auc_error_bound:.0e}; peak memory of a worker {max(peaks.values()):.0f} MB"
    )


if __name__ == "__main__":
    main()
