"""What every family must satisfy, whether built in or a user's."""

import numpy as np
import pandas as pd
from samples import blobs, fit, with_gaps
from scipy import integrate, stats

X, Y = blobs((70, 50), features=2, seed=2)
NEW = blobs((8, 8), features=2, seed=2)[0] * 1.1


def check_family(family, *, sampled=False, invariant=True):
    clf = fit(family, X, Y)
    check_density(clf)
    check_batches(clf)
    tolerance = monte_carlo_tolerance(clf) if sampled else 1e-6
    check_order_and_labels(family, clf, tolerance)
    if invariant:
        check_units_and_columns(family, clf, tolerance)


def monte_carlo_tolerance(clf):
    """Five standard errors of the gap between two runs' probabilities, counting each draw as half."""
    log_odds_error = np.sqrt(2 * 2 * (1 / clf.effective_draws(NEW).values).sum(axis=1, keepdims=True))
    return 5 * log_odds_error * clf.predict_proba(NEW).prod(axis=1, keepdims=True) + 1e-6


def check_density(clf, points=241, tolerance=0.02):
    """It integrates to one, a gap is its marginal, and samples follow it."""
    axes = [column.mean() + column.std() * np.sinh(np.linspace(-4, 4, points)) for column in X.T]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    density = np.exp(clf.log_likelihood(grid).values).reshape(points, points, 2)
    for column, axis in enumerate(axes):
        marginal = integrate.trapezoid(density, axes[1 - column], axis=1 - column)
        np.testing.assert_allclose(integrate.trapezoid(marginal, axis, axis=0), 1, atol=tolerance)
        alone = np.where(np.arange(2) == column, axis[:, None], np.nan)
        np.testing.assert_allclose(np.exp(clf.log_likelihood(alone)), marginal, atol=3 * tolerance * marginal.max())
        cumulative = integrate.cumulative_trapezoid(marginal, axis, axis=0, initial=0)
        for state in (0, 1):
            drawn = clf.sample(3000, state=state)[:, column]
            gaps = [stats.kstest(np.interp(drawn, axis, cdf), "uniform").statistic for cdf in cumulative.T]
            assert gaps[state] < 0.04
            assert column or gaps[1 - state] > 0.04


def check_batches(clf):
    new = with_gaps(NEW, 0.2)
    together = clf.predict_proba(new)
    np.testing.assert_allclose(together.sum(axis=1), 1)
    np.testing.assert_allclose(np.vstack([clf.predict_proba(row[None]) for row in new]), together, atol=1e-9)
    np.testing.assert_allclose(clf.predict_proba(np.full((1, 2), np.nan))[0], clf.class_prior_, atol=1e-9)


def check_order_and_labels(family, clf, tolerance):
    order = np.random.default_rng(0).permutation(len(X))
    other = fit(family, X[order], np.array(["z", "a"])[Y[order]])
    np.testing.assert_array_less(abs(other.predict_proba(NEW)[:, ::-1] - clf.predict_proba(NEW)) / tolerance, 1)


def check_units_and_columns(family, clf, tolerance):
    def converted(x):
        return pd.DataFrame(x * [1e-3, 1e4] + [0, 1e9])[[1, 0]]

    other = fit(family, converted(X), Y)
    np.testing.assert_array_less(abs(other.predict_proba(converted(NEW)) - clf.predict_proba(NEW)) / tolerance, 1)
