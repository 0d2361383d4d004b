"""Many correlated features through a few factors. Data: wine (Forina et al.; Aeberhard)."""

import pymc as pm
import pytensor.tensor as pt
from sklearn.datasets import load_wine

import bayes_decide as bd

FACTORS = 2


def model(x):
    # The factors are integrated out, as a latent value for each row would not exist for new rows.
    center = pm.Normal("center", 0, 2, dims="feature")
    loadings = pm.Normal("loadings", 0, 0.4, shape=(x.shape[1], FACTORS))
    noise = pm.LogNormal("noise", -0.7, 0.5, dims="feature")
    pm.MvNormal("rows", center, cov=loadings @ loadings.T + pt.diag(noise**2), observed=x)


def main():
    x, y = load_wine(return_X_y=True, as_frame=True)
    # Rotating the loadings changes no density, so convergence is judged on densities.
    family = bd.PyMCModel(model, standardize=True, judge_densities=True)
    clf = bd.BayesClassifier(family, random_state=0).fit(x[::2], y[::2])
    print(clf.diagnostics())
    return bd.risk(clf.trials(x[1::2], y[1::2]), bd.Loss.zero_one(clf.classes_))


if __name__ == "__main__":
    print(main()[["risk", "risk_lower", "risk_upper", "baseline"]])
