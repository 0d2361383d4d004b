"""The time of `explain` as a multiple of one prediction, and its real error beside the stated one.

The table is a CSV file whose label is `class`. Set OMP_NUM_THREADS=1, as the seconds are CPU seconds.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from timing import peak_megabytes

import bayes_decide as bd

_MOST_EXACT_FEATURES = 14


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def speed(clf: bd.BayesClassifier, x: pd.DataFrame, rounds: int) -> None:
    clf.predict_proba(x)
    for _ in range(rounds):
        earlier = cpu_seconds(lambda: clf.predict_proba(x), 20)
        explaining = cpu_seconds(lambda: clf.explain(x))
        predicting = (earlier + cpu_seconds(lambda: clf.predict_proba(x), 20)) / 2
        print(f"{len(x):,} rows: {explaining:.2f} s, or {explaining / predicting:.0f} predictions")
    print(f"one row: {cpu_seconds(lambda: clf.explain(x[:1]), 5):.3f} s")
    print(f"peak memory: {peak_megabytes(lambda: clf.explain(x)):.0f} MB")


def accuracy(clf: bd.BayesClassifier, x: pd.DataFrame) -> None:
    found, exact = clf.explain(x), clf.explain(x, coalitions=2 ** x.shape[1])
    for name in ("evidence", "support"):
        error, stated = found[name] - exact[name], found[f"{name}_se"]
        size, real, claimed = (float(np.sqrt((values**2).mean())) for values in (exact[name], error, stated))
        within = float((abs(error) <= 2 * stated + 1e-9).mean())
        print(f"{name}: rms {size:.3f}, error {real:.3f}, stated {claimed:.3f}, within two errors {within:.1%}")
    same = (found.reasons.values[:, 0] == exact.reasons.values[:, 0]).mean()
    named = pd.DataFrame(found.reasons.values).stack().dropna()
    against = sum(exact.support[row].sel(feature=feature).item() <= 0 for (row, _), feature in named.items())
    print(f"first reason as if exact: {same:.0%}; reasons that really argue against: {against} of {len(named)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--exact-rows", type=int, default=60, help="rows to explain exactly too")
    options = parser.parse_args()
    x = pd.read_csv(options.table)
    clf = bd.BayesClassifier(random_state=0).fit(x.drop(columns="class"), x.pop("class"))
    speed(clf, x[: options.rows], options.rounds)
    if options.exact_rows and x.shape[1] <= _MOST_EXACT_FEATURES:
        accuracy(clf, x.sample(options.exact_rows, random_state=0))


if __name__ == "__main__":
    main()
