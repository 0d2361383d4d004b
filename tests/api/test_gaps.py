"""Gaps that say something about the state."""

import itertools
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_optimistic_belief, allow_saved_rows, allow_training_gaps
from samples import run
from scipy import stats
from scipy.special import betaln

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.core.design import SamplingDesign
from bayes_decide.tables.checks import gap_counts, gap_p_value
from bayes_decide.tables.training import Training

pytestmark = [allow_training_gaps, allow_saved_rows]
LOSS = bd.Loss.binary(positive="bad", negative="good", miss=3)


def loans(n=600, seed=0, blank=(0.8, 0.02)):
    """Income is alike in both states, but is mostly blank for the bad. The best risk is 0.165; doing nothing, 0.75."""
    rng = np.random.default_rng(seed)
    bad = rng.random(n) < 0.25
    income = np.where(rng.random(n) < np.where(bad, *blank), np.nan, rng.normal(3000, 600, n))
    return pd.DataFrame({"income": income}), np.where(bad, "bad", "good")


def panel(n=600, seed=0):
    """Three tests that are ordered together, of which one is sometimes lost; and a region with gaps of its own."""
    rng = np.random.default_rng(seed)
    bad = rng.random(n) < 0.3
    X = pd.DataFrame(rng.normal(0.5 * bad[:, None], size=(n, 4)), columns=["age", "a", "b", "c"])
    X.loc[rng.random(n) < np.where(bad, 0.6, 0.2), ["a", "b", "c"]] = np.nan
    X.loc[rng.random(n) < 0.05, "c"] = np.nan
    X["region"] = pd.Series(rng.choice(["n", "s"], n)).mask(rng.random(n) < np.where(bad, 0.1, 0.3))
    return X, np.where(bad, "bad", "good")


def fit(X, y, model="naive_bayes", gaps="informative", groups=None):
    return bd.BayesClassifier(model, loss=LOSS, gaps=gaps, random_state=0).fit(X, y, groups)


def of_gaps(X, y, new):
    """What the gaps add to the log likelihoods of new rows."""
    return (fit(X, y).log_likelihood(new) - fit(X, y, gaps="ignore").log_likelihood(new)).values


def risks(clf):
    return float(bd.risk(clf.loo_trials(), LOSS).risk), float(bd.risk(clf.trials(*loans(20_000, 1)), LOSS).risk)


@pytest.mark.parametrize(
    "model", ["gaussian", "lda", "naive_bayes", "mixture", "kde", "knn", "histogram", bd.Transformed()], ids=str
)
def test_a_blank_income_is_learned_or_ignored_as_asked(model):
    left_out, fresh = risks(fit(*loans(), model))
    assert left_out == pytest.approx(0.165, abs=0.06)  # two standard errors
    assert fresh == pytest.approx(0.165, abs=0.02)
    # A blank gets the class prior, which is right at the threshold, so chance decides how far above 0.75 this is.
    left_out, fresh = risks(fit(*loans(), model, "ignore"))
    assert min(left_out, fresh) > 0.7
    assert left_out == pytest.approx(fresh, abs=0.11)


def test_by_default_a_notice_names_the_column_and_nothing_else_changes():
    X, y = loans()
    X["age"] = loans(seed=2)[0].income
    with pytest.warns(bd.Notice, match="A gap in column 'income' says .* gaps='informative'"):
        clf = fit(X, y, gaps=None)
    np.testing.assert_array_equal(clf.predict_proba(X), fit(X, y, gaps="ignore").predict_proba(X))
    fit(*loans(blank=(0.3, 0.3)), gaps=None)
    with pytest.raises(ValueError, match="gaps must be"):
        fit(X, y, gaps="informed")


def test_a_family_that_learns_gaps_is_told_the_columns():
    class Learner(bd.NaiveBayes):
        learns_gaps = True

    X, y = loans()
    X = X.assign(age=loans(seed=2)[0].income, size=np.arange(600.0))
    for gaps, expected in {None: (True, False, False), "informative": (True, True, False), "ignore": None}.items():
        clf = fit(X, y, Learner(), gaps)
        assert fitted_model(clf).rows.telling_gaps == expected
        np.testing.assert_array_equal(clf.predict_proba(X), fit(X, y, gaps="ignore").predict_proba(X))


def p_value(is_gap, state, groups=None):
    x = np.where(is_gap, np.nan, 0)[:, None]
    rows = Training(
        x,
        state.astype(np.intp),
        tuple(range(max(state.max() + 1, 2))),
        ("x",),
        (None,),
        0,
        SamplingDesign(groups=groups),
    )
    return gap_p_value(rows, 0, gap_counts(rows)[:, 0])


@pytest.mark.parametrize("table", [[[3, 2], [1, 400]], [[0, 30], [20, 25]], [[5200, 5000], [5000, 5200]]])
def test_the_test_is_fishers(table):
    cell = np.repeat(np.arange(4), np.ravel(table))
    expected = 2 * min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert p_value(cell % 2 == 0, cell // 2) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(("count", "rate"), [(8, 0.5), (40, 0.3), (300, 0.05)])
def test_groups_that_share_their_gaps_and_state_are_no_evidence(count, rate):
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        groups = np.repeat(np.arange(count), rng.geometric(0.05, count))
        is_gap, state = (rng.random((2, count)) < rate)[:, groups]
        found.append([p_value(is_gap, state, groups), p_value(is_gap, state)])
    with_groups, without = np.mean(np.array(found) < 0.01, axis=0)
    assert with_groups <= 0.02
    assert without > 0.3


@pytest.mark.parametrize("count", [5, 100])
def test_gaps_that_tell_within_groups_are_found(count):
    X, y = loans()
    assert p_value(X.income.isna().values, y == "bad", np.arange(600) % count) < 0.005


def test_the_chance_of_a_gap_and_the_evidence_are_beta_bernoulli():
    X, y = loans()
    counts = pd.crosstab(y, X.income.isna()).values
    prior = counts.sum(axis=0) / counts.sum(axis=0).min()
    chance = stats.beta(*(counts + prior).T[::-1])
    new = pd.DataFrame({"income": [np.nan, 3000]})
    np.testing.assert_allclose(np.exp(of_gaps(X, y, new)), [chance.mean(), 1 - chance.mean()])
    clf, plain = fit(X, y), fit(X, y, gaps="ignore")
    assert clf.log_evidence() - plain.log_evidence() == pytest.approx(sum(betaln(*(counts + prior).T) - betaln(*prior)))
    top = stats.bernoulli.logpmf(X.income.isna(), X.income.isna().groupby(y).transform("mean")).sum()
    assert clf.aic() - plain.aic() == pytest.approx(2 * 2 - 2 * top)
    drawn = clf.posterior_.posterior.chance_of_gap.sel(gap_in="income")
    np.testing.assert_allclose(drawn.std(("chain", "draw")), chance.std(), rtol=0.1)
    result = clf.decide(new, interval=0.9)
    assert (
        (result.expected_loss_lower < result.expected_loss) & (result.expected_loss < result.expected_loss_upper)
    ).all()


def test_a_rare_gap_does_not_point_to_the_rare_state():
    X = pd.DataFrame({"income": np.random.default_rng(0).normal(size=1000)})
    X.iloc[-1] = np.nan
    bad, good = of_gaps(X, np.repeat(["bad", "good"], [20, 980]), X[-1:])[0]
    assert abs(bad - good) < 0.1  # a flat prior would give log 22


def test_a_gap_where_training_had_none_is_integrated_out():
    X, y = panel()
    new = X[:10].assign(age=np.nan)
    np.testing.assert_allclose(
        fit(X, y).predict_proba(new), fit(X.drop(columns="age"), y).predict_proba(new), atol=0.005
    )
    np.testing.assert_allclose(of_gaps(X, y, new), of_gaps(X, y, X[:10]))


def test_columns_that_go_missing_together_count_once():
    X, y = panel(4000)
    new = X[:40]
    np.testing.assert_allclose(of_gaps(X[["a", "b"]], y, new), of_gaps(X[["a"]], y, new))
    ratio = of_gaps(X[["a", "b", "c"]], y, new) @ [1, -1]
    np.testing.assert_allclose(ratio, np.where(new.a.isna(), np.log(0.6 / 0.2), np.log(0.4 / 0.8)), atol=0.4)
    assert abs(ratio[new.a.isna()] - np.log(3)).max() < 0.15


def test_the_order_of_rows_and_columns_plays_no_part():
    X, y = panel()
    new = pd.DataFrame(itertools.product(*[[0.0, np.nan]] * 4, ["n", None]), columns=X.columns)
    np.testing.assert_allclose(of_gaps(X, y, new), of_gaps(X.iloc[::-1, ::-1], y[::-1], new), atol=1e-9)


@pytest.mark.parametrize("size", [1, 4])
def test_a_left_out_row_is_scored_as_a_new_one(size):
    X, y = panel(200)
    X.loc[0, "age"], groups = np.nan, np.arange(200) // size
    informative, plain = (fit(X, y, gaps=gaps, groups=groups).loo_trials() for gaps in ("informative", "ignore"))
    found = informative.scores.log_likelihood - plain.scores.log_likelihood
    # Without row 0 its column has no gap. Every other row keeps that gap in training.
    for group in range(8):
        held = groups == group
        np.testing.assert_allclose(found[held], of_gaps(X[~held], y[~held], X[held]), atol=1e-9)


def test_refits_and_cross_validation_learn_the_gaps_too():
    X, y = loans()
    clf = fit(X, y, "lda")
    assert bd.risk(clf.loo_trials(folds=5), LOSS).risk < 0.23
    assert bd.cross_validate(clf, X, y).risk < 0.23
    half = fit(X, pd.Series(y).mask(np.arange(600) % 2 == 0), "lda")
    assert risks(half)[1] == pytest.approx(0.165, abs=0.02)


@allow_optimistic_belief
def test_simulated_rows_have_the_gaps():
    X, y = panel(4000)
    clf = fit(X, y)
    drawn = clf.sample(20_000, "bad").isna()
    np.testing.assert_allclose(drawn.mean(), X[y == "bad"].isna().mean(), atol=0.02)
    assert (drawn.a == drawn.b).all()
    assert (drawn.c >= drawn.a).all()
    assert bd.risk(fit(*loans(4000)).predictive_trials(), LOSS).risk == pytest.approx(0.165, abs=0.02)
    assert set(clf.predictive_checks(draws=2).children) == {"observed_data", "posterior_predictive", "prior_predictive"}


def test_novelty_is_uniform_among_rows_with_the_same_gaps():
    def rows(n, seed):
        X, y = loans(n, seed)
        return X.assign(debt=np.random.default_rng(seed + 9).normal(0, np.where(y == "bad", 5, 1))), y

    clf, new = fit(*rows(3000, 0)), rows(8000, 1)[0]
    p_values = clf.novelty(new).values
    for chosen in (new.income.isna(), new.income.notna()):
        assert np.mean(p_values[chosen] < 0.1) == pytest.approx(0.1, abs=0.03)


def test_a_value_that_says_nothing_is_not_worth_measuring():
    value = fit(*loans(4000)).value_of_information(pd.DataFrame({"income": [np.nan]})).value
    assert 0 <= value.item() < 1e-3


def test_a_plot_does_not_take_its_own_blanks_as_evidence():
    X, y = loans(2000)
    X[["u", "v"]] = np.random.default_rng(3).normal(2 * (y == "bad")[:, None], size=(2000, 2))
    clf, plain = fit(X, y, "lda"), fit(X, y, "lda", "ignore")
    ours, theirs = (bd.plot_densities(each, "u", class_prior="empirical").lines[0].get_ydata() for each in (clf, plain))
    np.testing.assert_allclose(ours, theirs)
    ours, theirs = (bd.plot_densities(each, "income").lines[0].get_ydata() for each in (clf, plain))
    np.testing.assert_allclose(ours / theirs, 0.2, atol=0.04)
    ours, theirs = (
        bd.plot_regions(*each).collections[0].get_array() for each in [(clf, ("u", "v")), (plain, ("u", "v"))]
    )
    np.testing.assert_array_equal(ours, theirs)


def test_thresholds_are_those_of_measured_rows_and_exact_figures_are_refused():
    X, y = loans()
    clf = fit(X.add(1000 * (y == "bad"), axis=0), y, "lda")
    edge = clf.thresholds().threshold.values[-1]
    assert clf.predict_proba(pd.DataFrame({"income": [edge]}))[0, 0] == pytest.approx(0.25)
    for call in (clf.exact_risk, clf.exact_minimax, clf.boundary):
        with pytest.raises(bd.NotSupportedError, match="learns from gaps .* gaps='ignore'"):
            call()


def test_an_empty_column_in_a_batch_is_said_to_count():
    X, y = loans()
    with pytest.warns(bd.Notice, match="empty in this whole batch .* counts as evidence"):
        fit(X, y).predict(X.assign(income=np.nan))


def test_compare_ranks_on_the_state_but_not_on_different_data():
    X, y = loans()
    table = bd.compare({gaps: fit(X, y, gaps=gaps) for gaps in ("ignore", "informative")})
    assert table.index[0] == "informative"
    assert table[["loo_joint", "bic", "log_evidence"]].isna().all(axis=None)
    assert bd.compare({name: fit(X, y, name) for name in ("lda", "gaussian")}).bic.notna().all()


def test_batches_give_the_fit_to_all_rows(monkeypatch):
    X, y = panel()
    whole, batched = fit(X, y), bd.BayesClassifier("naive_bayes", gaps="informative")
    for part in np.array_split(np.arange(600), 3):
        batched.partial_fit(X.iloc[part], y[part])
    np.testing.assert_allclose(batched.predict_proba(X), whole.predict_proba(X))
    monkeypatch.setattr("bayes_decide.tables.batches.SAMPLE_ROWS", 200)
    X = X[["age", "a", "b"]]
    lazy = dd.from_pandas(X.assign(y=y), npartitions=3)
    sampled = fit(lazy[list(X)], lazy.y)
    np.testing.assert_allclose(sampled.predict_proba(lazy[list(X)]).compute(), fit(X, y).predict_proba(X))
    assert len(sampled.loo_trials()) == 200
    with pytest.warns(bd.Notice, match="A gap in column 'a' and 'b' says"):
        fit(lazy[list(X)], lazy.y, gaps=None)


@pytest.mark.parametrize("training_rows", [True, False])
def test_it_is_saved(tmp_path, training_rows):
    X, y = panel()
    clf = fit(X, y, "gaussian")
    clf.save(tmp_path / "model.nc", training_rows=training_rows)
    loaded = bd.load(tmp_path / "model.nc")
    assert loaded.gaps == "informative"
    assert "A gap counts as evidence in 'a', 'b', 'c' and 'region'" in str(loaded)
    np.testing.assert_array_equal(loaded.predict_proba(X), clf.predict_proba(X))


@pytest.mark.nuts
@pytest.mark.parametrize("state", [None, "bad"])
def test_the_pymc_model_has_the_same_gaps(state):
    X, y = panel(200)
    clf = fit(X[["a", "c"]], y)
    flags, model = fitted_model(clf).density.flags, clf.to_pymc(state)
    chance = flags._mean[..., 1].T if state is None else flags._mean[:, 0, 1]
    point = model.initial_point() | {"chance_of_gap_logodds__": np.log(chance / (1 - chance))}
    by_row = of_gaps(X[["a", "c"]], y, X)[np.arange(200), (y == "good").astype(int)]
    expected = by_row.sum() if state is None else by_row[y == state].sum()
    assert model.compile_logp([model["is_gap"]])(point) == pytest.approx(expected)


@pytest.mark.nuts
@allow("(The fit of state|Leave-one-out is unreliable|The probabilities of row)")
def test_a_sampled_family_learns_gaps():
    clf = fit(*loans(), bd.StudentT(draws=100, tune=200, chains=2))
    assert risks(clf) == pytest.approx((0.165, 0.165), abs=0.06)
    assert clf.posterior_.posterior.chance_of_gap.shape == (2, 100, 2, 1)
    assert len(clf.diagnostics()) == 2


def test_the_command_line_and_the_reports_rivals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = loans()
    X.assign(y=y).to_csv("past.csv", index=False)
    (tmp_path / "loss.csv").write_text("action,bad,good\nbad,0,1\ngood,3,0\n")
    given = "past.csv --target y --loss loss.csv --model lda --json"
    assert "--gaps informative" in run(f"fit {given} -o model.nc").stderr
    for stream in ("--stream", ""):
        result = json.loads(run(f"fit {given} -o model.nc --gaps informative {stream}").stdout)
        assert result["risk"] < 0.23
        assert "a gap counts as evidence" in result["columns"]["income"]
    assert json.loads(run(f"compare {given} --gaps informative").stdout)[0]["loo_risk"] < 0.23
    assert json.loads(run(f"compare {given} --gaps ignore").stdout)[0]["loo_risk"] > 0.6
    run(f"fit {given} -o model.nc --gaps informative --training-rows")
    run("report model.nc -o report.html")
    rival = (tmp_path / "report.html").read_text("utf-8").split("<th>Naive Bayes</th>")[1].split("<td>")[3]
    assert float(rival.split("<")[0]) < 0.23
