"""A regressor is judged under its own loss."""

import numpy as np
import pymc as pm
import pytest
from samples import QUICK
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict

import bayes_decide as bd

X = np.linspace(0, 4, 40)[:, None]
T = 10 + 2 * X[:, 0] + np.random.default_rng(0).normal(size=40)
SHORTAGE = bd.LinearLoss(under=9, over=1)
FLAT = bd.Polynomial(prior="flat")


def shortage(state, action):
    return np.maximum(9 * (state - action), action - state)


def test_cross_validation_scores_the_regressors_own_actions():
    regressor, folds = bd.BayesRegressor(bd.Polynomial(), loss=SHORTAGE), KFold(4)
    result = bd.cross_validate(regressor, X, T, cv=folds)
    np.testing.assert_allclose(result.risk_by_row, SHORTAGE(T, cross_val_predict(regressor, X, T, cv=folds)))
    assert bd.cross_validate(bd.BayesRegressor(bd.Polynomial()), X, T, cv=folds, loss=SHORTAGE).risk == result.risk
    assert bd.cross_validate(regressor, X, T, cv=folds, loss="squared").risk == result.squared_error
    assert "risk" not in bd.cross_validate(bd.BayesRegressor(bd.Polynomial()), X, T, cv=folds)
    assert "training_risk" in bd.learning_curve(regressor, X, T, sizes=[10, 20])


def test_a_loss_function_needs_actions():
    regressor = bd.BayesRegressor(bd.Polynomial(), loss=shortage, random_state=0)
    on_grid = bd.cross_validate(regressor, X, T, cv=4, actions=np.linspace(5, 25, 201))
    assert on_grid.risk == pytest.approx(bd.cross_validate(regressor, X, T, cv=4, loss=SHORTAGE).risk.item(), rel=0.05)
    with pytest.warns(bd.Notice, match="needs the actions"):
        assert "risk" not in bd.cross_validate(regressor, X, T, cv=4)
    with pytest.raises(ValueError, match="needs the actions"):
        bd.cross_validate(regressor, X, T, loss=shortage)
    with pytest.raises(TypeError, match="this loss is for classes"):
        bd.cross_validate(regressor, X, T, loss=bd.Loss.zero_one([0, 1]))
    assert "actions=" in bd.compare({"own": regressor.fit(X, T)}).note["own"]


@pytest.mark.parametrize("loss", [SHORTAGE, "absolute", "squared"], ids=repr)
def test_compare_has_the_risk_of_literal_refits(loss):
    regressor = bd.BayesRegressor(FLAT, loss=loss).fit(X, T)
    level = bd.BayesRegressor(bd.Polynomial(0), loss=loss).fit(X, T)
    table = bd.compare({"level": level, "line": regressor}, criterion="loo_risk")
    refits = bd.cross_validate(regressor, X, T, cv=LeaveOneOut(), loss=loss)
    assert table.index.tolist() == ["line", "level"]
    assert table.loo_risk["line"] == pytest.approx(float(refits.risk))
    assert table.empirical_risk["line"] < table.loo_risk["line"]
    assert table.difference_se["level"] > 0


def test_different_losses_do_not_compare():
    models = {
        "mean": bd.BayesRegressor(bd.Polynomial()).fit(X, T),
        "order": bd.BayesRegressor(bd.Polynomial(), loss=SHORTAGE).fit(X, T),
    }
    assert "loo_risk" not in bd.compare(models)
    assert bd.compare(models, loss=SHORTAGE).loo_risk.std() == pytest.approx(0, abs=1e-12)
    with pytest.raises(ValueError, match="different losses"):
        bd.compare(models, criterion="loo_risk")


@pytest.mark.nuts
def test_a_sampled_regressions_risk_is_that_of_its_closed_form():
    def line(x, t):
        mean = pm.Normal("intercept", 0, 100) + pm.Normal("slope", 0, 100) * x[:, 0]
        pm.Normal("t", mean, pm.LogNormal("noise", 0, 10), observed=t)

    models = {"sampled": bd.PyMCModel(line, **QUICK | {"draws": 5000}), "exact": FLAT}
    table = bd.compare({k: bd.BayesRegressor(m, loss=SHORTAGE, random_state=0).fit(X, T) for k, m in models.items()})
    overfit = table.loo_risk["exact"] - table.empirical_risk["exact"]
    assert table.loo_risk["sampled"] == pytest.approx(table.loo_risk["exact"], abs=overfit / 2)
