"""Seconds for what users call, on an untidy table and on one ten times as long.

uv run python benchmarks/everything.py [--rows 3000] [--only python|commands|cold]

A call that grows more than tenfold is out of proportion. The commands each run in a fresh process.
"""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from commands import OURS, timed
from scipy.special import expit
from timing import seconds

import bayes_decide as bd

LOSS = bd.Loss.by_action({"lend": {"good": "-0.1 * amount", "bad": "amount"}, "refuse": {"good": 0, "bad": 0}})
FLAT = bd.Loss.binary(positive="bad", negative="good", miss=5, false_alarm=1)
CALLS = bd.Loss.by_action({"call": {"good": 5, "bad": 105}, "wait": {"good": 0, "bad": 100}})
ORDERS = bd.LinearLoss(3, 1)
WORDS = np.array([a + b + c for a in "bcdfghk" for b in "aeiou" for c in "lmnprst"])


def table(rows: int, seed: int) -> pd.DataFrame:
    """Numbers with gaps, categories of 5 and 800 levels, a date and short text; then the outcomes."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 8))
    region, job = rng.integers(5, size=rows), rng.zipf(1.3, rows) % 800
    day = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(1100, size=rows), "D")
    words = pd.DataFrame(WORDS[rng.zipf(1.5, (rows, 4)) % len(WORDS)])
    odds = x[:, 0] + x[:, 1] * x[:, 2] + (region == 2) + (job % 3 == 0) + (words[0] == "bam") + (day.day_of_week > 4)
    action = rng.choice(["call", "wait"], rows)
    X = pd.DataFrame(np.where(rng.random(x.shape) < 0.02, np.nan, x).round(3)).add_prefix("x")
    return X.assign(
        amount=rng.lognormal(7, 0.6, rows).round(),
        region=np.array(list("NSEWC"))[region],
        job=[f"job{code}" for code in job],
        day=day,
        note=words[0].str.cat(words.iloc[:, 1:], " "),
        state=np.where(rng.random(rows) < expit(odds - 3 - (action == "call") * x[:, 3]), "bad", "good"),
        sold=rng.poisson(np.exp(2 + odds / 4)),
        action=action,
    )


def calls(past: pd.DataFrame, new: pd.DataFrame, folder: Path) -> dict[str, Callable[[], object]]:
    """In an order in which each can be made."""
    (X, y), (N, truth) = ((rows.drop(columns=["state", "sold", "action"]), rows["state"]) for rows in (past, new))
    clf, reg, bandit = bd.BayesClassifier(loss=LOSS), bd.BayesRegressor(loss=ORDERS), bd.BayesBandit(loss=CALLS)
    few, budget = N[: len(N) // 30], bd.Budget({"lend": "amount"}, total=300.0 * len(N))
    prices = {"x0": 5, "x1": 5, "x2": 5}
    unmeasured = few.assign(**dict.fromkeys(prices, np.nan))
    return {
        "fit": lambda: clf.fit(X, y),
        "predict": lambda: clf.predict(N),
        "decide, with intervals": lambda: clf.decide(N, interval=0.9),
        "decide, under a budget": lambda: clf.decide(N, budget=budget),
        "loo_trials": clf.loo_trials,
        "risk": lambda: bd.risk(clf.loo_trials(), LOSS),
        "roc and calibration": lambda: (
            bd.roc(t := clf.loo_trials(), positive="bad"),
            bd.calibration(t, positive="bad"),
        ),
        "minimax": lambda: bd.minimax(clf.loo_trials(), FLAT),
        "explain, 1 row in 30": lambda: clf.explain(few),
        "value_of_information, 1 in 30": lambda: clf.value_of_information(unmeasured, prices=prices),
        "plan, 1 in 300": lambda: clf.plan(prices=prices).decide(unmeasured[::10]),
        "simplify": clf.simplify,
        "novelty": lambda: clf.novelty(N),
        "monitor": lambda: clf.monitor(N, truth),
        "save": lambda: clf.save(folder / "model.nc"),
        "load": lambda: bd.load(folder / "model.nc"),
        "write_report": lambda: bd.write_report(clf, folder / "report.html"),
        "backtest": lambda: bd.backtest(clf, X, y, time="day", every="YS"),
        "monotone fit": lambda: bd.BayesClassifier(bd.Stack(monotone={"x0": 1}, positive="bad")).fit(X, y),
        "amounts: fit": lambda: reg.fit(X, past["sold"]),
        "amounts: decide": lambda: reg.decide(N),
        "amounts: risk": lambda: bd.risk(reg.loo_trials(), ORDERS),
        "amounts: explain, 1 in 30": lambda: reg.explain(few),
        "feedback: fit": lambda: bandit.fit(X, y, action=past["action"]),
        "feedback: decide": lambda: bandit.decide(N),
        "feedback: risk": lambda: bd.risk(bandit.loo_trials(), CALLS),
    }


COMMANDS = {
    "fit": "fit past.csv --target state --ignore sold,action --loss loss.csv -o model.nc",
    "decide": "decide model.nc new.csv -o decided.csv",
    "report": "report model.nc -o report.html",
    "monitor": "monitor model.nc new.csv",
    "simplify": "simplify model.nc --data past.csv",
    "fit --amount": "fit past.csv --target sold --ignore state,action --amount --under 3 --over 1 -o amount.nc",
    "decide, an amount": "decide amount.nc new.csv -o orders.csv",
}


def commands(past: pd.DataFrame, new: pd.DataFrame, folder: Path) -> dict[str, Callable[[], object]]:
    past.to_csv(folder / "past.csv", index=False)
    new.to_csv(folder / "new.csv", index=False)
    (folder / "loss.csv").write_text("action,good,bad\nlend,-0.1 * amount,amount\nrefuse,0,0\n")
    return {f"`{name}`": partial(timed, [*OURS, *line.split()], folder) for name, line in COMMANDS.items()}


def main(rows: int, only: str | None, folder: Path) -> None:
    for name, make in {"python": calls, "commands": commands}.items():
        if only not in (None, name):
            continue
        for work in make(table(1500, 0), table(600, 1), folder).values():  # compiles and caches
            work()
        small, large = (
            {call: seconds(work) for call, work in make(table(size, 2), table(size, 3), folder).items()}
            for size in (rows, 10 * rows)
        )
        times = pd.DataFrame({f"{rows:,} rows": small, f"{10 * rows:,} rows": large})
        print(times.assign(growth=times.iloc[:, 1] / times.iloc[:, 0]).round(2).to_string(), flush=True)
    if only in (None, "cold"):
        os.environ["NUMBA_CACHE_DIR"] = str(folder / "empty cache")
        first = commands(table(rows, 2), table(rows, 3), folder)["`fit`"]
        print(f"`fit` with nothing compiled: {seconds(first):.1f} s, and again: {seconds(first):.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--only", choices=["python", "commands", "cold"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", bd.Notice)
    with tempfile.TemporaryDirectory() as scratch:
        main(options.rows, options.only, Path(scratch))
