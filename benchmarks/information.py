"""Value of information against exact values, over repeats, and against R's voi on its chemotherapy model.

    python benchmarks/information.py [--repeats 40] [--draws 4000] [--chemo voi_chemo.csv]

z is an estimate's distance from the truth in its own standard errors, and the truth comes from 2,000,000 draws of the
known conditional mean. The script exits with 1 if an estimate is too high, or if its errors are too small.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import signal, stats

import bayes_decide as bd

CHAINS = 4


@dataclass(frozen=True)
class Problem:
    """A choice between a benefit and nothing. The first `known` parameters are learned, and the last is never."""

    known: int
    mean_benefit: Callable[[np.ndarray], np.ndarray]
    """Given the known parameters, which are standard normal and come by (parameter, ...)."""
    noise: Callable[[np.ndarray], np.ndarray] = lambda x: 2 * x[-1]
    autocorrelation: float = 0.0

    def truth(self) -> float:
        benefit = self.mean_benefit(np.random.default_rng(0).standard_normal((min(self.known, 10), 2_000_000)))
        return float(np.maximum(benefit, 0).mean() - max(benefit.mean(), 0))

    def estimate(self, draws: int, rng: np.random.Generator) -> xr.Dataset:
        rho, shocks = self.autocorrelation, rng.standard_normal((self.known + 1, CHAINS, draws // CHAINS))
        shocks[..., 1:] *= np.sqrt(1 - rho**2)
        x = signal.lfilter([1], [1, -rho], shocks)
        benefit = xr.DataArray(self.mean_benefit(x[:-1]) + self.noise(x), dims=("chain", "draw"))
        return bd.value_of_information({"act": -benefit, "wait": 0}, xr.DataArray(x[:-1], dims=("x", *benefit.dims)))


PROBLEMS = {
    "linear": Problem(1, lambda x: 1 + x[0]),
    "linear, at a tie": Problem(1, lambda x: x[0]),
    "linear, autocorrelated": Problem(1, lambda x: 1 + x[0], autocorrelation=0.8),
    "weak": Problem(1, lambda x: 0.02 + 0.08 * x[0]),
    "irrelevant": Problem(1, lambda x: 0.3 + 0 * x[0]),
    "20 irrelevant, at a tie": Problem(20, lambda x: 0 * x[0]),
    "5 irrelevant, autocorrelated": Problem(5, lambda x: 0.1 + 0 * x[0], autocorrelation=0.8),
    "1 of 20": Problem(20, lambda x: 0.5 + x[0]),
    "sum of 10": Problem(10, lambda x: 0.5 + x.sum(axis=0) / 2),
    "sum of 85": Problem(85, lambda x: 0.3 + x.sum(axis=0) / np.sqrt(len(x))),
    "square": Problem(1, lambda x: x[0] ** 2 - 0.7),
    "wave": Problem(1, lambda x: 0.2 + np.sin(5 * x[0])),
    "step": Problem(1, lambda x: np.where(x[0] > 1, -2.0, 1.0)),
    "product": Problem(2, lambda x: 0.2 + x[0] * x[1]),
    "signs of 2 of 5": Problem(5, lambda x: 0.2 + np.sign(x[0] * x[1])),
    "product of 3 of 5": Problem(5, lambda x: 0.2 + 2 * x[0] * x[1] * x[2]),
    "corner": Problem(4, lambda x: 0.5 - 3 * ((x[0] > 0.3) & (x[1] < 0.8) & (x[2] > -0.5))),
    "ring": Problem(3, lambda x: 0.3 - 2 * (abs(np.hypot(x[0], x[1]) - 1.2) < 0.3)),
    "ball": Problem(4, lambda x: np.where((x[:3] ** 2).sum(axis=0) < 2, -1.5, 1.2)),
    "largest of 4 of 5": Problem(5, lambda x: 2 * (1.3 - x[:4].max(axis=0))),
    "link of a sum of 6": Problem(6, lambda x: 0.6 + np.tanh(3 * x.sum(axis=0))),
    "skewed": Problem(2, lambda x: 3 - np.exp(x[0] + x[1] / 2), lambda x: x[-1] * np.exp(x[0])),
    "heavy noise": Problem(1, lambda x: 0.5 + x[0], lambda x: stats.t.ppf(stats.norm.cdf(x[-1]), 3)),
}


def audit(repeats: int, draws: int) -> pd.DataFrame:
    rows = {}
    for name, problem in PROBLEMS.items():
        results = [problem.estimate(draws, np.random.default_rng(seed)) for seed in range(1, repeats + 1)]
        value, se = (np.array([float(result[part]) for result in results]) for part in ("value", "value_se"))
        z = (value - (truth := problem.truth())) / se
        rows[name] = {"truth": truth, "mean": value.mean(), "sd": value.std(ddof=1), "se": se.mean()}
        rows[name] |= {"mean z": z.mean(), "within 2": np.mean(abs(z) < 2), "within 3": np.mean(abs(z) < 3)}
    return pd.DataFrame(rows).T


def chemotherapy(path: str) -> None:
    draws = pd.read_csv(path)
    losses = -draws[["benefit_standard", "benefit_novel"]]
    print(f"EVPI {float(bd.decide_draws(losses).value_of_perfect_information):.4f} (voi: 368.6051)")
    for names, published in (
        (["p_side_effects_t2"], "262.1"),
        (["p_side_effects_t2", "logor_side_effects"], "324-334"),
    ):
        result = bd.value_of_information(losses, draws[names])
        print(f"EVPPI of {' and '.join(names)}: {float(result.value):.1f} ± {float(result.value_se):.1f} ({published})")


def speed() -> None:
    for name in ("product of 3 of 5", "signs of 2 of 5"):
        start = time.process_time()
        PROBLEMS[name].estimate(100_000, np.random.default_rng(0))
        print(f"100,000 draws, {name}: {time.process_time() - start:.1f} CPU seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--draws", type=int, default=4000)
    parser.add_argument("--chemo", help="the draws of voi's chemotherapy model, as CSV")
    options = parser.parse_args()
    if options.chemo:
        chemotherapy(options.chemo)
    table = audit(options.repeats, options.draws)
    print(table.round(4).to_string())
    speed()
    too_high = table["mean"] - table["truth"] > 3.5 * table["se"] / np.sqrt(options.repeats) + table["se"] / 4
    sys.exit(int((too_high | (table["within 3"] < 0.9)).any()))


if __name__ == "__main__":
    main()
