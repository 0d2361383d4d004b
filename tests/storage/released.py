"""The user's code that the released files were fitted with, and the outputs that each file must go on giving."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_decide as bd

FILES = Path(__file__).parent.parent / "files"
ROWS = pd.DataFrame(
    {
        "u": [0.4, 1.3, 2.9, np.nan, 0.8],
        "v": [0.35, 0.6, np.nan, 0.2, 0.9],
        "kind": ["p", "q", "q", "p", None],
        "n": [0.0, 3, 1, 2, 1],
    }
)
PROBABILITY = pd.DataFrame({"ill": [0.02, 0.2, 0.45, 0.7, 0.97], "well": [0.98, 0.8, 0.55, 0.3, 0.03]})
LOSS = bd.Loss.by_action({"ill": {"ill": 0, "well": 1}, "well": {"ill": 4, "well": 0}})


def separate(x):
    import pymc as pm

    pm.Normal("rows", pm.Normal("center", 0, 5, dims="feature"), 2, observed=x)


def joint(x, state):
    import pymc as pm

    pm.Normal("rows", pm.Normal("center", 0, 5, dims=("state", "feature"))[state], 2, observed=x)


def line(x, t):
    import pymc as pm

    pm.Normal("t", pm.Normal("slope", 0, 2) * x[:, 0], 1, observed=t)


def laplace(distance):
    return np.exp(-np.abs(distance)) / 2


CODE = {"pymc": separate, "pymc_joint": joint, "pymc_regressor": line, "own_kernel": laplace, "transforms": np.arcsinh}


def outputs(loaded, rows=ROWS):
    """Each figure as nested lists. One that the model cannot give is None."""
    if isinstance(loaded, bd.Rule):
        calls = _rule_calls(loaded)
    else:
        x = (
            rows[list(loaded.feature_names_in_)]
            if hasattr(loaded, "feature_names_in_")
            else rows[["u"]].dropna().values
        )
        calls = {bd.BayesClassifier: _classifier_calls, bd.DensityEstimator: _density_calls}.get(
            type(loaded), _regressor_calls
        )(loaded, x)
    return {name: _attempt(call) for name, call in calls.items()}


def recorded():
    return json.loads((FILES / "format-1" / "outputs.json").read_text())


def _attempt(call):
    try:
        return np.asarray(call(), dtype=float).tolist()
    except ValueError:
        return None


def _rule_calls(rule):
    def decided():
        shares = {"ill": 0.4, "well": 0.6}
        return bd.decide(PROBABILITY, LOSS, rule=rule, assumed_prior=shares, data=ROWS.fillna({"kind": "p"}))

    return {
        "acts": lambda: decided().decision == "ill",
        "chances": lambda: decided().get("action_probability", np.zeros(0)),
    }


def _classifier_calls(clf, x):
    return {
        "log_likelihood": lambda: clf.log_likelihood(x),
        "probability": lambda: clf.predict_proba(x),
        "expected_loss": lambda: clf.decide(x).expected_loss,
        "upper": lambda: clf.decide(x, interval=0.9).expected_loss_upper,
        "left_out": lambda: clf.loo_trials().probability,
        "evidence": clf.log_evidence,
    }


def _density_calls(density, x):
    return {"log_density": lambda: density.score_samples(x), "loo": lambda: density.loo().elpd}


def _regressor_calls(regressor, x):
    return {
        "log_likelihood": lambda: regressor.log_likelihood(x, np.full(len(x), 0.5)),
        "error": regressor.rms_error,
        "left_out": regressor.loo_rms_error,
        "evidence": regressor.log_evidence,
    }


def effect_of_action(x, action, outcome):
    import pymc as pm

    pm.Bernoulli("event", logit_p=pm.Normal("effect", 0, 2, dims="action")[action] * x[:, 0], observed=outcome)
