"""Agreement with pROC, mclust and SciPy's multivariate t. Exits with 1 on a mismatch."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_decide as bd

FORMS = {"VVV": "full", "EEE": "shared", "VVI": "diagonal", "VII": "spherical"}
EXACT, EM = 1e-9, 1e-3


def gap(ours, theirs):
    return np.abs(np.subtract(ours, theirs)).max()


def roc_figures(curve):
    best = np.argmax(curve.hit_rate - curve.false_alarm_rate)
    return {
        "auc": curve.auc,
        "delong_variance": curve.auc_variance,
        "delong_ci95": curve.auc_interval(0.95, method="delong"),
        "pauc_specificity_80_100": curve.partial_auc(false_alarm_rate=(0, 0.2)),
        "pauc_specificity_80_100_mcclish": curve.partial_auc(false_alarm_rate=(0, 0.2), standardize=True),
        "pauc_specificity_90_100": curve.partial_auc(false_alarm_rate=(0, 0.1)),
        "pauc_sensitivity_80_100": curve.partial_auc(hit_rate=(0.8, 1)),
        "youden": [midpoints(curve)[best], 1 - curve.false_alarm_rate[best], curve.hit_rate[best]],
    }


def midpoints(curve):
    """pROC's thresholds, which lie halfway between distinct scores."""
    return (curve.threshold + np.append(curve.threshold[1:], -np.inf)) / 2


def proc(folder):
    table = pd.read_csv(folder / "data/asah.csv")
    stored = json.loads((folder / "reference/proc_asah.json").read_text())
    curves = {name: bd.roc_curve(table["class"], table[name], positive="Poor") for name in ("s100b", "wfns")}
    for name, curve in curves.items():
        theirs = stored[name] | {"youden": list(stored[name]["youden"].values())}
        for figure, value in roc_figures(curve).items():
            yield f"{name} {figure}", gap(value, theirs[figure])
    curve, paired = curves["s100b"], stored["paired_delong"]["s100b_vs_wfns"]
    test = curve.compare(curves["wfns"])
    variance = (test.difference / test.z).item() ** 2
    yield "paired z and p", gap([test.z, test.p_value], [paired["z"], paired["p_two_sided"]])
    yield "covariance", gap((curve.auc_variance + curves["wfns"].auc_variance - variance) / 2, paired["covariance"])
    points = pd.read_csv(folder / "reference/proc_asah_s100b_curve.csv")[::-1].to_numpy().T
    yield "curve", gap([1 - curve.false_alarm_rate, curve.hit_rate], points[1:])
    yield "thresholds", gap(midpoints(curve)[1:-1], points[0, 1:-1])


def mclust(folder):
    data = {
        "faithful": pd.read_csv(folder / "reference/input_faithful.csv"),
        "iris": pd.read_csv(folder / "data/iris.csv").drop(columns="class"),
    }
    for fit in json.loads((folder / "reference/mclust.json").read_text()):
        x, name = data[fit["data"]], f"{fit['data']} {fit['model']} {fit['components']}"
        family = bd.Mixture(fit["components"], covariance=FORMS[fit["model"]])
        density = bd.DensityEstimator(family, random_state=0).fit(x)
        gain = density.score_samples(x).sum() - fit["loglik"]
        if gain > EM:
            print(f"  {name}: a maximum {gain:.4f} higher than mclust's {fit['loglik']:.4f}")
        else:
            yield f"{name} log likelihood", abs(gain)
        # mclust's BIC has the opposite sign. Allowing for the gain leaves a check of the parameter count.
        yield f"{name} BIC penalty", gap(density.bic() + 2 * gain, -fit["bic"])


def exact_predictive(folder):
    for name, files in {"iris": ("iris", "iris"), "pima": ("pima_train", "pima_test")}.items():
        train, test = (pd.read_csv(folder / f"data/{file}.csv") for file in files)
        stored = pd.read_csv(folder / f"reference/exact_predictive_{name}.csv")
        for model, form in (("lda", "shared"), ("qda", "full")):
            clf = bd.BayesClassifier(bd.Gaussian(form, prior="flat"), class_prior="empirical")
            ours = clf.fit(train.drop(columns="class"), train["class"]).predict_log_proba(test.drop(columns="class"))
            theirs = stored[[f"{model}:{state}" for state in clf.classes_]].to_numpy()
            yield f"{name} {model} log probability", gap(ours, np.log(theirs))


def agrees(check, folder, tolerance):
    print(check.__name__)
    gaps = pd.Series(dict(check(folder)))
    print(f"  {len(gaps)} checks; the largest gap is {gaps.max():.1e} ({gaps.idxmax()}), and {tolerance:g} is allowed")
    for name, size in gaps[~(gaps <= tolerance)].items():
        print(f"  MISMATCH {name}: {size:.3g}")
    return (gaps <= tolerance).all()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of reference data")
    folder = parser.parse_args().folder
    passed = [agrees(check, folder, limit) for check, limit in ((proc, EXACT), (mclust, EM), (exact_predictive, EXACT))]
    sys.exit(0 if all(passed) else 1)
