"""Time plans and processes, and set a plan beside the best fixed set of tests on tables that are given.

uv run python benchmarks/steps.py [TABLE.csv:TARGET[:FAMILY] ...]
"""

import sys
import time
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from step_claims import LOSS, READINGS, StepWorld

import bayes_decide as bd

STATES, MOST_ROWS = 20, 1200
PRICES = (0.5, 1, 1.5, 2, 3)


def tiger() -> bd.Process:
    loss = bd.Loss.from_matrix([[1, 1], [100, -10], [-10, 100]], rows="action", states=[0, 1], actions=["listen", 0, 1])
    ears, reset = pd.DataFrame([[0.85, 0.15], [0.15, 0.85]]), pd.DataFrame(np.full((2, 2), 0.5))
    return bd.Process(loss, readings={"listen": ears}, transitions={0: reset, 1: reset}, discount=0.95)


def wald() -> bd.Process:
    return bd.Process(READINGS, readings={"read": {0: stats.norm(0, 1), 1: stats.norm(1, 1)}}, final=["no", "yes"])


def large(costs: np.ndarray, moves: list[np.ndarray], readings: list[np.ndarray]) -> bd.Process:
    loss = bd.Loss.from_matrix(costs, rows="action", states=range(STATES), actions=range(5))
    tables = [dict(enumerate(map(pd.DataFrame, each))) for each in (moves, readings)]
    return bd.Process(loss, transitions=tables[0], readings=tables[1], discount=0.95)


def machine() -> bd.Process:
    """It wears. One can run it with a gauge of three grades, overhaul it, or replace it."""
    level = np.arange(STATES)

    def by(steps: int) -> np.ndarray:
        return np.eye(STATES)[(level + steps).clip(0, STATES - 1)]

    gauges = [stats.norm.pdf(np.linspace(0, STATES - 1, 5), level[:, None], blur) for blur in (10, 4, 2)]
    running, wear = 10 * (level / STATES) ** 2, 0.7 * by(0) + 0.2 * by(1) + 0.1 * by(2)
    costs = np.array([running, running + 0.2, running + 0.6, running + 8, 0 * running + 20])
    return large(costs, [wear] * 3 + [by(-5), by(-STATES)], [gauge / gauge.sum(1, keepdims=True) for gauge in gauges])


def random_tables() -> bd.Process:
    rng = np.random.default_rng(0)
    moves, readings = (list(rng.dirichlet(np.ones(size), (5, STATES))) for size in (STATES, 4))
    return large(rng.uniform(0, 10, (5, STATES)), moves, readings)


def time_processes() -> None:
    for make, states in ((tiger, 2), (wald, 2), (machine, STATES), (random_tables, STATES)):
        start = time.perf_counter()
        decided = make().decide(dict.fromkeys(range(states), 1 / states)).min("action")
        lower, upper = decided.expected_loss_lower.item(), decided.expected_loss.item()
        print(f"{make.__name__}: {lower:.4f} to {upper:.4f}, {time.perf_counter() - start:.2f} s")


def time_plans() -> None:
    for family, tests, rows in (("gaussian", 5, 1000), ("gaussian", 20, 100), ("auto", 5, 30)):
        world, rng = StepWorld(family, tests, rows), np.random.default_rng(0)
        clf = bd.BayesClassifier(family, random_state=0).fit(*world.sample(2000, rng)[:2])
        (X, _, data), start = world.sample(rows, rng), time.process_time()
        clf.plan(LOSS, prices=world.prices).decide(X.assign(**dict.fromkeys(world.prices, np.nan)), data=data)
        print(f"{family}, {tests} prices: {1000 * (time.process_time() - start) / rows:.1f} ms of CPU a row")


def against_fixed_sets(path: str, target: str, family: str = "gaussian") -> None:
    """A mistake costs 100, and the five columns that say most alone have prices. All others are dropped."""
    X = pd.read_csv(path).dropna().sample(frac=1, random_state=0)[:MOST_ROWS]
    y = X.pop(target)
    alone = {name: bd.BayesClassifier("naive_bayes").fit(X[[name]], y).predict_proba(X[[name]]) for name in X}
    names = sorted(X, key=lambda name: log_loss(y, alone[name]))[:5]
    folds = StratifiedKFold(4, shuffle=True, random_state=0).split(X, y)
    replayed, expected, *fixed = np.mean([one_fold(X[names], y, *fold, family) for fold in folds], axis=0)
    print(f"{path}: plan {replayed:.1f}, expected {expected:.1f}, best set in hindsight {min(fixed):.1f}", flush=True)


def one_fold(X: pd.DataFrame, y: pd.Series, fitted: np.ndarray, held: np.ndarray, family: str) -> list[float]:
    """What the plan cost, what it expected, and what each fixed set cost."""
    prices, states = dict(zip(X.columns[::-1], PRICES, strict=True)), sorted(set(y))
    loss = bd.Loss.from_matrix(100 - 100 * np.eye(len(states)), rows="action", states=states, actions=states)
    clf = bd.BayesClassifier(family, loss=loss, random_state=0).fit(X.iloc[fitted], y.iloc[fitted])
    X, y = X.iloc[held], y.iloc[held]
    replay = clf.plan(prices=prices).replay(X, y)
    fixed = [
        100 * np.mean(clf.predict(X.assign(**dict.fromkeys(set(X) - set(chosen), np.nan))) != y)
        + sum(map(prices.get, chosen))
        for size in range(6)
        for chosen in combinations(X, size)
    ]
    return [replay.risk.item(), replay.expected_loss.item(), *fixed]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bd.Notice)
    for table in sys.argv[1:]:
        against_fixed_sets(*table.split(":"))
    if not sys.argv[1:]:
        time_processes()
        time_plans()
