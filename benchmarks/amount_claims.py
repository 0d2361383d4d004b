"""The audit's worlds and claims where the state is an amount."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from claims import Claim

import bayes_decide as bd

LOSS = bd.LinearLoss(under="margin", over=1)
_FRESH_ROWS = 6000


@dataclass(frozen=True)
class AmountWorld:
    draw: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    """From each row's signal to its amount."""
    rows: int = 600
    gaps: float = 0.0
    rows_a_case: int = 1
    stock: tuple[float, float] | None = None
    """The range of the limits at which training amounts are censored."""

    def sample(self, rows: int, rng: np.random.Generator, rows_a_case: int = 1) -> tuple[pd.DataFrame, np.ndarray]:
        cases = rows // rows_a_case
        X = pd.DataFrame({"a": rng.uniform(-2, 2, cases), "b": rng.normal(size=cases), "c": rng.choice(3, cases)})
        signal = np.sin(1.5 * X["a"]) + 0.4 * X["b"] + 0.3 * X["c"] + rng.normal(0, 0.3, cases)
        X = X.assign(c=X["c"].map("kind {}".format), b=X["b"].mask(rng.random(cases) < self.gaps))
        X = X.loc[X.index.repeat(rows_a_case)].reset_index(drop=True)
        return X.assign(margin=rng.uniform(1, 6, len(X))), self.draw(signal.to_numpy().repeat(rows_a_case), rng)


def _counts(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.poisson(20 * np.exp(0.3 * signal))


AMOUNT_WORLDS = {
    "normal amounts": AmountWorld(lambda signal, rng: rng.normal(signal, 0.4)),
    "50 amounts": AmountWorld(lambda signal, rng: rng.normal(signal, 0.4), rows=50),
    "amounts of uneven spread": AmountWorld(lambda signal, rng: rng.normal(signal, 0.4 * np.exp(0.6 * signal))),
    "long-tailed amounts": AmountWorld(lambda signal, rng: rng.lognormal(0.5 * signal, 1), gaps=0.15),
    "mostly zero": AmountWorld(lambda signal, rng: (rng.normal(signal) > 1) * rng.gamma(2, 50, len(signal))),
    "counts": AmountWorld(_counts),
    "repeated amounts": AmountWorld(lambda signal, rng: rng.normal(signal, 0.2), rows_a_case=4),
    "censored counts": AmountWorld(_counts, stock=(15, 45)),
    "heavily censored counts": AmountWorld(_counts, stock=(12, 32)),
}


@dataclass(frozen=True)
class AmountRun:
    reg: bd.BayesRegressor
    X: pd.DataFrame
    y: np.ndarray
    """Of fresh rows, which are never censored."""

    @classmethod
    def fit(cls, world: AmountWorld, model: object, seed: int) -> "AmountRun":
        rng = np.random.default_rng(seed)
        X, y = world.sample(world.rows, rng, world.rows_a_case)
        limit = np.inf if world.stock is None else rng.integers(*world.stock, len(y))
        reg = bd.BayesRegressor(model, loss=LOSS).fit(X, np.minimum(y, limit), censored=y >= limit)
        return cls(reg, *world.sample(_FRESH_ROWS, rng))

    @cached_property
    def promise(self) -> dict[str, float]:
        result = bd.risk(self.reg.loo_trials(), LOSS, random_state=0)
        return {name: values.item() for name, values in result.items() if not values.ndim}

    @cached_property
    def risk(self) -> float:
        return self.cost(self.reg.predict(self.X))

    def cost(self, action: np.ndarray | float) -> float:
        return np.maximum(self.X["margin"] * (self.y - action), action - self.y).mean()

    def covers(self, name: str, truth: float) -> tuple[float, float]:
        lower, upper = self.promise[f"{name}_lower"], self.promise[f"{name}_upper"]
        return float(lower <= truth <= upper), upper - lower


def _saving(run: AmountRun) -> tuple[float, float]:
    return run.covers("saving", run.cost(run.promise["baseline_action"]) - run.risk)


def _amount_interval(run: AmountRun) -> tuple[float, float]:
    """With ties, the level need only lie between the coverage without the ends and that with them."""
    lower, upper = (run.reg.interval(run.X)[end].values for end in ("lower", "upper"))
    without, within = np.mean((lower < run.y) & (run.y < upper)), np.mean((lower <= run.y) & (run.y <= upper))
    return np.clip(0.9, without, within), np.mean(upper - lower)


AMOUNT_CLAIMS = {
    "amount's risk": Claim(lambda run: (run.promise["risk"], run.risk), "equals", 0.05),
    "amount's risk interval": Claim(lambda run: run.covers("risk", run.risk), "covers"),
    "amount's saving interval": Claim(_saving, "covers"),
    "amount's interval": Claim(_amount_interval, "covers"),
}
