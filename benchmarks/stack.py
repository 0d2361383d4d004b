"""The default model: quality and time against other classifiers, German credit, leave-one-out, and growth."""

import argparse
import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from timing import seconds

import bayes_decide as bd

METRICS = ["log_loss", "cost"]
OFFSET = 0.02  # as in the quality tool: it stops nearly separable sets from dominating a ratio


def against_peers(folder, quality):
    sides, rows = {"ours": quality.project("auto"), "catboost": quality.peers()["catboost"]}, {}
    for file in quality.data_files(folder / "data"):
        for side, fit_predict in sides.items():
            rows[side, file.stem] = quality.score(fit_predict, *quality.load(file))
    scores = pd.DataFrame(rows).T
    table, peers = pd.DataFrame(), pd.read_csv(folder / "data/peers.csv").set_index("peer").groupby("data")
    for metric in METRICS:
        table[metric] = scores.loc["ours", metric]
        table[f"best_{metric}"], table[f"{metric}_peer"] = peers[metric].min(), peers[metric].idxmin()
    table["seconds"], table["catboost_seconds"] = scores.loc["ours", "seconds"], scores.loc["catboost", "seconds"]
    print(table.round(3).to_string())
    for side in sides:
        for metric in METRICS:
            ratios = (scores.loc[side, metric] + OFFSET) / (table[f"best_{metric}"] + OFFSET)
            print(f"{side}: {metric} is {np.exp(np.log(ratios).mean()):.3f} of the best peer's")
        print(f"{side}: {scores.loc[side, 'seconds'].sum():.1f} s")


def german_credit(folder, _):
    x = pd.read_csv(folder / "data/german_credit.csv", keep_default_na=False)
    y = x.pop("class").to_numpy(dtype=str)
    loss = bd.Loss.binary(positive="bad", negative="good", miss=5, false_alarm=1)
    clf, means = bd.BayesClassifier("auto", loss=loss, random_state=0), []
    for seed in range(10):
        action = cross_val_predict(clf, x, y, cv=StratifiedKFold(10, shuffle=True, random_state=seed))
        means.append(np.mean((action != y) * np.where(y == "bad", 5, 1)))
    print(f"mean loss {np.mean(means):.4f}, standard deviation over seeds {np.std(means, ddof=1):.4f}")
    print("by seed:", np.round(means, 3))


def leave_one_out(folder, quality):
    """Three folds train and two are held out, so the two error rates share no row."""
    rows = {}
    for file in quality.data_files(folder / "data"):
        x, y, folds = quality.load(file)
        train, loss = folds < 3, bd.Loss.zero_one(np.unique(y))
        clf = bd.BayesClassifier("auto", random_state=0).fit(x[train], y[train])
        loo, held_out = (bd.risk(t, loss).risk.item() for t in (clf.loo_trials(), clf.trials(x[~train], y[~train])))
        pooled = np.where(train, loo, held_out).mean()
        error = np.sqrt(pooled * (1 - pooled) * (1 / train.sum() + 1 / (~train).sum()))
        rows[file.stem] = {"loo": loo, "held_out": held_out, "gap": held_out - loo, "standard_error": error}
    table = pd.DataFrame(rows).T
    print(table.assign(z=table.gap / table.standard_error).round(3).to_string())
    print(f"mean gap {table.gap.mean():.4f}, standard error {np.linalg.norm(table.standard_error) / len(table):.4f}")


def growth(*_):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1_000_000)
    x = rng.standard_normal((len(y), 10)) + 0.5 * rng.standard_normal((3, 10))[y]
    x[:, :3] = np.exp(x[:, :3])
    for rows in (10_000, 100_000, 1_000_000):
        fit = partial(bd.BayesClassifier("auto", random_state=0).fit, x[:rows], y[:rows])
        print(f"{rows:>9,} rows: {min(seconds(fit) for _ in range(2)):.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (against_peers, german_credit, leave_one_out, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of reference data")
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    tool = SimpleNamespace(**runpy.run_path(str(args.folder / "tools/quality.py")))
    for name in [args.only] if args.only else parts:
        print(f"\n{name}")
        parts[name](args.folder, tool)
