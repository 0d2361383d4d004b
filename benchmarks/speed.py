"""The Gaussian family, ROC and EM beside scikit-learn, in one process: uv run python benchmarks/speed.py"""

import argparse
import warnings

import numpy as np
from sklearn import metrics
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from timing import peak_megabytes, race, seconds

import bayes_decide as bd

ROWS, FEATURES, STATES = 1_000_000, 20, 5
rng = np.random.default_rng(0)


def rows(count, states=STATES):
    y = rng.integers(states, size=count)
    mixing = np.eye(FEATURES) + 0.1 * np.random.default_rng(1).standard_normal((FEATURES, FEATURES))
    return rng.standard_normal((count, FEATURES)) @ mixing * (1 + y[:, None] / 20) + np.eye(states, FEATURES)[y], y


def product_rate():
    """Multiply-adds a second in a large matrix product: the arithmetic limit of this machine."""
    square = rng.random((2000, 2000))
    return 2000**3 / min(seconds(lambda: square @ square) for _ in range(5))


def read_rate(x):
    """Bytes a second in a matrix-vector product: the limit of memory."""
    return x.nbytes / min(seconds(lambda: x @ x[0]) for _ in range(9))


def report(name, target, ours, theirs, agree, limit=None, repeats=5):
    """`limit` is the least time that the work's arithmetic or its memory traffic allows."""
    mine, other, a, b = race(ours, theirs, repeats)
    if not agree(a, b):
        raise SystemExit(f"{name}: the answers differ")
    share = f"{limit / mine:.0%}" if limit else ""
    memory = f"{peak_megabytes(ours):.0f} / {peak_megabytes(theirs) if other < 3 else float('nan'):.0f}"
    print(f"| {name} | {1000 * mine:.4g} | {other / mine:.1f} | {target} | {share} | {memory} |", flush=True)


def close(a, b):
    return np.abs(a - b).max() < 0.01  # a Student-t on this many rows is nearly the plug-in normal


def classifiers(x, y, limit):
    solvers = [LinearDiscriminantAnalysis(solver=solver) for solver in ("svd", "lsqr", "eigen")]
    triangle = FEATURES * (FEATURES + 1) / 2
    peers = {
        "gaussian": (QuadraticDiscriminantAnalysis(), (10, 8), (triangle, STATES * triangle)),
        "lda": (min(solvers, key=lambda lda: seconds(lambda: lda.fit(x, y))), (4, 2.5), (triangle, triangle + 100)),
        "naive_bayes": (GaussianNB(), (3, 7), (2 * FEATURES, 2 * STATES * FEATURES)),
    }
    for name, (peer, targets, work) in peers.items():
        clf = bd.BayesClassifier(name)
        report(
            f"{name} fit",
            targets[0],
            lambda clf=clf: clf.fit(x, y),
            lambda peer=peer: peer.fit(x, y),
            lambda a, b: close(a.predict_proba(x[:1000]), b.predict_proba(x[:1000])),
            limit(ROWS * work[0], 2 * x.nbytes),
            repeats=9,
        )
        pair = (lambda model=model: model.predict_proba(x) for model in (clf, peer))
        report(f"{name} predict_proba", targets[1], *pair, close, limit(ROWS * work[1], 1.25 * x.nbytes), 9)


def roc(limit):
    truth = rng.integers(2, size=10 * ROWS)
    score = rng.standard_normal(len(truth)) + truth
    report(
        "roc_curve with AUC",
        10,
        lambda: bd.roc_curve(truth, score),
        lambda: metrics.roc_curve(truth, score),
        lambda ours, theirs: abs(ours.auc - metrics.auc(*theirs[:2])) < 1e-9,
        limit(0, 5 * score.nbytes),
        repeats=3,
    )


def small_jobs(x, y):
    few, labels = x[:2000], y[:2000]
    plugin = bd.BayesClassifier(bd.Gaussian(prior="flat", inference="plugin"), class_prior="empirical")

    def refits():
        rests = (np.arange(2000) != row for row in range(2000))
        return np.vstack([QuadraticDiscriminantAnalysis().fit(few[r], labels[r]).predict_proba(few[~r]) for r in rests])

    def left_out():
        return plugin.fit(few, labels).loo_trials().probability.values

    report("leave-one-out, with the fit", 1000, left_out, refits, close, repeats=1)
    fitted = [clone(plugin).fit(few, labels) for _ in range(9)]  # a fit remembers its scores, so each is used once
    alone = min(seconds(clf.loo_trials) for clf in fitted)
    print(f"| leave-one-out, given the fit | {1000 * alone:.3g} | {seconds(refits) / alone:.0f} | 1000 | | |")
    pair = (bd.BayesClassifier("gaussian").fit(x, y), QuadraticDiscriminantAnalysis().fit(x, y))
    calls = (lambda model=model: np.array([model.predict_proba(x[:1]) for _ in range(200)]) for model in pair)
    report("one row, 200 calls", 1, *calls, close)


def mixture(limit):
    x, y = rows(ROWS // 10)
    x += 5 * np.eye(STATES, FEATURES)[y]
    ours = bd.DensityEstimator(bd.Mixture(STATES, restarts=1, max_rounds=50, tolerance=0))
    theirs = GaussianMixture(STATES, max_iter=50, tol=0, random_state=0)
    work = limit(50 * x.size * STATES * (FEATURES + 1), 50 * x.nbytes)
    fits = (lambda model=model: model.fit(x) for model in (ours, theirs))
    report("mixture, 50 rounds of EM", 2, *fits, lambda a, b: abs(a.score(x) - b.score(x)) < 1e-3, work, repeats=2)


def scaling(x, y):
    clf, holes = bd.BayesClassifier("gaussian").fit(x, y), np.where(rng.random(x.shape) < 0.1, np.nan, x)
    gaps, whole, _, _ = race(lambda: clf.predict_proba(holes), lambda: clf.predict_proba(x))
    print(f"\n10% of cells missing: {gaps / whole:.1f} times the time of complete rows (at most 8)")
    many, labels = np.tile(x, (10, 1)), np.tile(y, 10)
    for name, work in (("fit", clf.fit), ("predict_proba", lambda x, _: clf.predict_proba(x))):
        large, small, _, _ = race(lambda work=work: work(many, labels), lambda work=work: work(x, y), 3)
        print(f"ten times the rows, {name}: {large / small:.1f} times the time (at most 12)")
    extra = peak_megabytes(lambda: clf.predict_proba(many)) - len(many) * STATES * 8 / 1e6
    print(f"memory beyond input and output, predict_proba of {len(many):,} rows: {extra:.0f} MB")


def main(only_classifiers):
    warnings.simplefilter("ignore")
    x, y = rows(ROWS)
    products, reads = product_rate(), read_rate(x)
    print(f"Limits: {products / 1e9:.0f} billion multiply-adds and {reads / 1e9:.0f} GB a second\n")

    def limit(multiply_adds, traffic):
        return max(multiply_adds / products, traffic / reads)

    print(
        "| Work | Ours, ms | Times as fast | Target | Share of limit | Peak MB, ours / theirs "
        "|\n|---|---|---|---|---|---|"
    )
    classifiers(x, y, limit)
    if only_classifiers:
        return
    roc(limit)
    small_jobs(x, y)
    mixture(limit)
    scaling(x, y)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classifiers", action="store_true", help="only the Gaussian, LDA and naive Bayes")
    main(parser.parse_args().classifiers)
