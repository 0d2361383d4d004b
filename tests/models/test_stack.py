"""model="auto"."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from conformance import X, Y, check_batches, check_order_and_labels, check_units_and_columns
from notices import allow, allow_copies, allow_no_spread, allow_optimistic_belief, allow_wide_data
from samples import fit, pima, table
from scipy import integrate, special, stats
from sklearn.datasets import make_circles
from sklearn.utils.estimator_checks import check_estimator

import bayes_decide as bd

ZERO_ONE = bd.Loss.zero_one([0, 1])


@pytest.fixture(scope="module")
def clf():
    return bd.BayesClassifier(random_state=0).fit(X, Y)


@allow_no_spread  # scikit-learn tries sample_weight on tiny tables
@allow_wide_data
@allow_copies
@allow("Column .* is a linear function of earlier columns")
def test_scikit_learns_checks():
    assert {result["status"] for result in check_estimator(bd.BayesClassifier(), on_skip=None)} <= {"passed", "skipped"}


def test_batches_order_labels_and_units_do_not_matter(clf):
    check_batches(clf)
    check_order_and_labels("auto", clf, 1e-6)
    check_units_and_columns("auto", clf, 1e-6)


def test_the_joint_integrates_to_one_and_samples_follow_it(clf):
    u, v = (column.mean() + column.std() * np.sinh(np.linspace(-4, 4, 161)) for column in X.T)
    grid = np.stack(np.meshgrid(u, v, indexing="ij"), axis=-1).reshape(-1, 2)
    marginal = integrate.trapezoid(np.exp(clf.log_likelihood(grid).values).reshape(161, 161, 2), v, axis=1)
    cumulative = integrate.cumulative_trapezoid(marginal, u, axis=0, initial=0)
    assert cumulative[-1] @ np.bincount(Y) / len(Y) == pytest.approx(1, abs=0.005)
    drawn = clf.sample(2000, state=1)[:, 0]
    assert stats.kstest(np.interp(drawn, u, cumulative[:, 1] / cumulative[-1, 1]), "uniform").statistic < 0.04


def test_a_gap_is_integrated_out_and_not_filled_with_a_mean():
    """At the mean of the missing column every row is in the inner ring; over its values many are in the outer."""
    x, y = make_circles(1500, noise=0.08, factor=0.4, random_state=0)
    many, truth = make_circles(400_000, noise=0.08, factor=0.4, random_state=1)
    cuts = np.array([-0.9, -0.3, 0, 0.35])
    expected = [truth[np.abs(many[:, 0] - cut) < 0.02].mean() for cut in cuts]
    np.testing.assert_allclose(
        fit("auto", x, y).predict_proba(np.column_stack([cuts, cuts * np.nan]))[:, 1], expected, atol=0.1
    )


@pytest.mark.parametrize("shape", [(300, 5), (100, 60), (20, 100), (60, 200)])
@allow_wide_data
def test_pure_noise_falls_back_to_the_class_prior(shape, rng):
    y = np.arange(shape[0]) % (4 if shape[0] > shape[1] else 2) == 0
    gaps, areas = [], []
    for _ in range(max(6, 600 // shape[0])):  # few rows make each area noisy
        noise = fit("auto", rng.standard_normal(shape), y)
        gaps.append(np.abs(noise.predict_proba(rng.standard_normal(shape))[:, 1] - y.mean()).mean())
        areas.append(bd.roc(noise.loo_trials()).auc)
    assert np.mean(gaps) < 0.03 + 0.5 * 10 / (10 + shape[0]) * (shape[0] < shape[1])  # the Gaussian keeps its share
    assert np.mean(areas) < 0.58


@pytest.mark.parametrize("copies", [1, 6])
@allow_copies
def test_leave_one_out_is_honest(copies, rng):
    def rows(units):
        y = np.arange(units) % 2
        x = np.repeat(rng.standard_normal((units, 8)) + 0.35 * y[:, None], copies, axis=0)
        return x + 0.02 * rng.standard_normal(x.shape), y.repeat(copies)

    gaps = []
    for _ in range(8):
        stack = fit("auto", *rows(150), groups=np.arange(150).repeat(copies) if copies > 1 else None)
        gaps.append(
            bd.calibration(stack.trials(*rows(1500 // copies))).log_loss - bd.calibration(stack.loo_trials()).log_loss
        )
    assert abs(np.mean(gaps)) < 0.035


def test_capped_rows_keep_a_rare_state_calibrated(rng):
    y = (rng.random(30_000) < 0.01).astype(int)
    x = rng.standard_normal((30_000, 2)) + 1.5 * y[:, None]
    stack = fit(bd.Stack(kernel_rows=400, weight_rows=2000), x, y)
    best = bd.Trials.from_proba(special.expit(1.5 * x.sum(axis=1) - 2.25 + special.logit(0.01)), y)
    assert bd.calibration(stack.loo_trials()).log_loss == pytest.approx(bd.calibration(best).log_loss.item(), rel=0.04)


def test_mixed_columns_with_gaps():
    x, y = table("palmerpenguins", "penguins", "species")
    stack = fit("auto", x.drop(columns="year"), y)
    assert bd.risk(stack.loo_trials(), bd.Loss.zero_one(stack.classes_)).risk < 0.02
    value = stack.value_of_information(x[:1].assign(bill_length_mm=np.nan, sex=None, island="Dream")).value
    assert value.sel(feature="bill_length_mm") > 5 * value.sel(feature="sex")


@allow_optimistic_belief
def test_every_call_on_the_design_page():
    x, y, x_test, y_test = pima()
    loss = bd.Loss.binary(positive="Yes", negative="No", miss=5)
    stack = fit(bd.Stack(draws=12), x, y, loss=loss)
    result = stack.decide(x_test[:50], interval=0.8)
    assert (
        (result.expected_loss_lower < result.expected_loss) & (result.expected_loss < result.expected_loss_upper)
    ).mean() > 0.95
    assert 0.03 < (result.expected_loss_upper - result.expected_loss_lower).sel(action="Yes").mean() < 0.4
    shifted = special.logit(stack.decide(x_test[:5], class_prior="uniform").probability[:, 1]) - special.logit(
        result.probability[:5, 1]
    )
    np.testing.assert_allclose(shifted, np.log(133 / 69))
    held, believed = bd.risk(stack.trials(x_test, y_test), loss), bd.risk(stack.predictive_trials(30_000), loss)
    assert held.risk < 0.5
    assert believed.risk_lower < believed.risk < believed.risk_upper < 0.7
    assert (stack.novelty(pd.concat([x[:1], x[:1] * 10])) < 0.001).values.tolist() == [False, True]
    assert list(az.compare({"stack": stack.loo("joint"), "nb": fit("naive_bayes", x, y).loo("joint")}).index) == [
        "stack",
        "nb",
    ]
    assert "members' weights" in stack.posterior_.posterior.describes
    with pytest.warns(bd.Notice, match="heaviest conjugate member"):
        assert "mu" in stack.to_pymc().named_vars
    with pytest.raises(bd.NotSupportedError, match="no BIC"):
        stack.bic()
    assert stack.members_.index[0] in str(stack)
    assert len(str(stack).splitlines()) < 20
