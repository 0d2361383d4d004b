"""The audit's worlds and claims where the action changes the outcome."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from claims import Claim
from scipy.special import expit, softmax

import bayes_decide as bd

_FRESH_ROWS, _BATCH = 20_000, 250


@dataclass(frozen=True)
class FeedbackWorld:
    outcome: str
    """ "event", "rare event", "amount" or "skewed"."""
    logging: str
    """ "random", "leaning", "adaptive", or "lending": by a threshold, with no outcome for those refused."""
    rows: int = 2000
    actions: int = 2
    effect: float = 0.6
    price: float = 0.05
    rows_a_case: int = 1

    @property
    def loss(self) -> bd.Loss:
        if self.logging == "lending":
            return bd.Loss.by_action({0: {0: 0, 1: 0}, 1: {0: -0.3, 1: 0.7}})
        prices = {action: self.price * (action > 0) for action in range(self.actions)}
        is_event = "event" in self.outcome
        return bd.Loss.by_action({a: {0: p, 1: p + 1} if is_event else f"{p} + state" for a, p in prices.items()})

    def sample(self, rows: int, rng: np.random.Generator, rows_a_case: int = 1) -> tuple[pd.DataFrame, np.ndarray]:
        """The columns, and each action's mean outcome."""
        cases = rows // rows_a_case
        X = pd.DataFrame(rng.normal(size=(cases, 5)), columns=list("abcde")).assign(kind=rng.choice(4, cases))
        level = 0.8 * X["a"] + 0.5 * np.abs(X["b"]) + 0.4 * X["a"] * (X["c"] > 0) - 1
        level += rng.normal(0, 0.5, cases) * (rows_a_case > 1)
        effects = [0 * level, 0.8 * np.tanh(2 * X["b"]) - 0.3, 0.5 * X["c"] - 0.6 * (X["kind"] == 0)][: self.actions]
        mean = level.to_numpy()[:, None] + self.effect * np.column_stack(effects)
        mean = {"event": expit(mean), "rare event": expit(mean - 3.5), "amount": mean, "skewed": np.exp(0.5 * mean)}[
            self.outcome
        ]
        X = X.assign(kind=X["kind"].map("kind {}".format), e=X["e"].mask(rng.random(cases) < 0.2))
        return X.loc[X.index.repeat(rows_a_case)].reset_index(drop=True), mean.repeat(rows_a_case, axis=0)

    def outcomes(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.outcome == "skewed":  # seven in ten are zero
            return mean * (rng.random(len(mean)) < 0.3) * rng.gamma(2, 1 / 0.6, len(mean))
        return 1 * (rng.random(len(mean)) < mean) if "event" in self.outcome else rng.normal(mean, 0.8)

    def true_loss(self, mean: np.ndarray) -> np.ndarray:
        if self.logging == "lending":
            return np.column_stack([0 * mean[:, 1], mean[:, 1] - 0.3])
        return mean + self.price * (np.arange(self.actions) > 0)

    def chances(self, X: pd.DataFrame) -> np.ndarray:
        if self.logging == "lending":
            return np.eye(2)[1 * (X["a"] + 0.5 * X["d"] < 0.6)]
        lean = (X["a"] + 0.7 * np.sign(X["b"])) * (self.logging == "leaning")
        return softmax(np.outer(lean, np.linspace(-0.5, 0.5, self.actions)), axis=1)


FEEDBACK_WORLDS = {
    **{
        f"{outcome}s, {logging}": FeedbackWorld(outcome, logging)
        for outcome in ("event", "amount")
        for logging in ("random", "leaning", "adaptive")
    },
    "skewed amounts, leaning": FeedbackWorld("skewed", "leaning"),
    "three actions, leaning": FeedbackWorld("event", "leaning", actions=3),
    "rare events, leaning": FeedbackWorld("rare event", "leaning", price=0.002),
    "300 events, random": FeedbackWorld("event", "random", rows=300),
    "returning cases, leaning": FeedbackWorld("amount", "leaning", rows_a_case=4),
    "lending": FeedbackWorld("event", "lending"),
    "no effect, random": FeedbackWorld("event", "random", effect=0, price=0),
    "no effect, leaning": FeedbackWorld("amount", "leaning", effect=0, price=0),
    "no effect, adaptive": FeedbackWorld("event", "adaptive", effect=0, price=0),
}


@dataclass(frozen=True)
class FeedbackRun:
    world: FeedbackWorld
    bandit: bd.BayesBandit
    X: pd.DataFrame
    true_loss: np.ndarray
    """Of fresh rows, by (obs, action)."""

    @classmethod
    def fit(cls, world: FeedbackWorld, model: object, seed: int) -> "FeedbackRun":
        rng, bandit = np.random.default_rng(seed), bd.BayesBandit(model, loss=world.loss, random_state=seed)
        for _ in range(world.rows // _BATCH if world.logging == "adaptive" else 0):
            X, mean = world.sample(_BATCH, rng)
            decided = bandit.decide(X, explore=True, random_state=rng)
            outcome = world.outcomes(mean[np.arange(_BATCH), decided.decision], rng)
            bandit.partial_fit(X, outcome, action=decided.decision, propensity=decided.propensity)
        if world.logging != "adaptive":
            X, mean = world.sample(world.rows, rng, world.rows_a_case)
            action = (world.chances(X).cumsum(axis=1)[:, :-1] < rng.random((len(X), 1))).sum(axis=1)
            outcome = world.outcomes(mean[np.arange(len(X)), action], rng)
            bandit.fit(X, np.where(action, outcome, np.nan) if world.logging == "lending" else outcome, action=action)
        X, mean = world.sample(_FRESH_ROWS, rng)
        return cls(world, bandit, X, world.true_loss(mean))

    @cached_property
    def promise(self) -> dict[str, float]:
        result = bd.risk(self.bandit.loo_trials(), self.world.loss, random_state=0)
        return {name: values.item() for name, values in result.items() if not values.ndim}

    @cached_property
    def decided(self):
        return self.bandit.decide(self.X)

    def cost(self, action: np.ndarray) -> float:
        return self.true_loss[np.arange(len(action)), action].mean()

    @cached_property
    def risk(self) -> float:
        return self.cost(self.decided.decision.values)

    def covers(self, name: str, truth: float) -> tuple[float, float]:
        lower, upper = self.promise[f"{name}_lower"], self.promise[f"{name}_upper"]
        return float(lower - 1e-12 <= truth <= upper + 1e-12), upper - lower


def _saving(run: FeedbackRun) -> tuple[float, float]:
    """The constant action is taken wherever its cost is known."""
    constant = run.promise["baseline_action"]
    is_known = run.decided.expected_loss.notnull().values[:, constant]
    return run.covers("saving", run.cost(np.where(is_known, constant, run.decided.decision)) - run.risk)


def _logged_saving(run: FeedbackRun) -> tuple[float, float]:
    if run.world.logging == "adaptive":
        raise ValueError("What was done changed from batch to batch.")
    return run.covers("logged_saving", np.vecdot(run.world.chances(run.X), run.true_loss).mean() - run.risk)


def _false_saving(run: FeedbackRun) -> tuple[float, float]:
    if run.world.effect:
        raise ValueError("The actions have effects.")
    return 0.07, float(run.promise["saving_lower"] > 0)


def _row_interval(run: FeedbackRun) -> tuple[float, float]:
    if run.world.rows_a_case > 1:
        raise ValueError("A row's true loss holds its case's own effect, which the columns do not show.")
    decided, truth = run.bandit.decide(run.X[:2000], interval=0.9), run.true_loss[:2000]
    lower, upper = decided.expected_loss_lower.values, decided.expected_loss_upper.values
    is_open = upper > lower
    return ((lower <= truth) & (truth <= upper))[is_open].mean(), (upper - lower)[is_open].mean()


def _under_budget(run: FeedbackRun, name: str) -> tuple[float, float]:
    """In batches of 100 rows: the policy's risk, or what half as much budget again would save."""
    if run.world.logging != "leaning" or run.world.actions > 2:
        raise ValueError("It is slow, so it is checked in a few worlds.")

    def policy(total: float) -> bd.Policy:
        return bd.Policy(run.world.loss, budget=bd.Budget({1: "1 + d^2"}, total), batch=100)

    own, more = (run.cost(run.bandit.decide(run.X, policy(total)).decision.values) for total in (20, 30))
    if name == "risk":
        result, truth = bd.risk(run.bandit.loo_trials(), policy(20)), own
    else:
        result, truth = bd.saving_curve(run.bandit.loo_trials(), policy(20)), 100 * (own - more)
        result = result.sel(total=30, method="nearest")
    lower, upper = result[f"{name}_lower"].item(), result[f"{name}_upper"].item()
    return float(lower <= truth <= upper), upper - lower


FEEDBACK_CLAIMS = {
    "policy's risk": Claim(lambda run: (run.promise["risk"], run.risk), "equals", 0.01),
    "policy's risk interval": Claim(lambda run: run.covers("risk", run.risk), "covers"),
    "interval of the saving over a constant": Claim(_saving, "covers"),
    "interval of the saving over what was done": Claim(_logged_saving, "covers"),
    "clear saving where there is none": Claim(_false_saving, "at most"),
    "interval of an action's expected loss": Claim(_row_interval, "covers"),
    "risk interval under a budget": Claim(lambda run: _under_budget(run, "risk"), "covers"),
    "interval of what more budget buys": Claim(lambda run: _under_budget(run, "gain"), "covers"),
}
