"""Files that a release wrote. They are never made again, and must always give what they gave then."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import released
import released_0_2
from notices import allow_misfit
from released import FILES
from samples import run

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.storage.format_1 import BY_TAG

FIRST = json.loads((FILES / "format-1.json").read_text())
FIRST_ROWS = pd.DataFrame(FIRST["rows"])
SECOND = json.loads((released_0_2.FOLDER / "outputs.json").read_text())
WITHOUT_ROWS = FILES / "without-rows"
POLICIES = FILES / "policies"
APPROXIMATIONS = FILES / "approximations"
AMOUNTS = FILES / "amounts"
FEEDBACK = FILES / "feedback"
DERIVED = FILES / "derived"
THIRD = FILES / "0.3.0"
COMPILED = ("pymc", "student_t", "nuts_mixture")
MISFITTED = ("epanechnikov", "pymc", "pymc_joint", "unlabeled")
"""Three have a fixed spread that is several times that of their rows, and the last has a far outlier."""
WIDENED = {("unlabeled", "upper"), ("command_line", "upper")}
"""Limits that were recorded too narrow: they took EM's labels as known, or each row of a group as new evidence."""
FIRST_STACKS = ("format-1-auto", "stack_groups")
"""Their intervals come from a refit, which uses the present method."""

COMPLETE_ROWS = [0, 1, 4]
LEFT_OUT_AS_NEW = ("batches", "command_line")
"""Their left-out scores kept a category that no other row has, or a prior that few groups had tuned."""

# The files hold a few draws of a few rows, so that they are small.
pytestmark = pytest.mark.filterwarnings(
    "ignore:(Leave-one-out is unreliable|The probabilities of row|Each of only|The rule randomizes):bayes_decide.Notice"
)


def assert_as_recorded(name):
    folder, rows = (FILES, FIRST_ROWS) if name.startswith("format-1") else (FILES / "format-1", released.ROWS)
    found = released.outputs(bd.load(folder / f"{name}.nc", released.CODE.get(name)), rows)
    for figure, expected in released.recorded()[name].items():
        if expected is None:
            assert found[figure] is None, figure
        elif name in LEFT_OUT_AS_NEW and figure == "left_out":
            assert 0 < np.abs(np.subtract(found[figure], expected)).max() < 0.1
        elif name in FIRST_STACKS and figure == "upper":
            assert np.mean(np.subtract(found[figure], expected)) > 0
        elif (name, figure) in WIDENED:
            assert 0 < np.mean(np.subtract(found[figure], expected)) < 0.3
        else:
            np.testing.assert_allclose(found[figure], expected, rtol=1e-6, atol=1e-8, err_msg=figure)


def marks_for(name):
    return [pytest.mark.nuts] * name.startswith(COMPILED) + [allow_misfit] * (name in MISFITTED)


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_for(name)) for name in released.recorded()])
def test_each_gives_its_recorded_outputs(name):
    assert_as_recorded(name)


@pytest.mark.parametrize("path", sorted(FILES.glob("format-1-*.nc")), ids=lambda path: path.stem)
def test_the_first_files_give_their_probabilities(path):
    loaded = bd.load(path)
    if isinstance(loaded, bd.Rule):
        got = bd.load(FILES / "format-1-auto.nc").decide(FIRST_ROWS, rule=loaded).action_probability
    else:
        got = loaded.predict_proba(FIRST_ROWS)
        assert len(loaded.loo_trials()) == 26
    np.testing.assert_allclose(got, FIRST[path.stem], atol=1e-8)


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
@pytest.mark.parametrize("path", ["format-1-auto.nc", "format-1/stack_groups.nc"])
def test_a_first_stack_has_intervals_about_as_wide_as_a_refit_has(path):
    old = bd.load(FILES / path)
    rows = fitted_model(old).rows
    x, y = old.training_trials().scores.data, np.array(rows.states)[rows.state]
    new = bd.BayesClassifier(old.model, loss=old.loss).fit(x, y, groups=False if rows.groups is None else rows.groups)
    ours, refit = (clf.decide(x, interval=0.9) for clf in (old, new))
    assert (ours.expected_loss_lower <= ours.expected_loss + 1e-9).all()
    assert (ours.expected_loss <= ours.expected_loss_upper + 1e-9).all()
    widths = [float((result.expected_loss_upper - result.expected_loss_lower).mean()) for result in (ours, refit)]
    assert widths[0] == pytest.approx(widths[1], rel=0.25)


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.nuts] * (name in released_0_2.COMPILED)) for name in SECOND]
)
def test_each_file_of_0_2_gives_its_recorded_outputs(name):
    found = released_0_2.outputs(name)
    for figure, expected in SECOND[name].items():
        if expected is not None:
            rows = COMPLETE_ROWS if name == "stack_of_kernels" and len(expected) == len(released.ROWS) else ...
            np.testing.assert_allclose(
                np.array(found[figure])[rows], np.array(expected)[rows], rtol=1e-6, atol=1e-8, err_msg=figure
            )


@pytest.mark.parametrize("name", ["stack", "unlabeled"])
def test_each_file_without_rows_gives_its_recorded_outputs(name):
    found = released.outputs(bd.load(WITHOUT_ROWS / f"{name}.nc"))
    for figure, expected in json.loads((WITHOUT_ROWS / "outputs.json").read_text())[name].items():
        if expected is not None:
            np.testing.assert_allclose(found[figure], expected, rtol=1e-6, atol=1e-8, err_msg=figure)


@pytest.mark.parametrize("name", ["batch", "retuned", "novel"])
def test_each_file_with_a_policy_decides_and_promises_as_recorded(name):
    clf, expected = bd.load(POLICIES / f"{name}.nc"), json.loads((POLICIES / "outputs.json").read_text())
    assert clf.predict(pd.DataFrame(expected["rows"])).tolist() == expected[name]["decisions"]
    assert bd.risk(clf.loo_trials(), clf.policy_).risk == pytest.approx(expected[name]["risk"])


@pytest.mark.nuts
def test_a_file_of_an_approximation_keeps_its_pareto_k():
    clf = bd.load(APPROXIMATIONS / "laplace.nc", released.CODE["pymc"])
    expected = json.loads((APPROXIMATIONS / "outputs.json").read_text())
    np.testing.assert_allclose(clf.predict_proba(pd.DataFrame(expected["rows"])), expected["probability"])
    assert clf.diagnostics().approximation_k.tolist() == expected["approximation_k"]


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
@pytest.mark.parametrize("name", ["censored", "returning", "line"])
def test_each_file_of_an_amount_decides_and_promises_as_recorded(name):
    reg, expected = bd.load(AMOUNTS / f"{name}.nc"), json.loads((AMOUNTS / "outputs.json").read_text())[name]
    np.testing.assert_allclose(reg.predict(pd.DataFrame(expected["rows"])), expected["decisions"], rtol=1e-6)
    assert bd.risk(reg.loo_trials(), reg.policy_).risk == pytest.approx(expected["risk"])


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
@pytest.mark.parametrize("name", ["budgeted", "amount", "pymc"])
def test_each_file_of_feedback_decides_and_promises_as_recorded(name):
    expected = json.loads((FEEDBACK / "outputs.json").read_text())[name]
    bandit = bd.load(FEEDBACK / f"{name}.nc", released.effect_of_action if name == "pymc" else None)
    decided = bandit.decide(pd.DataFrame(expected["rows"]), interval=0.9)
    assert decided.decision.values.tolist() == expected["decisions"]
    np.testing.assert_allclose(decided.expected_loss_upper, expected["upper"], rtol=1e-6)
    assert bd.risk(bandit.loo_trials(), bandit.policy_).risk == pytest.approx(expected["risk"])


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
def test_a_monotone_file_with_derived_features_gives_what_was_recorded():
    expected, clf = json.loads((DERIVED / "outputs.json").read_text()), bd.load(DERIVED / "monotone.nc")
    np.testing.assert_allclose(clf.predict_proba(pd.DataFrame(expected["rows"])), expected["probability"], rtol=1e-6)
    assert clf.model.monotone == {"size": 1}


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
def test_a_stack_of_0_3_with_a_total_nested_categories_and_titles_gives_what_was_recorded():
    expected, clf = json.loads((THIRD / "outputs.json").read_text()), bd.load(THIRD / "stack.nc")
    np.testing.assert_allclose(clf.predict_proba(pd.DataFrame(expected["rows"])), expected["probability"], rtol=1e-6)


def test_a_saved_stack_integrates_gaps_out_better_than_it_did():
    clf, recorded = bd.load(released_0_2.FOLDER / "stack_of_kernels.nc"), SECOND["stack_of_kernels"]["probability"]
    training = clf.training_trials().scores.data  # its two columns are independent
    for row, known in ((2, "u"), (3, "v")):
        exact = clf.predict_proba(training.assign(**{known: released.ROWS[known][row]})).mean(axis=0)[0]
        assert abs(clf.predict_proba(released.ROWS)[row, 0] - exact) < abs(recorded[row][0] - exact)


def test_a_saved_backtest_gives_the_figures_of_its_fit(tmp_path):
    result = json.loads(
        run(f"report {released_0_2.FOLDER / 'backtest.nc'} --by ward -o {tmp_path}/r.html --json").stdout
    )
    assert (result["risk"], result["promised"]) == pytest.approx((0.3164556962, 0.2843470207))
    assert list(result["by"]["ward"]) == ["east", "west"]


def test_every_tag_has_a_file():
    text = ""
    for path in FILES.rglob("*.nc"):
        with h5py.File(path) as file:
            text += file["bayes_decide"]["json"][:].tobytes().decode()
    # The first stacks all have one recipe, which is therefore never written.
    assert [tag for tag in BY_TAG if f'"{tag}"' not in text] == ["stack.Recipe"]


@pytest.mark.parametrize(
    "listing",
    [
        FILES / "format-1-fields.json",
        *(
            folder / "fields.json"
            for folder in (released_0_2.FOLDER, WITHOUT_ROWS, POLICIES, APPROXIMATIONS, AMOUNTS, FEEDBACK, DERIVED)
        ),
        THIRD / "fields.json",
    ],
    ids=["0.1", "0.2", "without rows", "policies", "approximations", "amounts", "feedback", "derived", "0.3"],
)
def test_the_table_keeps_every_released_field_and_requires_no_other(listing):
    for tag, fields in json.loads(listing.read_text()).items():
        record = BY_TAG[tag]
        assert set(record.attributes) - set(record.added) <= set(fields), tag
        assert set(fields) <= {*record.attributes, *record.retired.split()}, tag


def test_a_file_from_the_command_line_keeps_its_columns_roles(tmp_path):
    bd.write_report(bd.load(FILES / "format-1" / "command_line.nc"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for name, note in {"outcome": "the true state", "ward": "groups the rows", "id": "left out: identifier"}.items():
        assert f"<tr><th>{name}</th><td>{note}</td></tr>" in page
