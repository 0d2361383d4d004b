"""Models that would be scored wrongly are refused before sampling, by name."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from samples import blobs, fit

import bayes_decide as bd

X, Y = blobs((12, 12), features=2)
X = np.abs(X)


def center():
    return pm.Normal("center", 0, 5)


def labeled_rows(x):
    pm.modelcontext(None).add_coord("patient", range(24))
    pm.Normal("rows", center(), 1, observed=x, dims=("patient", "feature"))


TRAPS = {
    "fixed array": (lambda x: pm.Normal("rows", center(), 1, observed=X), "'rows' observes a fixed array"),
    "latent": (lambda x: pm.Normal("rows", pm.Normal("z", shape=x.shape), 1, observed=x), "'z' has one value for each"),
    "fixed latent": (lambda x: pm.Normal("rows", pm.Normal("z", shape=(24, 1)), 1, observed=x), "'z' has one value"),
    "recentered": (lambda x: pm.Normal("rows", x.mean(0) + center(), 1, observed=x), "'rows'.*other rows"),
    "row count": (lambda x: pm.Normal("rows", center(), x.shape[0], observed=x), "'rows'.*other rows"),
    "numpy": (lambda x: pm.Normal("rows", pm.Normal("m", x.get_value().mean(), 1), 1, observed=x), "'m' holds.*NumPy"),
    "potential": (lambda x: pm.Potential("fit", -((x - center()) ** 2).sum()), "potential 'fit'"),
    "log": (lambda x: pm.Normal("rows", center(), 1, observed=pt.log(x)), "'rows' observes something other"),
    "absolute": (lambda x: pm.Normal("rows", center(), 1, observed=abs(x)), "'rows' observes something other"),
    "clipped": (lambda x: pm.Normal("rows", center(), 1, observed=pt.minimum(x, 5000)), "'rows' observes something"),
    "counted": (lambda x: pm.Normal("rows", pm.Normal("m", 0, len(x.eval())), 1, observed=x), "number of rows as a"),
    "some rows": (lambda x: pm.Normal("rows", center(), 1, observed=x[1:]), "'rows' observes something other"),
    "fixed shape": (lambda x: pm.Normal("rows", center(), 1, shape=(24, 2), observed=x), "'rows'.*fixed shape="),
    "row labels": (labeled_rows, "'rows'.*labeled row dimension"),
    "fractions": (lambda x: pm.Poisson("rows", pm.Exponential("r", 1), observed=x), "'rows' is discrete"),
    "unobserved": (lambda x: pm.Normal("rows", center(), 1, observed=x[:, 0]), "Column 1 is not observed"),
    "twice": (lambda x: [pm.Normal(n, pm.Normal(f"{n}m"), 1, observed=x) for n in "ab"], "twice, by 'a' and 'b'"),
    "circle": (lambda x: pm.Normal("rows", center() * x[:, ::-1], 1, observed=x), "'rows'.*in a circle"),
    "itself": (lambda x: pm.Normal("rows", center() + x, 1, observed=x), "'rows'.*in a circle"),
    "discrete": (lambda x: pm.Normal("rows", pm.Bernoulli("on", 0.5), 1, observed=x), "'on' is discrete"),
    "support": (lambda x: pm.Beta("rows", pm.Exponential("a", 1), 1, observed=x), "'rows' finds some rows impossible"),
    "reserved": (lambda x: pm.Normal("x", center(), 1, observed=x), "reserved"),
    "nothing": (lambda x: center(), "observes nothing"),
    "arguments": (lambda: center(), r"f\(x\) or f\(x, state\)"),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_traps_are_refused(trap):
    function, message = TRAPS[trap]
    with pytest.raises(bd.ModelError, match=message):
        bd.check_model(function, X)
    with pytest.raises(bd.ModelError, match=message):
        fit(function, X, Y)


def test_a_sound_model_is_described():
    def regression(x):
        first = pm.Normal("first", pm.Normal("m", x[:, 0].mean(), 1), 1, observed=x[:, 0])
        pm.Normal("second", center() * first, 1, observed=x[:, 1])

    assert bd.check_model(regression, X).to_dict("list") == {
        "variable": ["first", "second"],
        "discrete": [False, False],
        "regressed_on": [[], [0]],
        "may_be_missing": [False, True],
    }


def test_gaps_in_a_joint_variable_say_why_not():
    shares = X / X.sum(axis=1, keepdims=True)
    shares[0, 0] = np.nan
    with pytest.raises(bd.ModelError, match="integrated out of 'rows'.*not a multivariate normal"):
        bd.check_model(lambda x: pm.Dirichlet("rows", pm.Exponential("a", 1, shape=2), observed=x), shares)


def test_a_mass_is_not_compared_with_a_density():
    functions = {
        0: lambda x: pm.Poisson("rows", pm.Exponential("rate", 1), observed=x),
        1: lambda x: pm.Normal("rows", center(), 1, observed=x),
    }
    with pytest.raises(bd.ModelError, match="discrete in one state's model"):
        bd.check_model(functions, X.round(), Y)


@pytest.mark.parametrize(
    "choose", [lambda flag, m: pt.switch(flag > 0, m[1], m[0]), lambda flag, m: m[flag.astype(int)]]
)
def test_a_dependence_on_a_rare_flag_is_found(choose, rng):
    def flagged(x):
        pm.Bernoulli("flag", pm.Beta("p", 1, 1), observed=x[:, 0])
        pm.Normal("size", choose(x[:, 0], pm.Normal("m", shape=2)), 1, observed=x[:, 1])

    x = np.column_stack([np.arange(400) == 5, rng.standard_normal(400)])
    assert bd.check_model(flagged, x).regressed_on.tolist() == [[], [0]]


def test_a_joint_model_sees_the_real_states():
    seen = []

    def pooled(x, state):
        seen.append(len(np.unique(state.eval())))
        pm.Normal("rows", pm.Normal("m", shape=(seen[-1], 2))[state], 1, observed=x)

    bd.check_model(pooled, X, Y)
    assert seen == [2]
