"""Kernel densities and nearest neighbors against SciPy and scikit-learn. Every time is a fit and its queries."""

import argparse

import numpy as np
from scipy.stats import gaussian_kde
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from timing import clock, peak_megabytes, race

import bayes_decide as bd

ROWS, QUERIES, K = 20_000, 5_000, 15


def report(name, ours, theirs, agreement):
    print(f"  {name}: {ours:.3f} s against {theirs:.3f} s, {theirs / ours:.2f} times as fast; {agreement}")


def kernel_density(x, new):
    bandwidth = len(x) ** (-1 / (x.shape[1] + 4))  # Scott's, for columns of unit spread

    def ours(**options):
        return bd.DensityEstimator(bd.KernelDensity(**options)).fit(x).score_samples(new)

    *times, answer, other = race(
        lambda: ours(bandwidth="scott", whiten=True), lambda: gaussian_kde(x.T).logpdf(new.T), 2
    )
    report("kernel density, SciPy's logpdf", *times, f"largest gap {np.abs(answer - other).max():.1e} nats")
    np.testing.assert_allclose(answer, other, rtol=0, atol=1e-9)

    *times, answer, other = race(lambda: ours(bandwidth="scott", whiten=True), lambda: gaussian_kde(x.T).pdf(new.T), 7)
    report("kernel density, SciPy's pdf", *times, f"largest gap {np.abs(answer - np.log(other)).max():.1e} nats")

    start = clock()
    other = KernelDensity(bandwidth=bandwidth).fit(x).score_samples(new)
    theirs = clock() - start
    best, _, answer, _ = race(lambda: ours(bandwidth=bandwidth), lambda: None, 3)
    report("kernel density, scikit-learn", best, theirs, f"largest gap {np.abs(answer - other).max():.1e} nats")
    print(f"  kernel density, peak memory: {peak_megabytes(lambda: ours(bandwidth=bandwidth)):.0f} MB")


def neighbors(x, y, new):
    def ours():
        clf = bd.BayesClassifier(bd.NearestNeighbors(K, scale=False), class_prior="empirical")
        return clf.fit(x, y).predict(new)

    for jobs in (1, -1):
        peer = KNeighborsClassifier(K, n_jobs=jobs)
        *times, answer, other = race(ours, lambda peer=peer: peer.fit(x, y).predict(new), 3)
        report(f"neighbors, scikit-learn with n_jobs={jobs}", *times, f"{(answer != other).sum()} decisions differ")
        np.testing.assert_array_equal(answer, other)
    print(f"  neighbors, peak memory: {peak_megabytes(ours):.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, nargs="+", default=[2, 6, 10])
    counts = parser.parse_args().features
    print(f"All pairs would take {8 * ROWS * QUERIES / 1e6:.0f} MB.")
    for features in counts:
        rng = np.random.default_rng(0)
        x, new = rng.standard_normal((ROWS, features)), rng.standard_normal((QUERIES, features))
        print(f"{features} features")
        kernel_density(x, new)
        neighbors(x, (x[:, 0] + rng.standard_normal(ROWS) > 0).astype(int), new)
