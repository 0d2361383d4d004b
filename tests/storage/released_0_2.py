"""The user's code and rows behind the files that 0.2.0 wrote, and the outputs that each must go on giving."""

import numpy as np
import pandas as pd
import released

import bayes_decide as bd

FOLDER = released.FILES / "0.2.0"
ROWS = released.ROWS.fillna({"u": 1.0, "v": 0.5, "kind": "p"})
_STEP = np.arange(40)
PAST = pd.DataFrame({"u": np.sin(_STEP) + _STEP % 2, "v": np.cos(3 * _STEP), "y": np.where(_STEP % 2, "ill", "well")})


def marker(x, state, given):
    import pymc as pm

    center = pm.Normal("level", 0, 3, dims="state")[state] + pm.Normal("effect", 0, 1, dims="kind")[given["kind"]]
    pm.Normal("rows", center, 1, observed=x["u"])


def pretest(given):
    import pymc as pm

    p = pm.math.sigmoid(pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * given["v"])
    pm.Deterministic("class_prior", pm.math.stack([p, 1 - p], axis=1), dims=("obs", "state"))


def ordered(x, state):
    import pymc as pm

    pm.Normal("rows", pm.Normal("center", [2, 0], 0.3, dims="state")[state], 1, observed=x["u"])


def logistic():
    import pymc as pm

    with pm.Model() as model:
        p = pm.Deterministic("p", pm.math.sigmoid(pm.Normal("a") + pm.Normal("b") * pm.Data("u", PAST.u.to_numpy())))
        pm.Bernoulli("y", p, observed=(PAST.y == "ill").to_numpy(int))
    return model


def formula():
    import bambi as bmb

    return bmb.Model("y['ill'] ~ u + v", PAST, family="bernoulli")


def scikit():
    from sklearn.naive_bayes import GaussianNB

    return GaussianNB()


CODE = {
    "given": lambda: {"model": marker, "class_prior": pretest},
    "latent": lambda: {"model": ordered},
    "from_pymc": lambda: {"model": logistic()},
    "from_bambi": lambda: {"model": formula()},
    "scikit_learn": lambda: {"model": scikit()},
}
COMPILED = ("given", "latent", "from_pymc", "from_bambi")


def outputs(name):
    loaded = bd.load(FOLDER / f"{name}.nc", **CODE.get(name, dict)())
    if isinstance(loaded, bd.Trials):
        return {"risk": bd.risk(loaded, released.LOSS, by="kind").risk.values.tolist()}
    return released.outputs(loaded, ROWS if name in CODE else released.ROWS)
