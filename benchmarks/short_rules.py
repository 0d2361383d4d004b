"""Short rules against scikit-learn's tree of the same size, and their promise against fresh rows.

uv run python benchmarks/short_rules.py TABLE.csv ...

Each table has its states in the column `class`. A wrong state costs one to three times the inverse of the true one's
share. Costs are shares of the best constant action's, over three folds with a loss of their own each. The folds ignore
rows that belong together, so the fits are told to as well: otherwise the promise would be for other rows than these.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier

import bayes_decide as bd

LEAVES = 8


def one_fold(X: pd.DataFrame, y: np.ndarray, fitted: np.ndarray, held: np.ndarray, seed: int) -> dict[str, float]:
    shares, states = np.bincount(y) / len(y), range(y.max() + 1)
    costs = 3 ** np.random.default_rng(seed).random((len(shares),) * 2) * (1 - np.eye(len(shares))) / shares
    costs /= (costs @ shares).min()
    loss = bd.Loss.from_matrix(costs, rows="action", states=states, actions=states)
    clf = bd.BayesClassifier(loss=loss, random_state=0).fit(X.iloc[fitted], y[fitted], groups=False)
    start = time.process_time()
    short, seconds = clf.simplify(LEAVES), time.process_time() - start
    flags, weight = pd.get_dummies(X), costs.sum(axis=0)
    tree = DecisionTreeClassifier(max_leaf_nodes=LEAVES, random_state=0).fit(
        flags.iloc[fitted], y[fitted], weight[y[fitted]]
    )
    of_tree = ((tree.predict_proba(flags.iloc[held]) / weight) @ costs.T).argmin(axis=1)
    actions = {"rules": short.predict(X.iloc[held]), "tree": of_tree, "model": clf.predict(X.iloc[held])}
    paid = {name: costs[action, y[held]].mean() for name, action in actions.items()}
    excess = {"excess promised": short.excess_risk, "excess met": paid["rules"] - paid["model"]}
    return paid | excess | {"leaves": len(short.rules), "seconds": seconds}


def one_table(path: Path) -> pd.Series:
    X = pd.read_csv(path)
    y = pd.factorize(X.pop("class"), sort=True)[0]
    folds = StratifiedKFold(3, shuffle=True, random_state=0).split(X, y)
    return pd.DataFrame([one_fold(X, y, *fold, seed) for seed, fold in enumerate(folds)]).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", bd.Notice)
    table = pd.DataFrame({path.stem: one_table(path) for path in map(Path, sys.argv[1:]) if path.stem != "peers"}).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())
