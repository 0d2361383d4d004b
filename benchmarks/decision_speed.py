"""Minimax and capacity limits, in multiples of a plain `bd.decide` on the same rows."""

import numpy as np
import pandas as pd
from scipy.special import softmax
from timing import race

import bayes_decide as bd

STATES = range(5)
LIMITED = (0, 1, 2)


def problem(rows):
    """Five overlapping Gaussian states with their true probabilities, and mistakes that cost from 1 to 10."""
    rng = np.random.default_rng(0)
    means, costs = rng.standard_normal((5, 4)), 10 ** rng.random((5, 5)) * (1 - np.eye(5))
    truth = rng.integers(5, size=rows)
    x = means[truth] + rng.standard_normal((rows, 4))
    probability = softmax(x @ means.T - (means**2).sum(axis=1) / 2, axis=1)
    return pd.DataFrame(probability), truth, bd.Loss.from_matrix(costs, rows="state", states=STATES)


def measure(rows):
    probability, truth, loss = problem(rows)
    trials = bd.Trials.from_proba(probability, truth)

    def plain():
        return bd.decide(probability, loss)

    wanted = plain().decision.to_series().value_counts()
    capacity = {action: int(wanted[action] // 2) for action in LIMITED}
    jobs = {
        "minimax": lambda: bd.minimax(trials, loss),
        "capacity": lambda: bd.decide(probability, loss, capacity=capacity),
    }
    table, results = {}, {}
    for name, job in jobs.items():
        ours, base, results[name], _ = race(job, plain, repeats=3)
        table[name] = {"seconds": ours, "decide_seconds": base}
    assert all((results["capacity"].decision == action).sum() == most for action, most in capacity.items())
    worst, bayes = (bd.risk(trials, loss, rule=rule).state_risk.max().item() for rule in (results["minimax"], None))
    print(f"{rows:,} rows: the worst state's risk is {worst:.4f} under minimax and {bayes:.4f} under Bayes")
    table = pd.DataFrame(table).T
    return table.assign(multiple=table.seconds / table.decide_seconds.min())  # a slow baseline would flatter us


if __name__ == "__main__":
    tables = {rows: measure(rows) for rows in (100_000, 1_000_000)}
    print(pd.concat(tables).round(4).to_string())
    print("Growth for ten times the rows:", (tables[1_000_000] / tables[100_000]).seconds.round(1).to_dict())
