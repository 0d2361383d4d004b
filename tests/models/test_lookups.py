"""Columns of codes, by which a model picks its parameters."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from samples import QUICK

import bayes_decide as bd

SITE = np.arange(200) % 20
X = pd.DataFrame({"site": SITE, "size": np.random.default_rng(0).normal(SITE, 0.1)})


def picking(pick):
    def model(x):
        pm.Normal("site", 10, 10, observed=x[:, 0])
        pm.Normal("size", pick(pm.Normal("center", 0, 20, shape=20), x[:, 0]), 1, observed=x[:, 1])

    return model


def inside_logp(x):
    pm.Normal("site", 10, 10, observed=x[:, 0])
    center, site = pm.Normal("center", 0, 20, shape=20), x[:, 0]

    def logp(value, center, site):
        return pm.logp(pm.Normal.dist(center.ravel()[site.astype(int)]), value)

    pm.CustomDist("size", center, site, logp=logp, signature="(k),()->()", observed=x[:, 1])


PICKS = {
    "cast": picking(lambda center, site: center[site.astype("int64")]),
    "take": picking(lambda center, site: pt.take(center, pt.cast(site, "int32"))),
    "rounded": picking(lambda center, site: center[pt.round(site).astype(int)]),
    "logp": inside_logp,
}
GUARDED = {
    "clipped": picking(lambda center, site: center[pt.clip(site, 0, 19).astype(int)]),
    "one-hot": picking(lambda center, site: pt.eq(site[:, None], np.arange(20)) @ center),
}


def with_site(code):
    return X.assign(site=np.where(X.index == 101, code, X.site))


@pytest.mark.parametrize("pick", PICKS)
def test_bad_codes_in_training_are_refused(pick):
    assert bd.check_model(PICKS[pick], X).regressed_on["size"] == ["site"]
    with pytest.raises(bd.ModelError, match="column 'site', which gives the index -1.*Number the codes from 0"):
        bd.check_model(PICKS[pick], with_site(-1))
    with pytest.raises(bd.ModelError, match="column 'site'.*index 20 is out of bounds"):
        bd.check_model(PICKS[pick], with_site(20))


def test_a_fraction_is_no_code_unless_the_model_bins_it():
    with pytest.raises(bd.ModelError, match="column 'site', which holds 2.5.*pt.floor"):
        bd.check_model(PICKS["cast"], with_site(2.5))
    bd.check_model(picking(lambda center, site: center[pt.floor(site).astype(int)]), with_site(2.5))


def test_a_cast_of_all_columns_makes_codes_of_only_the_one_that_is_used():
    def by_site(x):
        pm.Normal("site", 10, 10, observed=x[:, 0])
        pm.Normal("size", pm.Normal("center", 0, 20, shape=20)[x.astype(int)[:, 0]], 1, observed=x[:, 1])

    bd.check_model(by_site, X)
    with pytest.raises(bd.ModelError, match="column 'site', which holds 2.5"):
        bd.check_model(by_site, with_site(2.5))


@pytest.mark.parametrize("pick", PICKS | GUARDED)
def test_codes_are_not_standardized(pick):
    with pytest.raises(bd.ModelError, match="column 'site' as codes, but standardize=True.*Turn it off"):
        bd.check_model(bd.PyMCModel((PICKS | GUARDED)[pick], standardize=True), X)


@pytest.mark.parametrize(
    "pick",
    [
        lambda center, site: center[(site > 0).astype(int)],
        lambda center, site: center[pt.arange(site.shape[0]) * 0 - 1],
    ],
    ids=["threshold", "shape"],
)
def test_other_indices_are_no_codes(pick):
    bd.check_model(bd.PyMCModel(picking(pick), standardize=True), X)


@pytest.mark.nuts
def test_bad_codes_in_new_rows_are_refused_by_every_call():
    def by_site(x, t):
        pm.Normal("t", pm.Normal("center", 0, 20, shape=20)[x[:, 0].astype(int)], 0.1, observed=t)

    regressor = bd.BayesRegressor(bd.PyMCModel(by_site, **QUICK), random_state=0).fit(X[["site"]], X["size"])
    np.testing.assert_allclose(regressor.predict(X[["site"]][:20]), X.groupby("site")["size"].mean(), atol=0.01)
    for code in (-1, 2.5, 20):
        for call in (regressor.predict, regressor.interval, lambda x: regressor.log_likelihood(x, [19])):
            with pytest.raises(bd.ModelError, match="column 'site'"):
                call(pd.DataFrame({"site": [code]}))
