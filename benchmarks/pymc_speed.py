"""A user's PyMC model on five states, against one `pm.sample` for each state and `compute_log_likelihood`.

Each side runs in a fresh process, after an untimed one has filled PyTensor's disk cache. With --cold, each process
starts with empty caches, as on a user's first run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

import numpy as np
import nutpie  # noqa: F401  (both sides need it, so neither's clock includes importing it)
import pandas as pd
import pymc as pm
from scipy.special import logsumexp
from timing import ONE_THREAD, clock, seconds

import bayes_decide as bd

STATES, FEATURES, ROWS, NEW_ROWS = 5, 4, 100, 300
SETTINGS = {"draws": 500, "tune": 500, "chains": 4, "target_accept": 0.85}
CORES = 1 if ONE_THREAD else 2
FIT_SECONDS = []


def heavy_tailed(x):
    center = pm.Normal("center", 0, 5, dims="feature")
    spread = pm.HalfNormal("spread", 2, dims="feature")
    pm.StudentT("rows", nu=4, mu=center, sigma=spread, observed=x)


def data():
    rng = np.random.default_rng(0)
    y = np.arange(STATES * ROWS + NEW_ROWS) % STATES
    x = rng.standard_normal((STATES, FEATURES))[y] + rng.standard_t(4, (len(y), FEATURES))
    return x[NEW_ROWS:], y[NEW_ROWS:], x[:NEW_ROWS]


def ours(x, y):
    family = bd.PyMCModel(heavy_tailed, progress_bar=False, **SETTINGS)
    clf = bd.BayesClassifier(family, random_state=0).fit(x, y)
    return lambda new: clf.log_likelihood(new).values


def sample_state(x, y, state):
    with pm.Model(coords={"feature": range(FEATURES)}) as model:
        heavy_tailed(pm.Data("x", x[y == state]))
        return model, pm.sample(nuts_sampler="nutpie", cores=CORES, random_seed=state, quiet=True, **SETTINGS)


def by_hand(x, y):
    fits = []
    for state in range(STATES):
        FIT_SECONDS.append(seconds(lambda state=state: fits.append(sample_state(x, y, state))))
    return lambda new: np.stack([by_draw(*fit, new) for fit in fits], axis=-1)


def by_draw(model, trace, new):
    """log p(x | parameters) by (chain, draw, obs)."""
    pm.set_data({"x": new}, model=model)
    result = pm.compute_log_likelihood(trace, model=model, extend_inferencedata=False, progressbar=False)
    return result["rows"].values.sum(axis=-1)


def average(draws):
    """The log of the mean density, and its Monte Carlo error by the means of batches of 50 draws."""
    draws = draws.reshape(-1, NEW_ROWS, STATES)
    log_mean = logsumexp(draws, axis=0) - np.log(len(draws))
    batches = np.exp(draws - log_mean).reshape(-1, 50, NEW_ROWS, STATES).mean(axis=1)
    return log_mean, batches.std(axis=0, ddof=1) / np.sqrt(len(batches))


def job(side):
    x, y, new = data()
    start = clock()
    score = side(x, y)
    fitted = clock()
    answer = score(new)
    done = clock()
    again = min(seconds(lambda shift=shift: score(new + shift)) for shift in (0.1, 0.2, 0.3))
    times = {"fit": fitted - start, "first scoring": done - fitted, "whole job": done - start, "later scoring": again}
    times["fit, against one pm.sample"] = FIT_SECONDS[0] if side is by_hand else times["fit"]
    return {"times": times, "answer": np.asarray(average(answer) if side is by_hand else answer).tolist()}


def in_fresh_process(side, cold):
    command = [sys.executable, "-W", "ignore", __file__, "--side", side]
    with tempfile.TemporaryDirectory() as empty:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": empty} if cold else {}
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | caches).stdout)


def main(repeats, cold):
    runs = {"ours": [], "by_hand": []}
    for _ in range(repeats if cold else repeats + 1):
        for side, results in runs.items():
            results.append(in_fresh_process(side, cold))
    ours, (other, error) = (np.array(results[0]["answer"]) for results in runs.values())
    table = pd.DataFrame(
        {side: pd.DataFrame(run["times"] for run in results[-repeats:]).min() for side, results in runs.items()}
    )
    print(table.assign(speedup=table.by_hand / table.ours).round(3).to_string())
    z = (ours - other) / (np.sqrt(2) * error)
    print(f"Largest gap in log density: {np.abs(ours - other).max():.3f} nats")
    print(f"Gaps in Monte Carlo errors: root mean square {np.sqrt(np.mean(z**2)):.2f}, largest {np.abs(z).max():.2f}")
    assert np.abs(z).max() < 5


if __name__ == "__main__":
    sides = {side.__name__: side for side in (ours, by_hand)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cold", action="store_true", help="start each process with empty compile caches")
    parser.add_argument("--side", choices=sides, help="run one side here, and print its result as JSON")
    args = parser.parse_args()
    if args.side:
        print(json.dumps(job(sides[args.side])))
    else:
        main(args.repeats, args.cold)
