import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from notices import allow_saved_rows
from samples import fit, run, table

from bayes_decide.tables.io import parts
from bayes_decide.tables.io.cells import read_cells
from bayes_decide.tables.io.conventions import ReadOptions


def decided(options, data="new.csv"):
    return pd.read_csv(io.StringIO(run(f"decide model.nc {data} {options}").stdout), dtype={"id": str})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Pima patients with an identifier, a date, a site and a cost, and a fitted model."""
    monkeypatch.chdir(tmp_path)
    for name, part in (("past.csv", "Pima.tr"), ("new.csv", "Pima.te")):
        x, y = table("MASS", part, "type")
        extras = {
            "id": [f"{row:04d}" for row in x.index],
            "day": [f"2024-05-0{row % 3 + 1}" for row in x.index],
            "type": y,
        }
        x.assign(**extras).to_csv(name, index=False)
    (tmp_path / "loss.csv").write_text("action,yes,no\nrefer,0,1\nhome,5,0\n")
    run("fit past.csv --target Type --loss loss.csv --model lda -o model.nc")
    return tmp_path


def test_help_loads_nothing_heavy():
    program = "import sys, bayes_decide.cli.app; print({'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


def test_fit_and_report_do_not_load_scipys_distributions(folder):
    program = (
        "import sys; from bayes_decide.cli.app import app\n"
        "for line in sys.argv[1:]: app(line.split(), standalone_mode=False)\n"
        "sys.exit('scipy.stats' in sys.modules)"
    )
    lines = "fit past.csv --target type -o auto.nc", "report auto.nc -o report.html"
    assert subprocess.run([sys.executable, "-c", program, *lines], capture_output=True).returncode == 0


def test_decide_equals_the_library_and_keeps_the_input(folder):
    x, y = table("MASS", "Pima.tr", "type")
    result = decided("")
    assert list(result)[-5:] == ["decision", "p_No", "p_Yes", "loss_refer", "loss_home"]
    np.testing.assert_allclose(result.p_Yes, fit("lda", x, y).predict_proba(result[x.columns])[:, 1])
    assert (result.decision == "refer").equals(result.p_Yes > 1 / 6)
    lines = run("decide model.nc -", stdin=(folder / "new.csv").read_bytes()).stdout.splitlines()
    assert all(
        new.startswith(old + ",") for new, old in zip(lines, (folder / "new.csv").read_text().splitlines(), strict=True)
    )


def test_rules_capacity_priors_and_row_costs(folder):
    plain = decided("")
    assert (decided("--capacity refer=10 --per day").query("decision == 'refer'").groupby("day").size() == 10).all()
    strict = decided("--rule neyman-pearson --positive yes --false-alarm-rate 0.1 --confidence 0.9")
    assert 0 < (strict.decision[strict.type == "No"] == "refer").mean() < 0.1
    guarded = decided("--rule minimax")
    assert (guarded.decision[guarded.type == "No"] == "refer").mean() == pytest.approx(
        5 * (guarded.decision[guarded.type == "Yes"] == "home").mean(), abs=0.2
    )
    assert (decided("--class-prior no=0.9,yes=0.1").p_Yes < plain.p_Yes).all()
    plain.query("type == 'Yes'").iloc[:, :10].to_csv("sick.csv", index=False)
    assert decided("--class-prior estimate", "sick.csv").p_Yes.mean() > 0.85
    (folder / "aged.csv").write_text("action,Yes,No\nrefer,0,10\nhome,Age,0\n")
    np.testing.assert_allclose(decided("--loss aged.csv").loss_home, plain.p_Yes * plain.age)


def test_an_estimated_class_prior_is_the_classifiers(folder):
    x, y = table("MASS", "Pima.tr", "type")
    clf, result = fit("lda", x, y), decided("--class-prior estimate")
    expected = clf.decide(result[x.columns], class_prior=clf.estimate_class_prior(result[x.columns]))
    np.testing.assert_allclose(result.p_Yes, expected.probability.sel(state="Yes"))


def test_audit_of_our_own_decisions_equals_the_report(folder):
    run("decide model.nc new.csv -o out.xlsx")
    audit = json.loads(run("audit out.xlsx --target type --loss loss.csv --json -o audit.html").stdout)
    report = json.loads(run("report model.nc --test new.csv -o report.html --json").stdout)
    assert (audit["risk"], audit["auc"]["Yes"]) == pytest.approx((report["risk"], report["auc"]["Yes"]))
    assert "left out: identifier" in (folder / "report.html").read_text()


def test_compare(folder):
    lines = json.loads(run("compare past.csv --target type --loss loss.csv --model kde --model lda --json").stdout)
    assert [(line["model"], line["bic"] is None) for line in lines] == [("lda", False), ("kde", True)]
    assert "kde, bic: " in run("compare past.csv --target type --model kde --model lda").stdout


def test_fit_warns_of_giveaways_and_groups_by_repeated_identifiers(folder):
    past = pd.read_csv("past.csv")
    past.assign(id=past.id // 2, drug=np.where(past.type == "Yes", "\x1b[31minsulin", "[bold]none")).to_csv(
        "leaky.csv", index=False
    )
    result = run("fit leaky.csv --target type --model lda --categorical npreg --verbose -o leaky.nc")
    assert "'drug' alone gives the state away" in result.stderr
    assert "column 'id' names the case" in result.stderr
    assert "[bold]none" in result.stdout
    assert "\x1b" not in result.output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target type -o m.nc", "absent.csv: No such file"),
        ("fit past.csv --target typ -o m.nc", "Did you mean 'type'"),
        ("fit past.csv --target ped -o m.nc", "must hold a few states"),
        ("fit past.csv --target type -o past.csv", "would overwrite an input"),
        ("fit past.csv --target type --model nope.py:f -o m.nc", "existing file"),
        ("decide past.csv new.csv", "not a bayes_decide model file"),
        ("decide model.nc loss.csv", "lacks the column"),
        ("decide model.nc new.csv --class-prior yes=0.5", "no probability for state 'No'"),
        ("decide model.nc new.csv --rule neyman-pearson", "needs --positive"),
        ("audit new.csv --target type --loss loss.csv", "lacks the column 'p_Yes'"),
    ],
)
def test_mistakes_get_a_message(folder, line, message):
    assert message in run(line, code=1).stderr


def test_the_demos_commands_do_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = run("demo here").stdout
    assert all(word in printed for word in ("Is the saving clear? Yes.", "Always “refuse”", "the decision would be"))
    assert re.search(r"No alarm.*gave a gain of \$\d+ a case, against a gain of \$\d+ promised", printed, re.DOTALL)
    monkeypatch.chdir("here")
    before = pd.read_csv("decisions.csv")
    for line in printed.splitlines()[-4:]:
        shown = run(line.strip().removeprefix("bayes-decide ")).stdout
        if " fit " in line:
            assert shown.startswith("What to do: ")
            assert sum(1 + len(own) // 81 for own in shown.splitlines()) <= 24
    pd.testing.assert_frame_equal(pd.read_csv("decisions.csv"), before)
    (tmp_path / "here" / "train.csv").write_text("mine")
    assert "would overwrite" in run("demo .", code=1).stderr


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_streaming_equals_reading_whole(folder, ending, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 2000)
    past = pd.read_csv("past.csv", dtype={"id": str}).assign(note=lambda frame: "two\nlines, row " + frame.id)
    past.to_csv("big.csv", index=False, sep=";", decimal=",")
    past.to_parquet("big.parquet", row_group_size=30)
    run(f"fit big.{ending} --target type --loss loss.csv --model lda --stream -o streamed.nc")
    run(f"decide streamed.nc big.{ending} --stream -o out.parquet")
    streamed = pd.read_parquet("out.parquet")
    np.testing.assert_allclose(streamed.p_Yes, decided("", "past.csv").p_Yes)
    assert streamed.note.equals(past.note)


@pytest.mark.nuts
def test_a_function_from_a_file(folder):
    (folder / "mine.py").write_text(
        "import pymc as pm\ndef normal(x):\n    pm.Normal('rows', pm.Normal('center', 100, 50), 25, observed=x)\n"
    )
    run("fit past.csv --target type --columns glu --model mine.py:normal -o model.nc")
    assert "--model FILE.py:FUNCTION" in run("decide model.nc new.csv", code=1).stderr
    assert decided("--model mine.py:normal").sort_values("glu").p_Yes.is_monotonic_increasing
    run("report model.nc --model mine.py:normal -o report.html")
    page = (folder / "report.html").read_text()
    assert "R-hat" in page
    assert page.partition("For the specialist")[2].count("data:image/png") == 2  # ArviZ's traces and energy


def test_reading_options_are_remembered_and_odd_values_are_flagged(folder):
    past = pd.read_csv("past.csv")
    past.assign(glu=past.glu.mask(past.index % 5 == 0, -999), type=past.type == "Yes").to_csv("coded.csv", index=False)
    run("fit coded.csv --target type --model lda --missing -999 -o model.nc")
    assert decided("", "coded.csv").equals(decided("--missing -999", "coded.csv"))
    assert "Neyman" in run("decide model.nc new.csv --rule neyman-pearson --false-alarm-rate 0.1").stderr
    past[:2].assign(bmi=[30, 3000]).to_csv("odd.csv", index=False)
    assert "Row 3, column 'bmi': 3000 is far beyond" in run("decide model.nc odd.csv").stderr


@allow_saved_rows
def test_a_model_of_an_array_is_refused(folder):
    fit("lda", np.arange(6.0)[:, None], [0, 0, 0, 1, 1, 1]).save("model.nc")
    assert "no names" in run("decide model.nc new.csv", code=1).stderr


@pytest.mark.parametrize("output", ["out.xlsx", "out.csv --stream", "out.parquet --stream"])
def test_long_identifiers_and_late_dates_pass_through(folder, output):
    new = pd.read_csv("new.csv")
    ids = pd.array([None, *range(10**17 + 1, 10**17 + len(new))], "Int64")
    new.assign(id=ids, day=pd.to_datetime(new.day).dt.date.where(new.index > 150, None)).to_parquet(
        "new.parquet", row_group_size=100
    )
    run(f"decide model.nc new.parquet -o {output}")
    assert str(read_cells(output.split()[0], ReadOptions()).frame["id"].iloc[1]) == str(10**17 + 1)


def test_audit_scores_the_decisions_that_were_made(folder):
    made = decided("")
    made.loc[::2, "decision"] = "refer"
    made.to_csv("made.csv", index=False)
    cost = np.where(made.decision == "refer", made.type == "No", 5 * (made.type == "Yes")).mean()
    assert json.loads(run("audit made.csv --target type --loss loss.csv --json").stdout)[
        "decision_risk"
    ] == pytest.approx(cost)
    assert "The decisions in the file" in run("audit made.csv --target type --loss loss.csv").stdout


def test_a_flat_cost_is_written_as_it_was_given(folder):
    (folder / "flat.csv").write_text("action,yes,no\nrefer,0.7,0.7\nhome,5,0\n")
    assert set(
        pd.read_csv(io.StringIO(run("decide model.nc new.csv --loss flat.csv").stdout), dtype=str).loss_refer
    ) == {"0.7"}


@pytest.mark.parametrize(
    ("loss", "code", "message"),
    [
        ("state,yes,no\nrefer,0,1\nhome,5,0", 1, "its rows are actions. Write 'action'"),
        ("action,yes,no\nrefer,0,l\nhome,5,0", 1, "cost from 'l', which is neither a number nor one of the columns"),
        ("action,yes,no\nYess,0,1\nno,5,0", 0, "action 'Yess'.*Did you mean 'Yes'"),
    ],
)
def test_slips_in_a_loss_file(folder, loss, code, message):
    (folder / "slip.csv").write_text(loss)
    assert re.search(message, run("decide model.nc new.csv --loss slip.csv", code).stderr)


def test_slips_in_a_label_and_in_the_order_of_files(folder):
    past = pd.read_csv("past.csv")
    past.loc[4, "type"] = "Yse"
    past.to_csv("slip.csv", index=False)
    said = run("fit slip.csv --target type --model lda -o other.nc").stderr
    assert "Row 6, column 'type': 'Yse' is read as a state of its own. Did you mean 'Yes'?" in said
    assert "decide model.nc new.csv" in run("decide new.csv model.nc", 1).stderr


@allow_saved_rows
def test_dates_as_states(folder):
    x, y = table("MASS", "Pima.tr", "type")
    fit("lda", x, pd.to_datetime(y.map({"Yes": "2020-01-01", "No": "2021-01-01"}))).save("model.nc")
    np.testing.assert_allclose(decided("").filter(like="p_202").sum(axis=1), 1)


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_output_can_open_as_the_input_did(folder, stream):
    new = pd.read_csv("new.csv", dtype={"id": str})
    new.to_csv("excel.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    assert "--like-input" in run(f"decide model.nc excel.csv -o plain.csv {stream}").stderr
    assert "--like-input" not in run(f"decide model.nc excel.csv -o like.csv --like-input {stream}").stderr
    lines = zip(*((folder / name).read_bytes().splitlines() for name in ("like.csv", "excel.csv")), strict=True)
    assert all(written.startswith(given + b";") for written, given in lines)
    np.testing.assert_allclose(pd.read_csv("like.csv", sep=";", decimal=",").p_Yes, pd.read_csv("plain.csv").p_Yes)


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_parquet_columns_pass_through_unchanged(folder, stream):
    new = pa.Table.from_pandas(pd.read_csv("new.csv").rename_axis("case"))
    for name, cell in (("list", [10**17 + 1, None]), ("bytes", b"\xff\x00"), ("record", {"a": 1})):
        new = new.append_column(name, pa.array([None] * 150 + [cell] * (len(new) - 150)))
    pq.write_table(new, "new.parquet", row_group_size=100)
    run(f"decide model.nc new.parquet -o out.parquet {stream}")
    written = pq.read_table("out.parquet")
    assert written.select(new.column_names).to_pydict() == new.to_pydict()
    assert written["case"].to_pylist() == list(range(len(new)))
    for ending in ("csv", "xlsx"):
        run(f"decide model.nc new.parquet -o out.{ending} {stream}")
        assert read_cells(f"out.{ending}", ReadOptions()).frame["list"].iloc[-1] == str([10**17 + 1, None])


@pytest.mark.parametrize(("odd", "rows"), [("maybe", 1), ("unknown", 15), ("-99", 5), ("7", 5)])
def test_a_rare_odd_state_gets_a_word(folder, odd, rows):
    past = pd.read_csv("past.csv")
    past.assign(type=past.type.mask(past.index < rows, odd)).to_csv("odd.csv", index=False)
    said = run("fit odd.csv --target type --model lda -o other.nc").stderr
    assert re.search(f"Row 2, column 'type': '?{odd}'? is read as a state of its own", said)


def test_a_streamed_mistake_is_named_by_its_row_in_the_file(folder, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 2000)
    monkeypatch.setattr(parts, "_HEAD_BYTES", 3000)
    names, *lines = (folder / "new.csv").read_text().splitlines()
    lines[300] = "oops" + lines[300]
    (folder / "late.csv").write_text("\n".join(["Title", names, re.sub(r"\w+", "unit", names), *lines]))
    for stream in ("", "--stream"):
        assert "Row 304, column 'npreg'" in run(f"decide model.nc late.csv --data-row 4 {stream}", 1).stderr
