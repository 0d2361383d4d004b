"""Positive, skewed measurements, one regressed on another. Data: Wisconsin breast cancer (Wolberg et al., 1995)."""

import pymc as pm
from sklearn.datasets import load_breast_cancer

import bayes_decide as bd


def model(x):
    # Observe the columns themselves under a skewed law. Observing log(x) would drop the Jacobian, and is refused.
    area, texture = x[:, 0], x[:, 1]
    pm.LogNormal("area", pm.Normal("log_area", 6.5, 2), pm.HalfNormal("area_spread", 1), observed=area)
    trend = pm.Normal("log_texture", 3, 1) + pm.Normal("slope", 0, 1) * pm.math.log(area / 800)
    pm.LogNormal("texture", trend, pm.HalfNormal("texture_spread", 1), observed=texture)


def main():
    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    loss = bd.Loss.binary(positive="malignant", negative="benign", miss=10, false_alarm=1)
    clf = bd.BayesClassifier(model, random_state=0)
    clf.fit(x[["worst area", "worst texture"]], y.map({0: "malignant", 1: "benign"}))
    print(clf.diagnostics())
    return bd.risk(clf.loo_trials(), loss)


if __name__ == "__main__":
    print(main()[["risk", "risk_lower", "risk_upper", "baseline"]])
