"""Two imperfect tests, and nobody's true state. Data and priors: Strongyloides (Joseph, Gyorkos and Coupal, 1995)."""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_decide as bd

RESULTS = pd.DataFrame([[1, 1], [1, 0], [0, 1], [0, 0]], columns=["stool", "serology"])
COUNTS = [38, 2, 87, 35]


def model(x, state):
    # Two tests cannot identify five numbers. These priors do, and also say which state is which.
    sensitivity = pm.Beta("sensitivity", [4.44, 21.96], [13.31, 5.49], dims="feature")
    specificity = pm.Beta("specificity", [71.25, 4.1], [3.75, 1.76], dims="feature")
    pm.Bernoulli("positive", pm.math.stack([1 - specificity, sensitivity])[state], observed=x)


def main():
    x = pd.DataFrame(np.repeat(RESULTS, COUNTS, axis=0), columns=RESULTS.columns)
    loss = bd.Loss.binary(positive="infected", negative="clear", miss=1.5)
    clf = bd.BayesClassifier(bd.PyMCModel(model, draws=1000, target_accept=0.9), random_state=0)
    clf.fit(x, None, states=["clear", "infected"])
    print(clf.class_prior_.interval(0.95))
    print(RESULTS.assign(decision=clf.decide(RESULTS, loss).decision))
    # With no labels there is nothing to check against: this is the model's own belief.
    return bd.risk(clf.predictive_trials(20_000), loss)


if __name__ == "__main__":
    print(main()[["risk", "risk_lower", "risk_upper", "baseline"]])
