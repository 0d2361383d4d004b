"""Likelihoods that are not plain densities: censored, with a hurdle, flat, or lacking their constant."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from notices import allow_high_pareto_k
from samples import QUICK, fit
from scipy import stats

import bayes_decide as bd

Y = np.arange(60) % 2
RNG = np.random.default_rng(0)
X = pd.DataFrame({"level": RNG.normal(2 + Y, 0.7).clip(1, 4)})


def center():
    return pm.Normal("center", 2, 3)


def positive(name="scale"):
    return pm.LogNormal(name, 0, 1)


def censored(lower=1, upper=4, base=lambda: pm.Normal.dist(center(), 0.7)):
    return lambda x: pm.Censored("rows", base(), lower, upper, observed=x)


def custom(logp, **options):
    return lambda x: pm.CustomDist("rows", center(), positive(), logp=logp, observed=x, **options)


def normal(x):
    pm.Normal("rows", center(), 0.7, observed=x)


def tobit(value, mu, sigma):
    base = pm.Normal.dist(mu, sigma)
    inside = pt.switch(value >= 4, pt.log1mexp(pm.logcdf(base, 4)), pm.logp(base, value))
    return pt.switch(value <= 1, pm.logcdf(base, 1), inside)


def clipped(x):
    pm.CustomDist("rows", center(), dist=lambda mu, size: pt.clip(pm.Normal.dist(mu, size=size), 1, 4), observed=x)


def hurdle(x):
    pm.HurdleLogNormal("rows", pm.Beta("psi", 1, 1), center(), 1, observed=x)


def flat(x):
    center()
    pm.Flat("rows", observed=x)


def limit_by_state(x, state):
    pm.Censored("rows", pm.Normal.dist(center()), None, pt.as_tensor([4.0, 5.0])[state], observed=x[:, 0])


UNLIKE = {
    "censored": ({0: censored(), 1: normal}, "mass at 1 and 4 in state 0 and a density throughout in state 1"),
    "limits": ({0: censored(), 1: censored(upper=None)}, "mass at 1 in state 1"),
    "by hand": ({0: normal, 1: custom(tobit)}, "mass at 1 and 4 in state 1"),
    "clipped": ({0: normal, 1: clipped}, "mass at 1 and 4 in state 1"),
    "hurdle": ({0: hurdle, 1: normal}, "mass at 0 in state 0"),
    "flat": ({0: normal, 1: flat}, "flat likelihood in state 1"),
    "joint": (limit_by_state, "mass at 4 in state 0 and a probability mass at 5"),
    "standardized": (bd.PyMCModel(censored(-9, 4), standardize=True), "standardize=True moves"),
}


@pytest.mark.parametrize("case", UNLIKE)
def test_a_mass_is_not_compared_with_a_density(case):
    model, message = UNLIKE[case]
    with pytest.raises(bd.ModelError, match=f"Column 'level' has.*{message}"):
        bd.check_model(model, X, Y)


ALIKE = {
    "censored": (censored(), censored(base=lambda: pm.Gamma.dist(2, positive()))),
    "by hand": (censored(), custom(tobit)),
    "clipped": (censored(), clipped),
    "nothing below": (censored(0, 4, lambda: pm.LogNormal.dist(center())), censored(None, 4)),
    "truncated": (normal, lambda x: pm.Truncated("rows", pm.Laplace.dist(center(), 1), 1, 4, observed=x)),
    "mixture": (normal, lambda x: pm.NormalMixture("rows", [0.5, 0.5], pm.Normal("m", shape=2), 1, observed=x[:, 0])),
    "narrow": (normal, custom(lambda v, mu, s: pm.logp(pm.Cauchy.dist(1e4 + mu, 1e-3 * s), v))),
    "pole": (normal, custom(lambda v, mu, s: pm.logp(pm.Gamma.dist(s / 5, 1), v))),
    "bounded": (normal, custom(lambda v, mu, s: pm.logp(pm.Uniform.dist(0, 4 + s), v))),
    "support unsaid": (normal, custom(lambda v, mu, s: -pt.log(s) - v / s)),
}


@pytest.mark.parametrize("case", ALIKE)
def test_likelihoods_of_one_kind_pass(case):
    bd.check_model(dict(enumerate(ALIKE[case])), X, Y)


UNNORMALIZED = {
    "no constant": custom(lambda v, mu, s: -0.5 * ((v - mu) / s) ** 2 - pt.log(s)),
    "no scale": custom(lambda v, mu, s: -abs(v - mu) / s - np.log(2)),
    "constant": custom(lambda v, mu, s: 0 * v),
    "tempered": custom(lambda v, mu, s: 3 * pm.logp(pm.Normal.dist(mu, s), v)),
    "no factorial": custom(lambda v, mu, s: v * pt.log(s) - s, dtype="int64"),
}


@pytest.mark.parametrize("case", UNNORMALIZED)
def test_a_custom_density_without_its_constant_gives_a_notice(case):
    with pytest.warns(bd.Notice, match="column 'level' does not integrate to one.*normalizing constant"):
        bd.check_model(UNNORMALIZED[case], X.round())


def test_a_custom_mass_function_passes():
    bd.check_model(custom(lambda v, mu, s: v * pt.log(s) - s - pt.gammaln(v + 1), dtype="int64"), X.round())


@pytest.mark.nuts
@allow_high_pareto_k
def test_joint_criteria_are_withheld_where_they_would_not_compare():
    def with_flat(x):
        pm.Normal("rows", center(), 0.7, observed=x[:, 0])
        pm.Flat("other", observed=x[:, 1])

    x = X.assign(noise=RNG.normal(0, 1e5, len(X)))
    with pytest.warns(bd.Notice, match="column 'noise' does not integrate to one"):
        clf = fit(bd.PyMCModel(with_flat, **QUICK), x, Y)
    laws = stats.norm(X.level.groupby(Y).mean(), 0.7 * np.sqrt(1 + 1 / 30))
    np.testing.assert_allclose(np.exp(clf.log_likelihood(x)), laws.pdf(X.values), atol=0.02)
    table = bd.compare({"flat": clf, "lda": fit("lda", x, Y)})
    assert table.loc["flat", ["loo_joint", "bic", "aic"]].isna().all()
    assert table.loo.notna().all()
    assert "'noise' does not integrate to one" in table.note["flat"]

    table = bd.compare({"censored": fit(bd.PyMCModel(censored(), **QUICK), X, Y), "lda": fit("lda", X, Y)}, include=())
    assert table.loo_joint.isna().all()
    assert "do not censor" in table.note["lda"]


def test_known_distributions_must_be_censored_alike():
    def waiting(rate):
        return pm.Censored.dist(pm.Exponential.dist(rate), None, 3)

    with pytest.raises(ValueError, match="probability mass at 3.0, and others a density"):
        bd.BayesClassifier.from_distributions({"a": waiting(1), "b": stats.expon()})
    clf = bd.BayesClassifier.from_distributions({"a": waiting(1), "b": waiting(2)})
    assert clf.predict_proba([[3]])[0, 0] == pytest.approx(1 / (1 + np.exp(-3)))
