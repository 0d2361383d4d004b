"""Time the approximations against NUTS on many rows, and compare their probabilities."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
import pymc as pm

import bayes_decide as bd
from bayes_decide.models.inference import program


def _observe(x, state, given, site):
    center = pm.Normal("level", 5, 2, dims="state")[state] + pm.Normal("slope", 0, 0.05) * (given["age"] - 40)
    pm.Normal("value", center + site[given["site"]], pm.HalfNormal("spread", 1), observed=x["glucose"])


def centered(x, state, given):
    _observe(x, state, given, pm.Normal("site_offset", 0, pm.HalfNormal("between", 0.5), dims="site"))


def non_centered(x, state, given):
    _observe(x, state, given, pm.Normal("site_offset", dims="site") * pm.HalfNormal("between", 0.5))


def correlated(x):
    root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.HalfNormal.dist(20))
    pm.MvStudentT("rows", nu=pm.Gamma("nu", 2, 0.1), mu=pm.Normal("mu", 0, 100, dims="feature"), chol=root, observed=x)


def timed_fit(model: bd.PyMCModel, X: pd.DataFrame, y: np.ndarray) -> tuple[bd.BayesClassifier, float, float]:
    """With the seconds of the whole fit, and of the part that draws from the posterior."""
    drawing, draw = [], program.sample_model

    def timed(*arguments):
        start, trace = time.perf_counter(), draw(*arguments)
        drawing.append(time.perf_counter() - start)
        return trace

    program.sample_model, start = timed, time.perf_counter()
    try:
        clf = bd.BayesClassifier(model, random_state=0).fit(X, y, groups=False)
    finally:
        program.sample_model = draw
    return clf, time.perf_counter() - start, sum(drawing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    rows, rng = parser.parse_args().rows, np.random.default_rng(0)
    age, site, ill = rng.uniform(20, 70, rows), rng.integers(8, size=rows), rng.random(rows) < 0.4
    glucose = rng.normal(5 + ill + rng.normal(0, 0.4, 8)[site] + 0.01 * age, 0.6)
    patients = pd.DataFrame({"glucose": glucose, "age": age, "site": pd.Categorical(site)})
    readings = pd.DataFrame(rng.normal(size=(rows, 2)) / np.sqrt(rng.gamma(3, 1 / 3, (rows, 1))) + ill[:, None])
    readings = readings @ [[1, 20], [0, 10]] + [5, 100]
    warnings.simplefilter("ignore", bd.Notice)
    lines = []
    for function, X in ((centered, patients), (non_centered, patients), (correlated, readings)):
        options = {"given": ["age", "site"] if X is patients else None, "progress_bar": False}
        timed_fit(bd.PyMCModel(function, method="laplace", **options), X, ill)  # so that no method pays for compiling
        for method in ("nuts", "laplace", "advi", "pathfinder"):
            clf, whole, drawing = timed_fit(bd.PyMCModel(function, method=method, **options), X, ill)
            probability = clf.predict_proba(X[:2000])
            if method == "nuts":
                exact, sampling = probability, drawing
            figures = (
                whole,
                drawing,
                whole / sampling,
                np.abs(probability - exact).max(),
                clf.posterior_["posterior"].method,
            )
            lines.append((function.__name__, method, *figures))
    columns = ["model", "method", "fit (s)", "drawing (s)", "fit / NUTS's sampling", "largest difference", "result"]
    print(pd.DataFrame(lines, columns=columns).round(4).to_string(index=False))


if __name__ == "__main__":
    main()
