"""Budgets and continuous actions: the time, and the distance from the linear relaxation that HiGHS solves."""

import time

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from scipy.optimize import linprog

import bayes_decide as bd

LOSS = bd.Loss.by_action({"refuse": {0: 0, 1: 0}, "lend": {0: "-0.2 * amount", 1: "0.7 * amount"}})


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def lending(rows: int, budgets: int, rng: np.random.Generator) -> dict:
    p, data = (
        rng.beta(1, 8, rows),
        pd.DataFrame({"amount": rng.lognormal(7, 1, rows), "hours": rng.uniform(1, 3, rows)}),
    )
    uses = data.iloc[:, :budgets]
    limits = [bd.Budget({"lend": name}, 0.2 * column.sum()) for name, column in uses.items()]
    result, seconds = min(
        (timed(lambda: bd.decide(p, LOSS, data=data, budget=limits)) for _ in range(2)), key=lambda run: run[1]
    )
    line = {"rows": rows, "budgets": budgets, "seconds": seconds}
    if rows > 100_000:
        return line
    cost = result.expected_loss.values[:, 1]
    exact, theirs = timed(lambda: linprog(cost, sparse.csr_array(uses.T), 0.2 * uses.sum(), bounds=(0, 1)))
    return line | {
        "times as fast": theirs / seconds,
        "saving lost": 1 - cost[result.decision == "lend"].sum() / exact.fun,
    }


def orders(rng: np.random.Generator) -> float:
    X = pd.DataFrame({"usual": rng.uniform(5, 200, 12_000), "cost": rng.uniform(1, 5, 12_000)})
    reg = bd.BayesRegressor(loss=bd.LinearLoss(4, "cost")).fit(X[:2000], rng.poisson(X["usual"][:2000]))
    return timed(lambda: reg.decide(X[2000:], budget=bd.Budget("cost * action", 2e6)))[1]


def spending(channels: int, rng: np.random.Generator) -> tuple[float, float]:
    """The seconds, and the largest error in a channel's spending, where marginal returns are to be equal."""
    returns = xr.DataArray(rng.normal(rng.uniform(10, 30, channels), 2, (4000, channels)), dims=("draw", "channel"))
    bounds = {f"c{place}": (0, 100) for place in range(channels)}

    def loss(state, action):
        return -(state * np.log1p(list(action.values()))).sum("channel")

    budget = bd.Budget(" + ".join(bounds), 10 * channels)
    result, seconds = timed(lambda: bd.decide_samples(returns, loss, bounds=bounds, budget=budget))
    mean = returns.mean("draw").values
    return seconds, np.abs(result.decision - (11 * mean / mean.mean() - 1)).max().item()


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    sizes = [(rows, budgets) for budgets in (1, 2) for rows in (300, 10_000, 100_000, 1_000_000)]
    print(pd.DataFrame([lending(*size, rng) for size in sizes]).to_string(index=False, float_format="{:.3g}".format))
    print(f"Orders of 10,000 products: {orders(rng):.2f} s")
    for channels in (2, 10, 50):
        print("{} channels: {:.2f} s, off by {:.2g}".format(channels, *spending(channels, rng)))
