"""The audit's worlds and claims for decisions over several steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from claims import Claim

import bayes_decide as bd

LOSS = bd.Loss.by_action({"wait": {0: 0, 1: "stake"}, "treat": {0: 60, 1: 0}})
READINGS = bd.Loss.by_action({"read": {0: 1, 1: 1}, "no": {0: 0, 1: 100}, "yes": {0: 100, 1: 0}})
_TRAINING_ROWS = 2000


@dataclass(frozen=True)
class StepWorld:
    """Columns x0 and x1 are known, and the others have prices."""

    family: str
    tests: int
    fresh_rows: int
    is_correlated: bool = True
    flags: int = 0
    """How many of the tests say only yes or no."""
    has_copies: bool = False
    """Whether the last two tests only repeat the first flag, as a label and as a number."""

    @property
    def prices(self) -> dict[str, float]:
        return {f"x{2 + test}": (1, 2, 0.5, 3, 1.5)[test % 5] for test in range(self.tests)}

    def sample(self, rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, dict]:
        fixed, width = np.random.default_rng(self.tests), 2 + self.tests
        mixing = np.eye(width) + 0.25 * self.is_correlated * fixed.normal(size=(2, width, width))
        y = (rng.random(rows) < 0.3).astype(int)
        x = np.vecmat(rng.normal(size=(rows, width)), mixing[y]) + y[:, None] * fixed.uniform(0.4, 1.2, width)
        X = pd.DataFrame(x).add_prefix("x")
        flags = {name: np.where(X[name] > 0.5, "yes", "no") for name in X.columns[2 : 2 + self.flags]}
        if self.has_copies:
            flags |= {X.columns[-2]: np.where(X["x2"] > 0.5, "high", "low"), X.columns[-1]: 7.0 * (X["x2"] > 0.5)}
        return X.assign(**flags), y, {"stake": rng.uniform(80, 240, rows)}


STEP_WORLDS = {
    "five numbers": StepWorld("gaussian", 5, 200),
    "nine numbers": StepWorld("gaussian", 9, 60),
    "four flags": StepWorld("naive_bayes", 4, 400, is_correlated=False, flags=4),
    "three flags and a number": StepWorld("naive_bayes", 4, 200, is_correlated=False, flags=3),
    "two flags and a number": StepWorld("auto", 3, 80, flags=2),
    "a flag, its two copies and a number": StepWorld("auto", 4, 80, flags=1, has_copies=True),
}


@dataclass(frozen=True)
class StepRun:
    world: StepWorld
    clf: bd.BayesClassifier
    rng: np.random.Generator

    @classmethod
    def fit(cls, world: StepWorld, model: object, seed: int) -> "StepRun":
        rng = np.random.default_rng(seed)
        return cls(world, bd.BayesClassifier(model, random_state=seed).fit(*world.sample(_TRAINING_ROWS, rng)[:2]), rng)

    @cached_property
    def replay(self) -> dict[str, float]:
        X, y, data = self.world.sample(self.world.fresh_rows, self.rng)
        result = self.clf.plan(LOSS, prices=self.world.prices).replay(X, y, data=data)
        return {name: values.item() for name, values in result.items() if not values.ndim}


def _replay_interval(run: StepRun) -> tuple[float, float]:
    """The plan's own figure stands for the truth, so a miss may be the fault of either."""
    lower, upper = run.replay["risk_lower"], run.replay["risk_upper"]
    return float(lower <= run.replay["expected_loss"] <= upper), upper - lower


def _process(run: StepRun) -> tuple[float, float]:
    """Each reading is a fresh row of the world, and not of the model."""
    process, cost = bd.Process(READINGS, readings={"read": run.clf}, final=["no", "yes"]), 0.0
    start = process.decide({0: 0.5, 1: 0.5}).expected_loss.min().item()
    state = np.arange(cases := 2000) % 2
    belief = np.full(cases, 0.5)
    while len(state):
        decision = process.decide(belief).decision.values
        cost += np.sum(decision == "read") + 100 * np.sum(decision == np.where(state, "no", "yes"))
        if len(state := state[decision == "read"]):
            X, y, _ = run.world.sample(5 * cases, run.rng)
            rows = np.where(state, *(np.flatnonzero(y == code)[: len(state)] for code in (1, 0)))
            belief = process.update(belief[decision == "read"], "read", X.iloc[rows]).sel(state=1).values
    return start, cost / cases


STEP_CLAIMS = {
    "plan's expected loss": Claim(lambda run: (run.replay["expected_loss"], run.replay["risk"]), "equals", 0.03),
    "replay's interval": Claim(_replay_interval, "covers"),
    "process's expected loss": Claim(_process, "equals", 0.03),
}
