"""What lets the sizes in docs/limits.md work. benchmarks/limits.py runs them in full."""

import io
import tracemalloc

import numpy as np
import openpyxl
import pytest
import xarray as xr
from notices import allow_saved_rows, allow_wide_data
from scipy import stats

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.core import loss as loss_module
from bayes_decide.core.ranking import ranking_score, ranking_scores
from bayes_decide.models.gaussian import family
from bayes_decide.report.sections import specialist
from bayes_decide.storage import posterior
from bayes_decide.tables.checks import gives_away
from bayes_decide.tables.io import conventions, loss_file
from bayes_decide.tables.io.reading import Sheet


def calls_of(monkeypatch, module, name):
    """A list that gets the arguments of each call to the module's function."""
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def peak_megabytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def two_states(rows, columns):
    y = np.arange(rows) % 2
    return np.random.default_rng(0).standard_normal((rows, columns)) + y[:, None] / columns, y


def test_a_large_loss_reads_each_distinct_cost_once(monkeypatch):
    read, used = (calls_of(monkeypatch, loss_module, name) for name in ("read_cell", "cell_costs"))
    costs = bd.Loss.zero_one(range(300), reject=0.5).to_xarray()
    np.testing.assert_array_equal(costs, np.column_stack([1 - np.eye(300), np.full(300, 0.5)]))
    assert len(read) == len(used) == 3


def test_a_loss_file_reads_each_distinct_cell_once(monkeypatch):
    read = calls_of(monkeypatch, loss_file, "_cost")
    loss = bd.read_loss(io.StringIO("state,a,b,c\na,0,$2,Fee\nb,1.5,$2,Fee\nc,-3,$2,7\n"), columns=["fee"])
    assert loss == bd.Loss.from_matrix(
        [[0, 2, "fee"], [1.5, 2, "fee"], [-3, 2, 7]], rows="state", states=["a", "b", "c"]
    )
    assert len(read) == 3


def test_names_in_a_file_are_matched_in_linear_time(monkeypatch):
    names = [f"n{place}" for place in range(200)]
    wide = Sheet.read(io.StringIO(f"{','.join(names)}\n{','.join(['1'] * 200)}\n"), conventions.ReadOptions())
    long = Sheet.read(io.StringIO("\n".join(["shop", *names]).upper()), conventions.ReadOptions())
    spelled = calls_of(monkeypatch, conventions, "spelling")
    assert [wide[name.upper()].name for name in names] == names
    assert long["shop"].categories(names).tolist() == names
    assert len(spelled) < 5 * len(names)


def test_a_formula_with_no_result_is_found_after_other_blank_cells(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [None, 3], [], [4, None], [5, 6], [7, "=A7+1"]):
        book.active.append(row)
    book.active["B5"].number_format = "0.00"
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(ValueError, match="Cell B7 is a formula with no saved result"):
        bd.read_table(tmp_path / "book.xlsx")


def test_a_giveaway_among_many_states_is_found_in_little_memory():
    state = np.arange(20_000) % 1000
    noise = np.random.default_rng(0).random(len(state))
    assert gives_away(state + noise, state, is_category=False)
    assert not gives_away(noise, state, is_category=False)
    assert peak_megabytes(lambda: gives_away(noise, state, is_category=False)) < 10  # the whole table takes 160


def test_the_log_odds_of_many_states_are_those_of_each_alone():
    table = np.random.default_rng(0).normal(0, [[0.1], [3], [300], [1], [1]], (5, 120))
    table[3, 1:], table[4] = -np.inf, 0
    scores = bd.Trials.from_proba(np.full((5, 120), 1 / 120), range(5), states=range(120)).scores
    scores = type(scores)(scores.states, table, scores.class_prior, scores.index)
    alone = np.column_stack([ranking_score(scores, state) for state in range(120)])
    np.testing.assert_allclose(ranking_scores(scores), alone, rtol=1e-12)


@allow_wide_data
def test_neighbors_in_many_columns_fit_no_covariance():
    x, y = two_states(30, 4000)
    assert peak_megabytes(lambda: bd.BayesClassifier("knn").fit(x, y)) < 120  # one matrix takes 128


@pytest.mark.parametrize("rows", [6, 40])
def test_a_polynomials_evidence_is_the_density_of_its_targets(rows):
    rng = np.random.default_rng(0)
    x, t = rng.uniform(size=(rows, 3)), rng.normal(size=rows)
    regressor = bd.BayesRegressor(bd.Polynomial(2)).fit(x, t)
    curve = fitted_model(regressor).curve
    design = curve.basis(x)
    scale = curve.spread**2 * curve.noise * (np.eye(rows) + design / curve.precision @ design.T)
    assert regressor.log_evidence() == pytest.approx(stats.multivariate_t(None, scale, df=1).logpdf(t - curve.center))


@allow_saved_rows
@pytest.mark.parametrize("model", ["gaussian", "histogram"])
def test_a_posterior_too_large_to_draw_is_left_out_of_the_file(model, tmp_path, monkeypatch):
    x, y = two_states(60, 2)
    clf = bd.BayesClassifier(model).fit(x, y)
    monkeypatch.setattr(posterior, "_MOST_DRAWN_CELLS", 1000)
    with pytest.warns(bd.Notice, match="no copy of them for ArviZ"):
        clf.save(tmp_path / "model.nc")
    assert "posterior" not in xr.load_datatree(tmp_path / "model.nc", engine="h5netcdf").children
    assert bd.load(tmp_path / "model.nc").posterior_.equals(clf.posterior_)


@pytest.mark.parametrize("model", ["gaussian", "lda", "kde"])
def test_covariances_that_may_not_fit_in_memory_get_a_notice(model, monkeypatch):
    monkeypatch.setattr(family, "AMPLE_BYTES", 1000)
    bd.BayesClassifier(model).fit(*two_states(60, 2))
    with pytest.warns(bd.Notice, match="Full covariances of 3 columns in 2 state"):
        bd.BayesClassifier(model).fit(*two_states(60, 3))


def test_a_report_fits_no_rival_that_may_not_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(specialist, "AMPLE_BYTES", 1000)
    bd.write_report(bd.BayesClassifier("knn").fit(*two_states(60, 3)), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Naive Bayes" in page
    assert "own covariances" not in page
