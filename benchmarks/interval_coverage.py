"""How often 90% intervals on risk cover the true risk of the deployed rule."""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import bayes_decide as bd

ROWS, TRUTH_ROWS = 50, 20_000  # for each state
CLASS_PRIOR = {0: 0.5, 1: 0.5}
LOSS = bd.Loss.zero_one([0, 1])


def sample(truth, rows, rng):
    x = [rng.multivariate_normal(mean, covariance, rows) for mean, covariance in truth]
    return np.vstack(x), np.repeat([0, 1], rows)


def draw_state(prior, features, rng):
    covariance = stats.invwishart(prior.nu, prior.scale * np.eye(features)).rvs(random_state=rng)
    return rng.multivariate_normal(np.full(features, prior.mean), covariance / prior.kappa), covariance


def from_the_prior(features, rng):
    prior = bd.NormalInverseWishart(mean=0, kappa=features, nu=features + 11, scale=10)
    return bd.Gaussian(prior=prior), [draw_state(prior, features, rng) for _ in CLASS_PRIOR]


def fixed_truth(features, _):
    """Unit normals whose means are 2 apart: the Bayes error is 0.159."""
    return "gaussian", [(np.full(features, side / np.sqrt(features)), np.eye(features)) for side in (-1, 1)]


def repeat(setting, features, rng):
    model, truth = setting(features, rng)
    clf = bd.BayesClassifier(model, class_prior=CLASS_PRIOR, random_state=int(rng.integers(2**31)))
    clf.fit(*sample(truth, ROWS, rng))
    true_risk = 1 - clf.score(*sample(truth, TRUTH_ROWS, rng))
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always", bd.Notice)
        believed = bd.risk(clf.predictive_trials(), LOSS)
    np.testing.assert_allclose(believed.risk_draws.quantile([0.05, 0.95]), [believed.risk_lower, believed.risk_upper])
    figures = {"true_risk": true_risk, "warned": any("few rows" in str(notice.message) for notice in notices)}
    results = {"predictive": believed}
    if setting is fixed_truth:
        results["loo"] = bd.risk(clf.loo_trials(), LOSS)
    for name, result in results.items():
        lower, upper = result.risk_lower.item(), result.risk_upper.item()
        figures |= {name: result.risk.item(), f"{name}_covers": lower <= true_risk <= upper}
        figures[f"{name}_width"] = upper - lower
    return figures


def summary(setting, features, repeats):
    rng = np.random.default_rng(features)
    return pd.DataFrame([repeat(setting, features, rng) for _ in range(repeats)]).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    repeats = parser.parse_args().repeats
    print(f"A coverage of 0.9 has a standard error of {np.sqrt(0.09 / repeats):.3f}.")
    for setting, widths in ((from_the_prior, (2, 5)), (fixed_truth, (2, 5, 10))):
        table = pd.DataFrame({features: summary(setting, features, repeats) for features in widths}).T
        print(f"\n{setting.__name__}\n{table.rename_axis('features').round(3).to_string()}")
