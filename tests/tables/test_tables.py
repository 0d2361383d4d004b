import contextlib
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from notices import allow

import bayes_decide as bd
from bayes_decide.tables.io import cells, workbook

CLEAN = "name,amount,share,city\nb,1234.5,0.125,Köln\na,-7,0.5,Paris\nb,,0.25,Köln\n"


def read(text, encoding="utf-8", **options):
    return bd.read_table(io.BytesIO(text.encode(encoding)), **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Sales, by city\nExported 2024,,,\n\n" + CLEAN.replace("\na", "\n,,,\n\na"),
        "name;amount;share;city\nb;1.234,50 €;12,5 %;Köln\na;-7,00 €;50 %;Paris\nb;NA;25 %;Köln\n",
        'name , amount,share,city\n b, "$1,234.50",0.125,Köln \na,($7),.5,Paris\n'
        "b,?,0.25, Köln\nname , amount,share,city\n",
    ],
)
def test_saved_any_way_reads_like_the_clean_file(text, encoding):
    with pytest.warns(bd.Notice, match="read as cp1252") if encoding == "cp1252" else contextlib.nullcontext():
        pd.testing.assert_frame_equal(read(text, encoding), read(CLEAN))
    assert read(CLEAN).amount.tolist()[:2] == [1234.5, -7]


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=8),
    st.sampled_from([".,", ",.", ", ", ".'"]),
    st.sampled_from(";\t"),
)
def test_numbers_survive_any_convention(cents, marks, delimiter):
    written = [f"{value / 100:,.2f}".translate(str.maketrans(".,", marks)) for value in cents]
    assert read(f"k{delimiter}v\n" + "".join(f"a{delimiter}{number}\n" for number in written)).v.tolist() == [
        v / 100 for v in cents
    ]


@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters='\n\r",;'), max_size=12),
        min_size=1,
        max_size=6,
    )
)
@allow(r"Row \d+ has a quoted cell that seems to swallow the rows below")
def test_text_survives_writing_and_reading(tmp_path_factory, texts):
    frame = pd.DataFrame({"key": range(len(texts)), "note": [f"x{text}x" for text in texts], "end": 1})
    for ending in ("csv", "xlsx", "parquet"):
        bd.write_table(frame, path := tmp_path_factory.mktemp("t") / f"t.{ending}")
        got = cells.read_cells(path, cells.ReadOptions(), ["key"]).frame["note"]
        assert [note.replace("\r\n", "\n").replace("\r", "\n") for note in got] == [
            note.replace("\r\n", "\n").replace("\r", "\n") for note in frame.note
        ]


def test_real_categories_survive_and_markers_do_not():
    with (
        pytest.warns(bd.Notice, match="'region': 'NA' is read as a category"),
        pytest.warns(bd.Notice, match="'vote': 'NA' is read as not measured"),
        pytest.warns(bd.Notice, match="'cover' spells some labels in several letter cases"),
        pytest.warns(bd.Notice, match="'vote' spells some labels in several letter cases"),
    ):
        frame = read("region,cover,vote\nNA,None,y\nEU,Full,NA\nNA,none,N\nEU,None,n\nEU,Full,n\n")
    assert frame.region.tolist()[0] == "NA"
    assert list(frame.cover.cat.categories) == ["Full", "None"]
    assert frame.vote.isna().tolist() == [False, True, False, False, False]
    assert read("region,k\nNA,1\nEU,2\n", missing=["NA"]).region.isna().tolist() == [True, False]


def test_identifiers_dates_and_free_text_stay_as_written():
    lines = [
        f"{row:05d},2024-01-{row % 28 + 1:02d},called about order {row},0{row % 3},{row % 7}.5" for row in range(40)
    ]
    frame = read("\n".join(["account,day,note,ward,size", *lines]))
    assert list(frame.attrs["kinds"].values()) == ["identifier", "date", "free text", "category", "number"]
    assert frame.account[3] == "00003"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k,v\n" + "a,1.5\n" * 5 + "a,pending\n", "Row 7, column 'v': 'pending' is not a number.*--missing"),
        ("k;v\na;1,234\nb;2,500\n", "Row 2, column 'v': '1,234' may hold a decimal mark.*--decimal"),
        ("k;v\na;1,5\nb;2.5\n", "decimal"),
        ("k,v\na,5%\nb,7\n", "Row 3.*other units"),
        ("k,v\na,$5\nb,€7\n", "Row 3.*other units"),
        ("k,v,w\na,1,2\nb,2,3\nc,3\n", "Row 4 has 2 cells"),
        ('k,v\na,1\n"b,2\nc,3\n', "Row 3 opens a quotation"),
        ("k,k\na,1\n", "'k' more than once"),
        ("1.5,2\n3,4\n", "Row 1 holds numbers"),
        ("k,v\n", "no rows"),
        (",".join(map("c{}".format, range(10_001))) + "\n1\n", "limit is 10000"),
    ],
)
def test_what_is_ambiguous_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_an_option_settles_it():
    assert read("k;v\na;1,234\n", decimal=",").v[0] == 1.234
    assert read("k;v\na;1,234\n", decimal=".").v[0] == 1234


def test_workbooks(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for row in (
        ["Title"],
        [],
        ["name", "amount", "share", "city"],
        ["b", 1234.5, 0.125, "Köln"],
        ["a", -7, 0.5, "Paris"],
        ["b", None, 0.25, "Köln"],
    ):
        book.active.append(row)
    book.save(path := tmp_path / "book.xlsx")
    pd.testing.assert_frame_equal(bd.read_table(path), read(CLEAN))
    book.active["B6"] = "=B4*2"
    book.save(path)
    with pytest.raises(ValueError, match="B6 is a formula with no saved result"):
        bd.read_table(path)
    monkeypatch.setattr(workbook, "MOST_WORKBOOK_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacks to"):
        bd.read_table(path)


def test_no_formula_is_written(tmp_path):
    frame = pd.DataFrame({"=head": ["=1+1", "@SUM(A1)", "-5", "+cmd|x", "007"], "n": -np.arange(5)})
    bd.write_table(frame, tmp_path / "out.csv")
    assert [line.split(",")[0] for line in (tmp_path / "out.csv").read_text().split()] == [
        "'=head",
        "'=1+1",
        "'@SUM(A1)",
        "-5",
        "'+cmd|x",
        "007",
    ]
    bd.write_table(frame, tmp_path / "out.xlsx")
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml")
    assert [cell.value for cell in openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]] == [
        "=head",
        *frame["=head"],
    ]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(ValueError, match="characters"):
        bd.write_table(pd.DataFrame({"a": ["x" * 40_000]}), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_loss_files():
    expected = bd.Loss.by_action({"pass": {"fraud": "amount", "ok": 0}, "check": {"fraud": 1500.5, "ok": 5}})
    for text in (
        "action,fraud,ok\npass,amount,0\ncheck,1500.5,5\n",
        "fraud,ok,action\namount,0,pass\n1500.5,5,check\n",
        "Costs\nState;pass;check\nFRAUD ;amount;1.500,50 €\nOk;0;5 €\n",
    ):
        assert bd.read_loss(io.StringIO(text), states=["fraud", "ok"]) == expected
    for text, message in ((",a,b\na,0,1\nb,1,0\n", "'action' or 'state'"), ("action,a,b\nx,0,\n", "Row 2, column 'b'")):
        with pytest.raises(ValueError, match=message):
            bd.read_loss(io.StringIO(text))


def test_a_row_of_totals_is_no_case_and_no_action():
    with pytest.warns(bd.Notice, match="Row 5 holds the totals"):
        pd.testing.assert_frame_equal(read(CLEAN + "Total,1227.5,,\n"), read(CLEAN))
    with pytest.warns(bd.Notice, match="Row 4 holds the totals"):
        assert bd.read_loss(io.StringIO("action,a,b\nx,0,2\ny,3,0\nTotal,3,2\n")).actions == ("x", "y")
    assert bd.read_loss(io.StringIO("action,a,b\nx,0,2\ny,3,0\nTotal,9,9\n")).actions == ("x", "y", "Total")


@pytest.mark.parametrize("missing", ["-999", -999, ["-999"], [-999]], ids=repr)
def test_one_missing_word_is_not_split_into_characters(missing):
    np.testing.assert_array_equal(read("a,b\n9,1\n-999,2\n5,3\n", missing=missing).a, [9, np.nan, 5])


def test_one_categorical_name_is_not_split_into_characters():
    kinds = read("a,b,ab\n1,1,1\n2,2,2\n1,1,1\n", categorical="ab").attrs["kinds"]
    assert kinds == {"a": "number", "b": "number", "ab": "category"}
