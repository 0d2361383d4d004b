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
from bayes_decide.families.stack import recipe
from bayes_decide.families.stack.kernels import fit_kernel_discriminants
from bayes_decide.storage.format_1 import BY_TAG

FIRST = json.loads((FILES / "format-1.json").read_text())
FIRST_ROWS = pd.DataFrame(FIRST["rows"])
SECOND = json.loads((released_0_2.FOLDER / "outputs.json").read_text())
WITHOUT_ROWS = FILES / "without-rows"
POLICIES = FILES / "policies"
COMPILED = ("pymc", "student_t", "nuts_mixture")
MISFITTED = ("epanechnikov", "pymc", "pymc_joint", "unlabeled")
"""Three have a fixed spread that is several times that of their rows, and the last has a far outlier."""
WIDENED = {("unlabeled", "upper")}
"""Limits that were recorded too narrow, as their draws took EM's labels as known."""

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
        *(folder / "fields.json" for folder in (released_0_2.FOLDER, WITHOUT_ROWS, POLICIES)),
    ],
    ids=["0.1", "0.2", "without rows", "policies"],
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


@pytest.fixture
def later_default(monkeypatch):
    """The default stack of a later release, which has other members."""
    monkeypatch.setitem(recipe.MEMBERS, "newer", fit_kernel_discriminants)
    monkeypatch.setattr(bd.Stack, "recipe", ("newer",))


def test_a_new_default_recipe_leaves_an_old_stack_as_it_was(request):
    def refitted():
        return bd.load(FILES / "format-1" / "stack_groups.nc").loo_trials(folds=2).probability

    before = refitted()
    request.getfixturevalue("later_default")
    assert_as_recorded("stack_groups")
    np.testing.assert_array_equal(refitted(), before)


@pytest.mark.filterwarnings("ignore:.* holds the 30 training rows:bayes_decide.Notice")
def test_a_stack_is_saved_with_its_own_recipe(later_default, monkeypatch, tmp_path):
    x, y = np.random.default_rng(0).normal(np.arange(30) % 2, size=(2, 30)).T, np.arange(30) % 2
    clf = bd.BayesClassifier(bd.Transformed(bd.Stack(draws=2)), random_state=0).fit(x, y)
    expected = clf.decide(x[:3], interval=0.9).expected_loss_upper, clf.loo_trials(folds=2).probability
    clf.save(tmp_path / "model.nc", training_rows=True)
    monkeypatch.setattr(bd.Stack, "recipe", recipe.DEFAULT_RECIPE)
    loaded = bd.load(tmp_path / "model.nc")
    np.testing.assert_array_equal(loaded.decide(x[:3], interval=0.9).expected_loss_upper, expected[0])
    np.testing.assert_array_equal(loaded.loo_trials(folds=2).probability, expected[1])
    today = bd.BayesClassifier(clf.model, random_state=0).fit(x, y)
    assert not np.allclose(today.decide(x[:3], interval=0.9).expected_loss_upper, expected[0])
    monkeypatch.delitem(recipe.MEMBERS, "newer")
    with pytest.raises(ValueError, match="does not know .'newer'.. Upgrade"):
        bd.load(tmp_path / "model.nc")
