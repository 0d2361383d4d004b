"""Alarms on batches that have changed, and quiet on those that have not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_copies, allow_training_gaps
from samples import fit
from scipy import stats
from sklearn.linear_model import LogisticRegression
from worlds import WORLDS, World

import bayes_decide as bd
from bayes_decide.fitted import shifts
from bayes_decide.fitted.shifts import Kind, Sample
from bayes_decide.report.sentences import monitor_findings

pytestmark = allow_training_gaps
MIXED = World(("continuous", "continuous", "zeros", "ordinal", "category"), rows=2000, gaps="random")
LOSS = bd.Loss.binary(positive=1, negative=0, miss=3)


@pytest.fixture(scope="module")
def clf():
    rows = MIXED.training(np.random.default_rng(0))
    return fit("naive_bayes", rows.x, rows.state, loss=LOSS)


@pytest.fixture(scope="module")
def new():
    return MIXED.fresh(1000, np.random.default_rng(1))


def alarms(result):
    return {column.item(): result.kind.sel(feature=column).item() for column in result.feature[result.alarm]}


def sample(values, groups=None):
    return Sample(np.asarray(values, dtype=float), np.ones(len(values)), groups)


def test_the_tests_are_scipys(rng):
    before, now = rng.poisson(3, 300), rng.poisson(3.4, 200)
    tests = {test.measure: test for test in shifts.column_tests(sample(before), sample(now), None)}
    assert tests["mean"].p_value == pytest.approx(stats.mannwhitneyu(before, now, use_continuity=False).pvalue)
    table = [[(part > 3).sum(), (part <= 3).sum()] for part in (before, now)]
    assert tests["share above 3"].p_value == pytest.approx(
        2 * min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    )


def test_holms_method_steps_down():
    tests = [shifts.Test(Kind.GAPS, "", 0, 0, 0, p_value) for p_value in (0.04, 0.01, 0.03, 0.005)]
    np.testing.assert_allclose(shifts.holm(tests), [0.06, 0.03, 0.06, 0.02])


def test_a_shift_is_in_standard_deviations(rng):
    tests = shifts.column_tests(sample(rng.normal(5, 2, 50_000)), sample(rng.normal(4, 2, 50_000)), None)
    assert tests[0].shift == pytest.approx(-0.5, abs=0.02)


def _untidy_tests(rng, rows, new_rows, group_size=1, knows_groups=True):
    """Of a number with ties, a rare flag, and a category with a long tail of levels."""
    groups = np.arange(rows + new_rows) // group_size
    units, tests = groups[-1] + 1, []
    for values in (rng.poisson(0.3, units), rng.random(units) < 0.02, pd.factorize(rng.zipf(1.5, units))[0]):
        values = np.where(rng.random(units) < 0.03, np.nan, values)[groups]
        levels = tuple(range(int(np.nanmax(values)) + 1)) if len(tests) == 2 else None
        if levels:  # a level whose only training row is a gap is a new one
            values = np.where(np.isnan(values), np.nan, pd.factorize(values)[0])
        before = sample(values[:rows], groups[:rows] if group_size > 1 and knows_groups else None)
        tests.append(shifts.column_tests(before, sample(values[rows:]), levels, int(np.nanmax(values[:rows])) + 1))
    return tests


@pytest.mark.parametrize(("rows", "new_rows", "group_size"), [(500, 2, 1), (100, 3000, 1), (600, 600, 6)])
def test_false_alarms_are_held_with_ties_rare_levels_and_groups(rows, new_rows, group_size, rng):
    def share(**options):
        runs = (shifts.verdicts(_untidy_tests(rng, rows, new_rows, group_size, **options), 0) for _ in range(200))
        return np.mean([any(alarm for alarm, _ in found) for found in runs])

    assert share() <= 0.05
    if group_size > 1:
        assert share(knows_groups=False) > 0.3


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda x: x, {}),
        (lambda x: x.assign(x0=x.x0 + 0.3 * x.x0.std()), {"x0": "location"}),
        (lambda x: x.assign(x0=x.x0.mean() + 2 * (x.x0 - x.x0.mean())), {"x0": "shape"}),
        (lambda x: x.assign(x2=2.54 * x.x2), {"x2": "location"}),
        (lambda x: x.assign(x1=x.x1.mask(x.index < 60, 999)), {"x1": "one value"}),
        (lambda x: x.assign(x1=np.nan), {"x1": "gaps"}),
        (lambda x: x.assign(x4=x.x4.cat.rename_categories({"a": "A"})), {"x4": "new categories"}),
        (lambda x: x.assign(x4=x.x4.mask(x.x4 == "a", "b")), {"x4": "categories"}),
    ],
)
def test_a_change_raises_an_alarm_in_its_column_alone(clf, new, change, expected):
    result = clf.monitor(change(new.x), new.state)
    assert alarms(result) == expected
    assert not result.explained_by_mix
    for column in expected:
        assert f"olumn {column!r}" in monitor_findings(result)[1]


def test_gaps_and_new_categories_are_counted_apart(clf, new):
    renamed = new.x.assign(x4=new.x.x4.cat.rename_categories({"a": "A"}))
    result = clf.monitor(renamed).sel(feature="x4")
    assert result.new_categories.item() == ("A",)
    assert result.new_category_rate == (new.x.x4 == "a").mean()
    assert result.gap_rate_now == new.x.x4.isna().mean()
    assert result.gap_rate_before == pytest.approx(0.15, abs=0.03)


def test_a_trivial_shift_in_a_huge_batch_is_significant_and_quiet(rng):
    x = pd.DataFrame({"level": rng.normal(size=200_000), "tenths": rng.integers(3, size=200_000) / 10})
    y = rng.integers(2, size=100_000)
    clf = fit("lda", x[:100_000], y)
    moved = x[100_000:].assign(level=x.level + 0.05, tenths=x.tenths.astype(np.float32))
    result = clf.monitor(moved, y)
    assert result.p_value.sel(feature="level") < 1e-6
    assert alarms(result) == {}
    assert alarms(clf.monitor(moved, y, least_shift=0.02)) == {"level": "location"}


def test_a_change_in_the_mix_of_states_is_named_as_the_cause(clf, rng):
    batch = MIXED.fresh(1500, rng, (0.3, 0.7))
    result = clf.monitor(batch.x, interval=0.99)
    assert result.alarm.any()
    assert result.explained_by_mix
    assert result.class_prior_lower[1] < 0.7 < result.class_prior_upper[1]
    assert "would explain every alarm" in " ".join(monitor_findings(result))
    assert not clf.monitor(batch.x.assign(x1=3 * batch.x.x1)).explained_by_mix
    assert alarms(clf.monitor(batch.x, class_prior={0: 0.3, 1: 0.7})) == {}


@allow_copies
def test_oversampled_rows_are_weighted_to_the_stated_class_prior(rng):
    world = WORLDS["oversampled"]

    def has_alarm(class_prior, groups=None):
        rows, batch = world.training(rng), world.fresh(1000, rng)
        clf = fit("lda", rows.x, rows.state, class_prior=class_prior, groups=groups)
        return clf.monitor(batch.x, batch.state).alarm.any().item()

    assert sum(has_alarm({0: 0.85, 1: 0.15}) for _ in range(20)) <= stats.binom.isf(0.01, 20, 0.05)
    assert sum(has_alarm(None) for _ in range(20)) <= stats.binom.isf(0.01, 20, 0.05)
    assert sum(has_alarm(None, groups=False) for _ in range(10)) >= 6


def test_actions_and_costs_are_those_of_decide_and_of_leave_one_out(clf, new):
    earlier = clf.predict_proba(new.x)
    result, promise = clf.monitor(new.x, new.state), bd.risk(clf.loo_trials(), LOSS)
    assert result.action_share_now.sel(action=1) == np.mean(clf.predict(new.x) == 1)
    np.testing.assert_allclose(result.action_share_before, promise.action_share)
    assert result.excess_risk == pytest.approx(-clf.score(new.x, new.state) - promise.risk.item())
    # The interval has the error of both.
    widths = [(ends.risk_upper - ends.risk_lower).item() for ends in (result, promise)]
    assert result.excess_risk_upper - result.excess_risk_lower == pytest.approx(np.hypot(*widths), rel=0.08)
    assert "small enough to be luck" in monitor_findings(clf.monitor(new.x, new.state, interval=0.999))[-1]
    assert "worse than promised" in monitor_findings(clf.monitor(new.x, new.state[::-1]))[-1]
    np.testing.assert_array_equal(clf.predict_proba(new.x), earlier)


def test_a_rule_sets_the_actions_and_training_rows_get_a_capacitys_share(clf, new):
    rule = bd.most_probable_rule(LOSS)
    result = clf.monitor(new.x, rule=rule, loss=LOSS)
    assert result.action_share_now.sel(action=1) == np.mean(clf.predict_proba(new.x)[:, 1] > 0.5)
    limited = clf.monitor(new.x, rule=bd.capacity_rule(LOSS, {1: 10}))
    assert limited.action_share_now.sel(action=1) == 10 / len(new.x)
    assert limited.action_share_before.sel(action=1) == pytest.approx(10 / len(new.x))


def test_decisions_must_match_the_rows_that_counts_repeat(clf, new):
    with pytest.raises(ValueError, match="decision"):
        clf.monitor(new.x, weights=np.full(len(new.x), 2), decision=np.zeros(len(new.x) + 1, dtype=int))


def test_one_row_does_not_break_a_promise(new):
    loss = bd.Loss.by_action({"lend": {0: -1, 1: 3}, "refuse": {0: 0, 1: 0}})
    clf = fit("naive_bayes", new.x, new.state, loss=loss)
    row = clf.predict_proba(new.x)[:, 1].argmax()
    result = clf.monitor(new.x.iloc[[row]], new.state[[row]])
    assert result.excess_risk_lower < 0 < result.excess_risk


def test_costs_that_training_did_not_keep_leave_the_promise_unknown(clf, new):
    loss = bd.Loss.by_action({"lend": {0: -1, 1: "amount"}, "refuse": {0: 0, 1: 0}})
    with pytest.warns(bd.Notice, match="with data= for its columns"):
        result = clf.monitor(new.x.assign(amount=2.0), new.state, loss=loss)
    assert np.isnan(result.promised)
    assert result.risk_lower < result.risk < result.risk_upper


def test_a_model_that_refuses_the_batch_still_names_the_column(rng):
    x = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    clf = fit(LogisticRegression(), x[:200], x.a[:200] > rng.normal(size=200))
    with pytest.warns(bd.Notice, match="cannot score this batch"):
        result = clf.monitor(x[200:].assign(b=np.nan))
    assert alarms(result) == {"b": "gaps"}
    assert "cannot score" in monitor_findings(result)[-1]


@allow("Rows with missing values")
def test_unlabeled_rows_and_batches_of_rows_serve_as_the_reference(new):
    rows = MIXED.training(np.random.default_rng(2))
    partly = fit("naive_bayes", rows.x, pd.Series(rows.state, dtype="Int64").mask(rows.x.index >= 200))
    assert partly.monitor(new.x).attrs["training_rows"] == 2000
    for clf in partly, bd.BayesClassifier("naive_bayes").partial_fit(rows.x, rows.state):
        assert alarms(clf.monitor(new.x.assign(x0=new.x.x0 + 0.5))) == {"x0": "location"}


def test_an_early_file_without_rows_says_what_it_cannot_do():
    clf = bd.load(Path(__file__).parents[1] / "files" / "format-1" / "no_rows.nc")
    new = pd.DataFrame({"u": np.nan, "v": [0.2, 0.6], "kind": "p", "n": 1.0})[list(clf.feature_names_in_)]
    with pytest.warns(bd.Notice, match="no column can be tested"):
        result = clf.monitor(new, ["ill", "well"])
    assert result.p_value.isnull().all()
    assert result.action_share_before.isnull().all()
    assert result.action_share_now.sum() == pytest.approx(1)
    findings = monitor_findings(result)
    assert "no column can be tested" in findings[0]
    assert findings[1] == "Column 'u' is empty in 100% of the rows."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"least_shift": -1}, "least_shift must"),
        ({"interval": 90}, "interval must"),
        ({"y": [0]}, "y has 1 rows"),
        ({"y": [0, 1, 5]}, "y holds 5"),
        ({"data": {"amount": [1]}}, "data has 1 rows"),
    ],
)
def test_bad_options_are_named(clf, new, options, message):
    with pytest.raises(ValueError, match=message):
        clf.monitor(new.x[:3], **options)
