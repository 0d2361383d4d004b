"""Models that a user brings to the audit, and the worlds that each is written for."""

import functools

import numpy as np
from claims import Presampled
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from worlds import Sample

import bayes_decide as bd

_SAMPLER = {"chains": 2, "draws": 500, "tune": 400, "progress_bar": False}


def by_age_and_site(x, state, given):
    import pymc as pm

    site = pm.Normal("site_effect", 0, pm.HalfNormal("between", 1), dims="site")
    center = pm.Normal("level", 0, 2, dims="state")[state] + pm.Normal("slope") * given["age"] + site[given["site"]]
    pm.Normal("marker", center, pm.HalfNormal("spread", 2), observed=x["x0"])


def higher_when_ill(x, state):
    """Independent normal columns. The states are told apart only by the first column's being higher in the second."""
    import pymc as pm

    rises = pm.math.concatenate([pm.HalfNormal("first_rise", 2, shape=1), pm.Normal("other_rises", 0, 1, shape=2)])
    center = pm.Normal("middle", 0, 1, dims="feature") + (state[:, None] - 0.5) * rises
    pm.Normal("rows", center, pm.HalfNormal("spread", 2, dims="feature"), observed=x)


@functools.cache
def _logistic_regression(rows: int, columns: int) -> tuple:
    """The model and its sampler, which is compiled once for all the runs."""
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        log_odds = pm.Normal("a", 0, 2) + pm.Data("X", np.zeros((rows, columns))) @ pm.Normal("b", 0, 2, shape=columns)
        pm.Bernoulli("ill", logit_p=log_odds, observed=pm.Data("y", np.zeros(rows, dtype=np.int32)))
    return model, nutpie.compile_pymc_model(model)


def _adopt_logistic_regression(rows: Sample, loss: bd.Loss, seed: int) -> bd.BayesClassifier:
    import nutpie
    import pymc as pm

    model, sampler = _logistic_regression(*rows.codes.shape)
    pm.set_data(data := {"X": rows.codes, "y": rows.state.astype(np.int32)}, model=model)
    trace = nutpie.sample(sampler.with_data(**data), seed=seed, **_SAMPLER)
    return bd.BayesClassifier.from_pymc(model, trace, inputs={"X": list(rows.x)}, loss=loss, random_state=seed)


_ONE_HOT = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")), remainder="passthrough"
)
OWN_MODELS = {
    "given": bd.PyMCModel(by_age_and_site, given=["age", "site"], **_SAMPLER),
    **{
        method: bd.PyMCModel(by_age_and_site, given=["age", "site"], method=method)
        for method in ("laplace", "advi", "pathfinder")
    },
    "latent": bd.PyMCModel(higher_when_ill, **_SAMPLER),
    "from_pymc": Presampled(_adopt_logistic_regression),
    "forest": make_pipeline(_ONE_HOT, RandomForestClassifier(30, min_samples_leaf=5)),
}
CELLS = [
    ("known sites", "given"),
    *((world, method) for world in ("known sites", "large sites") for method in ("laplace", "advi", "pathfinder")),
    ("sites with gaps", "given"),
    ("new sites", "given"),
    ("unlabeled", "latent"),
    ("no labels", "latent"),
    ("clean", "from_pymc"),
    ("random gaps", "forest"),
    ("all at once", "forest"),
]
OWN_CLAIMS = ["risk", "log loss", "risk interval", "row interval", "threshold interval"]
