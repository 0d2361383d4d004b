"""How often `monitor` raises an alarm: on batches from the training population, and on batches that were changed.

With a folder of CSV files whose label is `class`, each is split at random. Without, the audit's worlds are used.
`CLAIM` is for the audit.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from claims import LEVEL, Claim, Run
from worlds import WORLDS

import bayes_decide as bd

ALLOWED = 0.05
BATCH_ROWS = 3, 30, 300, 1000

type Change = Callable[[pd.Series], pd.Series]


def false_alarms(run: Run) -> tuple[float, float]:
    """The allowed chance of any alarm, and whether a fresh batch of some size raises one."""
    batch = run.world.fresh(int(run.rng.choice(BATCH_ROWS)), run.rng)
    return ALLOWED, float(run.clf.monitor(batch.x).alarm.any())


CLAIM = Claim(false_alarms, "at most")


def _renamed(column: pd.Series) -> pd.Series:
    return column.mask(column == column.mode()[0], "renamed")


def _is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column)


def _is_measurement(column: pd.Series) -> bool:
    return not _is_text(column) and column.nunique() > 20


CHANGES: dict[str, tuple[Callable[[pd.Series], bool], Change]] = {
    "unit": (_is_measurement, lambda column: 2.54 * column),
    "blank": (lambda column: True, lambda column: column.mask(column.notna())),
    "renamed": (_is_text, _renamed),
    "0.3 sd": (_is_measurement, lambda column: column + 0.3 * column.std()),
    "0.01 sd": (_is_measurement, lambda column: column + 0.01 * column.std()),
}
"""Which columns each applies to, and what it does. The last is trivial, and should be quiet."""


def one_split(x: pd.DataFrame, y: pd.Series, model: str, rng: np.random.Generator, changes: bool) -> dict[str, float]:
    """Fit to half the rows. Each change is made to one column of 500 other rows, which must get the alarm."""
    train, rest = np.array_split(rng.permutation(len(x)), 2)
    clf = bd.BayesClassifier(model, random_state=0).fit(x.iloc[train], y.iloc[train])
    found = {}
    for rows in (*BATCH_ROWS[:-1], None):
        result = clf.monitor(x.iloc[rest[:rows]], y.iloc[rest[:rows]], interval=LEVEL)
        found[f"false, {rows or 'half'}"] = bool(result.alarm.any())
        found[f"covers, {rows or 'half'}"] = bool(result.excess_risk_lower <= 0 <= result.excess_risk_upper)
    batch, truth = x.iloc[rest[:500]], y.iloc[rest[:500]]
    for name, (applies, change) in CHANGES.items() if changes else ():
        if columns := [column for column in x if applies(x[column])]:
            column = columns[rng.integers(len(columns))]
            changed = batch.assign(**{column: change(batch[column])})
            found[name] = bool(clf.monitor(changed, truth).alarm.sel(feature=column))
    return found


def tables(folder: Path, model: str, runs: int) -> pd.DataFrame:
    """Every other split also has the changes."""
    shares, rng = {}, np.random.default_rng(0)
    for file in sorted(folder.glob("*.csv")):
        if "class" in (table := pd.read_csv(file)):
            x, y = table.drop(columns="class"), table["class"]
            splits = [one_split(x, y, model, rng, changes=run % 2 == 0) for run in range(runs)]
            shares[file.stem] = pd.DataFrame(splits).astype(float).mean()
    return pd.DataFrame(shares).T


def worlds(model: str, runs: int) -> pd.DataFrame:
    shares = {}
    for place, (name, world) in enumerate(WORLDS.items()):
        alarms = [false_alarms(Run.fit(world, model, place * runs + run))[1] for run in range(runs)]
        shares[name] = {"false": np.mean(alarms)}
    return pd.DataFrame(shares).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--model", default="naive_bayes", help="alarms do not depend on it, but the cost does")
    parser.add_argument("--runs", type=int, default=40, help="training tables for each table or world")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bd.Notice)
    table = (
        tables(options.folder, options.model, options.runs) if options.folder else worlds(options.model, options.runs)
    )
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
